//! The writes that wait for the record, and the ways in which a run ends.

use std::time::Duration;

use super::{
    journal::{end_progress, open, save_open_progress},
    state::{Reread, Runner},
};
use crate::{
    lifecycle::{
        case::{BRIEFLY, Case, Flow, Halt, LockEvent, PATIENTLY},
        endings,
        messages::Command,
    },
    model::{Error, Outcome, PlatformCommand, Result, RolloutName, Summary, Version},
};

/// The record says what is about to be done, so that a successor knows the result for what it is.
pub async fn store_intent(runner: &mut Runner<'_>) -> Flow<()> {
    runner.case.records.save_record();
    match runner.case.store(PATIENTLY).await? {
        Err(error) if !runner.case.request.is_forced() => Err(give_up(runner, error.into())),
        _ => Ok(()),
    }
}

pub async fn write(runner: &mut Runner<'_>, command: PlatformCommand) -> Flow<Reread> {
    store_intent(runner).await?;
    let result = runner.case.apply(command.clone()).await?;
    runner.attempt.sent.push((command, result));
    Ok(Reread::Target)
}

/// A later version that is not its revert has replaced the one that this command answers for.
pub async fn overtaken(runner: &mut Runner<'_>, subject: &RolloutName) -> Halt {
    let case = &mut *runner.case;
    let (change, progress) = (case.change(), &case.records.progress);
    let mut name = match change.reverts() == Some(subject.version) {
        true => RolloutName { id: change.rollout.clone(), version: change.version, ..subject.clone() },
        false => subject.clone(),
    };
    name.purpose = name.purpose.or(case.name.purpose.clone().filter(|_| case.name.version == name.version));
    let apparent_end = || {
        let end = progress.apparent_end();
        Summary { released_version: (end.outcome == Outcome::Succeeded).then_some(progress.version), ..end }
    };
    let is_ours = progress.version == name.version && progress.is_open();
    let summary =
        endings::past_end(case, &name).or_else(|| is_ours.then(apparent_end)).unwrap_or_else(|| {
            Summary::new(Outcome::Superseded, format!("someone has replaced {}", name.name()))
        });
    let is_waiting =
        |later: &&Version| later.is_held && (later.is_rolling_out() || !later.temporary.is_empty());
    let later =
        case.target.current().filter(is_waiting).filter(|_| !case.request.conduct.stays).map(|later| {
            format!(
                "version {} has come since; if nobody gates that, run: {}",
                later.number,
                name.command("gate")
            )
        });
    case.name = name;
    close(runner, Summary { hint: later.or(summary.hint), ..summary }).await
}

/// Stores how the rollout in hand has ended. The progress goes last, since a supervisor that starts looks for one that
/// is open.
pub async fn close(runner: &mut Runner<'_>, summary: Summary) -> Halt {
    let (case, change, name) = (&*runner.case, runner.case.change(), runner.case.name.clone());
    let is_recorded = change.version == name.version && change.made_at.is_some()
        || change.rollout == name.id && !name.id.is_empty();
    let is_latest =
        case.target.latest(&case.records.record).is_some_and(|latest| latest.number == name.version);
    // A later version may still inherit from a record that is open.
    let ends_change = is_recorded && change.outcome.is_none() && is_latest;
    if ends_change && !name.id.is_empty() && !runner.has_started(&name.id) {
        open(runner);
    }
    if matches!(summary.outcome, Outcome::Succeeded | Outcome::Unchanged) && is_recorded {
        still_borrowed(runner, &summary).into_iter().for_each(|warning| runner.case.warn(warning));
    }
    let progress = &runner.case.records.progress;
    let ends_progress = progress.is_open() && progress.version == name.version;
    if ends_progress {
        end_progress(runner, &summary);
    }
    let is_refused = is_latest
        && runner.attempt.sent.iter().any(|(sent, _)| matches!(sent, PlatformCommand::Revert { .. }));
    if ends_change || is_refused {
        let change = runner.case.change_mut();
        change.outcome.get_or_insert(summary.outcome);
        (change.revert_refused, change.memory.promoting) = (is_refused, false);
        if is_refused {
            change.undo.clear();
        }
        runner.case.records.save_record();
    }
    if ends_progress {
        runner.case.records.save_progress();
    }
    let (result, limit) = (Ok(runner.conclude(summary)), runner.case.request.conduct.closes_within);
    end(runner.case, result, limit).await
}

/// Ends once what is due is stored, and leaves the rollout open.
pub async fn leave(runner: &mut Runner<'_>, result: Result<Summary>) -> Halt {
    save_open_progress(runner.case);
    end(runner.case, result, BRIEFLY).await
}

async fn end(case: &mut Case, result: Result<Summary>, limit: Duration) -> Halt {
    case.port.send(Command::StopWatching);
    match store_end(case, result.as_ref().ok(), limit).await {
        Err(Halt::Lock(event)) if !matches!(*event, LockEvent::Lost(_)) => Halt::Lock(event),
        // Whoever has the lock now, the result stands.
        _ => Halt::End(result.into()),
    }
}

async fn store_end(case: &mut Case, summary: Option<&Summary>, limit: Duration) -> Flow<()> {
    let stored = case.store(limit).await?;
    let Some(summary) = summary else { return Ok(()) };
    if let Err(error) = stored {
        warn_of_unrecorded(case, &error.into());
    } else if let Some(retag) = due_tags(case, summary)
        && let Err(error) = case.apply(retag).await?
    {
        case.warn(format!(
            "the earlier good versions could not be tagged, so Nomad may drop them before a rollback needs them: {error}"
        ));
    }
    Ok(())
}

fn warn_of_unrecorded(case: &Case, error: &Error) {
    case.warn(format!(
        "the result is not recorded in full; run `{}` to record it: {error}",
        case.name.command("gate")
    ));
}

/// They come last and are tried once, since the next rollout makes up for them. Failures use up versions too.
fn due_tags(case: &Case, summary: &Summary) -> Option<PlatformCommand> {
    let has_ended =
        summary.released_version.is_some() || matches!(summary.outcome, Outcome::Failed | Outcome::Unplaced);
    // Whoever deploys an adopted job has not asked us to write to it.
    let chosen =
        case.settings_for(case.target.current().filter(|_| has_ended && !case.change().is_adopted())?);
    case.target.retag(chosen.resolve().ok()?.keep_releases)
}

/// The warning for a success whose job has not been handed back.
fn still_borrowed(Runner { case, attempt, .. }: &Runner<'_>, summary: &Summary) -> Option<String> {
    let gives_back =
        |sent: &PlatformCommand| matches!(sent, PlatformCommand::HandBack(_) | PlatformCommand::RemoveMarker);
    let refusal =
        attempt.sent.iter().find_map(|(sent, result)| result.as_ref().err().filter(|_| gives_back(sent)));
    let (change, current) = (case.change(), case.target.current());
    let with_values = current.filter(|it| it.number == case.name.version && !it.temporary.is_empty());
    if let Some(current) = with_values.filter(|_| attempt.needs_extra) {
        let (given, gate) = (current.temporary.in_words(), case.name.command("gate"));
        return Some(format!(
            "it still has {given}, because an instance that was let through does not serve; once it does, `{gate}` removes that"
        ));
    }
    if let Some((error, current)) = refusal.zip(with_values) {
        let (given, gate) = (current.temporary.in_words(), case.name.command("gate"));
        return Some(format!("it still has {given}, which `{gate}` tries again to remove: {error}"));
    }
    let stays_held = change.overridden && change.borrowed.as_ref().is_some_and(|own| !own.is_held());
    if stays_held && case.target.capabilities.forgets_own_values {
        let left = endings::still_borrowed(&case.name);
        return Some(format!("an instance was approved by hand, waived or excused by a flag, so {left}"));
    }
    let is_handed_back = summary.released_version != Some(case.name.version);
    let is_borrowed = current.is_some_and(|current| current.is_borrowed) || change.borrowed.is_some();
    refusal.filter(|_| !is_handed_back && is_borrowed).map(|error| format!("it was not handed back: {error}"))
}

/// Ends because a server is out of reach. Whatever is left to do stays on record, for the next gatekeeper.
pub fn give_up(runner: &Runner<'_>, error: Error) -> Halt {
    let (case, has_subject) = (&*runner.case, runner.task.subject.is_some());
    let (change, gate) = (case.change(), case.name.command("gate"));
    let is_in_hand = has_subject && (change.version, &change.rollout) == (case.name.version, &case.name.id);
    let summary = match &change.failure {
        _ if case.request.conduct.stays => return error.into(),
        Some(failure) if is_in_hand && (failure.revert || case.is_revert_asked(change)) => {
            let mut summary = endings::failed(case, failure);
            summary.message += &format!("; it is not reverted yet: {error}");
            summary.hint(format!("to go on with that, run: {gate}"))
        }
        Some(failure) if is_in_hand => {
            warn_of_unrecorded(case, &error);
            endings::failed(case, failure)
        }
        None if is_in_hand && change.hands_back() => {
            let message = format!("{}, but its hand-back has not finished: {error}", case.name.done());
            Summary::new(Outcome::Unavailable, message).hint(format!("to finish it, run: {gate}"))
        }
        _ if has_subject && case.left_behind.hint.is_some() => {
            case.left_behind.summary(Outcome::Unavailable, &error.message)
        }
        _ => return error.into(),
    };
    runner.conclude(summary).into()
}
