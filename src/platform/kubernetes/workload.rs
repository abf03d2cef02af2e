//! A workload and its revisions. Both stay raw JSON, so that a template that is written back loses nothing.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
    core::Selector,
};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{
    GATE, Kubernetes,
    kind::{Kind, Name},
    pod,
};
use crate::{
    error::{Error, Result},
    gate::Timing,
    http::Backoff,
    platform::tags,
};

/// Kubernetes keeps no verdict on a rollout, so these annotations of the workload do. The first three hold a
/// rollout's ID. `FAILED` adds its revision's hash and the cause, and `STABLE` holds a hash.
pub const PAUSED: &str = "status.sluicegate/paused";
pub const FINISHED: &str = "status.sluicegate/finished";
pub const FAILED: &str = "status.sluicegate/failed";
pub const STABLE: &str = "status.sluicegate/stable";
const REVISION: &str = "deployment.kubernetes.io/revision";
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Workload(pub DynamicObject);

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

impl Workload {
    pub fn spec(&self) -> &Value {
        &self.0.data["spec"]
    }

    pub fn template(&self) -> &Value {
        &self.spec()["template"]
    }

    pub fn note(&self, key: &str) -> &str {
        self.0.annotations().get(key).map_or("", String::as_str)
    }

    /// The rollout that failed last: its ID, its revision's hash and the cause.
    pub fn failure(&self) -> (&str, &str, &str) {
        let mut parts = self.note(FAILED).splitn(3, ' ');
        let mut next = || parts.next().unwrap_or_default();
        (next(), next(), next())
    }

    pub fn pod_annotations(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.template()["metadata"]["annotations"].clone()).unwrap_or_default()
    }

    pub fn selector(&self) -> String {
        let selector: LabelSelector =
            serde_json::from_value(self.spec()["selector"].clone()).unwrap_or_default();
        Selector::try_from(selector).map(|selector| selector.to_string()).unwrap_or_default()
    }

    fn strategy(&self) -> &Value {
        Some(&self.spec()["strategy"])
            .filter(|strategy| !strategy.is_null())
            .unwrap_or(&self.spec()["updateStrategy"])
    }

    /// The strategy's name, if a pod's readiness plays no part in it.
    pub fn unheld_strategy(&self) -> Option<&str> {
        self.strategy()["type"].as_str().filter(|kind| *kind != "RollingUpdate")
    }

    pub fn is_recreated(&self) -> bool {
        self.unheld_strategy() == Some("Recreate")
    }

    /// A StatefulSet's pods below this ordinal stay as they are.
    pub fn partition(&self) -> u32 {
        let first = self.spec()["ordinals"]["start"].as_u64().unwrap_or(0);
        self.strategy()["rollingUpdate"]["partition"]
            .as_u64()
            .filter(|count| *count > 0)
            .map_or(0, |count| (first + count) as u32)
    }

    /// How many pods a rollout is to update.
    pub fn desired(&self) -> usize {
        self.all()
            .saturating_sub(self.strategy()["rollingUpdate"]["partition"].as_u64().unwrap_or(0) as usize)
    }

    /// How many new pods can wait for a verdict at once.
    pub fn window(&self) -> usize {
        (self.allowance("maxSurge", true) + self.allowance("maxUnavailable", false)).max(1)
    }

    /// The controller removes no ready pod until more than this many are ready.
    pub fn least_ready(&self, kind: Kind) -> usize {
        let unavailable = self.allowance("maxUnavailable", kind == Kind::DaemonSet);
        // Without a surge, it must be able to take one down.
        self.all().saturating_sub(if self.allowance("maxSurge", true) == 0 {
            unavailable.max(1)
        } else {
            unavailable
        })
    }

    fn all(&self) -> usize {
        self.spec()["replicas"]
            .as_u64()
            .or(self.0.data["status"]["desiredNumberScheduled"].as_u64())
            .unwrap_or(0) as usize
    }

    fn allowance(&self, field: &str, rounds_up: bool) -> usize {
        let value = &self.strategy()["rollingUpdate"][field];
        let share = value
            .as_str()
            .and_then(|text| text.strip_suffix('%')?.parse::<usize>().ok())
            .map(|percent| percent * self.all());
        let share = share.map(|share| if rounds_up { share.div_ceil(100) } else { share / 100 });
        value.as_u64().map(|count| count as usize).or(share).unwrap_or(0)
    }

    pub fn timing(&self) -> Timing {
        let usual = Timing::default();
        Timing {
            progress_deadline: self.spec()["progressDeadlineSeconds"]
                .as_u64()
                .map_or(usual.progress_deadline, Duration::from_secs),
            ..usual
        }
    }

    /// Why the controller cannot create pods, as when a quota is used up.
    pub fn replica_failure(&self) -> Option<String> {
        let mut conditions = self.0.data["status"]["conditions"].as_array()?.iter();
        let failure = conditions
            .find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True")?;
        failure["message"].as_str().map(String::from)
    }

    /// Whether a rollout of `self` is still the one under way in `now`.
    pub fn is_same_rollout(&self, now: &Self) -> bool {
        (self.0.uid(), self.template(), self.note(REVISION), self.partition())
            == (now.0.uid(), now.template(), now.note(REVISION), now.partition())
    }
}

pub fn has_gate(template: &Value) -> bool {
    template["spec"]["readinessGates"]
        .as_array()
        .is_some_and(|gates| gates.iter().any(|gate| gate["conditionType"] == GATE))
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

    /// The workload's own annotations beat its template's, and can be changed without a rollout.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let mut settings =
            tags::settings(self.workload.pod_annotations().iter().chain(self.workload.0.annotations()));
        // A held pod gets no traffic, so it does not wait for its neighbours.
        settings.entry("advance".into()).or_insert_with(|| "instance".into());
        settings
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
                    // A revision that was made since would be the last, and not this template's.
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
            let is_awaited = workload.is_recreated()
                && workload.spec()["paused"] != true
                && last.template != *workload.template();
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
