//! A workload. It stays raw JSON, so that a template that is written back loses nothing.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{ResourceExt, api::DynamicObject, core::Selector};
use serde_json::Value;

use super::{GATE, kind::Kind};
use crate::model::Timing;

/// Kubernetes keeps no verdict on a rollout, so these annotations of the workload do. `PAUSED`, `FINISHED` and `FAILED`
/// hold a rollout's ID, and `FAILED` adds the revision's hash and the cause. `STABLE` holds the hash of the last
/// revision that was rolled out.
pub const PAUSED: &str = "status.sluicegate/paused";
pub const FINISHED: &str = "status.sluicegate/finished";
pub const FAILED: &str = "status.sluicegate/failed";
pub const STABLE: &str = "status.sluicegate/stable";
pub const REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Clone, Debug, PartialEq)]
pub struct Workload(pub DynamicObject);

impl Workload {
    pub fn spec(&self) -> &Value {
        &self.0.data["spec"]
    }

    pub fn template(&self) -> &Value {
        &self.spec()["template"]
    }

    /// The value of one of the workload's annotations, or an empty string.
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

    /// Whether the workload is paused in its spec, as by `kubectl rollout pause`.
    pub fn is_paused(&self) -> bool {
        self.spec()["paused"] == true
    }

    /// Whether the strategy is `OnDelete`, under which a pod is replaced only when someone deletes it.
    pub fn is_on_delete(&self) -> bool {
        self.unheld_strategy() == Some("OnDelete")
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
        // Without a surge, the controller must be able to take at least one pod down.
        self.all().saturating_sub(if self.allowance("maxSurge", true) == 0 {
            unavailable.max(1)
        } else {
            unavailable
        })
    }

    /// How many pods the workload should have in all.
    pub fn all(&self) -> usize {
        self.spec()["replicas"]
            .as_u64()
            .or(self.0.data["status"]["desiredNumberScheduled"].as_u64())
            .unwrap_or(0) as usize
    }

    /// The value of `maxSurge` or `maxUnavailable` as a number of pods.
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
