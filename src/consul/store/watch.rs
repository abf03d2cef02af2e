//! Updates the watch that follows a version after its rollout. It is stored in the ended progress, and needs no lock.

use super::{TargetKeys, decode};
use crate::{
    consul::Operation,
    model::{Progress, StoreError, Watch},
};

impl TargetKeys {
    /// Replaces the watch in the stored progress, if that still matches `known`, and returns whether it did. See
    /// `Call::SwapWatch`.
    pub async fn swap_watch(&self, known: &Progress, watch: Box<Watch>) -> Result<bool, StoreError> {
        let (key, past) = (self.key("progress"), self.history_key(known));
        let pair = self.pair(&key).await?;
        let (stored, index): (Progress, u64) = match &pair {
            Some(pair) => (decode(pair)?, pair.modify_index),
            None => (known.clone(), 0),
        };
        if stored.is_open() || (&stored.rollout, &stored.watch) != (&known.rollout, &known.watch) {
            return Ok(false);
        }
        let is_its_own = watch.gone_bad.as_ref().is_some_and(|gone_bad| gone_bad.rollout == known.rollout);
        let value = Progress { watch: Some(watch), ..stored }.stored();
        // The history and the progress could be too large for one transaction. The history is written first, since the
        // new progress says that nothing is left to do.
        let history = (is_its_own && pair.is_some()).then(|| {
            vec![Operation::new("check-index", &key).index(index), Operation::new("set", &past).value(&value)]
        });
        let progress = vec![Operation::new("cas", &key).value(&value).index(index)];
        for steps in history.into_iter().chain([progress]) {
            if self.attempt(|| self.store.consul.transact(&steps)).await?.is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
