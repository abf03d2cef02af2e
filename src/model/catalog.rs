//! What the catalog holds, and how to ask for it.

use std::{collections::BTreeMap, fmt, sync::Arc};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Query {
    pub subject: Subject,
    /// Behind a pointer, since each rollout has several maps whose keys are queries.
    pub scope: Arc<Scope>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// Every entry of one service.
    Service(String),
    /// Every entry on one node, for a service whose name cannot be predicted.
    Node(String),
}

/// Where in Consul a query looks. A field that is `None` takes the value of the connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub datacenter: Option<String>,
    pub namespace: Option<String>,
    /// The partition and the cluster must be those of the connection. A cluster has the name that Nomad's configuration
    /// gives it.
    pub partition: Option<String>,
    pub cluster: Option<String>,
}

/// One registered instance of a service.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub id: String,
    pub name: String,
    pub node: String,
    pub address: String,
    pub port: u16,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    /// Its own checks and its node's.
    pub checks: Vec<Check>,
    /// Changes when the entry is removed and registered again.
    pub create_index: u64,
    /// Changes whenever the registration changes, but not when one of its checks does.
    pub modify_index: u64,
}

/// Where clients reach an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub service: String,
    pub address: String,
    pub port: u16,
}

#[derive(Clone, Debug, Default)]
pub struct Check {
    pub id: String,
    pub name: String,
    pub status: CheckStatus,
    pub output: String,
    pub on_node: bool,
    pub maintenance: bool,
    /// The agent runs this check by connecting to the service, so the check soon fails once nothing answers.
    pub is_probe: bool,
    pub create_index: u64,
    pub modify_index: u64,
    /// The read before this one is so long ago that the check could have failed and recovered since.
    pub follows_gap: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CheckStatus {
    Passing,
    Warning,
    #[default]
    Critical,
}

impl Entry {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { service: self.name.clone(), address: self.address.clone(), port: self.port }
    }
}

impl fmt::Display for CheckStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passing => "passing",
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}
