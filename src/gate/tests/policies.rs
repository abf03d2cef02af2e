//! Failure policies, hooks and taking over, in corners that a real cluster cannot be steered into.

use super::bench::*;
use crate::{gate::*, model::*};

#[test]
fn a_waived_instance_waits_for_the_rest_of_its_batch() {
    let mut bench = Bench::new(continuing("1"), 2, 2);
    bench.entries.clear();
    bench.run(seconds(30));
    bench.sees_catalog = false;
    bench.run(seconds(1));
    (bench.sees_catalog, bench.entries) = (true, vec![entry(1)]);
    assert!(matches!(bench.run(seconds(60)), Some(Action::Waive(failure)) if failure.instances == [id(0)]));
    bench.entries.clear();
    assert_eq!(bench.run(seconds(5)), None);
    bench.entries.push(entry(1));
    assert_eq!(bench.run(SOAK), released(&[0, 1]));
    assert!(bench.gate.was_overridden());
}

/// Someone unknown has approved the first of two instances, which was updated in place.
fn approved_in_place(passes: bool) -> Bench {
    let mut bench = Bench::recalling(Memory::default(), Policy::default(), 2, 2);
    bench.snapshot.instances[0].is_in_place = true;
    bench.entries.retain(|it| passes || it.id != entry(0).id);
    assert_eq!(bench.run(seconds(0)), None);
    bench.approve(0);
    bench
}

#[test]
fn an_unknown_approval_in_place_is_no_override_and_must_come_true() {
    let mut good = approved_in_place(true);
    assert_eq!(good.run(SOAK), released(&[1]));
    assert!(!good.gate.was_overridden());

    assert!(cause(approved_in_place(false).run(seconds(90))).contains("is not in the catalog"));

    let mut last = approved_in_place(false);
    last.approve(1);
    last.snapshot.phase = Phase::Succeeded;
    assert!(matches!(last.run(seconds(90)), Some(Action::End(Ending::Failed(_)))));
}

#[test]
fn a_person_who_vouches_for_an_instance_in_place_lets_it_through() {
    let mut bench = approved_in_place(false);
    assert_eq!(bench.run(seconds(30)), None);
    bench.gate.vouched_for(&[id(0)]);
    assert_eq!(bench.run(seconds(0)), released(&[1]));
    assert!(bench.gate.was_overridden());
}

#[test]
fn a_share_of_failures_is_rounded_down() {
    let mut bench = Bench::new(continuing("33%"), 3, 1);
    bench.entries.clear();
    assert!(cause(bench.run(seconds(90))).ends_with("--max-failures allows only 0"));
}

#[test]
fn a_hook_that_began_before_a_relapse_does_not_count() {
    let mut bench = Bench::new(Policy { before_release: BeforeRelease::Given, ..Policy::default() }, 1, 1);
    assert_eq!(bench.run(SOAK), None);
    let asked = bench.now;
    bench.snapshot.instances[0].incarnation += 1;
    bench.run(SOAK);
    bench.gate.hook_ended(&[id(0)], asked, &Ok(()));
    assert_eq!(bench.run(seconds(200)), None, "and no deadline runs before a refusal");
    bench.gate.hook_ended(&[id(0)], bench.now, &Ok(()));
    assert_eq!(bench.run(seconds(0)), released(&[0]));
}

#[test]
fn a_gate_that_stands_by_does_nothing_and_earns_nothing() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.run(seconds(9));
    bench.standby = Some(Blind("no lock".into()));
    assert_eq!(bench.run(seconds(20)), None);
    bench.snapshot.instances[0].run = Run::Crashed("exit 1".into());
    assert_eq!(bench.run(seconds(1)), None);
    (bench.snapshot.instances[0].run, bench.standby) = (Run::Running, None);
    assert_eq!((bench.run(seconds(20)), bench.now), (released(&[0]), seconds(30) + SOAK));
}

#[test]
fn a_successor_tells_a_gatekeepers_approvals_from_a_persons() {
    for (recorded, expected) in [(vec![id(0)], None), (vec![], released(&[1]))] {
        let mut bench = Bench::new(Policy::default(), 2, 2);
        let memory = Memory::default().before(&Action::Release(recorded));
        bench.gate = Gate::new(Policy::default(), Some(memory), Moment::ZERO);
        bench.snapshot.instances[0].verdict = Some(Verdict::Healthy);
        bench.entries.remove(0);
        assert_eq!(bench.run(seconds(30)), expected);
    }
}

#[test]
fn a_successor_ends_a_promotions_pause_unless_a_person_has_paused_since() {
    for (person, expected) in [(None, Some(Action::Resume)), (Some("by ana"), None)] {
        let mut bench = Bench::new(Policy::default(), 2, 1);
        let memory = Memory::default().before(&Action::Release(vec![id(0)])).before(&Action::Promote);
        bench.gate = Gate::new(Policy::default(), Some(memory), Moment::ZERO);
        person.inspect(|who| bench.gate.paused_by(who.to_string()));
        (bench.snapshot.phase, bench.snapshot.instances[0].verdict) = (Phase::Paused, Some(Verdict::Healthy));
        assert_eq!(bench.run(seconds(30)), expected);
    }
}

#[test]
fn a_pause_that_we_have_ended_asks_nothing_of_a_person_while_the_watch_catches_up() {
    let mut bench = Bench::new(Policy::default(), 2, 1);
    bench.snapshot.phase = Phase::Paused;
    bench.gate.applied(&Action::Resume);
    assert_eq!((bench.run(seconds(1)), bench.gate.view().hold()), (None, None));
    assert_eq!((bench.run(seconds(2)), bench.gate.view().hold()), (None, Some("paused")));
}

#[test]
fn a_raised_healthy_deadline_is_not_cut_short_by_the_jobs_progress_deadline() {
    let mut bench = Bench::new(Policy { healthy_deadline: Some(seconds(300)), ..Policy::default() }, 1, 1);
    bench.entries.clear();
    assert!(cause(bench.run(seconds(900))).contains("healthy deadline of 5m"));
}

#[test]
fn an_ignored_name_may_hold_a_comma() {
    let names = Names("disk, up,fast".into());
    assert_eq!(
        ["disk", "up, fast", "disk,fast", "is", ""].map(|name| names.contains(name)),
        [true, true, false, false, false]
    );
}

#[test]
fn only_the_last_release_waits_for_the_bake() {
    let mut bench = Bench::new(Policy { bake: seconds(30), ..Policy::default() }, 2, 1);
    bench.advance(&[0], &[1]);
    assert_eq!((bench.run(seconds(60)), bench.now), (released(&[1]), 2 * SOAK + seconds(30)));
    assert_eq!(bench.gate.ready_at(&[id(0), id(1)]), Some(2 * SOAK));

    let mut two_groups = Bench::new(Policy { bake: seconds(30), ..Policy::default() }, 1, 1);
    two_groups.snapshot.groups.push(Group { name: "h".into(), ..two_groups.snapshot.groups[0].clone() });
    assert_eq!(two_groups.run(SOAK), released(&[0]));
}

#[test]
fn a_successor_does_not_wait_for_an_instance_that_was_waived() {
    let mut bench = Bench::new(continuing("1"), 2, 2);
    let memory = Memory { waived: [id(0)].into(), ..Memory::default() }.before(&Action::Release(vec![id(0)]));
    bench.gate = Gate::new(continuing("1"), Some(memory), Moment::ZERO);
    bench.snapshot.instances[0].verdict = Some(Verdict::Healthy);
    bench.entries.remove(0);
    assert_eq!(bench.run(SOAK), released(&[1]));
}

#[test]
fn a_gate_that_stands_by_still_says_that_an_instance_is_not_running() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.standby = Some(Blind("no lock".into()));
    bench.snapshot.instances[0].run = Run::Starting("pulling its image".into());
    bench.run(seconds(1));
    assert!(matches!(bench.shown(0).reason, Some(Reason::NotRunning(_))));
}
