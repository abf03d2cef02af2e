//! A workload with its revisions, once its controller has seen it.

use std::time::Duration;

use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{
    Kubernetes,
    kind::{Kind, Name},
    pod,
    workload::{REVISION, Workload},
};
use crate::{
    http::Backoff,
    model::{Error, Result, Settings},
    platform::tags,
};

const CONTROLLER_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Revision {
    pub number: u64,
    pub hash: String,
    pub template: Value,
}

/// A workload as it was read, once its controller had seen it.
#[derive(Clone)]
pub struct Stored {
    pub cluster: Kubernetes,
    pub name: Name,
    pub workload: Workload,
    pub current: Revision,
    /// Oldest first.
    pub earlier: Vec<Revision>,
}

impl Stored {
    /// The rollout's ID. Lowering a partition starts another rollout of the same revision.
    pub fn id(&self) -> String {
        let identity = format!(
            "{} {} {}",
            self.workload.0.uid().unwrap_or_default(),
            self.current.number,
            self.workload.partition()
        );
        hex::encode(&Sha256::digest(identity)[..16])
    }

    pub fn services(&self) -> Vec<String> {
        pod::services(&self.workload.pod_annotations(), &self.name.name)
    }
}

impl Kubernetes {
    pub(super) async fn workload(&self, name: &Name) -> Result<Option<Workload>> {
        Ok(self.find(self.api(&name.namespace, &name.kind.resource()).get(&name.name)).await?.map(Workload))
    }

    /// Waits for the controller, since right after `kubectl apply` the current revision does not exist yet.
    pub(super) async fn stored(&self, name: &Name) -> Result<Stored> {
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let workload = self.workload(name).await?.ok_or_else(|| {
                Error::usage(format!(
                    "there is no {} \"{}\" in namespace \"{}\"",
                    name.kind.word(),
                    name.name,
                    name.namespace
                ))
                .hint("check the target and --context")
            })?;
            if workload.0.data["status"]["observedGeneration"].as_i64() >= workload.0.metadata.generation {
                let mut earlier = self.revisions(name, &workload).await?;
                if let Some(current) = earlier.pop().filter(|last| is_current(last, name.kind, &workload)) {
                    // The workload is read again, since a change made meanwhile would make the last revision another
                    // template's.
                    if self.workload(name).await?.is_some_and(|now| workload.is_same_rollout(&now)) {
                        return Ok(Stored {
                            cluster: self.clone(),
                            name: name.clone(),
                            workload,
                            current,
                            earlier,
                        });
                    }
                }
            }
            if start.elapsed()
                > if workload.is_recreated() {
                    workload.timing().progress_deadline
                } else {
                    CONTROLLER_PATIENCE
                }
            {
                return Err(Error::unavailable(format!(
                    "the controller has made no revision of {}",
                    name.target()
                ))
                .hint("check that it is not paused, and that kube-controller-manager runs"));
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn revisions(&self, name: &Name, workload: &Workload) -> Result<Vec<Revision>> {
        let list = self
            .call(
                self.api(&name.namespace, &name.kind.revisions())
                    .list(&ListParams::default().labels(&workload.selector())),
            )
            .await?;
        let owned = list.into_iter().filter(|object| {
            object.owner_references().iter().any(|owner| Some(&owner.uid) == workload.0.metadata.uid.as_ref())
        });
        let mut revisions: Vec<Revision> = owned.filter_map(|object| revision(name.kind, object)).collect();
        revisions.sort_by_key(|revision| revision.number);
        Ok(revisions)
    }
}

fn is_current(last: &Revision, kind: Kind, workload: &Workload) -> bool {
    match kind {
        Kind::Deployment => {
            // Recreate makes the new revision only once every old pod has gone.
            let is_awaited =
                workload.is_recreated() && !workload.is_paused() && last.template != *workload.template();
            workload.note(REVISION) == last.number.to_string() && !is_awaited
        }
        Kind::StatefulSet => workload.0.data["status"]["updateRevision"] == last.hash,
        Kind::DaemonSet => true,
    }
}

fn revision(kind: Kind, object: DynamicObject) -> Option<Revision> {
    // A StatefulSet labels its pods with the revision's whole name.
    let hash = if kind == Kind::StatefulSet {
        object.name_any()
    } else {
        object.labels().get(kind.hash_label())?.clone()
    };
    let (number, mut template) = match kind {
        Kind::Deployment => {
            (object.annotations().get(REVISION)?.parse().ok()?, object.data["spec"]["template"].clone())
        }
        _ => (object.data["revision"].as_u64()?, object.data["data"]["spec"]["template"].clone()),
    };
    if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.remove(kind.hash_label());
    }
    Some(Revision { number, hash, template })
}

impl Workload {
    /// The settings in the annotations. The workload's own override its pod template's, and can be changed without a
    /// rollout.
    pub fn settings(&self) -> Settings {
        let (of_pods, own) = (self.pod_annotations(), self.0.annotations());
        let mut given = tags::settings(of_pods.iter().chain(own));
        // Only the pods' annotations name their services. Other names here are kept as a setting, which is then refused.
        let awaited = pod::services(&of_pods, &self.0.name_any());
        if let Some(misplaced) = own.get(tags::SERVICES).filter(|list| tags::names(list) != awaited) {
            given = given.with_tag(tags::SERVICES, misplaced);
        }
        // A held pod gets no traffic, so by default each pod is approved without waiting for the rest of its batch.
        given.over(Settings::one("advance", "instance"))
    }
}
