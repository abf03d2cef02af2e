//! `sluicegate restart`.

use std::{sync::Arc, time::Duration};

use clap::{Args, builder::NonEmptyStringValueParser};
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating, IgnoreFreeze, Why},
    settings::STARTING,
};
use crate::{
    lifecycle::{Goal, Maintain, RestartWanted, Submit},
    model::{Error, KUBERNETES, Outcome, Purpose, Result, SWARM, Sequel, Settings, Summary},
    platform::swarm::Wanted,
};

/// How many further rounds `--wanted` makes, for template values that change during the restart.
const REPEATS: u32 = 3;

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
    /// Only the instances of a Nomad job whose templates have a new value and ask for a restart
    #[arg(long, conflicts_with_all = ["group", "task"])]
    wanted: bool,
    /// With --wanted: how long a new value may take to reach a template, beyond its splay
    #[arg(long, requires = "wanted", value_name = "DURATION", default_value = "15s", value_parser = Settings::parse_duration)]
    render_wait: Duration,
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
        let (purpose, target, dry_run) =
            (Purpose::Restart { groups, tasks, wanted: false }, &self.target, self.dry_run);
        let (mut proposal, change) = match (target.strip_prefix(KUBERNETES), target.strip_prefix(SWARM)) {
            (None, None) if self.wanted => return self.restart_wanted(context).await,
            (None, None) => {
                let ask = Maintain::new(purpose, dry_run);
                return context.run_lifecycle(target, Goal::Maintain(ask.into())).await;
            }
            _ if !self.group.is_empty() || !self.task.is_empty() || self.wanted => {
                return Err(
                    Error::usage("--group, --task and --wanted are for Nomad jobs").hint("leave them out")
                );
            }
            (Some(workload), _) => {
                context.refuse_batch_size()?;
                context.kubernetes.prepare_restart(workload).await?
            }
            (_, Some(service)) => context.prepare_update(service, &Wanted::Restart, true).await?,
        };
        proposal.name.purpose = Some(Arc::new(purpose));
        let submit = Submit { proposal, redeploy: true, dry_run, ..Submit::default() };
        context.submit(submit, context.locate(target).await?, change).await
    }
}

impl Restart {
    async fn restart_wanted(&self, context: &Context) -> Result<Summary> {
        let (began_at, patience, dry_run) = (Timestamp::now(), self.render_wait, self.dry_run);
        let (mut ask, mut success) = (RestartWanted { began_at, patience, repeats: REPEATS, dry_run }, None);
        loop {
            let end = context.run_lifecycle(&self.target, Goal::RestartWanted(ask)).await?;
            let Some(Sequel::AskAgain(Some(after))) = end.sequel.as_deref() else {
                return Ok(success.filter(|_| end.outcome == Outcome::Unchanged).unwrap_or(end));
            };
            sleep(*after).await;
            ask.repeats -= 1;
            success =
                (end.outcome == Outcome::Succeeded).then_some(Summary { sequel: None, ..end }).or(success);
        }
    }
}
