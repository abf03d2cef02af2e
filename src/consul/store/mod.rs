//! What sluicegate keeps in Consul KV: locks, records, overrides and history. docs/state.md has the layout.

mod control_watch;
mod format_1;
mod freezes;
mod keys;
mod lock;
mod overrides;
mod supervisors;
#[cfg(test)]
mod tests;
mod told;
mod watch;

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    consul::{
        Consul, Pair, Session,
        rights::{may_not_record, rules_to_record},
    },
    http::HttpError,
    model::StoreError,
};

pub use self::{
    control_watch::{ControlWatch, Marks, key_of},
    keys::TargetKeys,
};

/// The format of stored values. Raise it whenever an older release, by ignoring a new field, could let something
/// through.
const FORMAT: u64 = 2;

/// Access to sluicegate's keys under one prefix. Clones share one session.
#[derive(Clone)]
pub struct Store {
    pub consul: Consul,
    pub prefix: String,
    pub session: Session,
    shared_control: Option<control_watch::SharedControl>,
}

impl Store {
    pub fn new(consul: &Consul, prefix: &str) -> Self {
        Self {
            consul: consul.clone(),
            prefix: prefix.into(),
            session: Session::new(consul),
            shared_control: None,
        }
    }

    /// Converts an error. Consul does not say which rule a token lacks, so a denial names both rules that the store
    /// needs.
    fn failure(&self, error: HttpError) -> StoreError {
        match error.says("Permission denied") {
            true => StoreError::Denied(may_not_record(&self.prefix, &rules_to_record(&self.prefix))),
            false => error.into(),
        }
    }
}

impl From<HttpError> for StoreError {
    fn from(error: HttpError) -> Self {
        if error.is_denied() { Self::Denied(error.into()) } else { Self::Unavailable(error.into()) }
    }
}

fn decode<T: DeserializeOwned>(pair: &Pair) -> Result<T, StoreError> {
    let mut value = pair.json().unwrap_or_default();
    let format = value.as_object_mut().and_then(|fields| fields.remove("format")?.as_u64());
    if format == Some(1) {
        format_1::upgrade(&mut value);
    }
    let is_known = matches!(format, Some(1 | FORMAT));
    let document = is_known.then(|| serde_json::from_value(value).ok()).flatten();
    document.ok_or_else(|| StoreError::Format(pair.key.clone()))
}

/// The document as JSON text, with the number of its format.
#[expect(clippy::expect_used, reason = "storing anything else in its place would lose the record")]
fn encode<T: Serialize>(document: &T) -> String {
    #[derive(Serialize)]
    struct Stored<'a, T> {
        format: u64,
        #[serde(flatten)]
        document: &'a T,
    }
    serde_json::to_string(&Stored { format: FORMAT, document }).expect("every document is a JSON object")
}
