//! What the runner makes of getting the lock, not getting it, and losing it.

use super::state::{Runner, Task};
use crate::{
    lifecycle::{
        case::{Claim, Flow, Halt, LockEvent},
        messages::Command,
        request::{Goal, HookChoice},
    },
    model::{Error, Holder, Outcome, StoreError, Summary, Verb},
};

/// How a command ends if someone else keeps the lock.
pub enum IfTaken {
    /// With exit 3.
    Refuse,
    /// Quietly, to be tried again.
    Leave,
    Say(Box<Summary>),
    /// Its override is in their hands.
    HandOver,
}

/// Returns once the command has the lock, follows its holder, or may do without.
pub async fn acquire(runner: &mut Runner<'_>, claim: Claim, if_taken: IfTaken) -> Flow<()> {
    if runner.task.lacks_consul || runner.case.session().is_some() {
        return Ok(());
    }
    let claim =
        if runner.case.request.take_over && !runner.task.only_closes { Claim::TakeOver } else { claim };
    match runner.case.take_lock(claim).await {
        LockEvent::Refused(holder) => Err(refused(runner, &holder, if_taken)),
        event => lock_changed(runner, event),
    }
}

/// Unless it ends the command, everything must be read again.
pub fn lock_changed(runner: &mut Runner<'_>, event: LockEvent) -> Flow<()> {
    let (case, steered) = (&*runner.case, runner.task.steered.as_ref());
    match event {
        LockEvent::Taken(_) if steered.is_some() => case.note(match runner.started {
            Some(_) => "the lock is free again, and this command has taken it".into(),
            None => format!("nobody else is gating {}, so this command does", case.name.target),
        }),
        LockEvent::Taken(_) | LockEvent::Outwaiting(..) => {}
        LockEvent::TakenAgain => case.note("took the lock again; every soak starts over"),
        LockEvent::Following(holder) => {
            check_hand_over(runner, &holder)?;
            let steered = steered.map(|steered| format!("{}; ", steered.message)).unwrap_or_default();
            case.note(format!("{steered}{holder} holds the lock; following until it is free"));
            warn_of_idle_flags(runner);
            return Ok(());
        }
        LockEvent::Refused(holder) => return Err(case.gated_by(&holder).into()),
        // A supervisor answers for no failure, and must know to look again.
        LockEvent::Lost(holder) if case.request.conduct.stays => {
            return Err(case.displaced_by(&holder).into());
        }
        LockEvent::Lost(holder) => return Err(runner.conclude(case.displaced_by(&holder)).into()),
        LockEvent::Failed(error) => do_without_lock(runner, error)?,
    }
    runner.case.port.send(Command::StopWatching);
    // What looked like a person's approval may have been another gatekeeper's, so a success is judged again.
    if runner.case.change().failure.is_none() {
        (runner.attempt.has_gated, runner.case.change_mut().overridden) = (false, false);
    }
    Ok(())
}

/// Only the lock keeps two gatekeepers apart, so only `--force` goes on without it.
fn do_without_lock(Runner { case, task, .. }: &mut Runner<'_>, error: StoreError) -> Flow<()> {
    case.do_without_lock();
    if !case.request.is_forced() {
        return Err(not_gated(task, "this command cannot gate it", case.without_store(error)).into());
    }
    case.warn(match error.is_lasting() {
        true => format!("this rollout is not locked or recorded: {error}"),
        false => "Consul does not answer, so this rollout is not recorded".into(),
    });
    task.lacks_consul = true;
    Ok(())
}

/// A person must learn that their override stands, though the command has failed.
pub fn not_gated(task: &Task, what: &str, error: Error) -> Error {
    match &task.steered {
        Some(steered) => Error { message: format!("{}, but {what}: {error}", steered.message), ..error },
        None => error,
    }
}

fn refused(runner: &Runner<'_>, holder: &Holder, if_taken: IfTaken) -> Halt {
    let refusal = runner.case.gated_by(holder);
    match (if_taken, runner.task.steered.as_deref()) {
        (IfTaken::Leave, _) => Summary::new(Outcome::Superseded, refusal.message).into(),
        (IfTaken::Say(summary), _) => (*summary).into(),
        (IfTaken::HandOver, Some(steered)) => {
            warn_of_idle_flags(runner);
            let message = format!("{}; {holder} goes on with it", steered.message);
            Halt::End(Box::new(
                check_hand_over(runner, holder).map(|()| Summary { message, ..steered.clone() }),
            ))
        }
        _ => refusal.into(),
    }
}

/// Another gatekeeper learns of a revert only from the record.
fn check_hand_over(Runner { case, task, .. }: &Runner<'_>, holder: &Holder) -> Result<(), Error> {
    let is_abort = matches!(&case.request.goal, Goal::Override(asked, _) if asked.verb == Verb::Abort);
    if !is_abort || task.steered.as_ref().is_none_or(|steered| !steered.is_unrecorded) {
        return Ok(());
    }
    let error = Error::unavailable(format!(
        "it is aborted, but not reverted, because this command cannot write the record that would tell {holder}"
    ));
    Err(error
        .hint("use a Consul token that may write sluicegate's keys; `sluicegate doctor` prints the policy"))
}

fn warn_of_idle_flags(Runner { case, task, .. }: &Runner<'_>) {
    let skip = matches!(case.request.before_release, HookChoice::Skipped(_)).then_some("skip_hook");
    let names = case.request.flags.0.keys().map(String::as_str).chain(skip);
    let flags: Vec<String> = names.map(|name| format!("--{}", name.replace('_', "-"))).collect();
    if !flags.is_empty() && task.steered.is_some() {
        case.warn(format!(
            "the other gatekeeper keeps its own settings, so {} would need --take-over",
            flags.join(", ")
        ));
    }
}
