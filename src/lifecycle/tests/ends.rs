//! How a rollout ended, and what is recorded of that.

use super::*;

fn success() -> Summary {
    Summary { released_version: Some(1), ..Summary::new(Outcome::Succeeded, "done") }
}

#[test]
fn a_hand_back_that_fails_later_does_not_undo_a_recorded_success() {
    for (outcome, expected) in [(None, Outcome::Failed), (Some(Outcome::Succeeded), Outcome::Succeeded)] {
        let context = context(Goal::Gate, &[borrowed(1, "a", Succeeded), unheld(2, "a", failed())])
            .with_record(Record { outcome, ..record_of(1) });
        assert_eq!(context.succeeded(&name(1)).outcome, expected);
    }
}

#[test]
fn a_rollout_that_was_replaced_ends_as_the_platform_or_the_record_says() {
    let forgotten = Version { rollout: None, ..version(1, "a", Running) };
    for (earlier, record, expected) in [
        (version(1, "a", Succeeded), Record::default(), "web version 1 is rolled out"),
        (version(1, "a", failed()), Record::default(), "web version 1 failed: it broke"),
        (
            version(0, "a", Succeeded),
            Record { hands_back: true, ..record_of(1) },
            "web version 1 is rolled out",
        ),
        (forgotten, record_of(1), "someone has replaced web version 1"),
    ] {
        let mut context = context(Goal::Gate, &[earlier, version(2, "b", Running)]).with_record(record);
        context.records.progress = progress_of(2);
        context.overtaken(&RolloutName { id: String::new(), ..name(1) });
        assert_eq!(context.end().unwrap().message, expected);
    }
}

#[test]
fn a_revert_that_was_replaced_is_closed_under_its_own_id() {
    let mut context = context(Goal::Gate, &[version(2, "a", Succeeded), version(3, "c", Running)])
        .with_record(Record { reverts: Some(1), ..record_of(2) });
    context.overtaken(&name(1));
    assert_eq!((context.outcome(), context.name.id.as_str()), (Some(Outcome::Reverted), "d2"));
}

#[test]
fn a_progress_that_was_left_open_gets_the_end_of_its_own_rollout() {
    let mut context = context(Goal::Gate, &[version(1, "a", Succeeded), version(2, "b", Running)]);
    context.records.progress = progress_of(1);
    context.close_earlier();
    assert_eq!(context.records.progress.outcome, Some(Outcome::Succeeded));
}

#[test]
fn an_outcome_goes_only_into_the_record_of_its_own_version() {
    let (usual, without_rollout) =
        (version(1, "a", Succeeded), Version { rollout: None, ..version(1, "a", Succeeded) });
    for (version, record, is_closed) in [
        (&usual, record_of(1), true),
        (&usual, Record { made_at: None, ..record_of(1) }, true),
        (&usual, record_of(0), false),
        (&without_rollout, Record { rollout: String::new(), ..record_of(1) }, true),
        (&without_rollout, Record::default(), false),
    ] {
        let mut context = context(Goal::Gate, std::slice::from_ref(version)).with_record(record);
        context.close(success());
        assert_eq!(context.records.record.outcome.is_some(), is_closed, "{:?}", context.records.record);
    }
}

#[test]
fn only_a_success_of_its_own_warns_that_an_override_has_kept_the_job_borrowed() {
    let failure = Summary::new(Outcome::Failed, "it broke");
    for (summary, recorded, warns) in [(success(), 1, true), (failure, 1, false), (success(), 0, false)] {
        let record = Record { borrowed: own_values("g"), overridden: true, ..record_of(recorded) };
        let mut context = context(Goal::Gate, &[borrowed(1, "a", Succeeded)]).with_record(record);
        context.close(summary);
        assert_eq!(context.has_said("was not handed back"), warns);
    }
}

#[test]
fn only_a_hand_back_that_was_refused_and_did_not_happen_is_a_warning() {
    for (command, released, warns) in [
        (PlatformCommand::HandBack(None), 1, true),
        (PlatformCommand::HandBack(None), 2, false),
        (PlatformCommand::RemoveFailed, 1, false),
    ] {
        let mut context = context(Goal::Gate, &[borrowed(1, "a", Succeeded)]).with_record(record_of(1));
        context.sent.push((command, Err(Error::usage("no"))));
        context.close(Summary { released_version: Some(released), ..success() });
        assert_eq!(context.has_said("it was not handed back: no"), warns);
    }
}

#[test]
fn a_command_that_gives_up_reports_only_a_failure_that_it_answers_for() {
    for (subject, recorded, expected) in [
        (Some(name(1)), 1, Outcome::Failed),
        (Some(name(1)), 0, Outcome::Unavailable),
        (None, 1, Outcome::Unavailable),
    ] {
        for revert in [false, true] {
            let failure = Some(Failure { revert, ..Failure::default() });
            let mut context =
                context(Goal::Gate, &running()).with_record(Record { failure, ..record_of(recorded) });
            context.subject = subject.clone();
            context.give_up(Error::unavailable("no answer"));
            assert_eq!(context.outcome(), Some(expected));
        }
    }
}
