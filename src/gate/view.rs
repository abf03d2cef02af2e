//! The state of a rollout as people are shown it.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Endpoint, Gate, Hold, InstanceId, Moment, Observation, Policy, Reason, Run,
    judge::{is_serving, own_entries},
    track::{Standing, Track},
};

/// A registration or a first check run takes a moment, and needs no advice until it is overdue.
const HINT_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub groups: Vec<GroupView>,
    pub instances: Vec<InstanceView>,
    pub blind: Option<String>,
    /// A first read has not come back yet, so the counts mean nothing.
    pub is_reading: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupView {
    pub name: String,
    pub batch: usize,
    pub batches: usize,
    /// Good instances, old and new together.
    pub serving: usize,
    pub desired: usize,
    pub hold: Option<Hold>,
    pub expires: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceView {
    pub id: InstanceId,
    pub group: String,
    pub number: u32,
    pub node: String,
    pub state: State,
    pub canary: bool,
    /// Anyone has approved it, whatever has become of it since.
    pub is_approved: bool,
    /// Approved because it met the whole rule.
    pub is_proven: bool,
    /// Approved by someone other than a gatekeeper.
    pub by_hand: bool,
    pub endpoints: Arc<[Endpoint]>,
    good_since: Option<Moment>,
    pub soaked: Duration,
    pub soak: Duration,
    pub running_for: Option<Duration>,
    /// Why it is not good now.
    pub reason: Option<Reason>,
    /// The last thing that was wrong with it, even if it is good now.
    pub error: Option<Reason>,
    /// What a person could look at.
    pub advice: Option<String>,
    /// The same, once the instance is overdue.
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Unregistered,
    Failing,
    Soaking,
    Ready,
    Approved,
    Failed,
    Waived,
    Gone,
}

impl Gate {
    pub fn view(&self) -> View {
        let groups = self.batches().map(|batch| {
            let (group, (number, batches)) = (batch.group, batch.position());
            GroupView {
                name: group.name.clone(),
                batch: number,
                batches,
                serving: batch.progress.serving,
                desired: group.desired,
                hold: self.holds.get(&group.name).cloned(),
                expires: group.expires.clone(),
            }
        });
        let mut instances: Vec<InstanceView> =
            self.tracks.values().map(|track| self.instance_view(track)).collect();
        instances.sort_by(|a, b| (&a.group, a.number).cmp(&(&b.group, b.number)));
        View { groups: groups.collect(), instances, blind: self.blind.clone(), is_reading: self.is_reading }
    }

    fn instance_view(&self, track: &Track) -> InstanceView {
        let instance = &track.instance;
        let running_for = track.running_since.map(|since| self.now.saturating_sub(since));
        let advice = track.reason.as_ref().and_then(|reason| match (reason, instance.advice) {
            (Reason::NotRegistered { .. }, Some(advice)) => Some(advice.into()),
            _ => reason.hint(&instance.node),
        });
        InstanceView {
            id: instance.id.clone(),
            group: instance.group.clone(),
            number: instance.number,
            node: instance.node.clone(),
            state: track.state(self.now),
            canary: instance.canary,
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
            hint: advice.clone().filter(|_| running_for >= Some(HINT_AFTER)),
            advice,
        }
    }
}

impl View {
    /// Whether nothing but time has passed since `earlier`.
    pub fn only_advances(&self, earlier: &Self) -> bool {
        let advances = |(now, then): (&InstanceView, &InstanceView)| {
            now.good_since == then.good_since
                && (&now.id, now.state, &now.reason, &now.error, &now.hint)
                    == (&then.id, then.state, &then.reason, &then.error, &then.hint)
                && (&now.node, now.canary, now.is_approved, now.by_hand, now.soak)
                    == (&then.node, then.canary, then.is_approved, then.by_hand, then.soak)
        };
        (&self.groups, &self.blind, self.is_reading, self.instances.len())
            == (&earlier.groups, &earlier.blind, earlier.is_reading, earlier.instances.len())
            && self.instances.iter().zip(&earlier.instances).all(advances)
    }
}

impl Observation {
    /// Whether an instance is good only because this policy is more lenient than its job.
    pub fn relies_on(&self, policy: &Policy) -> bool {
        let mut instances = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.instances);
        instances.any(|i| is_serving(i, self, policy) && !is_serving(i, self, &Policy::default()))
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

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Unregistered => "unregistered",
            Self::Failing => "failing",
            Self::Soaking => "soaking",
            Self::Ready => "ready",
            Self::Approved => "approved",
            Self::Failed => "failed",
            Self::Waived => "waived",
            Self::Gone => "gone",
        })
    }
}
