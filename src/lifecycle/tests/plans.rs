//! The steps that each kind of change gets, and the position that a version gives it.

use super::*;
use crate::lifecycle::{adopt::adopt, plan::steps, zero_downtime::Choice};

fn values(values: TemporaryValues) -> Temporary {
    [("g".into(), values)].into_iter().collect()
}

fn delay() -> Temporary {
    values(TemporaryValues { shutdown_delay: Duration::from_secs(5), ..Default::default() })
}

fn marker() -> Temporary {
    values(TemporaryValues { extra: 1, marker: Some(8), ..Default::default() })
}

fn in_words(steps: &[Step]) -> String {
    let word = |step: &Step| match step.submission() {
        Some(Submission { role, version: Some(number), .. }) => format!("{role:?}={number}"),
        Some(Submission { role, .. }) => format!("{role:?}"),
        None => format!("{step:?}"),
    };
    Vec::from_iter(steps.iter().map(word)).join(" ")
}

#[test]
fn a_deploy_makes_only_the_versions_that_its_values_call_for() {
    let none = Temporary::default;
    for (old, new, borrowed, expected) in [
        (none(), none(), None, "Job=8 Gate"),
        (none(), none(), own_values("g"), "Job=8 Gate HandBack ApproveInPlace"),
        (none(), delay(), None, "Job=8 Gate HandBack ApproveInPlace"),
        (delay(), marker(), None, "DelayStep=8 Job=9 Gate SecondPass Gate HandBack ApproveInPlace"),
    ] {
        let proposal = Proposal { version: 8, borrowed, ..Proposal::default() };
        let steps = steps::deploy(&target(&[unheld(7, "a", Succeeded)]), &proposal, &Choice { new, old });
        assert_eq!(in_words(&steps), expected);
    }
}

#[test]
fn a_restart_makes_a_version_only_for_temporary_values() {
    let target = target(&[unheld(7, "a", Succeeded)]);
    let plan = |values| in_words(&steps::maintenance(&target, &target.versions[0], values));
    assert_eq!(plan(Temporary::default()), "Gate");
    assert_eq!(plan(delay()), "Surge=8 Gate HandBack ApproveInPlace");
}

#[test]
fn a_revert_is_the_version_after_the_failed_one_and_takes_over_the_plan_once_it_is_made() {
    let versions = [version(1, "a", Succeeded), borrowed(3, "b", failed()), borrowed(5, "a", Running)];
    let undo =
        steps::undo(&target(&versions), &versions[1], &versions[0], own_values("g"), Temporary::default());
    assert_eq!(in_words(&undo), "Revert(1)=4 Gate HandBack ApproveInPlace");

    let failed = Change { undo, had_hook: true, rolls_back_to: Some(0), ..change_of(3) };
    let change = adopt(&target(&versions), &failed.into(), &versions[2]).0.change;
    assert_eq!(
        (in_words(&change.steps).as_str(), change.at),
        ("Revert(1)=5 Gate HandBack ApproveInPlace", 1)
    );
    assert_eq!((change.reverts(), change.had_hook, change.rolls_back_to), (Some(3), true, None));
    assert_eq!((change.borrowed, change.undo), (own_values("g"), Vec::new()));
}

#[test]
fn the_position_follows_the_versions_that_exist() {
    let first = Version { temporary: marker(), ..borrowed(8, "b", Succeeded) };
    let second = Version { temporary: marker().without_marker(), ..borrowed(9, "b", Succeeded) };
    let versions = [unheld(7, "a", Succeeded), first, second, unheld(10, "b", Running)];
    let proposal = Proposal { version: 8, ..Proposal::default() };
    let steps =
        steps::deploy(&target(&versions[..1]), &proposal, &Choice { new: marker(), ..Choice::default() });
    let mut record = Record { next: Some(Change { steps, ..Change::default() }.into()), ..Record::default() };

    record = adopt(&target(&versions[..2]), &record, &versions[1]).0;
    assert_eq!((record.change.at, record.next.as_ref()), (1, None));
    record.change.due_mut().unwrap().version = Some(9);
    record = adopt(&target(&versions[..3]), &record, &versions[2]).0;
    assert_eq!((record.change.at, record.change.version), (3, 9));
    record = adopt(&target(&versions), &record, &versions[2]).0;
    assert_eq!(in_words(&record.change.steps[..record.change.at]), "Job=8 Gate SecondPass=9 Gate HandBack");
}

#[test]
fn a_version_without_a_plan_gets_the_steps_that_it_needs() {
    for (version, expected) in [
        (version(1, "a", Running), "Adopted=1 Gate"),
        (borrowed(1, "a", Running), "Adopted=1 Gate HandBack ApproveInPlace"),
        (
            Version { temporary: marker(), ..borrowed(1, "a", Running) },
            "Adopted=1 Gate SecondPass Gate HandBack ApproveInPlace",
        ),
        (Version { is_delay_step: true, ..borrowed(1, "a", Running) }, "Adopted=1 HandBack ApproveInPlace"),
    ] {
        for stored in [Record::default(), record_of(1)] {
            let change = adopt(&target(std::slice::from_ref(&version)), &stored, &version).0.change;
            assert_eq!((in_words(&change.steps).as_str(), change.at), (expected, 1));
        }
    }
}

#[test]
fn a_delay_step_whose_job_has_not_come_is_handed_back() {
    let versions = [unheld(7, "a", Succeeded), Version { is_delay_step: true, ..borrowed(8, "a", Running) }];
    let proposal = Proposal { version: 8, ..Proposal::default() };
    let steps = steps::deploy(&target(&versions[..1]), &proposal, &Choice { new: delay(), old: delay() });
    let stored = Record { next: Some(Change { steps, ..Change::default() }.into()), ..Record::default() };
    let change = adopt(&target(&versions), &stored, &versions[1]).0.change;
    assert_eq!(in_words(&change.steps), "DelayStep=8 HandBack ApproveInPlace");
}

#[test]
fn a_new_announcement_withdraws_a_revert_and_a_second_pass_but_not_a_hand_back() {
    let sent = |role| vec![Step::from(Submission { role, version: Some(2), ..Submission::default() })];
    let next = borrowed(2, "a", Running);
    for change in [
        Change { steps: sent(Role::SecondPass), ..change_of(1) },
        Change { undo: sent(Role::Revert(0)), ..change_of(1) },
    ] {
        let mut record = Record::from(change);
        assert!(record.announcement_of(&next).is_some());
        record.announce(Change::default());
        assert_eq!(record.announcement_of(&next), None);
    }
    let mut record = Record::from(handing_back(1));
    record.announce(Change::default());
    assert!(record.change.hands_back());
}

#[test]
fn status_has_words_for_each_step() {
    let proposal = Proposal { version: 8, ..Proposal::default() };
    let choice = Choice { new: marker(), old: delay() };
    let steps = steps::deploy(&target(&[unheld(7, "a", Succeeded)]), &proposal, &choice);
    assert_eq!(
        Vec::from_iter(steps.iter().map(Step::to_string)).join(", "),
        "add a shutdown delay, submit the new version, gate, remove the temporary meta key, gate, hand back, approve the in-place update"
    );
}
