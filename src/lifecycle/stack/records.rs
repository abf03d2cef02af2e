//! Takes the lock of each job, and keeps its record stored.

use std::time::Duration;

use super::{
    messages::Command,
    state::{Applying, Stage},
};
use crate::model::{Error, Event, Holder, StackRecord, StoreError};

/// How often a lock that is taken is tried for.
const INTERVAL: Duration = Duration::from_secs(1);

impl Applying {
    /// If not, it asks for the next lock or write. Locks are taken in one order, so two stacks cannot each wait for
    /// the other.
    pub fn are_records_stored(&mut self) -> bool {
        if self.cannot_store || matches!(self.stage, Stage::Finished) {
            return true;
        }
        let jobs = 0..self.members.len();
        let unlocked = jobs
            .clone()
            .filter(|job| !self.members[*job].is_locked)
            .min_by_key(|job| &self.request.jobs[*job].key);
        let unstored =
            jobs.clone().find(|job| self.members[*job].stored.as_ref() != Some(&self.members[*job].record));
        let command = match (unlocked, unstored.filter(|_| !self.request.dry_run)) {
            (Some(_), _) if self.waiting.as_ref().is_some_and(|(_, time)| !self.port.has_come(*time)) => {
                return false;
            }
            (Some(job), _) if self.request.dry_run => Command::Recall(job),
            (Some(job), _) => Command::Lock(job),
            (None, Some(job)) => {
                let member = &mut self.members[job];
                Command::Store(job, member.sending.insert(member.record.clone()).clone())
            }
            (None, None) => return true,
        };
        self.is_calling = true;
        self.port.send(command);
        false
    }

    pub fn recalled(&mut self, job: usize, result: Result<Result<StackRecord, Holder>, StoreError>) {
        let (is_first, member) = (matches!(self.stage, Stage::Locking), &mut self.members[job]);
        self.is_calling = false;
        match result {
            Ok(Ok(record)) if is_first => {
                (member.record, member.stored, member.is_locked) = (record.clone(), Some(record), true);
                self.waiting = None;
            }
            Ok(Ok(record)) if [&member.stored, &member.sending].contains(&&Some(record.clone())) => {
                (member.stored, member.is_locked) = (Some(record), true);
            }
            Ok(Err(holder)) if is_first => {
                if !self.waiting.as_ref().is_some_and(|(earlier, _)| earlier.is(&holder)) {
                    self.tell(
                        Some(job),
                        Event::Note(format!("waiting for {holder}, which applies a stack with this job")),
                    );
                }
                self.waiting = Some((holder, self.port.now().moment + INTERVAL));
            }
            Ok(_) => self
                .lose_store(job, Error::conflict("its lock was lost, and another apply has come in between")),
            Err(error) => self.lose_store(job, error.into()),
        }
    }

    pub fn stored(&mut self, job: usize, result: Result<(), StoreError>) {
        self.is_calling = false;
        match result {
            Ok(()) => self.members[job].stored = self.members[job].sending.take(),
            Err(StoreError::LockLost) => self.members.iter_mut().for_each(|member| member.is_locked = false),
            Err(error) => self.lose_store(job, error.into()),
        }
    }

    fn lose_store(&mut self, job: usize, error: Error) {
        self.obstacle = self.obstacle.take().or(Some(self.about(job, error.into())));
        self.cannot_store = true;
    }
}
