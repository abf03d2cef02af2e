//! A workload and its revisions, in the lifecycle's words.

use super::{
    GATE,
    change::release_digest,
    kind::{Kind, Name},
    stored::{Revision, Stored},
    workload::{FINISHED, STABLE, has_gate},
};
use crate::{
    model::{
        Capabilities, Content, Error, GroupNeeds, OutsideRollout, Phase, RolloutName, RolloutState,
        TargetState, Version,
    },
    platform::{difference::images, tags},
};

impl Stored {
    /// Describes the workload to the lifecycle. `is_waiting` says that pods await a verdict outside a rollout.
    pub fn state(&self, is_waiting: bool) -> TargetState {
        let (target, key) = (self.name.target(), self.name.key(false));
        let arguments = [target.clone()].into_iter().chain(self.cluster.arguments.clone()).collect();
        let stable = self.stable();
        let earlier =
            self.earlier.iter().rev().chain(stable.filter(|stable| stable.hash == self.current.hash));
        let earlier = earlier.map(|revision| Version {
            is_stable: stable.is_some_and(|stable| stable.hash == revision.hash),
            ..version(revision)
        });
        TargetState {
            name: RolloutName {
                target,
                key,
                id: String::new(),
                version: self.current.number,
                arguments,
                purpose: None,
                occasion: Default::default(),
            },
            capabilities: self.capabilities(),
            versions: [self.current_version()].into_iter().chain(earlier).collect(),
            queries: self.services().iter().map(|service| tags::query(service)).collect(),
            not_running: self.not_begun(),
            is_stopped: false,
            outside_rollout: Some(OutsideRollout { key: self.name.key(true), is_waiting }),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.workload.note(FINISHED) == self.id()
    }

    /// The last revision that sluicegate saw rolled out, or failing that the one before the current revision.
    pub fn stable(&self) -> Option<&Revision> {
        let mut all = self.earlier.iter().chain([&self.current]);
        all.find(|revision| revision.hash == self.workload.note(STABLE)).or(self.earlier.last())
    }

    pub fn lacks_gate(&self) -> Option<Error> {
        (!has_gate(&self.current.template)).then(|| {
            Error::usage(format!("{} has no readiness gate, so it cannot be held", self.name.target())).hint(
                format!("add this under spec.template.spec: readinessGates: [{{conditionType: {GATE}}}]"),
            )
        })
    }

    /// An error if the rollout of a new template has not begun. A paused Deployment makes no revision of a new
    /// template, so its pods are still those of the last one.
    pub fn not_begun(&self) -> Option<Error> {
        let is_waiting = self.workload.is_paused() && self.current.template != *self.workload.template();
        is_waiting.then(|| self.paused_with_kubectl("so the rollout of its new template has not begun"))
    }

    pub fn paused_with_kubectl(&self, consequence: &str) -> Error {
        let Name { namespace, name, .. } = &self.name;
        Error::usage(format!("{} is paused, {consequence}", self.name.target()))
            .hint(format!("to go on, run: kubectl -n {namespace} rollout resume deployment/{name}"))
    }

    pub fn current_version(&self) -> Version {
        let (is_gated, (failed, _, cause)) = (has_gate(&self.current.template), self.workload.failure());
        let is_open = is_gated && !self.is_finished();
        let phase = if failed == self.id() { Phase::failed(cause) } else { Phase::Running };
        Version {
            is_held: is_gated,
            not_gateable: self.lacks_gate().filter(|_| !self.is_finished()).or(self.not_begun()),
            // A revision counts as borrowed until its hand-back, which here only annotates the rollout as finished.
            is_borrowed: is_open,
            is_stable: !is_open,
            rollout: is_open.then(|| RolloutState { id: self.id(), phase, reverted_to: None }),
            settings: self.workload.settings(),
            groups: vec![GroupNeeds {
                name: self.name.name.clone(),
                timing: self.workload.timing(),
                services: Vec::new(),
            }],
            cautions: self.cautions(),
            disruption: Some(self.workload.disruption(self.name.kind).into()),
            ..version(&self.current)
        }
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            no_hold: self.lacks_gate(),
            no_chosen_batches: Some("Kubernetes chooses each batch, by the workload's strategy".into()),
            no_restart: Some(
                Error::usage("Kubernetes cannot restart a pod in place, so --retries does not apply")
                    .hint("leave it out; a liveness probe restarts a container"),
            ),
            no_min_available: Some(
                Error::usage("a held pod serves nobody, so holding it cannot keep --min-available")
                    .hint("leave it out, and set the workload's maxUnavailable"),
            ),
            no_pause: self.workload.unheld_strategy().map(|strategy| {
                Error::usage(format!("a pause would hold nothing, because the {strategy} strategy does not wait for new pods to be ready"))
                    .hint("use the RollingUpdate strategy")
            }),
            withholds_requests: true,
            keeps_late_failures: true,
            forgets_outcomes: true,
            waits_for_earlier_instances: self.name.kind == Kind::StatefulSet && !self.workload.is_on_delete(),
            retries_by_restart: !self.workload.is_on_delete(),
            ..Capabilities::default()
        }
    }

    fn cautions(&self) -> Vec<String> {
        let workload = &self.workload;
        let containers = |list: &str| {
            workload.template()["spec"][list].as_array().cloned().unwrap_or_default().into_iter()
        };
        let lasting = containers("initContainers")
            .filter(|init| init["restartPolicy"] == "Always")
            .chain(containers("containers"));
        let unprobed = lasting.filter(|container| container["readinessProbe"].is_null());
        let mut cautions: Vec<String> =
            unprobed.map(|container| format!("container {} has no readiness probe, so it counts as good once it is registered and running", container["name"])).collect();
        cautions.extend(workload.sync_interval().err().map(|error| format!("{error}, so 30s is assumed")));
        cautions.extend(self.not_begun().map(|error| error.with_hint()));
        if self.services().is_empty() {
            cautions.push("its pods name no service, so they count as good once they are running".into());
        }
        cautions.extend(
            workload.is_recreated().then(|| {
                "the Recreate strategy removes every old pod before the gate can hold anything".into()
            }),
        );
        cautions
    }
}

fn version(revision: &Revision) -> Version {
    let containers = ["containers", "initContainers"].map(|list| revision.template["spec"][list].as_array());
    Version {
        number: revision.number,
        images: images(containers.into_iter().flatten().flatten().map(|container| &container["image"])),
        release: Some(release_digest(&revision.template)),
        content: Content { digest: revision.hash.clone(), counts: Vec::new() },
        ..Version::default()
    }
}
