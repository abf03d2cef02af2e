//! Turns Nomad's deployments, allocations and evaluations into snapshots for the gate.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    Nomad,
    expect::{ENTRY_PREFIX, Expectation},
    interpolate::{Place, uses_node_values},
    placement::unplaced,
    spec::{self, Job, Spec},
    wire::{Allocation, Deployment, DeploymentGroup, Evaluation, Node, is_set},
};
use crate::{
    http::HttpError,
    model::{Blind, Entry, Group, Instance, InstanceId, Instances, Observed, Phase, Run, Snapshot, Verdict},
};

const CONCURRENT_READS: usize = 8;

pub struct Observer {
    pub nomad: Nomad,
    pub spec: Arc<Spec>,
    /// The deployment to follow. One without an ID comes from `Deployment::standing_for`, and stands for the job as it
    /// runs.
    pub deployment: Deployment,
    /// Allocations of this job version that belong to an earlier deployment of it.
    pub outsiders: BTreeSet<String>,
    pub instances: Instances,
    pub known: Mutex<Known>,
}

/// The job versions and nodes that have been read, kept for later snapshots.
#[derive(Default)]
pub struct Known {
    pub versions: BTreeMap<u64, Arc<Spec>>,
    /// The nodes by ID, each with the `create_index` that the newest allocation had when the node was read.
    pub nodes: BTreeMap<String, (Arc<Node>, u64)>,
}

impl Observer {
    pub fn new(
        nomad: &Nomad,
        spec: &Arc<Spec>,
        versions: BTreeMap<u64, Arc<Spec>>,
        deployment: Deployment,
    ) -> Self {
        let known = Mutex::new(Known { versions, nodes: BTreeMap::new() });
        Self {
            nomad: nomad.clone(),
            spec: spec.clone(),
            deployment,
            outsiders: BTreeSet::new(),
            instances: Instances::OfRollout,
            known,
        }
    }

    pub async fn snapshot(
        &self,
        deployments: &[Deployment],
        allocations: &[Allocation],
        evaluations: &[Evaluation],
    ) -> Observed<Snapshot> {
        let (version, since) = (self.deployment.job_version, self.deployment.create_index);
        let is_ours = |a: &Allocation| match self.is_standing() {
            _ if self.spec.group(&a.task_group).is_some_and(spec::Group::is_kept) => false,
            true => a.job_version >= version && a.is_wanted() && !a.has_ended(),
            false => a.job_version == version && !self.outsiders.contains(&a.id),
        };
        let is_old = |a: &Allocation| a.job_version <= version && (!a.has_ended() || a.modify_index >= since);
        let relevant: Vec<&Allocation> = allocations.iter().filter(|a| is_ours(a) || is_old(a)).collect();
        let registries = self.registries(&relevant).await;
        let mut known = self.known.lock().await;
        self.learn(&mut known, &relevant).await?;

        let displaced = relevant.iter().filter(|a| !is_ours(a) && !a.is_wanted());
        let displaced = displaced.filter(|a| !matches!(a.client_status.as_str(), "failed" | "lost"));
        let displaced: BTreeSet<String> = displaced.map(|allocation| allocation.slot(&self.spec)).collect();
        let stopping = relevant.iter().filter(|a| !a.is_wanted() && !a.has_ended());
        let stopping: BTreeSet<String> = stopping.map(|allocation| allocation.slot(&self.spec)).collect();
        let mut snapshot = Snapshot { phase: self.phase(deployments), ..Snapshot::default() };
        let ended = allocations.iter().filter(|a| a.has_ended() && !is_ours(a) && !is_old(a));
        snapshot.ended = ended
            .map(|it| (InstanceId(it.id.as_str().into()), format!("{ENTRY_PREFIX}{}-", it.id)))
            .collect();
        for allocation in relevant {
            let mut instance = self.instance(allocation, &known, registries.get(&allocation.id))?;
            if instance.is_queued && instance.is_live() && stopping.contains(&instance.slot) {
                instance.run = Run::Starting("waiting for the allocation that it replaces to stop".into());
            }
            if is_ours(allocation) {
                instance.displaces_old = allocation.create_index >= since
                    && !instance.canary
                    && displaced.contains(&instance.slot);
                snapshot.instances.push(instance);
            } else {
                snapshot.old.push(instance);
            }
        }
        let deployment = deployments.iter().find(|d| d.id == self.deployment.id).unwrap_or(&self.deployment);
        let groups = self.spec.task_groups.iter();
        snapshot.groups = groups
            .filter_map(|group| self.group(group, deployment, evaluations, &snapshot.instances))
            .collect();
        if self.is_standing() {
            self.recast_as_standing(&mut snapshot, deployments);
        }
        if self.is_of_job() {
            snapshot.phase = self
                .later_change(deployments, allocations, evaluations)
                .map_or(Phase::Running, Phase::Superseded);
        }
        snapshot.instances.shrink_to_fit();
        Ok(snapshot)
    }

    /// Whether this observer follows the job as it runs, and not one deployment.
    pub fn is_standing(&self) -> bool {
        self.deployment.id.is_empty()
    }

    fn is_of_job(&self) -> bool {
        matches!(self.instances, Instances::OfJob | Instances::Watched)
    }

    /// Adapts a snapshot to the job as it runs. Verdicts are dropped, since they say nothing of an instance's present
    /// health. The phase is `Succeeded` once this version fills every group and no old instance is live.
    fn recast_as_standing(&self, snapshot: &mut Snapshot, deployments: &[Deployment]) {
        snapshot.instances.iter_mut().for_each(|instance| instance.verdict = None);
        let is_full = |group: &Group| {
            snapshot.instances.iter().filter(|i| i.group == group.name).count() >= group.desired
        };
        let latest =
            deployments.iter().filter(|d| d.job_version == self.spec.version).max_by_key(|d| d.create_index);
        snapshot.phase = match latest.filter(|deployment| deployment.status == "failed") {
            _ if snapshot.groups.iter().all(is_full) && !snapshot.old.iter().any(Instance::is_live) => {
                Phase::Succeeded
            }
            Some(failed) => Phase::Failed(format!("Nomad says: {}", failed.status_description)),
            None => Phase::Running,
        };
    }

    fn later_change(
        &self,
        deployments: &[Deployment],
        allocations: &[Allocation],
        evaluations: &[Evaluation],
    ) -> Option<String> {
        let versions =
            deployments.iter().map(|d| d.job_version).chain(allocations.iter().map(|a| a.job_version));
        let is_stop = |e: &Evaluation| {
            e.triggered_by == "job-deregister" && e.create_index > self.spec.job_modify_index
        };
        match versions.max().filter(|latest| *latest > self.spec.version) {
            _ if evaluations.iter().any(is_stop) => Some("the job was stopped".into()),
            later => later.map(|version| format!("the job has changed to version {version}")),
        }
    }

    fn phase(&self, deployments: &[Deployment]) -> Phase {
        let ours = deployments.iter().find(|d| d.id == self.deployment.id);
        ours.map_or_else(|| Phase::Superseded("the job was purged".into()), |ours| ours.phase(deployments))
    }

    fn group(
        &self,
        group: &spec::Group,
        deployment: &Deployment,
        evaluations: &[Evaluation],
        instances: &[Instance],
    ) -> Option<Group> {
        let state = deployment.task_groups.get(&group.name)?;
        let placed = instances.iter().filter(|i| i.group == group.name && i.is_live()).count();
        let expires = state
            .require_progress_by
            .as_deref()
            .filter(|time| is_set(Some(time)) && !self.spec.looks_borrowed());
        Some(Group {
            handover: None,
            name: group.name.clone(),
            desired: state.desired_total,
            extra: group.count() - group.own_count(),
            batch_size: group.update.max_parallel,
            drain_batch_size: group.migrate.max_parallel,
            drain_timing: Some((
                Duration::from_nanos(group.migrate.min_healthy_time),
                Duration::from_nanos(group.migrate.healthy_deadline),
            )),
            spread: self.is_of_job().then(|| self.spec.spread_of(group)).flatten().map(Box::new),
            canaries: state.desired_canaries,
            promoted: state.promoted,
            auto_promote: false,
            promotes_itself: group.update.auto_promote,
            auto_revert: group.update.auto_revert,
            timing: group.update.timing(),
            unplaced: unplaced(evaluations, deployment.create_index, &group.name)
                .filter(|_| placed < state.desired_total.max(state.desired_canaries)),
            expires: expires
                .and_then(|time| time.parse().ok())
                .map(|time: jiff::Timestamp| format!("{time:.0}")),
        })
    }

    fn instance(
        &self,
        allocation: &Allocation,
        known: &Known,
        registry: Option<&Observed<Vec<Entry>>>,
    ) -> Observed<Instance> {
        let id = InstanceId(allocation.id.as_str().into());
        let job = known.versions.get(&allocation.job_version);
        // Going on without the group would mean expecting nothing of the allocation.
        let (job, group) =
            job.and_then(|job| Some((job, job.group(&allocation.task_group)?))).ok_or_else(|| {
                Blind(format!(
                    "Nomad has no group \"{}\" in the job of allocation {id}",
                    allocation.task_group
                ))
            })?;
        let in_place =
            job.version == self.spec.version && allocation.create_index < self.deployment.create_index;
        let earlier: Vec<&Spec> = known
            .versions
            .values()
            .map(AsRef::as_ref)
            .filter(|old| in_place && old.version < job.version)
            .collect();
        let place = Place {
            allocation: Some(allocation),
            node: known.nodes.get(&allocation.node_id).map(|(node, _)| node.as_ref()),
        };
        let release =
            place.node.and_then(|node| node.attributes.get("nomad.version")).map_or("", String::as_str);
        let run = allocation.run(group);
        Ok(Instance {
            id,
            group: allocation.task_group.clone(),
            number: allocation.index(),
            slot: allocation.slot(&self.spec),
            node: allocation.node_name.clone(),
            node_attributes: known.nodes.get(&allocation.node_id).map(|(node, _)| node.clone() as _),
            incarnation: allocation.incarnation(),
            last_restart: allocation.last_restart().filter(|_| !matches!(run, Run::Crashed(_))),
            run,
            verdict: allocation
                .deployment_status
                .healthy
                .map(|ok| if ok { Verdict::Healthy } else { Verdict::Unhealthy }),
            canary: allocation.deployment_status.canary,
            is_extra: group.own_count() < group.count() && allocation.index() as usize >= group.own_count(),
            is_in_place: in_place,
            is_queued: allocation.is_queued(),
            is_delayed: allocation.is_delayed(),
            is_replaceable: group.reschedule_policy.unlimited || group.reschedule_policy.attempts > 0,
            lingering_tasks: allocation.lingering_tasks(group),
            services: Expectation { job, group, place, earlier: &earlier, registry }.services().into(),
            placement: self.is_of_job().then(|| allocation.placement(group, release).into()),
            templates: allocation.marked_templates(group).map(Box::new),
            ..Instance::default()
        })
    }

    /// Reads the nodes and job versions that these allocations are the first to mention.
    async fn learn(&self, known: &mut Known, allocations: &[&Allocation]) -> Observed<()> {
        for allocation in allocations {
            if !known.versions.contains_key(&allocation.job_version) {
                // Nomad keeps only the last few versions, but each allocation keeps its own.
                let mut whole: Value =
                    self.nomad.http.read(self.nomad.get(&["allocation", &allocation.id])).await?;
                let job = Job::new(whole["Job"].take()).map_err(Blind)?;
                known.versions.insert(job.spec.version, job.spec.into());
            }
        }
        let newest = allocations.iter().map(|a| a.create_index).max().unwrap_or(0);
        // An allocation uses the attributes and meta that its node had when it started. So if the job uses those, a
        // node is read again for an allocation that is newer than the last read.
        let is_unread = |allocation: &&&Allocation| {
            let read_at = known.nodes.get(&allocation.node_id).map(|(_, read_at)| *read_at);
            read_at.is_none_or(|read_at| read_at < allocation.create_index && uses_node_values(&self.spec))
        };
        let new: BTreeSet<String> = allocations.iter().filter(is_unread).map(|a| a.node_id.clone()).collect();
        let reads = stream::iter(new).map(|id| async move {
            let node: Option<Node> = self.nomad.http.find(self.nomad.get(&["node", &id])).await?;
            Ok::<(String, (Arc<Node>, u64)), HttpError>((id, (node.unwrap_or_default().into(), newest)))
        });
        let nodes: Vec<(String, (Arc<Node>, u64))> =
            reads.buffer_unordered(CONCURRENT_READS).try_collect().await?;
        known.nodes.extend(nodes);
        Ok(())
    }

    async fn registries(&self, allocations: &[&Allocation]) -> BTreeMap<String, Observed<Vec<Entry>>> {
        let mut reads = Vec::new();
        for allocation in allocations.iter().filter(|a| a.is_wanted() && a.client_status == "running") {
            if let Some(group) = self.spec.group(&allocation.task_group).filter(|group| uses_registry(group))
            {
                reads.push(async {
                    (
                        allocation.id.clone(),
                        self.nomad.registered(allocation, &self.spec, group).await.map_err(Blind::from),
                    )
                });
            }
        }
        stream::iter(reads).buffer_unordered(CONCURRENT_READS).collect().await
    }
}

impl Deployment {
    /// A stand-in deployment without an ID, for observing the job as it runs, whatever deployment made it so.
    pub fn standing_for(job: &Spec) -> Self {
        let state = |count: usize| DeploymentGroup { desired_total: count, ..DeploymentGroup::default() };
        Self {
            job_version: job.version,
            task_groups: job
                .active_groups()
                .map(|group| (group.name.clone(), state(group.count()).into()))
                .collect(),
            create_index: job.job_modify_index,
            ..Self::default()
        }
    }
}

pub fn uses_registry(group: &spec::Group) -> bool {
    group.lasting_services().any(|(_, service)| !service.is_in_consul())
}
