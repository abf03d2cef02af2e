//! What supervisors have reported about a target's rollouts, so that each event is reported once.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// How many rollouts are remembered. This is more than the history keeps, so nothing in the history is reported twice.
const ROLLOUTS: usize = 24;

/// The events that have been reported. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    /// Each rollout's ID with the names of its reported events, oldest rollout first.
    rollouts: Vec<(String, BTreeSet<String>)>,
}

impl Told {
    pub fn knows(&self, rollout: &str) -> bool {
        self.rollouts.iter().any(|(id, _)| id == rollout)
    }

    /// Records an event of a rollout, and returns whether it is new.
    pub fn add(&mut self, rollout: &str, name: &str) -> bool {
        if !self.knows(rollout) {
            self.rollouts.drain(..(self.rollouts.len() + 1).saturating_sub(ROLLOUTS));
            self.rollouts.push((rollout.into(), BTreeSet::new()));
        }
        self.rollouts.iter_mut().any(|(id, names)| id == rollout && names.insert(name.into()))
    }
}
