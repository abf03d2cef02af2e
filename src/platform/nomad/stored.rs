//! A job that Nomad already has, for the commands that take its name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use futures::StreamExt;
use tokio::sync::OnceCell;

use super::{
    Nomad,
    batch_job::BatchJob,
    history::History,
    observer::Observer,
    spec::{Job, Spec},
    wire::{Allocation, Deployment, Evaluation},
};
use crate::{
    http::{Request, patiently},
    model::{
        Error, ErrorKind, Forecast, InstanceId, Instances, Output, PlatformCommand, Result, RolloutName,
        Temporary, argument_for_job,
    },
    platform::{Locator, Looked, Rollout, Target},
};

/// How many bytes to read from the end of a log for each line that is wanted. It allows for long lines.
const BYTES_PER_LINE: usize = 1024;

pub struct NamedJob {
    nomad: Nomad,
    id: String,
    may_read_nodes: OnceCell<()>,
}

/// A job as it was last read. It has only the typed view of each version, because a supervisor keeps many jobs in
/// memory. `whole` reads a version's JSON again on the rare occasion that it is submitted.
pub struct StoredJob {
    pub(super) nomad: Nomad,
    /// The current version.
    pub(super) spec: Arc<Spec>,
    versions: BTreeMap<u64, Arc<Spec>>,
    deployment: Option<Deployment>,
}

#[async_trait]
impl Locator for NamedJob {
    async fn look(&self, identify: Option<u64>, awaits_rollout: bool) -> Result<Looked> {
        let (nomad, id) = (&self.nomad, &self.id);
        let proof = self.may_read_nodes.get_or_try_init(|| async { nomad.servers().await.map(drop) });
        let (mut history, _) = tokio::try_join!(nomad.history(id), proof)?;
        if awaits_rollout && !is_scheduled(&history) {
            history = Box::pin(self.await_scheduler(history)).await?;
        }
        let current = history.current().ok_or_else(|| {
            Error::usage(format!("there is no job \"{id}\" in namespace \"{}\"", nomad.namespace()))
                .hint("check the name and --namespace; `sluicegate run FILE` submits a job")
        })?;
        let mut state = history.state(nomad, &current.spec);
        if let Some((job, version)) = history
            .versions
            .iter()
            .zip(&mut state.versions)
            .find(|(job, _)| Some(job.spec.version) == identify)
        {
            version.fingerprint = Box::pin(nomad.fingerprint_if_allowed(job)).await?;
        }
        let (version, deployment) =
            (current.spec.version, history.deployment_of(current.spec.version).cloned());
        let versions: BTreeMap<u64, Arc<Spec>> =
            history.versions.into_iter().map(|job| (job.spec.version, job.spec.into())).collect();
        let spec = versions.get(&version).cloned().unwrap_or_default();
        Ok((state, Arc::new(StoredJob { nomad: nomad.clone(), spec, versions, deployment })))
    }
}

fn is_scheduled(history: &History) -> bool {
    !history.lacks_a_version()
        && history.current().is_none_or(|job| history.deployment_of(job.spec.version).is_some())
}

impl NamedJob {
    /// Waits until the scheduler has dealt with the current version, and returns the history as of then. A version has
    /// no deployment before that, and may turn out to need none.
    async fn await_scheduler(&self, mut before: History) -> Result<History> {
        let (nomad, id) = (&self.nomad, &self.id);
        let mut evaluations = nomad.http.watch::<Vec<Evaluation>>(nomad.get(&["job", id, "evaluations"]));
        let version = |history: &History| history.current().map(|job| job.spec.version);
        loop {
            let is_idle =
                matches!(evaluations.next().await, Some(Ok(all)) if !all.iter().any(Evaluation::is_due));
            let history = nomad.history(id).await?;
            // An idle scheduler proves nothing about a version that was submitted after the evaluations were read.
            if is_scheduled(&history) || is_idle && version(&history) == version(&before) {
                return Ok(history);
            }
            before = history;
        }
    }
}

#[async_trait]
impl Target for StoredJob {
    async fn observe(&self, instances: Instances) -> Result<Arc<dyn Rollout>> {
        let (nomad, spec) = (&self.nomad, &self.spec);
        let observer = |deployment: Deployment| Observer::new(nomad, spec, self.versions.clone(), deployment);
        if instances == Instances::OfBatchJob {
            return Ok(Arc::new(BatchJob { nomad: nomad.clone(), spec: spec.clone() }));
        }
        if instances != Instances::OfRollout {
            return Ok(Arc::new(Observer { instances, ..observer(Deployment::standing_for(spec)) }));
        }
        let mut observer = observer(self.deployment()?.clone());
        // The job's allocations are read before the deployment's, so that one that is placed in between is not taken
        // for part of an earlier deployment.
        let read = |request: Request| patiently(move || nomad.http.read::<Vec<Allocation>>(request.clone()));
        let of_job = read(nomad.get(&["job", &spec.id, "allocations"])).await?;
        let members = read(nomad.get(&["deployment", "allocations", &observer.deployment.id])).await?;
        let members: BTreeSet<String> = members.into_iter().map(|allocation| allocation.id).collect();
        let outsiders =
            of_job.into_iter().filter(|a| a.job_version == spec.version && !members.contains(&a.id));
        observer.outsiders = outsiders.map(|allocation| allocation.id).collect();
        Ok(Arc::new(observer))
    }

    async fn apply(&self, command: &PlatformCommand) -> Result<()> {
        self.carry_out(command).await
    }

    async fn forecast(&self, version: u64, temporary: &Temporary) -> Result<Forecast> {
        self.plan_again(version, &[], temporary).await
    }

    async fn forecast_move(&self, nodes: &[String], temporary: &Temporary) -> Result<Forecast> {
        self.plan_again(self.spec.version, nodes, temporary).await
    }

    async fn zones(&self, attribute: &str) -> Result<BTreeSet<String>> {
        self.nomad.zones_for(&self.spec, attribute).await
    }

    async fn prove_writable(&self) -> Result<()> {
        self.nomad.plan(&self.whole(self.spec.version).await?).await.map(drop)
    }

    async fn stderr_tail(&self, instance: &InstanceId, lines: usize) -> Option<Output> {
        let (nomad, spec) = (&self.nomad, &self.spec);
        let allocations: Vec<Allocation> =
            nomad.http.read(nomad.get(&["job", &spec.id, "allocations"])).await.ok()?;
        let allocation = allocations.iter().find(|allocation| allocation.id == *instance.0)?;
        let task = allocation.suspect(spec.group(&allocation.task_group)?)?;
        let request = nomad.get(&["client", "fs", "logs", &allocation.id]).with("task", Some(task));
        let request =
            request.with("type", Some("stderr")).with("plain", Some(true)).with("origin", Some("end"));
        let reply =
            nomad.http.send(request.with("offset", Some(lines.saturating_mul(BYTES_PER_LINE)))).await.ok()?;
        Output::tail(task, &String::from_utf8_lossy(&reply.body), lines)
    }
}

impl StoredJob {
    async fn plan_again(&self, version: u64, avoided: &[String], temporary: &Temporary) -> Result<Forecast> {
        let (nomad, id) = (&self.nomad, &self.spec.id);
        let history = nomad.history(id).await?;
        let job = history.version(version).ok_or_else(|| no_longer_kept(version))?;
        let job = job.without_temporary().to_borrowed().held_with(temporary).for_submission();
        let first_batches = nomad.first_batches(&job.off_nodes(avoided), &history).await?;
        Ok(Forecast { first_batches, fingerprint: None })
    }

    pub(super) fn deployment(&self) -> Result<&Deployment> {
        self.deployment
            .as_ref()
            .ok_or_else(|| Error::conflict(format!("version {} has no deployment", self.spec.version)))
    }

    pub(super) async fn whole(&self, version: u64) -> Result<Job> {
        let versions = self.nomad.versions(&self.spec.id).await?;
        let job = versions.into_iter().find(|job| job.spec.version == version);
        job.ok_or_else(|| no_longer_kept(version))
    }
}

pub(super) fn no_longer_kept(version: u64) -> Error {
    Error::conflict(format!("Nomad no longer has version {version} of the job"))
}

impl Nomad {
    pub fn job(&self, id: &str) -> Arc<dyn Locator> {
        Arc::new(NamedJob { nomad: self.clone(), id: id.into(), may_read_nodes: OnceCell::new() })
    }

    /// The jobs in this namespace that have a deployment under way, and a message for each of them that cannot be read.
    pub async fn jobs_rolling_out(&self) -> Result<(Vec<Looked>, Vec<String>)> {
        let all: Vec<Deployment> = patiently(|| self.http.read(self.get(&["deployments"])))
            .await
            .map_err(|e| self.lacks(e, "read-job"))?;
        let active = all.iter().filter(|deployment| deployment.is_active());
        let (mut jobs, mut unseen) = (Vec::new(), Vec::new());
        for (namespace, id) in
            active.map(|d| (&d.namespace, &d.job_id)).collect::<BTreeSet<(&String, &String)>>()
        {
            match self.in_namespace(namespace).job(id).look(None, false).await {
                Err(error) if error.kind == ErrorKind::Usage => {}
                Err(error) => unseen.push(format!("job \"{id}\": {error}")),
                Ok(job) => jobs.push(job),
            }
        }
        Ok((jobs, unseen))
    }

    /// What the keys of this namespace's jobs begin with.
    pub async fn key(&self) -> Result<Vec<String>> {
        let region = self.region_name().await?;
        let namespace = Some(self.namespace()).filter(|namespace| *namespace != "*");
        Ok(["nomad", &region].into_iter().chain(namespace).map(String::from).collect())
    }

    pub async fn region_name(&self) -> Result<String> {
        match &self.region {
            Some(region) => Ok(region.clone()),
            None => self
                .home
                .get_or_try_init(|| async { Ok(self.servers().await?.region().into()) })
                .await
                .cloned(),
        }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    /// The name of a job's rollout. `job` must have its region filled in, as a stored job has.
    pub(super) fn name_of(&self, job: &Spec) -> RolloutName {
        let region = job.region.as_deref().unwrap_or("global");
        let mut arguments = vec![argument_for_job(&job.id)];
        if self.namespace() != "default" {
            arguments.extend(["--namespace".into(), self.namespace().into()]);
        }
        if let Some(region) = &self.region {
            arguments.extend(["--region".into(), region.clone()]);
        }
        RolloutName {
            target: job.id.clone(),
            key: ["nomad", region, self.namespace(), &job.id].map(String::from),
            id: String::new(),
            version: job.version,
            arguments,
            purpose: None,
            occasion: Default::default(),
        }
    }
}
