//! Whose an approval is, and what follows from that.

use super::bench::*;
use crate::{gate::Confirmation, model::*};

fn having_released(numbers: &[usize]) -> Memory {
    Memory { released: numbers.iter().copied().map(id).collect(), ..Memory::default() }
}

#[test]
fn an_approval_that_a_predecessor_set_out_to_give_is_no_persons_when_it_arrives() {
    let mut bench = Bench::recalling(having_released(&[0]), Policy::default(), 3, 2);
    bench.run(seconds(1));
    (0..2).for_each(|number| bench.approve(number));
    bench.run(seconds(1));
    assert_eq!([0, 1].map(|number| bench.shown(number).by_hand), [false, true]);
}

#[test]
fn an_approval_that_may_predate_the_record_is_a_persons_if_the_instance_was_seen_not_to_be_good() {
    let mut bench =
        Bench::recalling(Memory { is_partial: true, ..Memory::default() }, Policy::default(), 3, 2);
    bench.sees_catalog = false;
    bench.run(seconds(1));
    (bench.entries, bench.sees_catalog) = (vec![entry(0)], true);
    bench.run(seconds(1));
    (0..2).for_each(|number| bench.approve(number));
    bench.run(seconds(1));
    assert_eq!([0, 1].map(|number| bench.shown(number).by_hand), [false, true]);
}

#[test]
fn a_person_answers_only_for_the_instances_that_they_name() {
    let mut bench = Bench::recalling(having_released(&[0, 1]), Policy::default(), 2, 2);
    bench.gate.vouched_for(&[id(0)]);
    assert_eq!(bench.gate.memory(), &having_released(&[1]));
}

#[test]
fn a_person_answers_for_an_instance_whichever_of_their_record_and_our_release_comes_first() {
    for heard_at in ["before the release", "before its reply", "after its reply"] {
        let mut bench = Bench::recalling(Memory::default(), Policy::default(), 2, 1);
        let hear = |bench: &mut Bench, now| (now == heard_at).then(|| bench.gate.vouched_for(&[id(0)]));
        assert_eq!(bench.run(SOAK - seconds(1)), None);
        hear(&mut bench, "before the release");
        let (release, seen) = (released(&[0]).unwrap(), bench.seen());
        bench.now = SOAK;
        assert_eq!(
            bench.gate.confirm(&release, &seen, &seen, (SOAK, SOAK)),
            Confirmation::Act(release.clone())
        );
        hear(&mut bench, "before its reply");
        bench.gate.applied(&release);
        hear(&mut bench, "after its reply");
        bench.approve(0);
        bench.snapshot.instances.push(instance(1));
        bench.entries.remove(0);
        assert_eq!((bench.run(SOAK), bench.shown(0).by_hand), (released(&[1]), true), "{heard_at}");
    }
}

#[test]
fn an_instance_whose_approval_was_taken_off_the_record_must_stay_good() {
    let mut bench = Bench::recalling(Memory::default(), Policy::default(), 2, 1);
    bench.gate.vouched_for(&[id(0)]);
    bench.gate.keep_vouched(|_| false);
    bench.advance(&[0], &[1]);
    bench.entries.remove(0);
    assert_eq!((bench.run(SOAK), bench.hold()), (None, Some(Hold::Earlier(id(0)))));
}

#[test]
fn the_crash_of_an_instance_that_a_person_approved_is_shown_and_fails_nothing() {
    let mut bench = Bench::recalling(Memory::default(), Policy::default(), 2, 2);
    bench.approve(0);
    bench.snapshot.instances[0].run = Run::Crashed("exit 1".into());
    assert_eq!((bench.run(SOAK), bench.shown(0).state), (released(&[1]), InstanceState::Failed));
}

#[test]
fn an_instance_that_was_marked_unhealthy_is_not_released_by_its_waiver() {
    let mut bench = Bench::new(continuing("1"), 1, 1);
    bench.snapshot.instances[0].verdict = Some(Verdict::Unhealthy);
    assert!(matches!(bench.run(seconds(0)), Some(Action::Waive(_))));
    assert_eq!(bench.run(seconds(30)), None);
}

#[test]
fn an_approved_instance_that_has_recovered_has_its_whole_deadline_again() {
    let mut bench = Bench::new(Policy { progress_deadline: Some(seconds(0)), ..Policy::default() }, 2, 1);
    bench.advance(&[0], &[]);
    for _ in 0..2 {
        bench.entries.clear();
        assert_eq!(bench.run(seconds(40)), None);
        bench.entries.push(entry(0));
        assert_eq!(bench.run(SOAK), None);
    }
}
