//! `--watch` in a command: it stays after its rollout has succeeded, and rolls back a version that goes bad.

use std::sync::Arc;

use super::{context::Context, rollback::promoting};
use crate::{
    engine::Gatekeeper,
    lifecycle::{Back, Goal, Submit, after_rollback},
    model::{ANALYSIS_METRICS, Event, Occasion, Outcome, Result, RolloutName, Sequel, Summary, WATCH},
    platform::nomad::Counts,
};

impl Context {
    /// Returns how the command ends, given how its rollout did.
    pub(super) async fn stay(&self, mut rolled_out: Summary) -> Result<Summary> {
        let Some(Sequel::Watch(name)) = rolled_out.sequel.take().map(|sequel| *sequel) else {
            return Ok(rolled_out);
        };
        // Others may change the target meanwhile.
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
        // To this command's reader it is the revert of the command's own rollout.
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

    /// For a command that changes many jobs.
    pub(super) fn warn_that_it_does_not_stay(&self) {
        if self.gatekeeper.settings.0.contains_key(WATCH) {
            self.gatekeeper
                .warn("this command does not stay for --watch, which only goes on record for a supervisor");
        }
    }
}
