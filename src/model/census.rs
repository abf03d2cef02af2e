//! The whole catalog, and which agents are alive.

use std::{collections::BTreeMap, sync::Arc};

use super::Entry;

#[derive(Clone, Default)]
pub struct Census {
    pub datacenter: String,
    /// Every entry in the catalog. Their checks may be older than the census.
    pub entries: Arc<Vec<Entry>>,
    /// Consul's index for the list of services, which changes with any registration.
    pub index: u64,
    pub agents: BTreeMap<String, Agent>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    pub address: String,
    pub presence: Presence,
    pub is_server: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Alive,
    Failed,
    Left,
}
