//! What people did to a rollout: who, when and why.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    /// Counts up within a rollout. It is 0 for an override that was not recorded, and that a gatekeeper only noticed.
    pub number: u64,
    pub verb: Verb,
    pub instances: Vec<InstanceId>,
    /// For `abort`: the rollout is also to be reverted.
    pub revert: bool,
    /// Who did it. `None` if it was done without sluicegate, or while Consul was down.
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
    SkipHook,
    IgnoreFreeze,
}

/// The overrides of a target's latest rollout.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub rollout: String,
    pub known: Vec<Override>,
    /// The number and verb of each override that only a later release of sluicegate can read.
    pub unknown: Vec<(u64, String)>,
}

impl Overrides {
    pub fn of(&self, rollout: &str) -> &[Override] {
        if self.rollout == rollout { &self.known } else { &[] }
    }

    /// A verb that this release does not know, and that no `resume` has followed.
    pub fn not_understood(&self, rollout: &str) -> Option<&str> {
        let (number, verb) = self.unknown.last().filter(|_| self.rollout == rollout)?;
        let is_lifted = self.known.iter().any(|done| done.verb == Verb::Resume && done.number > *number);
        (!is_lifted).then_some(verb)
    }
}

impl Override {
    pub fn new(verb: Verb, by: Option<String>, at: Timestamp) -> Self {
        Self { number: 0, verb, instances: Vec::new(), revert: false, by, at, reason: None }
    }

    pub fn approves(&self, id: &InstanceId) -> bool {
        self.verb == Verb::Approve && self.instances.contains(id)
    }

    /// The latest abort or rejection.
    pub fn last_stop(all: &[Self]) -> Option<&Self> {
        all.iter().rfind(|done| matches!(done.verb, Verb::Abort | Verb::Reject))
    }

    pub fn last_pause_or_resume(all: &[Self]) -> Option<&Self> {
        all.iter().rfind(|done| matches!(done.verb, Verb::Pause | Verb::Resume))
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
            Verb::SkipHook => "the before-release hook skipped",
            Verb::IgnoreFreeze => "the freeze ignored",
            Verb::TakeOver => "taken over",
        };
        // A promotion lists instances only to say which step it is for, so they are not shown.
        let named = self.instances.iter().filter(|_| self.verb != Verb::Promote);
        let ids: Vec<&str> = named.map(InstanceId::short).collect();
        write!(f, "{}", format!("{} {done} {}", ids.join(", "), self.signature()).trim_start())
    }
}
