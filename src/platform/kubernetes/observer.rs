//! Turns a workload and its pods into snapshots for the gate.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Pod as RawPod;
use kube::{Api, api::ListParams, runtime::watcher::Config};

use super::{
    kind::Kind,
    mirror::Mirrored,
    pod::{FirstAtAddress, Pod},
    stored::Stored,
    workload::{FINISHED, PAUSED, STABLE, Workload},
};
use crate::{
    http::join_latest,
    model::{
        Blind, CopiedChecks, Group, Instance, Instances, Observed, Phase, Result, Run, Snapshot, Verdict,
    },
    platform::Rollout,
};

/// The checks that consul-k8s derives from a pod's `Ready` condition. They cannot pass before the readiness gate is
/// open.
const ECHOES: &[&str] = &["Kubernetes Readiness Check", "Kubernetes Health Check", "Destination Alias"];
const COPIED_CHECKS: CopiedChecks = CopiedChecks {
    names: ECHOES,
    advice: "this check is a copy of the pod's readiness, and can lag behind it; `kubectl describe pod` shows whether the pod is ready",
};
const UNREGISTERED: &str = "the annotation sluicegate/services must name the service as it is registered (catalog sync adds -NAMESPACE), \
    and its entry must have the pod's UID as the meta value pod-uid, come from catalog sync, or have the pod's address and an HTTP, TCP or gRPC check; \
    a registrar that registers only ready pods will never register a pod that the gate holds";
const REUSED: &str =
    "an earlier pod had the same name and address, so only an entry whose pod-uid meta is this pod's counts";
const SHARED_ADDRESS: &str = "its address is the host's or was an earlier pod's, so an entry counts only if it has the pod's UID as the meta \
    value pod-uid, or comes from catalog sync; the annotation sluicegate/services must name the service as it is registered";

pub struct Observer {
    pub stored: Stored,
    pub mode: Instances,
    id: String,
    seen: Mutex<Seen>,
}

/// What an observer remembers from one snapshot to the next.
#[derive(Default)]
struct Seen {
    /// The UID of the first pod that had each address. `named_addresses` has the same for each pod name and address.
    addresses: BTreeMap<String, String>,
    named_addresses: BTreeMap<(String, String), String>,
    /// The number of each pod, by UID, so that a pod keeps the number that it was first shown with.
    numbers: BTreeMap<String, u32>,
    /// The UIDs of the pods that were found waiting outside the rollout. A pod stays here after its gate has opened.
    adopted: BTreeSet<String>,
}

impl Seen {
    fn note_address(&mut self, pod: &Pod) -> FirstAtAddress {
        let Some(address) = pod.address.clone() else {
            return FirstAtAddress { of_its_name: true, of_all: true };
        };
        let (uid, named) = (|| pod.uid.clone(), (pod.name.clone(), address.clone()));
        let must_recur = pod.uses_host_network && pod.ordinal().is_some();
        FirstAtAddress {
            of_its_name: *self.named_addresses.entry(named).or_insert_with(uid) == pod.uid && !must_recur,
            of_all: *self.addresses.entry(address).or_insert_with(uid) == pod.uid,
        }
    }
}

impl Observer {
    pub fn new(stored: &Stored, mode: Instances) -> Arc<Self> {
        Arc::new(Self { id: stored.id(), stored: stored.clone(), mode, seen: Mutex::default() })
    }
}

#[async_trait]
impl Rollout for Observer {
    fn watch(self: Arc<Self>) -> BoxStream<'static, Observed<Snapshot>> {
        let Stored { cluster, name, workload, .. } = &self.stored;
        let (workloads, only_ours) =
            (cluster.api(&name.namespace, &name.kind.resource()), format!("metadata.name={}", name.name));
        let workloads =
            cluster.mirror(workloads, Config::default().fields(&only_ours), |object| Some(Workload(object)));
        let pods =
            cluster.mirror(self.stored.pods(), Config::default().labels(&workload.selector()), |raw| {
                Some(Arc::new(Pod::new(raw)))
            });
        let observer = self.clone();
        let snapshot = move |workloads: &Mirrored<Workload>, pods: &Mirrored<Arc<Pod>>| {
            observer.snapshot(workloads.values().next(), pods.values().map(|pod| &**pod))
        };
        join_latest(workloads, pods, snapshot).boxed()
    }

    async fn read(&self) -> Observed<Snapshot> {
        // The pods are read first, so that a pod of a later revision never comes without the workload that explains it.
        let pods = self.stored.list_pods().await.map_err(|error| Blind(error.message))?;
        let workload =
            self.stored.cluster.workload(&self.stored.name).await.map_err(|error| Blind(error.message))?;
        Ok(self.snapshot(workload.as_ref(), pods.iter()))
    }
}

impl Observer {
    fn snapshot<'a>(&self, now: Option<&Workload>, pods: impl Iterator<Item = &'a Pod>) -> Snapshot {
        let Stored { name, workload: then, current, .. } = &self.stored;
        let workload = now.unwrap_or(then);
        let mut pods: Vec<&Pod> = pods.filter(|pod| pod.owner.as_ref() == Some(name)).collect();
        pods.sort_by_key(|pod| (pod.created, &pod.name));
        let is_to_go = |pod: &&Pod| {
            pod.hash != current.hash
                && pod.is_live()
                && pod.ordinal().is_none_or(|ordinal| ordinal >= workload.partition())
        };
        let replaces_nothing = workload.unheld_strategy().is_some() || !pods.iter().any(is_to_go);
        let (failed_rollout, failed_hash, cause) = workload.failure();

        let mut free = Vec::new();
        if !replaces_nothing {
            // An old pod counts even if it is not ready, since it or its replacement will be.
            let ready = pods.iter().filter(|pod| {
                pod.hash != current.hash && pod.end.is_none()
                    || pod.is_live() && pod.verdict == Some(Verdict::Healthy)
            });
            let missing = workload.least_ready(name.kind).saturating_sub(ready.count());
            let has_old_beside = |pod: &Pod| {
                name.kind == Kind::DaemonSet
                    && pods.iter().filter(|other| is_to_go(other)).any(|old| old.node == pod.node)
            };
            let waiting = pods
                .iter()
                .rev()
                .filter(|pod| pod.hash == current.hash && pod.awaits_verdict() && !has_old_beside(pod));
            free.extend(waiting.take(missing).map(|pod| &pod.uid));
        }
        let failed_has_served =
            pods.iter().any(|pod| pod.hash == failed_hash && pod.verdict == Some(Verdict::Healthy));

        let mut seen = self.seen();
        let present: BTreeSet<&String> = pods.iter().map(|pod| &pod.uid).collect();
        seen.adopted.retain(|uid| present.contains(uid));
        let mut snapshot = Snapshot { settings: Some(workload.settings()), ..Snapshot::default() };
        for pod in &pods {
            let is_free = replaces_nothing || free.contains(&&pod.uid);
            let is_on_its_own = match pod.hash == current.hash {
                true => workload.note(FINISHED) == self.id || failed_rollout == self.id && is_free,
                false => pod.hash != failed_hash || failed_has_served,
            };
            if is_on_its_own && pod.awaits_verdict() {
                seen.adopted.insert(pod.uid.clone());
            }
            let is_ours = match self.mode {
                Instances::OfRollout => pod.hash == current.hash,
                Instances::OutsideRollout { .. } => {
                    seen.adopted.contains(&pod.uid) && (is_on_its_own || !pod.awaits_verdict())
                }
                Instances::Running | Instances::OfJob | Instances::Watched | Instances::OfBatchJob => {
                    pod.is_live() && (!is_to_go(pod) || workload.is_on_delete())
                }
            };
            let is_free = is_free || matches!(self.mode, Instances::OutsideRollout { .. });
            let has_passed_before = pod.hash == workload.note(STABLE)
                || pod.hash == current.hash && workload.note(FINISHED) == self.id;
            let instance = Instance {
                is_free,
                has_proven_version: has_passed_before,
                ..self.instance(pod, is_ours, &mut seen)
            };
            if is_ours { &mut snapshot.instances } else { &mut snapshot.old }.push(instance);
        }

        let ours: Vec<&&Pod> = pods.iter().filter(|pod| pod.hash == current.hash && pod.is_live()).collect();
        // Under OnDelete nothing replaces the old pods, so the rollout is the new ones that there are.
        let desired = if workload.is_on_delete() { ours.len() } else { workload.desired() };
        let is_through = ours.iter().all(|pod| !pod.has_gate || pod.verdict == Some(Verdict::Healthy));
        let is_complete = replaces_nothing && ours.len() >= desired && is_through;
        snapshot.phase = match self.mode {
            _ if now.is_none() => Phase::Superseded("the workload was deleted".into()),
            _ if !then.is_same_rollout(workload) => {
                Phase::Superseded("a later change to the workload has replaced it".into())
            }
            Instances::OutsideRollout { lasts }
                if lasts || snapshot.instances.iter().any(|i| i.is_live() && i.verdict.is_none()) =>
            {
                Phase::Running
            }
            Instances::OutsideRollout { .. } => Phase::Succeeded,
            Instances::Running if is_complete => Phase::Succeeded,
            _ if failed_rollout == self.id => Phase::failed(cause),
            Instances::OfRollout if is_complete => Phase::Succeeded,
            _ if workload.note(PAUSED) == self.id || workload.is_paused() => Phase::Paused,
            _ => Phase::Running,
        };
        snapshot.groups.push(Group {
            name: name.name.clone(),
            desired,
            batch_size: workload.window(),
            timing: workload.timing(),
            handover: Some(workload.handover(pods.iter().copied().filter(is_to_go)).into()),
            unplaced: ours
                .iter()
                .find_map(|pod| pod.unschedulable.clone())
                .or_else(|| workload.replica_failure()),
            ..Group::default()
        });
        snapshot
    }

    fn instance(&self, pod: &Pod, is_ours: bool, seen: &mut Seen) -> Instance {
        let first = seen.note_address(pod);
        let next = seen.numbers.len() as u32;
        let number = pod.ordinal().unwrap_or_else(|| {
            if is_ours { *seen.numbers.entry(pod.uid.clone()).or_insert(next) } else { 0 }
        });
        let (is_withheld, is_standing) =
            (pod.has_gate && pod.verdict != Some(Verdict::Healthy), self.mode == Instances::Running);
        Instance {
            id: pod.id(),
            group: self.stored.name.name.clone(),
            number,
            // Pods have no slots, since any pod can replace any other: the controller removes none while too few are
            // ready.
            slot: String::new(),
            node: pod.node.clone(),
            run: if is_standing && is_withheld && pod.run == Run::Running {
                let why = pod.held_because.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
                Run::Starting(format!("its readiness gate is not open{why}"))
            } else {
                pod.run.clone()
            },
            incarnation: pod.incarnation,
            last_restart: pod.last_restart.clone(),
            verdict: pod.verdict.filter(|_| !is_standing),
            services: pod.expected(first).into(),
            is_withheld,
            is_held_for_cause: pod.is_held_for_cause,
            echoes: if is_standing { &[] } else { ECHOES },
            copied_checks: Some(&COPIED_CHECKS),
            advice: Some(match first {
                FirstAtAddress { of_its_name: false, .. } => REUSED,
                FirstAtAddress { of_all: true, .. } if !pod.uses_host_network => UNREGISTERED,
                _ => SHARED_ADDRESS,
            }),
            ..Instance::default()
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stored {
    pub fn pods(&self) -> Api<RawPod> {
        Api::namespaced(self.cluster.client.clone(), &self.name.namespace)
    }

    pub async fn list_pods(&self) -> Result<Vec<Pod>> {
        let Stored { cluster, name, workload, .. } = self;
        let list =
            cluster.call(self.pods().list(&ListParams::default().labels(&workload.selector()))).await?;
        Ok(list.into_iter().map(Pod::new).filter(|pod| pod.owner.as_ref() == Some(name)).collect())
    }
}
