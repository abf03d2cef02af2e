//! `gate`, and the supervisor: finish whatever is unfinished.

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
    let task = Box::pin(find_task(case, is_asked)).await?;
    match is_asked {
        true => runner::run(case, task, Claim::OutwaitDead, IfTaken::Refuse).await,
        false => runner::run(case, task, Claim::IfFree, IfTaken::Leave).await,
    }
}

pub async fn outside_rollout(case: &mut Case) -> Flow<Summary> {
    runner::run(case, Task::default(), Claim::IfFree, IfTaken::Leave).await
}

/// `is_asked` says that a person has asked for this very target.
async fn find_task(case: &mut Case, is_asked: bool) -> Flow<Task> {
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
        Err(error) => case.warn(format!("a restart or drain would not be seen: {error}")),
    }
    take_up_maintenance(case);
    let target = case.target.clone();
    let subject = rollout_to_gate(case, is_asked).filter(|_| case.instances == Instances::OfRollout);
    let are_others_waiting = case.instances != Instances::OfRollout
        && target.outside_rollout.as_ref().is_some_and(|outside| outside.is_waiting)
        && (is_asked || target.current().is_some_and(|version| !version.settings.opts_out()));
    if subject.is_none() && !are_others_waiting {
        let refusal = target.current().and_then(|version| version.not_gateable.clone()).filter(|_| is_asked);
        refusal.map_or(Ok(()), Err)?;
        return Err(endings::nothing_to_gate(case).into());
    }
    case.ask(Call::Prove { queries: target.queries.clone(), writes: is_asked }, reply_of!(Reply::Proved))
        .await??;
    Ok(Task { subject, ..Task::default() })
}

fn rollout_to_gate(case: &Case, is_asked: bool) -> Option<RolloutName> {
    let (latest, progress) = (latest_change(case), &case.records.progress);
    if let Some((version, change)) =
        latest.as_ref().filter(|(version, _)| is_asked || !version.settings.opts_out())
    {
        let is_gateable = version.is_held || version.not_gateable.is_none() && is_asked;
        let has_rollout =
            version.rollout.is_some() && case.target.hand_back_of(version, &case.records.record).is_none();
        let is_ours = is_gateable || change.revert.is_some() || change.hands_back();
        if is_ours && is_unfinished(case, version) || is_asked && is_gateable && has_rollout {
            return Some(subject_of(case, version));
        }
    }
    // What is left is to close a rollout that the platform has moved on from.
    let is_left_open =
        progress.is_open() && latest.is_none_or(|(version, _)| version.rollout_id() != progress.rollout);
    let name = RolloutName { id: progress.rollout.clone(), version: progress.version, ..case.name.clone() };
    (is_left_open && (!is_asked || case.change().hands_back())).then_some(name)
}
