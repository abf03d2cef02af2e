//! A job that Nomad already has, for the commands that take its name.

use super::{Deployment, Nomad, history::History, spec::Job};
use crate::{
    error::{Error, Result},
    gate::Query,
    platform::Title,
};

pub struct StoredJob {
    nomad: Nomad,
    history: History,
    current: Job,
}

impl StoredJob {
    pub fn title(&self) -> Title {
        self.nomad.title(&self.current)
    }

    pub fn queries(&self) -> Vec<Query> {
        self.current.spec.queries()
    }

    pub async fn prove_writable(&self) -> Result<()> {
        self.nomad.plan(&self.current).await.map(drop)
    }

    /// The current version's deployment, which may have ended. The one that follows a hand-back does not
    /// count: it restarts nothing.
    pub async fn deployment(&self) -> Result<Option<Deployment>> {
        let spec = &self.current.spec;
        match self.history.deployment_of(spec.version) {
            _ if self.history.is_hand_back(&self.current) => Ok(None),
            Some(deployment) if deployment.is_active() && !spec.is_manual() => Err(Error::usage(format!(
                "Nomad judges the deployment of \"{}\" by itself, so it cannot be held",
                spec.id
            ))
            .hint(
                "submit the job with `sluicegate run`, or set health_check = \"manual\" in its update block",
            )),
            Some(deployment) => {
                Ok(Some(Deployment::attach(&self.nomad, &self.history, deployment, None).await?))
            }
            None => self.nomad.await_deployment(&spec.id, spec.version, None).await,
        }
    }

    /// The job's allocations as they run, whatever deployment started them.
    pub fn standing(&self) -> Result<Deployment> {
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

    /// Takes a stored job, which has its region and namespace filled in.
    pub(super) fn title(&self, job: &Job) -> Title {
        let region = job.spec.region.as_deref().unwrap_or("global");
        let mut arguments = vec![job.spec.id.clone()];
        if self.namespace() != "default" {
            arguments.extend(["--namespace".into(), self.namespace().into()]);
        }
        if let Some(region) = &self.region {
            arguments.extend(["--region".into(), region.clone()]);
        }
        Title {
            target: job.spec.id.clone(),
            key: ["nomad", region, self.namespace(), &job.spec.id].map(String::from).into(),
            id: String::new(),
            version: job.spec.version,
            arguments,
        }
    }
}
