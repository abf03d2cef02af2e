//! A gate with its watches. They go on through every wait, so that a slow reply leaves no gap in any soak.

use std::time::Duration;

use super::{hear::hear, hook_runs::HookRuns, measure::Measuring, show::Display, sight::Sight};
use crate::{
    gate::Gate,
    lifecycle::{
        case::{Case, Halt, Writes},
        freeze,
        messages::{Call, Command, Input, Reply},
        retry::Retry,
    },
    model::{
        Action, Blind, Ending, Error, Instances, Memory, Moment, Observation, Override, Policy, StoreError,
        span,
    },
};

const FREEZE_INTERVAL: Duration = Duration::from_secs(2);
/// A gatekeeper that stalls for longer between its confirming read and its request proves its lock again.
const LONGEST_SENDING: Duration = Duration::from_secs(5);

pub struct Gating<'a> {
    pub case: &'a mut Case,
    pub gate: Gate,
    pub policy: Policy,
    pub sight: Sight,
    pub display: Display,
    /// Spaces out attempts that were contradicted or refused.
    pub retry: Retry,
    /// Until then, an earlier gatekeeper may still send a batch that it has put on record.
    pub starts_no_batch_before: Moment,
    /// When a pause or a resumption that has had no effect is sent again.
    pub paces_again_at: Moment,
    refused_since: Option<Moment>,
    hook_runs: HookRuns,
    measuring: Measuring,
    heard: Vec<Override>,
    /// While a freeze holds it: when to read the freezes again.
    recall_at: Option<Moment>,
    /// Nothing but time has passed since the gate last decided.
    is_only_time: bool,
}

/// Why the gate goes no further.
pub enum Stop {
    /// With the confirming read, if there was one.
    Ended(Box<(Ending, Observation)>),
    /// Its policy was chosen for settings or a freeze that have changed.
    Outdated,
    Halted(Halt),
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        Self::Halted(halt)
    }
}

impl From<Ending> for Stop {
    fn from(ending: Ending) -> Self {
        Self::Ended(Box::new((ending, Observation::default())))
    }
}

impl<'a> Gating<'a> {
    pub fn start(case: &'a mut Case, policy: Policy) -> Self {
        let (change, now) = (case.change(), case.now().moment);
        let knows_releases = case.records.keeps_record() || !change.memory.released.is_empty();
        let is_ours = case.instances == Instances::OfRollout && !policy.is_following;
        let mut gate =
            Gate::new(policy.clone(), (is_ours && knows_releases).then(|| change.memory.clone()), now);
        if let Some(failure) = change.failure.clone().filter(|_| is_ours) {
            gate.failed_earlier(failure);
        }
        let explains = case.target.capabilities.withholds_requests && !policy.watch_only;
        case.port.send(Command::Watch(case.watched()));
        Self {
            recall_at: (is_ours && change.started_frozen).then_some(now + FREEZE_INTERVAL),
            starts_no_batch_before: if change.memory.begun.is_empty() { now } else { now + LONGEST_SENDING },
            paces_again_at: now,
            case,
            gate,
            policy,
            sight: Sight::default(),
            display: Display::since(now, explains),
            retry: Retry::default(),
            refused_since: None,
            hook_runs: HookRuns::default(),
            measuring: Measuring::default(),
            heard: Vec::new(),
            is_only_time: false,
        }
    }

    pub fn now(&self) -> Moment {
        self.case.now().moment
    }

    /// What the gate would do now. It follows every input.
    pub fn decide(&mut self) -> Result<Option<Action>, Stop> {
        self.check_premises()?;
        self.hear();
        let (is_recast, now) = (self.sight.recast(self.case), self.now());
        let step = match std::mem::take(&mut self.is_only_time) && !is_recast {
            true => self.gate.pass_time(&self.sight.seen, now),
            false => self.gate.step(&self.sight.seen, now),
        };
        self.case.port.has_come(step.wake);
        if !step.is_quiet {
            self.display.due_at = now;
        }
        self.hook_runs.start(self.case, &self.gate, &self.policy);
        self.measuring.ask(self.case, &self.policy, &self.sight.seen);
        match step.intent {
            Some(Action::End(ending @ Ending::Blind(_))) => Err(ending.into()),
            intent => Ok(intent),
        }
    }

    fn check_premises(&mut self) -> Result<(), Stop> {
        let (case, snapshot) = (&*self.case, self.sight.seen.snapshot());
        let now = case.now().moment;
        let lost_at = snapshot.is_none().then(|| self.sight.lost_platform_at.unwrap_or(now));
        self.sight.lost_platform_at = lost_at;
        let patience = case.request.conduct.hands_over_after;
        if lost_at.is_some_and(|time| case.port.has_come(time.saturating_add(patience))) {
            let why =
                "giving up the lock, because this supervisor cannot see the platform, and another one might";
            return Err(Halt::from(Error::unavailable(why)).into());
        }
        // Settings that could not be used may have been corrected in place.
        let settings = snapshot.and_then(|snapshot| snapshot.settings.as_ref());
        let are_changed =
            settings.zip(case.target.current()).is_some_and(|(now, version)| *now != version.settings);
        if self.policy.unfit.is_some() && are_changed {
            return Err(Stop::Outdated);
        }
        if self.recall_at.is_some() && freeze::in_force(case).is_none() {
            case.note("the freeze is over");
            return Err(Stop::Outdated);
        }
        Ok(())
    }

    /// Tells the gate of the lock, and of what people have ordered.
    pub fn hear(&mut self) {
        self.sight.seen.standby = self.case.standby().filter(|_| !self.policy.ungated).map(Blind);
        if self.case.instances == Instances::OfRollout {
            hear(self.case, &mut self.gate, &self.policy, &mut self.heard);
        }
    }

    pub fn show(&mut self) {
        self.display.show(self.case, &mut self.gate, &self.heard);
    }

    /// Stores what the gate has learnt since the last verdict, and takes back a promotion that came to nothing.
    pub fn remember(&mut self) {
        let (stored, memory) = (&self.case.change().memory, self.gate.memory());
        if self.case.instances != Instances::OfRollout || self.policy.is_following || stored == memory {
            return;
        }
        // A release that is on record and was not made only makes a successor stricter, so that can wait.
        let is_news = *memory
            != Memory { released: memory.released.clone(), is_partial: memory.is_partial, ..stored.clone() };
        self.case.change_mut().memory.clone_from(memory);
        if is_news {
            self.case.records.save_record();
        }
    }

    /// Only for when no other call is under way, since it would replace that.
    pub fn look_at_freezes(&mut self) {
        if self.recall_at.is_some_and(|time| self.case.port.has_come(time)) {
            self.recall_at = Some(self.now() + FREEZE_INTERVAL);
            self.case.port.send(Command::Call(Call::Recall(FREEZE_INTERVAL)));
        }
    }

    /// Waits for one input and takes it in. Returns it if it is a reply.
    pub async fn await_input(&mut self, writes: Writes) -> Result<Option<Reply>, Stop> {
        if self.now() >= self.display.due_at {
            self.show();
        }
        self.case.port.has_come(self.display.due_at);
        if writes != Writes::Fenced {
            self.remember();
        }
        let (input, now) = (self.case.next_input(writes).await?, self.now());
        self.gate.skip_frozen(self.case.now().frozen, now);
        self.is_only_time = matches!(input, Some(Input::Time));
        match input {
            Some(Input::Platform(seen)) => self.sight.saw_platform(self.case, &self.policy, seen),
            Some(Input::Catalog(query, seen)) => self.sight.saw_catalog(query, seen),
            Some(Input::Hook(group, result)) => self.hook_runs.ended(&mut self.gate, group, &result, now),
            Some(Input::Measured(readings)) => {
                self.measuring.answered(&mut self.gate, readings, &self.sight.seen, now)
            }
            Some(Input::Reply(reply)) => {
                if let Reply::Recalled(stored) = &reply
                    && let Ok(freezes) = &stored.freezes
                {
                    self.case.records.freezes.clone_from(freezes);
                }
                return Ok(Some(reply));
            }
            _ => {}
        }
        Ok(None)
    }

    pub async fn ask<T>(&mut self, call: Call, value: fn(Reply) -> Option<T>) -> Result<T, Stop> {
        let writes = if matches!(call, Call::Confirm(..)) { Writes::Fenced } else { Writes::Flow };
        self.case.port.send(Command::Call(call));
        loop {
            self.decide()?;
            if let Some(value) = self.await_input(writes).await?.and_then(value) {
                return Ok(value);
            }
        }
    }

    pub async fn store(&mut self, limit: Duration) -> Result<Result<(), StoreError>, Stop> {
        let until = self.case.deadline_to_store(limit);
        loop {
            self.decide()?;
            if let Some(result) = self.case.stored_by(until) {
                return Ok(result);
            }
            self.await_input(Writes::Awaited).await?;
        }
    }

    pub fn was_accepted(&mut self) {
        self.refused_since = None;
        self.retry.succeeded();
    }

    /// `what` has gone wrong. The gate decides again after a while, until it has lost patience.
    pub fn try_again(&mut self, what: &str, why: &str) -> Result<(), Stop> {
        let (now, patience) = (self.now(), self.gate.patience());
        self.retry.failed(now);
        if self.refused_since.is_none() {
            self.case.warn(format!("{what}, and will be tried again: {why}"));
        }
        match now - *self.refused_since.get_or_insert(now) < patience {
            true => Ok(()),
            false => Err(Ending::Blind(format!("{what} for {}: {why}", span(patience))).into()),
        }
    }
}
