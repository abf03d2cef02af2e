//! `sluicegate restart`.

use std::sync::Arc;

use clap::{Args, builder::NonEmptyStringValueParser};

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating, IgnoreFreeze, Why},
    settings::STARTING,
};
use crate::{
    lifecycle::{Goal, Maintain, Submit},
    model::{Error, KUBERNETES, Purpose, Result, SWARM, Summary},
    platform::swarm::Wanted,
};

#[derive(Args)]
pub struct Restart {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    /// Only this group of a Nomad job; can be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: Vec<String>,
    /// Only this task of a Nomad job; can be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    task: Vec<String>,
    /// Show what would be restarted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    gating: Gating<STARTING>,
    #[command(flatten)]
    freeze: IgnoreFreeze,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    common: Common,
}

impl Execute for Restart {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        self.dry_run
    }

    fn choices(&self) -> Choices {
        self.freeze.add_to(self.gating.choices_to_start(&self.why), self.why.reason.as_ref())
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let (groups, tasks) = (self.group.iter().cloned().collect(), self.task.iter().cloned().collect());
        let (purpose, target, dry_run) = (Purpose::Restart { groups, tasks }, &self.target, self.dry_run);
        let (mut proposal, change) = match (target.strip_prefix(KUBERNETES), target.strip_prefix(SWARM)) {
            (None, None) => {
                let ask = Maintain { purpose, avoids: Vec::new(), dry_run };
                return context.run_lifecycle(target, Goal::Maintain(ask.into())).await;
            }
            _ if !self.group.is_empty() || !self.task.is_empty() => {
                return Err(Error::usage("--group and --task are for Nomad jobs").hint("leave them out"));
            }
            (Some(workload), _) => {
                context.refuse_batch_size()?;
                context.kubernetes.prepare_restart(workload).await?
            }
            (_, Some(service)) => context.prepare_update(service, &Wanted::Restart, true, false).await?,
        };
        proposal.name.purpose = Some(Arc::new(purpose));
        let submit = Submit { proposal, redeploy: true, dry_run, ..Submit::default() };
        context.submit(submit, context.locate(target).await?, change).await
    }
}
