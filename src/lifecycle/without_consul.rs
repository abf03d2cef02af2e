//! What a supervisor does for instances that get no traffic until they are approved, while it cannot see Consul.
//!
//! Holding them all would let a service dwindle with every eviction. One that removes no old instance, and whose
//! version has passed before, is no change to the service, so it is let through once it has run for a soak.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{Explanation, Instance, InstanceId, Moment, PlatformCommand, Policy, Run, Snapshot};

/// Longer than a leader election, after which the whole rule applies again.
pub const LEAST_OUTAGE: Duration = Duration::from_secs(15);

/// Time for a gatekeeper that still sees Consul to say that it holds the instance.
const LEAST_SOAK: Duration = Duration::from_secs(10);

/// For one target. Each instance has its incarnation, and the time since which that has been seen to run.
#[derive(Default)]
pub struct WithoutConsul(BTreeMap<InstanceId, (u64, Moment)>);

impl WithoutConsul {
    /// `outside` shows the instances outside a rollout. `cause` says why Consul cannot be seen.
    pub fn decide(
        &mut self,
        outside: &Snapshot,
        policy: &Policy,
        cause: &str,
        now: Moment,
    ) -> Vec<PlatformCommand> {
        // This supervisor may be the only one that is cut off, and another knows better.
        let is_waiting = |it: &&Instance| {
            it.is_withheld && it.awaits_verdict() && it.run == Run::Running && !it.is_held_for_cause
        };
        let may_pass = |it: &&Instance| it.is_free && it.has_proven_version;
        let (passing, mut held): (Vec<&Instance>, Vec<&Instance>) =
            outside.instances.iter().filter(is_waiting).partition(may_pass);
        held.extend(outside.old.iter().filter(is_waiting));

        let (earlier, mut ready) = (std::mem::take(&mut self.0), Vec::new());
        for instance in passing {
            let known =
                earlier.get(&instance.id).filter(|(incarnation, _)| *incarnation == instance.incarnation);
            let since = known.map_or(now, |(_, since)| *since);
            self.0.insert(instance.id.clone(), (instance.incarnation, since));
            let group = outside.groups.iter().find(|group| group.name == instance.group);
            if group
                .is_some_and(|group| now - since >= policy.timing(group.timing).min_healthy.max(LEAST_SOAK))
            {
                ready.push(instance.id.clone());
            }
        }
        let why = format!("its version has not passed the gate, and the catalog cannot be seen: {cause}");
        let reasons = Vec::from_iter(held.iter().map(|it| Explanation {
            id: it.id.clone(),
            why: why.clone(),
            is_blind: true,
        }));
        let approval = (!ready.is_empty()).then_some(PlatformCommand::Approve(ready));
        approval
            .into_iter()
            .chain((!reasons.is_empty()).then_some(PlatformCommand::Explain(reasons)))
            .collect()
    }
}

#[test]
fn only_a_proven_version_that_replaces_nothing_passes_and_a_restart_begins_its_soak_again() {
    use crate::model::Group;
    let pod = |name: &str, is_free, has_proven_version| Instance {
        id: InstanceId(name.into()),
        is_withheld: true,
        is_free,
        has_proven_version,
        ..Instance::default()
    };
    let starting = Instance { run: Run::Starting(String::new()), ..pod("starting", true, true) };
    let mut outside = Snapshot {
        groups: vec![Group::default()],
        instances: vec![
            pod("proven", true, true),
            pod("unproven", true, false),
            pod("replacing", false, true),
            starting,
            Instance { is_held_for_cause: true, ..pod("seen to be bad", true, true) },
        ],
        old: vec![pod("of the rollout", true, true)],
        ..Snapshot::default()
    };
    let mut memory = WithoutConsul::default();
    let mut approved_at = |seconds, outside: &Snapshot| match &memory.decide(
        outside,
        &Policy::default(),
        "down",
        Duration::from_secs(seconds),
    )[..]
    {
        [PlatformCommand::Approve(ids), PlatformCommand::Explain(held)] if held.len() == 3 => ids.clone(),
        [PlatformCommand::Explain(held)] if held.len() == 3 => Vec::new(),
        other => panic!("{other:?}"),
    };
    assert_eq!([approved_at(0, &outside), approved_at(9, &outside)], [[], []]);
    outside.instances[0].incarnation += 1;
    assert_eq!([approved_at(10, &outside), approved_at(19, &outside)], [[], []]);
    assert_eq!(approved_at(20, &outside), [InstanceId("proven".into())]);
}
