//! A restart, or one job's part in a drain or a rebalance: a rollout whose batches sluicegate starts itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use super::{InstanceId, Override, Round, Verb, Want};

/// What a person has asked for. It is stored, and is in the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Purpose {
    /// Restart these groups and tasks. An empty list selects all of them.
    Restart {
        groups: BTreeSet<String>,
        tasks: BTreeSet<String>,
        /// Restart only the instances whose templates have asked for it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        wanted: bool,
    },
    Drain {
        node: String,
        node_id: String,
    },
    /// One batch of the moves that spread a job evenly.
    Rebalance,
}

/// The plan of a restart, or of a move of instances to other nodes. It is stored, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    pub purpose: Purpose,
    /// The instances to restart or replace. Empty if the platform starts the batches.
    pub instances: BTreeSet<InstanceId>,
    pub groups: BTreeMap<String, Batches>,
    /// The instances are restarted where they are. Otherwise they are stopped, and the platform replaces them.
    pub in_place: bool,
    /// `None` if the change submits a version, since the platform's rollout of that version then keeps the verdicts.
    pub verdicts: Option<Verdicts>,
    /// Set for a restart that templates have asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<Round>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batches {
    pub size: usize,
    /// How many instances the group must end with, without any extra ones.
    pub count: usize,
}

/// The approvals and the pause of a rollout, which sluicegate stores itself when the platform does not keep them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdicts {
    /// `Placement::created` of the newest instance at the time when the rollout began.
    pub newest: u64,
    pub approved: BTreeSet<InstanceId>,
    /// Set if a failure has paused the rollout. It holds the number of the last override at that time.
    pub paused_after: Option<u64>,
    /// For a restart in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outset: Option<Outset>,
}

/// The instances as they were when a restart began. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outset {
    /// The latest `create_index` among all their entries.
    pub registered_at: u64,
    /// The restart count of each task, by instance. Only instances that had restarted before are listed.
    pub restarts: BTreeMap<InstanceId, BTreeMap<String, u64>>,
    /// The record was lost, and was written again from an earlier copy. Only a comparison with these values then tells
    /// which instances have been restarted since.
    pub is_needed: bool,
}

/// The state of an instance just before sluicegate restarted or stopped it. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Begun {
    /// The latest `create_index` among its entries.
    pub registered_at: u64,
    pub restarts: BTreeMap<String, u64>,
}

/// What only a restart or a drain needs to know of an instance.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// The order of creation: an instance that was created later has a higher number.
    pub created: u64,
    pub node_id: String,
    /// How often each task that keeps running has restarted.
    pub restarts: BTreeMap<String, u64>,
    /// The tasks that a restart in place would start with the values that they first had.
    pub fixed_environments: BTreeSet<String>,
    /// See `GroupForecast::state`.
    pub keeps_state: bool,
}

/// Says that an instance was restarted in place, so its catalog entry may still show the state from before.
#[derive(Clone, Debug)]
pub struct Restarted {
    pub registered_at: u64,
    /// The tasks that were restarted. Empty if the whole instance was.
    pub tasks: BTreeSet<String>,
}

impl Purpose {
    /// A restart of every instance or, with `wanted`, of those whose templates have asked for it.
    pub fn restart(wanted: bool) -> Self {
        Self::Restart { groups: BTreeSet::new(), tasks: BTreeSet::new(), wanted }
    }

    pub fn is_wanted(&self) -> bool {
        matches!(self, Self::Restart { wanted: true, .. })
    }

    /// Whether instances are moved to other nodes, without any change to them.
    pub fn is_move(&self) -> bool {
        !matches!(self, Self::Restart { .. })
    }

    pub fn is_drain(&self) -> bool {
        matches!(self, Self::Drain { .. })
    }
}

impl Verdicts {
    pub fn is_approved(&self, id: &InstanceId, overrides: &[Override]) -> bool {
        self.approved.contains(id) || overrides.iter().any(|done| done.approves(id))
    }

    /// Whether the rollout is paused, by a person or by a failure that no person has resumed from yet.
    pub fn is_paused(&self, overrides: &[Override]) -> bool {
        let last_word = Override::last_pause_or_resume(overrides);
        last_word.is_some_and(|done| done.verb == Verb::Pause)
            || self.paused_after.is_some_and(|number| last_word.is_none_or(|resume| resume.number <= number))
    }
}

impl Maintenance {
    /// The tasks to restart in this instance. Empty for all.
    pub fn tasks_of(&self, id: &InstanceId) -> BTreeSet<String> {
        match (self.round.as_ref().and_then(|round| round.wants.get(id)), &self.purpose) {
            (Some(Want { tasks, .. }), _) | (None, Purpose::Restart { tasks, .. }) => tasks.clone(),
            (None, Purpose::Drain { .. } | Purpose::Rebalance) => BTreeSet::new(),
        }
    }

    pub fn outset_mut(&mut self) -> Option<&mut Outset> {
        self.verdicts.as_mut()?.outset.as_mut()
    }

    /// The state of this instance when the restart began. It is given only if the record may have lost a restart since.
    pub fn before_lost_turn(&self, id: &InstanceId) -> Option<Begun> {
        let outset = self.verdicts.as_ref()?.outset.as_ref().filter(|outset| outset.is_needed)?;
        let restarts = outset.restarts.get(id).cloned().unwrap_or_default();
        Some(Begun { registered_at: outset.registered_at, restarts })
    }

    /// A restart whose batches the platform starts, because it has its own way to roll a restart out.
    pub fn by_platform(purpose: Purpose) -> Self {
        Self {
            purpose,
            instances: BTreeSet::new(),
            groups: BTreeMap::new(),
            in_place: false,
            verdicts: None,
            round: None,
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restart { .. } => f.write_str("restart"),
            Self::Drain { node, .. } => write!(f, "drain of {node}"),
            Self::Rebalance => f.write_str("rebalance"),
        }
    }
}
