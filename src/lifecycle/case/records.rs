//! The target's keys as we know them, and the writes that are due.
//!
//! They go out one at a time and in order, so that whatever a death leaves in Consul was true at some point.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use super::merge::{is_later, merge};
use crate::{
    lifecycle::{
        messages::{Command, Input, Stored, Write},
        retry::Retry,
        routine::Port,
    },
    model::{Change, Control, Freeze, Moment, Override, Overrides, Progress, Record, StoreError},
};

/// Changes to the progress that come faster share a write.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Records {
    pub record: Record,
    pub progress: Progress,
    pub freezes: Vec<Freeze>,
    /// What this command has done past the gate. It goes on record once the rollout has an ID.
    pub unfiled: Vec<Override>,
    /// Why the record cannot be read. It is then never written either.
    pub unreadable: Option<StoreError>,
    /// The record that is stored, if the change in hand is its `without_version`.
    outer: Option<Box<Record>>,
    /// With their modify index. `None` until there are any.
    overrides: Option<(u64, Result<Overrides, StoreError>)>,
    keeps_record: bool,
    keeps_progress: bool,
    /// We have changed the record, so we know things that a fresh read of it may lack.
    is_ours: bool,
    queue: VecDeque<Due>,
    sending: Option<Due>,
    progress_has_changed: bool,
    publish_at: Moment,
    retry: Retry,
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

/// What is read.
impl Records {
    /// Takes in the target's keys, without the right to write them.
    pub fn peek(&mut self, Stored { record, progress, control, freezes }: Stored) {
        if let Ok(freezes) = freezes {
            self.freezes = freezes;
        }
        self.unreadable =
            record.as_ref().err().filter(|error| matches!(error, StoreError::Format(_))).cloned();
        if let Ok(stored) = record {
            self.take_record(stored);
        }
        // Ours is the fresher one, unless another gatekeeper has written since.
        let is_ours = |stored: &Progress| {
            let ours = &self.progress;
            let is_same = (&stored.rollout, &stored.gatekeeper) == (&ours.rollout, &ours.gatekeeper);
            ours.is_open() && (is_same || stored.version < ours.version)
        };
        if let Some(stored) = progress.ok().flatten().filter(|stored| !is_ours(stored)) {
            self.progress = stored;
        }
        control.into_iter().for_each(|control| self.read_overrides(control));
    }

    /// The same, for whoever is about to act. A key in an unknown format is never written.
    pub fn take_in(&mut self, stored: Stored, may_write: bool) {
        self.keeps_record = may_write && stored.record.is_ok();
        self.keeps_progress = may_write && stored.progress.is_ok();
        self.peek(stored);
        // The rest follows again from what was read, and another gatekeeper may have known better how a rollout ended.
        let still_due = |due: Due| match due {
            Due::Override(..) | Due::MissingHistory(_) => Some(due),
            Due::History(progress) => Some(Due::MissingHistory(progress)),
            Due::Record | Due::Publish | Due::Progress(_) => None,
        };
        self.queue = self.queue.drain(..).filter_map(still_due).collect();
        self.error = None;
        self.retry.succeeded();
    }

    fn take_record(&mut self, mut stored: Option<Record>) {
        if let Some(outer) = &mut self.outer
            && let Some(mut whole) = stored.take()
        {
            stored = whole.without_version.take().map(|inner| Record::from(*inner));
            **outer = whole;
        }
        match stored {
            Some(stored)
                if !self.is_ours || is_later(&stored.change, &self.record.change, self.is_nested()) =>
            {
                (self.record, self.is_ours) = (stored, false);
            }
            stored => self.record = merge(std::mem::take(&mut self.record), stored),
        }
    }

    /// Takes in hand a change that makes no version, to be stored within the record that was in hand.
    pub fn nest(&mut self, change: Change) {
        let outer = std::mem::replace(&mut self.record, change.into());
        self.outer.get_or_insert(outer.into());
    }

    pub fn is_nested(&self) -> bool {
        self.outer.is_some()
    }

    pub fn overrides(&self) -> Option<&Result<Overrides, StoreError>> {
        self.overrides.as_ref().map(|(_, overrides)| overrides)
    }

    pub fn overrides_of(&self, rollout: &str) -> &[Override] {
        self.overrides().and_then(|all| all.as_ref().ok()).map_or(&[], |all| all.of(rollout))
    }

    /// From a read, which the watch may have overtaken.
    pub fn read_overrides(&mut self, control: Control) {
        if let Some(overrides) = control.overrides.filter(|(index, _)| *index > self.overrides_index()) {
            self.overrides = Some(overrides);
        }
    }

    pub(super) fn watched_overrides(&mut self, control: &Control) {
        match &control.overrides {
            Some(overrides) => self.overrides = Some(overrides.clone()),
            // Overrides that KV has lost are still meant.
            None => drop(self.overrides.take_if(|(_, overrides)| overrides.is_err())),
        }
    }

    /// We go by our own override even if KV never had it, or has lost it.
    pub fn assume_override(&mut self, rollout: &str, done: Override, is_stored: bool) {
        let index = if is_stored { 0 } else { u64::MAX };
        if self.overrides_index() <= index {
            let overrides = Overrides { rollout: rollout.into(), known: vec![done], unknown: Vec::new() };
            self.overrides = Some((index, Ok(overrides)));
        }
    }

    fn overrides_index(&self) -> u64 {
        self.overrides.as_ref().map_or(0, |(index, _)| *index)
    }
}

/// What is written.
impl Records {
    pub fn keeps_record(&self) -> bool {
        self.keeps_record
    }

    pub fn save_record(&mut self) {
        self.is_ours = true;
        if self.keeps_record && !matches!(self.queue.back(), Some(Due::Record)) {
            self.queue.push_back(Due::Record);
        }
    }

    pub fn save_progress(&mut self) {
        if self.keeps_progress {
            self.progress_has_changed = false;
            self.queue.push_back(Due::Progress(self.progress.clone().into()));
        }
    }

    pub fn save_history(&mut self) {
        if self.keeps_progress {
            // Trouble that it has only taken over is in the history already.
            let past = Progress { watch: None, round: None, ..self.progress.clone() };
            self.queue.push_back(Due::History(past.into()));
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

    /// Brings the progress up to date with the overrides of its rollout.
    pub fn list_overrides(&mut self, now: Timestamp) {
        let overrides = self.overrides_of(&self.progress.rollout).to_vec();
        self.edit_progress(|progress| progress.list_overrides(&overrides, now));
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
        let record = self.record.clone();
        match self.outer.clone() {
            _ if !self.keeps_record => Write::Nothing,
            Some(outer) => {
                Write::Record(Record { without_version: Some(record.change.into()), ..*outer }.into())
            }
            None => Write::Record(record.into()),
        }
    }

    /// Whether all that is due has been stored, or why not yet.
    pub(super) fn is_stored(&self) -> Result<(), StoreError> {
        match self.queue.is_empty() && self.sending.is_none() {
            true => Ok(()),
            false => Err(self.error.clone().unwrap_or_else(StoreError::silent)),
        }
    }

    pub(super) fn lock_is_lost(&mut self) {
        self.error = Some(StoreError::LockLost);
    }

    /// Sends the next write that is due. A mere change of the progress is one only if it `publishes`.
    pub(super) fn send_next(&mut self, port: &Port<Input, Command>, session: String, publishes: bool) {
        let is_due = !self.queue.is_empty() || self.progress_has_changed;
        if self.sending.is_some() || !is_due || !port.has_come(self.retry.not_before) {
            return;
        }
        let due = match self.queue.pop_front() {
            Some(due) => due,
            None if publishes && port.has_come(self.publish_at) => {
                (self.progress_has_changed, self.publish_at) = (false, port.now().moment + PUBLISH_INTERVAL);
                Due::Publish
            }
            None => return,
        };
        let write = match &due {
            Due::Record => self.fence(),
            Due::Publish => Write::Progress(self.progress.clone().into()),
            Due::Progress(progress) => Write::Progress(progress.clone()),
            Due::History(progress) => Write::History(progress.clone()),
            Due::MissingHistory(progress) => Write::MissingHistory(progress.clone()),
            Due::Override(rollout, done) => Write::Override(rollout.clone(), done.clone()),
        };
        self.sending = Some(due);
        port.send(Command::Write(write, session));
    }

    pub(super) fn written(&mut self, result: Result<(), StoreError>, now: Moment) {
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
}
