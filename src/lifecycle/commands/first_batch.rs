//! Checks what a submission does at once, before any verdict.

use crate::{
    lifecycle::{
        case::{Case, Flow},
        request::Submit,
        zero_downtime::revival,
    },
    model::{Outcome, Override, Phase, Summary, Verb},
};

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
