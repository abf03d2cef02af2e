//! Versions, records and observations to try things on.

use std::time::Duration;

use jiff::Timestamp;

use crate::{lifecycle::*, model::*};

pub fn at(millis: u64) -> Now {
    Now {
        moment: Duration::from_millis(millis),
        time: Timestamp::from_millisecond(millis as i64).unwrap(),
        ..Now::default()
    }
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

pub fn change_of(version: u64) -> Change {
    Change { rollout: name(version).id, version, made_at: Some(at(0).time), ..Change::default() }
}

pub fn record_of(version: u64) -> Record {
    change_of(version).into()
}

pub fn reverting(failed: u64, version: u64) -> Change {
    Change { revert: Some(Revert { from: failed, to: Some(0), ..Revert::default() }), ..change_of(version) }
}

pub fn handing_back(version: u64) -> Change {
    let made =
        |role, version| Step::from(Submission { role, version: Some(version), ..Submission::default() });
    let steps =
        vec![made(Role::Job, version), Step::Gate, made(Role::HandBack, version + 1), Step::ApproveInPlace];
    Change { steps, at: 1, ..change_of(version) }
}

pub fn announcing(version: u64, fingerprint: Option<&str>) -> Record {
    let next = Submission {
        role: Role::Job,
        version: Some(version),
        fingerprint: fingerprint.map(String::from),
        ..Submission::default()
    };
    Record {
        next: Some(Change { steps: vec![next.into(), Step::Gate], ..Change::default() }.into()),
        ..Record::default()
    }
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

pub fn holder(who: &str) -> Holder {
    Holder { who: who.into(), command: "gate".into(), ..Holder::default() }
}

pub fn lock_of(holder: Holder) -> Option<Lock> {
    Some(Lock { holder, session: "s".into(), index: 1, is_known: true, ttl: Lock::USUAL_TTL })
}

pub fn adopt() -> Goal {
    Goal::Adopt { key: name(0).key, revert: None, wanted_since: None }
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

pub fn query() -> Query {
    Query { subject: Subject::Service("web".into()), scope: Scope::default().into() }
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

pub fn same_as(job: &str) -> Submit {
    let same_as = Some(Content { digest: job.into(), counts: Vec::new() });
    Submit { proposal: Proposal { same_as, ..Proposal::default() }, ..Submit::default() }
}
