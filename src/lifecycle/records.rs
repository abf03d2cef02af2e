//! The record and the progress as we know them, and the writes that are due.
//!
//! They go out one at a time and in order, so that whatever a death leaves in Consul was true at some point.

use std::{collections::VecDeque, time::Duration};

use super::{
    Command, State, Stored, Write,
    context::{BRIEFLY, Context},
    retry::Retry,
};
use crate::model::{Control, Instances, Maintenance, Memory, Moment, Override, Progress, Record, StoreError};

/// Changes to the progress that come faster share a write.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Records {
    pub record: Record,
    /// The record that is stored, if the one in hand is its `without_version`.
    outer: Option<Box<Record>>,
    pub progress: Progress,
    /// Why the record cannot be read. It is then never written either.
    pub unreadable: Option<StoreError>,
    pub keeps_record: bool,
    keeps_progress: bool,
    /// We have changed the record, so we know things that a fresh read of it may lack.
    is_ours: bool,
    queue: VecDeque<Due>,
    sending: Option<Due>,
    progress_has_changed: bool,
    publish_at: Moment,
    retry: Retry,
    /// A state waits for the queue until this time.
    awaited_until: Option<Moment>,
    error: Option<StoreError>,
}

enum Due {
    /// As it is when its turn comes.
    Record,
    /// The same, and nothing waits for it.
    Publish,
    Progress(Box<Progress>),
    History(Box<Progress>),
    MissingHistory(Box<Progress>),
    Override(String, Override),
}

impl Records {
    pub fn save_record(&mut self) {
        self.is_ours = true;
        if self.keeps_record && !matches!(self.queue.back(), Some(Due::Record)) {
            self.queue.push_back(Due::Record);
        }
    }

    /// Takes this record in hand, to be stored within the one that was.
    pub fn nest(&mut self, record: Record) {
        let outer = std::mem::replace(&mut self.record, record);
        self.outer.get_or_insert(outer.into());
    }

    pub fn is_nested(&self) -> bool {
        self.outer.is_some()
    }

    pub fn save_progress(&mut self) {
        if self.keeps_progress {
            self.progress_has_changed = false;
            self.queue.push_back(Due::Progress(self.progress.clone().into()));
        }
    }

    pub fn save_history(&mut self) {
        if self.keeps_progress {
            self.queue.push_back(Due::History(self.progress.clone().into()));
        }
    }

    pub fn save_override(&mut self, rollout: &str, done: Override) {
        self.queue.push_back(Due::Override(rollout.into(), done));
    }

    /// The progress of a rollout that has ended stays as it is.
    pub fn edit_progress(&mut self, edit: impl FnOnce(&mut Progress)) {
        if self.keeps_progress && self.progress.is_open() {
            let before = self.progress.clone();
            edit(&mut self.progress);
            self.progress_has_changed |= self.progress != before;
        }
    }

    pub fn is_writing(&self) -> bool {
        self.sending.is_some()
    }

    /// A write of the record that goes past the queue must not overtake one that is in it.
    pub fn is_writing_record(&self) -> bool {
        matches!(self.sending, Some(Due::Record))
    }

    /// A write that proves that the lock is ours, and stores the record if it can be kept.
    pub fn fence(&self) -> Write {
        let record = Box::new(self.record.clone());
        match self.outer.clone() {
            _ if !self.keeps_record => Write::Nothing,
            Some(outer) => Write::Record(Record { without_version: Some(record), ..*outer }.into()),
            None => Write::Record(record),
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited_until.is_some()
    }

    pub fn abandon_wait(&mut self) {
        self.awaited_until = None;
    }

    pub fn written(&mut self, result: Result<(), StoreError>, now: Moment) {
        match (self.sending.take(), result) {
            (_, Ok(()))
            | (
                Some(Due::Override(..) | Due::History(_) | Due::MissingHistory(_)),
                Err(StoreError::Format(_)),
            ) => {
                self.retry.succeeded();
                self.error = None;
            }
            (due, Err(error)) => {
                match due {
                    Some(Due::Publish) => self.progress_has_changed = true,
                    Some(due) => self.queue.push_front(due),
                    None => return,
                }
                self.retry.failed(now);
                self.error = Some(error);
            }
        }
    }

    /// What KV has lost of the record that we had is kept, and written again.
    fn take_record(&mut self, mut stored: Option<Record>) {
        if let Some(outer) = &mut self.outer
            && let Some(mut whole) = stored.take()
        {
            stored = whole.without_version.take().map(|inner| *inner);
            **outer = whole;
        }
        let ours = std::mem::take(&mut self.record);
        // Those of one version have only their times to tell which came later.
        let is_later = |stored: &Record| {
            stored.position() > ours.position()
                || self.outer.is_some() && stored.rollout != ours.rollout && stored.made_at > ours.made_at
        };
        // Another gatekeeper may have released more since we had it, and heard what we have not acted on.
        let restored = |mut ours: Record| {
            let outset = ours.maintenance.as_deref_mut().and_then(Maintenance::outset_mut);
            outset.into_iter().for_each(|outset| outset.is_needed = true);
            let is_partial = ours.memory.is_partial || !ours.rollout.is_empty();
            Record { memory: Memory { is_partial, ..ours.memory }, overrides_seen: 0, ..ours }
        };
        let stored = match stored {
            Some(stored) if !self.is_ours || is_later(&stored) => {
                return (self.record, self.is_ours) = (stored, false);
            }
            Some(stored) if (&stored.rollout, stored.version) == (&ours.rollout, ours.version) => stored,
            _ => return self.record = restored(ours),
        };
        let (mut record, other) = match stored.made_at {
            _ if ours.settings_unknown => (stored, ours),
            Some(made_at) if !stored.settings_unknown && Some(made_at) <= ours.made_at => (stored, ours),
            _ => {
                let memory = Memory { promoting: stored.memory.promoting, ..ours.memory };
                (restored(Record { outcome: stored.outcome, memory, ..ours }), stored)
            }
        };
        if record.made_at != other.made_at {
            record.had_hook |= other.had_hook;
            record.started_frozen |= other.started_frozen;
            record.settings = record.settings.over(other.settings);
        }
        record.memory.add(other.memory);
        record.failure = record.failure.or(other.failure);
        record.next = record.next.or(other.next);
        record.rolls_back_to = record.rolls_back_to.or(other.rolls_back_to);
        record.maintenance = record.maintenance.or(other.maintenance);
        record.overridden |= other.overridden;
        record.hands_back |= other.hands_back;
        self.record = record;
    }
}

impl Context {
    /// Takes in the target's keys, without the right to write them.
    pub(super) fn peek(&mut self, Stored { record, progress, control, freezes }: Stored) {
        self.freezes = freezes.ok().or(self.freezes.take());
        let records = &mut self.records;
        records.unreadable =
            record.as_ref().err().filter(|error| matches!(error, StoreError::Format(_))).cloned();
        if let Ok(stored) = record {
            records.take_record(stored);
        }
        // Ours is the fresher one, unless another gatekeeper has written since.
        let is_ours = |stored: &Progress| {
            let ours = &records.progress;
            let is_same = (&stored.rollout, &stored.gatekeeper) == (&ours.rollout, &ours.gatekeeper);
            ours.is_open() && (is_same || stored.version < ours.version)
        };
        if let Some(stored) = progress.ok().flatten().filter(|stored| !is_ours(stored)) {
            records.progress = stored;
        }
        control.into_iter().for_each(|control| self.take_overrides(control));
    }

    /// From a read, which the watch may have overtaken.
    pub(super) fn take_overrides(&mut self, control: Control) {
        if let Some(overrides) = control.overrides.filter(|(index, _)| *index > self.overrides.0) {
            self.overrides = overrides;
        }
    }

    /// The same, for whoever is about to act. A key in an unknown format is never written.
    pub(super) fn recall_records(&mut self, stored: Stored) -> Result<(), StoreError> {
        let may_write = self.session().is_some() && self.instances == Instances::OfRollout;
        let is_readable = (stored.record.is_ok(), stored.progress.is_ok());
        for error in [stored.record.as_ref().err(), stored.progress.as_ref().err()].into_iter().flatten() {
            if matches!(error, StoreError::Format(_)) && self.started.is_none() {
                self.warn(format!("this rollout is not recorded in full: {error}"));
            }
        }
        let error = stored.error();
        self.peek(stored);
        (self.records.keeps_record, self.records.keeps_progress) =
            (may_write && is_readable.0, may_write && is_readable.1);
        // The rest follows again from what was read, and another gatekeeper may have known better how a rollout ended.
        let still_due = |due: Due| match due {
            Due::Override(..) | Due::MissingHistory(_) => Some(due),
            Due::History(progress) => Some(Due::MissingHistory(progress)),
            Due::Record | Due::Publish | Due::Progress(_) => None,
        };
        self.records.queue = self.records.queue.drain(..).filter_map(still_due).collect();
        self.records.error = None;
        self.records.retry.succeeded();
        error.filter(|error| self.session().is_some() || !error.is_lasting()).map_or(Ok(()), Err)
    }

    /// Has `saved` called once all that is due is stored, or when this time has passed.
    pub(super) fn await_records(&mut self, limit: Duration) {
        let limit = if self.request.is_forced() { BRIEFLY } else { limit };
        self.records.awaited_until = Some(self.now.moment + limit);
    }

    /// Sends the next write that is due. Returns the result that a state is waiting for, once there is one.
    pub(super) fn write_records(&mut self, state: &State) -> Option<Result<(), StoreError>> {
        let is_free = match state {
            State::Gate(gating) => !gating.is_confirming(),
            State::Submit | State::Write(_) | State::HandBack(_) | State::Close => true,
            _ => false,
        };
        let session = self.session();
        if self.has_lost_lock() {
            self.records.error = Some(StoreError::LockLost);
        } else if let Some(session) = session.clone().filter(|_| is_free) {
            self.send_next(session);
        }
        let (until, records) = (self.records.awaited_until?, &self.records);
        let is_done = session.is_none() || records.queue.is_empty() && records.sending.is_none();
        let result =
            if is_done { Ok(()) } else { Err(records.error.clone().unwrap_or_else(StoreError::silent)) };
        let is_final = !matches!(result, Err(StoreError::Unavailable(_)));
        (is_final || self.has_come(until)).then(|| {
            self.records.awaited_until = None;
            result
        })
    }

    fn send_next(&mut self, session: String) {
        let is_due = !self.records.queue.is_empty() || self.records.progress_has_changed;
        if self.records.sending.is_some() || !is_due || !self.has_come(self.records.retry.not_before) {
            return;
        }
        let due = match self.records.queue.pop_front() {
            Some(due) => due,
            None if !self.records.is_awaited() && self.has_come(self.records.publish_at) => {
                (self.records.progress_has_changed, self.records.publish_at) =
                    (false, self.now.moment + PUBLISH_INTERVAL);
                Due::Publish
            }
            None => return,
        };
        let write = match &due {
            Due::Record => self.records.fence(),
            Due::Publish => Write::Progress(self.records.progress.clone().into()),
            Due::Progress(progress) => Write::Progress(progress.clone()),
            Due::History(progress) => Write::History(progress.clone()),
            Due::MissingHistory(progress) => Write::MissingHistory(progress.clone()),
            Due::Override(rollout, done) => Write::Override(rollout.clone(), done.clone()),
        };
        self.records.sending = Some(due);
        self.commands.push(Command::Write(write, session));
    }
}
