//! What holds a release or a promotion, and what does not.

use super::bench::*;
use crate::{gate::Confirmation, model::*};

fn stopped() -> Run {
    Run::Stopped("its node was drained".into())
}

fn with_approved_canary(policy: Policy) -> Bench {
    let mut bench = Bench::new(policy, 2, 1);
    bench.snapshot.groups[0].canaries = 1;
    bench.advance(&[0], &[]);
    bench
}

fn promoting(promote: Promote) -> Policy {
    Policy { promote: Some(promote), ..Policy::default() }
}

#[test]
fn of_two_groups_that_finish_together_one_waits_for_the_bake() {
    let mut bench = Bench::new(Policy { bake: seconds(5), ..Policy::default() }, 1, 1);
    bench.snapshot.groups.push(Group { name: "h".into(), ..bench.snapshot.groups[0].clone() });
    bench.snapshot.instances.push(Instance { group: "h".into(), ..instance(1) });
    bench.entries.push(entry(1));
    bench.advance(&[0], &[]);
    assert_eq!((bench.run(SOAK), bench.now), (released(&[1]), SOAK + seconds(5)));
}

#[test]
fn the_bake_does_not_wait_for_an_instance_that_a_person_approved_or_that_was_stopped() {
    let mut bench =
        Bench::recalling(Memory::default(), Policy { bake: seconds(5), ..Policy::default() }, 2, 3);
    bench.approve(1);
    (bench.entries, bench.snapshot.instances[2].run) = (vec![entry(0)], stopped());
    assert_eq!((bench.run(seconds(30)), bench.now), (released(&[0]), SOAK + seconds(5)));
}

#[test]
fn a_replacement_that_a_person_approved_fills_a_vacancy_without_being_ready() {
    let mut bench = Bench::recalling(Memory::default(), Policy::default(), 3, 1);
    bench.advance(&[0], &[1, 9]);
    (bench.snapshot.instances[0].run, bench.snapshot.instances[2].slot) = (stopped(), "0".into());
    bench.approve(2);
    assert_eq!(bench.run(SOAK), released(&[1]));
}

#[test]
fn a_replacement_that_is_waived_is_not_held_by_the_vacancy_that_it_fills() {
    let mut bench = Bench::new(continuing("1"), 2, 1);
    bench.advance(&[0], &[9]);
    (bench.snapshot.instances[0].run, bench.snapshot.instances[1].slot) = (stopped(), "0".into());
    assert!(matches!(bench.run(seconds(60)), Some(Action::Waive(_))));
    assert_eq!(bench.run(seconds(0)), released(&[9]));
}

#[test]
fn a_manual_promotion_does_not_end_a_gatekeeper_that_stays() {
    for (stays, expected) in [(false, Some(Action::End(Ending::AwaitingPromotion))), (true, None)] {
        assert_eq!(with_approved_canary(Policy { stays, ..promoting(Promote::Manual) }).run(SOAK), expected);
    }
}

#[test]
fn a_canary_that_relapses_before_an_automatic_promotion_has_a_deadline() {
    let mut bench = with_approved_canary(promoting(Promote::Auto));
    bench.entries.clear();
    assert!(cause(bench.run(seconds(60))).starts_with("i0 was approved, then bad for 1m"));
}

#[test]
fn a_pause_that_a_person_orders_while_a_promotion_is_on_its_way_is_theirs_to_end() {
    let mut bench = with_approved_canary(promoting(Promote::Auto));
    let seen = bench.seen();
    assert_eq!(
        bench.gate.confirm(&Action::Promote, &seen, &seen, (SOAK, SOAK)),
        Confirmation::Act(Action::Promote)
    );
    bench.gate.paused_by("by ana".into());
    bench.gate.applied(&Action::Promote);
    (bench.snapshot.phase, bench.snapshot.groups[0].promoted) = (Phase::Paused, true);
    assert_eq!((bench.run(seconds(30)), bench.hold()), (None, Some(Hold::Paused(Some("by ana".into())))));
}

#[test]
fn a_promotions_pause_waits_only_for_the_places_that_a_gatekeeper_approved() {
    let memory = Memory::default().before(&Action::Release(vec![id(0), id(1)])).before(&Action::Promote);
    let mut bench = Bench::recalling(memory, Policy::default(), 4, 4);
    (0..3).for_each(|number| bench.approve(number));
    (bench.snapshot.phase, bench.entries) = (Phase::Paused, vec![entry(0)]);
    let instances = &mut bench.snapshot.instances;
    (instances[1].run, instances[2].slot, instances[3].run) = (stopped(), "1".into(), stopped());
    assert_eq!((bench.run(seconds(30)), bench.now), (Some(Action::Resume), SOAK));
}

#[test]
fn a_group_that_makes_no_progress_names_what_holds_its_instance() {
    let mut bench = Bench::new(Policy { progress_deadline: Some(seconds(30)), ..Policy::default() }, 1, 1);
    bench.entries.clear();
    assert_eq!(
        cause(bench.run(seconds(30))),
        "group \"g\" made no progress for 30s: \"web\" is not in the catalog"
    );
}

#[test]
fn a_watcher_counts_an_instance_that_was_stopped_as_missing() {
    let mut bench = Bench::new(Policy { watch_only: true, ..Policy::default() }, 1, 1);
    bench.snapshot.instances[0].run = stopped();
    assert_eq!(cause(bench.run(seconds(100))), "group \"g\" made no progress for 1m40s");
}
