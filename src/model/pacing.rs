//! A rollout that we have adopted though the platform judges it by itself, or whose batches the user has chosen.
//!
//! It is *paced*: we keep it paused, so that the platform starts nothing, and stop each batch of old instances ourselves.

use serde::{Deserialize, Serialize};

use super::Verdicts;

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pacing {
    pub pause: OurPause,
    /// Its version is held, so the platform has our verdicts, and starts nothing without them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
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

impl Pacing {
    /// Whether the platform's pause is, or is about to be, ours to end.
    pub fn owns_pause(&self) -> bool {
        match self.pause {
            OurPause::Pausing | OurPause::Paused | OurPause::Resuming => true,
            OurPause::NotYet | OurPause::Lifted | OurPause::Resumed => false,
        }
    }
}
