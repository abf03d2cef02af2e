//! Keeps one observation current: a watch on the platform, and one for each catalog read it calls for.

use std::collections::BTreeSet;

use futures::{StreamExt, future::join_all, stream::BoxStream};
use tokio_stream::StreamMap;

use crate::{
    consul::Consul,
    gate::{Blind, Entry, Observation, Policy, Query, Sight, Snapshot},
    http::Watch,
    platform::Rollout,
};

pub struct Watches<'a> {
    consul: &'a Consul,
    policy: Policy,
    platform: BoxStream<'static, Sight<Snapshot>>,
    catalog: StreamMap<Query, Watch<Vec<Entry>>>,
    pub seen: Observation,
}

impl<'a> Watches<'a> {
    pub fn start(rollout: &dyn Rollout, consul: &'a Consul, policy: &Policy) -> Self {
        Self {
            consul,
            policy: policy.clone(),
            platform: rollout.watch(),
            catalog: StreamMap::new(),
            seen: Observation::default(),
        }
    }

    /// Waits for news and takes it in. Safe to cancel.
    pub async fn next(&mut self) {
        tokio::select! {
            Some(sight) = self.platform.next() => {
                if let Ok(snapshot) = &sight {
                    self.follow(snapshot.queries(&self.policy).cloned().collect());
                }
                self.seen.platform = Some(sight);
            }
            Some((query, reply)) = self.catalog.next() => {
                self.seen.catalog.insert(query, reply.map_err(Blind::from));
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
                self.catalog.insert(query.clone(), self.consul.watch_entries(query));
            }
        }
    }
}

/// Reads the platform and the catalog from their leaders, side by side.
pub async fn read_fresh(rollout: &dyn Rollout, consul: &Consul, queries: Vec<Query>) -> Observation {
    let entries = join_all(queries.iter().map(|query| consul.entries(query)));
    let (platform, entries) = tokio::join!(rollout.read(), entries);
    let entries = entries.into_iter().map(|reply| reply.map_err(Blind::from));
    Observation {
        platform: Some(platform),
        catalog: queries.into_iter().zip(entries).collect(),
        standby: None,
    }
}

/// One look at the platform, and at the entries that its instances call for.
pub async fn look(rollout: &dyn Rollout, consul: &Consul, policy: &Policy) -> Observation {
    let snapshot = match rollout.read().await {
        Ok(snapshot) => snapshot,
        blind => return Observation { platform: Some(blind), ..Observation::default() },
    };
    let queries: BTreeSet<Query> = snapshot.queries(policy).cloned().collect();
    let entries = join_all(queries.iter().map(|query| consul.entries(query))).await;
    let entries = entries.into_iter().map(|reply| reply.map_err(Blind::from));
    Observation {
        platform: Some(Ok(snapshot)),
        catalog: queries.into_iter().zip(entries).collect(),
        standby: None,
    }
}
