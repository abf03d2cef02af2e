//! Verdicts: a condition on each pod, and annotations on the workload.

use k8s_openapi::api::core::v1::Event;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{
    GATE,
    ownership::{MANAGER, written_by},
    pod::{HELD, HELD_UNSEEN, Pod, REJECTED},
    stored::Stored,
    workload::{FAILED, PAUSED},
};
use crate::{
    model::{Explanation, Failure, InstanceId, Result, Verdict},
    platform::conflict::despite_conflicts,
};

impl Stored {
    pub async fn open_gate(&self, id: &InstanceId) -> Result<()> {
        self.set_condition(id, "True", "GateOpened", "sluicegate has approved this pod").await
    }

    pub async fn explain(&self, Explanation { id, why, is_blind }: &Explanation) -> Result<()> {
        self.set_condition(id, "False", if *is_blind { HELD_UNSEEN } else { HELD }, why).await
    }

    /// Ends a pause, including one made by `kubectl rollout pause`.
    pub async fn resume(&self) -> Result<()> {
        let mut patch = json!({"metadata": {"annotations": {PAUSED: null}}});
        if self.workload.is_paused() {
            patch["spec"] = json!({"paused": null});
        }
        self.patch(patch).await
    }

    /// Records the failure on the workload and on the failed pods. A failure without a cause is a person's rejection,
    /// and only that keeps a pod out for good.
    pub async fn fail(&self, failure: &Failure) -> Result<()> {
        let cause = &failure.cause;
        self.annotate(json!({FAILED: format!("{} {} {cause}", self.id(), self.current.hash)})).await?;
        let (reason, message) = if cause.is_empty() {
            (REJECTED, "a person has rejected this pod")
        } else {
            ("RolloutFailed", cause.as_str())
        };
        for id in &failure.instances {
            self.set_condition(id, "False", reason, message).await?;
        }
        Ok(())
    }

    /// Sets these annotations on the workload. A value of `null` removes an annotation.
    pub async fn annotate(&self, annotations: Value) -> Result<()> {
        self.patch(json!({"metadata": {"annotations": annotations}})).await
    }

    async fn patch(&self, mut patch: Value) -> Result<()> {
        let Stored { cluster, name, workload, .. } = self;
        // With the UID, the patch cannot reach a workload that was made anew under the same name.
        patch["metadata"]["uid"] = json!(workload.0.metadata.uid);
        let api = cluster.api(&name.namespace, &name.kind.resource());
        cluster.call(api.patch(&name.name, &written_by(MANAGER), &Patch::Merge(patch))).await.map(drop)
    }

    /// Sets the readiness gate's condition on a pod. The write is guarded by the pod's version, so that it neither
    /// reaches a later pod of that name nor closes an open gate.
    async fn set_condition(&self, id: &InstanceId, status: &str, reason: &str, message: &str) -> Result<()> {
        let (cluster, pods) = (&self.cluster, self.pods());
        despite_conflicts(|| async {
            let Some(raw) = cluster.find(pods.get(id.short())).await? else { return Ok(()) };
            let (version, pod) = (raw.metadata.resource_version.clone(), Pod::new(raw));
            let is_no_news = [HELD, HELD_UNSEEN].contains(&reason) && (pod.verdict.is_some() || pod.held_because.as_deref() == Some(message));
            if pod.id() != *id || pod.verdict == Some(Verdict::Healthy) || is_no_news {
                return Ok(());
            }
            let now = format!("{:.0}", jiff::Timestamp::now());
            let condition = json!({"type": GATE, "status": status, "reason": reason, "message": message, "lastTransitionTime": now});
            let patch = Patch::Strategic(
                json!({"metadata": {"resourceVersion": version}, "status": {"conditions": [condition]}}),
            );
            cluster.find(pods.patch_status(&pod.name, &PatchParams::default(), &patch)).await?;
            self.post_event(&pod, if status == "True" { "Normal" } else { "Warning" }, reason, message).await;
            Ok(())
        }).await
    }

    /// Posts an event about the pod, because `kubectl describe` shows an event's reason but not a condition's. The
    /// event is only a convenience, so errors are ignored.
    pub async fn post_event(&self, pod: &Pod, kind: &str, reason: &str, message: &str) {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let event = json!({
            "metadata": {"generateName": "sluicegate-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": "sluicegate"},
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        if let Ok(event) = serde_json::from_value::<Event>(event) {
            let events: Api<Event> = Api::namespaced(self.cluster.client.clone(), &pod.namespace);
            let _ = self.cluster.call(events.create(&PostParams::default(), &event)).await;
        }
    }
}
