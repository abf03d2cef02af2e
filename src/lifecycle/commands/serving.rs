//! Checks that enough instances go on serving through the first batch, which the platform starts before any verdict.

use std::time::Duration;

use crate::{
    gate::is_serving,
    lifecycle::{
        case::{Case, Flow},
        request::Submit,
        zero_downtime::smaller_batch_or,
    },
    model::{Blind, Error, GroupForecast, Instance, Instances, Observation, Policy, span},
};

/// An instance that is down for no longer than this does not fail a pipeline.
const PATIENCE: Duration = Duration::from_secs(15);
const INTERVAL: Duration = Duration::from_secs(1);

/// Refuses a submission whose first batch could leave fewer serving than `--min-available`. Without that flag, it
/// refuses one that could stop the last instances that serve.
pub async fn check_serving(case: &mut Case, submit: &Submit, policy: &Policy) -> Flow<()> {
    let can = &case.target.capabilities;
    let can_surge = can.no_surge.is_none();
    // Only `--min-available` may stand in the way of a rollback, or of a fix that has no safer way to go out.
    let guards_the_last =
        can.takes_temporary_values && submit.rolls_back_to.is_none() && (can_surge || submit.redeploy);
    let is_checked = |step: &&GroupForecast| match policy.min_available {
        Some(_) => step.wanted > 0,
        // A group that one batch replaces whole gets a warning, since that is what its job asks for.
        None => guards_the_last && (1..step.present.min(step.wanted)).contains(&step.stopped),
    };
    let steps = Vec::from_iter(submit.proposal.first_batches.iter().filter(is_checked));
    if steps.is_empty() || policy.ungated || case.target.versions.is_empty() {
        return Ok(());
    }
    let (began, mut has_said) = (case.now().moment, false);
    loop {
        let seen = &case.read(Instances::Running, Some(policy.clone())).await?;
        if let Some(Blind(why)) = seen.blindness() {
            let error = Error::unavailable(format!("cannot count what is serving: {why}"));
            return Err(error.hint("try again; nothing was submitted").into());
        }
        let refusal_if = |serves: &dyn Fn(&Instance) -> bool| {
            steps.iter().find_map(|step| {
                let serving = Vec::from_iter(instances_of(&step.group, seen).filter(|it| serves(it)));
                match policy.min_available {
                    Some(_) => too_few(step, serving.len(), policy),
                    None => none_left(step, &serving, can_surge),
                }
            })
        };
        let Some(refusal) = refusal_if(&|it| is_serving(it, seen, policy)) else { return Ok(()) };
        if refusal_if(&Instance::is_live).is_some() || case.now().moment - began >= PATIENCE {
            return Err(refusal.into());
        }
        if !std::mem::replace(&mut has_said, true) {
            case.note(format!("{refusal}; waiting up to {} for the rest to serve", span(PATIENCE)));
        }
        case.sleep(INTERVAL).await?;
    }
}

/// The refusal, if the first batch would stop all of these. A group in which none serves has nothing to lose.
fn none_left(step: &GroupForecast, serving: &[&Instance], can_surge: bool) -> Option<Error> {
    let GroupForecast { group, wanted, stopped, lowest_replaced, .. } = step;
    let could_stop = |instance: &&Instance| {
        let number = instance.number as usize;
        number >= *wanted || step.replaces && (*lowest_replaced..lowest_replaced + stopped).contains(&number)
    };
    let count = serving.len();
    let surge = if can_surge { "--zero-downtime to start the new instances first, or " } else { "" };
    ((1..=*stopped).contains(&count) && serving.iter().all(could_stop)).then(|| {
        Error::usage(format!(
            "group \"{group}\" has only {count} serving, and its first batch would leave none"
        ))
        .hint(format!("add {surge}--min-available 0 to accept that; nothing was submitted"))
    })
}

/// The refusal, if this many serve.
fn too_few(step: &GroupForecast, serving: usize, policy: &Policy) -> Option<Error> {
    let GroupForecast { group, wanted, stopped, interrupted, batch_size, .. } = step;
    if let Some(least) = policy.min_available_broken(*wanted, serving, serving, *stopped) {
        let error = Error::usage(format!(
            "group \"{group}\" has {serving} serving, and its first batch stops {stopped}, which could leave fewer than {least}"
        ));
        return Some(
            error.hint(smaller_batch_or(*batch_size, "lower --min-available; nothing was submitted")),
        );
    }
    let least = policy.min_available_broken(*wanted, serving, serving, stopped + interrupted)?;
    let error = Error::usage(format!(
        "group \"{group}\" has {serving} serving, and a service or check changes in place in {interrupted} at once, which could leave fewer than {least}"
    ));
    Some(error.hint("change a task's env too, to roll it out in batches; nothing was submitted"))
}

pub fn count_serving(group: &str, seen: &Observation, policy: &Policy) -> usize {
    instances_of(group, seen).filter(|instance| is_serving(instance, seen, policy)).count()
}

fn instances_of<'a>(group: &'a str, seen: &'a Observation) -> impl Iterator<Item = &'a Instance> {
    let all = seen.snapshot().into_iter().flat_map(|snapshot| snapshot.instances.iter().chain(&snapshot.old));
    all.filter(move |instance| instance.group == group)
}
