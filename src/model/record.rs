//! What a gatekeeper leaves for whoever takes over from it.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Baselines, Borrowed, Failure, Maintenance, Memory, Settings, Version};

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Empty if the version needed none.
    pub rollout: String,
    pub version: u64,
    /// When it was first made. A record with another time was made without knowledge of this one.
    pub made_at: Option<Timestamp>,
    pub settings: Settings,
    /// It was begun with settings that are lost, or cannot be read.
    pub settings_unknown: bool,
    pub borrowed: Option<Borrowed>,
    /// The version whose failure this rollout undoes.
    pub reverts: Option<u64>,
    /// The whole of that revert.
    pub revert: Option<Revert>,
    /// It is a rollback to this release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolls_back_to: Option<u64>,
    /// Set once the rollout has ended and been dealt with.
    pub outcome: Option<Outcome>,
    /// Set before the platform is told of it.
    pub failure: Option<Failure>,
    /// It has succeeded. Set before the job is handed back.
    pub hands_back: bool,
    /// The platform has refused to revert it, so only a person tries that again.
    pub revert_refused: bool,
    /// An instance was let through that the platform's own health tracking might fail.
    pub overridden: bool,
    /// A before-release hook is in force. The hook itself is never stored.
    pub had_hook: bool,
    /// It was started past sluicegate during a freeze, and is held until that ends.
    pub started_frozen: bool,
    pub memory: Memory,
    /// The number of the last override that `memory` has taken in.
    pub overrides_seen: u64,
    pub next: Option<Submission>,
    /// It is a restart, or a job's part in a drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Box<Maintenance>>,
    /// The record of the latest one of those that made no version. It leaves the rest as it was, for a second `run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_version: Option<Box<Self>>,
}

/// Stored before a version is submitted, in case its submitter dies before it learns the rollout's ID.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub version: u64,
    /// The same for a job as it is sent and as it is stored, so that no other job of that version is taken for it.
    pub fingerprint: Option<String>,
    /// In its place, for a copy of a stored version: the digest of that one's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
    pub settings: Settings,
    pub settings_unknown: bool,
    pub borrowed: Option<Borrowed>,
    pub had_hook: bool,
    pub revert: Option<Revert>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolls_back_to: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Box<Maintenance>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub baselines: Baselines,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revert {
    /// The version that failed.
    pub from: u64,
    pub failure: Failure,
    pub to: u64,
    /// The digest of that version's content.
    pub digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Unchanged,
    /// A dry run has found something to do. Never stored.
    Planned,
    /// The same, under `--detailed-exitcode`.
    Drifted,
    Detached,
    AwaitingPromotion,
    Failed,
    Reverted,
    Unplaced,
    Superseded,
    TimedOut,
    Frozen,
    Invalid,
    Unavailable,
    Interrupted,
    Terminated,
}

impl Record {
    /// A platform can forget a version's rollout, or make another.
    pub fn is_about(&self, version: &Version) -> bool {
        let is_used = !self.rollout.is_empty() || self.made_at.is_some();
        is_used
            && self.version == version.number
            && (version.rollout.is_none() || version.rollout_id() == self.rollout)
    }

    /// Grows from one rollout's record to the next.
    pub fn position(&self) -> (u64, bool) {
        (self.version, !self.rollout.is_empty())
    }

    /// What was stored before this version was submitted.
    pub fn submission_of(&self, version: &Version) -> Option<&Submission> {
        self.next.as_ref().filter(|next| match (&next.revert, &next.fingerprint) {
            _ if next.copy_of.is_some() => {
                version.number == next.version && next.copy_of.as_ref() == Some(&version.content.digest)
            }
            (Some(revert), _) => version.number > revert.from && version.content.digest == revert.digest,
            (None, Some(_)) => version.number == next.version && version.fingerprint == next.fingerprint,
            // Its submitter has heard that the version is its own, or the platform gave no fingerprint.
            (None, None) => version.number == next.version,
        })
    }
}

impl Outcome {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Succeeded | Self::Unchanged | Self::Planned | Self::Detached | Self::AwaitingPromotion => 0,
            Self::Failed | Self::Reverted => 1,
            Self::Unplaced => 2,
            Self::Superseded => 3,
            Self::TimedOut => 4,
            Self::Frozen => 5,
            Self::Drifted => 6,
            Self::Invalid => 64,
            Self::Unavailable => 69,
            Self::Interrupted => 130,
            Self::Terminated => 143,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&json!(self).as_str().unwrap_or_default().replace('_', " "))
    }
}
