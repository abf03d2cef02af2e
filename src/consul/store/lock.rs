//! A target's control keys: its lock, its overrides, and its knock, which asks the lock's holder to show that it is
//! alive.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::{TargetKeys, decode, encode, overrides::StoredOverrides};
use crate::{
    consul::{Operation, Pair},
    http::Backoff,
    model::{Control, Holder, Lock, Overrides, StoreError},
};

impl TargetKeys {
    pub async fn control(&self) -> Result<Control, StoreError> {
        Ok(self.control_from(&self.pairs(&self.control_key("")).await?))
    }

    /// Watches the target's lock, knock and overrides. The first item comes from a fresh read.
    pub fn watch_control(&self) -> BoxStream<'static, Result<Control, StoreError>> {
        let keys = self.clone();
        let Some(shared) = &self.store.shared_control else {
            let watch = self.store.consul.watch_pairs(&self.control_key(""));
            return watch.map(move |reply| Ok(keys.control_from(&reply?))).boxed();
        };
        // The shared watch can be older than this process's last write, so it only signals when to read the keys again.
        let state = (keys, shared.changes(&self.name), None::<Backoff>);
        let looks = stream::unfold(state, |(keys, mut changes, mut failing)| async move {
            if let Some(backoff) = &mut failing {
                sleep(backoff.next_delay()).await;
            } else if let Err(error) = changes.next().await? {
                return Some((Err(error), (keys, changes, None)));
            }
            let control = Box::pin(keys.control()).await;
            let failing = control.is_err().then(|| failing.unwrap_or_default());
            Some((control, (keys, changes, failing)))
        });
        looks.boxed()
    }

    fn control_from(&self, pairs: &[Pair]) -> Control {
        let find = |leaf: &str| pairs.iter().find(|pair| pair.key == self.control_key(leaf));
        let lock = find("lock").and_then(|pair| {
            let (holder, session) = (decode::<Holder>(pair).ok(), pair.session.clone()?);
            Some(Lock {
                is_known: holder.is_some(),
                holder: holder.unwrap_or_default(),
                session,
                index: pair.modify_index,
                ttl: self.store.session.ttl(),
            })
        });
        let overrides = find("overrides")
            .map(|pair| (pair.modify_index, decode::<StoredOverrides>(pair).map(Overrides::from)));
        Control { lock, knock: find("knock").map(|pair| pair.modify_index), overrides }
    }

    /// Takes the lock if it is free, is held by this session, or is still at the index `displacing`. Returns the
    /// session's ID.
    pub async fn take_lock(&self, holder: &Holder, displacing: Option<u64>) -> Result<String, StoreError> {
        let key = self.control_key("lock");
        if let Some(stray) = self.pair(&key).await?.filter(|pair| pair.session.is_none()) {
            decode::<Holder>(&stray)?;
        }
        let session = self.attempt(|| self.store.session.id()).await?;
        let mut steps =
            Vec::from_iter(displacing.map(|index| Operation::new("delete-cas", &key).index(index)));
        steps.extend(self.locking(holder, &session));
        match self.attempt(|| self.store.consul.transact(&steps)).await? {
            Ok(()) => Ok(session),
            Err(words) => {
                if words.contains("invalid session") {
                    self.store.session.forget(&session).await;
                }
                Err(StoreError::LockLost)
            }
        }
    }

    pub async fn rewrite_lock(&self, holder: &Holder, session: &str) -> Result<(), StoreError> {
        self.write(self.locking(holder, session).into(), Some(session)).await
    }

    pub async fn knock(&self, who: &str) -> Result<(), StoreError> {
        let knock = encode(&json!({"who": who, "at": Timestamp::now()}));
        self.write(vec![Operation::new("set", &self.control_key("knock")).value(&knock)], None).await
    }

    /// Gives up this lock and keeps the session, for a process that goes on. Does nothing unless the session holds the
    /// lock.
    pub async fn unlock(&self) -> Result<(), StoreError> {
        let Some(session) = self.store.session.known().await else { return Ok(()) };
        match self.write(vec![Operation::new("delete", &self.control_key("lock"))], Some(&session)).await {
            Err(StoreError::LockLost) => Ok(()),
            result => result,
        }
    }

    fn locking(&self, holder: &Holder, session: &str) -> [Operation; 2] {
        [
            Operation::new("lock", &self.control_key("lock")).value(&encode(holder)).session(session),
            Operation::new("delete", &self.control_key("knock")),
        ]
    }
}
