//! Checks what a submission does at once, before any verdict.

use std::time::Duration;

use crate::{
    gate::is_serving,
    lifecycle::{
        case::{Case, Flow},
        request::Submit,
        zero_downtime::{revival, smaller_batch_or},
    },
    model::{
        Blind, Error, GroupForecast, Instance, Instances, Observation, Outcome, Override, Phase, Policy,
        Proposal, Summary, Verb, span,
    },
};

/// An instance that is down for no longer than this does not fail a pipeline.
const PATIENCE: Duration = Duration::from_secs(15);
const INTERVAL: Duration = Duration::from_secs(1);

/// An update in place replaces no instance, so a dead one would stay dead. Returns whether this one is to revive some.
pub fn check_dead_instances(case: &Case, submit: &Submit) -> Flow<bool> {
    let first_batches = &submit.proposal.first_batches;
    let revives = submit.redeploy && !submit.force && first_batches.iter().any(|step| step.left_dead > 0);
    for step in first_batches.iter().filter(|_| !revives) {
        let Some(dead) = step.dead_in_words() else { continue };
        let dead = format!("{dead}, and an update in place replaces no instance");
        if !submit.force && step.left_dead >= step.wanted {
            return Err(Summary::new(Outcome::Failed, dead).hint(revival(first_batches)).into());
        }
        case.warn(dead);
    }
    Ok(revives)
}

/// What is said of a paused rollout that a new version is about to replace.
pub fn displaced_pause(case: &Case) -> Option<String> {
    let (target, current) = (&case.target, case.target.current()?);
    let nested = case.records.record.without_version.as_ref().filter(|it| it.outcome.is_none());
    let rollout = nested.map_or(current.rollout_id(), |nested| &nested.rollout);
    let all = case.records.overrides_of(rollout);
    let last_word = Override::last_pause_or_resume(all);
    let pause = last_word.filter(|done| done.verb == Verb::Pause);
    // Only Nomad tells of a pause before its instances are looked at.
    let is_told = target.capabilities.takes_temporary_values && nested.is_none();
    let is_ours =
        case.change().is_about(current) && case.change().pacing.as_ref().is_some_and(|it| it.owns_pause());
    let is_paused = match is_told {
        true => {
            current.phase() == Some(&Phase::Paused)
                && (pause.is_some() || !target.capabilities.fails_by_pausing && !is_ours)
        }
        false => pause.is_some() && (nested.is_some() || current.is_rolling_out()),
    };
    is_paused.then(|| {
        format!(
            "this replaces a rollout that was paused {}; to keep new versions out, run: {} --reason TEXT",
            pause.map_or_else(|| "with no reason on record".into(), Override::signature),
            case.name.command("freeze")
        )
    })
}

pub async fn check_min_available(case: &mut Case, proposal: &Proposal, policy: &Policy) -> Flow<()> {
    if policy.min_available.is_none() || policy.ungated || case.target.versions.is_empty() {
        return Ok(());
    }
    let (began, mut has_said) = (case.now().moment, false);
    loop {
        let seen = &case.read(Instances::Running, Some(policy.clone())).await?;
        if let Some(Blind(why)) = seen.blindness() {
            let error = Error::unavailable(format!("cannot count what is serving: {why}"));
            return Err(error.hint("try again; nothing was submitted").into());
        }
        let refusal_with = |count: &dyn Fn(&str) -> usize| {
            let mut steps = proposal.first_batches.iter().filter(|step| step.wanted > 0);
            steps.find_map(|step| too_few(step, count(&step.group), policy))
        };
        let Some(refusal) = refusal_with(&|group| count_serving(group, seen, policy)) else { return Ok(()) };
        let may_pass =
            refusal_with(&|group| instances_of(group, seen).filter(|it| it.is_live()).count()).is_none();
        if !may_pass || case.now().moment - began >= PATIENCE {
            return Err(refusal.into());
        }
        if !std::mem::replace(&mut has_said, true) {
            case.note(format!("{refusal}; waiting up to {} for the rest to serve", span(PATIENCE)));
        }
        case.sleep(INTERVAL).await?;
    }
}

/// Refuses a redeploy whose first batch could stop the last instances that serve, as after a failure that has left the
/// group short. A new version is not refused, since it may be the fix. `--min-available` replaces this check.
pub async fn keep_last_serving(case: &mut Case, submit: &Submit, policy: &Policy) -> Flow<()> {
    let spares_some = |step: &&GroupForecast| (1..step.present.min(step.wanted)).contains(&step.stopped);
    let mut steps = submit.proposal.first_batches.iter().filter(spares_some).peekable();
    let applies = submit.redeploy && submit.proposal.same_as.is_some() && policy.min_available.is_none();
    if !applies
        || policy.ungated
        || !case.target.capabilities.takes_temporary_values
        || steps.peek().is_none()
    {
        return Ok(());
    }
    let seen = case.read(Instances::Running, Some(policy.clone())).await?;
    for GroupForecast { group, stopped, .. } in steps {
        let serving = count_serving(group, &seen, policy);
        if (1..=*stopped).contains(&serving) {
            let error = Error::usage(format!(
                "group \"{group}\" has only {serving} serving, and --redeploy stops {stopped} before any verdict, which could leave none"
            ));
            let hint = "add --zero-downtime to start the new instances first, or --min-available 0 to accept that; nothing was submitted";
            return Err(error.hint(hint).into());
        }
    }
    Ok(())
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
