//! A job that has succeeded before and is submitted again as it is. "No change" exits 0 only if it runs and serves.

use super::{dry_run, serving::count_serving, wait};
use crate::{
    lifecycle::{
        case::{Case, Flow},
        request::Submit,
        zero_downtime::revival,
    },
    model::{
        Blind, EarlierRun, Ending, Error, Group, GroupForecast, Instances, Observation, Outcome, Policy,
        Snapshot, Summary,
    },
};

pub async fn unchanged(case: &mut Case, submit: &Submit, policy: Policy) -> Flow<Summary> {
    let (name, steps) = (case.name.target.clone(), &submit.proposal.first_batches);
    let seen = case.read(Instances::Running, Some(policy.clone())).await?;
    let (Some(snapshot), None) = (seen.snapshot(), seen.blindness()) else {
        let why = seen.blindness().map(|Blind(why)| why.as_str()).unwrap_or_default();
        let error = Error::unavailable(format!("{name} is unchanged, but cannot be seen to serve: {why}"));
        return Err(error.hint("try again; nothing was submitted").into());
    };
    if let Some(dead) = dead_instances(steps, snapshot) {
        let message = format!("{name} is unchanged, but {dead}");
        if !submit.dry_run {
            return Ok(Summary::new(Outcome::Failed, message).hint(revival(steps)));
        }
        let mut summary = dry_run::of_job(case, submit, Outcome::Planned, &message).hint(revival(steps));
        summary.standing.iter_mut().for_each(|standing| standing.earlier_run = EarlierRun::Failed);
        return Ok(summary);
    }
    match (submit.dry_run, warn_of_short_groups(case, &seen, &policy)) {
        (true, _) => Ok(dry_run::of_job(case, submit, Outcome::Unchanged, "no change")),
        (false, false) => Ok(no_change(case)),
        (false, true) => await_return(case).await,
    }
}

fn no_change(case: &Case) -> Summary {
    Summary::new(Outcome::Unchanged, format!("no change to {}", case.name.target))
}

/// It may be on its way back, as after a release of what it depends on.
async fn await_return(case: &mut Case) -> Flow<Summary> {
    case.note(format!("no change to {}; waiting for it to serve", case.name.target));
    let version = case.target.capabilities.no_versions.is_none().then_some(case.name.version);
    let (gated, policy) = wait::watch(case, version).await?;
    // A wait fails over one bad instance. If all run and each group serves again, it ends as a new run would.
    if matches!(gated.ending, Ending::Failed(_)) && serves_again(&gated.last, &policy) {
        warn_of_short_groups(case, &gated.last, &policy);
        return Ok(no_change(case));
    }
    let wait = wait::conclude(case, version, gated.ending).await?;
    Ok(match wait.outcome {
        Outcome::Succeeded => Summary { outcome: Outcome::Unchanged, ..wait },
        Outcome::Failed if wait.hint.is_none() => {
            wait.hint(format!("if a restart would fix it, run: {}", case.name.command("restart")))
        }
        _ => wait,
    })
}

/// Returns whether a group serves nobody.
fn warn_of_short_groups(case: &Case, seen: &Observation, policy: &Policy) -> bool {
    let mut is_down = false;
    for Group { name, desired, .. } in seen.snapshot().into_iter().flat_map(|snapshot| &snapshot.groups) {
        let serving = count_serving(name, seen, policy);
        if serving < *desired {
            case.warn(format!("group \"{name}\" is serving {serving} of {desired}"));
            is_down |= serving == 0;
        }
    }
    is_down
}

fn serves_again(seen: &Observation, policy: &Policy) -> bool {
    let Some(snapshot) = seen.snapshot().filter(|_| seen.blindness().is_none()) else { return false };
    let is_back = |group: &Group| {
        let instances = snapshot.instances.iter().chain(&snapshot.old);
        let live = instances.filter(|it| it.group == group.name && it.is_live()).count();
        group.desired == 0 || count_serving(&group.name, seen, policy) > 0 && live >= group.desired
    };
    snapshot.groups.iter().all(is_back)
}

/// In words, if there are any that waiting would not bring back soon.
fn dead_instances(steps: &[GroupForecast], snapshot: &Snapshot) -> Option<String> {
    let live = || snapshot.instances.iter().chain(&snapshot.old).filter(|instance| instance.is_live());
    let is_empty = |group: &&Group| group.desired > 0 && live().all(|it| it.group != group.name);
    steps.iter().find_map(|step| step.dead_in_words()).or_else(|| {
        let Group { name, unplaced, .. } = snapshot.groups.iter().find(is_empty)?;
        let why = unplaced.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        Some(format!("no instance of group \"{name}\" runs{why}"))
    })
}
