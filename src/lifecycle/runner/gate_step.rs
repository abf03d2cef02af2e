//! Starts the gate for a version, and takes its ending.

use std::time::Duration;

use super::{
    closing::{close, give_up, leave},
    journal::open,
    policy::{add_analysis, resolve, warn_of_limits},
    state::{Reread, Runner, moved_on},
};
use crate::{
    gate::is_serving,
    lifecycle::{
        case::{Flow, Halt},
        endings, freeze,
        gating::{Gated, gate},
        hooks,
        messages::Command,
        pacing::fit_batching,
    },
    model::{
        Advance, BeforeRelease, Capabilities, Ending, ErrorKind, Event, Failure, Instance, Memory,
        Observation, Outcome, Pacing, Phase, Policy, Resolved, Summary, Version,
    },
};

/// How often a follower looks whether the gatekeeper has moved on.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

pub async fn follow(runner: &mut Runner<'_>) -> Flow<Reread> {
    runner.case.sleep(FOLLOW_INTERVAL).await.map(|()| Reread::RecordsAndTarget)
}

pub async fn gate_rollout(runner: &mut Runner<'_>, version: &Version) -> Flow<Reread> {
    let resolved = Box::pin(prepare(runner, version)).await?;
    let (log_lines, case) = (resolved.log_lines, &mut *runner.case);
    if case.request.conduct.gates_outside_rollout
        && case.target.outside_rollout.is_some()
        && !case.is_following()
    {
        case.port.send(Command::GateOutsideRollout(case.change().settings.clone()));
    }
    match gate(case, resolved.policy.clone()).await? {
        Some(gated) => Box::pin(take_ending(runner, gated, &resolved.policy, log_lines)).await,
        None => Ok(Reread::Target),
    }
}

/// Puts the rollout on record, and chooses its policy.
async fn prepare(runner: &mut Runner<'_>, version: &Version) -> Flow<Box<Resolved>> {
    let is_first = !runner.has_started(&runner.case.name.id);
    let is_frozen = freeze::holds(runner.case, version, runner.origin);
    let chosen = runner.case.settings_for(version);
    let mut resolved = resolve(runner, &chosen, version, &runner.case.target.capabilities)?;
    resolved.policy.unfit =
        resolved.policy.unfit.or(hooks::unknown(runner.case, resolved.hook_name.as_deref()));
    let change = runner.case.change_mut();
    // Settings that cannot be used stay off the record, where they would beat their correction. So do deadlines that
    // were stretched for a revert.
    let given = chosen.resolve().unwrap_or_default().policy;
    let is_as_given =
        version.groups.iter().all(|it| given.timing(it.timing) == resolved.policy.timing(it.timing));
    if resolved.policy.unfit.is_none() && is_as_given {
        change.settings = chosen.values();
    }
    let has_failed = matches!(change.outcome, Some(Outcome::Failed | Outcome::Unplaced));
    if has_failed && !matches!(version.phase(), Some(Phase::Running | Phase::Failed(_))) {
        change
            .failure
            .get_or_insert_with(|| Failure { cause: "it has failed before".into(), ..Failure::default() });
    }
    fit_batching(&mut resolved.policy, runner.case.change(), &runner.case.target, version);
    let change = runner.case.change_mut();
    if resolved.policy.batching.is_chosen()
        && resolved.policy.unfit.is_none()
        && change.maintenance.is_none()
        && version.is_rolling_out()
    {
        change.pacing.get_or_insert_with(|| Pacing { is_held: true, ..Pacing::default() }.into());
    }
    open(runner);
    let case = &mut *runner.case;
    case.records.edit_progress(|progress| progress.list_ignored(&resolved.policy, &case.request.secrets));
    if is_first {
        warn_of_limits(runner, version, &resolved.policy);
    }
    let ends_frozen = is_frozen && !runner.case.request.conduct.stays;
    let frozen = freeze::refusal(runner.case, "its rollout is held").filter(|_| ends_frozen);
    if let Some(summary) = left_held(runner, version).or(frozen) {
        return Err(leave(runner, Ok(summary)).await);
    }

    let case = &mut *runner.case;
    if is_frozen {
        resolved.policy.unfit = freeze::reason_to_hold(case);
    }
    let ((before_release, named_hook), is_following) = (hooks::of_rollout(case), case.is_following());
    let mut policy = Policy {
        watch_only: !case.change().controls(version) || is_following,
        is_following,
        before_release,
        named_hook,
        cannot_revert: case.change().revert.is_some() || case.target.revert_target(version).is_err(),
        ..resolved.policy.clone()
    };
    add_analysis(case, &resolved, version, &mut policy);
    let lacks_hook = before_release == BeforeRelease::Missing && !policy.watch_only;
    if is_first && lacks_hook && version.is_rolling_out() {
        hooks::warn_of_missing(case);
    }
    if !is_following {
        case.set_yields(lacks_hook || policy.unfit.is_some() || policy.cannot_analyse.is_some());
    }
    Ok(Resolved { policy, ..resolved }.into())
}

/// How a command ends that starts a rollout and does not gate it.
fn left_held(Runner { case, task, .. }: &Runner<'_>, version: &Version) -> Option<Summary> {
    let submitted = format!("submitted {}", case.name.name());
    match (task.steered.as_deref(), &case.change().revert) {
        (Some(steered), Some(revert)) if task.lacks_consul => {
            let (aborted, to) = (&steered.message, revert.to.unwrap_or_default());
            let message = format!(
                "{aborted}; the revert to version {to} is submitted, and held because Consul cannot be reached"
            );
            Some(Summary::new(Outcome::Unavailable, message).hint(format!(
                "once it is back, run: {}; until then, `{} --reason TEXT` lets each batch through",
                case.name.command("gate"),
                case.name.command("approve")
            )))
        }
        // The platform has begun a revert of its own.
        (Some(steered), Some(_)) if task.only_closes => {
            Some(steered.clone().hint(format!("to gate its revert, run: {}", case.name.command("gate"))))
        }
        _ if !case.request.submit()?.detach || !version.is_rolling_out() => None,
        _ if version.is_held => Some(case.left_behind.summary(Outcome::Detached, &submitted)),
        _ => Some(Summary::new(Outcome::Detached, submitted)),
    }
}

async fn take_ending(
    runner: &mut Runner<'_>,
    gated: Gated,
    policy: &Policy,
    log_lines: usize,
) -> Flow<Reread> {
    let case = &mut *runner.case;
    let reread = match gated.ending {
        Ending::Blind(why) => return Err(went_blind(runner, &why)),
        _ if case.is_following() => return follow(runner).await,
        // What has replaced it may be its revert, from a gatekeeper that we displaced.
        Ending::Superseded(_) if case.change().failure.is_some() => Reread::RecordsAndTarget,
        Ending::Superseded(why) => {
            if is_only_scaled(runner).await? {
                runner.case.note("someone has changed the count; going on with the new count");
                return Ok(Reread::Target);
            }
            let summary = runner.case.stopped_gating(&why);
            return Err(close(runner, summary).await);
        }
        Ending::AwaitingPromotion => {
            let summary = Summary::new(
                Outcome::AwaitingPromotion,
                match policy.batching.steps {
                    Some(_) => format!("a step of {} is complete", case.name.name()),
                    None => format!("the canaries of {} are approved", case.name.name()),
                },
            )
            .hint(format!("to promote and go on, run: {}", case.name.command("promote")));
            return Err(leave(runner, Ok(summary)).await);
        }
        Ending::Failed(failure) => {
            runner.attempt.has_gated = true;
            case.change_mut().failure = Some(endings::fit_to_store(case, &failure));
            case.records.save_record();
            case.show_tails(failure.instances, log_lines).await?;
            // An abort may be on record, so the overrides are read afresh before anything is reverted.
            Reread::RecordsAndTarget
        }
        Ending::Succeeded => {
            gated.last.leftovers().into_iter().for_each(|leftover| case.warn(leftover));
            let is_overridden = gated.was_overridden || gated.last.relies_on(policy);
            case.change_mut().overridden |= is_overridden && !policy.watch_only;
            runner.attempt.needs_extra = gated.was_overridden
                && case.target.capabilities.takes_temporary_values
                && needs_extra(&gated.last, policy, &case.change().memory);
            Reread::Nothing
        }
    };
    runner.attempt.has_gated = true;
    Ok(reread)
}

/// Whether a group would be short of good instances without its extra ones.
fn needs_extra(seen: &Observation, policy: &Policy, memory: &Memory) -> bool {
    let Some(snapshot) = seen.snapshot() else { return false };
    // One that has passed the gate counts even if it has relapsed for a moment.
    let is_good = |it: &&Instance| {
        is_serving(it, seen, policy)
            || it.is_live() && memory.released.contains(&it.id) && !memory.waived.contains(&it.id)
    };
    snapshot.groups.iter().any(|group| {
        let good = || snapshot.instances.iter().filter(|it| it.group == group.name).filter(is_good);
        good().any(|it| it.is_extra) && good().filter(|it| !it.is_extra).count() < group.own_count()
    })
}

/// Whether the rollout in hand has been replaced by a scaling, through which its change goes on.
async fn is_only_scaled(runner: &mut Runner<'_>) -> Flow<bool> {
    let case = &mut *runner.case;
    if !case.target.capabilities.takes_temporary_values && !case.lacks_version() {
        return Ok(false);
    }
    let (target, version) = match case.look().await? {
        Ok(target) => (target, case.name.version),
        // It stays open, since closing it could end a change that is to go on.
        Err(error) if error.kind == ErrorKind::Unavailable => return Err(give_up(runner, error)),
        Err(_) => return Ok(false),
    };
    Ok(match case.lacks_version() {
        true => target.name.version > version && target.is_only_scaled_since(version),
        false => moved_on(case, &target, &case.name).version > version,
    })
}

fn went_blind(runner: &Runner<'_>, why: &str) -> Halt {
    runner.conclude(runner.case.left_behind.summary(Outcome::Unavailable, why)).into()
}

/// These instances are no rollout: each is judged on its own, and nothing is recorded.
pub async fn gate_outside_rollout(runner: &mut Runner<'_>) -> Flow<Reread> {
    let target = runner.case.target.clone();
    let version = target.current().ok_or_else(|| endings::nothing_to_gate(runner.case))?;
    let policy =
        resolve(runner, &runner.case.settings_for(version), version, &Capabilities::default())?.policy;
    if runner.started.replace(String::new()).is_none() {
        runner.case.tell(Event::Started { title: runner.case.name.clone(), is_revert: false });
    }
    let policy =
        Policy { is_outside_rollout: true, advance: Advance::Instance, bake: Duration::ZERO, ..policy };
    let Some(Gated { ending, .. }) = gate(runner.case, policy).await? else { return Ok(Reread::Target) };
    match ending {
        Ending::Blind(why) => Err(went_blind(runner, &why)),
        _ if runner.case.is_following() => follow(runner).await,
        Ending::Superseded(why) => Err(runner.case.stopped_gating(&why).into()),
        _ => {
            let message =
                format!("no instance of {} awaits a verdict outside a rollout", runner.case.name.target);
            Err(Summary::new(Outcome::Unchanged, message).into())
        }
    }
}
