//! What the watches show of a rollout, as the gate is to see it.

use std::collections::BTreeSet;

use crate::{
    lifecycle::{case::Case, messages::Command, recast::recast},
    model::{Entries, InstanceId, Instances, Moment, Observation, Observed, Policy, Query, Snapshot},
};

#[derive(Default)]
pub struct Sight {
    pub seen: Observation,
    pub queries: BTreeSet<Query>,
    /// The instances that this gatekeeper has restarted or stopped.
    pub sent: BTreeSet<InstanceId>,
    /// Since when the platform cannot be seen. `None` while it can.
    pub lost_platform_at: Option<Moment>,
    /// If we start the batches: the platform's part before it is recast, which a record or an override can change too.
    pub uncast: Option<Box<Snapshot>>,
}

impl Sight {
    pub fn saw_platform(&mut self, case: &Case, policy: &Policy, mut seen: Observed<Snapshot>) {
        if let Ok(snapshot) = &mut seen {
            restore_own_values(case, snapshot);
            let wanted: BTreeSet<Query> = snapshot.queries(policy).cloned().collect();
            if wanted != self.queries {
                self.seen.catalog.retain(|query, _| wanted.contains(query));
                self.queries.clone_from(&wanted);
                case.port.send(Command::WatchCatalog(wanted));
            }
        }
        let needs_recast = case.instances != Instances::Watched
            && (case.change().maintenance.is_some() || case.change().pacing.is_some());
        self.uncast = seen.as_ref().ok().filter(|_| needs_recast).cloned().map(Box::new);
        self.seen.platform = Some(seen);
    }

    pub fn saw_catalog(&mut self, query: Query, entries: Observed<Entries>) {
        if self.queries.contains(&query) {
            self.seen.catalog.insert(query, entries);
        }
    }

    /// Makes a confirming read comparable with what the watches show.
    pub fn align(&mut self, case: &Case, fresh: &mut Observation) {
        if let Some(Ok(snapshot)) = &mut fresh.platform {
            restore_own_values(case, snapshot);
            recast(snapshot, case.change(), case.overrides(), &self.sent);
        }
        self.recast(case);
    }

    /// Returns whether there was anything to recast.
    pub fn recast(&mut self, case: &Case) -> bool {
        let Some(mut snapshot) = self.uncast.as_deref().cloned() else { return false };
        recast(&mut snapshot, case.change(), case.overrides(), &self.sent);
        self.seen.platform = Some(Ok(snapshot));
        true
    }

    pub fn start_again(&mut self, case: &Case) {
        (self.seen, self.uncast, self.queries) = Default::default();
        case.port.send(Command::WatchAgain);
    }

    pub fn is_consul_down(&self) -> bool {
        self.seen.blindness().or(self.seen.standby.as_ref()).is_some()
    }
}

fn restore_own_values(case: &Case, snapshot: &mut Snapshot) {
    if let Some(borrowed) = case.change().borrowed.as_ref().filter(|_| case.instances == Instances::OfRollout)
    {
        borrowed.restore(snapshot);
    }
}
