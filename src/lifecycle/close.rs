//! Close: how a rollout ended, and the record of that.

use super::{
    Call, Command, State,
    context::{BRIEFLY, Context},
    revert::failure_of,
};
use crate::model::{
    Error, Failure, Outcome, Phase, PlatformCommand, Result, RolloutName, StoreError, Summary, Version, prose,
};

impl Context {
    /// How the rollout of a version that has had its gate ended, since its hand-back can still fail.
    pub(super) fn succeeded(&self, name: &RolloutName) -> Summary {
        let (target, record) = (&self.target, &self.records.record);
        let held = target.version(name.version);
        let own = held.and_then(|held| target.hand_back_of(held, record));
        if let Some(step) = held.filter(|held| held.is_delay_step) {
            let (given, end) =
                (step.temporary.in_words(), if own.is_some() { "; it is given back" } else { "" });
            let message =
                format!("{} only added {given} for a job that was never submitted{end}", name.name());
            return Summary::new(Outcome::Unchanged, message);
        }
        let how = if self.request.is_forced() { ", without the gate" } else { "" };
        let mut summary = match (own, own.and_then(Version::phase)) {
            (Some(own), Some(Phase::Failed(cause))) if record.outcome != Some(Outcome::Succeeded) => {
                let message = format!(
                    "{}, but version {}, which hands it back, failed: {cause}",
                    name.done(),
                    own.number
                );
                return Summary::new(Outcome::Failed, message)
                    .hint(format!("see: {}", name.command("status")));
            }
            _ if name.id.is_empty() => self.nothing_to_roll_out(),
            (Some(own), _) if own.is_borrowed => {
                let given = held.map(|held| held.temporary.in_words()).unwrap_or_default();
                let message = format!("{}, and version {} gives back {given}", name.done(), own.number);
                Summary::new(Outcome::Succeeded, message)
            }
            (Some(own), _) => Summary::new(
                Outcome::Succeeded,
                format!(
                    "{}, and {}handed back as version {}",
                    name.done(),
                    if name.purpose.is_some() { "is " } else { "" },
                    own.number
                ),
            ),
            (None, _) => Summary::new(Outcome::Succeeded, format!("{}{how}", name.done())),
        };
        summary.released_version = Some(own.map_or(name.version, |own| own.number));
        summary
    }

    pub(super) fn stopped_gating(&self, why: &str) -> Summary {
        Summary::new(Outcome::Superseded, format!("stopped gating {}: {why}", self.name.name()))
            .hint(format!("see who gates the job now with: {}", self.name.command("status")))
    }

    /// How a rollout ended that the platform has moved on from.
    fn past_end(&self, name: &RolloutName) -> Option<Summary> {
        let record = &self.records.record;
        if let Some(revert) = record.revert.as_ref().filter(|revert| revert.from == name.version) {
            return Some(failure_of(name, &revert.failure));
        }
        let is_named = |id: &str| name.id.is_empty() || id == name.id;
        let record =
            Some(record).filter(|record| record.version == name.version && is_named(&record.rollout));
        if let Some(failure) = record.and_then(|record| record.failure.as_ref()) {
            return Some(failure_of(name, failure));
        }
        let version = self.target.version(name.version).filter(|version| is_named(version.rollout_id()));
        let id = version
            .map(Version::rollout_id)
            .or(record.map(|record| record.rollout.as_str()))
            .unwrap_or(&name.id);
        let name = RolloutName { id: id.into(), ..name.clone() };
        match version.and_then(Version::phase) {
            _ if record.is_some_and(|record| record.hands_back) => Some(self.succeeded(&name)),
            Some(Phase::Succeeded) => Some(self.succeeded(&name)),
            Some(Phase::Failed(cause)) => {
                Some(failure_of(&name, &Failure { cause: cause.clone(), ..Failure::default() }))
            }
            Some(Phase::Superseded(why)) => {
                Some(Summary::new(Outcome::Superseded, format!("{} ended: {why}", name.name())))
            }
            _ => None,
        }
    }

    /// A later version that is not its revert has replaced the one that this command answers for.
    pub(super) fn overtaken(&mut self, subject: &RolloutName) -> State {
        let (record, progress) = (&self.records.record, &self.records.progress);
        let mut name = match record.reverts == Some(subject.version) {
            true => RolloutName { id: record.rollout.clone(), version: record.version, ..subject.clone() },
            false => subject.clone(),
        };
        name.purpose =
            name.purpose.or(self.name.purpose.clone().filter(|_| self.name.version == name.version));
        let is_ours = progress.version == name.version && progress.is_open();
        let summary =
            self.past_end(&name).or_else(|| is_ours.then(|| progress.apparent_end())).unwrap_or_else(|| {
                Summary::new(Outcome::Superseded, format!("someone has replaced {}", name.name()))
            });
        self.name = name;
        self.close(summary)
    }

    /// Puts a progress that was left open into the history, before the next rollout's replaces it.
    pub(super) fn close_earlier(&mut self) {
        let progress = &self.records.progress;
        if progress.is_open() {
            let name =
                RolloutName { id: progress.rollout.clone(), version: progress.version, ..self.name.clone() };
            self.list_overrides();
            let mut summary = self.past_end(&name).unwrap_or_else(|| self.records.progress.apparent_end());
            let has_marker = self.target.version(name.version).is_some_and(|it| it.temporary.has_marker());
            if has_marker && summary.outcome == Outcome::Succeeded {
                summary.message = format!("{} has passed as the first of two passes", name.name());
                self.records.progress.first_pass = true;
            }
            self.end_progress(&summary);
            self.records.save_progress();
        }
    }

    pub(super) fn list_overrides(&mut self) {
        let (overrides, now) = (self.overrides.1.as_ref().ok(), self.now.time);
        self.records.edit_progress(|progress| {
            progress.list_overrides(overrides.map_or(&[], |all| all.of(&progress.rollout)), now);
        });
    }

    fn end_progress(&mut self, summary: &Summary) {
        let progress = &mut self.records.progress;
        progress.end(summary.outcome, prose(&summary.message, &self.request.secrets), self.now.time);
        progress.released_version = summary.released_version;
        progress.ended_by_supervisor =
            self.request.identity.is_supervisor() && self.started.as_ref() == Some(&progress.rollout);
        self.records.save_history();
    }

    /// The progress goes last, since a supervisor that starts looks for one that is open.
    pub(super) fn close(&mut self, summary: Summary) -> State {
        let is_recorded = self.records.record.version == self.name.version
            && self.records.record.made_at.is_some()
            || self.records.record.rollout == self.name.id && !self.name.id.is_empty();
        let is_open = is_recorded && self.records.record.outcome.is_none();
        let is_latest =
            self.target.latest(&self.records.record).is_some_and(|latest| latest.number == self.name.version);
        if is_open && is_latest && !self.name.id.is_empty() && self.started.as_ref() != Some(&self.name.id) {
            self.open();
        }
        if matches!(summary.outcome, Outcome::Succeeded | Outcome::Unchanged) && is_recorded {
            self.warn_if_still_borrowed(&summary);
        }
        let ends_progress =
            self.records.progress.is_open() && self.records.progress.version == self.name.version;
        if ends_progress {
            self.list_overrides();
            self.end_progress(&summary);
        }
        let is_refused =
            self.sent.iter().any(|(sent, _)| matches!(sent, PlatformCommand::Revert { .. })) && is_latest;
        // A later version may still inherit from a record that is open.
        if is_open && is_latest || is_refused {
            let record = &mut self.records.record;
            (record.outcome, record.revert_refused) = (record.outcome.or(Some(summary.outcome)), is_refused);
            record.memory.promoting = false;
            record.next.take_if(|_| is_refused);
            self.records.save_record();
        }
        if ends_progress {
            self.records.save_progress();
        }
        self.commands.push(Command::StopWatching);
        self.closing = Some(Ok(self.conclude(summary)));
        self.await_records(self.request.conduct.closes_within);
        State::Close
    }

    fn warn_if_still_borrowed(&mut self, summary: &Summary) {
        let record = &self.records.record;
        let refusal = self.sent.iter().find_map(|(sent, result)| {
            result
                .as_ref()
                .err()
                .filter(|_| matches!(sent, PlatformCommand::HandBack(_) | PlatformCommand::RemoveMarker))
        });
        let current = self.target.current();
        if let Some((error, current)) =
            refusal.zip(current.filter(|it| it.number == self.name.version && !it.temporary.is_empty()))
        {
            let (given, gate) = (current.temporary.in_words(), self.name.command("gate"));
            return self
                .warn(format!("it still has {given}, which `{gate}` tries again to give back: {error}"));
        }
        let stays_held = record.overridden && record.borrowed.as_ref().is_some_and(|own| !own.is_held());
        if stays_held && self.target.capabilities.forgets_own_values {
            let left = still_borrowed(&self.name);
            return self
                .warn(format!("an instance was approved by hand, waived or excused by a flag, so {left}"));
        }
        let is_handed_back = summary.released_version != Some(self.name.version);
        let is_held = current.is_some_and(|current| current.is_borrowed);
        if let Some(error) = refusal.filter(|_| !is_handed_back && (is_held || record.borrowed.is_some())) {
            self.warn(format!("it was not handed back: {error}"));
        }
    }

    /// Ends once what is due is stored, and leaves the rollout open.
    pub(super) fn leave(&mut self, result: Result<Summary>) -> State {
        self.save_open_progress();
        self.commands.push(Command::StopWatching);
        self.closing = Some(result);
        self.await_records(BRIEFLY);
        State::Close
    }

    /// A successor puts into the history only what it finds open.
    pub(super) fn save_open_progress(&mut self) {
        if self.records.progress.is_open() && self.records.progress.rollout == self.name.id {
            self.records.save_progress();
        }
    }

    pub(super) fn closed(&mut self, result: Result<(), StoreError>) -> State {
        let is_stored = result.is_ok();
        if let (Err(error), Some(Ok(_))) = (result, &self.closing) {
            let gate = self.name.command("gate");
            self.warn(format!("this is not recorded in full, which `{gate}` can make up for: {error}"));
        }
        if let Some(retag) = self.due_tags().filter(|_| is_stored) {
            self.call(Call::Apply(retag));
            return State::Close;
        }
        self.retagged(Ok(()))
    }

    /// They come last and are tried once, since the next rollout makes up for them. Failures use up versions too.
    fn due_tags(&self) -> Option<PlatformCommand> {
        let summary = self.closing.as_ref()?.as_ref().ok()?;
        let has_ended = summary.released_version.is_some()
            || matches!(summary.outcome, Outcome::Failed | Outcome::Unplaced);
        let chosen = self.choose(self.target.current().filter(|_| has_ended)?);
        self.target.retag(chosen.resolve().ok()?.keep_releases)
    }

    pub(super) fn retagged(&mut self, result: Result<()>) -> State {
        if let Err(error) = result {
            self.warn(format!(
                "the earlier releases could not be tagged, so a rollback may find them gone: {error}"
            ));
        }
        let result = self.closing.take().unwrap_or_else(|| Err(StoreError::LockLost.into()));
        self.finish(result)
    }

    /// Ends because a server is out of reach. Whatever is left to do stays on record, for the next gatekeeper.
    pub(super) fn give_up(&mut self, error: Error) -> State {
        if self.closing.is_some() {
            return self.closed(Err(StoreError::Unavailable(error)));
        }
        let (record, gate) = (&self.records.record, self.name.command("gate"));
        let is_in_hand =
            self.subject.is_some() && (record.version, &record.rollout) == (self.name.version, &self.name.id);
        let summary = match &record.failure {
            _ if self.request.conduct.stays => return self.finish(Err(error)),
            Some(failure) if is_in_hand && (failure.revert || self.is_revert_asked(record)) => {
                let mut summary = self.failed(failure);
                summary.message += &format!("; it is not reverted yet: {error}");
                summary.hint(format!("to go on with that, run: {gate}"))
            }
            Some(failure) if is_in_hand => {
                let summary = self.failed(failure);
                self.warn(format!("this is not recorded in full, which `{gate}` can make up for: {error}"));
                summary
            }
            None if is_in_hand && record.hands_back => {
                let message = format!("{}, but its hand-back has not finished: {error}", self.name.done());
                Summary::new(Outcome::Unavailable, message).hint(format!("to finish it, run: {gate}"))
            }
            _ if self.subject.is_some() && self.left_behind.hint.is_some() => {
                self.left_behind.summary(Outcome::Unavailable, &error.message)
            }
            _ => return self.finish(Err(error)),
        };
        self.finish(Ok(self.conclude(summary)))
    }
}

pub fn still_borrowed(name: &RolloutName) -> String {
    format!(
        "the job was not handed back: until a new version is submitted, a revert or scaling of it waits for `{}`",
        name.command("gate")
    )
}
