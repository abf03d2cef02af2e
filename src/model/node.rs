//! A node that is to be drained, and what it can be told to do.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{InstanceId, Key};

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub id: String,
    pub name: String,
    pub class: String,
    pub pool: String,
    /// The platform's word for it, unless it is ready.
    pub trouble: Option<String>,
    pub is_eligible: bool,
    /// The platform's own drain is under way.
    pub is_draining: bool,
    /// A list has neither of these.
    pub agent: Option<NodeAgent>,
    pub instances: Vec<NodeInstance>,
}

/// A node's Consul agent.
#[derive(Clone, Debug, Default)]
pub struct NodeAgent {
    pub name: String,
    pub datacenter: Option<String>,
}

#[derive(Clone, Debug)]
pub struct NodeInstance {
    pub id: InstanceId,
    pub job: Key,
    /// The gate moves it. Any other is left to the platform's own drain.
    pub is_service: bool,
    /// It runs, and nobody has asked for it to stop.
    pub is_live: bool,
    pub has_ended: bool,
}

/// Doing one twice must be harmless.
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
    /// Their hook has succeeded.
    pub hooked: BTreeSet<String>,
    /// They are eligible again.
    pub done: BTreeSet<String>,
}
