//! What people are told of the gate, now and through the progress.

use std::time::Duration;

use super::Gating;
use crate::{
    lifecycle::{Command, context::Context, locker::Locker},
    model::{Event, Notice, View, span},
};

/// The more instances a view has, the less often it is made for the mere passing of time.
const COST_OF_AN_INSTANCE: Duration = Duration::from_millis(2);

impl Context {
    pub(super) fn show(&mut self, gating: &mut Gating) {
        let view = gating.gate.view();
        let size = u32::try_from(view.instances.len()).unwrap_or(u32::MAX);
        gating.show_again_at =
            self.now.moment + self.request.conduct.shows_time_every.max(COST_OF_AN_INSTANCE * size);
        // A first read shows nothing, and must not end a close watch.
        if !view.is_reading && gating.awaited != view.awaited() {
            gating.awaited = view.awaited();
            self.commands.push(Command::Await(gating.awaited));
        }
        let holds = |view: &View| view.groups.iter().filter(|group| group.hold.is_some()).count();
        if holds(&view) < holds(&gating.shown) {
            gating.held_until = self.now.moment;
        }
        if view != *gating.shown {
            if !view.only_advances(&gating.shown) && (!view.is_reading || view.blind.is_some()) {
                let (now, secrets) = (self.now.time, &self.request.secrets);
                self.records.edit_progress(|progress| {
                    progress.absorb(&view, now, secrets);
                    progress.list_overrides(&gating.heard, now);
                });
            }
            gating.shown = view.into();
            self.tell(Event::Progress(gating.shown.clone()));
        }
        for notice in gating.gate.take_notices() {
            match notice {
                Notice::Stalled(took) => self.warn(format!(
                    "the read before a verdict took {}, so the catalog may be behind; the soak starts again",
                    span(took)
                )),
                Notice::Slip(instances) => self.tell(Event::Slip(instances)),
                Notice::ApprovedElsewhere(_) if self.locker.as_ref().is_some_and(Locker::is_displaced) => {}
                Notice::ApprovedElsewhere(id) if gating.heard.iter().any(|done| done.instances.contains(&id)) => {}
                Notice::ApprovedElsewhere(id) => self.warn(format!(
                    "{id} was approved by someone else: a person, a gatekeeper that does not share this one's lock and --kv-prefix, or a platform that was still judging the version before"
                )),
            }
        }
    }
}
