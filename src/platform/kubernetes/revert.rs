//! Going back to an earlier template.

use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::json;

use super::{
    ownership::{REVERTER, written_by},
    pod::Pod,
    stored::Stored,
};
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
            let guard = json!({"resourceVersion": now.0.metadata.resource_version});
            let patch = Patch::Strategic(json!({"metadata": guard, "spec": {"template": template}}));
            cluster.call(api.patch(&name.name, &written_by(REVERTER), &patch)).await.map(drop)
        })
        .await?;
        self.give_fields_back().await
    }

    /// Deletes the pods of an abandoned template that do not serve. A StatefulSet waits forever on a pod that is not
    /// ready, even once it has another template. The controller must have seen the new template first, or it would
    /// recreate each deleted pod as it was.
    pub async fn delete_held_pods(&self, goes_back: bool) -> Result<()> {
        let pods = self.list_pods().await?;
        // A pod of the last good template may be a replacement that is about to be let through.
        let spared = self.stable().filter(|_| !goes_back).map(|stable| &stable.hash);
        let is_in_the_way = |pod: &&Pod| {
            let serves = pod.run == Run::Running && (pod.verdict == Some(Verdict::Healthy) || !pod.has_gate);
            let is_spared = Some(&pod.hash) == spared && pod.hash != self.workload.failure().1;
            let is_to_go = pod.hash != self.current.hash && pod.ordinal() >= Some(self.workload.partition());
            is_to_go && pod.is_live() && !serves && !is_spared
        };
        for pod in pods.iter().filter(is_in_the_way) {
            let why = "sluicegate deletes this pod, because its template is abandoned and the rollout would wait for it";
            self.post_event(pod, "Warning", "Abandoned", why).await;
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
