//! A gate, the world that it is shown, and a clock.

use std::time::Duration;

use crate::{gate::*, model::*};

pub const SOAK: Duration = Duration::from_secs(10);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn continuing(most: &str) -> Policy {
    Policy { on_failure: Some(OnFailure::Continue), max_failures: most.parse().ok(), ..Policy::default() }
}

pub fn id(number: usize) -> InstanceId {
    InstanceId(format!("i{number}").into())
}

pub fn query() -> Query {
    Query { subject: Subject::Service("web".into()), scope: Scope::default().into() }
}

pub fn instance(number: usize) -> Instance {
    let service = ExpectedService {
        task: None,
        source: Source::Catalog(query()),
        marks: vec![Mark::id(&*id(number).0)],
        name: "web".into(),
        form: None,
        checks: vec![ExpectedCheck { name: "alive".into(), ..ExpectedCheck::default() }],
    };
    Instance {
        id: id(number),
        group: "g".into(),
        slot: number.to_string(),
        services: [service].into(),
        ..Instance::default()
    }
}

pub fn entry(number: usize) -> Entry {
    let passing = |name: &str, on_node| Check {
        id: name.into(),
        name: name.into(),
        status: CheckStatus::Passing,
        on_node,
        ..Check::default()
    };
    Entry {
        id: id(number).0.to_string(),
        name: "web".into(),
        checks: vec![passing("alive", false), passing("serf", true)],
        ..Entry::default()
    }
}

pub struct Bench {
    pub gate: Gate,
    pub now: Moment,
    pub snapshot: Snapshot,
    pub entries: Vec<Entry>,
    pub sees_platform: bool,
    pub sees_catalog: bool,
    pub standby: Option<Blind>,
}

impl Bench {
    /// A group of `desired`, whose first `started` instances are good.
    pub fn new(policy: Policy, desired: usize, started: usize) -> Self {
        let timing =
            Timing { min_healthy: SOAK, healthy_deadline: seconds(60), progress_deadline: seconds(100) };
        let group = Group { name: "g".into(), desired, batch_size: started, timing, ..Group::default() };
        Self {
            gate: Gate::new(policy, None, Moment::ZERO),
            now: Moment::ZERO,
            snapshot: Snapshot {
                groups: vec![group],
                instances: (0..started).map(instance).collect(),
                ..Snapshot::default()
            },
            entries: (0..desired).map(entry).collect(),
            sees_platform: true,
            sees_catalog: true,
            standby: None,
        }
    }

    pub fn seen(&self) -> Observation {
        let blind = || Blind("cut".into());
        let platform = self.sees_platform.then(|| self.snapshot.clone()).ok_or_else(blind);
        let entries = self.sees_catalog.then(|| self.entries.clone().into()).ok_or_else(blind);
        Observation {
            platform: Some(platform),
            catalog: [(query(), entries)].into(),
            standby: self.standby.clone(),
        }
    }

    /// Steps whenever the gate asks, as the loop does, until it acts or the time is up.
    pub fn run(&mut self, time: Duration) -> Option<Action> {
        let (end, seen) = (self.now + time, self.seen());
        loop {
            let step = self.gate.step(&seen, self.now);
            if let Some(intent) = step.intent {
                let Confirmation::Act(action) =
                    self.gate.confirm(&intent, &seen, &seen, (self.now, self.now))
                else {
                    panic!("the same observation must confirm itself");
                };
                self.gate.applied(&action);
                return Some(action);
            }
            if self.now == end {
                return None;
            }
            assert!(step.wake > self.now, "the gate would spin");
            self.sleep_until(step.wake.min(end), &seen);
        }
    }

    /// Also checks that the gate has slept through nothing: a look just before it wakes finds all as it was.
    fn sleep_until(&mut self, wake: Moment, seen: &Observation) {
        let (view, just_before) = (self.gate.view(), wake - Duration::from_nanos(1));
        assert_eq!(self.gate.step(seen, just_before).intent, None, "it would have acted late");
        let later = self.gate.view();
        assert!(later.only_advances(&view), "it would have shown this late: {later:#?}\nafter: {view:#?}");
        self.now = wake;
    }
}

pub fn released(numbers: &[usize]) -> Option<Action> {
    Some(Action::Release(numbers.iter().copied().map(id).collect()))
}

pub fn cause(action: Option<Action>) -> String {
    match action {
        Some(Action::Fail(failure) | Action::End(Ending::Failed(failure))) => failure.cause,
        other => panic!("expected a failure, not {other:?}"),
    }
}

impl Bench {
    pub fn hold(&self) -> Option<Hold> {
        self.gate.view().groups[0].hold.clone()
    }

    pub fn shown(&self, number: usize) -> InstanceView {
        self.gate.view().instances.into_iter().find(|view| view.id == id(number)).unwrap()
    }

    /// Waits for the release of these, and has the platform take it and start the next ones.
    #[track_caller]
    pub fn advance(&mut self, batch: &[usize], next: &[usize]) {
        assert_eq!(self.run(SOAK), released(batch));
        batch.iter().for_each(|number| self.snapshot.instances[*number].verdict = Some(Verdict::Healthy));
        self.snapshot.instances.extend(next.iter().copied().map(instance));
    }

    /// As `new`, for a gate that has this on record.
    pub fn recalling(memory: Memory, policy: Policy, desired: usize, started: usize) -> Self {
        Self {
            gate: Gate::new(policy.clone(), Some(memory), Moment::ZERO),
            ..Self::new(policy, desired, started)
        }
    }

    /// The platform shows it as approved.
    pub fn approve(&mut self, number: usize) {
        self.snapshot.instances[number].verdict = Some(Verdict::Healthy);
    }
}
