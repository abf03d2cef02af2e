//! Everything that a platform runs, and where, for comparing with the catalog.

use jiff::Timestamp;

use super::{Entry, ExpectedService};

#[derive(Clone)]
pub struct Inventory {
    pub platform: &'static str,
    pub members: Vec<Member>,
    pub hosts: Vec<Host>,
    /// Why an instance could exist and not be listed, if one could.
    pub doubt: Option<String>,
    /// The alias of the instance that an entry belongs to, if the entry has this platform's form.
    pub claim: fn(&Entry) -> Option<String>,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// What entries call it. The first is its ID.
    pub aliases: Vec<String>,
    /// Its job, workload or service.
    pub target: String,
    /// Its host's ID.
    pub host: String,
    pub life: Life,
    /// When that last changed.
    pub since: Option<Timestamp>,
    /// What it must have registered by now.
    pub services: Vec<ExpectedService>,
    /// Nothing says that it should, so that holds only for services that the catalog has at all.
    pub is_guess: bool,
}

/// Each but the first comes with the platform's own word for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    Live,
    /// It was given up, and may still be serving.
    Lost(String),
    Ended(String),
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub id: String,
    pub name: String,
    /// The Consul nodes that its entries go to. The first is its agent's.
    pub consul_nodes: Vec<String>,
    pub datacenter: Option<String>,
    pub is_down: bool,
    /// When it joined, or went down.
    pub since: Option<Timestamp>,
    /// It is a server or a manager.
    pub is_server: bool,
    /// Whether the platform cannot work without a Consul agent there.
    pub needs_agent: bool,
}
