//! The actions that the gate decides on, and the ways in which gating can end.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Begun, InstanceId, Outcome};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Approve these instances.
    Release(Vec<InstanceId>),
    /// Restart or stop these old instances, where the platform starts no batch by itself.
    Start(BTreeMap<InstanceId, Begun>),
    /// Pause the rollout, then promote every canary.
    Promote,
    /// End the pause that `Promote` began.
    Resume,
    /// Restart the instances at fault in place, and give them a new deadline.
    Restart(Failure),
    /// Let the instances at fault through, or await their replacements. The platform does nothing yet.
    Waive(Failure),
    /// Pause the rollout for a person.
    Pause(Failure),
    /// Fail the rollout.
    Fail(Failure),
    /// Stop gating. Nothing is left to tell the platform.
    End(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    AwaitingPromotion,
    Failed(Failure),
    Superseded(String),
    /// Nothing could be seen for the whole progress deadline. The rollout is still held.
    Blind(String),
}

/// Why a rollout, or some of its instances, failed. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub cause: String,
    /// The instances at fault, if any is.
    pub instances: Vec<InstanceId>,
    /// The failure is that an instance could not be placed.
    pub unplaced: bool,
    /// The last stable version should be restored.
    pub revert: bool,
    /// Advice for the user: the flag that lets the rollout go on, in a case where the platform alone would have gone
    /// on.
    pub way_out: Option<String>,
}

/// Something to tell the user once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A confirming read took this long, so the soaks start again.
    Stalled(Duration),
    /// The platform started these instances without a verdict.
    Slip(Vec<InstanceId>),
    /// Someone else approved this instance.
    ApprovedElsewhere(InstanceId),
}

impl Action {
    /// Whether two reads lead to the same step. The wording of a failure may differ between them.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fail(a), Self::Fail(b))
            | (Self::Restart(a), Self::Restart(b))
            | (Self::Waive(a), Self::Waive(b))
            | (Self::Pause(a), Self::Pause(b))
            | (Self::End(Ending::Failed(a)), Self::End(Ending::Failed(b))) => a.instances == b.instances,
            _ => self == other,
        }
    }
}

impl Failure {
    pub fn outcome(&self) -> Outcome {
        if self.unplaced { Outcome::Unplaced } else { Outcome::Failed }
    }
}
