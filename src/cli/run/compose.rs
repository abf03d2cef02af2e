//! `sluicegate run swarm:STACK --compose-file FILE`.

use super::{Context, Run};
use crate::{
    model::{Error, Outcome, Result, SWARM, Summary, WATCH},
    platform::swarm::{Composed, Prepared},
};

impl Run {
    pub(super) async fn deploy_stack(&self, stack: &str, context: &Context) -> Result<Summary> {
        if context.gatekeeper.settings.0.contains_key(WATCH) {
            return Err(Error::usage("--watch is for one service, not for a stack").hint("leave it out"));
        }
        let swarm = context.docker.connect()?;
        let all = swarm.compose(stack, &self.compose_file, self.with_registry_auth, self.dry_run).await?;
        let (new, existing): (Vec<&Composed>, Vec<&Composed>) =
            all.iter().partition(|service| service.is_new);
        // Every service is checked before the first is changed.
        let mut changing = Vec::new();
        for service in existing {
            if let Some(update) = self.update_of(service).await? {
                context.propose_update(update, self.force)?.0.refusal.map_or(Ok(()), Err)?;
                changing.push(service);
            }
        }

        for service in &new {
            if !self.dry_run {
                service.create().await?;
            }
            let done = if self.dry_run { "would be created" } else { "is created" };
            context.gatekeeper.note(format!("{SWARM}{} is new, and {done} without the gate", service.name));
        }
        for (done, service) in changing.iter().enumerate() {
            let summary = self.update(service, context).await.unwrap_or_else(Summary::from);
            if summary.outcome.exit_code() != 0 {
                return Ok(with_rest_untouched(summary, &changing[done + 1..]));
            }
            context.gatekeeper.note(summary.message);
        }
        let (changed, same) = (changing.len(), all.len() - new.len() - changing.len());
        let counts = format!("{changed} changed, {} new, {same} unchanged", new.len());
        Ok(match (same == all.len(), self.dry_run) {
            (true, _) => {
                Summary::new(Outcome::Unchanged, format!("no change to any service of stack {stack}"))
            }
            (_, true) => Summary::new(Outcome::Planned, format!("stack {stack} would be deployed: {counts}")),
            (_, false) => Summary::new(Outcome::Succeeded, format!("stack {stack} is deployed: {counts}")),
        })
    }

    /// `None` if it stays as it is. `--redeploy` is for one whose rollout has failed, not for the whole stack.
    async fn update_of(&self, service: &Composed) -> Result<Option<Prepared>> {
        if service.is_ungateable_and_unchanged().await? {
            return Ok(None);
        }
        let update = service.swarm.prepare(&service.name, &service.wanted(), false).await?;
        Ok((!update.is_unchanged()).then_some(update))
    }

    /// It is read again, since the services before it have taken their time.
    async fn update(&self, service: &Composed, context: &Context) -> Result<Summary> {
        let update = service.swarm.prepare(&service.name, &service.wanted(), false).await?;
        let (proposal, change) = context.propose_update(update, self.force)?;
        self.submit(proposal, service.swarm.service_named(&service.name), change, context).await
    }
}

fn with_rest_untouched(summary: Summary, rest: &[&Composed]) -> Summary {
    let names = Vec::from_iter(rest.iter().map(|service| service.name.as_str())).join(", ");
    match rest {
        [] => summary,
        _ => Summary {
            message: format!("{}; these services were not updated: {names}", summary.message),
            ..summary
        },
    }
}
