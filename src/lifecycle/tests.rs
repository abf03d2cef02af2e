//! What is read from versions and records, on plain values.

use super::{recall::recall, rerun::was_never_stable};
use crate::model::*;

fn version(number: u64, job: &str, phase: Phase) -> Version {
    Version {
        number,
        content: Content { digest: job.into(), counts: Vec::new() },
        is_held: true,
        is_stable: phase == Phase::Succeeded,
        rollout: Some(RolloutState { id: format!("d{number}"), phase, reverted_to: None }),
        ..Version::default()
    }
}

fn target(oldest_first: &[Version]) -> TargetState {
    TargetState { versions: oldest_first.iter().rev().cloned().collect(), ..TargetState::default() }
}

#[test]
fn the_announcement_of_a_later_version_outlasts_a_new_record() {
    let current = version(1, "a", Phase::Running);
    for (announced, is_kept) in [(0, false), (1, false), (2, true)] {
        let next = Some(Submission { version: announced, ..Submission::default() });
        let stored = Record { next, ..Record::default() };
        let (record, _) = recall(&target(std::slice::from_ref(&current)), &stored, &current);
        assert_eq!(record.next.is_some(), is_kept);
    }
}

#[test]
fn only_a_held_version_that_needed_a_rollout_can_have_missed_becoming_stable() {
    let forgotten = Version { rollout: None, ..version(1, "a", Phase::Running) };
    assert!(was_never_stable(&forgotten, None));
    assert!(!was_never_stable(&forgotten, Some(&Record::default())));
    assert!(!was_never_stable(&Version { is_empty: true, ..forgotten.clone() }, None));
    assert!(!was_never_stable(&Version { is_stable: true, ..forgotten.clone() }, None));
    assert!(!was_never_stable(&Version { is_held: false, ..forgotten }, None));
}

#[test]
fn without_a_record_a_revert_is_a_return_to_the_stable_job_after_a_failure() {
    let failed = Phase::Failed(String::new());
    for (phase, then, expected) in
        [(failed.clone(), "a", Some(1)), (failed, "c", None), (Phase::Succeeded, "a", None)]
    {
        let versions =
            [version(0, "a", Phase::Succeeded), version(1, "b", phase), version(2, then, Phase::Running)];
        assert_eq!(
            target(&versions).reverted_failure(&Record::default()).map(|failed| failed.number),
            expected
        );
    }
}
