//! What a lifecycle keeps from one state to the next.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Call, Command, Now, Request, State, lock::IfTaken, locker::Locker, maintenance::Planned, recall::Origin,
    records::Records, zero_downtime::Plan,
};
use crate::model::{
    Baselines, Error, Event, Freeze, InstanceId, Instances, LeftBehind, Moment, Override, Overrides,
    PlatformCommand, Result, RolloutName, StoreError, Summary, TargetState, Temporary, Verb,
};

/// For bookkeeping that must not keep a command waiting.
pub const BRIEFLY: Duration = Duration::from_secs(3);
/// Long enough for a leader election.
pub const PATIENTLY: Duration = Duration::from_secs(20);

pub struct Context {
    pub request: Request,
    pub now: Now,
    /// This step is for a wake-up, and nothing has come in.
    pub is_only_time: bool,
    pub commands: Vec<Command>,
    pub wake: Option<Moment>,
    /// Of the rollout in hand, or else of the target.
    pub name: RolloutName,
    /// As it was last looked at.
    pub target: Arc<TargetState>,
    pub instances: Instances,
    /// The version that this command answers for, with its revert if it has one. `None` until it is submitted.
    pub subject: Option<RolloutName>,
    pub locker: Option<Locker>,
    pub if_taken: IfTaken,
    pub records: Records,
    pub origin: Origin,
    pub overrides: (u64, Result<Overrides, StoreError>),
    /// These two are to be recorded once the rollout has an ID.
    pub arrival: Option<Verb>,
    pub ignored_freeze: Option<Override>,
    /// `None` until they have been read.
    pub freezes: Option<Vec<Freeze>>,
    pub is_proven: bool,
    pub must_recall: bool,
    /// The IDs of the rollouts whose start was last told, and whose gating last ended.
    pub started: Option<String>,
    pub ended: Option<String>,
    /// The writes that were sent for the rollout in hand. Each is tried once, and the next look tells its effect.
    pub sent: Vec<(PlatformCommand, Result<()>)>,
    pub plan: Plan,
    /// These two are from the survey, for the record.
    pub baselines: Baselines,
    pub unproven: BTreeSet<InstanceId>,
    pub planned: Option<Box<Planned>>,
    /// For a revert of the rollout in hand, once they have been worked out.
    pub revert_values: Option<Temporary>,
    pub submit_error: Option<Error>,
    /// An override that has taken effect.
    pub steered: Option<Summary>,
    /// It only closes the rollout that it has aborted, without a word.
    pub only_closes: bool,
    /// It submits nothing, and only waits for an unchanged job to serve again.
    pub awaits_unchanged: bool,
    /// Consul is known to be out of reach, so nothing is read from it and nothing is gated.
    pub lacks_consul: bool,
    /// What it ends with, once that is stored.
    pub closing: Option<Result<Summary>>,
    pub left_behind: LeftBehind,
}

impl Context {
    pub fn new(request: Request) -> Self {
        Self {
            request,
            now: Now::default(),
            is_only_time: false,
            commands: Vec::new(),
            wake: None,
            name: RolloutName::default(),
            target: Arc::default(),
            instances: Instances::OfRollout,
            subject: None,
            locker: None,
            if_taken: IfTaken::Refuse,
            records: Records::default(),
            origin: Origin::New,
            overrides: (0, Ok(Overrides::default())),
            arrival: None,
            ignored_freeze: None,
            freezes: None,
            is_proven: false,
            must_recall: true,
            started: None,
            ended: None,
            sent: Vec::new(),
            plan: Plan::default(),
            baselines: Baselines::new(),
            unproven: BTreeSet::new(),
            planned: None,
            revert_values: None,
            submit_error: None,
            steered: None,
            only_closes: false,
            awaits_unchanged: false,
            lacks_consul: false,
            closing: None,
            left_behind: LeftBehind::default(),
        }
    }

    pub fn call(&mut self, call: Call) {
        self.commands.push(Command::Call(call));
    }

    pub fn tell(&mut self, event: Event) {
        if !self.only_closes {
            self.commands.push(Command::Tell(event));
        }
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.tell(Event::Warning(warning.into()));
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.tell(Event::Note(note.into()));
    }

    /// If it has not, the lifecycle is woken when it does.
    pub fn has_come(&mut self, time: Moment) -> bool {
        let has_come = time <= self.now.moment;
        if !has_come {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        has_come
    }

    /// From here on, being stopped leaves this behind.
    pub fn leave_behind(&mut self, what: &str, how_to_resume: &str) {
        // Until its version has been seen, a submission has what was planned for it.
        let seen = self.subject.as_ref().and(self.target.current()).map(|current| &current.temporary);
        let temporary = Some(seen.unwrap_or(&self.plan.temporary)).filter(|temporary| !temporary.is_empty());
        self.set_left_behind(LeftBehind {
            what: temporary
                .map_or_else(|| what.into(), |temporary| format!("{what}, with {}", temporary.in_words())),
            hint: Some(format!("to resume, {how_to_resume}")),
        });
    }

    pub fn set_left_behind(&mut self, left: LeftBehind) {
        self.left_behind = left.clone();
        self.commands.push(Command::LeaveBehind(left));
    }

    /// The rollout in hand is a restart or a drain that made no version, so the platform knows nothing of it.
    pub fn lacks_version(&self) -> bool {
        self.records.is_nested()
    }

    /// The instances to ask the platform for.
    pub fn watched(&self) -> Instances {
        if self.lacks_version() { Instances::OfJob } else { self.instances }
    }

    /// The overrides of the rollout in hand.
    pub fn overrides(&self) -> &[Override] {
        self.overrides.1.as_ref().map_or(&[], |all| all.of(&self.name.id))
    }

    pub fn finish(&mut self, result: Result<Summary>) -> State {
        let result = match self.steered.take().filter(|_| self.only_closes) {
            Some(steered) => Ok(Summary { hint: result.ok().and_then(|closed| closed.hint), ..steered }),
            None if self.awaits_unchanged => result.map(|summary| self.after_waiting(summary)),
            None => result,
        };
        self.commands.push(Command::Finish(result));
        self.locker = None;
        State::Finished
    }
}
