//! The steps of each kind of change: which versions it makes, and in what order.
//!
//! A zero-downtime deploy over version 7 makes up to four versions. Each is undone in its own way.
//!
//! | Version | Role | If the change gets no further |
//! |---|---|---|
//! | 8 | `DelayStep` | `remaining_for` hands it back, which leaves the job as version 7 had it. |
//! | 9 | `Job` | `undo` reverts to the last stable version. |
//! | 10 | `SecondPass` | The same, since a first pass does not count as stable. |
//! | 11 | `HandBack` | Nothing is left to undo, and the next gatekeeper finishes it. |

use crate::{
    lifecycle::zero_downtime::Choice,
    model::{Borrowed, Proposal, Role, Step, Submission, TargetState, Temporary, Version},
};

/// A deploy or a rollback.
pub fn deploy(target: &TargetState, proposal: &Proposal, values: &Choice) -> Vec<Step> {
    let delay_step = target.current().filter(|_| !values.old.is_empty()).map(|running| Submission {
        borrowed: target.without_delay_steps(running).and_then(|base| base.own_values.clone()),
        ..copy_of(running, Role::DelayStep, values.old.clone())
    });
    let job = Submission {
        role: Role::Job,
        temporary: values.new.clone(),
        version: Some(proposal.version + u64::from(delay_step.is_some())),
        fingerprint: proposal.fingerprint.clone(),
        borrowed: proposal.borrowed.clone(),
        ..Submission::default()
    };
    let is_borrowed = proposal.borrowed.is_some() || !values.new.is_empty();
    delay_step.into_iter().map(Step::from).chain(roll_out(job, is_borrowed)).collect()
}

/// A restart, or one job's part in a drain. Without temporary values it makes no version.
pub fn maintenance(target: &TargetState, running: &Version, temporary: Temporary) -> Vec<Step> {
    if temporary.is_empty() {
        return vec![Step::Gate];
    }
    let surge =
        Submission { borrowed: target.own_values_of(running), ..copy_of(running, Role::Surge, temporary) };
    roll_out(surge, true)
}

/// A revert is rolled out like any version. `own` are the `update` values that it is handed back with.
pub fn undo(
    target: &TargetState,
    failed: &Version,
    stable: &Version,
    own: Option<Borrowed>,
    temporary: Temporary,
) -> Vec<Step> {
    let scaled_counts = target.scaled_counts(failed, stable);
    // These tell our revert from a scaling that takes its number.
    let copied_counts = match scaled_counts.is_empty() {
        true => stable.content.counts.clone(),
        false if failed.content.digest == stable.content.digest => failed.content.counts.clone(),
        // The digests differ, which is enough. The counts are not certain, since the platform has bounds for them.
        false => Vec::new(),
    };
    let revert = Submission {
        version: Some(failed.number + 1),
        borrowed: own,
        scaled_counts,
        copied_counts,
        ..copy_of(stable, Role::Revert(stable.number), temporary)
    };
    roll_out(revert, true)
}

/// The steps that remain once this version is submitted, whoever has made it.
pub fn remaining_for(version: &Version) -> Vec<Step> {
    match version.is_delay_step {
        true => hand_back().into(),
        false => after_submitting(&version.temporary, version.is_borrowed),
    }
}

fn roll_out(submission: Submission, is_borrowed: bool) -> Vec<Step> {
    let rest = after_submitting(&submission.temporary, is_borrowed);
    [submission.into()].into_iter().chain(rest).collect()
}

fn after_submitting(temporary: &Temporary, is_borrowed: bool) -> Vec<Step> {
    let mut steps = vec![Step::Gate];
    // Removing a marker replaces every instance again, so that is gated too.
    if temporary.has_marker() {
        let second_pass = Submission {
            role: Role::SecondPass,
            temporary: temporary.without_marker(),
            ..Submission::default()
        };
        steps.extend([second_pass.into(), Step::Gate]);
    }
    if is_borrowed {
        steps.extend(hand_back());
    }
    steps
}

fn hand_back() -> [Step; 2] {
    [Submission { role: Role::HandBack, ..Submission::default() }.into(), Step::ApproveInPlace]
}

fn copy_of(version: &Version, role: Role, temporary: Temporary) -> Submission {
    Submission {
        role,
        temporary,
        version: Some(version.number + 1),
        copy_of: Some(version.content.digest.clone()),
        copied_counts: version.content.counts.clone(),
        ..Submission::default()
    }
}
