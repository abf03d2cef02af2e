//! A model of Consul's KV store and sessions, for one target.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    lifecycle::{LockWrite, Stored, Write},
    model::*,
};

#[derive(Default)]
pub struct Consul {
    /// Grows with every change to the lock, the knock or the overrides.
    pub index: u64,
    pub lock: Option<Lock>,
    knock: Option<u64>,
    pub overrides: Option<(u64, Overrides)>,
    pub record: Option<Record>,
    pub freezes: Vec<Freeze>,
    pub progress: Option<Progress>,
    pub history: BTreeMap<(Timestamp, String), Progress>,
    /// The sessions that are alive.
    pub sessions: BTreeSet<String>,
    /// Whether the record is in a later release's format. The next field says the same of the overrides.
    pub has_later_record: bool,
    pub has_later_overrides: bool,
}

impl Consul {
    pub fn control(&self) -> Control {
        let overrides = match self.has_later_overrides {
            true => Some((self.index, Err(StoreError::Format("the key".into())))),
            false => self.overrides.clone().map(|(index, all)| (index, Ok(all))),
        };
        Control { lock: self.lock.clone(), knock: self.knock, overrides }
    }

    pub fn stored(&self) -> Stored {
        let record = if self.has_later_record {
            Err(StoreError::Format("the record".into()))
        } else {
            Ok(self.record.clone())
        };
        Stored {
            record,
            progress: Ok(self.progress.clone()),
            control: Ok(self.control()),
            freezes: Ok(self.freezes.clone()),
        }
    }

    pub fn write_lock(&mut self, write: LockWrite, session: &str) -> Result<String, StoreError> {
        let (holder, is_allowed) = match write {
            LockWrite::Knock(_) => {
                self.index += 1;
                self.knock = Some(self.index);
                return Ok(String::new());
            }
            LockWrite::Take { holder, displacing, .. } => {
                let is_free =
                    |lock: &Lock| displacing.map_or(lock.session == session, |index| lock.index == index);
                (holder, self.lock.as_ref().is_none_or(is_free))
            }
            LockWrite::Rewrite(holder, held_by) => (holder, self.is_held_by(&held_by) && held_by == session),
        };
        if !is_allowed || !self.sessions.contains(session) {
            return Err(StoreError::LockLost);
        }
        self.index += 1;
        (self.lock, self.knock) = (
            Some(Lock {
                holder,
                session: session.into(),
                index: self.index,
                is_known: true,
                ttl: Lock::USUAL_TTL,
            }),
            None,
        );
        Ok(session.into())
    }

    pub fn write(&mut self, write: Write, session: &str) -> Result<(), StoreError> {
        match write {
            Write::Override(rollout, done) => self.add_override(&rollout, done),
            _ if !self.is_held_by(session) => return Err(StoreError::LockLost),
            Write::Nothing => {}
            Write::Record(record) => (self.record, self.has_later_record) = (Some(*record), false),
            Write::Progress(progress) => self.progress = Some(*progress),
            Write::MissingHistory(progress) if self.history.keys().any(|(_, id)| *id == progress.rollout) => {
            }
            Write::History(progress) | Write::MissingHistory(progress) => {
                self.history.retain(|(_, rollout), _| *rollout != progress.rollout);
                self.history.insert((progress.started_at, progress.rollout.clone()), *progress);
            }
        }
        Ok(())
    }

    pub fn swap_watch(&mut self, known: &Progress, watch: Box<Watch>) -> bool {
        let is_as_known = |stored: &&mut Progress| {
            !stored.is_open() && (&stored.rollout, &stored.watch) == (&known.rollout, &known.watch)
        };
        let Some(stored) = Some(self.progress.get_or_insert_with(|| known.clone())).filter(is_as_known)
        else {
            return false;
        };
        stored.watch = Some(watch);
        if stored.went_bad().is_some() {
            self.history.insert((stored.started_at, stored.rollout.clone()), stored.clone());
        }
        true
    }

    pub fn add_override(&mut self, rollout: &str, done: Override) {
        self.edit_overrides(rollout, |all, number| {
            if !all.known.iter().any(|old| (old.at, &old.by) == (done.at, &done.by)) {
                all.known.push(Override { number, ..done });
            }
        });
    }

    /// Changes the overrides of a rollout. `edit` is also given the number for the next override.
    pub fn edit_overrides(&mut self, rollout: &str, edit: impl FnOnce(&mut Overrides, u64)) {
        let stored = self.overrides.take().map(|(_, all)| all).filter(|all| all.rollout == rollout);
        let mut all = stored.unwrap_or_else(|| Overrides { rollout: rollout.into(), ..Overrides::default() });
        let numbers =
            all.known.iter().map(|done| done.number).chain(all.unknown.iter().map(|(number, _)| *number));
        let next = numbers.max().unwrap_or(0) + 1;
        edit(&mut all, next);
        self.index += 1;
        self.overrides = Some((self.index, all));
    }

    pub fn end_session(&mut self, session: &str) {
        self.sessions.remove(session);
        self.unlock(session);
    }

    pub fn unlock(&mut self, session: &str) {
        self.index += u64::from(self.lock.take_if(|lock| lock.session == session).is_some());
    }

    pub fn lose_keys(&mut self) {
        *self =
            Self { index: self.index + 1, sessions: std::mem::take(&mut self.sessions), ..Self::default() };
    }

    fn is_held_by(&self, session: &str) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.session == session)
    }
}
