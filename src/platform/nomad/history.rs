//! Describes a job's stored versions and their deployments as the `TargetState` that `lifecycle` decides on.

use super::{
    Nomad,
    spec::{Job, Spec},
    wire::Deployment,
};
use crate::model::{
    Capabilities, Error, Phase, Policy, RolloutState, TargetState, Version, argument_for_job,
};

pub const NO_FURTHER_DEPLOYMENT: &str =
    "Nomad makes no deployment for a system job while its last one is failed or cancelled";

/// The versions that Nomad still keeps, and the job's deployments.
#[derive(Default)]
pub struct History {
    /// Newest first.
    pub versions: Vec<Job>,
    pub deployments: Vec<Deployment>,
}

impl History {
    pub fn current(&self) -> Option<&Job> {
        self.versions.first()
    }

    pub fn version(&self, number: u64) -> Option<&Job> {
        self.versions.iter().find(|job| job.spec.version == number)
    }

    pub fn deployment_of(&self, version: u64) -> Option<&Deployment> {
        self.deployments.iter().filter(|d| d.job_version == version).max_by_key(|d| d.create_index)
    }

    /// Whether the deployments show that there is a newer version than those in `versions`. The two lists are read at
    /// the same time, so the list of versions can be out of date.
    pub fn lacks_a_version(&self) -> bool {
        self.current().is_some_and(|current| {
            let version = current.spec.version;
            self.deployments
                .iter()
                .any(|d| d.job_version > version && d.create_index > current.spec.job_modify_index)
                || self.deployment_of(version).is_some_and(|deployment| deployment.reverted_to().is_some())
        })
    }

    /// Whether Nomad would make no further deployment for this job, for the reason in `NO_FURTHER_DEPLOYMENT`.
    pub fn bars_deployments(&self) -> bool {
        let last = self.deployments.iter().max_by_key(|deployment| deployment.create_index);
        self.current().is_some_and(|job| job.spec.is_system())
            && last.is_some_and(|last| matches!(last.status.as_str(), "failed" | "cancelled"))
    }

    pub fn state(&self, nomad: &Nomad, current: &Spec) -> TargetState {
        let not_running = match current.kind() {
            _ if current.stop => Some("stopped".into()),
            "service" | "system" => None,
            kind => Some(format!("a {kind} job")),
        };
        let mut versions: Vec<Version> = self.versions.iter().map(|job| self.version_state(job)).collect();
        versions.first_mut().into_iter().for_each(|version| version.groups = current.needs());
        TargetState {
            name: nomad.name_of(current),
            capabilities: Capabilities {
                no_revert: self.bars_deployments().then(|| NO_FURTHER_DEPLOYMENT.into()),
                // Once a system job's deployment has failed, no fix or revert could be gated. An unhealthy
                // allocation would also free its place in the batch for the next node.
                fails_by_pausing: current.is_system(),
                forgets_own_values: true,
                takes_temporary_values: true,
                takes_tags: nomad.lacks_tags(current).is_none(),
                keeps_few_releases: nomad.lacks_tags(current),
                no_surge: current.is_system().then(|| "a system job has one instance on each node".into()),
                no_chosen_batches: current
                    .is_system()
                    .then(|| "Nomad chooses the nodes of a system job's batches".into()),
                ..Capabilities::default()
            },
            versions,
            queries: current.queries(&Policy::default()),
            not_running: not_running.map(|what: String| {
                Error::usage(format!("job \"{}\" is {what}, so it has nothing to wait for", current.id))
                    .hint("name a service or system job that is running")
            }),
            is_stopped: current.stop,
            outside_rollout: None,
        }
        .without_copied_delay_steps()
    }

    fn version_state(&self, job: &Job) -> Version {
        let (spec, deployment) = (&job.spec, self.deployment_of(job.spec.version));
        let is_ungated = deployment.is_some_and(Deployment::is_active) && !spec.awaits_verdicts();
        Version {
            number: spec.version,
            content: job.content(),
            counts: spec.task_groups.iter().map(|group| (group.name.clone(), group.own_count())).collect(),
            images: job.images(),
            tag: job.tag(),
            is_held: spec.awaits_verdicts(),
            // System jobs are not paced, since a failed deployment of such a job prevents every later one.
            can_be_paced: is_ungated && spec.kind() == "service" && spec.multiregion.is_none(),
            not_gateable: is_ungated.then(|| {
                Error::usage(format!("Nomad judges the deployment of \"{}\" by itself, so it is not held", spec.id))
                    .hint(match spec.is_system() {
                        true => "submit the job with `sluicegate run`, or set health_check = \"manual\" in its update block".into(),
                        false => format!("`sluicegate gate {}` adopts it, unless it was forced or only scales the job", argument_for_job(&spec.id)),
                    })
            }),
            is_borrowed: spec.looks_borrowed(),
            own_values: (!spec.looks_borrowed()).then(|| spec.own_values()),
            temporary: spec.temporary(),
            is_delay_step: spec.is_delay_step(),
            is_stable: spec.stable && !spec.stop,
            is_empty: spec.stop || spec.active_groups().next().is_none(),
            rollout: deployment.map(|deployment| RolloutState {
                id: deployment.id.clone(),
                phase: deployment.phase(&self.deployments),
                reverted_to: deployment.reverted_to(),
            }),
            settings: spec.settings(),
            ..Version::default()
        }
    }
}

impl Deployment {
    /// The phase of this deployment. `all` are the deployments of its job, of which a newer one may have replaced it.
    pub fn phase(&self, all: &[Self]) -> Phase {
        let newer = all.iter().filter(|d| d.create_index > self.create_index).min_by_key(|d| d.create_index);
        match (self.status.as_str(), newer) {
            ("successful", _) => Phase::Succeeded,
            ("failed", _) => Phase::Failed(format!("Nomad says: {}", self.status_description)),
            (_, Some(newer)) => Phase::Superseded(format!(
                "deployment {} of version {} has replaced it",
                newer.short_id(),
                newer.job_version
            )),
            ("cancelled", None) => Phase::Superseded(format!("Nomad says: {}", self.status_description)),
            ("paused", None) => Phase::Paused,
            _ => Phase::Running,
        }
    }

    /// The version to which Nomad itself has reverted the job, as it can if the job is not borrowed. Only the status
    /// description tells of that.
    fn reverted_to(&self) -> Option<u64> {
        self.status_description.split_once("- rolling back to job version ")?.1.parse().ok()
    }
}
