//! Proves the right to stop allocations, without which a deployment that we had paused could not go on.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use tokio::time::timeout;

use super::{Nomad, wire::Allocation};
use crate::model::{Key, Result};

/// Nomad refuses a task with this name, so a request to restart it changes nothing.
const NO_TASK: &str = "sluicegate/probe";
/// A server refuses a token at once. Anything slower is the wait for the allocation's node.
const PATIENCE: Duration = Duration::from_secs(1);

impl Nomad {
    /// Nomad checks the right only for an allocation that exists.
    pub(super) async fn prove_may_stop(&self, allocation: &str) -> Result<()> {
        let request =
            self.put(&["client", "allocation", allocation, "restart"], json!({"TaskName": NO_TASK}));
        match timeout(PATIENCE, self.http.send(request.tentative())).await {
            Ok(Err(error)) if error.is_denied() => Err(self.lacks(error, "alloc-lifecycle")),
            _ => Ok(()),
        }
    }

    /// For each namespace of this connection in which a chosen job has an allocation. `None` if no such allocation
    /// can be found.
    pub async fn prove_may_pace(&self, is_chosen: impl Fn(&Key) -> bool) -> Option<Result<()>> {
        let request = self.get(&["allocations"]).with("task_states", Some(false));
        let (listed, region) =
            (self.http.read::<Vec<Allocation>>(request).await.ok()?, self.region_name().await.ok()?);
        let key = |it: &Allocation| ["nomad".into(), region.clone(), it.namespace.clone(), it.job_id.clone()];
        let chosen = listed.iter().filter(|allocation| is_chosen(&key(allocation)));
        let samples: BTreeMap<&String, &String> = chosen.map(|it| (&it.namespace, &it.id)).collect();
        let mut proof = None;
        for (namespace, allocation) in samples {
            proof = Some(
                proof.unwrap_or(Ok(())).and(self.in_namespace(namespace).prove_may_stop(allocation).await),
            );
        }
        proof
    }
}
