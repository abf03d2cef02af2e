//! What a pod's spec and status say: whose it is, whether it runs, and what it should register.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Container, ContainerStatus, Pod as Raw, PodCondition, PodSpec, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use serde_json::json;

use super::{
    GATE,
    disruption::shutdown_delay,
    kind::{Kind, Name},
};
use crate::{
    model::{ExpectedService, InstanceId, Mark, Pattern, Run, Verdict},
    platform::tags,
};

pub const UID_KEY: &str = "pod-uid";
pub const SYNC_NAME_KEY: &str = "external-k8s-ref-name";
pub const SYNC_NAMESPACE_KEY: &str = "external-k8s-ns";
pub const REJECTED: &str = "Rejected";
pub const HELD: &str = "Held";
/// The reason on the gate's condition when a pod is held because its gatekeeper cannot see the catalog.
pub const HELD_UNSEEN: &str = "CatalogUnseen";

/// As much of a pod as we need, so that a mirror of many stays small.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub owner: Option<Name>,
    /// The hash that identifies the pod's revision.
    pub hash: String,
    pub node: String,
    pub address: Option<String>,
    pub created: Option<Timestamp>,
    pub run: Run,
    /// When its containers last became ready or stopped being so.
    pub changed: Option<Timestamp>,
    /// Its phase, if that is final.
    pub end: Option<String>,
    pub unschedulable: Option<String>,
    /// A value that changes whenever one of the pod's containers restarts.
    pub incarnation: u64,
    pub last_restart: Option<String>,
    pub has_gate: bool,
    pub verdict: Option<Verdict>,
    /// Why a gatekeeper holds the pod, as last written in the gate's condition.
    pub held_because: Option<String>,
    /// The pod is held because of something that a gatekeeper saw, and not because the catalog could not be seen.
    pub is_held_for_cause: bool,
    pub services: Vec<String>,
    /// Its services are named by an annotation, and not guessed.
    pub is_declared: bool,
    pub uses_host_network: bool,
    /// For how long the pod is sure to keep running once it is told to stop.
    pub shutdown_delay: Duration,
}

/// Whether a pod is the first that has been seen at its address.
#[derive(Clone, Copy)]
pub struct FirstAtAddress {
    /// It is the first among the pods that have its name.
    pub of_its_name: bool,
    pub of_all: bool,
}

impl Pod {
    pub fn new(raw: Raw) -> Self {
        let (owner, annotations) = (owner(&raw), raw.annotations());
        let (no_spec, no_status) = (PodSpec::default(), PodStatus::default());
        let (spec, status) =
            (raw.spec.as_ref().unwrap_or(&no_spec), raw.status.as_ref().unwrap_or(&no_status));
        let condition =
            |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let statuses = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let mut hasher = DefaultHasher::new();
        statuses().for_each(|container| (container.restart_count, &container.container_id).hash(&mut hasher));
        let restarted = statuses()
            .filter(|container| container.restart_count > 0)
            .max_by_key(|container| container.restart_count);
        let end = status.phase.clone().filter(|phase| matches!(phase.as_str(), "Succeeded" | "Failed"));
        let unschedulable = condition("PodScheduled")
            .filter(|condition| condition.status == "False" && spec.node_name.is_none());
        let unschedulable = unschedulable.and_then(|condition| condition.message.clone());
        Self {
            namespace: raw.namespace().unwrap_or_default(),
            name: raw.name_any(),
            uid: raw.uid().unwrap_or_default(),
            hash: owner
                .as_ref()
                .and_then(|owner| raw.labels().get(owner.kind.hash_label()))
                .cloned()
                .unwrap_or_default(),
            node: spec.node_name.clone().unwrap_or_default(),
            address: status.pod_ip.clone(),
            created: raw.metadata.creation_timestamp.as_ref().and_then(timestamp),
            run: match (&end, &unschedulable) {
                (Some(phase), _) => {
                    Run::Stopped(status.message.clone().unwrap_or_else(|| format!("its phase is {phase}")))
                }
                _ if raw.metadata.deletion_timestamp.is_some() => Run::Stopped("it is being deleted".into()),
                (_, Some(why)) => Run::Starting(format!("it cannot be scheduled: {why}")),
                _ => unready(spec, &statuses().collect::<Vec<&ContainerStatus>>())
                    .map_or(Run::Running, Run::Starting),
            },
            changed: condition("ContainersReady")
                .and_then(|ready| timestamp(ready.last_transition_time.as_ref()?)),
            incarnation: hasher.finish(),
            last_restart: restarted.map(|container| {
                format!("container \"{}\" restarted{}", container.name, last_exit(container))
            }),
            has_gate: spec.readiness_gates.iter().flatten().any(|gate| gate.condition_type == GATE),
            verdict: condition(GATE).and_then(verdict),
            held_because: condition(GATE)
                .filter(|gate| matches!(gate.reason.as_deref(), Some(HELD | HELD_UNSEEN)))
                .and_then(|gate| gate.message.clone()),
            is_held_for_cause: condition(GATE).is_some_and(|gate| gate.reason.as_deref() == Some(HELD)),
            services: services(annotations, owner.as_ref().map_or("", |owner| &owner.name)),
            is_declared: !services(annotations, "").is_empty(),
            uses_host_network: spec.host_network == Some(true),
            shutdown_delay: shutdown_delay(&json!({
                "terminationGracePeriodSeconds": spec.termination_grace_period_seconds,
                "containers": Vec::from_iter(spec.containers.iter().map(|it| json!({"lifecycle": it.lifecycle}))),
            }))
            .unwrap_or_default(),
            owner,
            end,
            unschedulable,
        }
    }

    pub fn id(&self) -> InstanceId {
        InstanceId(format!("{}/{}", self.name, self.uid).into())
    }

    pub fn is_live(&self) -> bool {
        matches!(self.run, Run::Running | Run::Starting(_))
    }

    pub fn awaits_verdict(&self) -> bool {
        self.has_gate && self.verdict.is_none() && self.is_live()
    }

    /// The number at the end of the pod's name, if the pod belongs to a StatefulSet.
    pub fn ordinal(&self) -> Option<u32> {
        self.owner
            .as_ref()
            .filter(|owner| owner.kind == Kind::StatefulSet)
            .and(self.name.rsplit('-').next()?.parse().ok())
    }

    /// The services that the pod should register, and how to recognize their entries. An entry without the pod's UID
    /// counts only where it cannot be an earlier pod's.
    pub fn expected(&self, first: FirstAtAddress) -> Vec<ExpectedService> {
        let mark = |meta: Vec<(&'static str, String)>| Mark { meta, ..Mark::id(Pattern::unknown()) };
        let at_address = |meta| Mark { address: self.address.clone(), ..mark(meta) };
        let mut marks = vec![mark(vec![(UID_KEY, self.uid.clone())])];
        if self.address.is_some() && first.of_its_name {
            let names =
                vec![(SYNC_NAME_KEY, self.name.clone()), (SYNC_NAMESPACE_KEY, self.namespace.clone())];
            marks.push(Mark { unless: &[UID_KEY], is_synced: true, ..at_address(names) });
        }
        // An application that registers itself is recognized by its address, unless it shares the host's with other
        // pods.
        if self.address.is_some() && first.of_all && !self.uses_host_network {
            marks.push(Mark {
                unless: &[UID_KEY, SYNC_NAME_KEY],
                needs_probe: true,
                ..at_address(Vec::new())
            });
        }
        self.services.iter().map(|service| tags::expected(service, &marks)).collect()
    }
}

pub fn timestamp(time: &Time) -> Option<Timestamp> {
    Timestamp::from_second(time.0.as_second()).ok()
}

/// The services that pods with these annotations register.
pub fn services(annotations: &BTreeMap<String, String>, workload: &str) -> Vec<String> {
    if let Some(list) = annotations.get(tags::SERVICES) {
        return tags::names(list);
    }
    let consul = |key: &str| annotations.get(&format!("consul.hashicorp.com/{key}")).map(String::as_str);
    let mut names = tags::names(consul("connect-service").or(consul("service-name")).unwrap_or(workload));
    if consul("connect-inject") == Some("true") || consul("connect-inject-status") == Some("injected") {
        names.extend(names.clone().iter().map(|name| format!("{name}-sidecar-proxy")));
    }
    names
}

/// The workload that the pod belongs to. A ReplicaSet is named `DEPLOYMENT-HASH`, so finding its Deployment takes no
/// read.
fn owner(raw: &Raw) -> Option<Name> {
    let controller = raw
        .owner_references()
        .iter()
        .find(|owner| owner.controller == Some(true) && owner.api_version.starts_with("apps/"))?;
    let (kind, name) = match controller.kind.as_str() {
        "ReplicaSet" => (
            Kind::Deployment,
            controller
                .name
                .strip_suffix(raw.labels().get(Kind::Deployment.hash_label())?)?
                .strip_suffix('-')?,
        ),
        kind => (Kind::parse(kind)?, controller.name.as_str()),
    };
    Some(Name { namespace: raw.namespace()?, kind, name: name.into() })
}

fn verdict(condition: &PodCondition) -> Option<Verdict> {
    match condition.status.as_str() {
        "True" => Some(Verdict::Healthy),
        _ => (condition.reason.as_deref() == Some(REJECTED)).then_some(Verdict::Unhealthy),
    }
}

/// Why the pod's containers are not ready, if they are not. It goes by the containers' own statuses, since the pod's
/// `Ready` condition waits for the readiness gate.
fn unready(spec: &PodSpec, statuses: &[&ContainerStatus]) -> Option<String> {
    let is_sidecar = |container: &Container| container.restart_policy.as_deref() == Some("Always");
    let init = spec.init_containers.iter().flatten().map(|container| (container, is_sidecar(container)));
    init.chain(spec.containers.iter().map(|container| (container, true))).find_map(
        |(Container { name, .. }, must_last)| {
            let Some((status, state)) = statuses
                .iter()
                .find(|status| status.name == *name)
                .and_then(|status| Some((status, status.state.as_ref()?)))
            else {
                return Some(format!("container \"{name}\" has not started"));
            };
            let trouble = match (&state.waiting, &state.running, &state.terminated) {
                (_, Some(_), _) if must_last && status.ready => return None,
                (_, _, Some(exit)) if !must_last && exit.exit_code == 0 => return None,
                (_, Some(_), _) => {
                    if must_last {
                        "is not ready".into()
                    } else {
                        "has not finished".into()
                    }
                }
                (_, _, Some(exit)) => format!("has exited with {}", exit.exit_code),
                (waiting, ..) => {
                    let words =
                        waiting.iter().flat_map(|waiting| [&waiting.reason, &waiting.message]).flatten();
                    format!(
                        "is waiting{}{}",
                        words.map(|words| format!(": {words}")).collect::<String>(),
                        last_exit(status)
                    )
                }
            };
            Some(format!("container \"{name}\" {trouble}"))
        },
    )
}

fn last_exit(container: &ContainerStatus) -> String {
    let exit = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    exit.map(|exit| {
        format!(" (last exit: {}, {})", exit.exit_code, exit.reason.as_deref().unwrap_or("Error"))
    })
    .unwrap_or_default()
}
