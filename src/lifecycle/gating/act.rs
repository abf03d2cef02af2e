//! From the wish to act, through a confirming read, to the platform's reply.

use std::collections::BTreeMap;

use super::state::{Gating, Stop};
use crate::{
    gate::Confirmation,
    lifecycle::{
        case::BRIEFLY,
        endings::fit_to_store,
        messages::{Call, Reply},
        routine::reply_of,
    },
    model::{
        Action, Begun, Blind, Capabilities, Ending, Event, Failure, InstanceId, Moment, Observation,
        PlatformCommand, Result, Snapshot, StoreError,
    },
};

const REFUSED: &str = "a verdict was not accepted";

pub async fn confirm_and_act(gating: &mut Gating<'_>, intent: Action) -> Result<(), Stop> {
    let asked = gating.now();
    let has_extra = gating.case.target.current().is_some_and(|current| current.temporary.extra() > 0);
    let (fresh, fence) = read_afresh(gating, &intent).await?;
    match gating.gate.confirm(&intent, &gating.sight.seen, &fresh, (asked, gating.now())) {
        Confirmation::Act(Action::End(Ending::Succeeded)) if matches!(fence, Err(StoreError::LockLost)) => {
            not_recorded(gating, &StoreError::LockLost)
        }
        // Only the catalog can tell whether the job passes without our flags and its extra instances, and so may be handed back.
        Confirmation::Act(Action::End(Ending::Succeeded))
            if (gating.case.change().borrowed.is_some() && !gating.gate.was_overridden() || has_extra)
                && let Some(Blind(why)) = fresh.blindness() =>
        {
            gating.try_again("the hand-back cannot be made", why)
        }
        Confirmation::Act(Action::End(ending)) => Err(Stop::Ended(Box::new((ending, fresh)))),
        Confirmation::Act(action) => act(gating, action).await,
        Confirmation::Withdrawn => Ok(()),
        Confirmation::Contradicted => {
            gating.show();
            gating.sight.start_again(gating.case);
            match fence {
                Ok(()) => gating.retry.failed(gating.now()),
                Err(error) => not_recorded(gating, &error)?,
            }
            Ok(())
        }
    }
}

/// Beside the read it records the intent, in a write that also proves that the lock is ours.
async fn read_afresh(
    gating: &mut Gating<'_>,
    intent: &Action,
) -> Result<(Observation, Result<(), StoreError>), Stop> {
    let (is_end, is_consul_down) = (matches!(intent, Action::End(_)), gating.sight.is_consul_down());
    gating.case.change_mut().memory = gating.gate.memory().before(intent);
    let proves_success = *intent == Action::End(Ending::Succeeded) && !is_consul_down;
    let session = gating.case.session().filter(|_| (!is_end || proves_success) && !gating.policy.ungated);
    let fence = session.map(|session| (gating.case.records.fence(), session));
    // An end changes nothing, so it need not wait for a Consul that is known to be down.
    let queries = gating.sight.queries.iter().filter(|_| !(is_end && is_consul_down)).cloned().collect();
    let confirmed =
        |reply| if let Reply::Confirmed(fresh, fence) = reply { Some((fresh, fence)) } else { None };
    let (mut fresh, fence) = gating.ask(Call::Confirm(queries, fence), confirmed).await?;

    gating.sight.align(gating.case, &mut fresh);
    // The catalog was not read for an end if Consul was down, and it may be back by now.
    if is_end && (gating.sight.is_consul_down() || !fresh.is_whole(&gating.policy)) {
        fresh = Observation { platform: fresh.platform, ..gating.sight.seen.clone() };
    }
    if let Err(error) = &fence {
        fresh.standby = Some(Blind(error.to_string()));
    }
    gating.hear();
    Ok((fresh, fence))
}

async fn act(gating: &mut Gating<'_>, action: Action) -> Result<(), Stop> {
    let is_paced = gating.case.change().pacing.as_ref().is_some_and(|it| !it.is_held || it.owns_pause());
    let commands = match &action {
        Action::Start(batch) => return start_batch(gating, batch).await,
        Action::Fail(failure) => return fail(gating, failure).await,
        Action::Release(_) | Action::Pause(_) if gating.case.lacks_version() => Vec::new(),
        // Its pause is ours until no old instance is left.
        Action::Pause(_) | Action::Resume if is_paced => Vec::new(),
        Action::Promote if is_paced => vec![PlatformCommand::Promote],
        Action::Release(batch) => vec![PlatformCommand::Approve(batch.clone())],
        Action::Restart(failure) => vec![PlatformCommand::Restart(failure.instances.clone())],
        // Promotion starts the next batch at once, unless the rollout is paused.
        Action::Promote => vec![PlatformCommand::Pause, PlatformCommand::Promote],
        Action::Pause(_) => vec![PlatformCommand::Pause],
        Action::Resume => vec![PlatformCommand::Resume],
        Action::Waive(_) | Action::End(_) => Vec::new(),
    };
    for command in commands {
        let Err(error) = apply(gating, command).await? else { continue };
        let Action::Restart(Failure { cause, .. }) = &action else {
            return gating.try_again(REFUSED, &error.message);
        };
        let hint = error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
        gating.case.warn(format!("{cause}; it has a new deadline, but was not restarted: {error}{hint}"));
        return Ok(());
    }
    keep_verdict(gating, &action);
    accepted(gating, action)
}

async fn apply(gating: &mut Gating<'_>, command: PlatformCommand) -> Result<Result<()>, Stop> {
    gating.ask(Call::Apply(command), reply_of!(Reply::Applied)).await
}

/// The record comes first, since the platform keeps too little of a failure for a successor to deal with it.
async fn fail(gating: &mut Gating<'_>, failure: &Failure) -> Result<(), Stop> {
    let stored = fit_to_store(gating.case, failure);
    gating.case.change_mut().failure = Some(stored.clone());
    gating.case.records.save_record();
    if let Some(error) = gating.store(BRIEFLY).await?.err().filter(|_| !gating.policy.ungated) {
        return not_recorded(gating, &error);
    }
    if !gating.case.lacks_version() {
        let command = command_to_fail(&gating.case.target.capabilities, stored, gating.sight.seen.snapshot());
        if let Err(error) = apply(gating, command).await? {
            return gating.try_again(REFUSED, &error.message);
        }
    }
    accepted(gating, Action::Fail(failure.clone()))
}

/// An instance that is left without a verdict would stall a drain of its node.
pub fn command_to_fail(can: &Capabilities, failure: Failure, snapshot: Option<&Snapshot>) -> PlatformCommand {
    if can.fails_by_pausing {
        return PlatformCommand::Pause;
    }
    let open = snapshot
        .into_iter()
        .flat_map(|snapshot| snapshot.instances.iter().chain(snapshot.old.iter().filter(|old| old.is_due)));
    let open = open.filter(|instance| instance.awaits_verdict());
    let undecided =
        open.map(|instance| instance.id.clone()).filter(|id| !failure.instances.contains(id)).collect();
    PlatformCommand::Fail { failure, undecided }
}

/// For a restart, a drain or a paced rollout, whose batches the platform does not start by itself.
async fn start_batch(gating: &mut Gating<'_>, batch: &BTreeMap<InstanceId, Begun>) -> Result<(), Stop> {
    let action = Action::Start(batch.clone());
    // The platform knows nothing of a pause, so the overrides are read afresh.
    if gating.case.is_steered_by_record() && gating.case.holder().is_some() {
        let since = gating.now();
        match gating.ask(Call::Recall(BRIEFLY), reply_of!(Reply::Recalled)).await?.control {
            Ok(control) => gating.case.records.read_overrides(control),
            Err(error) => return gating.try_again("the overrides could not be read", &error.to_string()),
        }
        // After a stall, the lock must be proven again.
        if gating.decide()?.is_none_or(|still| !still.agrees_with(&action)) || gating.now() - since > BRIEFLY
        {
            return Ok(());
        }
    }
    let ids: Vec<InstanceId> = batch.keys().cloned().collect();
    gating.sight.sent.extend(ids.clone());
    let command = match gating.case.change().maintenance.as_ref().filter(|it| it.in_place) {
        Some(restart) => PlatformCommand::RestartTasks(
            ids.into_iter().map(|id| (id.clone(), restart.tasks_of(&id))).collect(),
        ),
        None => PlatformCommand::Stop(ids),
    };
    if let Err(error) = apply(gating, command).await? {
        gating.sight.sent.retain(|id| !batch.contains_key(id));
        return gating.try_again("the next batch could not be started", &error.with_hint());
    }
    accepted(gating, action)
}

/// Where the platform's rollout does not. If it is lost before it is stored, a successor only judges those instances again.
fn keep_verdict(Gating { case, .. }: &mut Gating<'_>, action: &Action) {
    let last = case.overrides().last().map_or(0, |last| last.number);
    let is_held = case.change().pacing.as_ref().is_some_and(|pacing| pacing.is_held);
    match (case.change_mut().own_verdicts_mut(), action) {
        (_, Action::Release(_)) if is_held => return,
        (Some(verdicts), Action::Release(batch)) => verdicts.approved.extend(batch.iter().cloned()),
        (Some(verdicts), Action::Pause(_)) => verdicts.paused_after = Some(last),
        _ => return,
    }
    case.records.save_record();
}

fn accepted(gating: &mut Gating<'_>, action: Action) -> Result<(), Stop> {
    gating.was_accepted();
    gating.gate.applied(&action);
    gating.show();
    let case = &*gating.case;
    match action {
        Action::Release(batch) => {
            let due = gating.gate.ready_at(&batch).unwrap_or(Moment::MAX).max(gating.display.held_until);
            case.tell(Event::Released(batch, gating.now().saturating_sub(due)));
        }
        Action::Start(_) => {}
        Action::Promote => case.note("promoted the canaries; paused while they soak again"),
        Action::Resume => case.note("the promoted canaries are good; resumed"),
        Action::Restart(failure) => case.warn(format!("{}; restarted in place (--retries)", failure.cause)),
        Action::Waive(failure) => case.warn(format!("{}; going on (--on-failure continue)", failure.cause)),
        Action::Pause(failure) => case.warn(format!("{}; paused (--on-failure pause)", failure.cause)),

        Action::Fail(failure) => return Err(Ending::Failed(failure).into()),
        Action::End(ending) => return Err(ending.into()),
    }
    Ok(())
}

fn not_recorded(gating: &mut Gating<'_>, error: &StoreError) -> Result<(), Stop> {
    if matches!(error, StoreError::LockLost) {
        gating.case.doubt_lock();
    }
    gating.try_again(REFUSED, &error.to_string())
}
