//! Versions, records and a context to try them in.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    lifecycle::{lock::IfTaken, locker::Claim, *},
    model::*,
};

pub fn at(millis: u64) -> Now {
    Now { moment: Duration::from_millis(millis), time: Timestamp::from_millisecond(millis as i64).unwrap() }
}

pub fn id(name: &str) -> InstanceId {
    InstanceId(name.into())
}

pub fn failed() -> Phase {
    Phase::Failed("it broke".into())
}

pub fn denied() -> StoreError {
    StoreError::Denied(Error::unavailable("permission denied"))
}

/// It is held.
pub fn version(number: u64, job: &str, phase: Phase) -> Version {
    Version {
        number,
        content: Content { digest: job.into(), counts: Vec::new() },
        is_held: true,
        is_stable: phase == Phase::Succeeded,
        rollout: Some(RolloutState { id: format!("d{number}"), phase, reverted_to: None }),
        ..Version::default()
    }
}

pub fn borrowed(number: u64, job: &str, phase: Phase) -> Version {
    Version { is_borrowed: true, ..version(number, job, phase) }
}

pub fn unheld(number: u64, job: &str, phase: Phase) -> Version {
    Version { is_held: false, ..version(number, job, phase) }
}

pub fn running() -> [Version; 1] {
    [version(1, "a", Phase::Running)]
}

pub fn own_values(group: &str) -> Option<Borrowed> {
    Some(Borrowed([(group.into(), OwnValues::default())].into()))
}

pub fn name(version: u64) -> RolloutName {
    let key = ["nomad", "global", "default", "web"].map(String::from);
    RolloutName { id: format!("d{version}"), version, ..RolloutName::of_key(&key) }
}

pub fn target(oldest_first: &[Version]) -> TargetState {
    TargetState {
        name: RolloutName { id: String::new(), ..name(oldest_first.last().map_or(0, |last| last.number)) },
        capabilities: Capabilities { forgets_own_values: true, ..Capabilities::default() },
        versions: oldest_first.iter().rev().cloned().collect(),
        ..TargetState::default()
    }
}

pub fn record_of(version: u64) -> Record {
    Record { rollout: name(version).id, version, made_at: Some(at(0).time), ..Record::default() }
}

pub fn announcing(version: u64, fingerprint: Option<&str>) -> Record {
    let next = Submission { version, fingerprint: fingerprint.map(String::from), ..Submission::default() };
    Record { next: Some(next), ..Record::default() }
}

pub fn progress_of(version: u64) -> Progress {
    Progress::new(&name(version))
}

pub fn control(lock: Option<Lock>) -> Control {
    Control { lock, knock: None, overrides: None }
}

pub fn stored(record: Option<Record>, progress: Option<Progress>) -> Stored {
    Stored { record: Ok(record), progress: Ok(progress), control: Ok(control(None)), freezes: Ok(Vec::new()) }
}

pub fn unreadable(error: StoreError) -> Stored {
    Stored {
        record: Err(error.clone()),
        progress: Err(error.clone()),
        control: Err(error.clone()),
        freezes: Err(error),
    }
}

pub fn holder(who: &str) -> Holder {
    Holder { who: who.into(), command: "gate".into(), ..Holder::default() }
}

pub fn lock_of(holder: Holder) -> Option<Lock> {
    Some(Lock { holder, session: "s".into(), index: 1, is_known: true, ttl: Lock::USUAL_TTL })
}

pub fn adopt() -> Goal {
    Goal::Adopt { key: name(0).key, revert: None }
}

pub fn submit(edit: impl FnOnce(&mut Submit)) -> Goal {
    let mut submit = Submit::default();
    edit(&mut submit);
    Goal::Submit(submit.into())
}

pub fn forced() -> Goal {
    submit(|submit| submit.force = true)
}

pub fn asked(verb: Verb) -> OverrideRequest {
    OverrideRequest { verb, instances: vec![], revert: false, by: "ana".into(), reason: None, rollout: None }
}

/// A command that has looked at these versions, and has the last one's rollout in hand.
pub fn context(goal: Goal, oldest_first: &[Version]) -> Context {
    let mut context = Context::new(Request {
        conduct: if matches!(goal, Goal::Adopt { .. }) { Conduct::SUPERVISOR } else { Conduct::COMMAND },
        goal,
        identity: holder("us"),
        flags: Settings::default(),
        before_release: HookChoice::None,
        take_over: false,
        analyses: Default::default(),
        occasion: Default::default(),
        named_hooks: Default::default(),
        has_prometheus: false,
        ignores_freeze: None,
        secrets: Secrets::default(),
    });
    let target = target(oldest_first);
    context.name = target.current().map_or_else(|| target.name.clone(), |current| target.name_of(current));
    (context.target, context.is_proven) = (target.into(), true);
    context
}

impl Context {
    pub(super) fn with_record(mut self, record: Record) -> Self {
        self.records.record = record;
        self
    }

    pub(super) fn with_lock(mut self) -> Self {
        self.lock(Claim::IfFree, IfTaken::Refuse);
        self.lock_written(Ok("s".into()));
        self.keep_lock(&State::Lock);
        self.recall_records(stored(Some(self.records.record.clone()), None)).unwrap();
        self.commands.clear();
        self
    }

    pub(super) fn following(mut self) -> Self {
        self.lock(Claim::Follow, IfTaken::Refuse);
        self.commands.clear();
        self
    }

    pub(super) fn edit_target(&mut self) -> &mut TargetState {
        std::sync::Arc::make_mut(&mut self.target)
    }

    /// What it has ended with, or is about to.
    pub(super) fn end(&self) -> Option<Summary> {
        let finished = self.commands.iter().find_map(|command| match command {
            Command::Finish(result) => Some(result),
            _ => None,
        });
        finished.or(self.closing.as_ref()).map(|result| result.clone().unwrap_or_else(Summary::from))
    }

    pub(super) fn outcome(&self) -> Option<Outcome> {
        self.end().map(|summary| summary.outcome)
    }

    pub(super) fn last_call(&self) -> Option<&Call> {
        self.commands.iter().rev().find_map(|command| match command {
            Command::Call(call) => Some(call),
            _ => None,
        })
    }

    pub(super) fn has_said(&self, text: &str) -> bool {
        self.commands.iter().any(|command| {
            matches!(command, Command::Tell(Event::Warning(said) | Event::Note(said)) if said.contains(text))
        })
    }

    /// Lets every write that is due succeed.
    pub(super) fn flush(&mut self) -> Vec<Write> {
        let mut writes = Vec::new();
        loop {
            self.commands.clear();
            self.write_records(&State::Close);
            let Some(Command::Write(write, _)) = self.commands.pop() else { return writes };
            writes.push(write);
            self.records.written(Ok(()), self.now.moment);
        }
    }
}

pub fn query() -> Query {
    Query { subject: Subject::Service("web".into()), scope: Scope::default() }
}

/// One group with a running instance "i0", which needs no soak and is good once it is in the catalog.
pub fn snapshot(phase: Phase, verdict: Option<Verdict>) -> Snapshot {
    let service = ExpectedService {
        task: None,
        source: Source::Catalog(query()),
        marks: vec![Mark::id("i0")],
        name: "web".into(),
        form: None,
        checks: Vec::new(),
    };
    let timing = Timing { min_healthy: Duration::ZERO, ..Timing::default() };
    let instance = Instance {
        id: id("i0"),
        group: "g".into(),
        verdict,
        services: [service].into(),
        ..Instance::default()
    };
    Snapshot {
        phase,
        groups: vec![Group { name: "g".into(), desired: 1, batch_size: 1, timing, ..Group::default() }],
        instances: vec![instance],
        ..Snapshot::default()
    }
}

/// With that instance in the catalog.
pub fn seen(snapshot: Snapshot) -> Observation {
    let entry = Entry { id: "i0".into(), name: "web".into(), ..Entry::default() };
    Observation {
        platform: Some(Ok(snapshot)),
        catalog: [(query(), Ok(vec![entry].into()))].into(),
        standby: None,
    }
}

impl Lifecycle {
    pub(super) fn gating(mut context: Context) -> Self {
        let state = context.begin_gate(&context.target.versions[0].clone());
        Self { state, context }
    }

    /// Every write to the records succeeds, and the commands add up in the context.
    pub(super) fn give(&mut self, input: Input, millis: u64) -> &Context {
        self.context.commands = self.step(input, at(millis)).commands;
        if self.context.records.is_writing() {
            return self.give(Input::Written(Ok(())), millis);
        }
        &self.context
    }

    pub(super) fn show(&mut self, seen: Observation, millis: u64) -> &Context {
        self.give(Input::Platform(seen.platform.unwrap()), millis);
        for (query, entries) in seen.catalog {
            self.give(Input::Catalog(query, entries), millis);
        }
        &self.context
    }

    #[track_caller]
    pub(super) fn confirm(&mut self, fresh: Observation, fence: Result<(), StoreError>) -> &Context {
        assert!(matches!(self.context.last_call(), Some(Call::Confirm(..))), "{:?}", self.context.commands);
        self.give(Input::Reply(Reply::Confirmed(fresh, fence)), self.context.now.moment.as_millis() as u64)
    }
}
