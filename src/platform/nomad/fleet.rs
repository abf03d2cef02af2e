//! Implements `Platform`: the watches and reads that cover every job in a Nomad region.

use std::{future::ready, sync::Arc};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::sleep;

use super::{Nomad, wire::Deployment};
use crate::{
    http::Backoff,
    model::{Blind, Error, Host, Inventory, JobFacts, Key, Observed, Result, Want},
    platform::{Candidate, Locator, Platform},
};

/// A filter for active deployments. It only spares the server some work, since the reply is filtered again here.
const ACTIVE: &str = r#"Status != "successful" and Status != "failed" and Status != "cancelled""#;

#[async_trait]
impl Platform for Nomad {
    fn name(&self) -> &'static str {
        "nomad"
    }

    fn watch(&self) -> BoxStream<'static, Observed<Vec<Candidate>>> {
        // The stream yields an error for each failure to learn the region. Once the region is known, it yields the
        // watch on the deployments, which never ends.
        let attempts =
            stream::unfold((self.in_namespace("*"), Backoff::default()), |(nomad, mut backoff)| async {
                let attempt = match nomad.region_name().await {
                    Ok(region) => nomad.watch_deployments(region),
                    Err(error) => {
                        let pause = stream::once(sleep(backoff.next_delay())).filter_map(|()| ready(None));
                        stream::once(ready(Err(Blind(error.message)))).chain(pause).boxed()
                    }
                };
                Some((attempt, (nomad, backoff)))
            });
        attempts.flatten().boxed()
    }

    fn watch_wants(&self) -> BoxStream<'static, Vec<(Key, Want)>> {
        self.follow_wants()
    }

    async fn locate(&self, [_, region, namespace, id]: &Key) -> Result<Arc<dyn Locator>> {
        if self.region_name().await? != *region {
            return Err(Error::conflict(format!(
                "\"{id}\" is in region \"{region}\", which is not this one"
            )));
        }
        Ok(self.in_namespace(namespace).job(id))
    }

    async fn inventory(&self) -> Result<Inventory> {
        self.in_namespace("*").take_inventory().await
    }

    async fn stopped(&self) -> Result<Vec<(Key, Timestamp)>> {
        self.in_namespace("*").stopped_jobs().await
    }

    async fn facts(&self, is_chosen: &(dyn for<'a> Fn(&'a Key) -> bool + Sync)) -> Result<Vec<JobFacts>> {
        self.in_namespace("*").facts_of_all(is_chosen).await
    }

    async fn remove_host(&self, host: &Host) -> Result<()> {
        match self.http.send(self.put(&["node", &host.id, "purge"], Value::Null)).await {
            Err(error) if error.is_denied() => {
                Err(Error::unavailable("the Nomad token may not remove nodes")
                    .hint("add to its policy: node { policy = \"write\" }"))
            }
            result => Ok(result.map(drop)?),
        }
    }
}

impl Nomad {
    fn watch_deployments(&self, region: String) -> BoxStream<'static, Observed<Vec<Candidate>>> {
        let candidate = move |deployment: Deployment| Candidate {
            withholds_instances: false,
            key: ["nomad".into(), region.clone(), deployment.namespace, deployment.job_id],
            rollout: deployment.id.clone(),
            token: deployment.id,
        };
        let watch = self
            .http
            .watch::<Vec<Deployment>>(self.get(&["deployments"]).with("filter", Some(ACTIVE)).bulky());
        let candidates = watch.map(move |reply| {
            let mut deployments = reply?;
            // Oldest first, so that a job's newest deployment comes last and overrides its others.
            deployments.sort_by_key(|deployment| deployment.create_index);
            Ok(deployments.into_iter().filter(Deployment::is_active).map(&candidate).collect())
        });
        candidates.boxed()
    }
}
