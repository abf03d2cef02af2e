//! What a gatekeeper makes of the record and the target, once it has the lock.

use super::*;
use crate::lifecycle::next::Next;

#[test]
fn only_force_and_a_command_with_a_failure_to_tell_are_brief_with_consul() {
    let failure = || Some(Failure::default());
    for (goal, failure, seconds) in
        [(Goal::Gate, None, 20), (Goal::Gate, failure(), 3), (adopt(), failure(), 20), (forced(), None, 3)]
    {
        let mut context = context(goal, &running()).with_record(Record { failure, ..record_of(1) });
        context.prepare();
        assert!(matches!(context.last_call(), Some(Call::Recall(limit)) if limit.as_secs() == seconds));
    }
}

#[test]
fn a_job_that_is_gone_by_the_second_look_is_not_gated() {
    let mut context = Context { subject: Some(name(1)), ..context(Goal::Gate, &running()) };
    context.prepare_target(Err(Error::usage("there is no such job")));
    assert_eq!(context.outcome(), Some(Outcome::Superseded));
}

#[test]
fn a_version_that_nobody_announced_is_closed_only_if_it_had_a_rollout() {
    let version = version(1, "a", Succeeded);
    let context = Context { ended: Some("d1".into()), ..context(Goal::Gate, std::slice::from_ref(&version)) };
    assert!(matches!(context.next(&version), Next::Close(summary) if summary.outcome == Outcome::Succeeded));
    assert!(matches!(context.next(&Version { rollout: None, ..version }), Next::Nothing));
}

#[test]
fn a_failure_that_the_platform_has_reverted_is_recorded_by_the_holder_that_answers_for_it() {
    let mut reverted = version(1, "b", failed());
    reverted.rollout.as_mut().unwrap().reverted_to = Some(0);
    let gate =
        || context(Goal::Gate, &[reverted.clone(), version(2, "a", Running)]).with_record(record_of(0));
    for (mut context, subject, recorded) in [(gate(), 1, 1), (gate(), 2, 0), (gate().following(), 1, 0)] {
        context.record_unseen(Some(subject));
        assert_eq!(context.records.record.version, recorded);
    }
}

#[test]
fn a_revert_that_nobody_saw_is_recorded_as_one_and_as_older_than_what_replaces_it() {
    let revert = Some(Revert { from: 1, digest: "a".into(), ..Revert::default() });
    let record = Record { next: Some(Submission { revert, ..Submission::default() }), ..record_of(1) };
    let mut context =
        context(submit(|_| {}), &[version(1, "b", failed()), version(2, "a", Running)]).with_record(record);
    context.now = at(5000);
    context.record_unseen(None);
    let Progress { version, reverts, started_at, .. } = context.records.progress;
    assert_eq!((version, reverts, started_at), (2, Some(1), at(4999).time));
    assert_eq!(context.records.record.made_at, Some(at(5000).time));
}

#[test]
fn a_progress_names_its_gatekeeper_and_the_failure_that_it_undoes() {
    let mut context =
        context(Goal::Gate, &running()).with_record(Record { reverts: Some(0), ..record_of(1) }).with_lock();
    context.open();
    let Progress { gatekeeper, reverts, .. } = context.records.progress;
    assert_eq!((gatekeeper, reverts), (Some(holder("us").to_string()), Some(0)));
}

#[test]
fn gate_is_the_way_to_resume_unless_only_the_job_file_knows_what_to_hand_back() {
    for (keeps_record, borrowed, reverts, expected) in [
        (true, own_values("g"), None, true),
        (false, None, None, true),
        (false, own_values("g"), Some(0), true),
        (false, own_values("g"), None, false),
    ] {
        let mut context =
            context(submit(|_| {}), &running()).with_record(Record { borrowed, reverts, ..record_of(1) });
        context.records.keeps_record = keeps_record;
        context.open();
        assert_eq!(
            context.left_behind.hint.is_some_and(|hint| hint.ends_with("sluicegate gate web")),
            expected
        );
    }
}
