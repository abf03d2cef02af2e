//! What a change needs next, going only by its plan and by what has been seen. A successor decides just as the first
//! gatekeeper did, which is why dying between two writes changes only the time taken.

use super::rerun::was_never_stable;
use crate::model::{
    Change, Error, ErrorKind, Failure, Phase, PlatformCommand, Result, Role, Step, Submission, TargetState,
    Version,
};

pub struct Seen<'a> {
    pub target: &'a TargetState,
    /// The last one that the change has made, other than its hand-back.
    pub version: &'a Version,
    pub hand_back: Option<&'a Version>,
    pub attempt: &'a Attempt,
    /// Nobody has asked for this version, and nothing was on record of it.
    pub is_stray: bool,
    pub is_revert_asked: bool,
    /// Someone else holds the lock.
    pub is_following: bool,
}

/// What this gatekeeper has itself done for the version. A successor does it all again, since the world has moved on.
#[derive(Default)]
pub struct Attempt {
    pub has_gated: bool,
    /// When the gate ended, an extra instance stood in for one that was let through and does not serve.
    pub needs_extra: bool,
    pub has_planned_undo: bool,
    /// Each write is tried once, and the next look tells its effect.
    pub sent: Vec<(PlatformCommand, Result<()>)>,
}

#[derive(Debug)]
pub enum Decision {
    Gate,
    /// A write that makes no version.
    Send(PlatformCommand),
    /// Make the version that is due in the plan.
    Submit(PlatformCommand),
    ApproveInPlace,
    /// Plan the steps of a revert to this version.
    PlanUndo(u64),
    /// Make the first version of those steps.
    Undo(PlatformCommand),
    Succeed,
    Fail(Failure, NoRevert),
    /// A server is out of reach. The change stays open, for the next gatekeeper.
    GiveUp(Error),
    NothingToGate,
}

/// Why a change that has failed stays as it is.
#[derive(Debug)]
pub enum NoRevert {
    NotWanted,
    Impossible(String),
    /// `None` if the platform accepted the revert, and made no version of it.
    Refused(Option<Error>),
}

pub fn reconcile(change: &Change, seen: &Seen) -> Decision {
    // Each arm gives `None` for a step that needs nothing more.
    let decide = |step: &Step| match step {
        Step::Submit(submission) => submit(submission, change, seen),
        Step::Gate => gate(change, seen),
        Step::ApproveInPlace => approve_in_place(change, seen),
    };
    change.steps.iter().skip(change.at).find_map(decide).unwrap_or(Decision::Succeed)
}

fn gate(change: &Change, seen: &Seen) -> Option<Decision> {
    let Seen { target, version, attempt, .. } = seen;
    if version.rollout.is_some() && !attempt.has_gated {
        let must_remove =
            target.capabilities.waits_for_earlier_instances && version.is_rolling_out() && !seen.is_following;
        let removal = must_remove
            .then(|| attempt.send_first(PlatformCommand::RemoveFailed { goes_back: change.goes_back() }));
        return removal.flatten().or(Some(Decision::Gate));
    }
    match &change.failure {
        Some(failure) => Some(after_failure(failure, change, seen)),
        None if version.rollout.is_some() => None,
        None if seen.is_stray => Some(Decision::NothingToGate),
        None => was_never_stable(version, Some(change)).then(|| {
            after_failure(
                &Failure { cause: "it never became stable".into(), ..Failure::default() },
                change,
                seen,
            )
        }),
    }
}

fn submit(submission: &Submission, change: &Change, seen: &Seen) -> Option<Decision> {
    let Seen { target, version, .. } = seen;
    let command = match submission.role {
        Role::HandBack if version.is_delay_step => PlatformCommand::HandBack(
            target.without_delay_steps(version).and_then(|base| base.own_values.clone()),
        ),
        _ if !version.is_borrowed => return None,
        Role::SecondPass => version.temporary.has_marker().then_some(PlatformCommand::RemoveMarker)?,
        Role::HandBack if seen.attempt.needs_extra => return None,
        Role::HandBack => hand_back(change, seen)?,
        // Only the command that has planned a change makes its first versions.
        Role::DelayStep | Role::Job | Role::Surge | Role::Revert(_) | Role::Scaling | Role::Adopted => {
            return None;
        }
    };
    Some(match seen.attempt.result_of(&command) {
        None => Decision::Submit(command),
        Some(Err(error)) if error.kind == ErrorKind::Unavailable => Decision::GiveUp(error.clone()),
        // The version has passed the gate, whatever has become of this.
        Some(_) => Decision::Succeed,
    })
}

/// `None` if the job must stay held, and has no temporary value to give back.
fn hand_back(change: &Change, Seen { target, version, .. }: &Seen) -> Option<PlatformCommand> {
    // The platform's own health tracking could fail the very instance that was let through.
    let is_allowed = !target.capabilities.forgets_own_values
        || change.borrowed.as_ref().is_some_and(|own| !change.overridden || own.is_held());
    (is_allowed || !version.temporary.is_empty())
        .then(|| PlatformCommand::HandBack(change.borrowed.clone().filter(|_| is_allowed)))
}

fn approve_in_place(change: &Change, Seen { target, version, hand_back, .. }: &Seen) -> Option<Decision> {
    let own = hand_back.filter(|own| own.phase() == Some(&Phase::Running))?;
    let is_ours = change.outcome.is_none() || change.hands_back() || own.is_held;
    // A delay step has passed no gate, so its instances are only as proven as they were before it.
    let is_proven = !version.is_delay_step
        || own.is_held
        || target.without_delay_steps(version).is_some_and(|base| base.is_stable);
    (is_ours && is_proven).then_some(Decision::ApproveInPlace)
}

fn after_failure(failure: &Failure, change: &Change, seen: &Seen) -> Decision {
    let Seen { target, version, attempt, .. } = seen;
    if target.capabilities.keeps_late_failures
        && version.is_rolling_out()
        && let Some(decision) =
            attempt.send_first(PlatformCommand::Fail { failure: failure.clone(), undecided: Vec::new() })
    {
        return decision;
    }
    let stays = |why: NoRevert| Decision::Fail(failure.clone(), why);
    // A revert is never reverted by itself.
    let is_due = failure.revert && change.outcome.is_none() && change.revert.is_none();
    if !is_due && !seen.is_revert_asked {
        return stays(NoRevert::NotWanted);
    }
    let to = match target.revert_target(version) {
        Ok(stable) => stable.number,
        Err(why) => return stays(NoRevert::Impossible(why)),
    };
    let planned = change.undo.first().and_then(Step::submission);
    let Some(revert) = planned.filter(|revert| attempt.has_planned_undo && revert.role == Role::Revert(to))
    else {
        return Decision::PlanUndo(to);
    };
    let Submission { scaled_counts: counts, borrowed: own, temporary, .. } = revert.clone();
    let command = PlatformCommand::Revert { to, counts, own, temporary };
    match attempt.result_of(&command) {
        None => Decision::Undo(command),
        Some(Err(error)) if error.kind == ErrorKind::Unavailable => Decision::GiveUp(error.clone()),
        Some(result) => stays(NoRevert::Refused(result.clone().err())),
    }
}

impl Attempt {
    pub fn result_of(&self, command: &PlatformCommand) -> Option<&Result<()>> {
        self.sent.iter().find(|(sent, _)| sent == command).map(|(_, result)| result)
    }

    /// For a write without which nothing can follow. `None` once it has been made.
    fn send_first(&self, command: PlatformCommand) -> Option<Decision> {
        match self.result_of(&command) {
            None => Some(Decision::Send(command)),
            Some(result) => result.clone().err().map(Decision::GiveUp),
        }
    }
}
