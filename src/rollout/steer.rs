//! Overrides. Each goes straight to the platform, so it needs neither a gatekeeper nor Consul.

use std::time::Duration;

use tokio::time::timeout;

use super::Gatekeeper;
use crate::{
    consul::store::{StoreError, TargetKeys},
    model::{
        Action, Error, Failure, Instance, InstanceId, Outcome, Override, Phase, Result, RolloutName,
        Snapshot, Summary, Verb, Verdict, prose,
    },
    platform::{Rollout, Target},
};

/// The record comes first, so that a gatekeeper knows why the platform changed. It may not delay the change.
const HEAD_START: Duration = Duration::from_millis(600);
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_REASON: usize = 500;

/// What a person asks for.
pub struct Order {
    pub verb: Verb,
    /// IDs or their beginnings. None stands for the current batch.
    pub instances: Vec<String>,
    pub revert: bool,
    pub by: String,
    pub reason: Option<String>,
}

pub struct Steered {
    pub summary: Summary,
    /// Why it is not on record.
    pub unrecorded: Option<StoreError>,
}

impl Gatekeeper {
    pub async fn steer(&self, rollout: &dyn Rollout, order: &Order) -> Result<Steered> {
        let title = rollout.title();
        let snapshot = rollout
            .read()
            .await
            .map_err(|blind| Error::unavailable(blind.0).hint("nothing was changed; try again"))?;
        let (action, instances) = order.plan(&title, &snapshot)?;
        let clean =
            |text: &String| prose(text, &self.secrets).chars().take(LONGEST_REASON).collect::<String>();
        let done = Override {
            instances,
            revert: order.revert,
            reason: order.reason.as_ref().map(clean),
            ..Override::new(order.verb, Some(clean(&order.by)))
        };
        let keys = self.store.keys(&title.key);
        let mut recorded = record(&keys, &title, &done, HEAD_START).await;
        if let Some(action) = &action
            && let Err(error) = rollout.apply(action).await
        {
            let _ = timeout(PATIENCE, keys.withdraw_override(&title.id, &done)).await;
            return Err(error);
        }
        if recorded.is_err() {
            recorded = record(&keys, &title, &done, PATIENCE).await;
        }
        if let (Err(error), None, Verb::Approve) = (&recorded, &action, order.verb) {
            return Err(Error::unavailable(format!(
                "that is approved already, and only a record could exempt it: {error}"
            ))
            .hint("approve the current batch instead, which needs no record"));
        }
        let mut summary = Summary::new(Outcome::Succeeded, format!("{}: {done}", title.name()));
        if snapshot.phase == Phase::Paused && matches!(order.verb, Verb::Approve | Verb::Promote) {
            summary.hint = Some(format!("the rollout is paused; to go on, run: {}", title.command("resume")));
        }
        Ok(Steered { summary, unrecorded: recorded.err() })
    }
}

/// The rollout that an override is for.
pub async fn under_way(target: &dyn Target) -> Result<Box<dyn Rollout>> {
    let title = target.title();
    target.rollout().await?.ok_or_else(|| {
        Error::usage(format!("{} has no rollout under way", title.target))
            .hint(format!("see `{} --history`", title.command("status")))
    })
}

async fn record(
    keys: &TargetKeys,
    title: &RolloutName,
    done: &Override,
    limit: Duration,
) -> Result<(), StoreError> {
    timeout(limit, keys.add_override(&title.id, done)).await.unwrap_or(Err(StoreError::Silent))
}

impl Order {
    /// What to tell the platform, and the instances concerned.
    fn plan(&self, title: &RolloutName, snapshot: &Snapshot) -> Result<(Option<Action>, Vec<InstanceId>)> {
        let refuse = |why: &str| {
            Error::usage(format!("{} {why}", title.name())).hint(format!("see `{}`", title.command("status")))
        };
        let action = match (self.verb, &snapshot.phase) {
            (Verb::Abort, Phase::Failed(_)) if self.revert => None,
            (_, Phase::Failed(_)) => return Err(refuse("has failed already")),
            (_, Phase::Succeeded) => return Err(refuse("is rolled out already")),
            (_, Phase::Superseded(_)) => return Err(refuse("was cancelled")),
            (Verb::Approve | Verb::Reject, _) => {
                let chosen = self.choose(title, snapshot)?;
                if chosen.is_empty() {
                    return Err(refuse("has no instance that awaits a verdict"));
                }
                return self.verdict(&chosen);
            }
            (Verb::Pause, _) => Some(Action::Pause(Failure::default())),
            (Verb::Resume, Phase::Paused) => Some(Action::Resume),
            (Verb::Abort, _) => Some(Action::Fail(Failure::default())),
            (Verb::Promote, _) if snapshot.groups.iter().all(|group| group.canaries == 0) => {
                return Err(refuse("has no canaries to promote"));
            }
            _ => None,
        };
        Ok((action, Vec::new()))
    }

    fn choose<'a>(&self, title: &RolloutName, snapshot: &'a Snapshot) -> Result<Vec<&'a Instance>> {
        if self.instances.is_empty() {
            return Ok(snapshot.instances.iter().filter(|i| i.is_live() && i.verdict.is_none()).collect());
        }
        let mut chosen: Vec<&Instance> = Vec::new();
        for prefix in &self.instances {
            let wanted = prefix.to_lowercase();
            let begins = |instance: &&Instance| {
                !wanted.is_empty()
                    && (instance.id.0.starts_with(&wanted) || instance.id.0.contains(&format!("/{wanted}")))
            };
            let mut found: Vec<&Instance> = snapshot.instances.iter().filter(begins).collect();
            // A whole name is not the beginning of a longer one.
            if found.iter().any(|instance| instance.id.0.starts_with(&format!("{wanted}/"))) {
                found.retain(|instance| instance.id.short() == wanted);
            }
            let what = match found[..] {
                [one] => {
                    chosen.retain(|other| other.id != one.id);
                    chosen.push(one);
                    continue;
                }
                [] => "no instance",
                _ => "more than one instance",
            };
            let ids: Vec<&str> =
                snapshot.instances.iter().map(|instance| instance.id.short()).take(20).collect();
            return Err(Error::usage(format!("\"{prefix}\" begins the ID of {what} of {}", title.name()))
                .hint(format!("nothing was changed; its instances are {}", ids.join(", "))));
        }
        Ok(chosen)
    }

    fn verdict(&self, chosen: &[&Instance]) -> Result<(Option<Action>, Vec<InstanceId>)> {
        let ids: Vec<InstanceId> = chosen.iter().map(|instance| instance.id.clone()).collect();
        if self.verb == Verb::Reject {
            return Ok((Some(Action::Fail(Failure { instances: ids.clone(), ..Failure::default() })), ids));
        }
        // Approving an instance again needs no verdict: it only stops it from holding later batches.
        let open: Vec<&&Instance> =
            chosen.iter().filter(|instance| instance.verdict != Some(Verdict::Healthy)).collect();
        if let Some(lost) = open.iter().find(|instance| !instance.is_live() || instance.verdict.is_some()) {
            return Err(Error::usage(format!(
                "{} has ended or failed for good, so it cannot be approved",
                lost.id
            ))
            .hint("nothing was changed; wait for its replacement"));
        }
        let batch: Vec<InstanceId> = open.iter().map(|instance| instance.id.clone()).collect();
        Ok(((!batch.is_empty()).then_some(Action::Release(batch)), ids))
    }
}
