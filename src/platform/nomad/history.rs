//! What a job's stored versions say about earlier rollouts.

use super::{borrow::Borrowed, spec::Job, wire::Deployment};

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

    /// See `NO_FURTHER_DEPLOYMENT`.
    pub fn bars_deployments(&self) -> bool {
        let last = self.deployments.iter().max_by_key(|deployment| deployment.create_index);
        self.current().is_some_and(|job| job.spec.is_system())
            && last.is_some_and(|last| matches!(last.status.as_str(), "failed" | "cancelled"))
    }

    pub fn last_stable_before(&self, version: u64) -> Option<&Job> {
        self.versions.iter().find(|job| job.spec.version < version && job.spec.stable && !job.spec.stop)
    }

    /// Whether this version only gives back what the successful one before it had borrowed.
    pub fn is_hand_back(&self, job: &Job) -> bool {
        let before = job.spec.version.checked_sub(1).and_then(|version| self.version(version));
        !job.spec.looks_borrowed()
            && before.is_some_and(|before| {
                before.spec.stable && before.spec.looks_borrowed() && before.is_twin_of(job)
            })
    }

    /// The owner's own `update` values for this version, if any stored version shows them.
    pub fn originals_of(&self, job: &Job) -> Option<Borrowed> {
        let own =
            self.versions.iter().rev().filter(|other| !other.spec.looks_borrowed() && other.is_twin_of(job));
        own.min_by_key(|other| other.spec.version.abs_diff(job.spec.version))
            .map(|own| Borrowed::of(&own.spec))
    }

    /// The failed version that the current one is a revert of, if nothing else has happened since.
    pub fn reverted_failure(&self) -> Option<(&Job, &Deployment)> {
        let current = self.current()?;
        let failed = self.versions.iter().find(|job| !job.is_twin_of(current))?;
        let deployment = self.deployment_of(failed.spec.version).filter(|d| d.status == "failed")?;
        self.last_stable_before(failed.spec.version)?.is_twin_of(current).then_some((failed, deployment))
    }
}
