//! What a gatekeeper leaves for whoever takes over from it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Memory;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub rollout: String,
    pub version: u64,
    pub settings: BTreeMap<String, String>,
    /// The platform's own account of what it must hand back.
    pub borrowed: Option<Value>,
    /// The version whose failure this rollout undoes.
    pub reverts: Option<u64>,
    /// Set once the rollout has ended and been dealt with.
    pub outcome: Option<Outcome>,
    /// An instance was let through that the platform's own health tracking might fail.
    pub overridden: bool,
    /// A before-release hook was in force. The hook itself is never stored.
    pub had_hook: bool,
    pub memory: Memory,
    /// The number of the last override that `memory` has taken in.
    pub overrides_seen: u64,
    pub next: Option<Submission>,
}

/// Stored before a job is submitted, in case its submitter dies before it learns the rollout's ID.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub version: u64,
    pub settings: BTreeMap<String, String>,
    pub borrowed: Option<Value>,
    pub had_hook: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Unchanged,
    Detached,
    AwaitingPromotion,
    Failed,
    Reverted,
    Unplaced,
    Superseded,
    TimedOut,
    Invalid,
    Unavailable,
    Interrupted,
    Terminated,
}

impl Record {
    /// What this record knows of a rollout, which may be a later one.
    pub fn of(&self, rollout: &str, version: u64) -> Self {
        let blank = Self { rollout: rollout.into(), version, ..Self::default() };
        match self.next.clone().filter(|next| next.version == version) {
            _ if self.rollout == rollout => self.clone(),
            Some(Submission { settings, borrowed, had_hook, .. }) => {
                Self { settings, borrowed, had_hook, ..blank }
            }
            // Scaling or reverting a borrowed job makes a later version, with the same values to hand back.
            None => Self { borrowed: self.borrowed.clone().filter(|_| self.version <= version), ..blank },
        }
    }
}

impl Outcome {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Succeeded | Self::Unchanged | Self::Detached | Self::AwaitingPromotion => 0,
            Self::Failed | Self::Reverted => 1,
            Self::Unplaced => 2,
            Self::Superseded => 3,
            Self::TimedOut => 4,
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
