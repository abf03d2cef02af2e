//! Makes the first versions of a change that has just been planned. Only the command that planned it can do that.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use super::{
    closing::{leave, store_intent, write},
    journal::record_unseen,
    state::{Reread, Runner},
};
use crate::{
    lifecycle::{
        adopt::adopt,
        case::{Flow, Halt},
        endings, freeze,
        messages::{Call, Reply},
        routine::reply_of,
        unfinished::{take_up_maintenance, under_way},
    },
    model::{Change, Error, ErrorKind, PlatformCommand, Role, Submission, Version},
};

pub async fn begin(runner: &mut Runner<'_>) -> Flow<Reread> {
    let Some(planned) = runner.task.planned.as_deref().cloned() else {
        return Err(endings::nothing_to_gate(runner.case).into());
    };
    match planned.submission(Role::Job).cloned() {
        Some(job) => begin_deploy(runner, planned, job).await,
        None => begin_maintenance(runner, planned).await,
    }
}

async fn begin_deploy(runner: &mut Runner<'_>, mut planned: Change, job: Submission) -> Flow<Reread> {
    let target = runner.case.target.clone();
    // A fingerprint that is on record for this version says that it is this job, whoever sent it.
    if let Some(version) = target.versions.iter().find(|it| job.fingerprint.is_some() && job.has_made(it)) {
        runner.task.subject = Some(target.name_of(version));
        return Ok(Reread::Nothing);
    }
    if let Some(error) = runner.submit_error.take() {
        return Err(refused(runner, error).await);
    }
    // A freeze may have been set while this command waited for room or for the lock.
    if runner.attempt.sent.is_empty() {
        freeze::obey(runner.case)?;
    }
    let next_number = Some(target.current().map_or(0, |current| current.number + 1));
    let delay_step = planned.submission(Role::DelayStep).cloned();
    if let Some(delay_step) = delay_step.as_ref().filter(|step| step.version == next_number) {
        return take_delay_step(runner, planned, delay_step).await;
    }
    let is_overtaken = target.capabilities.no_versions.is_none() && job.version != next_number
        || delay_step.is_some() && !target.current().is_some_and(|current| current.is_delay_step);
    if is_overtaken {
        return Err(Error::changed_meanwhile(&runner.case.name.target).into());
    }
    planned.at = usize::from(delay_step.is_some());
    record_unseen(runner, None);
    announce(runner, planned);
    submit_job(runner, job, delay_step.is_some()).await
}

/// Stores the plan before its version exists, so that whoever finds the version finds its settings too.
fn announce(runner: &mut Runner<'_>, planned: Change) {
    let version = planned.due().and_then(|due| due.version).unwrap_or_default();
    runner.case.records.record.announce(Change { version, ..planned });
}

async fn take_delay_step(runner: &mut Runner<'_>, planned: Change, step: &Submission) -> Flow<Reread> {
    let command = PlatformCommand::Delay(step.temporary.clone());
    refuse_second_try(runner, &command).await?;
    record_unseen(runner, None);
    announce(runner, planned);
    let case = &mut *runner.case;
    let (given, gate, number) =
        (step.temporary.in_words(), case.name.command("gate"), step.version.unwrap_or_default());
    case.note(format!("giving the running instances {given} first, in place, as version {number}"));
    case.leave_behind(
        format!("the job is not submitted, and the running instances may have been given {given}"),
        format!("to go on, run the same command again; to remove that, run: {gate}"),
    );
    write(runner, command).await
}

async fn submit_job(runner: &mut Runner<'_>, job: Submission, follows_delay_step: bool) -> Flow<Reread> {
    store_intent(runner).await?;
    let case = &mut *runner.case;
    case.leave_rollout_with(&job.temporary, "the rollout is still held", "run the same command again");
    let call = Call::Submit { temporary: job.temporary, follows_delay_step };
    case.outlast_relocks();
    let result = case.ask(call, reply_of!(Reply::Submitted)).await?;
    let was_lock_lost = case.heed_relocks();
    match result {
        Ok(true) => {
            // It is known to be ours now, which spares the platform the proof.
            if let Some(announced) = case.records.record.next.as_mut().and_then(|next| next.due_mut()) {
                announced.fingerprint = None;
            }
            case.name.version = job.version.unwrap_or_default();
            runner.task.subject = Some(case.name.clone());
        }
        Ok(false) => return Err(endings::nothing_to_roll_out(case).into()),
        Err(error) if error.kind == ErrorKind::Usage => return Err(refused(runner, error).await),
        // Only its reply may have been lost.
        Err(error) => runner.submit_error = Some(error),
    }
    Ok(if was_lock_lost { Reread::RecordsAndTarget } else { Reread::Target })
}

async fn begin_maintenance(runner: &mut Runner<'_>, planned: Change) -> Flow<Reread> {
    let (target, surge) = (runner.case.target.clone(), planned.submission(Role::Surge).cloned());
    let is_ours = |made: &&Version| {
        adopt(&target, &runner.case.records.record, made).0.change.maintenance == planned.maintenance
    };
    if let Some(made) = target.version(planned.version + 1).filter(is_ours) {
        runner.task.subject = Some(target.name_of(made));
        return Ok(Reread::Nothing);
    }
    if let Some(surge) = &surge {
        refuse_second_try(runner, &PlatformCommand::Surge(surge.temporary.clone())).await?;
    }
    let case = &mut *runner.case;
    take_up_maintenance(case);
    if target.current().is_none_or(|current| current.number != planned.version) {
        return Err(Error::changed_meanwhile(&case.name.target).into());
    }
    under_way(case).map_or(Ok(()), Err)?;
    let round = planned.maintenance.as_ref().and_then(|maintenance| maintenance.round.as_ref());
    if round.zip(case.records.progress.round.as_ref()).is_some_and(|(ours, last)| ours.number <= last.number)
    {
        let target = &case.name.target;
        return Err(Error::conflict(format!("another gatekeeper has restarted {target} meanwhile")).into());
    }
    freeze::obey(case)?;
    let Some(Submission { temporary, .. }) = surge else {
        if round.is_some_and(|round| round.mends) {
            case.apply(PlatformCommand::ReplaceCrashed).await??;
        }
        begin_without_version(runner, planned);
        return Ok(Reread::Nothing);
    };
    case.leave_rollout_with(&temporary, "the rollout is still held", "run the same command again");
    announce(runner, planned);
    write(runner, PlatformCommand::Surge(temporary)).await
}

/// Its record stands in for the platform's rollout.
fn begin_without_version(Runner { case, task, .. }: &mut Runner<'_>, planned: Change) {
    let (mut id, who, now) = (DefaultHasher::new(), &case.request.identity, case.now().time);
    (now, &who.who, who.pid, &case.name.key).hash(&mut id);
    let change = Change { rollout: format!("{:016x}", id.finish()), made_at: Some(now), ..planned };
    case.target = Arc::new(case.target.with_rollout_of(&change));
    task.subject = case.target.current().map(|current| case.target.name_of(current));
    case.records.nest(change);
    case.records.save_record();
}

/// If this has been sent before, it has made no version.
async fn refuse_second_try(runner: &mut Runner<'_>, command: &PlatformCommand) -> Flow<()> {
    let Some(result) = runner.attempt.result_of(command).cloned() else { return Ok(()) };
    let error = result.err().unwrap_or_else(|| Error::changed_meanwhile(&runner.case.name.target));
    Err(refused(runner, error).await)
}

async fn refused(runner: &mut Runner<'_>, mut error: Error) -> Halt {
    let case = &mut *runner.case;
    // An announcement without a fingerprint would give these settings to the next job with this version number.
    if error.kind != ErrorKind::Unavailable {
        case.records.record.next = None;
        case.records.save_record();
    }
    if let Some(step) = case.target.current().filter(|current| current.is_delay_step) {
        let (given, gate) = (step.temporary.in_words(), case.name.command("gate"));
        let hint = error.hint.take().map(|hint| format!("{hint}; ")).unwrap_or_default();
        error = error.hint(format!("{hint}the running instances were given {given}, which `{gate}` removes"));
    }
    leave(runner, Err(error)).await
}
