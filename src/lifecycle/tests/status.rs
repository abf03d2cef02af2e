//! How `status` joins one look with the stored progress.

use super::*;
use crate::lifecycle::{StatusSources, Stored};

fn compose(phase: Phase, snapshot: Snapshot, progress: Option<Progress>, is_gated: bool) -> Progress {
    let control = Ok(control(lock_of(holder("them")).filter(|_| is_gated)));
    let sources =
        StatusSources::new(&target(&[version(1, "a", phase)]), Stored { control, ..stored(None, progress) });
    sources.compose(&seen(snapshot), at(0).time, &Secrets::default()).progress
}

/// What an instance is shown as, which one look alone would call soaking.
fn state(phase: Phase, stored: InstanceState, is_gated: bool, edit: fn(&mut Instance)) -> InstanceState {
    let mut snapshot = snapshot(phase.clone(), None);
    snapshot.groups[0].timing = Timing::default();
    let mut progress = compose(Running, snapshot.clone(), None, true);
    progress.instances[0].state = stored;
    edit(&mut snapshot.instances[0]);
    compose(phase, snapshot, Some(progress), is_gated).instances[0].state
}

fn approve(instance: &mut Instance) {
    instance.verdict = Some(Verdict::Healthy);
}

#[test]
fn an_instance_stays_failed_until_it_is_approved_or_only_runs() {
    use InstanceState::{Approved, Failed};
    assert_eq!(state(Running, Failed, true, |_| {}), Failed);
    assert_eq!(state(Running, Failed, true, approve), Approved);
    assert_eq!(state(Succeeded, Failed, true, |_| {}), Approved);
}

#[test]
fn an_instance_that_has_ended_is_no_longer_waived() {
    use InstanceState::{Gone, Waived};
    assert_eq!(state(Running, Waived, true, |_| {}), Waived);
    assert_eq!(state(Running, Waived, true, |instance| instance.run = Run::Stopped("drained".into())), Gone);
}

#[test]
fn the_stored_soak_counts_only_while_the_instance_is_good_and_someone_gates_it() {
    use InstanceState::{Approved, Ready, Soaking, Starting};
    assert_eq!(state(Running, Soaking, true, approve), Soaking);
    assert_eq!(state(Running, Soaking, false, approve), Approved);
    assert_eq!(state(Running, Ready, true, |_| {}), Ready);
    assert_eq!(state(Running, Ready, false, |_| {}), Soaking);
    assert_eq!(state(Running, Ready, true, approve), Approved);
    assert_eq!(
        state(Running, Ready, true, |instance| instance.run = Run::Starting("again".into())),
        Starting
    );
}

#[test]
fn without_a_gatekeeper_the_cause_of_a_pause_is_shown_while_that_lasts() {
    let mut progress = compose(Paused, snapshot(Paused, None), None, true);
    progress.groups[0].held = Some("paused by ana".into());
    for (phase, expected) in [(Paused, Some("paused by ana")), (Running, None)] {
        let shown = compose(phase.clone(), snapshot(phase, None), Some(progress.clone()), false);
        assert_eq!(shown.groups[0].held.as_deref(), expected);
    }
}

#[test]
fn a_rollout_that_ends_between_two_reads_shows_as_a_success() {
    let shown = compose(Running, snapshot(Succeeded, Some(Verdict::Healthy)), None, false);
    assert_eq!(shown.outcome, Some(Outcome::Succeeded));
}

fn status_of(versions: &[Version], progress: Option<Progress>) -> crate::lifecycle::Status {
    let sources = StatusSources::new(&target(versions), stored(None, progress));
    sources.compose(&seen(snapshot(Succeeded, Some(Verdict::Healthy))), at(0).time, &Secrets::default())
}

#[test]
fn a_revert_by_the_platform_is_told_without_any_record() {
    let mut broken = unheld(1, "b", failed());
    broken.rollout.as_mut().unwrap().reverted_to = Some(0);
    let status = status_of(&[unheld(0, "a", Succeeded), broken, unheld(2, "a", Succeeded)], None);
    assert_eq!(status.undone.unwrap(), "web version 1 failed: it broke; it was reverted to version 0");
}

#[test]
fn the_last_rollout_on_record_is_not_shown_for_a_version_that_was_submitted_past_sluicegate() {
    let shown = |versions: &[Version], rollout: &str| {
        let last = Progress { rollout: rollout.into(), outcome: Some(Outcome::Succeeded), ..progress_of(1) };
        let progress = status_of(versions, Some(last)).progress;
        (progress.version, progress.outcome.is_some())
    };
    let gated = || borrowed(1, "a", Succeeded);
    assert_eq!(shown(&[gated()], "d1"), (1, true));
    assert_eq!(shown(&[gated(), unheld(2, "a", Succeeded)], "d1"), (1, true), "its hand-back");
    assert_eq!(shown(&[gated(), unheld(2, "b", Succeeded)], "d1"), (2, false));
    assert_eq!(shown(&[gated(), unheld(5, "b", Succeeded)], ""), (5, false), "it needed no rollout");
    assert_eq!(shown(&[unheld(0, "b", Succeeded)], "d1"), (0, false), "after a purge");
    assert_eq!(shown(&[unheld(1, "b", Succeeded)], "of a purged job"), (1, false));
}
