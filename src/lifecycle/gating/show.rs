//! What people are told of the gate, now and through the progress.

use std::{sync::Arc, time::Duration};

use super::explain::Explanations;
use crate::{
    gate::Gate,
    lifecycle::{case::Case, endings::fit_cause, messages::Command},
    model::{Awaited, Event, Moment, Notice, Override, View, span},
};

/// The more instances a view has, the less often it is made for the mere passing of time.
const COST_OF_AN_INSTANCE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Display {
    /// When to show the gate again, even if only time has passed.
    pub due_at: Moment,
    /// When a group was last held by more than its own batch.
    pub held_until: Moment,
    shown: Arc<View>,
    awaited: Awaited,
    /// If the instances are to be told too.
    explanations: Option<Box<Explanations>>,
}

impl Display {
    pub fn since(now: Moment, explains: bool) -> Self {
        Self { held_until: now, explanations: explains.then(Box::default), ..Self::default() }
    }

    pub fn show(&mut self, case: &mut Case, gate: &mut Gate, heard: &[Override]) {
        let view = gate.view();
        let size = u32::try_from(view.instances.len()).unwrap_or(u32::MAX);
        let pause = case.request.conduct.shows_time_every.max(COST_OF_AN_INSTANCE * size);
        self.due_at = case.now().moment.saturating_add(pause);
        // A first read shows nothing, and must not end a close watch.
        if !view.is_reading && self.awaited != view.awaited() {
            self.awaited = view.awaited();
            case.port.send(Command::Await(self.awaited));
        }
        let mut reasons =
            self.explanations.as_mut().map(|it| it.take_due(&view, case.now().moment)).unwrap_or_default();
        if let Some(due) = self.explanations.as_ref().and_then(|it| it.next_due(case.now().moment)) {
            self.due_at = self.due_at.min(due);
        }
        if !reasons.is_empty() {
            reasons.iter_mut().for_each(|reason| reason.why = fit_cause(case, &reason.why));
            case.port.send(Command::Explain(reasons));
        }
        let holds = |view: &View| view.groups.iter().filter(|group| group.hold.is_some()).count();
        if holds(&view) < holds(&self.shown) {
            self.held_until = case.now().moment;
        }
        if view != *self.shown {
            if !view.only_advances(&self.shown) && (!view.is_reading || view.blind.is_some()) {
                let (now, secrets) = (case.now().time, &case.request.secrets);
                case.records.edit_progress(|progress| {
                    progress.absorb(&view, now, secrets);
                    progress.list_overrides(heard, now);
                });
            }
            self.shown = view.into();
            case.tell(Event::Progress(self.shown.clone()));
        }
        for notice in gate.take_notices() {
            match notice {
                Notice::Stalled(took) => case.warn(format!(
                    "the read before a verdict took {}, so the catalog may be behind; the soak starts again",
                    span(took)
                )),
                Notice::Slip(instances) => case.tell(Event::Slip(instances)),
                Notice::ApprovedElsewhere(_) if case.is_displaced() => {}
                Notice::ApprovedElsewhere(id) if heard.iter().any(|done| done.instances.contains(&id)) => {}
                Notice::ApprovedElsewhere(id) => case.warn(format!(
                    "{id} was approved by someone else: a person, a gatekeeper that does not share this one's lock and --kv-prefix, or a platform that was still judging the previous version"
                )),
            }
        }
    }
}
