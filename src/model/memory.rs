//! What a gate must pass on to its successor, because the platform does not keep it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Action, Baselines, Begun, InstanceId};

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// A gatekeeper set out to approve these. Any other approval is a person's.
    pub released: BTreeSet<InstanceId>,
    /// They failed, and count against the failures that are allowed.
    pub waived: BTreeSet<InstanceId>,
    /// They failed, and a person was asked.
    pub excused: BTreeSet<InstanceId>,
    pub restarts: BTreeMap<InstanceId, usize>,
    /// A gatekeeper set out to restart or stop these, as a batch.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub begun: BTreeMap<InstanceId, Begun>,
    /// For an analysis, once no old instance remains.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub baselines: Baselines,
    /// The baselines of the rollouts since the last success, each under its `Rate::definition` instead of its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier_baselines: Baselines,
    /// No analysis compares with these: they are of a rollout that did not succeed, or have been proven worse.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unproven: BTreeSet<InstanceId>,
    /// The new instances that this rollout's analysis has seen.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub analysed: BTreeSet<InstanceId>,
    /// A pause is our own, for the canaries' second soak.
    pub promoting: bool,
    /// The record began after the rollout did, so `released` lacks what happened before.
    pub is_partial: bool,
}

impl Memory {
    /// What must be on record before the action is sent. The rest follows it, or a successor would take for
    /// done what never was.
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

    /// Whether this instance's end has been answered already.
    pub fn has_answered(&self, id: &InstanceId) -> bool {
        self.waived.contains(id) || self.excused.contains(id)
    }
}
