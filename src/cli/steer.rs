//! `sluicegate approve`, `reject`, `pause`, `resume`, `promote` and `abort`.

use clap::Args;

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating, not_blank},
    settings::GATING,
};
use crate::{
    lifecycle::{Goal, Onward, OverrideRequest},
    model::{Result, Summary, Verb},
};

#[derive(Args)]
pub struct Verdict {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    /// Instance IDs, or prefixes of them [default: the current batch]
    #[arg(value_name = "INSTANCE")]
    instances: Vec<String>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: String,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Pause {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct GoOn {
    /// If another gatekeeper has the rollout, wait for its end and exit with its code; --timeout implies this
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    gating: Gating<GATING>,
    #[command(flatten)]
    rest: Pause,
}

#[derive(Args)]
pub struct Abort {
    /// Go back to the last stable version, and gate that revert if nobody else does
    #[arg(long)]
    revert: bool,
    #[command(flatten)]
    rest: GoOn,
}

/// The common form in which all six commands are executed.
pub struct Steer<'a> {
    target: &'a str,
    asked: OverrideRequest,
    common: &'a Common,
    /// The gating flags, for the commands that may go on to gate the rollout: `resume`, `promote` and `abort`.
    go_on: Option<&'a GoOn>,
}

impl Verdict {
    pub fn steer(&self, verb: Verb) -> Steer<'_> {
        let (instances, reason) = (self.instances.clone(), Some(self.reason.clone()));
        let asked = OverrideRequest {
            verb,
            instances,
            revert: false,
            by: self.common.actor(),
            reason,
            rollout: None,
        };
        Steer { target: &self.target, asked, common: &self.common, go_on: None }
    }
}

impl Pause {
    pub fn steer(&self) -> Steer<'_> {
        let asked = OverrideRequest {
            verb: Verb::Pause,
            instances: Vec::new(),
            revert: false,
            by: self.common.actor(),
            reason: self.reason.clone(),
            rollout: None,
        };
        Steer { target: &self.target, asked, common: &self.common, go_on: None }
    }
}

impl GoOn {
    pub fn steer(&self, verb: Verb) -> Steer<'_> {
        let steer = self.rest.steer();
        Steer { asked: OverrideRequest { verb, ..steer.asked }, go_on: Some(self), ..steer }
    }
}

impl Abort {
    pub fn steer(&self) -> Steer<'_> {
        let steer = self.rest.steer(Verb::Abort);
        Steer { asked: OverrideRequest { revert: self.revert, ..steer.asked }, ..steer }
    }
}

impl Execute for Steer<'_> {
    fn common(&self) -> &Common {
        self.common
    }

    fn choices(&self) -> Choices {
        self.go_on.map(|go_on| go_on.gating.choices(self.asked.reason.as_ref())).unwrap_or_default()
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let choices = self.choices();
        let has_limit = choices.following.timeout.is_some_and(|limit| !limit.is_zero());
        let hooks = choices.hooks(&self.common.kv_prefix)?;
        let has_named = choices.smoke_test.name().is_some_and(|name| hooks.named.contains_key(name));
        let onward = match self.go_on {
            Some(_) if hooks.has_any() || has_named => Onward::TakeOver,
            Some(go_on) if go_on.wait || has_limit => Onward::Follow,
            _ => Onward::IfAlone,
        };
        context.run_lifecycle(self.target, Goal::Override(self.asked.clone(), onward)).await
    }
}
