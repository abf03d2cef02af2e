//! `sluicegate wait`.

use clap::Args;

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Following},
    settings::{SettingFlags, WATCHING},
};
use crate::{
    lifecycle::Goal,
    model::{Result, Summary},
};

#[derive(Args)]
pub struct Wait {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    /// Wait for this version, even after a revert to it; exit 1 if it failed, and 3 if it was only replaced
    #[arg(long, value_name = "N")]
    version: Option<u64>,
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
        Choices { following: self.following.clone(), settings: self.settings.0.clone(), ..Choices::default() }
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        context.run_lifecycle(&self.target, Goal::Wait { version: self.version }).await
    }
}
