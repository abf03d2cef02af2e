//! Waiting for an input. Whatever a command waits for, its lock is kept and its records are written meanwhile.

use std::time::Duration;

use super::{
    flow::{Flow, Halt},
    locker::{LockEvent, Locker},
    state::{BRIEFLY, Case, PATIENTLY},
};
use crate::{
    lifecycle::messages::Input,
    model::{Moment, StoreError, Verb},
};

/// What becomes of the writes that are due, during a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    Flow,
    /// They are what is waited for, so a mere change of the progress is not added to them.
    Awaited,
    /// They wait, since what is being read may outdate them.
    Held,
    /// They wait, since a call is writing the record.
    Fenced,
}

impl Case {
    /// `None` for an input that was about the lock or the records.
    pub async fn next_input(&mut self, writes: Writes) -> Flow<Option<Input>> {
        self.send_due(writes);
        let input = self.port.next().await;
        let input = self.take_bookkeeping(input);
        match (self.keep_lock(writes), &mut self.quiet_relocks) {
            (Some(LockEvent::TakenAgain), Some(times)) => *times += 1,
            (Some(event), _) => return Err(Halt::Lock(event.into())),
            (None, _) => {}
        }
        Ok(input)
    }

    /// From here on, a lock that is lost and taken again interrupts no wait. It is for replies that must not be dropped.
    pub fn outlast_relocks(&mut self) {
        self.quiet_relocks = Some(0);
    }

    /// Ends that, and returns whether it has happened.
    pub fn heed_relocks(&mut self) -> bool {
        self.quiet_relocks.take().is_some_and(|times| times > 0)
    }

    pub async fn sleep(&mut self, time: Duration) -> Flow<()> {
        let until = self.now().moment + time;
        while !self.port.has_come(until) {
            self.next_input(Writes::Held).await?;
        }
        Ok(())
    }

    /// Waits for all that is due to be stored. If the lock is lost, it waits to have it again, or to learn who has.
    pub async fn store(&mut self, limit: Duration) -> Flow<Result<(), StoreError>> {
        let until = self.deadline_to_store(limit);
        loop {
            match self.stored_by(until) {
                Some(Err(StoreError::LockLost)) => break,
                Some(result) => return Ok(result),
                None => self.next_input(Writes::Awaited).await?,
            };
        }
        self.doubt_lock();
        self.sleep(PATIENTLY).await?;
        Ok(Err(StoreError::silent()))
    }

    pub fn deadline_to_store(&self, limit: Duration) -> Moment {
        self.now().moment + if self.request.is_forced() { BRIEFLY } else { limit }
    }

    /// Whether all that is due has been stored. `None` while it still may be by this time.
    pub fn stored_by(&mut self, until: Moment) -> Option<Result<(), StoreError>> {
        self.send_due(Writes::Awaited);
        let result = if self.session().is_some() { self.records.is_stored() } else { Ok(()) };
        let is_final = !matches!(result, Err(StoreError::Unavailable(_)));
        (is_final || self.port.has_come(until)).then_some(result)
    }

    pub fn session(&self) -> Option<String> {
        self.locker.as_ref()?.session().cloned()
    }

    pub fn has_lost_lock(&self) -> bool {
        self.locker.as_ref().is_some_and(Locker::is_lost)
    }

    /// A write was refused for want of the lock, which is looked at again at once.
    pub fn doubt_lock(&mut self) {
        self.locker.iter_mut().for_each(Locker::doubt);
        self.port.has_come(self.now().moment + Duration::from_millis(1));
    }

    fn send_due(&mut self, writes: Writes) {
        if self.has_lost_lock() {
            self.records.lock_is_lost();
        } else if let (Some(session), Writes::Flow | Writes::Awaited) = (self.session(), writes) {
            self.records.send_next(&self.port, session, writes == Writes::Flow);
        }
    }

    fn take_bookkeeping(&mut self, input: Input) -> Option<Input> {
        let now = self.now().moment;
        match input {
            Input::Control(control) => {
                control.iter().for_each(|control| self.records.watched_overrides(control));
                self.locker.as_mut()?.saw(control);
            }
            Input::Locked(result) => self.locker.as_mut()?.written(result, now),
            Input::Written(result) => self.records.written(result, now),
            other => return Some(other),
        }
        None
    }

    fn keep_lock(&mut self, writes: Writes) -> Option<LockEvent> {
        // A lock that is taken again may have the same session, and would let a stale write through.
        let is_writing = self.records.is_writing() || writes == Writes::Fenced;
        let (now, mut commands) = (self.now(), Vec::new());
        let (event, wake) = self.locker.as_mut()?.advance(now, !is_writing, &mut commands);
        commands.into_iter().for_each(|command| self.port.send(command));
        wake.map(|wake| self.port.has_come(wake));
        if let Some(LockEvent::Taken(Some(holder))) = &event {
            self.warn(format!("took over from {holder}"));
            if self.request.takes_over() && !self.request.is_forced() {
                self.records.unfiled.insert(0, self.own_override(Verb::TakeOver, None));
            }
        }
        event
    }
}
