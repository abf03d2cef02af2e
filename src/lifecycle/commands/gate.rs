//! `gate`, and the supervisor: finish whatever is unfinished.

use super::restart_wanted::restart_if_due;
use crate::{
    lifecycle::{
        case::{Case, Claim, Flow, PATIENTLY},
        endings,
        messages::{Call, Reply},
        request::Goal,
        routine::reply_of,
        runner::{self, IfTaken, Task},
        unfinished::{is_unfinished, latest_change, subject_of, take_up_maintenance},
    },
    model::{Instances, RolloutName, Summary, Version},
};

pub async fn gate(case: &mut Case) -> Flow<Summary> {
    let is_asked = matches!(case.request.goal, Goal::Gate);
    match Box::pin(find_task(case, is_asked)).await? {
        Some(task) if is_asked => runner::run(case, task, Claim::OutwaitDead, IfTaken::Refuse).await,
        Some(task) => runner::run(case, task, Claim::IfFree, IfTaken::Leave).await,
        None => match case.request.goal {
            Goal::Adopt { wanted_since: Some(noticed), .. } => Box::pin(restart_if_due(case, noticed)).await,
            _ => Box::pin(nothing_to_gate(case, is_asked)).await,
        },
    }
}

/// A rollout that was left open and then replaced would stay in `status` for good. It is closed without a word, since
/// the person has asked about the target as it is now.
async fn nothing_to_gate(case: &mut Case, is_asked: bool) -> Flow<Summary> {
    let refusal = case.target.current().and_then(|version| version.not_gateable.clone()).filter(|_| is_asked);
    let said = endings::nothing_to_gate(case);
    if let Some(left_open) = left_open(case).filter(|_| case.instances == Instances::OfRollout) {
        case.fall_silent();
        let task = Task { only_closes: true, ..Task::resume(left_open) };
        runner::run(case, task, Claim::IfFree, IfTaken::Leave).await.ok();
    }
    Ok(refusal.map_or(Ok(said), Err)?)
}

pub async fn outside_rollout(case: &mut Case) -> Flow<Summary> {
    runner::run(case, Task::default(), Claim::IfFree, IfTaken::Leave).await
}

/// `is_asked` says that a person has asked for this very target.
async fn find_task(case: &mut Case, is_asked: bool) -> Flow<Option<Task>> {
    match case.peek(PATIENTLY).await? {
        Ok(()) => {}
        Err(error) if !is_asked || case.target.current().is_some_and(Version::is_rolling_out) => {
            return Err(case.without_store(error).into());
        }
        Err(error) if error.is_lasting() || !case.target.capabilities.takes_temporary_values => {}
        // It would tell of the last version's rollout, though a restart or a drain may have come since.
        Err(error) if rollout_to_gate(case, is_asked).is_some() => {
            return Err(case.without_store(error).into());
        }
        Err(error) => case.warn(format!("cannot tell whether a restart or drain is under way: {error}")),
    }
    take_up_maintenance(case);
    let target = case.target.clone();
    let subject = rollout_to_gate(case, is_asked).filter(|_| case.instances == Instances::OfRollout);
    let are_others_waiting = case.instances != Instances::OfRollout
        && target.outside_rollout.as_ref().is_some_and(|outside| outside.is_waiting)
        && (is_asked || target.current().is_some_and(|version| !version.settings.opts_out()));
    if subject.is_none() && !are_others_waiting {
        return Ok(None);
    }
    case.ask(Call::Prove { queries: target.queries.clone(), writes: is_asked }, reply_of!(Reply::Proved))
        .await??;
    Ok(Some(Task { subject, ..Task::default() }))
}

fn rollout_to_gate(case: &Case, is_asked: bool) -> Option<RolloutName> {
    let latest = latest_change(case);
    if let Some((version, change)) =
        latest.as_ref().filter(|(version, _)| is_asked || !version.settings.opts_out())
    {
        let is_gateable = change.controls(version)
            || case.adopts(version, change)
            || version.not_gateable.is_none() && is_asked;
        let has_rollout =
            version.rollout.is_some() && case.target.hand_back_of(version, &case.records.record).is_none();
        // A gatekeeper that came too late to adopt it may have left its progress open.
        let is_left_open = !version.is_rolling_out() && case.records.progress.is_open_for(version);
        let is_ours = is_gateable || is_left_open || change.revert.is_some() || change.hands_back();
        if is_ours && is_unfinished(case, version) || is_asked && is_gateable && has_rollout {
            return Some(subject_of(case, version));
        }
    }
    left_open(case).filter(|_| !is_asked || case.change().hands_back())
}

/// The rollout that is still open on record, though the platform has moved on from it.
fn left_open(case: &Case) -> Option<RolloutName> {
    let (latest, progress) = (case.target.latest(&case.records.record), &case.records.progress);
    let is_replaced = latest.is_none_or(|version| version.rollout_id() != progress.rollout);
    let name = RolloutName { id: progress.rollout.clone(), version: progress.version, ..case.name.clone() };
    (progress.is_open() && is_replaced).then_some(name)
}
