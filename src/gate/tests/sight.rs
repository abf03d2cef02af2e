//! What counts as having seen an instance be good.

use std::time::Duration;

use super::bench::*;
use crate::{
    gate::{Confirmation, HINT_AFTER, Pulse, rule::Step},
    model::*,
};

const LONGEST_SILENCE: Duration = Duration::from_millis(1500);
const TOO_LONG: Duration = Duration::from_millis(1501);

/// Its release is due, and has not been confirmed.
fn ready() -> Bench {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.run(SOAK - seconds(1));
    assert_eq!(bench.gate.step(&bench.seen(), SOAK).intent, released(&[0]));
    bench
}

#[test]
fn a_silence_of_more_than_a_second_and_a_half_starts_the_soak_again() {
    for (silence, released_at) in [(LONGEST_SILENCE, SOAK), (TOO_LONG, TOO_LONG + SOAK)] {
        let mut bench = Bench::new(Policy::default(), 1, 1);
        bench.run(seconds(0));
        bench.now = silence;
        bench.gate.skip_frozen(Pulse::since(Moment::ZERO).frozen_until(silence), silence);
        assert_eq!((bench.run(seconds(30)), bench.now), (released(&[0]), released_at));
    }
}

#[test]
fn a_gate_sleeps_until_something_is_due() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.entries.clear();
    let (seen, mut wakes) = (bench.seen(), vec![Moment::ZERO]);
    while let Step { intent: None, wake, .. } = bench.gate.step(&seen, wakes[wakes.len() - 1]) {
        wakes.push(wake);
    }
    assert_eq!(wakes, [Moment::ZERO, HINT_AFTER, seconds(60)]);
}

#[test]
fn a_freeze_uses_up_no_deadline_but_the_sleep_before_it_does() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.entries.clear();
    bench.run(seconds(10));
    bench.now = seconds(1040);
    bench.gate.skip_frozen(seconds(1000), bench.now);
    assert!(cause(bench.run(seconds(60))).contains("missed its healthy deadline"));
    assert_eq!(bench.now, seconds(1060));
}

#[test]
fn a_pulse_counts_a_freeze_once_whether_a_rollout_or_the_beat_comes_first() {
    let mut pulse = Pulse::since(Moment::ZERO);
    assert!(!pulse.beat(Pulse::INTERVAL));
    let thaw = Pulse::INTERVAL + seconds(9);
    assert_eq!(pulse.frozen_until(thaw), seconds(9));
    assert!(pulse.beat(thaw) && !pulse.beat(thaw + Pulse::INTERVAL));
    assert_eq!(pulse.frozen_until(thaw + seconds(1)), seconds(9));
}

#[test]
fn a_confirming_read_of_a_second_and_a_half_is_not_slow_and_excuses_no_slower_one() {
    let (mut bench, release) = (ready(), Action::Release(vec![id(0)]));
    let (seen, answered) = (bench.seen(), SOAK + LONGEST_SILENCE);
    assert_eq!(
        bench.gate.confirm(&release, &seen, &seen, (SOAK, answered)),
        Confirmation::Act(release.clone())
    );
    bench.gate.confirm(&release, &seen, &seen, (answered, answered + TOO_LONG));
    assert_eq!(bench.gate.take_notices(), [Notice::Stalled(TOO_LONG)]);
}

#[test]
fn a_confirming_read_that_calls_for_another_action_confirms_neither() {
    let mut bench = ready();
    let watched = bench.seen();
    bench.snapshot.instances[0].run = Run::Crashed("exit 1".into());
    let confirmation =
        bench.gate.confirm(&Action::Release(vec![id(0)]), &watched, &bench.seen(), (SOAK, SOAK));
    assert_eq!(confirmation, Confirmation::Contradicted);
}

#[test]
fn no_part_of_a_soak_is_earned_while_standing_by() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.standby = Some(Blind("the lock is lost".into()));
    bench.run(seconds(5));
    bench.standby = None;
    assert_eq!((bench.run(seconds(30)), bench.now), (released(&[0]), seconds(5) + SOAK));
}

#[test]
fn new_output_explains_only_one_move_of_a_checks_index() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    for index in 1..=2 {
        bench.run(seconds(2));
        let check = &mut bench.entries[0].checks[0];
        (check.modify_index, check.output) = (index, "2 ms".into());
    }
    assert_eq!((bench.run(seconds(30)), bench.now), (released(&[0]), seconds(4) + SOAK));
}

#[test]
fn an_instance_that_waits_only_for_an_ignored_task_serves_and_soaks() {
    let mut bench = Bench::new(Policy { ignored_tasks: Names("tail".into()), ..Policy::default() }, 1, 1);
    let instance = &mut bench.snapshot.instances[0];
    (instance.run, instance.lingering_tasks) = (Run::Starting("tail runs".into()), ["tail".into()].into());
    bench.run(seconds(1));
    assert_eq!((bench.gate.view().groups[0].serving, bench.shown(0).state), (1, InstanceState::Soaking));
}

#[test]
fn a_flap_of_any_one_check_starts_the_soak_again() {
    for check in 0..2 {
        let mut bench = Bench::new(Policy::default(), 1, 1);
        bench.run(seconds(5));
        bench.entries[0].checks[check].modify_index = 1;
        assert_eq!((bench.run(seconds(30)), bench.now), (released(&[0]), seconds(5) + SOAK));
    }
}
