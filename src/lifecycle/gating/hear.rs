//! What the gate is told of the lock, and of what people have ordered.

use std::collections::BTreeSet;

use super::Gating;
use crate::{
    lifecycle::context::Context,
    model::{Blind, Event, InstanceId, Instances, Override, Verb},
};

impl Context {
    pub(super) fn hear(&mut self, gating: &mut Gating) {
        let is_forced = gating.policy.ungated;
        gating.seen.standby =
            self.locker.as_ref().and_then(|locker| locker.standby()).filter(|_| !is_forced).map(Blind);
        if self.instances != Instances::OfRollout {
            return;
        }
        gating
            .gate
            .set_unfit(gating.policy.unfit.clone().or_else(|| self.not_understood().filter(|_| !is_forced)));
        if gating.heard == self.overrides() {
            return;
        }
        let all = self.overrides().to_vec();
        let last_word = Override::last_pause_or_resume(&all);
        // Numbers start again if KV loses the list, so they only tell what a predecessor has heard.
        let heard_before = if gating.heard.is_empty() { self.records.record.overrides_seen } else { 0 };
        for done in all.iter().filter(|done| !gating.heard.contains(done)) {
            let is_new = done.number > heard_before;
            match done.verb {
                Verb::Approve => gating.gate.vouched_for(&done.instances),
                Verb::Promote => gating.gate.allow_promotion(),
                Verb::Pause if is_new && last_word == Some(done) => gating.gate.paused_by(done.signature()),
                _ => {}
            }
            if is_new {
                self.tell(Event::Override(done.clone()));
            }
        }
        let approvals = all.iter().filter(|done| done.verb == Verb::Approve);
        let approved: BTreeSet<&InstanceId> = approvals.flat_map(|done| &done.instances).collect();
        gating.gate.keep_vouched(|id| approved.contains(id));
        if self.target.capabilities.fails_by_pausing {
            let stop = self.overrides.1.as_ref().ok().and_then(|all| all.stop(&self.name.id));
            gating.gate.failed_on_record(stop.map(Override::to_string));
        }
        self.records.record.overrides_seen = all.last().map_or(0, |last| last.number);
        gating.heard = all;
        self.list_overrides();
    }

    /// An override that we cannot read may be one that holds.
    fn not_understood(&self) -> Option<String> {
        match &self.overrides.1 {
            Ok(overrides) => overrides.not_understood(&self.name.id).map(|verb| {
                format!(
                    "the override \"{verb}\" is on record, which this release does not know; take it over with a later release, or go on with `{}`",
                    self.name.command("resume")
                )
            }),
            Err(error) => Some(format!("its overrides cannot be read, because {error}; take it over with the release that wrote that key, or delete the key")),
        }
    }
}
