//! Which change a version belongs to, and where in its plan that change is.
//!
//! The record says so for every version that we have made. Only this file guesses: for a version that someone else
//! has made, and for one whose record is lost. A guess never weakens the gate, and if the settings cannot be told, the
//! rollout is held.

use super::plan::steps;
use crate::model::{
    Change, Failure, Memory, Outcome, Phase, Record, Revert, Role, RolloutState, Step, Submission,
    TargetState, Version,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The record is about it.
    Recorded,
    /// It was submitted as the record announced, or by the platform as a revert.
    Announced,
    /// Someone has scaled the job in the middle of a change, which goes on with the new count.
    Scaled,
    /// It repeats or undoes an unfinished rollout, and is gated as that was.
    Inherited,
    /// The record says nothing of it.
    New,
}

/// The record that this version has or should get, given the one that is stored.
pub fn adopt(target: &TargetState, stored: &Record, version: &Version) -> (Record, Origin) {
    let (mut record, origin) = if stored.change.is_about(version) {
        (stored.clone(), Origin::Recorded)
    } else {
        let (change, origin) = first_sight(target, stored, version);
        let is_to_come = stored.announced().is_some_and(|next| next.version > Some(version.number));
        (Record { change, next: stored.next.clone().filter(|_| is_to_come), without_version: None }, origin)
    };
    let is_handed_back = target.hand_back_of(version, &record).is_some();
    find_position(&mut record.change, version, is_handed_back);
    (record, origin)
}

/// Moves on to the step after this version. What is left of the plan is replaced if it would not do for the version.
fn find_position(change: &mut Change, version: &Version, is_handed_back: bool) {
    let has_made_it = |step: &Step| {
        step.submission().is_some_and(|it| it.version == Some(version.number) && it.role != Role::HandBack)
    };
    change.at = change.steps.iter().position(has_made_it).map_or(0, |at| at + 1);
    let needed = steps::remaining_for(version);
    if !includes(&change.steps[change.at..], &needed) {
        change.steps.truncate(change.at);
        if change.steps.is_empty() {
            change.steps.push(made_by_others(Role::Adopted, version));
        }
        change.at = change.steps.len();
        change.steps.extend(needed);
    }
    let hand_back = change.steps.iter().position(|step| step.role() == Some(Role::HandBack));
    if let Some(at) = hand_back.filter(|_| is_handed_back) {
        change.at = at + 1;
    }
}

/// Whether the steps that are left begin as the needed ones do, and make every version that those make.
fn includes(left: &[Step], needed: &[Step]) -> bool {
    let is_made = |role: Role| left.iter().any(|step| step.role() == Some(role));
    left.first().map(Step::role) == needed.first().map(Step::role)
        && needed.iter().filter_map(Step::role).all(is_made)
}

/// For a version that the record is not about yet.
fn first_sight(target: &TargetState, stored: &Record, version: &Version) -> (Change, Origin) {
    let announced = announced(stored, version);
    // Whoever gated it first would have replaced the record that we have.
    let is_partial = announced.is_none();
    let (known, origin) = announced
        .map(|change| (change, Origin::Announced))
        .or_else(|| from_predecessor(target, stored, version))
        .unwrap_or_else(|| (unannounced(target, stored, version), Origin::New));
    let left = target.leftovers(stored);
    let change = Change {
        version: version.number,
        rollout: version.rollout_id().into(),
        borrowed: known.borrowed.filter(|_| version.is_borrowed),
        maintenance: known.maintenance.filter(|_| version.is_borrowed),
        pacing: known.pacing.filter(|_| version.can_be_paced),
        memory: Memory {
            is_partial,
            earlier_baselines: left.baselines,
            unproven: &left.unproven | &known.memory.unproven,
            ..known.memory
        },
        ..known
    };
    (change, origin)
}

fn announced(stored: &Record, version: &Version) -> Option<Change> {
    let mut change = stored.announcement_of(version)?;
    let submission = change.due_mut()?;
    submission.version = Some(version.number);
    change.borrowed = submission.borrowed.take();
    Some(change)
}

/// What follows from the version just before this one, if anything is known of that.
fn from_predecessor(target: &TargetState, stored: &Record, version: &Version) -> Option<(Change, Origin)> {
    let earlier =
        target.before(version.number).next().filter(|earlier| earlier.number + 1 == version.number)?;
    let (record, origin) = adopt(target, stored, earlier);
    if origin == Origin::New {
        return None;
    }
    let (is_hand_back, change) = (target.hand_back_of(earlier, &record).is_some(), record.change);
    if let Some(RolloutState { reverted_to: to @ Some(_), phase: Phase::Failed(cause), .. }) =
        &earlier.rollout
    {
        let failure =
            change.failure.clone().unwrap_or_else(|| Failure { cause: cause.clone(), ..Failure::default() });
        let revert =
            Revert { from: earlier.number, failure, to: *to, digest: version.content.digest.clone() };
        return Some((
            Change { borrowed: target.own_values_of(version), ..change.reverted(revert) },
            Origin::Announced,
        ));
    }
    if target.second_pass_of(earlier).is_some() {
        return Some((change.continued(), Origin::Announced));
    }
    if let Some(scaled) = scaled(target, earlier, &change, version).filter(|_| !is_hand_back) {
        return Some((scaled, Origin::Scaled));
    }
    inherit(target, earlier, change, version).map(|change| (change, Origin::Inherited))
}

/// A change takes a new count over as the job's own. It goes on from there, or stays failed. `change` is that of
/// `earlier`.
fn scaled(target: &TargetState, earlier: &Version, change: &Change, version: &Version) -> Option<Change> {
    let needs_gate = is_gated_after(change, version)
        && version.rollout.is_some()
        && target.capabilities.takes_temporary_values;
    let has_failed = change.failure.is_some() || matches!(earlier.phase(), Some(Phase::Failed(_)));
    let failure = lasting_failure(target, earlier, change);
    let is_under_way = change.outcome.is_none() && !earlier.is_delay_step && has_failed == failure.is_some();
    if !version.is_scaling_of(earlier) || !needs_gate || !is_under_way {
        return None;
    }
    let steps = change.steps.iter().take(change.at).cloned().chain([made_by_others(Role::Scaling, version)]);
    Some(Change {
        steps: steps.collect(),
        failure,
        maintenance: change.maintenance.clone(),
        started_frozen: change.started_frozen,
        memory: Memory { baselines: change.memory.baselines.clone(), ..Memory::default() },
        ..change.continued()
    })
}

/// Whether a version that follows this change would be held, or paced as the change was.
fn is_gated_after(change: &Change, version: &Version) -> bool {
    version.is_held || version.can_be_paced && change.is_adopted()
}

fn made_by_others(role: Role, version: &Version) -> Step {
    Submission {
        role,
        temporary: version.temporary.clone(),
        version: Some(version.number),
        ..Submission::default()
    }
    .into()
}

/// A version that repeats or undoes an unfinished one is gated as that was. `change` is that of `earlier`.
fn inherit(target: &TargetState, earlier: &Version, change: Change, version: &Version) -> Option<Change> {
    let is_same = |other: &Version| other.content.digest == version.content.digest;
    // It can only be a revert whose announcement was lost, or was never made because Consul was down. Or it is the
    // platform's own, and the rollout that would tell has been collected.
    let goes_back = (version.is_borrowed || earlier.rollout.is_none())
        && change.outcome.is_none_or(|outcome| outcome == Outcome::Superseded)
        && target.revert_target(earlier).is_ok_and(is_same);
    if !is_gated_after(&change, version) || earlier.is_stable || !is_same(earlier) && !goes_back {
        return None;
    }
    Some(Change {
        revert: None,
        rolls_back_to: change.rolls_back_to.filter(|_| !goes_back),
        borrowed: target.own_values_of(version).filter(|_| goes_back).or(change.borrowed.clone()),
        started_frozen: change.started_frozen,
        failure: lasting_failure(target, earlier, &change).filter(|_| version.is_scaling_of(earlier)),
        memory: Memory { baselines: change.memory.baselines.clone(), ..Memory::default() },
        ..change.continued()
    })
}

/// A scaling makes a new version of a change that has failed, and the platform rolls that out afresh. It stays failed.
fn lasting_failure(target: &TargetState, failed: &Version, change: &Change) -> Option<Failure> {
    let is_change = !change.goes_back() && change.maintenance.is_none();
    let failure = match (change.failure.clone(), failed.phase()) {
        (Some(failure), _) => failure,
        (None, Some(Phase::Failed(cause))) => Failure { cause: cause.clone(), ..Failure::default() },
        (None, _) => return None,
    };
    // A smaller count is a cure for a lack of room.
    (is_change && target.capabilities.takes_temporary_values && !failure.unplaced).then(|| Failure {
        instances: Vec::new(),
        revert: failure.revert && change.outcome.is_none(),
        way_out: Some(
            "this version only changes the count of a version that had failed; to try it again, use `sluicegate run --redeploy`"
                .into(),
        ),
        ..failure
    })
}

/// A version in our form was submitted by a `run`, which may have had flags and hooks.
fn unannounced(target: &TargetState, stored: &Record, version: &Version) -> Change {
    let recorded = &stored.change;
    // Scaling or reverting a borrowed job makes a later version, with the same values to hand back.
    let is_a_copy =
        target.before(version.number).any(|earlier| earlier.content.digest == version.content.digest);
    // A job's own values can happen to be the ones that we borrow.
    let only_looks_borrowed =
        recorded.borrowed.is_none() && target.version(recorded.version).is_some_and(|it| it.is_borrowed);
    let is_explained =
        *stored != Record::default() && !recorded.settings_unknown && (is_a_copy || only_looks_borrowed);
    let settings_unknown = version.is_borrowed && target.capabilities.forgets_own_values && !is_explained;
    let borrowed = target.own_values_of(version).or_else(|| recorded.borrowed.clone().filter(|_| is_a_copy));
    Change { borrowed, settings_unknown, ..Change::default() }
}
