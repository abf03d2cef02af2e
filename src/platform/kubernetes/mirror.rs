//! A watched list as an endless stream of its whole state. An error is an item like any other.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Config, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::Kubernetes;
use crate::{
    http::Backoff,
    model::{Blind, Observed},
};

/// How long one watch request lasts. This bounds how long a dead connection can be mistaken for a quiet one.
const WATCH_SECONDS: u32 = 20;

/// What is kept of each object in the list, by the object's UID.
pub type Mirrored<T> = Arc<BTreeMap<String, T>>;

struct Mirror<K, T> {
    cluster: Kubernetes,
    api: Api<K>,
    config: Config,
    keep: fn(K) -> Option<T>,
    events: Option<BoxStream<'static, watcher::Result<Event<K>>>>,
    items: Mirrored<T>,
    backoff: Backoff,
    has_failed: bool,
}

impl Kubernetes {
    /// Watches a list, and yields its whole state after each change. `keep` chooses what to remember of each object,
    /// and a change to anything else yields nothing.
    pub(super) fn mirror<K, T>(
        &self,
        api: Api<K>,
        config: Config,
        keep: fn(K) -> Option<T>,
    ) -> BoxStream<'static, Observed<Mirrored<T>>>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
        T: Clone + PartialEq + Send + Sync + 'static,
    {
        let config = config.timeout(WATCH_SECONDS);
        let mirror = Mirror {
            cluster: self.clone(),
            api,
            config,
            keep,
            events: None,
            items: Arc::default(),
            backoff: Backoff::default(),
            has_failed: false,
        };
        stream::unfold(mirror, |mut mirror| async { Some((mirror.next().await, mirror)) }).boxed()
    }
}

impl<K, T> Mirror<K, T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + PartialEq,
{
    async fn next(&mut self) -> Observed<Mirrored<T>> {
        if std::mem::take(&mut self.has_failed) {
            sleep(self.backoff.next_delay()).await;
        }
        loop {
            let events =
                self.events.get_or_insert_with(|| watcher(self.api.clone(), self.config.clone()).boxed());
            let is_news = match events.next().await {
                Some(Ok(Event::Init)) => {
                    self.items = Arc::default();
                    false
                }
                Some(Ok(Event::InitApply(object))) => {
                    self.put(object);
                    false
                }
                Some(Ok(Event::InitDone)) => true,
                Some(Ok(Event::Apply(object))) => {
                    self.backoff.reset();
                    self.put(object)
                }
                Some(Ok(Event::Delete(object))) => {
                    Arc::make_mut(&mut self.items).remove(&object.uid().unwrap_or_default()).is_some()
                }
                // The watcher is replaced. It would recover by itself, but without saying when it is up to date again.
                failure => {
                    (self.events, self.has_failed) = (None, true);
                    return Err(Blind(match failure.and_then(Result::err) {
                        Some(
                            watcher::Error::InitialListFailed(error)
                            | watcher::Error::WatchStartFailed(error)
                            | watcher::Error::WatchFailed(error),
                        ) => self.cluster.explain(&error).message,
                        _ => self.cluster.unreachable("its watch has ended").message,
                    }));
                }
            };
            if is_news {
                return Ok(self.items.clone());
            }
        }
    }

    fn put(&mut self, object: K) -> bool {
        let (uid, kept) = (object.uid().unwrap_or_default(), (self.keep)(object));
        if self.items.get(&uid) == kept.as_ref() {
            return false;
        }
        let items = Arc::make_mut(&mut self.items);
        match kept {
            Some(kept) => items.insert(uid, kept),
            None => items.remove(&uid),
        };
        true
    }
}
