//! What happens during a rollout. Every kind of output is a view of these.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    gate::{InstanceId, View},
    platform::{Output, Title},
};

pub type Events = Arc<dyn Fn(Event) + Send + Sync>;

pub enum Event {
    Started {
        title: Title,
        is_revert: bool,
    },
    Progress(View),
    Released(Vec<InstanceId>),
    /// The platform started these without a verdict.
    Slip(Vec<InstanceId>),
    Output(InstanceId, Output),
    Note(String),
    Warning(String),
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub outcome: Outcome,
    pub message: String,
    /// What the user can do next.
    pub hint: Option<String>,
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

impl Summary {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl From<crate::error::Error> for Summary {
    fn from(error: crate::error::Error) -> Self {
        use crate::error::Kind;
        let outcome = match error.kind {
            Kind::Usage => Outcome::Invalid,
            Kind::Unavailable => Outcome::Unavailable,
            Kind::Conflict => Outcome::Superseded,
        };
        Self { outcome, message: error.message, hint: error.hint }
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
