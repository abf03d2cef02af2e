//! What a rollout that did not succeed leaves to the analysis of the next.

use super::*;
use crate::lifecycle::adopt::adopt;

#[test]
fn the_next_version_gets_its_instances_as_unproven_and_the_last_good_record() {
    let requests = [("errors".into(), Requests { failed: 1, total: 100 })].into();
    let earlier_baselines: Baselines = [("g".into(), requests)].into();
    let memory = Memory {
        released: [id("i1")].into(),
        earlier_baselines: earlier_baselines.clone(),
        ..Memory::default()
    };
    let stored = Change { memory, outcome: Some(Outcome::Failed), ..change_of(1) }.into();
    let target = target(&[version(0, "a", Succeeded), version(1, "b", failed()), version(2, "c", Running)]);

    let memory = adopt(&target, &stored, &target.versions[0]).0.change.memory;
    assert_eq!((memory.unproven, memory.earlier_baselines), ([id("i1")].into(), earlier_baselines));
}

#[test]
fn a_version_without_a_rollout_is_proven_only_if_it_needed_none() {
    for (is_held, forgets_outcomes, expected) in
        [(false, false, true), (true, false, false), (false, true, false)]
    {
        let mut target = target(&[Version { rollout: None, is_held, ..version(0, "a", Running) }]);
        target.capabilities.forgets_outcomes = forgets_outcomes;
        assert_eq!(target.has_proven_version(), expected);
    }
}
