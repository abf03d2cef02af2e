//! The key in which supervisors record what has been reported, so that only one of them reports each thing.

use super::{TargetKeys, decode, encode};
use crate::{
    consul::Operation,
    model::{StoreError, Told},
};

impl TargetKeys {
    /// Applies `edit` to the stored value, and returns its result once the change is stored. If another supervisor has
    /// written the key meanwhile, `edit` runs again on the new value.
    pub async fn edit_told<T>(&self, edit: impl Fn(&mut Told) -> T) -> Result<T, StoreError> {
        let key = self.key("told");
        loop {
            let pair = self.pair(&key).await?;
            let before: Told = pair.as_ref().map(decode).transpose()?.unwrap_or_default();
            let mut told = before.clone();
            let result = edit(&mut told);
            let index = pair.map_or(0, |pair| pair.modify_index);
            let swap = [Operation::new("cas", &key).value(&encode(&told)).index(index)];
            if told == before {
                return Ok(result);
            }
            match self.store.consul.transact(&swap).await? {
                Err(words) if words.contains("index is stale") => {}
                committed => return committed.map(|()| result).map_err(|_| StoreError::LockLost),
            }
        }
    }
}
