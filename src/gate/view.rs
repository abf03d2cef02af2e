//! What the gate shows of its state.

use super::{
    Gate,
    judge::{is_serving, own_entries},
    outlook::HINT_AFTER,
    rule::Promotion,
    track::{Standing, Track},
};
use crate::model::{
    CheckStatus, Entry, GroupView, InstanceId, InstanceState, InstanceView, Observation, Phase, Policy,
    Reason, Run, Steps, View,
};

/// The most stale entries that a view lists. The audit names the rest.
const MOST_STALE: usize = 10;

impl Gate {
    pub fn view(&self) -> View {
        let groups = self.batches().map(|batch| {
            let (group, (number, batches)) = (batch.group, batch.position(self.batches_to_come(&batch)));
            let step_of = |steps: &Steps| steps.latest(batch.tally().done, group.own_count()).index;
            GroupView {
                name: group.name.clone(),
                batch: number,
                batches,
                steps: self.policy.batching.steps.as_ref().map(|steps| (steps.clone(), step_of(steps))),
                serving: batch.progress.serving,
                serving_unknown: batch.progress.has_unseen || !self.sees_platform,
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
        let stuck = self.stuck();
        View {
            countdown: self.countdown(),
            // An entry normally goes just after its instance, so stale ones are only shown for a stuck rollout.
            stale_entries: if stuck.is_some() { self.stale_entries.clone() } else { Vec::new() },
            stuck,
            groups: groups.collect(),
            instances,
            metrics,
            blind: self.blind.clone(),
            is_reading: self.is_reading,
        }
    }

    /// Whether an approved instance is shown as approved although it is soaking again. A lost read starts every soak
    /// again, but once the rollout has succeeded, nothing waits for most of those soaks.
    fn needs_no_further_soak(&self, track: &Track) -> bool {
        self.phase == Phase::Succeeded
            && track.standing == Standing::Approved
            && self.promotion == Promotion::Idle
            && !track.is_unproven
            && self.groups.iter().all(|(group, _)| group.extra == 0)
    }

    fn instance_view(&self, track: &Track) -> InstanceView {
        let instance = &track.instance;
        let running_for = track.running_since.map(|since| self.now.saturating_sub(since));
        let advice = track.reason.as_ref().and_then(|reason| match (reason, instance.advice) {
            (Reason::NotRegistered { .. }, Some(advice)) => Some(advice.into()),
            (Reason::CheckFailing { check, .. }, _)
                if let Some(copied) =
                    instance.copied_checks.filter(|it| it.names.contains(&check.as_str())) =>
            {
                Some(copied.advice.into())
            }
            _ => track.lingering().or_else(|| reason.hint(&instance.node)),
        });
        InstanceView {
            id: instance.id.clone(),
            group: instance.group.clone(),
            number: instance.number,
            node: instance.node.clone(),
            state: match track.state(self.now) {
                InstanceState::Soaking if self.needs_no_further_soak(track) => InstanceState::Approved,
                state => state,
            },
            canary: instance.canary,
            is_extra: instance.is_extra,
            is_queued: instance.is_queued && instance.is_live(),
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
        // Ignored tasks stay ignored, since the platform does not wait for them either.
        let strict = Policy { ignored_tasks: policy.ignored_tasks.clone(), ..Policy::default() };
        instances.any(|i| is_serving(i, self, policy) && !is_serving(i, self, &strict))
    }

    /// See `View::stale_entries`.
    pub fn stale_entries(&self) -> Vec<String> {
        let Some(snapshot) = self.snapshot() else { return Vec::new() };
        let instances = snapshot.old.iter().chain(&snapshot.instances);
        let known =
            instances.filter(|it| matches!(it.run, Run::Stopped(_) | Run::Crashed(_))).flat_map(|it| {
                own_entries(it, self, &Policy::default()).into_iter().flatten().map(|entry| (&it.id, entry))
            });
        let earlier = snapshot.ended.iter().flat_map(|(id, prefix)| {
            let entries = self.catalog.values().flatten().flat_map(|entries| entries.beginning_with(prefix));
            entries.map(move |entry| (id, entry))
        });
        let is_passing =
            |entry: &Entry| entry.checks.iter().all(|check| check.status != CheckStatus::Critical);
        let sentence = |(id, Entry { name, node, .. }): (&InstanceId, &Entry)| {
            format!(
                "{id} has ended, but its entry of \"{name}\" on {node} still passes, so clients are sent to it"
            )
        };
        known.chain(earlier).filter(|(_, entry)| is_passing(entry)).take(MOST_STALE).map(sentence).collect()
    }

    /// A sentence for each instance that was given up but may still run, or still be found by clients.
    pub fn leftovers(&self) -> Vec<String> {
        let instances =
            self.snapshot().into_iter().flat_map(|snapshot| snapshot.old.iter().chain(&snapshot.instances));
        let sentences = instances.filter(|instance| !instance.is_live()).filter_map(|instance| {
            let (id, node) = (&instance.id, &instance.node);
            if let (Run::Stopping(why), false) = (&instance.run, instance.is_delayed) {
                return Some(format!("{id} on {node} may still be running: {why}"));
            }
            let service = &own_entries(instance, self, &Policy::default()).ok()?.first()?.name;
            Some(format!("{id} on {node} has stopped, but is still in the catalog as \"{service}\""))
        });
        sentences.collect()
    }
}
