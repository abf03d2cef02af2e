//! What a freeze stops: a command before it has changed anything, and a rollout that was started past sluicegate.

use super::{
    adopt::Origin,
    case::{Case, Flow},
    request::Goal,
};
use crate::model::{Error, Freeze, FreezeScope, Outcome, Result, Summary, Verb, Version};

/// The one in force for this target, as of the last read.
pub fn in_force(case: &Case) -> Option<&Freeze> {
    let (now, key) = (case.now().time, &case.target.name.key);
    case.records.freezes.iter().find(|freeze| freeze.is_in_force(now) && freeze.scope.covers(key))
}

/// For a command that is about to start something. A rollback and a drain are allowed.
pub fn obey(case: &mut Case) -> Flow<()> {
    let is_bound = match &case.request.goal {
        Goal::Submit(submit) => submit.rolls_back_to.is_none(),
        Goal::Maintain(ask) => !ask.purpose.is_drain(),
        Goal::RestartWanted(_) | Goal::Adopt { .. } => true,
        _ => false,
    };
    match refusal(case, "nothing was changed").filter(|_| is_bound && !ignore(case)) {
        Some(refusal) if case.request.is_dry_run() => case.warn(refusal.message),
        Some(refusal) => return Err(refusal.into()),
        None => {}
    }
    Ok(())
}

/// `left` says what the command leaves behind.
pub fn refusal(case: &Case, left: &str) -> Option<Summary> {
    let (freeze, target) = (in_force(case)?, &case.name.target);
    let hint = format!(
        "{left}; to lift the freeze, run `{}`, or pass --ignore-freeze --reason TEXT",
        freeze.scope.unfreeze()
    );
    Some(Summary::new(Outcome::Frozen, format!("{target} is {}", freeze.state())).hint(hint))
}

pub fn is_ignored(case: &Case) -> bool {
    case.records.unfiled.iter().any(|done| done.verb == Verb::IgnoreFreeze)
}

/// Whether it may. That goes on record once the rollout has an ID.
fn ignore(case: &mut Case) -> bool {
    let (Some(reason), Some(freeze)) = (&case.request.ignores_freeze, in_force(case)) else { return false };
    if !is_ignored(case) {
        case.warn(format!("going on, although {} is {}", case.name.target, freeze.state()));
        case.records.unfiled.push(case.own_override(Verb::IgnoreFreeze, Some(reason)));
    }
    true
}

/// Whether a freeze holds this rollout. It does if the rollout is a change that no command of ours announced, and was
/// first seen during the freeze.
pub fn holds(case: &mut Case, version: &Version, origin: Origin) -> bool {
    if case.is_following() {
        return false;
    }
    let earlier = case.target.before(version.number).next();
    let is_change = earlier.is_none_or(|earlier| earlier.content.digest != version.content.digest);
    let is_unannounced = origin == Origin::New && is_change && case.request.submit().is_none();
    let is_bound = (case.change().started_frozen || is_unannounced)
        && case.change().revert.is_none()
        && case.change().controls(version)
        && version.is_rolling_out();
    let holds = is_bound && in_force(case).is_some() && !ignore(case);
    case.change_mut().started_frozen = holds;
    holds
}

pub fn reason_to_hold(case: &Case) -> Option<String> {
    let (freeze, gate) = (in_force(case)?, case.name.command("gate"));
    Some(format!(
        "it was started while {}; to go on, run `{}`, or `{gate} --ignore-freeze --reason TEXT`",
        freeze.state(),
        freeze.scope.unfreeze()
    ))
}

/// Of those in force, the freezes that `unfreeze` lifts and those that still cover its target.
pub fn lifted_by<'a>(scope: &FreezeScope, all: &'a [Freeze]) -> Result<(Vec<&'a Freeze>, Vec<&'a Freeze>)> {
    // One that was made for a region is lifted without naming that.
    let is_named = |freeze: &&Freeze| {
        let ([platform, region, namespace, name], theirs) = (&scope.pattern, &freeze.scope.pattern);
        scope.is_all()
            || [platform, namespace, name] == [&theirs[0], &theirs[2], &theirs[3]]
                && (*region == theirs[1] || region == "*")
    };
    let (lifted, mut left): (Vec<&Freeze>, Vec<&Freeze>) = all.iter().partition(is_named);
    left.retain(|freeze| freeze.scope.covers(&scope.pattern) || scope.covers(&freeze.scope.pattern));
    match (&lifted[..], left.first()) {
        ([], Some(other)) => Err(Error::usage(format!("{scope} has no freeze of its own, but {other}"))
            .hint(format!("nothing was changed; to lift that one, run: {}", other.scope.unfreeze()))),
        _ => Ok((lifted, left)),
    }
}
