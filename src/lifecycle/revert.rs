//! What follows a failure: its explanation, and how its revert is told.

use super::{Call, Goal, State, close::still_borrowed, context::Context};
use crate::model::{
    Event, Failure, InstanceId, Outcome, Output, RolloutName, Summary, TargetState, Verb, prose, shorten,
};

/// More would bury the cause.
pub const MOST_TAILS: usize = 3;
const LONGEST_CAUSE: usize = 800;

impl Context {
    /// A cause is stored where many can read it, and can quote a hook or a check.
    pub(super) fn fit_to_store(&self, failure: &Failure) -> Failure {
        Failure {
            cause: shorten(&prose(&failure.cause, &self.request.secrets), LONGEST_CAUSE),
            ..failure.clone()
        }
    }

    /// An abort may be on record, so the overrides are read afresh before anything is reverted.
    pub(super) fn gate_failed(&mut self, failure: &Failure, lines: usize) -> State {
        self.records.record.failure = Some(self.fit_to_store(failure));
        self.records.save_record();
        let failed: Vec<InstanceId> = failure.instances.iter().take(MOST_TAILS).cloned().collect();
        if lines == 0 || failed.is_empty() {
            return self.prepare_afresh();
        }
        self.call(Call::Tails(failed, lines));
        State::Prepare
    }

    pub(super) fn show_tails(&mut self, tails: Vec<(InstanceId, Output)>) -> State {
        tails.into_iter().for_each(|(id, output)| self.tell(Event::Output(id, output)));
        self.prepare_afresh()
    }

    /// A person's abort or rejection says more than the platform does, and an abort says whether to revert.
    pub(super) fn explain_failure(&mut self) {
        let Ok(overrides) = &self.overrides.1 else {
            // It may have been aborted without a revert.
            return self.records.record.failure.iter_mut().for_each(|failure| failure.revert = false);
        };
        let record = &mut self.records.record;
        if let (Some(failure), Some(stop)) = (&mut record.failure, overrides.stop(&record.rollout)) {
            let revert = if stop.verb == Verb::Abort { stop.revert } else { failure.revert };
            *failure = Failure {
                cause: stop.to_string(),
                unplaced: false,
                revert,
                instances: failure.instances.clone(),
                way_out: None,
            };
        }
    }

    pub(super) fn failed(&self, failure: &Failure) -> Summary {
        let left = self.target.capabilities.left_by_failure.clone();
        let borrowed = self.records.record.borrowed.is_some().then(|| still_borrowed(&self.name));
        let hint = self.target.left_over().or(borrowed).or(left);
        let hints = failure.way_out.iter().cloned().chain(hint).chain(self.way_back());
        Summary {
            hint: hints.reduce(|first, second| format!("{first}; {second}")),
            ..failure_of(&self.name, failure)
        }
    }

    /// For a change that has failed, and is still the current version.
    pub(super) fn way_back(&self) -> Option<String> {
        let (target, record) = (&self.target, &self.records.record);
        let (failed, releases) = (target.latest(record)?, target.releases(&[]));
        let last = releases.iter().find(|release| !std::ptr::eq(release.version, failed))?;
        // Without the history, such a platform cannot say which version that is.
        let to = match target.capabilities.forgets_outcomes {
            true => "the last release".into(),
            false => format!("version {}", last.number),
        };
        let is_change = last.version.release_digest() != failed.release_digest()
            && target.capabilities.no_revert.is_none();
        let rollback = self.name.command("rollback");
        let goes_back = record.is_about(failed) && record.rolls_back_to.or(record.reverts).is_some();
        match goes_back {
            true => Some(format!(
                "`{} --history` has the versions for `{rollback} --to`",
                self.name.command("status")
            )),
            false => is_change.then(|| format!("to go back to {to}, run: {rollback}")),
        }
    }

    pub(super) fn tell_revert(&mut self) {
        if let Some(revert) = &self.records.record.revert {
            let failed = RolloutName { version: revert.from, ..self.name.clone() };
            self.warn(format!(
                "{}; reverting to version {}",
                failure_of(&failed, &revert.failure).message,
                revert.to
            ));
        }
    }

    /// However a revert went, the rollout that called for it has failed.
    pub(super) fn conclude(&self, summary: Summary) -> Summary {
        let record = &self.records.record;
        // To a run of the job that was gone back to, a revert is its own rollout.
        let is_own = self.request.submit().is_some()
            && self.subject.as_ref().is_some_and(|ours| ours.version == record.version);
        let Some(version) = record.reverts.filter(|_| record.version == self.name.version && !is_own) else {
            return summary;
        };
        let name = RolloutName { version, ..self.name.clone() };
        let (failed, to) = match &record.revert {
            Some(revert) => (failure_of(&name, &revert.failure), format!(" to version {}", revert.to)),
            None => (Summary::new(Outcome::Failed, format!("{} failed", name.name())), String::new()),
        };
        if summary.outcome != Outcome::Succeeded {
            let message =
                format!("{}; the revert{to} did not finish either: {}", failed.message, summary.message);
            return Summary { message, hint: summary.hint, ..failed };
        }
        let outcome = match (&self.request.goal, failed.outcome) {
            // A revert is what was asked for.
            (Goal::Override(asked, _), _) if asked.revert => Outcome::Succeeded,
            (_, Outcome::Unplaced) => Outcome::Unplaced,
            _ => Outcome::Reverted,
        };
        let hint = summary.hint.or(failed.hint);
        Summary { outcome, message: format!("{}; it was reverted{to}", failed.message), hint, ..summary }
    }
}

impl TargetState {
    /// The temporary values of a version that has failed. Submitting it without them would go on with its rollout.
    pub(super) fn left_over(&self) -> Option<String> {
        let current = self.current().filter(|current| !current.temporary.is_empty())?;
        let way_back = match self.revert_target(current) {
            Ok(_) => format!("and so does: {} --revert", self.name.command("abort")),
            Err(_) => "if need be of the same file, with --redeploy".into(),
        };
        Some(format!(
            "the job still has {}; the next rollout that succeeds gives that back, {way_back}",
            current.temporary.in_words()
        ))
    }
}

pub fn failure_of(name: &RolloutName, failure: &Failure) -> Summary {
    let summary = Summary::new(failure.outcome(), format!("{} failed: {}", name.name(), failure.cause));
    Summary { hint: failure.way_out.clone(), ..summary }
}
