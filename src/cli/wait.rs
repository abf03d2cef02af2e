//! `sluicegate wait`.

use clap::Args;

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Following},
    settings::{SettingFlags, WATCHING},
};
use crate::model::{Result, Summary};

#[derive(Args)]
pub struct Wait {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    #[command(flatten)]
    settings: SettingFlags<WATCHING>,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    common: Common,
}

impl Execute for Wait {
    fn common(&self) -> &Common {
        &self.common
    }

    fn choices(&self) -> Choices {
        Choices { following: self.following.clone(), settings: self.settings.0.clone(), before_release: None }
    }

    async fn execute(&self, context @ Context { gatekeeper, .. }: &Context) -> Result<Summary> {
        let target = context.target(&self.target).await?;
        let standing = target.standing()?;
        gatekeeper.store.consul.prove_readable(&target.queries()).await?;
        gatekeeper.unrecorded(&target.title()).watch(&*standing).await
    }
}
