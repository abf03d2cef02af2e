//! What is read from versions and records.

use super::*;
use crate::lifecycle::{
    adopt::{Origin, adopt},
    rerun::was_never_stable,
};

#[test]
fn the_announcement_of_a_later_version_outlasts_a_new_record() {
    let current = version(1, "a", Running);
    for (announced, is_kept) in [(0, false), (1, false), (2, true)] {
        let stored = announcing(announced, None);
        let (record, _) = adopt(&target(std::slice::from_ref(&current)), &stored, &current);
        assert_eq!(record.next.is_some(), is_kept);
    }
}

#[test]
fn only_a_held_version_that_needed_a_rollout_can_have_missed_becoming_stable() {
    let forgotten = Version { rollout: None, ..version(1, "a", Running) };
    assert!(was_never_stable(&forgotten, None));
    assert!(!was_never_stable(&forgotten, Some(&Change::default())));
    assert!(!was_never_stable(&Version { is_empty: true, ..forgotten.clone() }, None));
    assert!(!was_never_stable(&Version { is_stable: true, ..forgotten.clone() }, None));
    assert!(!was_never_stable(&Version { is_held: false, ..forgotten }, None));
}

#[test]
fn without_a_record_a_revert_is_a_return_to_the_stable_job_after_a_failure() {
    for (phase, then, expected) in [(failed(), "a", Some(1)), (failed(), "c", None), (Succeeded, "a", None)] {
        let versions = [version(0, "a", Succeeded), version(1, "b", phase), version(2, then, Running)];
        assert_eq!(
            target(&versions).reverted_failure(&Record::default()).map(|failed| failed.number),
            expected
        );
    }
}

#[test]
fn only_a_success_is_handed_back_and_only_by_a_version_that_is_no_release() {
    for (phase, record, expected) in [
        (Succeeded, Record::default(), true),
        (Running, handing_back(1).into(), true),
        (Running, handing_back(0).into(), false),
        (Running, record_of(1), false),
        (Succeeded, record_of(2), false),
        (Succeeded, announcing(2, None), false),
    ] {
        let target = target(&[borrowed(1, "a", phase), unheld(2, "a", Running)]);
        assert_eq!(target.hand_back_of(&target.versions[1], &record).is_some(), expected, "{record:?}");
    }
}

#[test]
fn a_job_is_not_reverted_to_itself() {
    let target = target(&[version(0, "a", Succeeded), version(1, "a", failed())]);
    assert_eq!(
        target.revert_target(&target.versions[0]).unwrap_err(),
        "the last stable version is the same job"
    );
}

#[test]
fn a_version_inherits_from_an_unfinished_one_that_it_repeats_or_undoes() {
    for (phase, outcome, later, inherits) in [
        (Running, None, version(2, "b", Running), true),
        (Running, None, unheld(2, "b", Running), false),
        (Succeeded, None, version(2, "b", Running), false),
        (failed(), None, borrowed(2, "a", Running), true),
        (failed(), None, version(2, "a", Running), false),
        (failed(), Some(Outcome::Failed), borrowed(2, "a", Running), false),
        (failed(), None, borrowed(2, "c", Running), false),
    ] {
        let target = target(&[version(0, "a", Succeeded), version(1, "b", phase), later.clone()]);
        let (_, origin) = adopt(&target, &Change { outcome, ..change_of(1) }.into(), &later);
        assert_eq!(origin, if inherits { Origin::Inherited } else { Origin::New }, "{later:?}");
    }
}

#[test]
fn scaling_does_not_make_lost_settings_known() {
    let target = target(&[version(1, "a", Running), version(2, "a", Running)]);
    let (record, _) =
        adopt(&target, &Change { settings_unknown: true, ..change_of(1) }.into(), &target.versions[0]);
    assert!(record.change.settings_unknown);
}
