//! `sluicegate gate`.

use clap::{ArgGroup, Args};

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating, IgnoreFreeze, not_blank},
    settings::GATING,
};
use crate::{
    lifecycle::Goal,
    model::{Result, Summary},
};

#[derive(Args)]
#[command(group(ArgGroup::new("excused").args(["skip_hook", "ignore_freeze"]).multiple(true)))]
pub struct Gate {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    #[command(flatten)]
    gating: Gating<GATING>,
    #[command(flatten)]
    freeze: IgnoreFreeze,
    /// Why the freeze is ignored or the hook is skipped, for the record
    #[arg(long, value_name = "TEXT", value_parser = not_blank, requires = "excused")]
    reason: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Execute for Gate {
    fn common(&self) -> &Common {
        &self.common
    }

    fn choices(&self) -> Choices {
        self.freeze.add_to(self.gating.choices(self.reason.as_ref()), self.reason.as_ref())
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        context.run_lifecycle(&self.target, Goal::Gate).await
    }
}
