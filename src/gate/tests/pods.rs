//! Instances that get no traffic until they are approved, and whose approval may remove no old one.

use super::bench::*;
use crate::model::*;

/// The first instance's entry has a check that follows our verdict, and has not done so yet.
fn with_echo(policy: Policy, desired: usize) -> Bench {
    let mut bench = Bench::new(policy, desired, 1);
    bench.snapshot.instances[0].echoes = &["ready"];
    bench.entries[0].checks.push(Check { name: "ready".into(), ..Check::default() });
    bench
}

#[test]
fn the_next_batch_waits_until_the_catalog_shows_the_last_approval() {
    let mut bench = with_echo(Policy::default(), 2);
    bench.run(seconds(1));
    assert_eq!((bench.shown(0).reason, bench.gate.view().groups[0].serving), (None, 0));
    bench.advance(&[0], &[1]);
    assert_eq!((bench.run(seconds(20)), bench.hold()), (None, Some(Hold::Earlier(id(0)))));
    assert!(matches!(bench.shown(0).reason, Some(Reason::CheckFailing { check, .. }) if check == "ready"));
    bench.entries[0].checks[2].status = CheckStatus::Passing;
    assert_eq!(bench.run(seconds(0)), released(&[1]));
}

#[test]
fn a_rollout_succeeds_only_once_the_catalog_shows_its_last_approval() {
    let ignoring = Policy { ignored_checks: Names("ready".into()), ..Policy::default() };
    let outside = Policy { is_outside_rollout: true, ..Policy::default() };
    for (policy, waits) in [(Policy::default(), true), (ignoring, false), (outside, false)] {
        let mut bench = with_echo(policy, 1);
        bench.advance(&[0], &[]);
        bench.snapshot.phase = Phase::Succeeded;
        match bench.run(seconds(90)) {
            action if waits => assert!(cause(action).contains("was approved, then bad for 1m")),
            action => assert_eq!(action, Some(Action::End(Ending::Succeeded))),
        }
    }
}

#[test]
fn an_instance_that_is_withheld_does_not_serve() {
    let mut bench = Bench::new(Policy::default(), 2, 2);
    bench.snapshot.instances[0].is_withheld = true;
    bench.run(seconds(1));
    assert_eq!(bench.gate.view().groups[0].serving, 1);
}

#[test]
fn a_pause_holds_only_the_approvals_that_remove_something() {
    let mut bench = Bench::new(Policy::default(), 4, 4);
    bench.snapshot.phase = Phase::Paused;
    bench.snapshot.instances[1..].iter_mut().for_each(|instance| instance.is_free = true);
    bench.snapshot.instances[1].verdict = Some(Verdict::Healthy);
    bench.entries.remove(2);
    assert_eq!((bench.run(seconds(90)), bench.now), (released(&[3]), SOAK));
    assert_eq!(bench.run(seconds(90)), None);
}

#[test]
fn a_relapse_holds_only_the_approvals_that_remove_something() {
    let mut bench = Bench::new(Policy::default(), 3, 1);
    bench.advance(&[0], &[1, 2]);
    bench.snapshot.instances[2].is_free = true;
    bench.entries.remove(0);
    assert_eq!(bench.run(SOAK), released(&[2]));
    assert_eq!(bench.run(SOAK), None);
}

#[test]
fn a_free_instance_still_waits_for_its_batch_its_hook_and_fit_settings() {
    let unfit = Policy { unfit: Some("bad".into()), ..Policy::default() };
    let hooked = Policy { before_release: BeforeRelease::Missing, ..Policy::default() };
    for (policy, phase, hold) in [
        (Policy::default(), Phase::Running, None),
        (hooked, Phase::Paused, Some(Hold::HookMissing)),
        (unfit, Phase::Paused, Some(Hold::Unfit("bad".into()))),
    ] {
        let mut bench = Bench::new(policy, 2, 2);
        (bench.snapshot.phase, bench.snapshot.instances[0].is_free) = (phase, true);
        bench.entries.pop();
        assert_eq!((bench.run(seconds(30)), bench.hold()), (None, hold));
    }
}

#[test]
fn nothing_fails_outside_a_rollout() {
    let mut bench = Bench::new(Policy { is_outside_rollout: true, ..Policy::default() }, 3, 2);
    bench.entries.clear();
    bench.snapshot.instances[0].run = Run::Crashed("exit 1".into());
    assert_eq!(bench.run(seconds(200)), None);
}

#[test]
fn an_instance_that_has_no_node_fails_as_unplaced() {
    for (node, why, expected) in [("", Some("full"), true), ("n1", Some("full"), false), ("", None, false)] {
        let mut bench = Bench::new(Policy::default(), 1, 1);
        let instance = &mut bench.snapshot.instances[0];
        (instance.node, instance.run) = (node.into(), Run::Starting("pending".into()));
        bench.snapshot.groups[0].unplaced = why.map(String::from);
        assert!(
            matches!(bench.run(seconds(90)), Some(Action::Fail(failure)) if failure.unplaced == expected)
        );
    }
}

#[test]
fn a_synced_entry_approves_nothing_that_ends_an_old_instance_before_the_next_sync() {
    let handover = |stop_after, old_lingers, new_lingers| Handover {
        sync_interval: seconds(30),
        stop_after: seconds(stop_after),
        old_lingers: seconds(old_lingers),
        new_lingers: seconds(new_lingers),
        cure: String::new(),
    };
    for (handover, is_synced, is_free, is_held) in [
        (handover(0, 5, 5), true, false, true),
        (handover(0, 34, 35), true, false, true),
        (handover(35, 5, 5), true, false, true),
        (handover(30, 5, 35), true, false, false),
        (handover(0, 35, 0), true, false, false),
        (handover(0, 5, 5), false, false, false),
        (handover(0, 5, 5), true, true, false),
        (Handover::default(), true, false, false),
    ] {
        let mut bench = Bench::new(Policy::default(), 2, 1);
        let old = Bench::new(Policy::default(), 2, 2);
        bench.snapshot.old = vec![old.snapshot.instances[1].clone()];
        bench.entries = old.entries;
        bench.snapshot.groups[0].handover = Some(handover.clone().into());
        let instance = &mut bench.snapshot.instances[0];
        let mut services = instance.services.to_vec();
        services[0].marks[0].is_synced = is_synced;
        (instance.services, instance.is_free) = (services.into(), is_free);
        assert_eq!(bench.run(SOAK), if is_held { None } else { released(&[0]) }, "{handover:?}");
        assert_eq!(matches!(bench.hold(), Some(Hold::SlowRegistrar(_))), is_held);
    }
}
