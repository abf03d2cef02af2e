//! The loop: read, decide, do one thing. Every change comes through it, a new one as well as one that is taken over.

use super::{
    approve::approve_in_place,
    begin::begin,
    closing::{close, give_up, leave, overtaken, write},
    gate_step::{follow, gate_outside_rollout, gate_rollout},
    journal::{record_unseen, save_open_progress, take_on},
    lock::{IfTaken, acquire, lock_changed, not_gated},
    state::{Reread, Runner, Task, moved_on},
};
use crate::{
    lifecycle::{
        adopt::{Origin, adopt},
        case::{BRIEFLY, Case, Claim, Flow, Halt, PATIENTLY},
        endings, plan,
        reconcile::{Decision, Seen, reconcile},
    },
    model::{Instances, PlatformCommand, Role, Step, StoreError, Summary, Version},
};

/// Takes the lock, unless the command has it or must do without, and carries the task out.
pub async fn run(case: &mut Case, task: Task, claim: Claim, if_taken: IfTaken) -> Flow<Summary> {
    let mut runner = Box::new(Runner::new(case, task));
    let mut next = Box::pin(acquire(&mut runner, claim, if_taken)).await.map(|()| Reread::RecordsAndTarget);
    loop {
        next = match next {
            Ok(reread) => step(&mut runner, reread).await,
            Err(Halt::Lock(event)) => lock_changed(&mut runner, *event).map(|()| Reread::RecordsAndTarget),
            Err(Halt::End(result)) => return Ok((*result)?),
        };
    }
}

async fn step(runner: &mut Runner<'_>, reread: Reread) -> Flow<Reread> {
    Box::pin(read(runner, reread)).await?;
    if runner.case.instances != Instances::OfRollout {
        return Box::pin(gate_outside_rollout(runner)).await;
    }
    let target = runner.case.target.clone();
    let Some(subject) = &runner.task.subject else { return Box::pin(begin(runner)).await };
    let subject = runner.task.subject.insert(moved_on(runner.case, &target, subject)).clone();
    record_unseen(runner, Some(subject.version));
    let Some(version) = target.latest(&runner.case.records.record) else {
        return Err(Box::pin(overtaken(runner, &subject)).await);
    };
    {
        let (record, origin) = adopt(&target, &runner.case.records.record, version);
        let is_same_rollout =
            [subject.id.as_str(), ""].contains(&version.rollout_id()) || subject.id.is_empty();
        let is_subject = version.number == subject.version && is_same_rollout;
        if is_subject || record.change.reverts() == Some(subject.version) {
            take_on(runner, version, record, origin);
        } else {
            return Err(Box::pin(overtaken(runner, &subject)).await);
        }
    }
    let case = &*runner.case;
    let seen = Seen {
        target: &target,
        version,
        hand_back: target.hand_back_of(version, &case.records.record),
        attempt: &runner.attempt,
        is_stray: matches!(runner.origin, Origin::Inherited | Origin::New) && case.request.submit().is_none(),
        is_revert_asked: case.is_revert_asked(case.change()),
        is_following: case.is_following(),
    };
    match reconcile(case.change(), &seen) {
        // Without a version, only the holder's record shows how far it has come.
        Decision::Gate if !(case.is_following() && case.lacks_version()) => {
            gate_rollout(runner, version).await
        }
        _ if case.is_following() => follow(runner).await,
        decision => Box::pin(carry_out(runner, version, decision)).await,
    }
}

async fn carry_out(runner: &mut Runner<'_>, version: &Version, decision: Decision) -> Flow<Reread> {
    let case = &mut *runner.case;
    let summary = match decision {
        Decision::Send(command) => return write(runner, command).await,
        Decision::Submit(command) => {
            announce_due(case, version, &command);
            return write(runner, command).await;
        }
        Decision::ApproveInPlace => return approve_in_place(runner).await,
        Decision::PlanUndo(_) if runner.task.only_closes => {
            let failed = endings::failed(case, &case.change().failure.clone().unwrap_or_default());
            let hint = format!("to revert it as its settings ask, run: {}", case.name.command("gate"));
            return Err(leave(runner, Ok(failed.hint(hint))).await);
        }
        Decision::PlanUndo(to) => {
            let undo = plan::undo(case, version, to).await?.map_err(|error| give_up(runner, error))?;
            let keeps_extras = undo.iter().filter_map(Step::submission).any(|it| it.temporary.extra() > 0);
            let is_wanted = runner.case.name.purpose.as_ref().is_some_and(|purpose| purpose.is_wanted());
            // Its revert is only meant to give them back, and could not pass while the value is bad.
            if is_wanted && keeps_extras && !runner.case.is_revert_asked(runner.case.change()) {
                let failed =
                    endings::failed(runner.case, &runner.case.change().failure.clone().unwrap_or_default());
                return Err(close(runner, failed).await);
            }
            (runner.case.change_mut().undo, runner.attempt.has_planned_undo) = (undo, true);
            return Ok(Reread::Nothing);
        }
        Decision::Undo(command) => {
            case.records.record.next = None;
            runner.task.subject = Some(case.name.clone());
            save_open_progress(case);
            return write(runner, command).await;
        }
        Decision::Succeed => endings::succeeded(case, &case.name),
        Decision::Fail(failure, why) => endings::not_reverted(case, &failure, why),
        Decision::GiveUp(error) => return Err(give_up(runner, error)),
        Decision::Gate | Decision::NothingToGate => return Err(endings::nothing_to_gate(case).into()),
    };
    Err(close(runner, summary).await)
}

/// Puts into the plan what will tell the version that is due from any other.
fn announce_due(case: &mut Case, current: &Version, command: &PlatformCommand) {
    let change = case.change_mut();
    let borrowed = change.borrowed.clone();
    change.outcome = None;
    let Some(due) = change.due_mut() else { return };
    (due.version, due.copy_of) = (Some(current.number + 1), Some(current.content.digest.clone()));
    due.copied_counts.clone_from(&current.content.counts);
    let is_gated = due.role != Role::HandBack;
    due.borrowed = if let PlatformCommand::HandBack(own) = command { own.clone() } else { borrowed };
    // The version that was announced is not coming, and this one takes its number.
    if is_gated || current.is_delay_step {
        case.records.record.next = None;
    }
    if is_gated {
        save_open_progress(case);
    }
}

async fn read(runner: &mut Runner<'_>, mut reread: Reread) -> Flow<()> {
    let Task { is_unproven, only_closes, lacks_consul, .. } = runner.task;
    if is_unproven && !runner.case.is_following() && !only_closes && !lacks_consul {
        let proof = runner.case.prove_readable(runner.case.target.queries.clone()).await?;
        runner.task.is_unproven = false;
        proof.map_err(|error| not_gated(&runner.task, "nobody gates it", error))?;
    }
    let number = |case: &Case| case.target.current().map(|current| current.number);
    while reread != Reread::Nothing {
        if reread == Reread::RecordsAndTarget && !lacks_consul {
            read_records(runner).await?;
        }
        let before = number(runner.case);
        if let Err(error) = runner.case.look_again().await? {
            let error = runner.submit_error.take().unwrap_or(error);
            return Err(give_up(runner, error));
        }
        // The record was read first, so it may not tell of this version yet.
        let is_behind = runner.case.is_following() && number(runner.case) != before;
        reread = if is_behind { Reread::RecordsAndTarget } else { Reread::Nothing };
    }
    Ok(())
}

async fn read_records(runner: &mut Runner<'_>) -> Flow<()> {
    let case = &mut *runner.case;
    let is_urgent =
        case.request.is_forced() || case.change().failure.is_some() && !case.request.conduct.stays;
    let stored = case.recall(if is_urgent { BRIEFLY } else { PATIENTLY }).await?;
    for error in [stored.record.as_ref().err(), stored.progress.as_ref().err()].into_iter().flatten() {
        if matches!(error, StoreError::Format(_)) && runner.started.is_none() {
            case.warn(format!("this rollout is not recorded in full: {error}"));
        }
    }
    let has_lock = case.session().is_some();
    let error = stored.error().filter(|error| (has_lock || !error.is_lasting()) && !case.request.is_forced());
    case.records.take_in(*stored, has_lock && case.instances == Instances::OfRollout);
    error.map_or(Ok(()), |error| Err(give_up(runner, error.into())))
}
