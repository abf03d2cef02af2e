//! What an override sends, and what it says.

use super::*;
use crate::lifecycle::Onward;

/// It has read the rollout.
fn ordering(verb: Verb, edit: impl FnOnce(&mut Bench)) -> Bench {
    let mut bench = bench(Goal::Override(asked(verb), Onward::IfAlone), &running()).with(edit).start();
    bench.reply(Reply::Read(seen(snapshot(Running, None))));
    bench
}

#[test]
fn a_rejection_names_the_instances_at_fault() {
    let mut bench = ordering(Verb::Reject, |_| {});
    bench.reply(Reply::OverrideStored(Ok(())));
    let failure = Failure { instances: vec![id("i0")], ..Failure::default() };
    let expected = PlatformCommand::Fail { failure, undecided: Vec::new() };
    assert!(matches!(bench.last_call(), Some(Call::Apply(command)) if *command == expected));
}

#[test]
fn an_override_that_is_under_way_outlasts_taking_the_lock_again() {
    let mut bench = ordering(Verb::Resume, |it| it.request.take_over = true);
    assert!(bench.give(Input::Control(Ok(control(None))), 0).takes_lock());
    assert!(bench.last_call().is_none() && bench.end().is_none());
    assert!(
        bench.reply(Reply::OverrideStored(Ok(()))).commands.iter().any(|it| matches!(it, Command::Watch(_)))
    );
}

#[test]
fn only_a_failure_that_shows_as_a_pause_must_be_ordered_again_for_want_of_a_record() {
    for (verb, fails_by_pausing, expected) in
        [(Verb::Abort, true, true), (Verb::Abort, false, false), (Verb::Pause, true, false)]
    {
        let mut bench = ordering(verb, |it| it.target.capabilities.fails_by_pausing = fails_by_pausing);
        let unrecorded = || Reply::OverrideStored(Err(StoreError::silent()));
        for reply in [unrecorded(), Reply::Applied(Ok(())), unrecorded()] {
            bench.reply(reply);
        }
        assert_eq!(bench.end().unwrap().hint.is_some_and(|hint| hint.contains("only a pause")), expected);
    }
}
