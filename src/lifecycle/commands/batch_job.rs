//! A job that runs to its end, such as a migration. It is never cut short, and never run twice unless that is asked for.
//!
//! The platform forgets such a job some hours after its end, so its start and its result are put on record.

use std::time::Duration;

use super::{
    batch_result::{await_quiet, await_result},
    dry_run,
    submit_as_it_is::{NotSent, begin_to_follow, said, same_version, send},
};
use crate::{
    lifecycle::{
        case::{BRIEFLY, Case, Claim, Flow, Halt, LockEvent, PATIENTLY},
        freeze,
        request::Submit,
    },
    model::{Change, EarlierRun, Outcome, Progress, Resolved, Role, Submission, Summary, prose},
};

pub async fn run_batch_job(case: &mut Case, submit: &Submit, settings: &Resolved) -> Flow<Summary> {
    let proposal = &submit.proposal;
    let mut version = same_version(case, proposal).filter(|_| !submit.redeploy).map(|current| current.number);
    if submit.dry_run {
        return Ok(dry_run(case, submit, version.is_some()));
    }
    if !submit.force {
        Box::pin(lock_and_read(case, submit)).await?;
        // Whoever had the lock before us may have submitted this same job.
        let sent = case
            .target
            .version(proposal.version)
            .filter(|it| it.fingerprint.is_some() && it.fingerprint == proposal.fingerprint);
        version = sent.map(|sent| sent.number).or(version.filter(|_| !case.target.versions.is_empty()));
    }
    if let Some((_, result)) = forgotten_run(case, submit) {
        return Ok(result);
    }
    if version.is_none() {
        start(case, submit).await?;
    }
    let said = said(case, submit, version.is_none());
    if submit.detach {
        return Ok(said);
    }
    begin_to_follow(case, said);
    let result = await_result(case, settings, version.unwrap_or(proposal.version)).await?;
    record_result(case, submit, &result).await?;
    Ok(result)
}

fn dry_run(case: &Case, submit: &Submit, is_unchanged: bool) -> Summary {
    let Some((earlier_run, Summary { outcome, message, hint, .. })) = forgotten_run(case, submit) else {
        return dry_run::of_ungated(case, submit, is_unchanged);
    };
    let outcome = if outcome == Outcome::Succeeded { Outcome::Unchanged } else { Outcome::Planned };
    let mut summary = Summary { hint, ..dry_run::of_job(case, submit, outcome, &message) };
    summary.standing.iter_mut().for_each(|standing| standing.earlier_run = earlier_run);
    summary
}

/// Another command for the same job is waited for.
async fn lock_and_read(case: &mut Case, submit: &Submit) -> Flow<()> {
    let mut event =
        case.take_lock(if case.request.take_over { Claim::TakeOver } else { Claim::Follow }).await;
    while let LockEvent::Following(holder) = &event {
        case.note(format!("waiting for {holder}, which runs this job"));
        event = loop {
            if let Err(Halt::Lock(event)) = case.sleep(Duration::from_secs(60)).await {
                break *event;
            }
        };
    }
    match event {
        LockEvent::Failed(error) => return Err(case.without_store(error).into()),
        LockEvent::Refused(holder) => return Err(case.gated_by(&holder).into()),
        _ => case.outlast_relocks(),
    }
    let stored = case.recall(PATIENTLY).await?;
    if let Some(error) = stored.error().or(stored.record.as_ref().err().cloned()) {
        return Err(case.without_store(error).into());
    }
    case.records.take_in(*stored, true);
    let target = case.look_for(Some(submit.proposal.version), false).await?;
    case.take_look(target)?;
    case.name = case.target.name.clone();
    Ok(())
}

/// What is on record of this same job, if the platform no longer has it.
fn forgotten_run(case: &Case, submit: &Submit) -> Option<(EarlierRun, Summary)> {
    let (change, name) = (case.change(), &case.name.target);
    if !is_on_record(case, submit) || !case.target.versions.is_empty() || submit.redeploy || submit.force {
        return None;
    }
    let started = format!("{name} was started with this same spec at {:.0}", change.made_at?);
    let (earlier_run, outcome, end) = match change.outcome {
        Some(Outcome::Succeeded) => (EarlierRun::Submitted, Outcome::Succeeded, "has run to its end"),
        Some(_) => (EarlierRun::Failed, Outcome::Failed, "did not succeed"),
        None => (EarlierRun::Unknown, Outcome::Failed, "Nomad has forgotten how that ended, or never got it"),
    };
    Some((
        earlier_run,
        Summary::new(outcome, format!("{started}, and {end}")).hint("pass --redeploy to run it again"),
    ))
}

fn is_on_record(case: &Case, submit: &Submit) -> bool {
    let recorded = case.change().submission(Role::Job).and_then(|job| job.fingerprint.as_ref());
    recorded.is_some() && recorded == submit.proposal.fingerprint.as_ref()
}

async fn start(case: &mut Case, submit: &Submit) -> Flow<()> {
    let before = case.change().clone();
    if !submit.force {
        if !case.target.versions.is_empty() {
            await_quiet(case).await?;
            // A freeze may have been set during the wait.
            case.peek(PATIENTLY).await?.map_err(|error| case.without_store(error))?;
        }
        freeze::obey(case)?;
        *case.change_mut() = planned(case, submit, submit.proposal.version);
        case.records.save_record();
        case.store(PATIENTLY).await?.map_err(|error| case.without_store(error))?;
    }
    let Err(NotSent { error, is_certain }) = send(case, &submit.proposal).await? else { return Ok(()) };
    if is_certain {
        *case.change_mut() = before;
        case.records.save_record();
        case.store(BRIEFLY).await?.ok();
    }
    Err(error.into())
}

fn planned(case: &Case, submit: &Submit, version: u64) -> Change {
    let fingerprint = submit.proposal.fingerprint.clone();
    let job = Submission { role: Role::Job, version: Some(version), fingerprint, ..Submission::default() };
    Change { steps: vec![job.into()], version, made_at: Some(case.now().time), ..Change::default() }
}

/// A result that is only repeated is on record already.
async fn record_result(case: &mut Case, submit: &Submit, result: &Summary) -> Flow<()> {
    let is_recorded = is_on_record(case, submit) && case.change().version == case.name.version;
    let is_final = matches!(result.outcome, Outcome::Succeeded | Outcome::Failed);
    if !is_final || is_recorded && case.change().outcome.is_some() {
        return Ok(());
    }
    let change = if is_recorded { case.change().clone() } else { planned(case, submit, case.name.version) };
    let (now, started_at) = (case.now().time, change.made_at.unwrap_or_default());
    *case.change_mut() = Change { at: 1, outcome: Some(result.outcome), ..change };
    case.records.save_record();
    case.records.progress = Progress {
        rollout: format!("{:x}", started_at.as_millisecond()),
        started_at,
        occasion: case.own_occasion(),
        overrides: std::mem::take(&mut case.records.unfiled),
        ..Progress::new(&case.name)
    };
    case.records.progress.end(result.outcome, prose(&result.message, &case.request.secrets), now);
    case.records.save_history();
    if let Err(error) = case.store(BRIEFLY).await? {
        case.warn(format!("its result is not on record; run the same command again to record it: {error}"));
    }
    Ok(())
}
