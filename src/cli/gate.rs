//! `sluicegate gate`.

use clap::Args;

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Excuses, Gating},
    settings::GATING,
};
use crate::{
    lifecycle::Goal,
    model::{Result, Summary},
};

#[derive(Args)]
pub struct Gate {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    #[command(flatten)]
    gating: Gating<GATING>,
    #[command(flatten)]
    excuses: Excuses,
    #[command(flatten)]
    common: Common,
}

impl Execute for Gate {
    fn common(&self) -> &Common {
        &self.common
    }

    fn choices(&self) -> Choices {
        self.gating.choices_with(&self.excuses)
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        context.run_lifecycle(&self.target, Goal::Gate).await
    }
}
