//! Lock: what a lifecycle makes of getting the lock, not getting it, and losing it.

use std::time::Duration;

use super::{
    Command, Goal, HookChoice, State,
    context::{BRIEFLY, Context, PATIENTLY},
    locker::{Claim, LockEvent, Locker},
};
use crate::model::{Control, Error, Holder, Lock, Outcome, Overrides, StoreError, Summary, Verb, span};

/// How a command ends if someone else keeps the lock.
pub enum IfTaken {
    /// With exit 3.
    Refuse,
    /// Quietly, to be tried again.
    Leave,
    Say(Summary),
    /// Its override is in their hands.
    HandOver,
}

impl Context {
    pub(super) fn lock(&mut self, claim: Claim, if_taken: IfTaken) -> State {
        let is_forced = self.request.is_forced();
        let claim = match claim {
            _ if is_forced => Claim::Force,
            _ if self.request.take_over && !self.only_closes => Claim::TakeOver,
            claim => claim,
        };
        let limit = if is_forced { BRIEFLY } else { Duration::MAX };
        self.locker = Some(Locker::start(&self.request.identity, claim, limit, self.now, &mut self.commands));
        self.if_taken = if_taken;
        self.arrival = is_forced.then_some(Verb::Force);
        State::Lock
    }

    pub(super) fn session(&self) -> Option<String> {
        self.locker.as_ref()?.session().cloned()
    }

    /// Someone else holds the lock, and we stay to see what they do.
    pub(super) fn is_following(&self) -> bool {
        self.locker.as_ref().is_some_and(|locker| locker.session().is_none())
    }

    pub(super) fn saw_control(&mut self, control: Result<Control, StoreError>) {
        match control.as_ref().map(|control| &control.overrides) {
            Ok(Some(overrides)) => self.overrides = overrides.clone(),
            Ok(None) if self.overrides.1.is_err() => self.overrides = (0, Ok(Overrides::default())),
            // Overrides that KV has lost are still meant.
            _ => {}
        }
        if let Some(locker) = &mut self.locker {
            locker.saw(control);
        }
    }

    pub(super) fn lock_written(&mut self, result: Result<String, StoreError>) {
        if let Some(locker) = &mut self.locker {
            locker.written(result, self.now.moment);
        }
    }

    pub(super) fn has_lost_lock(&self) -> bool {
        self.locker.as_ref().is_some_and(Locker::is_lost)
    }

    pub(super) fn keep_lock(&mut self, state: &State) -> Option<LockEvent> {
        // A lock that is taken again may have the same session, and would let a stale write through.
        let is_writing =
            self.records.is_writing() || matches!(state, State::Gate(gating) if gating.is_confirming());
        let (event, wake) = self.locker.as_mut()?.advance(self.now, !is_writing, &mut self.commands);
        wake.map(|wake| self.has_come(wake));
        event
    }

    /// A write has shown that the lock is lost. It is either taken again, or found to be another's.
    pub(super) fn await_lock(&mut self) -> State {
        self.locker.iter_mut().for_each(Locker::doubt);
        self.has_come(self.now.moment + Duration::from_millis(1));
        State::Relock(self.now.moment + PATIENTLY)
    }

    pub(super) fn lock_changed(&mut self, state: State, event: LockEvent) -> State {
        match event {
            LockEvent::Taken(displaced) => {
                if let Some(holder) = displaced {
                    self.warn(format!("took over from {holder}"));
                    self.arrival = self.arrival.or(self.takes_over().then_some(Verb::TakeOver));
                }
                self.locked(state)
            }
            LockEvent::TakenAgain if matches!(state, State::Override(_)) => state,
            // What the platform says of a submission must not be dropped. The next write needs the lock again.
            LockEvent::TakenAgain if matches!(state, State::Submit) && !self.records.is_awaited() => {
                self.must_recall = true;
                state
            }
            LockEvent::TakenAgain => {
                self.note("took the lock again; every soak starts over");
                self.restart()
            }
            LockEvent::Outwaiting(holder, ttl) => {
                let how_long = match ttl > Lock::USUAL_TTL {
                    true => format!(
                        ", which takes up to {} with this Consul's session_ttl_min; --take-over does not wait",
                        span(Lock::longest_expiry(ttl))
                    ),
                    false => String::new(),
                };
                self.note(format!("{holder} does not answer; waiting for its lock to expire{how_long}"));
                state
            }
            LockEvent::Following(holder) => self.follow(&holder),
            LockEvent::Refused(holder) => self.refused_lock(&holder),
            LockEvent::Lost(holder) => match self.closing.take() {
                Some(result) => self.finish(result),
                None => {
                    let summary = Summary {
                        is_displaced: true,
                        ..self.stopped_gating(&format!("{holder} has taken over"))
                    };
                    // A supervisor answers for no failure, and must know to look again.
                    self.finish(Ok(if self.request.conduct.stays { summary } else { self.conclude(summary) }))
                }
            },
            LockEvent::Failed(error) => self.failed_to_lock(state, error),
        }
    }

    fn takes_over(&self) -> bool {
        self.request.take_over || matches!(self.request.goal, Goal::Override(_, super::Onward::TakeOver))
    }

    fn locked(&mut self, state: State) -> State {
        if let State::Override(steering) = state {
            return self.record_override(steering);
        }
        if self.steered.is_some() && self.started.is_some() {
            self.note("the lock is free again, and this command has taken it");
        } else if self.steered.is_some() {
            self.note(format!("nobody else is gating {}, so this command does", self.name.target));
        }
        self.restart()
    }

    fn restart(&mut self) -> State {
        self.commands.push(Command::StopWatching);
        self.records.abandon_wait();
        self.closing = None;
        // What looked like a person's approval may have been another gatekeeper's, so a success is judged again.
        if self.records.record.failure.is_none() {
            (self.ended, self.records.record.overridden) = (None, false);
        }
        self.prepare_afresh()
    }

    fn follow(&mut self, holder: &Holder) -> State {
        if let Some(error) = self.cannot_hand_over(holder) {
            return self.finish(Err(error));
        }
        let steered = self.steered.as_ref().map(|steered| format!("{}; ", steered.message));
        self.note(format!(
            "{}{holder} holds the lock; following until it is free",
            steered.unwrap_or_default()
        ));
        self.warn_of_idle_flags();
        self.prepare_afresh()
    }

    fn refused_lock(&mut self, holder: &Holder) -> State {
        let taken = format!("{} is being gated by {holder}", self.name.target);
        let result = match (&self.if_taken, &self.steered) {
            (IfTaken::Leave, _) => Ok(Summary::new(Outcome::Superseded, taken)),
            (IfTaken::Say(summary), _) => Ok(summary.clone()),
            (IfTaken::HandOver, Some(steered)) => {
                let message = format!("{}; {holder} goes on with it", steered.message);
                let summary = Summary { message, ..steered.clone() };
                self.warn_of_idle_flags();
                self.cannot_hand_over(holder).map_or(Ok(summary), Err)
            }
            _ if self.takes_over() => Err(Error::conflict(taken)
                .hint("to displace them takes a Consul token that may write the lock, and a release that can read it")),
            _ => Err(Error::conflict(taken).hint(format!(
                "follow it with `{} --watch`, or displace them with --take-over",
                self.name.command("status")
            ))),
        };
        self.finish(result)
    }

    fn warn_of_idle_flags(&mut self) {
        let skip = matches!(self.request.before_release, HookChoice::Skipped(_)).then_some("skip_hook");
        let names = self.request.flags.0.keys().map(String::as_str).chain(skip);
        let flags: Vec<String> = names.map(|name| format!("--{}", name.replace('_', "-"))).collect();
        if !flags.is_empty() && self.steered.is_some() {
            self.warn(format!(
                "the other gatekeeper keeps its own settings, so {} would need --take-over",
                flags.join(", ")
            ));
        }
    }

    /// Only the lock keeps two gatekeepers apart, so nothing is gated without it.
    fn failed_to_lock(&mut self, state: State, error: StoreError) -> State {
        self.locker = None;
        if self.request.is_forced() {
            self.warn(match error.is_lasting() {
                true => format!("this rollout is not locked or recorded: {error}"),
                false => "Consul does not answer, so this rollout is not recorded".into(),
            });
            self.lacks_consul = true;
            return self.locked(state);
        }
        // A person's override goes to the platform while Consul is down. Gating after it takes the lock again.
        if matches!(state, State::Override(_)) && !error.is_lasting() {
            return self.locked(state);
        }
        self.end_without_store(error)
    }

    /// Ends a command that cannot do without the freezes, the records or the lock.
    pub(super) fn end_without_store(&mut self, error: StoreError) -> State {
        let (is_lasting, mut error) = (error.is_lasting(), Error::from(error));
        if let Some(steered) = &self.steered {
            error.message = format!("{}, but this command cannot gate it: {error}", steered.message);
        } else if is_lasting && self.request.submit().is_some() {
            let way_out = "in an emergency, `sluicegate run --force` submits a job without the gate";
            error.hint = Some(error.hint.map_or(way_out.into(), |hint| format!("{hint}; {way_out}")));
        }
        self.finish(Err(error))
    }
}
