//! What is read from versions and records.

use super::*;
use crate::lifecycle::{
    adopt::{Origin, adopt},
    rerun::{Rerun, rerun, was_never_stable},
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
        "the last stable version has the same spec"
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

#[test]
fn a_held_version_is_no_hand_back_unless_that_was_sent_in_this_form() {
    let mut unsent = handing_back(1);
    unsent.due_mut().unwrap().version = None;
    let mut with_own_values = handing_back(1);
    with_own_values.due_mut().unwrap().borrowed = own_values("g");
    let extra = [("g".into(), TemporaryValues { extra: 1, ..Default::default() })].into_iter().collect();
    let surged = Version { temporary: extra, ..borrowed(1, "a", Succeeded) };
    for (record, next, expected) in [
        (handing_back(1).into(), borrowed(2, "a", Running), true),
        (with_own_values.clone().into(), borrowed(2, "a", Running), false),
        (with_own_values.into(), version(2, "a", Running), true),
        (unsent.clone().into(), version(2, "a", Running), false),
        (announcing(1, None), version(2, "a", Running), false),
        (unsent.into(), unheld(2, "a", Running), true),
    ] {
        let target = target(&[surged.clone(), next]);
        assert_eq!(target.hand_back_of(&surged, &record).is_some(), expected, "{record:?}");
    }
}

#[test]
fn the_way_back_is_a_rollback_for_a_new_job_and_a_revert_for_temporary_values() {
    let restart = |verdicts| {
        let purpose = Purpose::restart(false);
        Change {
            maintenance: Some(Maintenance { verdicts, ..Maintenance::by_platform(purpose) }.into()),
            ..change_of(1)
        }
    };
    let extra = [("g".into(), TemporaryValues { extra: 1, ..Default::default() })].into_iter().collect();
    let surged = Version { temporary: extra, ..borrowed(1, "a", Running) };
    let rollback = Change { rolls_back_to: Some(0), ..change_of(1) };
    for (current, change, expected) in [
        (version(1, "b", Running), change_of(1), Some(WayBack::Rollback)),
        (version(1, "b", Running), rollback, None),
        (version(1, "b", Running), restart(None), None),
        (surged.clone(), restart(None), Some(WayBack::Revert)),
        (surged.clone(), restart(Some(Verdicts::default())), None),
        (surged, reverting(0, 1), None),
    ] {
        assert_eq!(
            target(&[version(0, "a", Succeeded), current.clone()]).way_back(&current, &change),
            expected
        );
    }
}

#[test]
fn a_rerun_takes_its_cause_from_the_record_only_if_that_announced_the_revert() {
    let target = target(&[version(0, "a", Succeeded), version(1, "b", failed()), version(2, "a", Succeeded)]);
    let failure = Some(Failure { cause: "on record".into(), ..Failure::default() });
    for (version, undo, expected) in
        [(1, vec![Step::Gate], "on record"), (1, vec![], "it broke"), (2, vec![Step::Gate], "it broke")]
    {
        let record = Change { failure: failure.clone(), undo, ..change_of(version) }.into();
        let cause = format!("{expected}, and was reverted");
        assert_eq!(
            rerun(&same_as("b"), &target, &record, &Progress::default()),
            Rerun::Failed { version: 1, cause }
        );
    }
}
