//! `restart`, and one job's part in a drain.

use jiff::Timestamp;

use super::{
    dry_run,
    preconditions::{claim_to_resume, may_start},
};
use crate::{
    lifecycle::{
        case::{BRIEFLY, Case, Claim, Flow},
        maintenance::{losses_in_place, outline, outset, refuse_fixed_environment, select},
        plan::{self, steps},
        request::Maintain,
        runner::{self, IfTaken, Task},
        unfinished::{is_unfinished, latest_change, take_up_maintenance, under_way},
        wants::next_round,
    },
    model::{
        Capabilities, Change, Error, Event, Group, InstanceId, Instances, Maintenance, Observation, Outcome,
        PlannedBatch, Policy, Protection, Purpose, Resolved, Result, RolloutName, Snapshot, Summary, Version,
        ZeroDowntime,
    },
};

pub async fn maintain(case: &mut Case, ask: Maintain, began_at: Timestamp) -> Flow<Summary> {
    match &case.target.not_running {
        None if !case.target.versions.is_empty() => {}
        Some(refusal) if !ask.purpose.is_drain() => {
            let message = refusal.message.replace("wait for", "restart");
            return Err(Error { message, ..refusal.clone() }.into());
        }
        _ => return Ok(nothing_to_move(case)),
    }
    may_start(case, case.target.queries.clone()).await?;
    if let Some(failure) = failed_meanwhile(case, &ask, began_at) {
        return Ok(failure);
    }
    take_up_maintenance(case);
    let unfinished = latest_change(case).filter(|(latest, _)| is_unfinished(case, latest));
    let begun = match unfinished.map(|(latest, change)| (case.target.name_of(latest), change)) {
        Some((subject, change))
            if change.maintenance.as_ref().is_some_and(|it| it.purpose == ask.purpose) =>
        {
            Some(subject)
        }
        Some((subject, change))
            if ask.purpose.is_drain() && !ask.dry_run && has_emptied_its_node(&change) =>
        {
            return finish_earlier_move(case, subject).await;
        }
        _ => None,
    };
    let (task, claim) = match begun {
        None => (Task::begin(plan_maintenance(case, &ask, began_at).await?), Claim::OutwaitDead),
        Some(_) if ask.dry_run => {
            return Ok(dry_run::summary(
                Outcome::Planned,
                &format!("this {} has begun, and would be resumed", ask.purpose),
            ));
        }
        Some(subject) => {
            case.note(format!("this {} has begun already; resuming", ask.purpose));
            case.leave_rollout("the rollout is still held", "run the same command again");
            (Task::resume(subject), claim_to_resume(case))
        }
    };
    runner::run(case, task, claim, IfTaken::Refuse).await
}

/// A restart that is run again follows the supervisor that has taken it on. If that fails it just as this command
/// begins, the command ends as it would have a moment earlier, instead of restarting more instances.
fn failed_meanwhile(case: &Case, ask: &Maintain, began_at: Timestamp) -> Option<Summary> {
    let progress = &case.records.progress;
    let is_same = !ask.purpose.is_move() && progress.purpose.as_ref() == Some(&ask.purpose);
    // Its end takes a moment to be stored.
    let is_recent = progress.ended_at? > began_at.checked_sub(BRIEFLY).ok()?;
    let has_failed = progress.ended_by_supervisor && progress.outcome == Some(Outcome::Failed);
    let failure = Summary::new(Outcome::Failed, progress.reason.clone()?);
    (is_same && has_failed && is_recent).then(|| {
        failure.hint(
            "a supervisor had taken this restart over; running the same command again starts another restart",
        )
    })
}

fn has_emptied_its_node(change: &Change) -> bool {
    let has_had_its_turn = |id: &InstanceId| change.memory.begun.contains_key(id);
    change
        .maintenance
        .as_ref()
        .is_some_and(|it| it.purpose.is_drain() && it.instances.iter().all(has_had_its_turn))
}

/// A drain of several nodes can leave a move open, as when Consul is down at its end. It would wait for that for good.
async fn finish_earlier_move(case: &mut Case, subject: RolloutName) -> Flow<Summary> {
    let end = runner::run(case, Task::resume(subject), Claim::OutwaitDead, IfTaken::Refuse).await?;
    Ok(match end.outcome {
        Outcome::Succeeded => {
            Summary::new(Outcome::Superseded, format!("an earlier move was finished first: {}", end.message))
        }
        _ => end,
    })
}

fn nothing_to_move(case: &Case) -> Summary {
    Summary::new(Outcome::Unchanged, format!("{} has no instance there", case.name.target))
}

fn nothing_wanted(case: &Case) -> Summary {
    Summary::new(Outcome::Unchanged, format!("no instance of {} wants a restart", case.name.target))
}

/// `noticed` is when the need for it was first seen.
pub async fn plan_maintenance(case: &mut Case, ask: &Maintain, noticed: Timestamp) -> Flow<Change> {
    let (target, purpose) = (case.target.clone(), &ask.purpose);
    let current = target.current().ok_or_else(|| nothing_to_move(case))?;
    let resolved = resolve(case, current);
    let policy = resolved.as_ref().ok().map(|resolved| resolved.policy.clone());
    let seen = case.read(Instances::OfJob, policy.filter(|_| !purpose.is_move())).await?;
    let (Some(snapshot), None) = (seen.snapshot(), seen.blindness()) else {
        let why = seen.blindness().map(|blind| blind.0.clone()).unwrap_or_default();
        return Err(Error::unavailable(why).hint("nothing was changed; try again").into());
    };
    let mut shape = resolved.as_ref().map(|resolved| resolved.shape.clone()).unwrap_or_default();
    shape.stepped.take_if(|_| purpose.is_move());
    let round = match purpose.is_wanted() {
        true => {
            let (policy, last) = (resolved.clone()?.policy, case.records.progress.round.as_deref());
            Some(next_round(&seen, &policy, last, noticed).ok_or_else(|| nothing_wanted(case))?)
        }
        false => None,
    };
    let failed = failed_before(case, purpose, current);
    let chosen = select(ask, round, snapshot, &shape, failed, &case.name.target)?;
    let mut maintenance = chosen.ok_or_else(|| nothing_to_move(case))?;
    under_way(case).or_else(|| unsettled(case, current, purpose)).map_or(Ok(()), Err)?;
    let policy = resolved?.policy;
    warn_of_missing_instances(case, &maintenance, snapshot);
    let wanted = choose_manner(case, &mut maintenance, &policy, (snapshot, &seen))?;
    let mut values =
        plan::values_for_maintenance(case, &maintenance, (&policy, wanted), snapshot, &ask.avoids).await?;
    // Only a version that succeeds gives back what the attempt that failed has added.
    if values.is_empty() && !maintenance.in_place && failed_before(case, purpose, current).is_some() {
        values = current.temporary.clone();
    }
    // With a version of its own, the platform's rollout keeps the verdicts.
    maintenance.verdicts.take_if(|_| !values.is_empty());
    // Without one, it goes by the owner's deadlines even if an earlier change has left them borrowed.
    let borrowed = target.own_values_of(current).filter(|_| values.is_empty() && current.is_borrowed);

    let courses = plan::batches_of_restart(case, &maintenance, (&seen, &policy), &values).await?;
    for (group, course) in courses.iter().filter(|_| ask.dry_run) {
        PlannedBatch::lines(course).iter().for_each(|line| case.note(format!("group \"{group}\": {line}")));
    }
    let words = outline(&case.name.target, &maintenance, &values, !courses.is_empty());
    let (steps, settings) =
        (steps::maintenance(&target, current, values), case.settings_over(&current.settings));
    let change = plan::new_change(case, steps, &settings, &current.groups).await?;
    match ask.dry_run {
        true => Err(dry_run::summary(Outcome::Planned, &words).into()),
        false => {
            let count: usize = maintenance.groups.values().map(|batches| batches.count).sum();
            if purpose.is_move() && count > maintenance.instances.len() {
                case.note("the instances that stay where they are must pass the gate too, so a release names them as well");
            }
            Ok(Change { version: current.number, maintenance: Some(maintenance.into()), borrowed, ..change })
        }
    }
}

fn warn_of_missing_instances(case: &Case, maintenance: &Maintenance, snapshot: &Snapshot) {
    let Purpose::Restart { groups, wanted: false, .. } = &maintenance.purpose else { return };
    let is_meant = |group: &&Group| groups.is_empty() || groups.contains(&group.name);
    for Group { name, desired, .. } in snapshot.groups.iter().filter(is_meant) {
        let live = snapshot.live().filter(|instance| instance.group == *name).count();
        if live < *desired {
            case.warn(format!(
                "group \"{name}\" runs {live} of {desired} instances, and a restart starts no others"
            ));
        }
    }
}

fn resolve(case: &Case, current: &Version) -> Result<Resolved> {
    let chosen = case.settings_over(&current.settings);
    let resolved = chosen.resolve()?;
    // We start each of its batches, whatever the job.
    let can = Capabilities { no_chosen_batches: None, ..case.target.capabilities.clone() };
    chosen.refuse_unfit(&resolved.policy, &can, &current.groups).map(|()| resolved)
}

/// A move must not turn green over a replacement that has failed, though nothing may be left to move.
pub fn failed_before<'a>(case: &'a Case, purpose: &Purpose, current: &Version) -> Option<&'a Maintenance> {
    let last = case.records.record.without_version.as_deref().unwrap_or(case.change());
    let has_failed = last.failure.is_some() && last.version == current.number;
    last.maintenance.as_deref().filter(|earlier| has_failed && earlier.purpose == *purpose)
}

/// A replacement would run a version that has failed.
fn unsettled(case: &Case, current: &Version, purpose: &Purpose) -> Option<Error> {
    let target = &case.target;
    let stable = match purpose.is_wanted() {
        // A bad value can fail the revert that gives back the extra instances too.
        true => target.before(current.number).find(|earlier| earlier.is_stable),
        false => target.revert_target(current).ok().filter(|_| !current.temporary.is_empty()),
    };
    let is_a_copy = stable.is_some_and(|stable| stable.content == current.content);
    (!is_a_copy && !target.is_settled(current, &case.records.record)).then(|| {
        Error::usage(format!("the rollout of {} has failed, and was not reverted", case.name.name()))
            .hint(format!("roll out a fix first, or run: {} --revert", case.name.command("abort")))
    })
}

/// Settles whether the instances are restarted in place. Returns the protection that can be had.
fn choose_manner(
    case: &Case,
    maintenance: &mut Maintenance,
    policy: &Policy,
    (snapshot, seen): (&Snapshot, &Observation),
) -> Result<ZeroDowntime> {
    let (target, purpose) = (&case.target, maintenance.purpose.clone());
    let mut wanted = policy.zero_downtime;
    if let Some(why) = &target.capabilities.no_surge {
        if wanted.is_asked_for() {
            case.warn(format!("{why}, so it is restarted in place, and clients can lose requests"));
        }
        wanted = ZeroDowntime::OFF;
    }
    // An extra instance would take the place that the replacement is meant for, and then leave it.
    if purpose == Purpose::Rebalance {
        wanted.surge = Some(false);
    }
    // A replacement loses the instance's disk, so a restart makes none unasked.
    maintenance.in_place = !purpose.is_move() && !wanted.is_asked_for();
    if maintenance.in_place {
        let chosen = snapshot.live().filter(|instance| maintenance.instances.contains(&instance.id));
        let placements = Vec::from_iter(chosen.filter_map(|instance| instance.placement.as_deref()));
        refuse_fixed_environment(&placements, &purpose, &target.capabilities).map_or(Ok(()), Err)?;
        maintenance.verdicts.iter_mut().for_each(|it| it.outset = Some(outset(snapshot, seen, policy)));
        if wanted.protection == Protection::Default && !target.queries.is_empty() {
            case.tell(Event::Hint(losses_in_place(&placements)));
        }
    }
    Ok(wanted)
}
