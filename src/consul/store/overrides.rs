//! Adding an override to the record, and taking it back.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{TargetKeys, decode, encode};
use crate::{
    consul::Operation,
    model::{Override, Overrides, StoreError, shorten},
};

/// How many overrides of a rollout are kept. Beyond this, the oldest are dropped.
const MOST: usize = 100;
const LONGEST_VERB: usize = 40;

/// A rollout's overrides as they are stored. Each stays raw JSON, so that one which a later release wrote survives an
/// edit.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredOverrides {
    rollout: String,
    overrides: Vec<Value>,
}

impl From<StoredOverrides> for Overrides {
    fn from(StoredOverrides { rollout, overrides }: StoredOverrides) -> Self {
        let mut all = Self { rollout, ..Self::default() };
        for stored in &overrides {
            match Override::deserialize(stored) {
                Ok(done) => all.known.push(done),
                Err(_) => all
                    .unknown
                    .push((number(stored), shorten(stored["verb"].as_str().unwrap_or("?"), LONGEST_VERB))),
            }
        }
        all
    }
}

impl TargetKeys {
    /// Adds an override unless it is already there, so that the call can be repeated after a lost reply.
    pub async fn add_override(&self, rollout: &str, new: &Override) -> Result<(), StoreError> {
        self.edit_overrides(rollout, |list| {
            if !list.iter().any(|old| is(old, new)) {
                let number = list.iter().map(number).max().unwrap_or(0).saturating_add(1);
                list.push(json!(Override { number, ..new.clone() }));
                list.drain(..list.len().saturating_sub(MOST));
            }
        })
        .await
    }

    /// Removes an override that the platform has refused to carry out.
    pub async fn withdraw_override(&self, rollout: &str, refused: &Override) -> Result<(), StoreError> {
        self.edit_overrides(rollout, |list| list.retain(|old| !is(old, refused))).await
    }

    async fn edit_overrides(&self, rollout: &str, edit: impl Fn(&mut Vec<Value>)) -> Result<(), StoreError> {
        let key = self.control_key("overrides");
        loop {
            let pair = self.pair(&key).await?;
            let stored = pair.as_ref().map(decode::<StoredOverrides>).transpose()?;
            let mut overrides =
                stored.filter(|stored| stored.rollout == rollout).unwrap_or_default().overrides;
            edit(&mut overrides);
            let value = encode(&StoredOverrides { rollout: rollout.into(), overrides });
            let swap =
                Operation::new("cas", &key).value(&value).index(pair.map_or(0, |pair| pair.modify_index));
            match self.store.consul.transact(&[swap]).await.map_err(|error| self.store.failure(error))? {
                Err(words) if words.contains("index is stale") => {}
                committed => return committed.map_err(|_| StoreError::LockLost),
            }
        }
    }
}

fn number(stored: &Value) -> u64 {
    stored["number"].as_u64().unwrap_or(0)
}

fn is(stored: &Value, done: &Override) -> bool {
    Override::deserialize(stored).is_ok_and(|stored| stored.is(done))
}
