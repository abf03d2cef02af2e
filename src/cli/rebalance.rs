//! `sluicegate rebalance`.

use clap::Args;

use super::{
    analysis::hide_analysis,
    context::{Context, Execute},
    flags::{Choices, Common, Gating, IgnoreFreeze, Why},
    settings::STARTING,
};
use crate::{
    lifecycle::{self, Goal, after_rebalancing},
    model::{Batching, Error, Event, Key, LeftBehind, Outcome, Result, Sequel, Summary},
    platform::nomad::Nomad,
    report::hooks::Hooks,
};

#[derive(Args)]
#[command(mut_args(hide_analysis))]
pub struct Rebalance {
    /// The IDs of Nomad jobs
    #[arg(value_name = "JOB", required_unless_present = "all")]
    jobs: Vec<String>,
    /// Every job of the namespace, which may be *, except those that keep state
    #[arg(long, conflicts_with = "jobs")]
    all: bool,
    /// Spread a group that has no spread block evenly over the values of this node attribute
    #[arg(long, value_name = "ATTRIBUTE", value_parser = Batching::parse_attribute)]
    by: Option<String>,
    /// Show where the instances are and where they should be, and change nothing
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

impl Execute for Rebalance {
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
        context.warn_that_it_does_not_stay();
        context.refuse_batching("a rebalance")?;
        let mut jobs = if self.all { running_jobs(&context.nomad).await? } else { Vec::new() };
        for job in &self.jobs {
            let key = context.locate(job).await?.look(None, false).await?.0.name.key;
            if key[0] != "nomad" {
                return Err(Error::usage("only Nomad jobs can be rebalanced").hint("nothing was changed"));
            }
            jobs.push(key);
        }
        let (by, is_named, dry_run) = (self.by.clone(), !self.all, self.dry_run);
        let ask = lifecycle::Rebalance { by, is_named, dry_run, unevenness_before: None };
        context.gatekeeper.leave_behind(LeftBehind {
            what: "a move may be unfinished".into(),
            hint: Some("to go on, run the same command again".into()),
        });
        let hooks = Hooks { on_finish: None, ..self.choices().hooks(&self.common.kv_prefix)? };
        Ok(context.rebalance(jobs, &ask, &hooks).await)
    }
}

pub async fn running_jobs(nomad: &Nomad) -> Result<Vec<Key>> {
    Ok(nomad.facts_of_all(|_| true).await?.into_iter().map(|job| job.name.key).collect())
}

impl Context {
    /// Rebalances the jobs one after another, so that each can use the room that the previous one has freed.
    pub(super) async fn rebalance(
        &self,
        jobs: Vec<Key>,
        ask: &lifecycle::Rebalance,
        hooks: &Hooks,
    ) -> Summary {
        let (mut ends, mut batches) = (Vec::new(), 0);
        for key in jobs {
            let mut ask = ask.clone();
            let end = loop {
                let end =
                    self.change_job(key.clone(), Goal::Rebalance(ask.clone().into()), hooks, false).await;
                let Some(Sequel::Rebalance(before)) = end.sequel.as_deref() else { break end };
                (ask.unevenness_before, batches) = (*before, batches + 1);
            };
            if end.outcome.exit_code() == 0 && !end.message.is_empty() {
                let said = end.message.trim_start_matches("dry run: ").to_owned();
                let events = [Event::Note(said)].into_iter().chain(end.hint.clone().map(Event::Hint));
                events.for_each(|event| self.printer.event_of_job(&key, event));
            }
            let has_failed = matches!(end.outcome, Outcome::Failed | Outcome::Reverted | Outcome::Unplaced);
            ends.push(end);
            if has_failed {
                break;
            }
        }
        after_rebalancing(ends, batches)
    }

    /// Refuses `--steps`, `--order-by` and `--last` for a command whose batches are chosen by node. `what` names the
    /// command in the message, as in "a drain".
    pub(super) fn refuse_batching(&self, what: &str) -> Result<()> {
        match self.gatekeeper.settings.resolve().is_ok_and(|flags| flags.policy.batching.is_chosen()) {
            true => Err(Error::usage(format!("--steps, --order-by and --last do not apply to {what}"))
                .hint("leave them out; --max-parallel sets the size of a batch")),
            false => Ok(()),
        }
    }
}
