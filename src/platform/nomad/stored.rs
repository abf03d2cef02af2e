//! A job that Nomad already has, for the commands that take its name.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::{
    Deployment, Nomad,
    history::History,
    spec::{Job, Spec},
    wire,
};
use crate::{
    http::patiently,
    model::{Error, ErrorKind, Policy, Query, Result, RolloutName},
    platform::{Rollout, Target},
};

pub struct StoredJob {
    nomad: Nomad,
    history: History,
    current: Job,
}

#[async_trait]
impl Target for StoredJob {
    fn title(&self) -> RolloutName {
        self.nomad.title(&self.current.spec)
    }

    fn queries(&self) -> Vec<Query> {
        self.current.spec.queries(&Policy::default())
    }

    async fn prove_writable(&self) -> Result<()> {
        self.nomad.plan(&self.current).await.map(drop)
    }

    /// The deployment that follows a hand-back does not count: it restarts nothing.
    async fn rollout(&self) -> Result<Option<Box<dyn Rollout>>> {
        let spec = &self.current.spec;
        match self.history.deployment_of(spec.version) {
            _ if self.history.is_hand_back(&self.current) => Ok(None),
            Some(deployment) if deployment.is_active() && !spec.awaits_verdicts() => Err(Error::usage(
                format!("Nomad judges the deployment of \"{}\" by itself, so it cannot be held", spec.id),
            )
            .hint(
                "submit the job with `sluicegate run`, or set health_check = \"manual\" in its update block",
            )),
            Some(deployment) => {
                Ok(Some(Deployment::attach(&self.nomad, &self.history, deployment, None).await?))
            }
            None => self.nomad.await_deployment(&spec.id, spec.version, None).await,
        }
    }

    async fn latest(&self) -> Result<Box<dyn Rollout>> {
        match self.history.deployment_of(self.current.spec.version) {
            Some(deployment)
                if deployment.status != "successful" && !self.history.is_hand_back(&self.current) =>
            {
                Deployment::attach(&self.nomad, &self.history, deployment, None).await
            }
            _ => Ok(Deployment::standing(&self.nomad, &self.history, &self.current)),
        }
    }

    fn standing(&self) -> Result<Box<dyn Rollout>> {
        let spec = &self.current.spec;
        if spec.stop || !matches!(spec.kind(), "service" | "system") {
            let what = if spec.stop { "stopped".into() } else { format!("a {} job", spec.kind()) };
            return Err(Error::usage(format!(
                "job \"{}\" is {what}, so it has nothing to wait for",
                spec.id
            ))
            .hint("name a service or system job that is running"));
        }
        Ok(Deployment::standing(&self.nomad, &self.history, &self.current))
    }
}

impl Nomad {
    /// A job that Nomad has.
    pub async fn job(&self, id: &str) -> Result<StoredJob> {
        let (history, _) = tokio::try_join!(self.history(id), self.servers())?;
        let current = history.current().cloned().ok_or_else(|| {
            Error::usage(format!("there is no job \"{id}\" in namespace \"{}\"", self.namespace()))
                .hint("check the name and --namespace; `sluicegate run FILE` submits a job")
        })?;
        Ok(StoredJob { nomad: self.clone(), history, current })
    }

    /// The jobs in this namespace that have a deployment under way.
    pub async fn jobs_rolling_out(&self) -> Result<Vec<Box<dyn Target>>> {
        let all: Vec<wire::Deployment> = patiently(|| self.http.read(self.get(&["deployments"])))
            .await
            .map_err(|e| self.lacks(e, "read-job"))?;
        let active = all.iter().filter(|deployment| deployment.is_active());
        let mut jobs: Vec<Box<dyn Target>> = Vec::new();
        for (namespace, id) in
            active.map(|d| (&d.namespace, &d.job_id)).collect::<BTreeSet<(&String, &String)>>()
        {
            match self.in_namespace(namespace).job(id).await {
                Ok(job) if !job.history.is_hand_back(&job.current) => jobs.push(Box::new(job)),
                Err(error) if error.kind != ErrorKind::Usage => return Err(error),
                _ => {}
            }
        }
        Ok(jobs)
    }

    /// What the keys of this namespace's jobs begin with.
    pub async fn key(&self) -> Result<Vec<String>> {
        let region = self.region_name().await?;
        let namespace = Some(self.namespace()).filter(|namespace| *namespace != "*");
        Ok(["nomad", &region].into_iter().chain(namespace).map(String::from).collect())
    }

    pub(super) async fn region_name(&self) -> Result<String> {
        match &self.region {
            Some(region) => Ok(region.clone()),
            None => Ok(self.servers().await?.region().into()),
        }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    /// Takes a stored job, which has its region and namespace filled in.
    pub(super) fn title(&self, job: &Spec) -> RolloutName {
        let region = job.region.as_deref().unwrap_or("global");
        let mut arguments = vec![job.id.clone()];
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
        }
    }
}
