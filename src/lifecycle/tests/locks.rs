//! Taking the lock, keeping it, and what follows from each.

use super::*;
use crate::lifecycle::{
    LockWrite,
    case::{Claim, LockEvent, Locker},
    retry::Retry,
};

fn taking(claim: Claim) -> Locker {
    Locker::start(&holder("us"), claim, Duration::MAX, at(0), &mut Vec::new())
}

/// Its write has this result, and it is time to read again.
fn answer(locker: &mut Locker, result: Result<(), StoreError>) -> Option<LockEvent> {
    locker.written(result.map(|()| "s".into()), Moment::ZERO);
    locker.advance(at(500), true, &mut Vec::new()).0
}

fn refused(claim: Claim) -> Locker {
    let mut locker = taking(claim);
    answer(&mut locker, Err(StoreError::LockLost));
    locker
}

fn holding() -> Locker {
    let mut locker = taking(Claim::IfFree);
    answer(&mut locker, Ok(()));
    locker
}

fn see(locker: &mut Locker, lock: Option<Lock>, millis: u64) -> (Option<LockEvent>, Vec<Command>) {
    let mut commands = Vec::new();
    locker.saw(Ok(control(lock)));
    (locker.advance(at(millis), true, &mut commands).0, commands)
}

fn displaces(commands: &[Command]) -> bool {
    matches!(commands, [Command::Lock(LockWrite::Take { displacing: Some(1), .. })])
}

fn having_knocked(holder: &Holder) -> Locker {
    let mut locker = refused(Claim::OutwaitDead);
    see(&mut locker, lock_of(holder.clone()), 500);
    answer(&mut locker, Ok(()));
    locker
}

#[test]
fn delays_double_up_to_three_seconds_and_start_again_after_a_success() {
    let mut retry = Retry::default();
    let fail = |retry: &mut Retry| {
        retry.failed(Moment::ZERO);
        retry.not_before.as_millis()
    };
    assert_eq!([(); 7].map(|()| fail(&mut retry)), [100, 200, 400, 800, 1600, 3000, 3000]);
    retry.succeeded();
    assert_eq!((retry.not_before, fail(&mut retry)), (Moment::ZERO, 100));
}

#[test]
fn an_outage_ends_only_the_first_attempt_of_a_command_that_does_not_follow() {
    let outage = |mut locker| answer(&mut locker, Err(StoreError::silent()));
    assert!(matches!(outage(taking(Claim::Follow)), Some(LockEvent::Failed(_))));

    let (mut follower, mut former_holder) = (refused(Claim::Follow), holding());
    see(&mut follower, lock_of(holder("them")), 500);
    see(&mut follower, None, 500);
    see(&mut former_holder, None, 500);
    assert!(outage(follower).is_none());
    assert!(outage(former_holder).is_none());
}

#[test]
fn a_free_lock_that_cannot_be_taken_is_given_up() {
    assert!(
        matches!(see(&mut refused(Claim::IfFree), None, 35_000), (None, commands) if commands.len() == 1)
    );
    assert!(matches!(see(&mut refused(Claim::IfFree), None, 35_001).0, Some(LockEvent::Failed(_))));
}

#[test]
fn a_lock_that_is_ours_by_an_attempt_whose_reply_was_lost_is_taken_again() {
    let mut former_holder = holding();
    former_holder.doubt();
    former_holder.advance(at(500), true, &mut Vec::new());
    for mut locker in [refused(Claim::IfFree), former_holder] {
        assert!(displaces(&see(&mut locker, lock_of(holder("us")), 500).1));
    }
}

#[test]
fn a_holder_takes_its_lock_back_from_one_that_yields_unless_it_yields_too() {
    for (they_yield, we_yield, takes_back) in
        [(true, false, true), (true, true, false), (false, false, false)]
    {
        let mut locker = holding();
        locker.set_yields(we_yield);
        let (event, commands) =
            see(&mut locker, lock_of(Holder { yields: they_yield, ..holder("them") }), 500);
        assert_eq!(
            (displaces(&commands), matches!(event, Some(LockEvent::Lost(_)))),
            (takes_back, !takes_back)
        );
    }
}

#[test]
fn a_holder_has_a_second_to_answer_and_35_to_expire() {
    let mut locker = having_knocked(&holder("them"));
    let events =
        [1000, 1001, 35_000, 35_001].map(|millis| see(&mut locker, lock_of(holder("them")), millis).0);
    assert!(matches!(events, [None, Some(LockEvent::Outwaiting(..)), None, Some(LockEvent::Refused(_))]));
}

#[test]
fn a_lock_with_a_longer_ttl_is_waited_out_and_then_taken() {
    let slow = || lock_of(holder("them")).map(|lock| Lock { ttl: Duration::from_secs(60), ..lock });
    let mut locker = having_knocked(&holder("them"));
    assert!(matches!(see(&mut locker, slow(), 1001).0, Some(LockEvent::Outwaiting(..))));
    assert!(see(&mut locker, slow(), 119_000).0.is_none());
    assert!(matches!(see(&mut locker, None, 120_000).1[..], [Command::Lock(LockWrite::Take { .. })]));
    let alive = see(&mut having_knocked(&holder("them")), slow(), 135_001).0;
    assert!(matches!(alive, Some(LockEvent::Refused(_))));

    let mut bench = bench(Goal::Gate, &running())
        .locked_by(holder("them"))
        .with(|it| it.control = Ok(control(slow())))
        .start();
    bench.give(Input::Locked(Ok(String::new())), 400);
    assert!(bench.give(Input::Time, 1001).has_said("takes up to 2m"));
}

#[test]
fn only_force_goes_on_without_a_lock_that_cannot_be_had() {
    for error in [denied(), StoreError::Format("lock".into()), StoreError::silent()] {
        let refused = Some(Outcome::Unavailable);
        for (goal, outcome) in
            [(submit(|_| {}), refused), (Goal::Gate, refused), (adopt(), refused), (forced(), None)]
        {
            let bench = bench(goal, &running()).with(|it| it.taking = Err(error.clone())).start();
            // The forced job is not the version that was planned.
            assert_eq!(bench.outcome().filter(|it| *it != Outcome::Superseded), outcome, "{error}");
            assert_eq!(bench.has_said("this rollout is not"), outcome.is_none());
        }
    }
}

#[test]
fn a_supervisor_that_answers_has_three_seconds_from_its_start_to_yield() {
    let supervisor = Holder { command: "supervise".into(), ..holder("them") };
    let answered = lock_of(supervisor.clone()).map(|lock| Lock { index: 2, ..lock });
    let mut locker = having_knocked(&supervisor);
    let events = [2999, 3000].map(|millis| see(&mut locker, answered.clone(), millis).0);
    assert!(matches!(events, [None, Some(LockEvent::Refused(_))]));
}

#[test]
fn force_displaces_even_a_holder_that_submits_over_the_same_version() {
    for (goal, expected) in [(forced(), true), (submit(|_| {}), false)] {
        let bench = bench(goal, &[]).locked_by(Holder { submits_over: Some(0), ..holder("them") }).start();
        let is_displacing = |command: &Command| displaces(std::slice::from_ref(command));
        assert_eq!(bench.commands.iter().any(is_displacing), expected);
    }
}

#[test]
fn a_submission_that_was_sent_outlasts_taking_the_lock_again() {
    let mut bench = bench(submit(|_| {}), &[]).start();
    assert!(bench.give(Input::Control(Ok(control(None))), 0).takes_lock());
    assert!(bench.last_call().is_none() && !bench.has_said("starts over"));
    let first = &bench.reply(Reply::Submitted(Ok(true))).commands[0];
    assert!(matches!(first, Command::Call(Call::Recall(_))));
}

#[test]
fn a_submission_that_was_not_sent_starts_over_once_the_lock_is_taken_again() {
    let mut bench =
        bench(submit(|_| {}), &[]).with(|it| it.writing = Some(Err(StoreError::LockLost))).start();
    bench.writing = Some(Ok(()));
    bench.give(Input::Time, 1).give(Input::Control(Ok(control(None))), 1);
    assert!(bench.has_said("took the lock again") && matches!(bench.last_call(), Some(Call::Submit { .. })));
}

#[test]
fn a_command_that_knows_its_result_says_so_if_the_lock_is_anothers() {
    let versions = [version(0, "a", Succeeded), version(1, "b", failed()), version(2, "a", Running)];
    let mut bench = bench(Goal::Submit(same_as("b").into()), &versions)
        .with_record(reverting(1, 2))
        .locked_by(holder("them"))
        .start();
    bench.control = Ok(control(lock_of(holder("them")).map(|lock| Lock { index: 2, ..lock })));
    assert_eq!(bench.give(Input::Locked(Ok(String::new())), 400).outcome(), Some(Outcome::Failed));
}

#[test]
fn a_lock_that_is_in_doubt_is_awaited_for_twenty_seconds() {
    let mut bench =
        bench(submit(|_| {}), &[]).with(|it| it.writing = Some(Err(StoreError::LockLost))).start();
    assert_eq!(bench.give(Input::Time, 19_999).outcome(), None);
    assert_eq!(bench.give(Input::Time, 20_000).outcome(), Some(Outcome::Unavailable));
}

#[test]
fn a_lost_lock_is_not_taken_again_while_a_write_is_under_way() {
    let mut bench = bench(Goal::Gate, &running()).with(|it| it.writing = None).start();
    assert!(!bench.give(Input::Control(Ok(control(None))), 0).takes_lock());
    assert!(bench.give(Input::Written(Err(StoreError::LockLost)), 0).takes_lock());
}
