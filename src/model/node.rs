//! A node that is to be drained, and what it can be told to do.

use std::{collections::BTreeSet, fmt, iter::Sum, time::Duration};

use serde::{Deserialize, Serialize};

use super::{InstanceId, Key};

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub id: String,
    pub name: String,
    pub class: String,
    pub pool: String,
    /// The platform's word for the node's state, or `None` if the node is ready.
    pub trouble: Option<String>,
    pub is_eligible: bool,
    /// The platform's own drain is under way.
    pub is_draining: bool,
    /// `agent` and `instances` are filled in only when one node is read, and not in a list of nodes.
    pub agent: Option<NodeAgent>,
    pub instances: Vec<NodeInstance>,
}

/// A node's Consul agent.
#[derive(Clone, Debug, Default)]
pub struct NodeAgent {
    pub name: String,
    pub datacenter: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub megahertz: u64,
    pub megabytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct NodeInstance {
    pub id: InstanceId,
    pub job: Key,
    /// The gate moves this instance. Any other is left to the platform's own drain.
    pub is_service: bool,
    /// The instance's job runs on every node, so the instance comes back once its node does.
    pub is_system: bool,
    /// Other instances need it to detach their volumes.
    pub is_storage_plugin: bool,
    /// Its node is cut off, and it may well be running.
    pub is_disconnected: bool,
    /// A lower bound of what the instance needs, counting only the tasks that keep running.
    pub size: Resources,
    /// It runs, and nobody has asked for it to stop.
    pub is_live: bool,
    pub has_ended: bool,
}

/// One write to a node. Sending it twice must be harmless.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeCommand {
    SetEligible(bool),
    Stop(Vec<InstanceId>),
    /// Starts the platform's own drain, which stops whatever still runs after this time.
    Drain(Duration),
}

/// How far a drain with a hook has come, by node ID. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainRecord {
    /// The node whose hook has been started, and which is not done yet. It may be down for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_hand: Option<String>,
    /// The nodes whose hook has succeeded.
    pub hooked: BTreeSet<String>,
    /// The nodes that are finished, and eligible again.
    pub done: BTreeSet<String>,
    /// The jobs that have gone down with the node `in_hand`, each with whether it is a system job.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub taken_down: BTreeSet<(Key, bool)>,
}

impl Resources {
    pub fn holds(self, other: Self) -> bool {
        self.megahertz >= other.megahertz && self.megabytes >= other.megabytes
    }

    pub fn without(self, other: Self) -> Self {
        let megahertz = self.megahertz.saturating_sub(other.megahertz);
        Self { megahertz, megabytes: self.megabytes.saturating_sub(other.megabytes) }
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            megahertz: sum.megahertz.saturating_add(more.megahertz),
            megabytes: sum.megabytes.saturating_add(more.megabytes),
        })
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MHz and {} MB", self.megahertz, self.megabytes)
    }
}
