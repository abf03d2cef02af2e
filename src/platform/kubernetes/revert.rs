//! Going back to an earlier template.

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;

use super::{
    kind::Kind,
    observer::{Mode, Observer},
    rollout::Pods,
    stored::{Revision, Stored},
    workload::{STABLE, has_gate},
};
use crate::{
    model::{Error, ErrorKind, Result, Run, Verdict},
    platform::{Revert, conflict::despite_conflicts},
};

impl Observer {
    /// To the last revision that we saw rolled out, or failing that the one before this.
    pub async fn revert(&self) -> Result<Revert> {
        let Stored { cluster, name, workload, current, earlier } = &self.stored;
        let stable = workload.note(STABLE);
        if stable == current.hash {
            return Ok(Revert::Impossible("the last stable revision has the same template".into()));
        }
        let Some(revision) = earlier.iter().find(|revision| revision.hash == stable).or(earlier.last())
        else {
            return Ok(Revert::Impossible("there is no earlier revision".into()));
        };
        self.restore(revision).await?;
        // Until the controller has seen the template, it would make a deleted pod again as it was.
        let reverted = cluster.stored(name).await;
        if name.kind == Kind::StatefulSet {
            self.delete_held_pods().await?;
        }
        let reverted = reverted?;
        let rollout = has_gate(&revision.template).then(|| Pods::boxed(&reverted, Mode::Rollout));
        Ok(Revert::Begun { to_version: revision.number, rollout })
    }

    async fn restore(&self, revision: &Revision) -> Result<()> {
        let Stored { cluster, name, workload, .. } = &self.stored;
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
    async fn delete_held_pods(&self) -> Result<()> {
        let pods = self.list_pods().await?;
        for pod in pods.iter().filter(|pod| {
            pod.hash == self.stored.current.hash
                && (pod.verdict != Some(Verdict::Healthy) || pod.run != Run::Running)
        }) {
            let only_this = DeleteParams::default()
                .preconditions(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
            match self.stored.cluster.find(self.pods().delete(&pod.name, &only_this)).await {
                Err(error) if error.kind != ErrorKind::Conflict => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
