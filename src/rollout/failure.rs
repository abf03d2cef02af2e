//! What follows a failure: its explanation, its record and its revert.

use super::{Gatekeeper, Post, course::still_borrowed};
use crate::{
    model::{ErrorKind, Event, Failure, Outcome, Record, Result, Settings, Summary, Verb, prose, shorten},
    platform::{Revert, Rollout},
};

/// More would bury the cause.
const MOST_LOGS: usize = 3;
const LONGEST_STORED_CAUSE: usize = 800;

impl Gatekeeper {
    /// A platform may store the cause where many can read it, and a cause can quote a hook or a check.
    pub(super) fn fit_to_store(&self, failure: &Failure) -> Failure {
        Failure {
            cause: shorten(&prose(&failure.cause, &self.secrets), LONGEST_STORED_CAUSE),
            ..failure.clone()
        }
    }
}

impl Post<'_> {
    pub(super) async fn explain(
        &self,
        rollout: &dyn Rollout,
        record: &Record,
        mut failure: Failure,
        lines: usize,
    ) -> (Summary, Failure) {
        let title = rollout.title();
        let mut hint = record.borrowed.is_some().then(|| still_borrowed(&title)).or(rollout.left_behind());
        match self.overrides(&title.id).await {
            Some(overrides) => {
                self.note_overrides(&overrides);
                if let Some(stop) =
                    overrides.iter().rfind(|done| matches!(done.verb, Verb::Abort | Verb::Reject))
                {
                    let revert = if stop.verb == Verb::Abort { stop.revert } else { failure.revert };
                    failure = Failure { cause: stop.to_string(), unplaced: false, revert, ..failure };
                }
            }
            // It may have been aborted without a revert, and none could be gated anyway.
            None if failure.revert => {
                failure.revert = false;
                hint = Some(format!(
                    "it is not reverted while Consul is down; to revert it, run: {} --revert",
                    title.command("abort")
                ));
            }
            None => {}
        }
        for instance in failure.instances.iter().take(if lines == 0 { 0 } else { MOST_LOGS }) {
            if let Some(output) = rollout.stderr_tail(instance, lines).await {
                self.keeper.tell(Event::Output(instance.clone(), output));
            }
        }
        let outcome = outcome_of(&failure);
        (Summary { outcome, message: format!("{} failed: {}", title.name(), failure.cause), hint }, failure)
    }

    /// Closes a failure that nothing follows.
    pub(super) async fn settle(
        &self,
        rollout: &dyn Rollout,
        record: Record,
        has_failed: bool,
        summary: &Summary,
    ) {
        if has_failed {
            Box::pin(self.close(
                &rollout.title(),
                &Record { outcome: Some(summary.outcome), ..record },
                summary,
            ))
            .await;
        }
    }

    /// A revert is gated like any rollout, and is never reverted itself.
    pub(super) async fn revert(
        &mut self,
        failed: &dyn Rollout,
        record: Record,
        wanted: bool,
        mut summary: Summary,
    ) -> Result<Summary> {
        let title = failed.title();
        let (to_version, rollout) = match failed.revert(wanted).await {
            Ok(Revert::Begun { to_version, rollout }) => (to_version, rollout),
            Ok(other) => {
                if let Revert::Impossible(why) = other {
                    summary.message += &format!("; it cannot be reverted: {why}");
                }
                self.settle(failed, record, true, &summary).await;
                return Ok(summary);
            }
            Err(error) if self.keeper.is_supervisor && error.kind == ErrorKind::Unavailable => {
                return Err(error);
            }
            Err(error) => {
                self.close(&title, &record, &summary).await;
                if wanted {
                    summary.message += &format!("; it could not be reverted: {error}");
                    summary.hint =
                        Some(format!("to try the revert again, run: {} --revert", title.command("abort")));
                }
                return Ok(summary);
            }
        };
        let to = format!(" to version {to_version}");
        self.keeper.warn(format!("{}; reverting{to}", summary.message));
        let (mut settings, version) = (Settings(record.settings.clone()), record.version);
        self.settle(failed, record, true, &summary).await;
        let Some(rollout) = rollout else {
            return Ok(after_revert(summary, &to, Summary::new(Outcome::Succeeded, "")));
        };
        if !rollout.is_held() {
            self.keeper.warn("the platform judges this revert by itself, so it can only be watched");
        }
        // Nobody is standing by to promote a revert.
        settings.0.insert("promote".into(), "auto".into());
        let mut record = Record { reverts: Some(version), ..self.record_for(&*rollout) };
        record.settings = settings.over(Settings(record.settings)).0;
        let (reverted, failure) = self.gate(&*rollout, &mut record).await?;
        self.settle(&*rollout, record, failure.is_some(), &reverted).await;
        Ok(after_revert(summary, &to, reverted))
    }
}

pub(super) fn outcome_of(failure: &Failure) -> Outcome {
    if failure.unplaced { Outcome::Unplaced } else { Outcome::Failed }
}

/// However the revert went, the rollout that called for it has failed.
pub(super) fn after_revert(failed: Summary, to: &str, revert: Summary) -> Summary {
    if revert.outcome == Outcome::Succeeded {
        let outcome = if failed.outcome == Outcome::Unplaced { failed.outcome } else { Outcome::Reverted };
        return Summary::new(outcome, format!("{}; it was reverted{to}", failed.message));
    }
    let message = format!("{}; the revert{to} did not finish either: {}", failed.message, revert.message);
    Summary { outcome: failed.outcome, message, hint: revert.hint }
}
