//! Whether there is anything to gate.

use super::*;
use crate::lifecycle::{Maintain, Stored, Submit};

fn subject(goal: Goal, versions: &[Version], stored: Stored) -> Option<(String, u64)> {
    let mut context = context(goal, versions);
    context.check_records(stored.into());
    context.subject.map(|subject| (subject.id, subject.version))
}

#[test]
fn only_wait_does_not_wait_for_the_platform_to_make_a_rollout() {
    for (goal, expected) in [(Goal::Gate, true), (Goal::Wait { version: None }, false)] {
        let mut context = context(goal, &[]);
        context.look();
        let call = context.last_call();
        assert!(matches!(call, Some(Call::Look { awaits_rollout, .. }) if *awaits_rollout == expected));
    }
}

#[test]
fn gate_needs_the_records_only_for_a_rollout_under_way() {
    for (error, phase, outcome) in [
        (StoreError::silent(), Running, Some(Outcome::Unavailable)),
        (StoreError::silent(), Succeeded, None),
        (denied(), Running, Some(Outcome::Unavailable)),
        (denied(), Succeeded, None),
    ] {
        let mut context = context(Goal::Gate, &[version(1, "a", phase)]);
        context.check_records(unreadable(error).into());
        assert_eq!(context.outcome(), outcome);
    }
}

#[test]
fn freezes_that_may_not_be_read_stop_all_but_a_dry_run_and_force() {
    let ungated = |submit: &mut Submit| {
        let refusal = Error::usage("it is a batch job");
        submit.proposal.ungated =
            Some(Ungated { refusal, afterwards: Afterwards::Nothing, is_expected: true });
    };
    let drain = |dry_run| {
        let purpose = Purpose::Drain { node: "node-a".into(), node_id: "a".into() };
        Goal::Maintain(Maintain { purpose, avoids: Vec::new(), dry_run }.into())
    };
    for (goal, warning) in [
        (submit(|_| {}), None),
        (submit(|submit| submit.rolls_back_to = Some(0)), None),
        (submit(ungated), None),
        (drain(false), None),
        (Goal::Gate, None),
        (adopt(), None),
        (submit(|submit| submit.dry_run = true), Some("would be refused")),
        (drain(true), Some("would be refused")),
        (forced(), Some("a freeze would not be seen")),
    ] {
        let mut context = context(goal, &running());
        context.check_records(Stored { freezes: Err(denied()), ..stored(None, None) }.into());
        assert_eq!(context.outcome() == Some(Outcome::Unavailable), warning.is_none());
        assert!(warning.is_none_or(|warning| context.has_said(warning)));
    }
}

#[test]
fn a_supervisor_answers_for_the_failure_behind_a_revert_even_if_that_is_not_held() {
    let (versions, record) = ([unheld(2, "a", Running)], Record { reverts: Some(1), ..record_of(2) });
    assert_eq!(subject(adopt(), &versions, stored(Some(record), None)), Some((String::new(), 1)));
    assert_eq!(subject(adopt(), &versions, stored(Some(record_of(2)), None)), None);
}

#[test]
fn a_supervisor_takes_on_a_rollout_that_was_left_open_under_its_own_id() {
    let left_open = stored(None, Some(progress_of(1)));
    assert_eq!(subject(adopt(), &[unheld(2, "b", Running)], left_open), Some(("d1".into(), 1)));
}

#[test]
fn a_rollout_that_has_ended_is_unfinished_while_it_is_open_or_only_announced() {
    let closed = Record { outcome: Some(Outcome::Succeeded), ..record_of(1) };
    for (record, progress, expected) in [
        (closed.clone(), progress_of(1), true),
        (closed, progress_of(0), false),
        (record_of(1), Progress::default(), true),
        (announcing(1, None), Progress::default(), true),
        (announcing(1, Some("not asked for")), Progress::default(), true),
        (announcing(2, Some("not asked for")), Progress::default(), false),
        (Record::default(), Progress::default(), false),
    ] {
        let mut context = context(adopt(), &[version(1, "a", Succeeded)]).with_record(record);
        context.records.progress = progress;
        assert_eq!(
            context.is_unfinished(&context.target.versions[0]),
            expected,
            "{:?}",
            context.records.record
        );
    }
}
