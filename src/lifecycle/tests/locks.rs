//! Taking the lock, keeping it, and what follows from each.

use super::*;
use crate::lifecycle::{
    Lifecycle, LockWrite,
    lock::IfTaken,
    locker::{Claim, LockEvent, Locker},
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
    let outwaiting = see(&mut locker, slow(), 1001).0.unwrap();
    assert!(see(&mut locker, slow(), 119_000).0.is_none());
    assert!(matches!(see(&mut locker, None, 120_000).1[..], [Command::Lock(LockWrite::Take { .. })]));
    let alive = see(&mut having_knocked(&holder("them")), slow(), 135_001).0;
    assert!(matches!(alive, Some(LockEvent::Refused(_))));

    let mut context = context(Goal::Gate, &running());
    context.lock_changed(State::Lock, outwaiting);
    assert!(context.has_said("takes up to 2m"));
}

#[test]
fn only_force_goes_on_without_a_lock_that_cannot_be_had() {
    for error in [denied(), StoreError::Format("lock".into()), StoreError::silent()] {
        let refused = Some(Outcome::Unavailable);
        for (goal, outcome) in
            [(submit(|_| {}), refused), (Goal::Gate, refused), (adopt(), refused), (forced(), None)]
        {
            let mut context = context(goal, &running());
            context.lock_changed(State::Lock, LockEvent::Failed(error.clone()));
            assert_eq!(context.outcome(), outcome, "{error}");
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
        let mut context = context(goal, &[]);
        context.lock(Claim::Submit(7), IfTaken::Refuse);
        let mut locker = context.locker.unwrap();
        answer(&mut locker, Err(StoreError::LockLost));
        let rival = Holder { submits_over: Some(7), ..holder("them") };
        assert_eq!(displaces(&see(&mut locker, lock_of(rival), 500).1), expected);
    }
}

#[test]
fn a_submission_that_was_sent_outlasts_taking_the_lock_again_and_one_that_was_not_starts_over() {
    let mut context = context(submit(|_| {}), &[]).with_lock();
    context.must_recall = false;
    assert!(matches!(context.lock_changed(State::Submit, LockEvent::TakenAgain), State::Submit));
    assert!(context.must_recall);

    let announcing = context.announce();
    assert!(matches!(context.lock_changed(announcing, LockEvent::TakenAgain), State::Prepare));
    assert!(!context.records.is_awaited());
}

#[test]
fn a_command_that_knows_its_result_says_so_if_the_lock_is_anothers() {
    let mut context = context(Goal::Gate, &running());
    let state = context.lock(Claim::IfFree, IfTaken::Say(Summary::new(Outcome::Failed, "it broke")));
    context.lock_changed(state, LockEvent::Refused(holder("them")));
    assert_eq!(context.outcome(), Some(Outcome::Failed));
}

#[test]
fn a_lock_that_is_in_doubt_is_awaited_for_twenty_seconds() {
    let mut context = context(Goal::Gate, &running()).with_lock();
    let mut lifecycle = Lifecycle { state: context.await_lock(), context };
    assert_eq!(lifecycle.give(Input::Time, 19_999).outcome(), None);
    assert_eq!(lifecycle.give(Input::Time, 20_000).outcome(), Some(Outcome::Unavailable));
}

#[test]
fn a_lost_lock_is_not_taken_again_while_a_write_is_under_way() {
    let mut context = context(Goal::Gate, &running()).with_lock();
    let takes = |context: &mut Context| {
        context.keep_lock(&State::Close);
        matches!(context.commands.last(), Some(Command::Lock(LockWrite::Take { .. })))
    };
    context.records.save_record();
    context.write_records(&State::Close);
    context.saw_control(Ok(control(None)));
    assert!(!takes(&mut context));
    context.records.written(Err(StoreError::LockLost), Moment::ZERO);
    assert!(takes(&mut context));
}
