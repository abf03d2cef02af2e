//! `sluicegate wait`.

use clap::Args;

use super::{Common, Context, Following};
use crate::{error::Result, rollout::Summary};

#[derive(Args)]
pub struct Wait {
    /// A Nomad job's ID
    target: String,
    #[command(flatten)]
    pub following: Following,
    #[command(flatten)]
    pub common: Common,
}

impl Wait {
    pub async fn execute(&self, Context { nomad, gatekeeper, .. }: &Context) -> Result<Summary> {
        let job = nomad.job(&self.target).await?;
        let standing = job.standing()?;
        gatekeeper.consul.prove_readable(&job.queries()).await?;
        gatekeeper.watch(&standing).await
    }
}
