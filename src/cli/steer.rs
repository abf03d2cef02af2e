//! `sluicegate approve`, `reject`, `pause`, `resume`, `promote` and `abort`.

use std::sync::Arc;

use clap::Args;

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating},
    settings::GATING,
};
use crate::{
    model::{Claim, Error, Outcome, Result, RolloutName, Summary, Verb},
    platform::{Revert, Rollout, Target},
    rollout::{Aftermath, Gatekeeper, Order, Steered, under_way},
};

#[derive(Args)]
pub struct Verdict {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    /// IDs, or their beginnings [default: the current batch]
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
pub struct Onward {
    #[command(flatten)]
    gating: Gating<GATING>,
    #[command(flatten)]
    rest: Pause,
}

#[derive(Args)]
pub struct Abort {
    /// Go back to the last stable version, and gate that if nobody else does
    #[arg(long)]
    revert: bool,
    #[command(flatten)]
    rest: Onward,
}

/// Any of the six.
pub struct Steer<'a> {
    target: &'a str,
    order: Order,
    common: &'a Common,
    gating: Option<&'a Gating<GATING>>,
}

impl Verdict {
    pub fn steer(&self, verb: Verb) -> Steer<'_> {
        let (instances, reason) = (self.instances.clone(), Some(self.reason.clone()));
        let order = Order { verb, instances, revert: false, by: self.common.actor(), reason };
        Steer { target: &self.target, order, common: &self.common, gating: None }
    }
}

impl Pause {
    pub fn steer(&self) -> Steer<'_> {
        let order = Order {
            verb: Verb::Pause,
            instances: Vec::new(),
            revert: false,
            by: self.common.actor(),
            reason: self.reason.clone(),
        };
        Steer { target: &self.target, order, common: &self.common, gating: None }
    }
}

impl Onward {
    pub fn steer(&self, verb: Verb) -> Steer<'_> {
        let steer = self.rest.steer();
        Steer { order: Order { verb, ..steer.order }, gating: Some(&self.gating), ..steer }
    }
}

impl Abort {
    pub fn steer(&self) -> Steer<'_> {
        let steer = self.rest.steer(Verb::Abort);
        Steer { order: Order { revert: self.revert, ..steer.order }, ..steer }
    }
}

impl Execute for Steer<'_> {
    fn common(&self) -> &Common {
        self.common
    }

    fn choices(&self) -> Choices {
        self.gating.map(Gating::choices).unwrap_or_default()
    }

    async fn execute(&self, context @ Context { gatekeeper, .. }: &Context) -> Result<Summary> {
        let target = context.target(self.target).await?;
        let rollout = under_way(&*target).await?;
        let Steered { summary, unrecorded } = gatekeeper.steer(&*rollout, &self.order).await?;
        if let Some(error) = unrecorded.as_ref().filter(|_| self.order.verb != Verb::Promote) {
            let later = if self.order.verb == Verb::Approve {
                "; a gatekeeper records the approval once it can"
            } else {
                ""
            };
            gatekeeper.warn(format!("who did this and why is not recorded: {error}{later}"));
        }
        let is_down = unrecorded.is_some_and(|error| !error.is_lasting());
        match self.order.verb {
            Verb::Abort if self.order.revert && is_down => revert_unseen(&*rollout, summary).await,
            Verb::Abort if self.order.revert => self.go_on(&*target, rollout, summary, gatekeeper).await,
            Verb::Resume | Verb::Promote if !is_down => {
                self.go_on(&*target, rollout, summary, gatekeeper).await
            }
            Verb::Promote => Err(Error::unavailable("nothing is promoted while Consul cannot be reached")
                .hint("try again once it is back, or bypass the gate with `nomad deployment promote`")),
            _ if is_down => Ok(summary),
            _ => Ok(self.leave(rollout, summary, gatekeeper).await),
        }
    }
}

impl Steer<'_> {
    /// Gates the rollout, unless someone else does.
    async fn go_on(
        &self,
        target: &dyn Target,
        rollout: Box<dyn Rollout>,
        steered: Summary,
        gatekeeper: &Gatekeeper,
    ) -> Result<Summary> {
        let (title, mut gatekeeper) = (rollout.title(), gatekeeper.clone());
        if self.order.verb == Verb::Promote {
            gatekeeper.settings.0.insert("promote".into(), "auto".into());
        }
        gatekeeper.set_resume(format!("run: {}", title.command("gate")));
        let claim = self.gating.map_or(Claim::OutwaitDead, |gating| gating.claim(Claim::OutwaitDead));
        let mut post = match gatekeeper.try_post(&title, claim).await? {
            Ok(post) => post,
            Err(holder) => {
                return Ok(Summary {
                    message: format!("{}; {holder} goes on with it", steered.message),
                    ..steered
                });
            }
        };
        // A token that sees an empty catalog would fail a healthy rollout.
        gatekeeper.store.consul.prove_readable(&target.queries()).await.map_err(|error| Error {
            message: format!("{}, but nobody gates it: {error}", steered.message),
            ..error
        })?;
        gatekeeper.note(format!("nobody else is gating {}, so this command does", title.target));
        let aftermath = if self.order.revert { Aftermath::Revert } else { Aftermath::AsAsked };
        let summary = post.see_through(&*post.inherit(rollout), aftermath).await?;
        // A revert is what was asked for.
        let is_undone = self.order.revert && summary.outcome == Outcome::Reverted;
        Ok(if is_undone { Summary { outcome: Outcome::Succeeded, ..summary } } else { summary })
    }

    /// With no gatekeeper about, a rollout that has ended is closed, and one that has not is pointed out.
    async fn leave(&self, rollout: Box<dyn Rollout>, steered: Summary, gatekeeper: &Gatekeeper) -> Summary {
        let title = rollout.title();
        if !matches!(self.order.verb, Verb::Abort | Verb::Reject) {
            let control = gatekeeper.store.keys(&title.key).control().await;
            let is_alone =
                self.order.verb == Verb::Approve && control.is_ok_and(|control| control.lock.is_none());
            let hint =
                is_alone.then(|| format!("nobody is gating it; to go on, run: {}", title.command("gate")));
            return Summary { hint: steered.hint.or(hint), ..steered };
        }
        let quiet = Gatekeeper { events: Arc::new(|_| {}), ..gatekeeper.clone() };
        let Ok(Ok(mut post)) = quiet.try_post(&title, Claim::IfFree).await else { return steered };
        let closed = post.see_through(&*post.inherit(rollout), Aftermath::Nothing).await;
        Summary { hint: closed.ok().and_then(|closed| closed.hint), ..steered }
    }
}

/// Submits a revert that nobody can gate yet. Its first batch only replaces what was aborted.
async fn revert_unseen(rollout: &dyn Rollout, steered: Summary) -> Result<Summary> {
    let (title, aborted): (RolloutName, String) = (rollout.title(), steered.message);
    Ok(match rollout.revert(true).await? {
        Revert::Begun { to_version, .. } => Summary::new(
            Outcome::Unavailable,
            format!("{aborted}; the revert to version {to_version} is submitted, and held because Consul cannot be reached"),
        )
        .hint(format!("once it is back, run: {}; until then, `{} --reason TEXT` lets each batch through", title.command("gate"), title.command("approve"))),
        Revert::Impossible(why) => Summary::new(Outcome::Failed, format!("{aborted}; it cannot be reverted: {why}")),
        Revert::NotWanted => Summary::new(Outcome::Succeeded, aborted),
    })
}

fn not_blank(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("expected a few words")
}
