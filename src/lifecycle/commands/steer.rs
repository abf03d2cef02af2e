//! Overrides. Each goes straight to the platform, so it needs neither a gatekeeper nor Consul.

use std::{collections::BTreeSet, time::Duration};

use super::steer_plan::{plan, shows};
use crate::{
    gate::judge,
    lifecycle::{
        adopt::adopt,
        case::{BRIEFLY, Case, Claim, Flow, LockEvent},
        messages::{Call, Reply},
        recast::recast,
        request::{Goal, Onward, OverrideRequest},
        routine::reply_of,
        runner::{self, IfTaken, Task},
        unfinished::take_up_maintenance,
    },
    model::{
        Change, Error, Failure, InstanceId, Instances, Names, OurPause, Outcome, Override, Phase,
        PlatformCommand, Policy, Reason, Result, Snapshot, StoreError, Summary, Verb,
    },
};

/// The record comes first, so that a gatekeeper knows why the platform changed. It may not delay the change.
const HEAD_START: Duration = Duration::from_millis(600);

pub async fn steer(case: &mut Case, asked: OverrideRequest, onward: Onward) -> Flow<Summary> {
    look_for_maintenance(case, &asked).await?;
    name_rollout(case)?;
    let snapshot = read_rollout(case).await?;
    let (command, instances) = plan(case, &asked, &snapshot)?;
    // Resuming a paced rollout in the platform would let all of it go.
    let pacing = case.change().pacing.as_ref().filter(|_| case.change().rollout == case.name.id);
    let keeps_pause = asked.verb == Verb::Resume
        && pacing.is_some_and(|it| if it.is_held { it.owns_pause() } else { it.pause != OurPause::Resumed });
    let command = command.filter(|_| !case.lacks_version() && !keeps_pause);
    let done = Override {
        instances,
        revert: asked.revert,
        reason: asked.reason.as_deref().map(|reason| case.fit_reason(reason)),
        ..Override::new(asked.verb, Some(case.fit_reason(&asked.by)), case.now().time)
    };
    let goes_on = matches!(asked.verb, Verb::Resume | Verb::Promote) || asked.revert;
    if goes_on && case.request.takes_over() {
        // First, or the other gatekeeper could release a batch past our hooks and settings.
        take_over(case).await?;
    }
    case.outlast_relocks();
    let recorded = record_and_apply(case, &done, command.as_ref()).await?;
    case.heed_relocks();

    let mut summary = Summary::new(Outcome::Succeeded, format!("{}: {done}", case.name.name()));
    if snapshot.phase == Phase::Paused && matches!(done.verb, Verb::Approve | Verb::Promote) {
        summary.hint = Some(format!("the rollout is paused; to go on, run: {}", case.name.command("resume")));
    }
    if let Err(error) = &recorded {
        needs_a_record(case, done.verb, command.is_some(), error).map_or(Ok(()), Err)?;
        summary = unrecorded(case, summary, done.verb, onward, error);
    }
    // An approval that could not be recorded must not wait for Consul once more.
    if done.verb == Verb::Approve
        && recorded.is_ok()
        && let Some(warning) = out_of_reach(case, &done.instances).await?
    {
        match onward {
            // A caller of the API sees only the message.
            Onward::Nothing => summary.message += &format!("; {warning}"),
            _ => case.warn(warning),
        }
    }
    case.records.assume_override(&case.name.id, done, recorded.is_ok());
    let task = Task {
        steered: Some(summary.clone().into()),
        lacks_consul: recorded.is_err_and(|error| !error.is_lasting()),
        is_unproven: true,
        ..Task::resume(case.name.clone())
    };
    match asked.verb {
        _ if onward == Onward::Nothing || task.lacks_consul && !asked.revert => Ok(summary),
        _ if task.lacks_consul => revert_without_consul(case, task).await,
        Verb::Approve => point_to_gate(case, summary).await,
        Verb::Abort | Verb::Reject if !asked.revert => close_silently(case, task, summary).await,
        Verb::Abort | Verb::Resume | Verb::Promote => {
            case.leave_rollout("the rollout is still held", &format!("run: {}", case.name.command("gate")));
            // A gatekeeper that has seen the failure already may be about to end.
            let follows = onward == Onward::Follow || matches!(snapshot.phase, Phase::Failed(_));
            runner::run(
                case,
                task,
                if follows { Claim::Follow } else { Claim::OutwaitDead },
                IfTaken::HandOver,
            )
            .await
        }
        _ => Ok(summary),
    }
}

/// Only the record tells of a restart, a drain or a paced rollout. No override that the platform can take alone waits for it.
async fn look_for_maintenance(case: &mut Case, asked: &OverrideRequest) -> Flow<()> {
    let needs_record = case.target.current().is_some_and(|current| match asked.verb {
        Verb::Abort if asked.revert && matches!(current.phase(), Some(Phase::Failed(_))) => false,
        _ if !current.is_rolling_out() || current.can_be_paced => true,
        // The pause may be ours, for batches that we choose.
        Verb::Resume | Verb::Promote | Verb::Approve if current.phase() == Some(&Phase::Paused) => true,
        Verb::Promote if !current.temporary.is_empty() => true,
        // Or of a version that only looks like a hand-back.
        _ if case.target.latest(&case.records.record).is_some_and(|it| it.number != current.number) => true,
        verb => matches!(verb, Verb::Approve | Verb::Reject) && !current.temporary.is_empty(),
    });

    if needs_record && case.target.capabilities.takes_temporary_values {
        if let Some(error) = case.peek(BRIEFLY).await?.err().filter(|error| !error.is_lasting()) {
            case.warn(format!("cannot tell whether a restart or drain is under way: {error}"));
        }
        take_up_maintenance(case);
    }
    Ok(())
}

/// From here on, the override is for this rollout and no other.
fn name_rollout(case: &mut Case) -> Result<()> {
    let (target, stored) = (case.target.clone(), &case.records.record);
    let version = target.current().filter(|current| {
        current.rollout.is_some()
            && target.latest(stored).is_some_and(|latest| latest.number == current.number)
    });
    let is_paced = version.is_some_and(|it| stored.change.is_about(it) && stored.change.pacing.is_some());
    let refusal = target.current().and_then(|current| current.not_gateable.clone()).filter(|_| !is_paced);
    if case.instances == Instances::OfRollout {
        let Some(version) = version.filter(|_| refusal.is_none()) else {
            let idle = Error::usage(format!("{} has no rollout under way", case.name.target));
            return Err(
                refusal.unwrap_or(idle.hint(format!("see `{} --history`", case.name.command("status"))))
            );
        };
        case.name = target.name_of(version);
    }
    if let Goal::Override(asked, _) = &mut case.request.goal
        && *asked.rollout.get_or_insert_with(|| case.name.id.clone()) != case.name.id
    {
        let error = Error::conflict("a later rollout has replaced this one");
        return Err(error.hint("nothing was changed; GET /v1/rollouts has its ID"));
    }
    Ok(())
}

async fn read_rollout(case: &mut Case) -> Flow<Snapshot> {
    let seen = case.read(case.watched(), None).await?;
    let Some(mut snapshot) = seen.snapshot().cloned() else {
        let why = seen.blindness().map(|blind| blind.0.clone()).unwrap_or_default();
        return Err(Error::unavailable(why).hint("nothing was changed; try again").into());
    };
    if let Some(current) = case.target.current() {
        let change = adopt(&case.target, &case.records.record, current).0.change;
        recast(&mut snapshot, &change, case.overrides(), &BTreeSet::new());
    }
    Ok(snapshot)
}

async fn take_over(case: &mut Case) -> Flow<()> {
    match case.take_lock(Claim::TakeOver).await {
        LockEvent::Refused(holder) => return Err(case.gated_by(&holder).into()),
        LockEvent::Failed(error) if error.is_lasting() => return Err(case.without_store(error).into()),
        // An override goes to the platform while Consul is down. Gating after it takes the lock again.
        LockEvent::Failed(_) => case.do_without_lock(),
        _ => {}
    }
    Ok(())
}

/// Returns whether it is on record. `command` is `None` if it takes only a record.
async fn record_and_apply(
    case: &mut Case,
    done: &Override,
    command: Option<&PlatformCommand>,
) -> Flow<Result<(), StoreError>> {
    let rollout = case.name.id.clone();
    let record = |limit| Call::AddOverride(rollout.clone(), done.clone(), limit);
    let recorded = case.ask(record(HEAD_START), reply_of!(Reply::OverrideStored)).await?;
    if let Some(command) = command
        && let Err(error) = case.apply(command.clone()).await?
    {
        // Only its reply may have been lost.
        let seen = case.read(case.instances, None).await?;
        if !seen.snapshot().is_some_and(|snapshot| shows(snapshot, command)) {
            let withdraw = Call::WithdrawOverride(rollout.clone(), done.clone(), BRIEFLY);
            case.ask(withdraw, reply_of!(Reply::OverrideStored)).await?.ok();
            return Err(error.into());
        }
    }
    match recorded {
        Ok(()) => Ok(Ok(())),
        Err(_) => case.ask(record(BRIEFLY), reply_of!(Reply::OverrideStored)).await,
    }
}

/// The warning for an approval, if clients cannot find one of the instances that it has let through.
async fn out_of_reach(case: &mut Case, approved: &[InstanceId]) -> Flow<Option<String>> {
    let resolved = case.target.current().and_then(|current| case.settings_for(current).resolve().ok());
    // Clients go by every check, ignored or not, and most of them still use an instance that only warns.
    let policy = Policy {
        ignored_checks: Names::default(),
        allow_warning: true,
        ..resolved.unwrap_or_default().policy
    };
    let seen = case.read(case.watched(), Some(policy.clone())).await?;
    let instances = seen.snapshot().into_iter().flat_map(|snapshot| &snapshot.instances);
    let mut hidden = instances.filter(|instance| approved.contains(&instance.id)).filter_map(|instance| {
        let reason = judge(instance, &seen, &policy).err().filter(hides_from_clients)?;
        Some((&instance.id, reason))
    });
    Ok(hidden.next().map(|(id, reason)| match hidden.count() {
        0 => format!("clients still cannot find {id}: {reason}"),
        others => format!("clients still cannot find {id} and {others} more; for {id}: {reason}"),
    }))
}

/// The gate also holds an instance that clients do find, for example while one of its checks is not registered.
fn hides_from_clients(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::NotRunning(_)
            | Reason::NotRegistered { .. }
            | Reason::CheckFailing { .. }
            | Reason::NodeCheckFailing { .. }
            | Reason::ServiceMaintenance { .. }
            | Reason::NodeMaintenance { .. }
    )
}

/// The refusal for an override that has no effect unless it is on record.
fn needs_a_record(case: &Case, verb: Verb, has_acted: bool, error: &StoreError) -> Option<Error> {
    let is_in_platform =
        matches!(verb, Verb::Abort | Verb::Reject) || verb == Verb::Approve && !case.change().is_adopted();
    match verb {
        _ if case.lacks_version() || case.is_steered_by_record() && !is_in_platform => Some(
            Error::unavailable(format!("{} can be steered only through its record in Consul, which is not available: {error}", case.name.name()))
                .hint("try again, or stop the command that gates it"),
        ),
        Verb::Approve if !has_acted => Some(
            Error::unavailable(format!(
                "that instance is approved already, and exempting it from the gate needs a record in Consul: {error}"
            ))
            .hint("approve the current batch instead, which needs no record"),
        ),
        Verb::Promote if error.is_lasting() => {
            let error = Error::from(error.clone());
            Some(Error { message: format!("nothing is promoted without a record: {error}"), ..error })
        }
        Verb::Promote => Some(
            Error::unavailable(format!(
                "nothing is promoted without a record, and Consul cannot be reached: {error}"
            ))
            .hint("try again once it is back, or bypass the gate with `nomad deployment promote`"),
        ),
        _ => None,
    }
}

fn unrecorded(case: &Case, mut summary: Summary, verb: Verb, onward: Onward, error: &StoreError) -> Summary {
    if onward != Onward::Nothing {
        let later =
            if verb == Verb::Approve { "; a gatekeeper records the approval once it can" } else { "" };
        case.warn(format!("who did this and why is not recorded: {error}{later}"));
    }
    if case.target.capabilities.fails_by_pausing && matches!(verb, Verb::Abort | Verb::Reject) {
        summary.hint = Some("without a record this is only a pause; run it again once Consul is back".into());
    }
    Summary { is_unrecorded: true, ..summary }
}

/// Its first batch only replaces what was aborted, so the revert need not wait for a gate.
async fn revert_without_consul(case: &mut Case, task: Task) -> Flow<Summary> {
    case.do_without_lock();
    let (rollout, version) = (case.name.id.clone(), case.name.version);
    case.records.record =
        Change { rollout, version, failure: Some(Failure::default()), ..Change::default() }.into();
    runner::run(case, task, Claim::IfFree, IfTaken::Refuse).await
}

/// After an approval, which moves nothing on by itself for long.
async fn point_to_gate(case: &mut Case, summary: Summary) -> Flow<Summary> {
    let is_free = case.recall(BRIEFLY).await?.control.is_ok_and(|control| control.lock.is_none());
    let hint = is_free.then(|| format!("nobody is gating it; to go on, run: {}", case.name.command("gate")));
    Ok(Summary { hint: summary.hint.clone().or(hint), ..summary })
}

/// Puts the end of a rollout that nobody gates on record. The override stands, however that goes.
async fn close_silently(case: &mut Case, task: Task, summary: Summary) -> Flow<Summary> {
    case.fall_silent();
    let (task, if_taken) = (Task { only_closes: true, ..task }, IfTaken::Say(summary.clone().into()));
    let closed = runner::run(case, task, Claim::IfFree, if_taken).await;
    let hint = closed.ok().and_then(|closed| closed.hint);
    Ok(Summary { hint, ..summary })
}
