//! The state of a *paced* rollout: sluicegate keeps it paused, so that the platform starts nothing, and stops each
//! batch of old instances itself.
//!
//! A rollout is paced if sluicegate has adopted it though the platform judges it by itself, or if the user has chosen
//! its batches.

use serde::{Deserialize, Serialize};

use super::Verdicts;

/// How a paced rollout stands. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pacing {
    pub pause: OurPause,
    /// The version is held: the platform gets sluicegate's verdicts, and starts nothing without them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    /// sluicegate's own verdicts, since those that the platform makes say nothing about the catalog.
    pub verdicts: Verdicts,
}

/// How far sluicegate's own pause has come. Each request is stored before it is sent, so that a gatekeeper that takes
/// over can tell this pause from a person's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OurPause {
    #[default]
    NotYet,
    Pausing,
    /// The rollout has been seen to be paused.
    Paused,
    /// The pause is being ended, because no old instance is left to protect.
    Resuming,
    Resumed,
    /// A person has resumed the rollout without sluicegate.
    Lifted,
}

impl Pacing {
    /// Whether the platform's pause is, or is about to be, one that sluicegate made and must end.
    pub fn owns_pause(&self) -> bool {
        match self.pause {
            OurPause::Pausing | OurPause::Paused | OurPause::Resuming => true,
            OurPause::NotYet | OurPause::Lifted | OurPause::Resumed => false,
        }
    }
}
