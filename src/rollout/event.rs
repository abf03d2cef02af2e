//! What happens during a rollout. Every kind of output is a view of these.

use std::{sync::Arc, time::Duration};

use crate::{
    gate::{InstanceId, View},
    platform::{Output, Title},
    store::{Outcome, Override},
};

pub type Events = Arc<dyn Fn(Event) + Send + Sync>;

pub enum Event {
    Started {
        title: Title,
        is_revert: bool,
    },
    Progress(Arc<View>),
    /// With the time from when the batch was due until the platform accepted the verdict.
    Released(Vec<InstanceId>, Duration),
    /// The platform started these without a verdict.
    Slip(Vec<InstanceId>),
    Output(InstanceId, Output),
    Override(Override),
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
