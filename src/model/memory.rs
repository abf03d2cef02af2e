//! What a gate must pass on to its successor, because the platform does not keep it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Action, InstanceId};

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// A gatekeeper set out to approve these. Any other approval is a person's.
    pub released: BTreeSet<InstanceId>,
    /// They failed, and count against the failures that are allowed.
    pub waived: BTreeSet<InstanceId>,
    /// They failed, and a person was asked.
    pub excused: BTreeSet<InstanceId>,
    pub restarts: BTreeMap<InstanceId, usize>,
    /// A pause is our own, for the canaries' second soak.
    pub promoting: bool,
}

impl Memory {
    /// What to store before the action is sent, so that dying in between loses nothing.
    pub fn after(&self, action: &Action) -> Self {
        let mut next = self.clone();
        match action {
            Action::Release(ids) => next.released.extend(ids.clone()),
            Action::Promote => next.promoting = true,
            Action::Resume => next.promoting = false,
            Action::Restart(failure) => {
                failure.instances.iter().for_each(|id| *next.restarts.entry(id.clone()).or_default() += 1);
            }
            Action::Waive(failure) => next.waived.extend(failure.instances.clone()),
            Action::Pause(failure) => {
                next.excused.extend(failure.instances.clone());
                next.promoting = false;
            }
            Action::Fail(_) | Action::End(_) => {}
        }
        next
    }

    /// Whether this instance's end has been answered already.
    pub fn has_answered(&self, id: &InstanceId) -> bool {
        self.waived.contains(id) || self.excused.contains(id)
    }
}
