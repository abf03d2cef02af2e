//! What the gate shows of its state.

use std::time::Duration;

use super::{
    Gate,
    judge::{is_serving, own_entries},
    track::{Standing, Track},
};
use crate::model::{GroupView, InstanceView, Observation, Policy, Reason, Run, View};

/// A registration or a first check run takes a moment, and needs no advice until it is overdue.
const HINT_AFTER: Duration = Duration::from_secs(5);

impl Gate {
    pub fn view(&self) -> View {
        let groups = self.batches().map(|batch| {
            let (group, (number, batches)) = (batch.group, batch.position());
            GroupView {
                name: group.name.clone(),
                batch: number,
                batches,
                serving: batch.progress.serving,
                desired: group.own_count(),
                extra: group.extra,
                hold: self.holds.get(&group.name).cloned(),
                expires: group.expires.clone(),
            }
        });
        let mut instances: Vec<InstanceView> =
            self.tracks.values().map(|track| self.instance_view(track)).collect();
        instances.sort_by(|a, b| (&a.group, a.number).cmp(&(&b.group, b.number)));
        let metrics = self.groups.iter().flat_map(|(group, _)| self.metric_views(&group.name)).collect();
        View {
            groups: groups.collect(),
            instances,
            metrics,
            blind: self.blind.clone(),
            is_reading: self.is_reading,
        }
    }

    fn instance_view(&self, track: &Track) -> InstanceView {
        let instance = &track.instance;
        let running_for = track.running_since.map(|since| self.now.saturating_sub(since));
        let advice = track.reason.as_ref().and_then(|reason| match (reason, instance.advice) {
            (Reason::NotRegistered { .. }, Some(advice)) => Some(advice.into()),
            _ => track.lingering().or_else(|| reason.hint(&instance.node)),
        });
        InstanceView {
            id: instance.id.clone(),
            group: instance.group.clone(),
            number: instance.number,
            node: instance.node.clone(),
            state: track.state(self.now),
            canary: instance.canary,
            is_extra: instance.is_extra,
            is_approved: !track.awaits_verdict(),
            is_proven: track.standing == Standing::Approved && !self.policy.ungated,
            by_hand: track.standing == Standing::Exempt
                && !self.memory.waived.contains(&instance.id)
                && !self.policy.watch_only,
            endpoints: track.endpoints.clone(),
            good_since: track.good_since,
            soaked: track.soaked(self.now),
            soak: track.soak,
            running_for,
            reason: track.complaint().cloned(),
            error: track.error.clone(),
            hint: advice.clone().filter(|_| running_for.unwrap_or(track.waited) >= HINT_AFTER),
            advice,
        }
    }
}

impl Observation {
    /// Whether an instance is good only because this policy is more lenient than its job.
    pub fn relies_on(&self, policy: &Policy) -> bool {
        let mut instances = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.instances);
        // The platform does not wait for such tasks either.
        let strict = Policy { ignored_tasks: policy.ignored_tasks.clone(), ..Policy::default() };
        instances.any(|i| is_serving(i, self, policy) && !is_serving(i, self, &strict))
    }

    /// A sentence for each instance that was given up but may still run, or still be found by clients.
    pub fn leftovers(&self) -> Vec<String> {
        let instances =
            self.snapshot().into_iter().flat_map(|snapshot| snapshot.old.iter().chain(&snapshot.instances));
        let sentences = instances.filter(|instance| !instance.is_live()).filter_map(|instance| {
            let (id, node) = (&instance.id, &instance.node);
            if let Run::Stopping(why) = &instance.run {
                return Some(format!("{id} on {node} may still be running: {why}"));
            }
            let service = &own_entries(instance, self, &Policy::default()).ok()?.first()?.name;
            Some(format!("{id} on {node} has stopped, but is still in the catalog as \"{service}\""))
        });
        sentences.collect()
    }
}
