//! Taking the lock, and what a command says when it cannot have it.

use std::time::Duration;

use super::{
    flow::Halt,
    inputs::Writes,
    locker::{Claim, LockEvent, Locker},
    state::{BRIEFLY, Case},
};
use crate::model::{Error, Holder, Lock, Outcome, StoreError, Summary, Verb, span};

impl Case {
    /// Returns what has come of it. `--force` displaces anyone.
    pub async fn take_lock(&mut self, claim: Claim) -> LockEvent {
        let (claim, limit) = match self.request.is_forced() {
            true => (Claim::Force, BRIEFLY),
            false => (claim, Duration::MAX),
        };
        if claim == Claim::Force {
            self.records.unfiled.insert(0, self.own_override(Verb::Force, None));
        }
        let mut commands = Vec::new();
        self.locker = Some(Locker::start(&self.request.identity, claim, limit, self.now(), &mut commands));
        commands.into_iter().for_each(|command| self.port.send(command));
        loop {
            let Err(Halt::Lock(event)) = self.next_input(Writes::Held).await else { continue };
            match *event {
                LockEvent::Outwaiting(holder, ttl) => self.note(outwaiting(&holder, ttl)),
                event => return event,
            }
        }
    }

    /// From here on nothing is stored.
    pub fn do_without_lock(&mut self) {
        self.locker = None;
    }

    /// What others are told of us, if we hold the lock or wait for it.
    pub fn holder(&self) -> Option<&Holder> {
        self.locker.as_ref().map(Locker::us)
    }

    /// Someone else holds the lock, and we stay to see what they do.
    pub fn is_following(&self) -> bool {
        self.locker.as_ref().is_some_and(|locker| locker.session().is_none())
    }

    pub fn is_displaced(&self) -> bool {
        self.locker.as_ref().is_some_and(Locker::is_displaced)
    }

    /// Why we have no right to act for now.
    pub fn standby(&self) -> Option<String> {
        self.locker.as_ref()?.standby()
    }

    /// A holder that can release nothing gives way to any command.
    pub fn set_yields(&mut self, yields: bool) {
        self.locker.iter_mut().for_each(|locker| locker.set_yields(yields));
    }

    pub fn gated_by(&self, holder: &Holder) -> Error {
        let hint = match self.request.takes_over() {
            true => "to take over, you need a Consul token that may write the lock, and a sluicegate that is new enough to read it".into(),
            false => format!("follow it with `{} --watch`, or replace that gatekeeper with --take-over", self.name.command("status")),
        };
        Error::conflict(format!("{} is being gated by {holder}", self.name.target)).hint(hint)
    }

    pub fn stopped_gating(&self, why: &str) -> Summary {
        Summary::new(Outcome::Superseded, format!("stopped gating {}: {why}", self.name.name()))
            .hint(format!("see who gates it now with: {}", self.name.command("status")))
    }

    pub fn displaced_by(&self, holder: &Holder) -> Summary {
        Summary { is_displaced: true, ..self.stopped_gating(&format!("{holder} has taken over")) }
    }

    /// For a command that cannot do without the freezes, the records or the lock.
    pub fn without_store(&self, error: StoreError) -> Error {
        let (is_lasting, mut error) = (error.is_lasting(), Error::from(error));
        if is_lasting && self.request.submit().is_some() {
            let way_out = "in an emergency, `sluicegate run --force` rolls out without the gate";
            error.hint = Some(error.hint.map_or(way_out.into(), |hint| format!("{hint}; {way_out}")));
        }
        error
    }
}

fn outwaiting(holder: &Holder, ttl: Duration) -> String {
    let how_long = match ttl > Lock::USUAL_TTL {
        true => format!(
            ", which takes up to {} with this Consul's session_ttl_min; --take-over does not wait",
            span(Lock::longest_expiry(ttl))
        ),
        false => String::new(),
    };

    format!("{holder} does not answer; waiting for its lock to expire{how_long}")
}
