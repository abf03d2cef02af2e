//! Everything that a platform runs, and where, for comparing with the catalog.

use jiff::Timestamp;

use super::{Entry, ExpectedService};

#[derive(Clone)]
pub struct Inventory {
    pub platform: &'static str,
    pub members: Vec<Member>,
    pub hosts: Vec<Host>,
    /// Why the list of members may be incomplete. `None` if it is known to be complete.
    pub doubt: Option<String>,
    /// The alias of the instance that an entry belongs to, if the entry has this platform's form.
    pub claim: fn(&Entry) -> Option<String>,
}

/// One instance that the platform knows of.
#[derive(Clone, Debug)]
pub struct Member {
    /// The names by which catalog entries refer to the instance. The first is its ID.
    pub aliases: Vec<String>,
    /// Its job, workload or service.
    pub target: String,
    /// Its host's ID.
    pub host: String,
    pub life: Life,
    /// When `life` last changed.
    pub since: Option<Timestamp>,
    /// The services that the instance must have registered by now.
    pub services: Vec<ExpectedService>,
    /// `services` is a guess, because the target does not declare them. A service is then expected only if the catalog
    /// has some entry of that name.
    pub is_guess: bool,
}

/// Whether an instance still runs. `Lost` and `Ended` hold the platform's own word for the state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    Live,
    /// The platform has given the instance up, but it may still be serving.
    Lost(String),
    Ended(String),
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub id: String,
    pub name: String,
    /// The Consul nodes that the host's entries are registered on. The first is the node of its own agent.
    pub consul_nodes: Vec<String>,
    pub datacenter: Option<String>,
    pub is_down: bool,
    /// When it joined, or went down.
    pub since: Option<Timestamp>,
    /// The host is a server or a manager of the platform.
    pub is_server: bool,
    /// Whether the platform cannot work without a Consul agent there.
    pub needs_agent: bool,
}
