//! What a gate must pass on to its successor, because the platform does not keep it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Action, Baselines, Begun, InstanceId};

/// The gate's memory of one rollout. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The instances that a gatekeeper set out to approve. Any other approval came from a person.
    pub released: BTreeSet<InstanceId>,
    /// The instances that failed and were let through. They count against `--max-failures`.
    pub waived: BTreeSet<InstanceId>,
    /// The instances whose failure paused the rollout for a person, so that the same failure is not acted on again.
    pub excused: BTreeSet<InstanceId>,
    /// How often the gate has restarted each instance in place after a failure.
    pub restarts: BTreeMap<InstanceId, usize>,
    /// The instances that a gatekeeper set out to restart or stop, to start a batch.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub begun: BTreeMap<InstanceId, Begun>,
    /// What the old version has served. An analysis compares with this once no old instance remains.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub baselines: Baselines,
    /// The baselines of the rollouts since the last success, each under its `Rate::definition` instead of its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier_baselines: Baselines,
    /// The instances that no analysis uses as a baseline, because they belong to a rollout that did not succeed, or
    /// have been proven worse.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unproven: BTreeSet<InstanceId>,
    /// The new instances that this rollout's analysis has seen.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub analysed: BTreeSet<InstanceId>,
    /// The gate itself has paused the rollout, so that the canaries soak again after their promotion.
    pub promoting: bool,
    /// The record began after the rollout did, so `released` lacks what happened before.
    pub is_partial: bool,
}

impl Memory {
    /// The memory to store before this action is sent. The action's other effects are stored afterwards, or a
    /// gatekeeper that takes over could believe that something was done which never was.
    pub fn before(&self, action: &Action) -> Self {
        let mut next = self.clone();
        match action {
            Action::Release(ids) => next.released.extend(ids.iter().cloned()),
            Action::Start(batch) => next.begun.extend(batch.clone()),
            Action::Promote => next.promoting = true,
            _ => {}
        }
        next
    }

    /// Takes in an earlier memory of the same rollout, in case this one has lost some of it.
    pub fn add(&mut self, earlier: Self) {
        self.released.extend(earlier.released);
        self.waived.extend(earlier.waived);
        self.excused.extend(earlier.excused);
        self.begun = earlier.begun.into_iter().chain(std::mem::take(&mut self.begun)).collect();
        self.baselines = earlier.baselines.into_iter().chain(std::mem::take(&mut self.baselines)).collect();
        self.earlier_baselines = earlier
            .earlier_baselines
            .into_iter()
            .chain(std::mem::take(&mut self.earlier_baselines))
            .collect();
        self.unproven.extend(earlier.unproven);
        self.analysed.extend(earlier.analysed);
        for (id, times) in earlier.restarts {
            let known = self.restarts.entry(id).or_default();
            *known = times.max(*known);
        }
    }

    /// Whether this instance's failure has been dealt with already, by letting it through or by pausing for a person.
    pub fn has_answered(&self, id: &InstanceId) -> bool {
        self.waived.contains(id) || self.excused.contains(id)
    }
}
