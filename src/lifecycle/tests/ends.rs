//! How a rollout ended, and what is recorded of that.

use super::*;

#[test]
fn a_hand_back_that_fails_later_does_not_undo_a_recorded_success() {
    for (outcome, expected) in [(None, Outcome::Failed), (Some(Outcome::Succeeded), Outcome::Succeeded)] {
        let bench = bench(Goal::Gate, &[borrowed(1, "a", Succeeded), unheld(2, "a", failed())])
            .with_record(Change { outcome, ..change_of(1) })
            .with_progress(progress_of(1));
        assert_eq!(bench.start().outcome(), Some(expected));
    }
}

#[test]
fn a_rollout_that_was_replaced_ends_as_the_platform_or_the_record_says() {
    let forgotten = Version { rollout: None, ..version(1, "a", Running) };
    for (earlier, record, expected) in [
        (version(1, "a", Succeeded), Record::default(), "web version 1 is rolled out"),
        (version(1, "a", failed()), Record::default(), "web version 1 failed: it broke"),
        (version(0, "a", Succeeded), handing_back(1).into(), "web version 1 is rolled out"),
        (forgotten, record_of(1), "someone has replaced web version 1"),
    ] {
        let bench =
            bench(Goal::Gate, &running()).then(&[earlier, version(2, "b", Running)]).with_record(record);
        assert_eq!(bench.start().end().unwrap().message, expected);
    }
}

#[test]
fn a_revert_that_was_replaced_is_closed_under_its_own_id() {
    let bench = bench(Goal::Gate, &[version(2, "a", Running)])
        .then(&[version(2, "a", Succeeded), version(3, "c", Running)])
        .with_record(reverting(1, 2))
        .with_progress(progress_of(2))
        .start();
    assert_eq!((bench.outcome(), bench.history()[0].rollout.as_str()), (Some(Outcome::Reverted), "d2"));
}

#[test]
fn a_progress_that_was_left_open_gets_the_end_of_its_own_rollout() {
    let bench = bench(Goal::Gate, &[version(1, "a", Succeeded), version(2, "b", Running)])
        .with_progress(progress_of(1));
    assert_eq!(bench.start().history()[0].outcome, Some(Outcome::Succeeded));
}

#[test]
fn an_outcome_goes_only_into_the_record_of_the_latest_version() {
    let forgotten = Version { rollout: None, ..version(1, "a", Succeeded) };
    for (versions, change, is_closed) in [
        (vec![forgotten.clone()], change_of(1), true),
        (vec![forgotten.clone()], Change { rollout: String::new(), ..change_of(1) }, true),
        (vec![forgotten, version(2, "b", Running)], change_of(1), false),
    ] {
        let bench =
            bench(Goal::Gate, &[Version { rollout: None, ..version(1, "a", Running) }]).then(&versions);
        assert_eq!(bench.with_record(change).start().stored().change.outcome.is_some(), is_closed);
    }
}

fn gating_borrowed(overridden: bool) -> Bench {
    let memory = Memory { released: [id("i0")].into(), ..Memory::default() };
    let change = Change { borrowed: own_values("g"), overridden, memory, ..change_of(1) };
    bench(Goal::Gate, &[borrowed(1, "a", Running)]).with_record(change).start()
}

#[test]
fn only_a_success_warns_that_an_override_has_kept_the_job_borrowed() {
    for (phase, warns) in [(Succeeded, true), (failed(), false)] {
        let mut bench = gating_borrowed(true);
        assert_eq!(bench.ends_as(phase).has_said("was not handed back"), warns);
        assert!(bench.end().is_some());
    }
}

#[test]
fn only_a_hand_back_that_was_refused_and_did_not_happen_is_a_warning() {
    for (handed_back, warns) in [(None, true), (Some(unheld(2, "a", Succeeded)), false)] {
        let mut bench = gating_borrowed(false);
        bench.ends_as(Succeeded).target =
            target(&Vec::from_iter([borrowed(1, "a", Succeeded)].into_iter().chain(handed_back)));
        assert_eq!(
            bench.reply(Reply::Applied(Err(Error::usage("no")))).has_said("it was not handed back: no"),
            warns
        );
        assert_eq!(bench.outcome(), Some(Outcome::Succeeded));
    }
}

#[test]
fn a_failure_whose_rollout_the_platform_has_forgotten_is_reverted_once() {
    let versions = [version(0, "a", Succeeded), Version { rollout: None, ..version(1, "b", failed()) }];
    let change = Change { failure: Some(Failure { revert: true, ..Failure::default() }), ..change_of(1) };
    let mut bench = bench(Goal::Gate, &versions).with_record(change).start();
    assert!(matches!(bench.last_call(), Some(Call::Apply(PlatformCommand::Revert { to: 0, .. }))));
    assert_eq!(bench.reply(Reply::Applied(Err(Error::usage("no")))).outcome(), Some(Outcome::Failed));
}

#[test]
fn a_command_that_gives_up_reports_only_a_failure_that_it_answers_for() {
    for revert in [false, true] {
        let change = |version| Change {
            failure: Some(Failure { revert, ..Failure::default() }),
            ..change_of(version)
        };
        let mut gating = bench(Goal::Gate, &running()).with_record(change(1)).start();
        gating.looks.push_back(Err(Error::unavailable("no answer")));
        assert_eq!(gating.ends_as(failed()).outcome(), Some(Outcome::Failed));

        for (goal, recorded) in [(Goal::Gate, 0), (submit(|_| {}), 1)] {
            let mut bench = bench(goal, &running()).with_record(change(recorded));
            bench.looks = [Ok(bench.target.clone()), Err(Error::unavailable("no answer"))].into();
            assert_eq!(bench.start().outcome(), Some(Outcome::Unavailable));
        }
    }
}
