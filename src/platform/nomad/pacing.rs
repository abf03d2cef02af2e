//! Proves that the token may stop allocations. Without that right, sluicegate could not start the batches of a
//! deployment that it has paused.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use super::{Nomad, wire::Allocation};
use crate::model::{Key, Result};

/// No task can have this name, because Nomad refuses it. So a request to restart that task changes nothing.
const NO_TASK: &str = "sluicegate/probe";
/// How long to wait for a refusal. A server refuses a token at once, so a slower reply is waiting for the allocation's
/// node.
const PATIENCE: Duration = Duration::from_secs(1);

impl Nomad {
    /// Tests the token's right to stop `allocation`, which must exist for Nomad to check the right. `None` if Nomad
    /// gave no answer.
    pub(super) async fn prove_may_stop(&self, allocation: &str) -> Option<Result<()>> {
        let request =
            self.put(&["client", "allocation", allocation, "restart"], json!({"TaskName": NO_TASK}));
        match timeout(PATIENCE, self.http.send(request.tentative())).await.ok()? {
            Err(error) if error.is_denied() => Some(Err(self.lacks(error, "alloc-lifecycle"))),
            Err(error) if error.status().is_none() => None,
            _ => Some(Ok(())),
        }
    }

    /// Tests the right to stop allocations in each namespace of this connection in which a chosen job has an
    /// allocation. `None` if no test got an answer.
    pub async fn prove_may_pace(&self, is_chosen: impl Fn(&Key) -> bool) -> Option<Result<()>> {
        let request = self.get(&["allocations"]).with("task_states", Some(false));
        let (listed, region) =
            (self.http.read::<Vec<Allocation>>(request).await.ok()?, self.region_name().await.ok()?);
        let key = |it: &Allocation| ["nomad".into(), region.clone(), it.namespace.clone(), it.job_id.clone()];
        let chosen = listed.iter().filter(|allocation| is_chosen(&key(allocation)));
        let samples: BTreeMap<&String, &String> = chosen.map(|it| (&it.namespace, &it.id)).collect();
        let prove = async |(namespace, allocation): (&String, &String)| {
            self.in_namespace(namespace).prove_may_stop(allocation).await
        };
        join_all(samples.into_iter().map(prove)).await.into_iter().flatten().reduce(Result::and)
    }
}
