//! Prepare: with the lock, read the record and the target afresh, and go on from what they show.

use std::{sync::Arc, time::Duration};

use super::{
    Call, Goal, HookChoice, State, Stored,
    context::{BRIEFLY, Context, PATIENTLY},
    next::Next,
    recall::{Origin, recall},
};
use crate::model::{
    BEFORE_RELEASE, Error, ErrorKind, Event, Instances, NO_HOOK, Occasion, Override, Phase, Progress,
    Proposal, Record, Result, RolloutName, Settings, TargetState, Verb, Version,
};

/// How often a follower looks whether the gatekeeper has moved on.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

impl Context {
    pub(super) fn prepare_afresh(&mut self) -> State {
        self.must_recall = true;
        self.prepare()
    }

    pub(super) fn prepare(&mut self) -> State {
        if !self.is_proven && !self.is_following() && !self.only_closes && !self.lacks_consul {
            // A token that sees an empty catalog would fail a healthy rollout.
            self.call(Call::Prove { queries: self.target.queries.clone(), writes: false });
        } else if self.must_recall && !self.lacks_consul {
            let is_urgent = self.request.is_forced()
                || self.records.record.failure.is_some() && !self.request.conduct.stays;
            self.call(Call::Recall(if is_urgent { BRIEFLY } else { PATIENTLY }));
        } else {
            self.look();
        }
        State::Prepare
    }

    pub(super) fn prepare_rights(&mut self, proof: Result<()>) -> State {
        self.is_proven = true;
        match (proof, &self.steered) {
            (Err(error), Some(steered)) => {
                let message = format!("{}, but nobody gates it: {error}", steered.message);
                self.finish(Err(Error { message, ..error }))
            }
            (Err(error), None) => self.finish(Err(error)),
            (Ok(()), _) => self.prepare(),
        }
    }

    pub(super) fn prepare_records(&mut self, stored: Box<Stored>) -> State {
        let is_optional = self.request.is_forced() || matches!(self.request.goal, Goal::Wait { .. });
        match self.recall_records(*stored) {
            Err(error) if !is_optional => self.give_up(error.into()),
            _ => {
                self.must_recall = false;
                self.prepare()
            }
        }
    }

    pub(super) fn prepare_target(&mut self, target: Result<Arc<TargetState>>) -> State {
        let number = |target: &TargetState| target.current().map(|current| current.number);
        self.target = match target {
            // The record was read first, so it may not tell of this version yet.
            Ok(target) if self.is_following() && number(&target) != number(&self.target) => {
                self.target = target;
                return self.prepare_afresh();
            }
            Ok(target) if self.lacks_version() => target.with_rollout_of(&self.records.record).into(),
            Ok(target) => target,
            Err(error) if error.kind == ErrorKind::Usage => {
                TargetState { versions: Vec::new(), ..TargetState::clone(&self.target) }.into()
            }
            Err(error) => {
                let error = self.submit_error.take().unwrap_or(error);
                return self.give_up(error);
            }
        };
        self.go_on()
    }

    /// Every run comes through here, the first as well as one that takes over.
    pub(super) fn go_on(&mut self) -> State {
        let target = self.target.clone();
        let subject = match (&self.request.goal, self.subject.clone()) {
            (Goal::Wait { .. }, _) => return self.end_wait(),
            _ if self.instances != Instances::OfRollout => return self.begin_outside_rollout(),
            (_, None) => match self.planned.clone() {
                Some(planned) => return self.begin_maintenance(*planned),
                None => return self.announce(),
            },
            (_, Some(subject)) => subject,
        };
        // Whoever answers for a version answers for its second pass.
        let second = target.version(subject.version).and_then(|first| target.second_pass_of(first));
        let subject = second.map_or(subject, |second| self.subject.insert(target.name_of(second)).clone());
        self.record_unseen(Some(subject.version));
        let Some(version) = target.latest(&self.records.record) else { return self.overtaken(&subject) };
        let (record, origin) = recall(&target, &self.records.record, version);
        let is_same_rollout =
            [subject.id.as_str(), ""].contains(&version.rollout_id()) || subject.id.is_empty();
        if (version.number != subject.version || !is_same_rollout) && record.reverts != Some(subject.version)
        {
            return self.overtaken(&subject);
        }
        self.take_on(version, record, origin);
        match self.next(version) {
            // Without a version, only the holder's record shows how far it has come.
            Next::Gate if !(self.is_following() && self.lacks_version()) => self.begin_gate(version),
            _ if self.is_following() => self.follow_on(),
            Next::Gate | Next::Nothing => self.nothing_to_gate(),
            Next::Plan(wanted, to) => self.begin_plan(wanted, Some(to)),
            Next::Write(command) => self.write(version, command),
            Next::ApproveHandBack => self.begin_hand_back(),
            Next::Leave(summary) => self.leave(Ok(summary)),
            Next::GiveUp(error) => self.give_up(error),
            Next::Close(summary) => self.close(summary),
        }
    }

    /// A version can be replaced before any gatekeeper has put it on record. Its settings may be needed for
    /// what follows it, and it belongs in the history. Without a subject, it is about to be replaced.
    pub(super) fn record_unseen(&mut self, subject: Option<u64>) {
        let (target, stored) = (self.target.clone(), &self.records.record);
        let latest = target.latest(stored).map(|latest| latest.number).filter(|_| subject.is_some());
        let is_unseen = |version: &&Version| {
            let is_reverted = version.rollout.as_ref().is_some_and(|rollout| rollout.reverted_to.is_some());
            let is_unrecorded = stored.version < version.number || stored.rollout.is_empty();
            stored.submission_of(version).is_some()
                || is_reverted && is_unrecorded && subject == Some(version.number)
        };
        // A verdict stores the record, and can overtake the first write of the progress.
        let lacks_progress = |version: &&Version| {
            let is_open = stored.is_about(version) && stored.outcome.is_none() && !version.is_delay_step;
            is_open && self.records.progress.version < version.number
        };
        let unseen =
            target.versions.iter().rfind(is_unseen).or_else(|| target.versions.iter().find(lacks_progress));
        let Some(version) = unseen else { return };
        if Some(version.number) == latest || version.rollout.is_none() || self.is_following() {
            return;
        }
        let record = Record { made_at: Some(self.now.time), ..recall(&target, stored, version).0 };
        if version.is_delay_step {
            self.close_earlier();
        } else if self.records.progress.rollout != record.rollout {
            self.close_earlier();
            // The history goes by this time, and its successor is about to start.
            let started_at = self.now.time.checked_sub(Duration::from_millis(1)).unwrap_or(self.now.time);
            self.records.progress = Progress {
                reverts: record.reverts,
                rolls_back_to: record.rolls_back_to,
                started_at,
                ..Progress::new(&target.name_of(version))
            };
            self.records.save_progress();
        }
        self.records.record = record;
        self.records.save_record();
    }

    pub(super) fn follow_on(&mut self) -> State {
        let until = self.now.moment + FOLLOW_INTERVAL;
        self.has_come(until);
        State::Follow(until)
    }

    /// Makes this version's record the one in hand.
    fn take_on(&mut self, version: &Version, mut record: Record, origin: Origin) {
        let name = self.target.name_of(version);
        if (&self.name.id, self.name.version) != (&name.id, name.version) {
            self.sent.clear();
            self.revert_values = None;
        }
        if self.records.progress.rollout != record.rollout {
            self.close_earlier();
        }
        let file = self
            .request
            .submit()
            .filter(|_| self.subject.as_ref().is_some_and(|ours| ours.version == version.number));
        if let Some(submit) = file {
            let Proposal { borrowed, own_values, .. } = &submit.proposal;
            record.borrowed = borrowed.clone().or(own_values.clone().filter(|_| version.is_borrowed));
        }
        // Without the lock there is never a record, and the command has said so.
        let is_excused = file.is_some() || self.locker.is_none();
        let is_unreadable = self.records.unreadable.is_some() && origin == Origin::New;
        record.settings_unknown =
            (record.settings_unknown && !is_excused || is_unreadable) && !self.request.take_over;
        // A person has resumed a rollout whose failure was only a pause.
        if record.outcome.is_some()
            && self.target.capabilities.fails_by_pausing
            && version.phase() == Some(&Phase::Running)
        {
            (record.outcome, record.failure, self.records.progress.outcome) = (None, None, None);
        }
        record.made_at.get_or_insert(self.now.time);
        let purpose = record.maintenance.as_ref().map(|maintenance| Arc::new(maintenance.purpose.clone()));
        self.name = RolloutName { id: record.rollout.clone(), purpose, ..name };
        (self.records.record, self.origin) = (record, origin);
        self.explain_failure();
    }

    /// What is on record stands, and a second pass has that of its first. A revert is nobody's own.
    fn occasion(&self) -> Occasion {
        let (progress, version) = (&self.records.progress, self.target.version(self.name.version));
        let is_second_pass = version.is_some_and(|version| self.target.is_second_pass(version));
        if progress.occasion.is_known() && (progress.rollout == self.name.id || is_second_pass) {
            return progress.occasion.clone();
        }
        let mut ours = Occasion::clone(&self.request.occasion);
        // A commit is often a job's version too, and so a variable, without being a secret.
        let given = ours.labels.iter_mut().filter(|(key, _)| *key != "commit").map(|(_, value)| value);
        given.chain(&mut ours.started_for).for_each(|text| *text = self.request.secrets.hide(text));
        if self.records.record.reverts.is_some() { Occasion::default() } else { ours }
    }

    /// Starts this rollout's progress, or goes on with it.
    pub(super) fn open(&mut self) {
        self.name.occasion = self.occasion().into();
        let (name, now) = (self.name.clone(), self.now.time);
        let is_first = self.started.as_ref() != Some(&name.id);
        if is_first {
            match self.target.version(name.version).is_some_and(|version| self.target.is_second_pass(version))
            {
                true => self.note("second pass: replacing each instance once more, to remove the marker"),
                false => self.tell_revert(),
            }
            self.started = Some(name.id.clone());
            self.tell(Event::Started {
                title: name.clone(),
                is_revert: self.records.record.reverts.is_some(),
            });
        }
        if self.is_following() {
            return;
        }
        let runs_own_hook = self.runs_own_hook();
        let (record, who) = (&mut self.records.record, Some(self.request.identity.who.clone()));
        let skip = match &self.request.before_release {
            HookChoice::Skipped(reason) if record.had_hook || record.settings.named_hook().is_some() => {
                Some(reason)
            }
            _ => None,
        };
        if skip.is_some() && record.settings.named_hook().is_some() {
            record.settings = Settings::one(BEFORE_RELEASE, NO_HOOK).over(record.settings.clone());
        }
        record.had_hook = (record.had_hook || runs_own_hook) && skip.is_none();
        let skip = skip.map(|reason| Override {
            reason: Some(self.fit_reason(reason)),
            ..Override::new(Verb::SkipHook, who.clone(), now)
        });
        if let Some(done) = skip.or(self.arrival.take().map(|verb| Override::new(verb, who, now))) {
            self.records.save_override(&name.id, done);
        }
        if let Some(done) = self.ignored_freeze.take() {
            self.records.save_override(&name.id, done);
        }
        if self.records.progress.rollout != name.id {
            let Record { reverts, rolls_back_to, .. } = self.records.record;
            self.records.progress =
                Progress { reverts, rolls_back_to, started_at: now, ..Progress::new(&name) };
        }
        if self.records.progress.is_open() {
            // Without a version, a progress that has no record could not be resumed.
            if self.lacks_version() {
                self.records.save_record();
            }
            self.records.progress.occasion = Occasion::clone(&name.occasion);
            let version = self.target.version(name.version);
            self.records.progress.way_back =
                version.and_then(|version| self.target.way_back(version, &self.records.record));
            self.records.progress.has_named_hook = self.records.record.settings.named_hook().is_some();
            self.records.progress.gatekeeper = self.locker.as_ref().map(|locker| locker.us().to_string());
            self.records.save_progress();
        }
        // Last, since it replaces the announcement, from which a successor could make up for the progress.
        self.records.save_record();
        // Without a record, only the job file knows the settings and what to hand back.
        let record = &self.records.record;
        if self.records.keeps_record || record.borrowed.is_none() || record.reverts.is_some() {
            let hook = if record.had_hook || record.settings.named_hook().is_some() {
                ", with the same hooks"
            } else {
                ""
            };
            let what = name.purpose.as_ref().map_or_else(|| "rollout".into(), ToString::to_string);
            self.leave_behind(
                &format!("the {what} is still held"),
                &format!("run{hook}: {}", name.command("gate")),
            );
        }
    }
}
