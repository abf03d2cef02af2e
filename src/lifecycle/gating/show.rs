//! What people are told of the gate, now and through the progress.

use super::Gating;
use crate::{
    lifecycle::{context::Context, locker::Locker},
    model::{Event, Notice, View, span},
};

impl Context {
    pub(super) fn show(&mut self, gating: &mut Gating) {
        let view = gating.gate.view();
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
                    "{id} was approved by someone else: a person, or a gatekeeper that does not share this one's lock and --kv-prefix"
                )),
            }
        }
    }
}
