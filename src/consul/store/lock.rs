//! Taking a target's lock.
//!
//! Consul keeps a dead holder's lock for up to 20 s, and does not say when it was last renewed. So whoever
//! finds the lock taken knocks, by writing a key. A live holder answers at once, by writing its lock again.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{Lease, StoreError, TargetKeys, control_watch::changes, decode, encode};
use crate::{
    consul::{Committed, Operation, Pair},
    model::{Claim, Holder, Overrides},
};

/// A holder that has not answered by then is probably dead.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// A session that outlasts this is being renewed, so its holder is alive even if it does not answer.
const LONGEST_EXPIRY: Duration = Duration::from_secs(35);

/// The keys that a holder watches.
#[derive(Clone, Debug)]
pub struct Control {
    pub lock: Option<Lock>,
    /// The index of a knock that awaits its answer.
    pub knock: Option<u64>,
    pub overrides: Result<Overrides, StoreError>,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub holder: Holder,
    pub session: String,
    index: u64,
    /// A lock in a format that we do not know is respected, and never overwritten.
    is_known: bool,
}

impl TargetKeys {
    pub async fn control(&self) -> Result<Control, StoreError> {
        Ok(self.control_from(&self.store.consul.pairs(&self.control_key("")).await?))
    }

    pub fn watch_control(&self) -> BoxStream<'static, Result<Control, StoreError>> {
        let keys = self.clone();
        if let Some(control_watch) = &self.store.control_watch {
            // The shared watch can be older than our own last write, so it only tells us when to look.
            let look = move |change: Result<(), StoreError>| {
                let keys = keys.clone();
                async move {
                    change?;
                    Box::pin(keys.control()).await
                }
            };
            return changes(control_watch, self.name.clone()).then(look).boxed();
        }
        let watch = self.store.consul.watch_pairs(&self.control_key(""));
        watch.map(move |reply| Ok(keys.control_from(&reply?))).boxed()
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
            })
        });
        let overrides = find("overrides").map_or_else(|| Ok(Overrides::default()), decode);
        Control { lock, knock: find("knock").map(|pair| pair.modify_index), overrides }
    }

    /// The lease, with the holder that was displaced for it; or the holder that keeps it. `waiting` is called
    /// once, if this is going to take a while.
    pub async fn lock(
        &self,
        us: &Holder,
        claim: Claim,
        waiting: impl Fn(&Holder),
    ) -> Result<Result<(Lease, Option<Holder>), Holder>, StoreError> {
        if let Some(stray) =
            self.store.consul.pair(&self.control_key("lock")).await?.filter(|p| p.session.is_none())
        {
            decode::<Holder>(&stray)?;
        }
        let (start, mut watch) = (Instant::now(), self.watch_control());
        let (mut found, mut knocked_at, mut has_said): (Option<Lock>, Option<u64>, bool) =
            (None, None, false);
        loop {
            let displaces = |lock: &&Lock| match claim {
                Claim::TakeOver => lock.is_known,
                Claim::Submit(index) => lock.is_known && lock.holder.submits_over != Some(index),
                Claim::IfFree | Claim::OutwaitDead => false,
            };
            match &found {
                Some(lock) if !displaces(&lock) => {
                    let has_answered = knocked_at.is_some_and(|index| lock.index > index);
                    if claim == Claim::IfFree || has_answered || start.elapsed() > LONGEST_EXPIRY {
                        return Ok(Err(lock.holder.clone()));
                    }
                    if knocked_at.replace(lock.index).is_none() {
                        let knock = encode(&json!({"who": us.who, "at": Timestamp::now()}));
                        self.write(
                            vec![Operation::new("set", &self.control_key("knock")).value(&knock)],
                            None,
                        )
                        .await?;
                    } else if start.elapsed() > ANSWER_TIME && !std::mem::replace(&mut has_said, true) {
                        waiting(&lock.holder);
                    }
                }
                _ => match self.try_lock(us, found.as_ref()).await? {
                    Ok(session) => {
                        return Ok(Ok((Lease::keep(self, us, session), found.map(|lock| lock.holder))));
                    }
                    Err(_) if start.elapsed() > LONGEST_EXPIRY => return Err(StoreError::LockLost),
                    Err(_) => {}
                },
            }
            // An error in the watch is ridden out: the writes above report one that lasts.
            if let Ok(Some(Ok(control))) = timeout(ANSWER_TIME, watch.next()).await {
                found = control.lock;
            }
        }
    }

    /// For a process whose session goes on. Does nothing unless that session holds the lock.
    pub async fn unlock(&self) -> Result<(), StoreError> {
        let Some(session) = self.store.session.known().await else { return Ok(()) };
        match self.write(vec![Operation::new("delete", &self.control_key("lock"))], Some(&session)).await {
            Err(StoreError::LockLost) => Ok(()),
            result => result,
        }
    }

    /// Takes the lock if it is free, ours or still `displaced`, and clears any knock. Returns the session.
    pub(super) async fn try_lock(
        &self,
        us: &Holder,
        displaced: Option<&Lock>,
    ) -> Result<Result<String, String>, StoreError> {
        let (key, session) = (self.control_key("lock"), self.store.session.id().await?);
        let mut steps =
            Vec::from_iter(displaced.map(|lock| Operation::new("delete-cas", &key).index(lock.index)));
        steps.push(Operation::new("lock", &key).value(&encode(us)).session(&session));
        steps.push(Operation::new("delete", &self.control_key("knock")));
        let committed: Committed = self.store.consul.transact(steps).await?;
        if committed.as_ref().is_err_and(|words| words.contains("invalid session")) {
            self.store.session.forget(&session).await;
        }
        Ok(committed.map(|()| session))
    }
}
