//! What supervisors have told of a target's rollouts, so that each thing is told once.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// More than the history keeps, so that nothing in it can be told again.
const ROLLOUTS: usize = 24;

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    /// The latest last.
    rollouts: Vec<(String, BTreeSet<String>)>,
}

impl Told {
    pub fn knows(&self, rollout: &str) -> bool {
        self.rollouts.iter().any(|(id, _)| id == rollout)
    }

    /// Returns whether it had not been told.
    pub fn add(&mut self, rollout: &str, name: &str) -> bool {
        if !self.knows(rollout) {
            self.rollouts.drain(..(self.rollouts.len() + 1).saturating_sub(ROLLOUTS));
            self.rollouts.push((rollout.into(), BTreeSet::new()));
        }
        self.rollouts.iter_mut().any(|(id, names)| id == rollout && names.insert(name.into()))
    }
}
