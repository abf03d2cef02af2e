//! What sluicegate keeps in Consul KV: locks, records, overrides and history. docs/state.md has the layout.

mod control_watch;
mod keys;
mod lease;
mod lock;
mod overrides;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    consul::{Consul, Pair, Session},
    http::HttpError,
    model::Error,
};

pub use self::{
    control_watch::{ControlWatch, Marks, key_of},
    keys::TargetKeys,
    lease::{Grip, Lease, News},
    lock::Control,
};

const FORMAT: u64 = 1;

/// Clones share one session.
#[derive(Clone)]
pub struct Store {
    pub consul: Consul,
    pub prefix: String,
    pub session: Session,
    control_watch: Option<ControlWatch>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("{0} is not in format {FORMAT}, and is left untouched")]
    Format(String),
    #[error("the lock on this rollout is lost")]
    LockLost,
    #[error("Consul does not answer")]
    Silent,
}

impl Store {
    pub fn new(consul: &Consul, prefix: &str) -> Self {
        Self {
            consul: consul.clone(),
            prefix: prefix.into(),
            session: Session::new(consul),
            control_watch: None,
        }
    }
}

impl StoreError {
    /// Whether it will stay so, however long we wait.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Http(error) => error.is_denied(),
            Self::Format(_) => true,
            Self::LockLost | Self::Silent => false,
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Http(error) => error.into(),
            StoreError::Format(_) => {
                Self::unavailable(error.to_string()).hint("use the release of sluicegate that wrote it")
            }
            StoreError::Silent => Self::unavailable(error.to_string()).hint("check that Consul has a leader"),
            StoreError::LockLost => Self::conflict(error.to_string()).hint("run the command again"),
        }
    }
}

fn decode<T: DeserializeOwned>(pair: &Pair) -> Result<T, StoreError> {
    let value = pair.json().filter(|value| value["format"] == FORMAT);
    value
        .and_then(|value| serde_json::from_value(value).ok())
        .ok_or_else(|| StoreError::Format(pair.key.clone()))
}

fn encode(document: &impl serde::Serialize) -> Value {
    let mut value = json!(document);
    value["format"] = json!(FORMAT);
    value
}
