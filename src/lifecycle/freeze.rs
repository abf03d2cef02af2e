//! What a freeze stops: a command before it has changed anything, and a rollout that was started past sluicegate.

use std::time::Duration;

use super::{
    Call, Goal, State, Stored,
    context::{Context, PATIENTLY},
    recall::Origin,
};
use crate::model::{
    Error, Freeze, FreezeScope, Outcome, Override, Result, StoreError, Summary, Verb, Version,
};

/// A forced command waits no longer for Consul.
const GLANCE: Duration = Duration::from_secs(1);

impl Context {
    /// The one in force for this target, as of the last read.
    pub(super) fn freeze(&self) -> Option<&Freeze> {
        let mut all = self.freezes.iter().flatten();
        all.find(|freeze| freeze.is_in_force(self.now.time) && freeze.scope.covers(&self.target.name.key))
    }

    /// A submission that reads no records, since it is forced or cannot be gated.
    pub(super) fn reads_only_freezes(&self) -> bool {
        self.request.submit().is_some_and(|submit| submit.force || submit.proposal.ungated.is_some())
    }

    pub(super) fn read_freezes(&mut self) -> State {
        self.call(Call::Recall(if self.request.is_forced() { GLANCE } else { PATIENTLY }));
        State::Check
    }

    pub(super) fn check_only_freezes(&mut self, stored: Stored) -> State {
        match stored.freezes {
            Ok(freezes) => self.freezes = Some(freezes),
            Err(error) if self.request.is_forced() => {
                self.warn(format!("a freeze would not be seen: {error}"));
            }
            Err(error) if self.request.is_dry_run() => self.warn_of_denial(error),
            Err(error) => return self.end_without_store(error),
        }
        self.refuse_frozen().unwrap_or_else(|| self.check_proposal())
    }

    /// A dry run changes nothing, so it goes on with a token that a real one would not.
    pub(super) fn warn_of_denial(&mut self, error: StoreError) {
        self.warn(format!("without --dry-run this would be refused: {}", Error::from(error).with_hint()));
    }

    /// For a command that is about to start something.
    pub(super) fn refuse_frozen(&mut self) -> Option<State> {
        let dry_run = match &self.request.goal {
            Goal::Submit(submit) if submit.rolls_back_to.is_none() => submit.dry_run,
            Goal::Maintain(ask) if !ask.purpose.is_drain() => ask.dry_run,
            _ => return None,
        };
        let refusal = self.frozen_summary("nothing was changed")?;
        if self.ignore_freeze() {
            return None;
        }
        if dry_run {
            self.warn(refusal.message);
            return None;
        }
        Some(self.finish(Ok(refusal)))
    }

    pub(super) fn frozen_summary(&self, left: &str) -> Option<Summary> {
        let (freeze, target) = (self.freeze()?, &self.name.target);
        let hint = format!(
            "{left}; to lift the freeze, run `{}`, or pass --ignore-freeze --reason TEXT",
            freeze.scope.unfreeze()
        );
        Some(Summary::new(Outcome::Frozen, format!("{target} is {}", freeze.state())).hint(hint))
    }

    /// Whether it may. That goes on record once the rollout has an ID.
    fn ignore_freeze(&mut self) -> bool {
        let (Some(reason), Some(freeze)) = (&self.request.ignores_freeze, self.freeze()) else {
            return false;
        };
        if self.ignored_freeze.is_none() {
            let warning = format!("going on, though {} is {}", self.name.target, freeze.state());
            self.ignored_freeze = Some(Override {
                reason: Some(self.fit_reason(reason)),
                ..Override::new(Verb::IgnoreFreeze, Some(self.request.identity.who.clone()), self.now.time)
            });
            self.warn(warning);
        }
        true
    }

    /// Whether a freeze holds this rollout. It does if the rollout is a change that no command of ours announced,
    /// and was first seen during the freeze.
    pub(super) fn holds_for_freeze(&mut self, version: &Version) -> bool {
        if self.is_following() {
            return false;
        }
        let is_change = self
            .target
            .before(version.number)
            .next()
            .is_none_or(|earlier| earlier.content.digest != version.content.digest);
        let is_unannounced = self.origin == Origin::New && is_change && self.request.submit().is_none();
        let record = &self.records.record;
        let is_bound = (record.started_frozen || is_unannounced)
            && record.reverts.is_none()
            && version.is_held
            && version.is_rolling_out();
        let holds = is_bound && self.freeze().is_some() && !self.ignore_freeze();
        self.records.record.started_frozen = holds;
        holds
    }

    pub(super) fn freeze_hold(&self) -> Option<String> {
        let (freeze, gate) = (self.freeze()?, self.name.command("gate"));
        Some(format!(
            "it was started while {}; to go on, run `{}`, or `{gate} --ignore-freeze --reason TEXT`",
            freeze.state(),
            freeze.scope.unfreeze()
        ))
    }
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
