//! `--watch` in a command: the command keeps running after its rollout has succeeded, and rolls back a version that
//! goes bad.

use std::sync::Arc;

use super::{context::Context, rollback::promoting};
use crate::{
    engine::Gatekeeper,
    lifecycle::{Back, Goal, Submit, after_rollback},
    model::{ANALYSIS_METRICS, Event, Occasion, Outcome, Result, RolloutName, Sequel, Summary, WATCH},
    platform::nomad::Counts,
};

impl Context {
    /// Watches the new version if the rollout's summary asks for that, and returns the summary with which the command
    /// ends.
    pub(super) async fn stay(&self, mut rolled_out: Summary) -> Result<Summary> {
        let Some(Sequel::Watch(name)) = rolled_out.sequel.take().map(|sequel| *sequel) else {
            return Ok(rolled_out);
        };
        // Closing the session gives up the lock, so that others may change the target during the watch.
        self.gatekeeper.store.session.close().await;
        let region = name.arguments.iter().any(|word| word == "--region").then_some(name.key[1].as_str());
        let context = Self { nomad: self.nomad.at(Some(&name.key[2]), region), ..self.clone() };
        let goal = Goal::Watch { key: name.key.clone(), obstacle: None };
        let mut watched = context.run_lifecycle(name.argument(), goal).await?;
        Ok(match (watched.sequel.take().map(|sequel| *sequel), watched.outcome) {
            (Some(Sequel::RollBack { release, .. }), _) => {
                let rollback = context.roll_back_gone_bad(&name, release, &watched.message).await;
                after_rollback(&watched, rollback.unwrap_or_else(Summary::from))
            }
            (_, Outcome::Unchanged) => rolled_out,
            (_, Outcome::Succeeded) => {
                Summary { message: format!("{}; {}", rolled_out.message, watched.message), ..rolled_out }
            }
            _ => watched,
        })
    }

    async fn roll_back_gone_bad(
        &self,
        name: &RolloutName,
        release: String,
        evidence: &str,
    ) -> Result<Summary> {
        let (own, events) = (&self.gatekeeper, self.gatekeeper.events.clone());
        // The rollback undoes this command's own rollout, so it is shown as a revert.
        let events = Arc::new(move |event: Event| match event {
            Event::Started { title, .. } => events(Event::Started { title, is_revert: true }),
            event => events(event),
        });
        let mut settings = promoting(&own.settings);
        settings.0.retain(|name, _| ![ANALYSIS_METRICS, "canary"].contains(&name.as_str()));
        let occasion = Occasion::new(&own.identity.who, Some(evidence)).into();
        let gatekeeper = Gatekeeper { events, settings, occasion, take_over: false, ..own.clone() };
        let context = Self { gatekeeper, ..self.clone() };
        context.roll_back(name.argument(), Back::FromBad(release), Counts::Kept, &[], Submit::default()).await
    }

    /// Warns that `--watch` is left to a supervisor. A command that changes many jobs does not watch them itself.
    pub(super) fn warn_that_it_does_not_stay(&self) {
        if self.gatekeeper.settings.0.contains_key(WATCH) {
            self.gatekeeper
                .warn("this command does not watch the new version itself; it records --watch, so that a supervisor can do so");
        }
    }
}
