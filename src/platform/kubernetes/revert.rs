//! Going back to an earlier template.

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;

use super::stored::Stored;
use crate::{
    model::{Error, ErrorKind, Result, Run, Verdict},
    platform::conflict::despite_conflicts,
};

impl Stored {
    pub async fn revert(&self, to: u64) -> Result<()> {
        let Stored { cluster, name, workload, earlier, .. } = self;
        let revision = earlier.iter().find(|revision| revision.number == to);
        let revision = revision.ok_or_else(|| Error::conflict(format!("revision {to} is gone")))?;
        let (api, mut template) =
            (cluster.api(&name.namespace, &name.kind.resource()), revision.template.clone());
        template["$patch"] = json!("replace");
        despite_conflicts(|| async {
            let now = cluster.workload(name).await?.filter(|now| workload.is_same_rollout(now));
            let now = now.ok_or_else(|| {
                Error::conflict("someone else has changed the workload, so it was left alone")
            })?;
            let patch = Patch::Strategic(
                json!({"metadata": {"resourceVersion": now.0.metadata.resource_version}, "spec": {"template": template}}),
            );
            cluster.call(api.patch(&name.name, &PatchParams::default(), &patch)).await.map(drop)
}).await
    }

    /// A StatefulSet waits for good on a pod that is not ready, even once its template has been restored.
    /// Until the controller has seen that template, it would make a deleted pod again as it was.
    pub async fn delete_held_pods(&self) -> Result<()> {
        let pods = self.list_pods().await?;
        for pod in pods.iter().filter(|pod| {
            pod.hash == self.workload.failure().1
                && pod.hash != self.current.hash
                && (pod.verdict != Some(Verdict::Healthy) || pod.run != Run::Running)
        }) {
            let only_this = DeleteParams::default()
                .preconditions(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
            match self.cluster.find(self.pods().delete(&pod.name, &only_this)).await {
                Err(error) if error.kind != ErrorKind::Conflict => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
