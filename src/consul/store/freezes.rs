//! The freezes. Each has a key of its own, which is made of its globs.

use super::{Store, TargetKeys, decode, encode, key_of};
use crate::{
    consul::{Operation, Pair},
    model::{Freeze, FreezeScope, StoreError},
};

impl TargetKeys {
    /// Every freeze, whatever it covers and whether or not it has ended. It fails if the token may not read the
    /// freezes.
    pub async fn freezes(&self) -> Result<Vec<Freeze>, StoreError> {
        let folder = format!("{}/freeze/", self.store.prefix);
        // A freeze that cannot be decoded may be a later release's. It is obeyed for the targets that its key names.
        let read = |pair: &Pair| {
            decode(pair).ok().or_else(|| {
                let pattern = key_of(pair.key.strip_prefix(&folder)?)?;
                Some(Freeze {
                    scope: FreezeScope { pattern, ..FreezeScope::all() },
                    by: "a newer sluicegate".into(),
                    reason: format!("{} cannot be read", pair.key),
                    ..Freeze::default()
                })
            })
        };
        let proof = self.attempt(|| self.store.consul.prove_may_read_freezes(&self.store.prefix));
        let (pairs, ()) = tokio::try_join!(self.pairs(&folder), proof)?;
        Ok(pairs.iter().filter_map(read).collect())
    }
}

impl Store {
    pub async fn freezes(&self) -> Result<Vec<Freeze>, StoreError> {
        self.keys(&[]).patient().freezes().await
    }

    pub async fn save_freeze(&self, freeze: &Freeze) -> Result<(), StoreError> {
        let keys = self.keys(&freeze.scope.pattern).patient();
        keys.pair(&keys.key("freeze")).await?.as_ref().map(decode::<Freeze>).transpose()?;
        keys.write(vec![Operation::new("set", &keys.key("freeze")).value(&encode(freeze))], None).await
    }

    pub async fn delete_freeze(&self, freeze: &Freeze) -> Result<(), StoreError> {
        let keys = self.keys(&freeze.scope.pattern).patient();
        keys.write(vec![Operation::new("delete", &keys.key("freeze"))], None).await
    }
}
