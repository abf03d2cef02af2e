//! What people did to a rollout: who, when and why.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    /// Counts up within a rollout. 0 for one that a gatekeeper only noticed.
    pub number: u64,
    pub verb: Verb,
    pub instances: Vec<InstanceId>,
    /// For `abort`.
    pub revert: bool,
    /// `None` if it was done past sluicegate, or while Consul was down.
    pub by: Option<String>,
    pub at: Timestamp,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Approve,
    Reject,
    Pause,
    Resume,
    Promote,
    Abort,
    Force,
    TakeOver,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides {
    pub rollout: String,
    pub overrides: Vec<Override>,
}

impl Overrides {
    pub fn of(&self, rollout: &str) -> &[Override] {
        if self.rollout == rollout { &self.overrides } else { &[] }
    }
}

impl Override {
    pub fn new(verb: Verb, by: Option<String>) -> Self {
        Self { number: 0, verb, instances: Vec::new(), revert: false, by, at: Timestamp::now(), reason: None }
    }

    /// As in "by ana@laptop: the probe is wrong".
    pub fn signature(&self) -> String {
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("by {}{reason}", self.by.as_deref().unwrap_or("someone else"))
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.at, &self.by, self.verb) == (other.at, &other.by, other.verb)
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = match self.verb {
            Verb::Approve => "approved",
            Verb::Reject => "rejected",
            Verb::Pause => "paused",
            Verb::Resume => "resumed",
            Verb::Promote => "promotion allowed",
            Verb::Abort if self.revert => "aborted, to be reverted,",
            Verb::Abort => "aborted",
            Verb::Force => "forced past the gate",
            Verb::TakeOver => "taken over",
        };
        let ids: Vec<&str> = self.instances.iter().map(InstanceId::short).collect();
        write!(f, "{}", format!("{} {done} {}", ids.join(", "), self.signature()).trim_start())
    }
}
