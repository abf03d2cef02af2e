//! What the gate shows and notices.

use super::bench::*;
use crate::model::{InstanceState::*, *};

fn position(bench: &mut Bench) -> (usize, usize) {
    bench.run(seconds(0));
    let group = &bench.gate.view().groups[0];
    (group.batch, group.batches)
}

#[test]
fn batches_are_counted_once_however_their_release_is_learnt() {
    let mut bench = Bench::new(Policy::default(), 7, 2);
    assert_eq!(position(&mut bench), (1, 4));
    bench.advance(&[0, 1], &[]);
    assert_eq!(position(&mut bench), (1, 4));
    bench.snapshot.instances.extend([2, 3].map(instance));
    assert_eq!(position(&mut bench), (2, 4));
    bench.snapshot.instances[2..].iter_mut().for_each(|instance| instance.verdict = Some(Verdict::Healthy));
    bench.snapshot.instances.extend([4, 5].map(instance));
    assert_eq!(position(&mut bench), (3, 4));
}

#[test]
fn a_successor_works_out_the_batch_from_the_approvals() {
    for (canaries, approved, expected) in [(0, 4, (3, 5)), (1, 5, (4, 6)), (3, 3, (2, 5)), (1, 0, (1, 6))] {
        let mut bench = Bench::new(Policy::default(), 9 + canaries.min(1), approved + 1);
        let group = &mut bench.snapshot.groups[0];
        (group.batch_size, group.canaries, group.promoted) = (2, canaries, true);
        bench.snapshot.instances[..approved].iter_mut().for_each(|i| i.verdict = Some(Verdict::Healthy));
        assert_eq!(position(&mut bench), expected, "{canaries} canaries, {approved} approved");
    }
}

#[test]
fn more_old_instances_displaced_than_a_batch_may_is_a_slip_and_is_told_once() {
    let mut bench = Bench::new(Policy::default(), 4, 1);
    let displacing = |number| Instance { displaces_old: true, ..instance(number) };
    bench.snapshot.instances = vec![displacing(0), instance(1)];
    bench.run(seconds(1));
    assert_eq!(bench.gate.take_notices(), []);
    bench.snapshot.instances.push(displacing(2));
    bench.run(seconds(2));
    assert_eq!(bench.gate.take_notices(), [Notice::Slip(vec![id(2)])]);
}

#[test]
fn an_instance_goes_through_its_states() {
    let mut bench = Bench::new(Policy { bake: seconds(5), ..Policy::default() }, 1, 1);
    let mut states = Vec::new();
    let mut after = |bench: &mut Bench, time| {
        bench.run(seconds(time));
        states.push(bench.shown(0).state);
    };
    bench.snapshot.instances[0].run = Run::Starting("pulling".into());
    after(&mut bench, 1);
    assert_eq!((bench.shown(0).error, bench.shown(0).running_for), (None, None), "starting up is no error");
    (bench.snapshot.instances[0].run, bench.sees_catalog) = (Run::Running, false);
    after(&mut bench, 1);
    (bench.entries, bench.sees_catalog) = (Vec::new(), true);
    after(&mut bench, 1);
    bench.entries.push(entry(0));
    after(&mut bench, 9);
    assert_eq!((bench.shown(0).soaked, bench.shown(0).is_approved), (seconds(9), false));
    after(&mut bench, 1);
    after(&mut bench, 5);
    assert!(bench.shown(0).is_approved && bench.shown(0).is_proven && !bench.shown(0).by_hand);
    bench.sees_catalog = false;
    after(&mut bench, 1);
    (bench.entries[0].checks[0].status, bench.sees_catalog) = (CheckStatus::Critical, true);
    after(&mut bench, 1);
    bench.snapshot.instances.clear();
    after(&mut bench, 1);
    assert_eq!(states, [Starting, Unknown, Unregistered, Soaking, Ready, Approved, Approved, Failing, Gone]);
}

#[test]
fn a_forced_release_proves_nothing() {
    let mut bench = Bench::new(Policy { ungated: true, ..Policy::default() }, 1, 1);
    bench.advance(&[0], &[]);
    assert!(!bench.shown(0).is_proven);
}

#[test]
fn advice_is_a_hint_once_the_instance_is_overdue_and_the_platforms_own_comes_first() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.snapshot.instances[0].advice = Some("ask the registrar");
    bench.entries.clear();
    bench.run(seconds(4));
    assert_eq!((bench.shown(0).advice.as_deref(), bench.shown(0).hint), (Some("ask the registrar"), None));
    bench.run(seconds(1));
    assert_eq!(bench.shown(0).hint.as_deref(), Some("ask the registrar"));
}

#[test]
fn a_check_that_no_agent_runs_gets_no_advice_about_an_agent() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.entries[0].checks.push(Check { name: "ready".into(), ..Check::default() });
    bench.run(seconds(1));
    assert!(bench.shown(0).advice.unwrap().contains("Consul agent"));
    bench.snapshot.instances[0].copied_checks =
        Some(&CopiedChecks { names: &["ready"], advice: "see the pod's readiness" });
    bench.run(seconds(1));
    assert!(bench.shown(0).advice.unwrap().contains("the pod's readiness"));
}

#[test]
fn an_instance_that_paused_the_rollout_shows_as_failed_until_it_recovers_or_is_resumed() {
    for recovers in [true, false] {
        let mut bench = Bench::new(Policy { on_failure: Some(OnFailure::Pause), ..Policy::default() }, 1, 1);
        bench.entries.clear();
        assert!(matches!(bench.run(seconds(90)), Some(Action::Pause(_))));
        bench.snapshot.phase = Phase::Paused;
        bench.run(seconds(1));
        assert_eq!(bench.shown(0).state, Failed);
        if recovers {
            bench.entries.push(entry(0));
        } else {
            bench.snapshot.phase = Phase::Running;
        }
        assert_eq!(bench.run(seconds(1)), None);
        assert_eq!(bench.shown(0).state, if recovers { Soaking } else { Unregistered });
    }
}

#[test]
fn what_has_stopped_but_can_still_be_reached_is_named() {
    let mut bench = Bench::new(Policy::default(), 3, 1);
    let old = |number, run| Instance { run, node: "n1".into(), ..instance(number) };
    let stopped = || Run::Stopped("stopped".into());
    bench.snapshot.old =
        vec![old(1, Run::Stopping("its node is lost".into())), old(2, stopped()), old(3, stopped())];
    assert_eq!(
        bench.seen().leftovers(),
        [
            "i1 on n1 may still be running: its node is lost",
            "i2 on n1 has stopped, but is still in the catalog as \"web\""
        ]
    );
}

#[test]
fn a_rollout_that_succeeds_just_after_a_lost_read_shows_its_instances_as_approved() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.advance(&[0], &[]);
    bench.now += seconds(5);
    bench.gate.skip_frozen(seconds(5), bench.now);
    bench.run(seconds(0));
    assert_eq!(bench.shown(0).state, InstanceState::Soaking);
    bench.snapshot.phase = Phase::Succeeded;
    assert_eq!(bench.run(seconds(0)), Some(Action::End(Ending::Succeeded)));
    assert_eq!(bench.shown(0).state, InstanceState::Approved);
}
