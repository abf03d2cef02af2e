//! Reads and follows a target's instances, and the catalog entries that they call for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{
    StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};
use tokio::{sync::OnceCell, time::sleep};
use tokio_stream::StreamMap;

use crate::{
    consul::{Consul, Interest},
    http::{Backoff, HttpError},
    lifecycle::Input,
    model::{Awaited, Blind, Entries, Entry, Instances, Observation, Observed, Policy, Query, Snapshot},
    platform::{Rollout, Target},
};

/// A chosen set of a target's instances, ready to be read or watched. Finding them can take reads, which are made only
/// once.
pub struct Attachment {
    target: Arc<dyn Target>,
    instances: Instances,
    rollout: OnceCell<Arc<dyn Rollout>>,
}

/// The watch of a target's instances, and a watch for each catalog query that they need.
#[derive(Default)]
pub struct Watches {
    platform: Option<BoxStream<'static, Observed<Snapshot>>>,
    catalog: StreamMap<Query, BoxStream<'static, Observed<Entries>>>,
    awaited: Arc<Mutex<(Awaited, HashMap<Query, Interest>)>>,
}

impl Attachment {
    pub fn new(target: Arc<dyn Target>, instances: Instances) -> Arc<Self> {
        Arc::new(Self { target, instances, rollout: OnceCell::new() })
    }

    pub async fn read(&self) -> Observed<Snapshot> {
        self.rollout().await?.read().await
    }

    async fn rollout(&self) -> Observed<Arc<dyn Rollout>> {
        let found = self.rollout.get_or_try_init(|| self.target.observe(self.instances)).await;
        found.cloned().map_err(|error| Blind(error.message))
    }

    /// Watches the instances. It first tries to find them until that succeeds, and yields each failure as an item.
    fn watch(self: Arc<Self>) -> BoxStream<'static, Observed<Snapshot>> {
        let attempts = stream::unfold((self, None::<Backoff>), |(attachment, mut backoff)| async move {
            if let Some(backoff) = &mut backoff {
                sleep(backoff.next_delay()).await;
            }
            let attempt = match attachment.rollout().await {
                Ok(rollout) => rollout.watch(),
                Err(blind) => stream::iter([Err(blind)]).boxed(),
            };
            Some((attempt, (attachment, Some(backoff.unwrap_or_default()))))
        });
        attempts.flatten().boxed()
    }
}

impl Watches {
    pub fn start(attachment: Option<Arc<Attachment>>) -> Self {
        Self { platform: attachment.map(Attachment::watch), ..Self::default() }
    }

    /// Replaces all watches with new ones, and keeps what was set by `set_awaited`.
    pub fn start_again(&mut self, attachment: Option<Arc<Attachment>>) {
        let awaited = lock(&self.awaited).0;
        *self = Self::start(attachment);
        self.set_awaited(awaited);
    }

    pub fn set_awaited(&self, awaited: Awaited) {
        let (known, interests) = &mut *lock(&self.awaited);
        *known = awaited;
        interests.values().for_each(|interest| interest.set(awaited));
    }

    /// The next observation from any of the watches. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Input {
        let Some(platform) = &mut self.platform else { return std::future::pending().await };
        tokio::select! {
            biased;
            Some(seen) = platform.next() => Input::Platform(seen),
            Some((query, seen)) = self.catalog.next() => Input::Catalog(query, seen),
            else => std::future::pending().await,
        }
    }

    pub fn follow(&mut self, consul: &Consul, wanted: &BTreeSet<Query>) {
        let unwanted: Vec<Query> =
            self.catalog.keys().filter(|query| !wanted.contains(query)).cloned().collect();
        unwanted.iter().for_each(|query| drop(self.catalog.remove(query)));
        lock(&self.awaited).1.retain(|query, _| wanted.contains(query));
        for query in wanted {
            if !self.catalog.contains_key(query) {
                let (shared, key) = (self.awaited.clone(), query.clone());
                let keep = move |interest: Interest| {
                    let (awaited, interests) = &mut *lock(&shared);
                    interest.set(*awaited);
                    interests.insert(key, interest);
                };
                let watch = consul.watch_entries(query, keep).map(observed);
                self.catalog.insert(query.clone(), watch.boxed());
            }
        }
    }
}

/// One look at the instances, and at the entries that the policy calls for.
pub async fn read_once(attachment: &Attachment, consul: &Consul, policy: Option<&Policy>) -> Observation {
    let platform = attachment.read().await;
    let queries = platform.iter().zip(policy).flat_map(|(snapshot, policy)| snapshot.queries(policy));
    let queries: BTreeSet<Query> = queries.cloned().collect();
    Observation {
        catalog: read_queries(consul, Vec::from_iter(queries)).await,
        platform: Some(platform),
        standby: None,
    }
}

/// Reads the entries of all the queries concurrently, from Consul's leader.
pub async fn read_queries(consul: &Consul, queries: Vec<Query>) -> BTreeMap<Query, Observed<Entries>> {
    let entries = join_all(queries.iter().map(|query| consul.entries(query))).await;
    queries.into_iter().zip(entries.into_iter().map(observed)).collect()
}

fn observed(reply: Result<Vec<Entry>, HttpError>) -> Observed<Entries> {
    Ok(reply?.into())
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
