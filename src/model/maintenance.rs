//! A restart, or one job's part in a drain: a rollout whose batches we start ourselves.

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
    /// An empty list selects all.
    Restart {
        groups: BTreeSet<String>,
        tasks: BTreeSet<String>,
        /// Of the instances whose templates ask for it, and no others.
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

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    pub purpose: Purpose,
    /// Those that are to be restarted or replaced. Empty if the platform starts the batches.
    pub instances: BTreeSet<InstanceId>,
    pub groups: BTreeMap<String, Batches>,
    /// They are restarted where they are. Otherwise they are stopped, and the platform replaces them.
    pub in_place: bool,
    /// `None` if it has a version of its own, whose rollout keeps all this.
    pub verdicts: Option<Verdicts>,
    /// For a restart that templates have asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<Round>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batches {
    pub size: usize,
    /// How many instances the group must end with, without any extra ones.
    pub count: usize,
}

/// What a platform keeps of a rollout, for one that it knows nothing of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdicts {
    /// `Placement::created` of the newest instance when it began.
    pub newest: u64,
    pub approved: BTreeSet<InstanceId>,
    /// A failure has paused it, and this was the number of the last override.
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
    /// Only those that had been restarted before are listed.
    pub restarts: BTreeMap<InstanceId, BTreeMap<String, u64>>,
    /// The record was lost and written again from an earlier copy, so only this tells who has had a turn since.
    pub is_needed: bool,
}

/// An instance just before we restarted or stopped it. It is stored.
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
    /// Grows from one instance to the next.
    pub created: u64,
    pub node_id: String,
    /// How often each task that keeps running has restarted.
    pub restarts: BTreeMap<String, u64>,
    /// The tasks that a restart in place would start with the values that they first had.
    pub fixed_environments: BTreeSet<String>,
    /// See `GroupForecast::state`.
    pub keeps_state: bool,
}

/// A restart in place, after which an entry can still say what it said before.
#[derive(Clone, Debug)]
pub struct Restarted {
    pub registered_at: u64,
    /// Empty if it was the whole instance.
    pub tasks: BTreeSet<String>,
}

impl Purpose {
    /// Of every instance, or of those that want it.
    pub fn restart(wanted: bool) -> Self {
        Self::Restart { groups: BTreeSet::new(), tasks: BTreeSet::new(), wanted }
    }

    pub fn is_wanted(&self) -> bool {
        matches!(self, Self::Restart { wanted: true, .. })
    }

    /// It puts instances on other nodes, and changes nothing in them.
    pub fn is_move(&self) -> bool {
        !matches!(self, Self::Restart { .. })
    }

    pub fn is_drain(&self) -> bool {
        matches!(self, Self::Drain { .. })
    }
}

impl Verdicts {
    pub fn is_approved(&self, id: &InstanceId, overrides: &[Override]) -> bool {
        self.approved.contains(id)
            || overrides.iter().any(|done| done.verb == Verb::Approve && done.instances.contains(id))
    }

    /// By a person, or by a failure that no person has answered yet.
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

    /// How this instance was before any turn that the record may have lost.
    pub fn before_lost_turn(&self, id: &InstanceId) -> Option<Begun> {
        let outset = self.verdicts.as_ref()?.outset.as_ref().filter(|outset| outset.is_needed)?;
        let restarts = outset.restarts.get(id).cloned().unwrap_or_default();
        Some(Begun { registered_at: outset.registered_at, restarts })
    }

    /// For a platform that has its own way to roll a restart out.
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
