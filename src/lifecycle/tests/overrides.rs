//! What an override sends, and what it says.

use super::*;
use crate::lifecycle::{Onward, locker::LockEvent};

fn ordering(verb: Verb) -> Context {
    context(Goal::Override(asked(verb), Onward::IfAlone), &running())
}

#[test]
fn a_rejection_names_the_instances_at_fault() {
    let mut context = ordering(Verb::Reject);
    let state = context.plan_override(&seen(snapshot(Running, None)));
    context.replied(state, Reply::OverrideStored(Ok(())));
    let failure = Failure { instances: vec![id("i0")], ..Failure::default() };
    let expected = PlatformCommand::Fail { failure, undecided: Vec::new() };
    assert!(matches!(context.last_call(), Some(Call::Apply(command)) if *command == expected));
}

#[test]
fn an_override_that_is_under_way_outlasts_taking_the_lock_again() {
    let mut context = ordering(Verb::Pause);
    let state = context.plan_override(&seen(snapshot(Running, None)));
    assert!(matches!(context.lock_changed(state, LockEvent::TakenAgain), State::Override(_)));
}

#[test]
fn only_a_failure_that_shows_as_a_pause_must_be_ordered_again_for_want_of_a_record() {
    for (verb, fails_by_pausing, expected) in
        [(Verb::Abort, true, true), (Verb::Abort, false, false), (Verb::Pause, true, false)]
    {
        let mut context = ordering(verb);
        context.edit_target().capabilities.fails_by_pausing = fails_by_pausing;
        let unrecorded = || Reply::OverrideStored(Err(StoreError::silent()));
        let mut state = context.plan_override(&seen(snapshot(Running, None)));
        for reply in [unrecorded(), Reply::Applied(Ok(())), unrecorded()] {
            state = context.replied(state, reply);
        }
        assert_eq!(context.end().unwrap().hint.is_some_and(|hint| hint.contains("only a pause")), expected);
    }
}
