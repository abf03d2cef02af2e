//! Corners of the rule that a real cluster cannot be steered into on cue.

use std::sync::Arc;

use super::bench::*;
use crate::{gate::*, model::*};

fn single() -> Bench {
    Bench::new(Policy::default(), 1, 1)
}

#[test]
fn new_output_alone_does_not_restart_the_soak() {
    let mut bench = single();
    bench.run(seconds(5));
    let check = &mut bench.entries[0].checks[0];
    (check.modify_index, check.output) = (9, "took 3 ms".into());
    assert_eq!((bench.run(seconds(60)), bench.now), (released(&[0]), SOAK));
}

#[test]
fn new_output_after_a_gap_restarts_the_soak() {
    let mut bench = single();
    bench.run(seconds(5));
    let check = &mut bench.entries[0].checks[0];
    (check.modify_index, check.output, check.follows_gap) = (9, "took 3 ms".into(), true);
    assert_eq!((bench.run(seconds(60)), bench.now), (released(&[0]), seconds(5) + SOAK));
}

#[test]
fn a_change_that_only_the_fresh_read_shows_blocks_the_release() {
    let mut bench = single();
    bench.run(SOAK - seconds(1));
    let watched = bench.seen();
    let check = &mut bench.entries[0].checks[0];
    (check.modify_index, check.output) = (9, "back again".into());
    assert_eq!(
        bench.gate.confirm(&released(&[0]).unwrap(), &watched, &bench.seen(), (SOAK, SOAK)),
        Confirmation::Contradicted
    );
}

/// Steps until a release is due, and confirms it with a read that takes `time`.
fn confirm_slowly(bench: &mut Bench, time: Moment) -> Confirmation {
    let seen = bench.seen();
    let intent = loop {
        match bench.gate.step(&seen, bench.now).intent {
            Some(intent) => break intent,
            None => bench.now += seconds(1),
        }
    };
    let asked = bench.now;
    while bench.now < asked + time {
        bench.now += seconds(1);
        bench.gate.step(&seen, bench.now);
    }
    bench.gate.confirm(&intent, &seen, &seen, (asked, bench.now))
}

#[test]
fn a_confirming_read_that_stalls_starts_the_soak_again() {
    let mut bench = single();
    assert_eq!(confirm_slowly(&mut bench, seconds(5)), Confirmation::Contradicted);
    assert_eq!(bench.gate.take_notices(), [Notice::Stalled(seconds(5))]);
    assert_eq!((bench.run(seconds(60)), bench.now), (released(&[0]), SOAK + seconds(5) + SOAK));
}

#[test]
fn a_cluster_that_is_always_slow_still_advances() {
    let (mut bench, release) = (single(), || Confirmation::Act(released(&[0]).unwrap()));
    assert_eq!(confirm_slowly(&mut bench, seconds(5)), Confirmation::Contradicted);
    assert_eq!(confirm_slowly(&mut bench, seconds(5)), release());
    assert_eq!(confirm_slowly(&mut single(), seconds(1)), release());
}

#[test]
fn a_read_that_began_before_the_soak_ended_confirms_nothing() {
    let mut bench = single();
    bench.run(SOAK - seconds(1));
    let seen = bench.seen();
    assert_eq!(
        bench.gate.confirm(&released(&[0]).unwrap(), &seen, &seen, (bench.now, SOAK)),
        Confirmation::Withdrawn
    );
}

#[test]
fn the_deadline_stands_still_while_blind_and_gives_back_a_lost_soak() {
    let mut bench = single();
    let good = std::mem::take(&mut bench.entries);
    bench.run(seconds(45));
    bench.entries = good;
    bench.run(seconds(9));
    bench.sees_catalog = false;
    assert_eq!(bench.run(seconds(90)), None);
    bench.sees_catalog = true;
    assert_eq!(bench.run(seconds(60)), released(&[0]));
}

#[test]
fn a_ready_instance_is_not_blamed_for_its_slow_neighbour() {
    let mut bench = Bench::new(Policy::default(), 2, 2);
    bench.entries.pop();
    let Some(Action::Fail(failure)) = bench.run(seconds(90)) else { panic!() };
    assert_eq!((failure.instances, bench.now), (vec![id(1)], seconds(60)));
}

#[test]
fn a_crash_is_acted_on_while_the_catalog_is_unseen() {
    let mut bench = single();
    bench.sees_catalog = false;
    bench.snapshot.instances[0].run = Run::Crashed("exit 1".into());
    assert_eq!(cause(bench.run(seconds(1))), "i0 crashed: exit 1");
}

#[test]
fn one_entry_does_not_satisfy_two_services_of_unknown_name() {
    let mut bench = single();
    let mut service = bench.snapshot.instances[0].services[0].clone();
    (service.marks, service.name) =
        (vec![Mark::id(Pattern::from("i0").then(Pattern::unknown()))], Pattern::unknown());
    bench.snapshot.instances[0].services = [service.clone(), service].into();
    assert_eq!(bench.run(seconds(20)), None);
    bench.entries.push(Entry { id: "i0-b".into(), ..entry(0) });
    assert_eq!(bench.run(seconds(20)), released(&[0]));
}

#[test]
fn an_unexpected_critical_check_blocks_and_maintenance_always_does() {
    let mut bench = Bench::new(Policy { allow_warning: true, ..Policy::default() }, 1, 1);
    Arc::make_mut(&mut bench.snapshot.instances[0].services)[0].checks[0] = ExpectedCheck {
        name: Pattern::unknown(),
        tolerance: Tolerance::Anything,
        ..ExpectedCheck::default()
    };
    bench.entries[0].checks.push(Check { maintenance: true, ..Check::default() });
    assert_eq!(bench.run(seconds(20)), None);

    let mut bench = single();
    bench.entries[0].checks.push(Check { name: "added by hand".into(), ..Check::default() });
    assert!(cause(bench.run(seconds(90))).contains("\"added by hand\""));
}

#[test]
fn an_instance_that_someone_else_approved_is_exempt_only_if_a_record_rules_out_a_gatekeeper() {
    for (recalled, expected) in [(None, None), (Some(Memory::default()), released(&[1]))] {
        let mut bench = Bench::new(Policy::default(), 2, 1);
        bench.gate = Gate::new(Policy::default(), recalled, Moment::ZERO);
        bench.entries.remove(0);
        bench.run(seconds(1));
        bench.snapshot.instances[0].verdict = Some(Verdict::Healthy);
        bench.snapshot.instances.push(instance(1));
        assert_eq!(bench.run(seconds(20)), expected);
        assert_eq!(bench.gate.take_notices(), [Notice::ApprovedElsewhere(id(0))]);
    }
}

#[test]
fn whoever_takes_over_soaks_the_approved_instances_again() {
    let mut bench = Bench::new(Policy::default(), 2, 2);
    bench.snapshot.instances[0].verdict = Some(Verdict::Healthy);
    let first = bench.entries.remove(0);
    assert_eq!(bench.run(seconds(30)), None);
    bench.entries.push(first);
    assert_eq!((bench.run(seconds(30)), bench.now), (released(&[1]), seconds(30) + SOAK));
}

#[test]
fn a_rollout_that_the_platform_calls_done_still_waits_for_an_unproven_instance() {
    let mut bench = single();
    bench.snapshot.phase = Phase::Succeeded;
    bench.entries.clear();
    assert!(cause(bench.run(seconds(90))).contains("is not in the catalog"));
}

#[test]
fn a_group_that_starts_nothing_more_misses_the_progress_deadline() {
    let mut bench = Bench::new(Policy::default(), 2, 1);
    bench.run(SOAK);
    assert_eq!(cause(bench.run(seconds(200))), "group \"g\" made no progress for 1m40s");
    assert_eq!(bench.now, SOAK + seconds(100));
}

#[test]
fn a_bake_longer_than_the_deadlines_fails_nothing() {
    let mut bench = Bench::new(Policy { bake: seconds(500), ..Policy::default() }, 1, 1);
    assert_eq!((bench.run(seconds(900)), bench.now), (released(&[0]), SOAK + seconds(500)));
}

#[test]
fn a_canary_that_is_briefly_critical_on_promotion_delays_the_next_batch() {
    let mut bench = Bench::new(Policy { promote: Some(Promote::Auto), ..Policy::default() }, 2, 1);
    (bench.snapshot.groups[0].canaries, bench.snapshot.instances[0].canary) = (1, true);
    assert_eq!(bench.run(SOAK), released(&[0]));
    assert_eq!(bench.run(SOAK), Some(Action::Promote));
    bench.snapshot.phase = Phase::Paused;
    (bench.snapshot.groups[0].promoted, bench.snapshot.instances[0].canary) = (true, false);
    assert_eq!(bench.run(seconds(2)), None);
    bench.entries[0].checks[0].status = CheckStatus::Critical;
    assert_eq!(bench.run(seconds(20)), None);
    bench.entries[0].checks[0].status = CheckStatus::Passing;
    assert_eq!((bench.run(seconds(20)), bench.now), (Some(Action::Resume), SOAK + seconds(22) + SOAK));
}

#[test]
fn a_check_whose_output_has_not_synced_points_at_the_agent() {
    let mut bench = single();
    bench.entries[0].checks[0].status = CheckStatus::Critical;
    bench.run(seconds(6));
    assert!(bench.gate.view().instances[0].hint.as_ref().unwrap().contains("/v1/agent/checks"));
}
