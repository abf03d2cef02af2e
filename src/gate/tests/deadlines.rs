//! When a rollout fails, and what it then says.

use super::bench::*;
use crate::{gate::Gate, model::*};

fn stop(bench: &mut Bench, number: usize) {
    bench.snapshot.instances[number].run = Run::Stopped("its node was drained".into());
}

fn replacement(number: usize, of: usize) -> Instance {
    Instance { slot: of.to_string(), ..instance(number) }
}

#[test]
fn an_approved_instance_that_ends_holds_the_next_batch_and_then_fails_the_rollout() {
    let mut bench = Bench::new(Policy::default(), 3, 1);
    bench.advance(&[0], &[1]);
    bench.run(seconds(0));
    stop(&mut bench, 0);
    assert_eq!((bench.run(seconds(30)), bench.hold()), (None, Some(Hold::Vacancy(id(0)))));
    assert_eq!(
        cause(bench.run(seconds(90))),
        "i0 was approved, ended and was not replaced in 1m: its node was drained"
    );
    assert_eq!(bench.now, SOAK + seconds(60));
}

#[test]
fn a_vacancy_ends_once_its_replacement_is_ready() {
    let mut bench = Bench::new(Policy { advance: Advance::Instance, ..Policy::default() }, 3, 1);
    bench.advance(&[0], &[1]);
    bench.run(seconds(0));
    stop(&mut bench, 0);
    bench.run(seconds(55));
    bench.snapshot.instances.push(replacement(2, 0));
    assert_eq!((bench.run(seconds(30)), bench.now), (released(&[1, 2]), SOAK + seconds(55) + SOAK));
}

#[test]
fn a_promotions_pause_lasts_while_a_canary_is_missing() {
    let mut bench = Bench::new(Policy::default(), 2, 1);
    let memory = Memory::default().before(&Action::Release(vec![id(0)])).before(&Action::Promote);
    bench.gate = Gate::new(Policy::default(), Some(memory), Moment::ZERO);
    (bench.snapshot.phase, bench.snapshot.instances[0].verdict) = (Phase::Paused, Some(Verdict::Healthy));
    stop(&mut bench, 0);
    assert_eq!((bench.run(seconds(30)), bench.hold()), (None, Some(Hold::Promoted)));
}

#[test]
fn a_crash_whose_replacement_is_approved_has_been_dealt_with() {
    for verdict in [None, Some(Verdict::Healthy)] {
        let mut bench = Bench::new(Policy::default(), 2, 1);
        bench.snapshot.instances[0].run = Run::Crashed("exit 1".into());
        bench.snapshot.instances.push(Instance { verdict, ..replacement(1, 0) });
        assert_eq!(bench.run(seconds(1)).is_none(), verdict.is_some());
    }
}

#[test]
fn an_instance_that_was_stopped_before_its_verdict_is_not_at_fault() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.snapshot.instances[0].verdict = Some(Verdict::Unhealthy);
    stop(&mut bench, 0);
    assert_eq!(cause(bench.run(seconds(200))), "group \"g\" made no progress for 1m40s");
}

#[test]
fn an_instance_that_the_platform_marks_unhealthy_fails_with_what_the_catalog_shows() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.snapshot.instances[0].verdict = Some(Verdict::Unhealthy);
    bench.entries.clear();
    let cause = cause(bench.run(seconds(1)));
    assert!(cause.contains("it was marked unhealthy; ") && cause.contains("catalog"), "{cause}");
}

#[test]
fn each_release_gives_the_group_a_new_progress_deadline() {
    let mut bench = Bench::new(Policy::default(), 3, 1);
    bench.advance(&[0], &[]);
    bench.run(seconds(80));
    bench.snapshot.instances.push(instance(1));
    bench.advance(&[1], &[]);
    assert_eq!(bench.run(seconds(99)), None);
}

#[test]
fn a_progress_deadline_of_zero_is_none_and_leaves_ten_minutes_to_be_blind() {
    let mut bench = Bench::new(Policy::default(), 2, 1);
    bench.snapshot.groups[0].timing.progress_deadline = seconds(0);
    bench.advance(&[0], &[]);
    assert_eq!(bench.run(seconds(700)), None);
    bench.sees_platform = false;
    assert_eq!(bench.run(seconds(599)), None);
    assert_eq!(bench.gate.patience(), seconds(600));
}

#[test]
fn a_platform_that_never_ends_a_finished_rollout_misses_the_progress_deadline() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.advance(&[0], &[]);
    assert!(cause(bench.run(seconds(200))).contains("made no progress"));
}

#[test]
fn a_group_that_is_done_has_no_deadline_while_another_goes_on() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    let timing = Timing { progress_deadline: seconds(300), ..bench.snapshot.groups[0].timing };
    bench.snapshot.groups.push(Group { name: "h".into(), desired: 1, timing, ..Group::default() });
    bench.advance(&[0], &[]);
    assert_eq!(cause(bench.run(seconds(400))), "group \"h\" made no progress for 5m");
}

#[test]
fn min_available_holds_a_release_until_the_progress_deadline() {
    let policy = |least: &str| Policy { min_available: least.parse().ok(), ..Policy::default() };
    let bench = |least: &str| {
        let mut bench = Bench::new(policy(least), 4, 2);
        bench.snapshot.old = vec![instance(2), instance(3)];
        bench
    };
    assert_eq!(bench("2").run(SOAK), released(&[0, 1]));
    let mut held = bench("3");
    assert_eq!((held.run(SOAK), held.hold()), (None, Some(Hold::MinAvailable { floor: 3, serving: 4 })));
    assert!(cause(held.run(seconds(200))).contains("made no progress for 1m40s: "));

    let mut one_by_one = bench("3");
    one_by_one.gate = Gate::new(Policy { advance: Advance::Instance, ..policy("2") }, None, Moment::ZERO);
    one_by_one.entries.remove(1);
    assert_eq!(one_by_one.run(SOAK), released(&[0]), "only one old instance follows it");
}

#[test]
fn min_available_lets_an_instance_go_that_serves_nobody() {
    let policy = Policy { min_available: "3".parse().ok(), ..Policy::default() };
    let mut bench = Bench::new(policy, 4, 0);
    bench.snapshot.groups[0].batch_size = 1;
    bench.snapshot.old = (0..4).map(|number| Instance { is_due: true, ..instance(number) }).collect();
    bench.entries[2].checks[0].status = CheckStatus::Critical;
    let Some(Action::Start(started)) = bench.run(SOAK) else { panic!("{:?}", bench.hold()) };
    assert_eq!(Vec::from_iter(started.into_keys()), [id(2)]);
}

#[test]
fn min_available_counts_what_a_promotion_stops() {
    for (least, expected) in [("3", Some(Action::Promote)), ("4", None)] {
        let policy =
            Policy { min_available: least.parse().ok(), promote: Some(Promote::Auto), ..Policy::default() };
        let mut bench = Bench::new(policy, 4, 1);
        (bench.snapshot.groups[0].canaries, bench.snapshot.old) = (1, (1..5).map(instance).collect());
        bench.entries.push(entry(4));
        bench.advance(&[0], &[]);
        assert_eq!(bench.run(SOAK), expected);
    }
}

#[test]
fn a_canary_has_no_deadline_while_it_waits_for_a_person() {
    let mut bench = Bench::new(Policy::default(), 2, 1);
    bench.snapshot.groups[0].canaries = 1;
    bench.advance(&[0], &[]);
    bench.entries.clear();
    assert_eq!((bench.run(seconds(200)), bench.hold()), (None, Some(Hold::AwaitingPromotion)));
}

#[test]
fn the_time_without_a_place_starts_again_once_there_was_one() {
    let mut bench = Bench::new(Policy { progress_deadline: Some(seconds(900)), ..Policy::default() }, 1, 0);
    for why in [Some("full"), None, Some("full")] {
        bench.snapshot.groups[0].unplaced = why.map(String::from);
        assert_eq!(bench.run(seconds(59)), None);
    }
    assert_eq!(cause(bench.run(seconds(1))), "group \"g\" could not be placed: full");
}

#[test]
fn a_watcher_has_a_progress_deadline_only_while_instances_are_missing() {
    for (started, fails) in [(2, false), (1, true)] {
        let mut bench = Bench::new(Policy { watch_only: true, ..Policy::default() }, 2, started);
        assert_eq!(bench.run(seconds(200)).is_some(), fails);
    }
}

#[test]
fn a_failure_names_what_was_last_wrong_and_the_last_restart() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.snapshot.instances[0].last_restart = Some("it ran out of memory".into());
    let good = std::mem::take(&mut bench.entries);
    bench.run(seconds(55));
    bench.entries = good;
    let cause = cause(bench.run(seconds(9)));
    assert!(
        cause.contains("its soak had not ended; before that, ") && cause.ends_with("; it ran out of memory"),
        "{cause}"
    );
}

#[test]
fn a_restart_is_named_once() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.snapshot.instances[0].last_restart = Some("it ran out of memory".into());
    let action = (0..20).find_map(|_| {
        bench.snapshot.instances[0].incarnation += 1;
        bench.run(seconds(5))
    });
    assert_eq!(cause(action).matches("it ran out of memory").count(), 1);
}

#[test]
fn retries_are_counted_for_each_instance_and_a_crash_is_not_retried() {
    let mut bench = Bench::new(Policy { retries: 2, ..Policy::default() }, 1, 1);
    bench.entries.clear();
    for minutes in [1, 2] {
        assert!(matches!(bench.run(seconds(90)), Some(Action::Restart(_))));
        assert_eq!(bench.now, seconds(60 * minutes));
    }
    assert!(cause(bench.run(seconds(90))).contains("healthy deadline"));

    let edits: [fn(&mut Instance); 2] =
        [|i| i.run = Run::Crashed("exit 1".into()), |i| i.verdict = Some(Verdict::Unhealthy)];
    for edit in edits {
        let mut bench = Bench::new(Policy { retries: 2, ..Policy::default() }, 1, 1);
        edit(&mut bench.snapshot.instances[0]);
        assert!(matches!(bench.run(seconds(1)), Some(Action::Fail(_))));
    }
}

#[test]
fn the_time_without_a_place_stands_still_in_a_pause() {
    let mut bench = Bench::new(Policy::default(), 1, 0);
    (bench.snapshot.groups[0].unplaced, bench.snapshot.phase) = (Some("full".into()), Phase::Paused);
    bench.run(seconds(200));
    bench.snapshot.phase = Phase::Running;
    assert_eq!(cause(bench.run(seconds(90))), "group \"g\" could not be placed: full");
    assert_eq!(bench.now, seconds(260));
}

#[test]
fn the_healthy_deadline_begins_once_the_instance_may_start() {
    let mut bench = Bench::new(Policy { progress_deadline: Some(seconds(900)), ..Policy::default() }, 1, 1);
    (bench.snapshot.instances[0].run, bench.snapshot.instances[0].is_queued) =
        (Run::Starting("later".into()), true);
    assert_eq!(bench.run(seconds(100)), None);
    bench.snapshot.instances[0].is_queued = false;
    assert!(cause(bench.run(seconds(100))).contains("healthy deadline"));
    assert_eq!(bench.now, seconds(160));
}

#[test]
fn a_failure_that_the_platform_would_have_outlasted_names_the_way_out() {
    let way_out = |policy: Policy, edit: fn(&mut Snapshot)| {
        let mut bench = Bench::new(policy, 1, 1);
        edit(&mut bench.snapshot);
        match bench.run(seconds(90)) {
            Some(Action::Fail(failure) | Action::End(Ending::Failed(failure))) => {
                failure.way_out.unwrap_or_default()
            }
            other => panic!("{other:?}"),
        }
    };
    fn crash(snapshot: &mut Snapshot) {
        (snapshot.instances[0].run, snapshot.instances[0].is_replaceable) =
            (Run::Crashed("exit 1".into()), true);
    }
    assert!(way_out(Policy::default(), crash).contains("--on-failure continue"));
    assert_eq!(way_out(Policy { on_failure: Some(OnFailure::Continue), ..Policy::default() }, crash), "");
    assert_eq!(way_out(Policy { watch_only: true, ..Policy::default() }, crash), "");
    assert_eq!(way_out(Policy::default(), |all| all.instances[0].run = Run::Crashed("exit 1".into())), "");
    let no_room =
        |all: &mut Snapshot| (all.instances, all.groups[0].unplaced) = (Vec::new(), Some("full".into()));
    assert!(way_out(Policy::default(), no_room).contains("--healthy-deadline"));
    assert!(way_out(Policy::default(), linger).ends_with("--ignore-task a,b"));
}

fn linger(snapshot: &mut Snapshot) {
    snapshot.instances[0].run = Run::Starting("task a has not finished".into());
    snapshot.instances[0].lingering_tasks = ["a".into(), "b".into()].into();
}

#[test]
fn an_instance_runs_if_every_task_that_lingers_is_ignored() {
    for (ignored, expected) in [("a", None), ("b,a", released(&[0]))] {
        let policy = Policy { ignored_tasks: Names(ignored.into()), ..Policy::default() };
        let mut bench = Bench::new(policy.clone(), 1, 1);
        linger(&mut bench.snapshot);
        assert_eq!(bench.run(SOAK), expected);
        assert_eq!(bench.shown(0).hint.is_some(), expected.is_none());
        assert!(!bench.seen().relies_on(&policy), "the job can be handed back");
    }
}
