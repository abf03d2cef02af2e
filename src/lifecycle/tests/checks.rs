//! Whether there is anything to gate.

use super::*;
use crate::lifecycle::{Maintain, Submit};

#[test]
fn only_wait_does_not_wait_for_the_platform_to_make_a_rollout() {
    for (goal, expected) in [(Goal::Gate, true), (Goal::Wait { version: None }, false)] {
        let first = &bench(goal, &[]).start().commands[0];
        assert!(
            matches!(first, Command::Call(Call::Look { awaits_rollout, .. }) if *awaits_rollout == expected)
        );
    }
}

#[test]
fn gate_needs_the_records_before_its_lock_only_for_a_rollout_under_way() {
    for error in [StoreError::silent(), denied()] {
        for (phase, goes_on) in [(Running, false), (Succeeded, true)] {
            let bench = bench(Goal::Gate, &[version(1, "a", phase)]).unreadable(error.clone()).start();
            assert_eq!(bench.takes_lock(), goes_on);
            assert!(goes_on || bench.outcome() == Some(Outcome::Unavailable));
        }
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
        Goal::Maintain(Maintain::new(purpose, dry_run).into())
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
        (forced(), Some("cannot tell whether a freeze applies")),
    ] {
        let bench = bench(goal, &running()).with(|it| it.freezes = Err(denied())).start();
        assert_eq!(bench.outcome() == Some(Outcome::Unavailable), warning.is_none());
        assert!(warning.is_none_or(|warning| bench.has_said(warning)));
    }
}

#[test]
fn a_supervisor_answers_for_the_failure_behind_a_revert_even_if_that_is_not_held() {
    let supervisor = |change: Change| bench(adopt(), &[unheld(2, "a", Running)]).with_record(change).start();
    assert_eq!(supervisor(reverting(1, 2)).ends_as(Succeeded).outcome(), Some(Outcome::Reverted));
    assert!(!supervisor(change_of(2)).takes_lock());
}

#[test]
fn a_supervisor_closes_a_rollout_that_was_left_open_under_its_own_id() {
    let bench = bench(adopt(), &[unheld(2, "b", Running)]).with_progress(progress_of(1)).start();
    assert_eq!(Vec::from_iter(bench.history().iter().map(|past| &past.rollout)), ["d1"]);
}

#[test]
fn a_rollout_that_has_ended_is_unfinished_while_it_is_open_or_only_announced() {
    let closed = Record::from(Change { outcome: Some(Outcome::Succeeded), ..change_of(1) });
    for (record, progress, expected) in [
        (closed.clone(), progress_of(1), true),
        (closed, Progress { outcome: Some(Outcome::Succeeded), ..progress_of(1) }, false),
        (record_of(1), Progress::default(), true),
        (announcing(1, None), Progress::default(), true),
        (announcing(1, Some("not asked for")), Progress::default(), true),
        (announcing(2, Some("not asked for")), Progress::default(), false),
        (Record::default(), Progress::default(), false),
    ] {
        let bench =
            bench(adopt(), &[version(1, "a", Succeeded)]).with_record(record.clone()).with_progress(progress);
        assert_eq!(bench.start().takes_lock(), expected, "{record:?}");
    }
}
