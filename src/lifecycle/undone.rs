//! What `status` says of a version that was reverted or rolled back, and of how far the way back has come.

use super::adopt::adopt;
use crate::model::{Failure, Outcome, Phase, Progress, Record, Revert, RolloutState, TargetState};

/// The revert that has made the job what it is now, whether sluicegate or the platform submitted it.
pub fn current_revert(target: &TargetState, record: &Record, progress: Option<&Progress>) -> Option<Revert> {
    let latest = target.latest(record)?;
    // A scaling gives the job a later number than the record has, and so does the end of any rollout on Swarm.
    let still_runs = progress
        .is_some_and(|it| it.rollout == record.change.rollout && it.has_released(latest.release_digest()));
    let on_record =
        if still_runs { record.change.revert.clone() } else { adopt(target, record, latest).0.change.revert };
    on_record.or_else(|| {
        let failed = target.version(latest.number.checked_sub(1)?)?;
        let Some(RolloutState { reverted_to: to @ Some(_), phase: Phase::Failed(cause), .. }) =
            &failed.rollout
        else {
            return None;
        };
        let failure = Failure { cause: cause.clone(), ..Failure::default() };
        Some(Revert { from: failed.number, failure, to: *to, ..Revert::default() })
    })
}

/// As in "web version 4 failed: its check is critical; it was reverted to version 2". `shown` is the revert's rollout.
pub fn describe_revert(Revert { from, failure, to, .. }: &Revert, shown: &Progress, is_idle: bool) -> String {
    let cause = if failure.cause.is_empty() { String::new() } else { format!(": {}", failure.cause) };
    let to = to.map(|to| format!(" to version {to}")).unwrap_or_default();
    let end = match shown.outcome {
        None if !is_idle => format!("it is being reverted{to}"),
        None | Some(Outcome::Succeeded) => format!("it was reverted{to}"),
        Some(_) => format!("the revert{to} did not finish either"),
    };
    format!("{} version {from} failed{cause}; {end}", shown.target)
}

/// The same for a rollback from a version that went bad. `last` is the target's stored progress, and `release` is the
/// digest of the version that runs now.
pub fn describe_rollback(last: &Progress, release: &str, shown: &Progress, is_idle: bool) -> Option<String> {
    let rollback = Some(last).filter(|it| it.rollout == shown.rollout || it.has_released(release))?;
    let to = rollback.rolls_back_to?;
    let (_, bad) = rollback.left_behind().filter(|(left, _)| *left != release)?;
    let end = match shown.outcome {
        None if !is_idle => format!("it is being rolled back to version {to}"),
        None | Some(Outcome::Succeeded) => format!("it was rolled back to version {to}"),
        Some(_) => format!("the rollback to version {to} did not finish"),
    };
    Some(format!("{} version {} went bad: {}; {end}", shown.target, bad.version, bad.evidence))
}
