//! A rollout that the platform judges by itself, and that we have adopted all the same.
//!
//! It is *paced*: we keep it paused, so that the platform starts nothing, and stop each batch of old instances ourselves.

use serde::{Deserialize, Serialize};

use super::Verdicts;

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pacing {
    pub pause: OurPause,
    /// Ours, since the platform's own say nothing of the catalog.
    pub verdicts: Verdicts,
}

/// Each request is on record before it is sent, so a successor can tell our pause from a person's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OurPause {
    #[default]
    NotYet,
    Pausing,
    /// The rollout has been seen to be paused.
    Paused,
    /// No old instance is left to protect.
    Resuming,
    Resumed,
    /// A person has resumed the rollout past us.
    Lifted,
}
