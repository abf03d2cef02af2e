//! Keeps one observation current: a watch on the platform, and one for each catalog read it calls for.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, future::join_all, stream::BoxStream};
use tokio_stream::StreamMap;

use super::catalog::Catalog;
use crate::{
    model::{Entry, Observation, Observed, Policy, Query, Snapshot},
    platform::Rollout,
};

pub struct Watches<'a> {
    source: &'a dyn Catalog,
    policy: Policy,
    platform: BoxStream<'static, Observed<Snapshot>>,
    catalog: StreamMap<Query, BoxStream<'static, Observed<Vec<Entry>>>>,
    pub seen: Observation,
}

impl<'a> Watches<'a> {
    pub fn start(rollout: &dyn Rollout, source: &'a dyn Catalog, policy: &Policy) -> Self {
        Self {
            source,
            policy: policy.clone(),
            platform: rollout.watch(),
            catalog: StreamMap::new(),
            seen: Observation::default(),
        }
    }

    /// Waits for news and takes it in. Safe to cancel.
    pub async fn next(&mut self) {
        tokio::select! {
            biased;
            Some(sight) = self.platform.next() => {
                if let Ok(snapshot) = &sight {
                    self.follow(snapshot.queries(&self.policy).cloned().collect());
                }
                self.seen.platform = Some(sight);
            }
            Some((query, reply)) = self.catalog.next() => {
                self.seen.catalog.insert(query, reply);
            }
            else => std::future::pending().await,
        }
    }

    pub fn queries(&self) -> Vec<Query> {
        self.catalog.keys().cloned().collect()
    }

    fn follow(&mut self, wanted: BTreeSet<Query>) {
        for query in self.queries().into_iter().filter(|query| !wanted.contains(query)) {
            self.catalog.remove(&query);
            self.seen.catalog.remove(&query);
        }
        for query in &wanted {
            if !self.catalog.contains_key(query) {
                self.catalog.insert(query.clone(), self.source.watch(query));
            }
        }
    }
}

/// Reads the platform and the catalog from their leaders, side by side.
pub async fn read_fresh(rollout: &dyn Rollout, source: &dyn Catalog, queries: Vec<Query>) -> Observation {
    let (platform, catalog) = tokio::join!(rollout.read(), read_all(source, queries));
    Observation { platform: Some(platform), catalog, standby: None }
}

/// One look at the platform, and at the entries that its instances call for.
pub async fn look(rollout: &dyn Rollout, source: &dyn Catalog, policy: &Policy) -> Observation {
    let platform = rollout.read().await;
    let queries: BTreeSet<Query> =
        platform.iter().flat_map(|snapshot| snapshot.queries(policy)).cloned().collect();
    Observation {
        catalog: read_all(source, Vec::from_iter(queries)).await,
        platform: Some(platform),
        standby: None,
    }
}

async fn read_all(source: &dyn Catalog, queries: Vec<Query>) -> BTreeMap<Query, Observed<Vec<Entry>>> {
    let entries = join_all(queries.iter().map(|query| source.read(query))).await;
    queries.into_iter().zip(entries).collect()
}
