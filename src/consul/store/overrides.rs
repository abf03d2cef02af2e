//! Adding an override to the record, and taking it back.

use super::{StoreError, TargetKeys, decode, encode};
use crate::{
    consul::Operation,
    model::{Override, Overrides},
};

/// The oldest of a rollout's overrides make way beyond this many.
const MOST: usize = 100;

impl TargetKeys {
    /// Adding the same one twice adds it once, since a reply can be lost.
    pub async fn add_override(&self, rollout: &str, new: &Override) -> Result<(), StoreError> {
        self.edit_overrides(rollout, |list| {
            if !list.iter().any(|old| old.is(new)) {
                list.push(Override { number: list.last().map_or(1, |last| last.number + 1), ..new.clone() });
                list.drain(..list.len().saturating_sub(MOST));
            }
        })
        .await
    }

    /// For one that the platform refused.
    pub async fn withdraw_override(&self, rollout: &str, refused: &Override) -> Result<(), StoreError> {
        self.edit_overrides(rollout, |list| list.retain(|old| !old.is(refused))).await
    }

    async fn edit_overrides(
        &self,
        rollout: &str,
        edit: impl Fn(&mut Vec<Override>),
    ) -> Result<(), StoreError> {
        let (consul, key) = (&self.store.consul, self.control_key("overrides"));
        loop {
            let pair = consul.pair(&key).await?;
            let mut overrides =
                pair.as_ref().map(decode::<Overrides>).transpose()?.unwrap_or_default().of(rollout).to_vec();
            edit(&mut overrides);
            let value = encode(&Overrides { rollout: rollout.into(), overrides });
            let swap =
                Operation::new("cas", &key).value(&value).index(pair.map_or(0, |pair| pair.modify_index));
            match consul.transact(vec![swap]).await? {
                Err(words) if words.contains("index is stale") => {}
                committed => return committed.map_err(|_| StoreError::LockLost),
            }
        }
    }
}
