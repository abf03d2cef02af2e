//! Taking a target's lock, and keeping it.
//!
//! Consul keeps a dead holder's lock for up to twice its TTL, and does not say when it was last renewed. So whoever
//! finds the lock taken knocks, by writing a key. A live holder answers at once, by writing its lock again.

use std::time::Duration;

use crate::{
    lifecycle::{
        messages::{Command, LockWrite},
        retry::Retry,
        routine::Now,
    },
    model::{Control, Holder, Lock, Moment, StoreError},
};

/// A holder that has not answered by then is probably dead.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// A session that outlasts its expiry by this is being renewed, so its holder is alive even if it does not answer.
const MARGIN: Duration = Duration::from_secs(15);
/// How long a new holder may need to name its rollout, or to find that it cannot gate this one.
const HANDOVER: Duration = Duration::from_secs(3);

/// What to do if the lock is taken. All but the first displace a holder that yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    IfFree,
    /// Wait for a dead holder's lock to expire.
    OutwaitDead,
    /// The same, but follow a supervisor.
    FollowSupervisor,
    /// Wait for as long as it is held.
    Follow,
    TakeOver,
    /// The same, and go on beside a holder that cannot be displaced for want of the right.
    Force,
    /// Displace a holder in order to submit over this modify index, unless it is doing the same.
    Submit(u64),
}

#[derive(Debug)]
pub enum LockEvent {
    /// With the holder that was displaced for it.
    Taken(Option<Holder>),
    /// Someone else may have gated in between.
    TakenAgain,
    /// This holder does not answer, and its lock has this TTL.
    Outwaiting(Holder, Duration),
    Following(Holder),
    Refused(Holder),
    Lost(Holder),
    Failed(StoreError),
}

enum LockState {
    Taking {
        knocked_at: Option<u64>,
        has_told: bool,
    },
    Held,
    /// It is lost or cannot be seen, for this cause.
    Unsure(String),
    Displaced(Holder),
}

pub struct Locker {
    us: Holder,
    claim: Claim,
    /// For each attempt to take it.
    limit: Duration,
    state: LockState,
    /// When taking began, or the lock was first seen to be another's.
    since: Moment,
    /// Of the last holder that was in our way.
    ttl: Duration,
    /// The session that last held it.
    session: Option<String>,
    /// `None` until a read that began after our last write is back.
    seen: Option<Result<Control, StoreError>>,
    /// The write under way is one that takes the lock, from this holder if from any.
    taking_from: Option<Option<Holder>>,
    is_writing: bool,
    must_read: bool,
    /// Seeing it ours again is then not enough, since someone else may have gated in between.
    was_lost: bool,
    /// We may not write, but must still keep away from a holder.
    denial: Option<StoreError>,
    retry: Retry,
    event: Option<LockEvent>,
}

impl Locker {
    pub fn start(
        identity: &Holder,
        claim: Claim,
        limit: Duration,
        now: Now,
        commands: &mut Vec<Command>,
    ) -> Self {
        let submits_over = if let Claim::Submit(index) = claim { Some(index) } else { None };
        let mut locker = Self {
            us: Holder { since: now.time, submits_over, ..identity.clone() },
            claim,
            limit,
            state: LockState::Taking { knocked_at: None, has_told: false },
            since: now.moment,
            ttl: Lock::USUAL_TTL,
            session: None,
            seen: None,
            taking_from: None,
            is_writing: false,
            must_read: false,
            was_lost: false,
            denial: None,
            retry: Retry::default(),
            event: None,
        };
        commands.push(locker.take(None));
        locker
    }

    pub fn us(&self) -> &Holder {
        &self.us
    }

    pub fn session(&self) -> Option<&String> {
        self.session.as_ref()
    }

    /// Why we have no right to act for now.
    pub fn standby(&self) -> Option<String> {
        match &self.state {
            LockState::Taking { .. } | LockState::Held => None,
            LockState::Unsure(why) => Some(why.clone()),
            LockState::Displaced(holder) => Some(format!("{holder} has taken over")),
        }
    }

    pub fn is_displaced(&self) -> bool {
        matches!(self.state, LockState::Displaced(_))
    }

    pub fn is_lost(&self) -> bool {
        self.was_lost || self.is_displaced()
    }

    pub fn set_yields(&mut self, yields: bool) {
        self.us.yields = yields;
    }

    /// A write was refused for want of the lock, whatever the watch says.
    pub fn doubt(&mut self) {
        if matches!(self.state, LockState::Held) {
            self.state = LockState::Unsure(StoreError::LockLost.to_string());
        }
        (self.seen, self.must_read, self.was_lost) = (None, true, true);
    }

    pub fn saw(&mut self, control: Result<Control, StoreError>) {
        if !self.must_read {
            self.seen = Some(control);
        }
    }

    pub fn written(&mut self, result: Result<String, StoreError>, now: Moment) {
        let is_first = self.session.is_none();
        (self.is_writing, self.seen, self.must_read) = (false, None, true);
        match (result, self.taking_from.take()) {
            (Ok(session), Some(displaced)) => {
                (self.state, self.session, self.was_lost) = (LockState::Held, Some(session), false);
                self.event = Some(if is_first { LockEvent::Taken(displaced) } else { LockEvent::TakenAgain });
                self.retry.succeeded();
            }
            (Ok(_), None) => {}
            (Err(error), _) if is_first && error.is_lasting() => self.denial = Some(error),
            (Err(error @ StoreError::Unavailable(_)), _) if is_first && !self.is_following() => {
                self.event = Some(LockEvent::Failed(error));
            }
            (Err(_), _) => self.retry.failed(now),
        }
    }

    fn is_following(&self) -> bool {
        self.claim == Claim::Follow && matches!(self.state, LockState::Taking { has_told: true, .. })
    }

    /// Does what the lock calls for now. Returns what has come of it, and when to be called again.
    pub fn advance(
        &mut self,
        now: Now,
        may_take_again: bool,
        commands: &mut Vec<Command>,
    ) -> (Option<LockEvent>, Option<Moment>) {
        if !self.is_writing && self.must_read && now.moment >= self.retry.not_before {
            self.must_read = false;
            commands.push(Command::WatchControl);
        } else if !self.is_writing && self.event.is_none() {
            let seen = self.seen.take();
            commands.extend(match (&seen, &self.state) {
                (seen, LockState::Taking { .. }) => self.try_for(seen.as_ref(), now),
                (Some(seen), _) => self.keep(seen, may_take_again, now.moment),
                (None, _) => None,
            });
            self.seen = seen;
        }
        let waits_to_take_again = self.was_lost && !may_take_again;
        let is_waiting =
            waits_to_take_again || matches!(self.state, LockState::Taking { .. } | LockState::Displaced(_));
        let wake = if is_waiting {
            Some(now.moment + ANSWER_TIME / 4)
        } else {
            self.must_read.then_some(self.retry.not_before)
        };
        (self.event.take(), wake)
    }

    fn try_for(&mut self, seen: Option<&Result<Control, StoreError>>, now: Now) -> Option<Command> {
        if let Some(Ok(Control { lock: Some(lock), .. })) = seen {
            self.ttl = lock.ttl;
        }
        let waited = now.moment - self.since;
        let is_overdue = waited > Lock::longest_expiry(self.ttl) + MARGIN;
        let lock = match (seen, &self.denial) {
            (Some(Ok(Control { lock: Some(lock), .. })), _) => lock,
            (Some(_), Some(denial)) => return self.tell(LockEvent::Failed(denial.clone())),
            (Some(Ok(_)), None) if !is_overdue || self.is_following() => {
                return Some(self.take(None));
            }
            _ if !is_overdue || self.is_following() => return None,
            _ => return self.tell(LockEvent::Failed(StoreError::silent())),
        };
        let (holder, may_write) = (&lock.holder, self.denial.is_none());
        if self.claim == Claim::FollowSupervisor && holder.is_supervisor() {
            self.claim = Claim::Follow;
        }
        let displaces = match self.claim {
            _ if holder.is(&self.us) => true,
            Claim::IfFree => false,
            Claim::TakeOver => may_write,
            Claim::Force => true,
            Claim::Submit(index) => holder.submits_over != Some(index) || holder.yields,
            Claim::OutwaitDead | Claim::FollowSupervisor | Claim::Follow => holder.yields && may_write,
        };
        if displaces && lock.is_known {
            return match self.denial.clone() {
                Some(denial) => self.tell(LockEvent::Failed(denial)),
                None => Some(self.take(Some(lock))),
            };
        }
        let LockState::Taking { knocked_at, has_told } = &mut self.state else { return None };
        if self.claim == Claim::Follow {
            let is_news = !std::mem::replace(has_told, true);
            return is_news.then(|| self.tell(LockEvent::Following(holder.clone())))?;
        }
        let may_yield =
            holder.is_supervisor() && now.time.duration_since(holder.since).unsigned_abs() < HANDOVER;
        let has_answered = knocked_at.is_some_and(|index| lock.index > index);
        if self.claim == Claim::IfFree || !may_write || has_answered && !may_yield || is_overdue {
            return self.tell(LockEvent::Refused(holder.clone()));
        }
        if knocked_at.is_none() {
            (*knocked_at, self.is_writing) = (Some(lock.index), true);
            return Some(Command::Lock(LockWrite::Knock(self.us.clone())));
        }
        let is_news = !has_answered && waited > ANSWER_TIME && !std::mem::replace(has_told, true);
        is_news.then(|| self.tell(LockEvent::Outwaiting(holder.clone(), lock.ttl)))?
    }

    fn keep(&mut self, seen: &Result<Control, StoreError>, may_take: bool, now: Moment) -> Option<Command> {
        let (lock, knock) = match seen {
            Ok(control) => (control.lock.as_ref(), control.knock),
            Err(error) => {
                self.state = LockState::Unsure(error.to_string());
                return None;
            }
        };
        match lock {
            Some(lock) if lock.holder.is(&self.us) && !self.was_lost => {
                self.state = LockState::Held;
                self.us.answered = knock.unwrap_or(self.us.answered);
                self.is_writing = lock.holder != self.us;
                self.is_writing
                    .then(|| Command::Lock(LockWrite::Rewrite(self.us.clone(), lock.session.clone())))
            }
            Some(lock) if !lock.holder.is(&self.us) && (!lock.holder.yields || self.us.yields) => {
                if !matches!(self.state, LockState::Displaced(_)) {
                    (self.state, self.since) = (LockState::Displaced(lock.holder.clone()), now);
                }
                let may_change = lock.holder.submits_over.is_some() || lock.holder.is_supervisor();
                (!may_change || now >= self.since + HANDOVER)
                    .then(|| self.tell(LockEvent::Lost(lock.holder.clone())))?
            }
            // It is free, or with a holder that yields, or ours by an attempt whose reply was lost.
            _ => {
                (self.state, self.was_lost) = (LockState::Unsure(StoreError::LockLost.to_string()), true);
                may_take.then(|| self.take(lock))
            }
        }
    }

    fn take(&mut self, from: Option<&Lock>) -> Command {
        self.is_writing = true;
        self.taking_from = Some(from.map(|lock| lock.holder.clone()).filter(|holder| !holder.is(&self.us)));
        Command::Lock(LockWrite::Take {
            holder: self.us.clone(),
            displacing: from.map(|lock| lock.index),
            limit: self.limit,
        })
    }

    fn tell(&mut self, event: LockEvent) -> Option<Command> {
        self.event = Some(event);
        None
    }
}
