//! A paced rollout as the gate is to see it, and when the platform is to be paused and resumed.

use std::collections::BTreeSet;

use crate::model::{
    Batching, Change, Instance, InstanceId, OurPause, Override, Pacing, Phase, PlatformCommand, Policy,
    Promote, Role, Snapshot, Steps, TargetState, Verb, Verdict, Version,
};

/// Whether a version that nobody paces yet could be. `change` is the one that it belongs to.
pub fn may_be_adopted(target: &TargetState, version: &Version, change: &Change) -> bool {
    // A scaling of a good version replaces nothing.
    let is_only_scaled =
        target.before(version.number).next().is_some_and(|it| it.is_stable && version.is_scaling_of(it));
    // A job of ours that is not held was forced.
    let is_forced = change.submission(Role::Job).is_some();
    version.can_be_paced && change.outcome.is_none() && !is_only_scaled && !is_forced
}

/// Leaves of the user's steps and order what applies to this version of the change.
pub fn fit_batching(policy: &mut Policy, change: &Change, target: &TargetState, version: &Version) {
    let is_move = change.maintenance.as_ref().is_some_and(|it| it.purpose.is_move());
    if is_move || policy.ungated || !change.controls(version) {
        policy.batching = Batching::default();
    }
    let Some(steps) = &mut policy.batching.steps else { return };
    if change.revert.is_some() {
        *steps = Steps::largest();
    } else if target.is_second_pass(version) {
        *steps = steps.unattended();
    } else if change.submission(Role::Job).is_some() {
        // Any canaries are only its first step, so the step says who promotes them.
        policy.promote = match policy.promote {
            _ if !steps.all()[0].awaits_promotion && version.temporary.extra() > 0 => Some(Promote::Auto),
            Some(Promote::Manual) => Some(Promote::Manual),
            _ => Some(Promote::Wait),
        };
    }
}

/// What our pause is to become, with the request that makes it so. `snapshot` is as the platform has it.
pub fn next_pause(
    pacing: &Pacing,
    is_promoting: bool,
    snapshot: &Snapshot,
    overrides: &[Override],
) -> Option<(OurPause, Option<PlatformCommand>)> {
    let old = snapshot
        .old
        .iter()
        .find(|old| old.is_live() && snapshot.groups.iter().any(|it| it.name == old.group));
    let is_resumed_by_hand =
        Override::last_pause_or_resume(overrides).is_some_and(|done| done.verb == Verb::Resume);
    Some(match (pacing.pause, &snapshot.phase) {
        // Nothing goes on without a verdict, so the pause can wait for what it would keep from starting.
        (OurPause::NotYet, phase)
            if pacing.is_held && (*phase == Phase::Paused || is_promoting || !is_placed(snapshot)) =>
        {
            return None;
        }
        (OurPause::NotYet | OurPause::Pausing, Phase::Running) => {
            (OurPause::Pausing, Some(PlatformCommand::PauseToPace(old?.id.clone())))
        }
        // `sluicegate resume` gives us a pause that we found.
        (OurPause::NotYet, Phase::Paused) if is_resumed_by_hand => (OurPause::Paused, None),
        (OurPause::Pausing, Phase::Paused) => (OurPause::Paused, None),
        (OurPause::Paused, Phase::Running) => (OurPause::Lifted, None),
        // A pause also keeps the platform from adding instances, and from replacing one that crashes.
        (OurPause::Paused | OurPause::Resuming, Phase::Paused)
            if old.is_none() && !pacing.verdicts.is_paused(overrides) =>
        {
            (OurPause::Resuming, Some(PlatformCommand::Resume))
        }
        (OurPause::Resuming, Phase::Running) => (OurPause::Resumed, None),
        _ => return None,
    })
}

/// Whether every group has all its instances, old and new together, and no canaries.
fn is_placed(snapshot: &Snapshot) -> bool {
    snapshot.groups.iter().all(|group| {
        !group.needs_promotion()
            && snapshot.live().filter(|it| it.group == group.name).count() >= group.desired
    })
}

/// A pause that a person has made in the platform while we had none, or its end, if `overrides` lack that.
pub fn unrecorded_steering(pacing: &Pacing, snapshot: &Snapshot, overrides: &[Override]) -> Option<Verb> {
    // One that went through sluicegate has a number.
    let last = Override::last_pause_or_resume(overrides).map(|done| (done.verb, done.number));
    match (&snapshot.phase, last) {
        _ if pacing.is_held || !matches!(pacing.pause, OurPause::NotYet | OurPause::Resumed) => None,
        (Phase::Paused, None | Some((Verb::Resume, 0))) => Some(Verb::Pause),
        (Phase::Running, Some((Verb::Pause, 0))) => Some(Verb::Resume),
        _ => None,
    }
}

/// Leaves any other rollout as it is. `sent` are the instances that this gatekeeper has stopped.
pub fn recast(snapshot: &mut Snapshot, change: &Change, overrides: &[Override], sent: &BTreeSet<InstanceId>) {
    let Some(pacing @ Pacing { pause, verdicts, is_held }) = change.pacing.as_deref() else { return };
    for instance in
        snapshot.instances.iter_mut().filter(|it| !is_held && it.verdict != Some(Verdict::Unhealthy))
    {
        instance.verdict = verdicts.is_approved(&instance.id, overrides).then_some(Verdict::Healthy);
    }
    // Before promotion, an old instance that is stopped comes back as it was.
    let starts_batches = *pause == OurPause::Paused
        && snapshot.phase == Phase::Paused
        && !snapshot.groups.iter().any(|group| group.needs_promotion());
    for old in &mut snapshot.old {
        old.is_due = starts_batches && old.is_live() && !sent.contains(&old.id);
    }
    let due: Vec<&Instance> = snapshot.old.iter().filter(|old| old.is_due).collect();
    let stopped = change.memory.begun.keys().filter(|id| due.iter().all(|old| old.id != **id)).count();
    for group in snapshot.groups.iter_mut().filter(|_| !is_held) {
        // The pause holds the platform's own promotion.
        (group.auto_promote, group.promotes_itself) = (group.promotes_itself, false);
        // After canaries, the instances of a raised count come only once the pause has ended. No batch waits for them.
        let left = due.iter().filter(|old| old.group == group.name).count();
        if group.canaries > 0 && left > 0 {
            group.desired = group.desired.min(group.canaries + stopped + left);
        }
    }
    snapshot.phase = match &snapshot.phase {
        phase if *is_held && !pacing.owns_pause() => phase.clone(),
        Phase::Running | Phase::Paused if verdicts.is_paused(overrides) => Phase::Paused,
        Phase::Paused if pacing.owns_pause() => Phase::Running,
        phase => phase.clone(),
    };
}
