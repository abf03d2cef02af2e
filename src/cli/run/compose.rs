//! `sluicegate run swarm:STACK --compose-file FILE`.

use super::{Context, Run};
use crate::{
    lifecycle::{Goal, Submit},
    model::{Error, Outcome, Result, SWARM, Summary, WATCH},
    platform::swarm::Composed,
};

/// A stack's services, by what the file does to them.
#[derive(Default)]
struct Sorted<'a> {
    new: Vec<&'a Composed>,
    changing: Vec<&'a Composed>,
    unchanged: Vec<&'a Composed>,
    /// Those of `changing` that keep their tasks, as when only a label changes.
    keeping_tasks: Vec<&'a Composed>,
}

impl Run {
    pub(super) async fn deploy_stack(&self, stack: &str, context: &Context) -> Result<Summary> {
        if context.gatekeeper.settings.0.contains_key(WATCH) {
            return Err(Error::usage("--watch is for one service, not for a stack").hint("leave it out"));
        }
        let swarm = context.docker.connect()?;
        let all = swarm.compose(stack, &self.compose_file, self.with_registry_auth, self.dry_run).await?;
        let sorted = self.sort(&all, context).await?;
        for service in &sorted.new {
            if !self.dry_run {
                service.create().await?;
            }
            let done = if self.dry_run { "would be created" } else { "is created" };
            context.gatekeeper.note(format!("{SWARM}{} is new, and {done} without the gate", service.name()));
        }
        for (done, service) in sorted.changing.iter().enumerate() {
            let summary = self.update(service, self.redeploy, context).await.unwrap_or_else(Summary::from);
            if summary.outcome.exit_code() != 0 {
                return Ok(with_rest_untouched(summary, &sorted.changing[done + 1..]));
            }
            context.gatekeeper.note(summary.message);
        }
        // A success must mean that the services without a rollout serve too. They are awaited last, since they may
        // depend on the services that were just updated.
        let others = sorted.new.iter().chain(&sorted.unchanged).chain(&sorted.keeping_tasks);
        for service in others.filter(|service| service.is_gateable() && !self.dry_run && !self.force) {
            let summary = match service.is_new {
                true => {
                    context
                        .run_lifecycle(&format!("{SWARM}{}", service.name()), Goal::Wait { version: None })
                        .await?
                }
                false => self.update(service, false, context).await?,
            };
            if summary.outcome.exit_code() != 0 {
                return Ok(summary);
            }
        }
        Ok(self.conclude(stack, &sorted))
    }

    /// Sorts the services by what the file does to them. Refuses the whole file if any service cannot be changed as the
    /// file asks.
    async fn sort<'a>(&self, all: &'a [Composed], context: &Context) -> Result<Sorted<'a>> {
        let mut sorted = Sorted::default();
        for service in all {
            if service.is_new {
                sorted.new.push(service);
            } else if !service.is_gateable() && service.is_unchanged().await? {
                sorted.unchanged.push(service);
            } else {
                let update = service.swarm.prepare(service.name(), &service.wanted(), false).await?;
                if update.is_unchanged() { &mut sorted.unchanged } else { &mut sorted.changing }
                    .push(service);
                if !update.is_unchanged() && !update.replaces_tasks() {
                    sorted.keeping_tasks.push(service);
                }
                context.propose_update(update, self.force)?.0.refusal.map_or(Ok(()), Err)?;
            }
        }
        Ok(sorted)
    }

    /// Updates one service through the gate. The service is read again, since time has passed while earlier ones were
    /// updated. `redeploy` retries a version that has failed, but replaces no task that is up to date.
    async fn update(&self, service: &Composed, redeploy: bool, context: &Context) -> Result<Summary> {
        let update = service.swarm.prepare(service.name(), &service.wanted(), false).await?;
        let (proposal, change) = context.propose_update(update, self.force)?;
        let submit =
            Submit { proposal, redeploy, dry_run: self.dry_run, force: self.force, ..Submit::default() };
        context.submit(submit, service.swarm.service_named(service.name()), change).await
    }

    fn conclude(&self, stack: &str, Sorted { new, changing, unchanged, .. }: &Sorted) -> Summary {
        let counts = format!("{} changed, {} new, {} unchanged", changing.len(), new.len(), unchanged.len());
        match (new.is_empty() && changing.is_empty(), self.dry_run) {
            (true, _) => {
                Summary::new(Outcome::Unchanged, format!("no change to any service of stack {stack}"))
            }
            (_, true) => Summary::new(Outcome::Planned, format!("stack {stack} would be deployed: {counts}")),
            (_, false) => Summary::new(Outcome::Succeeded, format!("stack {stack} is deployed: {counts}")),
        }
    }
}

fn with_rest_untouched(summary: Summary, rest: &[&Composed]) -> Summary {
    let names = Vec::from_iter(rest.iter().map(|service| service.name())).join(", ");
    match rest {
        [] => summary,
        _ => Summary {
            message: format!("{}; these services were not updated: {names}", summary.message),
            ..summary
        },
    }
}
