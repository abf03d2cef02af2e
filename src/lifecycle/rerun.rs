//! What a second run of the same job does. A retried pipeline must never turn green over a failure.

use super::request::Submit;
use crate::model::{Change, GoneBad, Outcome, Phase, Progress, Proposal, Record, TargetState, Version};

/// How the rollout of this same job went, if it is the latest.
#[derive(Debug, PartialEq, Eq)]
pub enum Rerun {
    /// The job is new or has changed, or is to be rolled out again.
    Submit,
    /// Its rollout is held.
    Resume,
    Succeeded,
    Failed {
        version: u64,
        cause: String,
    },
}

pub fn rerun(submit: &Submit, target: &TargetState, record: &Record, progress: &Progress) -> Rerun {
    match earlier_run(&submit.proposal, target, record) {
        Rerun::Succeeded | Rerun::Failed { .. } if submit.redeploy => Rerun::Submit,
        Rerun::Submit if !submit.redeploy => {
            gone_bad(&submit.proposal, target, progress).unwrap_or(Rerun::Submit)
        }
        rerun => rerun,
    }
}

/// If this same job has gone bad after its rollout, and has been rolled back for that.
fn gone_bad(proposal: &Proposal, target: &TargetState, progress: &Progress) -> Option<Rerun> {
    let (release, GoneBad { version, evidence, .. }) = progress.left_behind()?;
    let is_it =
        |it: &Version| Some(&it.content) == proposal.same_as.as_ref() && it.release_digest() == release;
    let is_left = target.current()?.release_digest() != release && target.versions.iter().any(is_it);
    is_left.then(|| Rerun::Failed {
        version: *version,
        cause: format!("it went bad, and was rolled back: {evidence}"),
    })
}

fn earlier_run(proposal: &Proposal, target: &TargetState, record: &Record) -> Rerun {
    let is_same = |version: &&Version| Some(&version.content) == proposal.same_as.as_ref();
    let Some(version) = target.latest(record).filter(is_same) else {
        return target.reverted_failure(record).filter(is_same).map_or(Rerun::Submit, |failed| {
            let change = &record.change;
            let announced = change
                .failure
                .as_ref()
                .filter(|_| change.version == failed.number && !change.undo.is_empty());
            let made = change
                .revert
                .as_ref()
                .filter(|revert| revert.from == failed.number)
                .map(|revert| &revert.failure);
            let cause = announced.or(made).map_or_else(|| cause_of(failed), |failure| failure.cause.clone());
            Rerun::Failed { version: failed.number, cause: format!("{cause}, and was reverted") }
        });
    };
    if version.is_delay_step {
        return if target.hand_back_of(version, record).is_some() { Rerun::Succeeded } else { Rerun::Resume };
    }
    let change = Some(&record.change).filter(|change| change.is_about(version) && version.is_held);
    let failed = |cause: String| Rerun::Failed { version: version.number, cause };
    let has_failed = change.is_some_and(|change| {
        change.failure.is_some() || matches!(change.outcome, Some(Outcome::Failed | Outcome::Unplaced))
    });
    let recorded_cause = change.and_then(|change| Some(change.failure.as_ref()?.cause.clone()));
    match version.phase() {
        Some(Phase::Paused) if has_failed => failed("it has failed before, and is left paused".into()),
        Some(Phase::Running | Phase::Paused) if version.is_borrowed || proposal.borrowed.is_none() => {
            Rerun::Resume
        }
        // It was cancelled, or is being rolled out without a gate. A new version puts either right.
        Some(Phase::Running | Phase::Paused | Phase::Superseded(_)) => Rerun::Submit,
        phase if has_failed || matches!(phase, Some(Phase::Failed(_))) => {
            failed(recorded_cause.unwrap_or_else(|| cause_of(version)))
        }
        None if was_never_stable(version, change) => failed("it never became stable".into()),
        _ => Rerun::Succeeded,
    }
}

/// Nomad forgets a deployment after an hour, but marks only a successful version stable.
pub fn was_never_stable(version: &Version, change: Option<&Change>) -> bool {
    let needed_none = version.is_empty || change.is_some_and(|change| change.rollout.is_empty());
    version.rollout.is_none() && version.is_held && !version.is_stable && !needed_none
}

fn cause_of(version: &Version) -> String {
    match version.phase() {
        Some(Phase::Failed(cause)) => cause.clone(),
        _ => "it is on record as failed".into(),
    }
}
