//! Instances that want a restart, because a template has given them a new value. The value itself is never read.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Instance, InstanceId};

/// The argument of a template's `change_script` that asks for a gated restart.
pub const RESTART_MARKER: &str = "sluicegate-restart";

/// The templates of one instance that have the marker.
#[derive(Clone, Debug, Default)]
pub struct MarkedTemplates {
    pub tasks: BTreeSet<String>,
    /// How long an instance may take to ask, once it has a new value.
    pub splay: Duration,
    pub want: Option<Want>,
}

/// An instance's request for a restart. The times are by the clock of the instance's node. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Want {
    /// The tasks that have asked since they last started.
    pub tasks: BTreeSet<String>,
    pub since: Timestamp,
    pub latest: Timestamp,
}

/// One restart that templates have asked for. Each new `Progress` copies it from the previous one. It is stored, so
/// fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Round {
    /// Counts up for each job, so that two gatekeepers cannot both begin the next round.
    pub number: u64,
    /// How many rounds have followed closely on each other, including this one.
    pub in_a_row: u32,
    /// The instances that it restarts.
    pub wants: BTreeMap<InstanceId, Want>,
    /// The previous round has failed, and may have left broken instances for this one to repair.
    pub mends: bool,
    pub ended_at: Option<Timestamp>,
    pub failure: Option<String>,
}

impl Instance {
    pub fn want(&self) -> Option<&Want> {
        self.templates.as_ref().filter(|_| self.is_live())?.want.as_ref()
    }
}

impl Round {
    /// Whether this round has failed, and already covered the request that the instance makes now.
    pub fn has_failed_over(&self, id: &InstanceId, want: &Want) -> bool {
        self.failure.is_some() && self.wants.get(id).is_some_and(|known| known.latest >= want.latest)
    }
}
