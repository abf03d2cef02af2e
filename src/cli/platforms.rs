//! Which platform a target or `--platform` names, and the connection to it.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use clap::{Args, ValueEnum};

use super::{connection::given, context::Context};
use crate::{
    engine::Executor,
    lifecycle::{Conduct, Goal, Submit, choose_settings},
    model::{
        Error, KUBERNETES, Policy, Proposal, Resolved, Result, SWARM, Settings, Summary, job_in_argument,
    },
    platform::{
        Locator, Platform, Submitter,
        nomad::Preview,
        swarm::{self, Engine, Swarm, Wanted},
    },
};

#[cfg(feature = "kubernetes")]
use crate::platform::kubernetes::Kubernetes;

type Prepared = (Proposal, Arc<dyn Submitter>);

#[derive(Args)]
pub struct PlatformFlags {
    /// The orchestrator; can be repeated. Swarm can be audited, but not supervised
    #[arg(long, env = "SLUICEGATE_PLATFORM", value_enum, value_delimiter = ',', default_value = "nomad")]
    pub platform: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Name {
    Nomad,
    #[value(alias = "k8s")]
    Kubernetes,
    Swarm,
}

#[derive(Args, Clone)]
pub struct KubernetesFlags {
    /// The kubeconfig to use, in place of KUBECONFIG, ~/.kube/config or the pod's own service account
    #[arg(long, value_name = "FILE", help_heading = "Kubernetes")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME", help_heading = "Kubernetes")]
    context: Option<String>,
}

#[derive(Args, Clone)]
pub struct DockerFlags {
    /// A manager's engine, as unix:// or tcp:// [default: unix:///var/run/docker.sock]
    #[arg(long, env = "DOCKER_HOST", value_name = "URL", help_heading = "Swarm")]
    docker_host: Option<String>,
    /// Any value turns on TLS
    #[arg(long, env = "DOCKER_TLS_VERIFY", value_name = "1", help_heading = "Swarm")]
    docker_tls_verify: Option<String>,
    /// The folder with ca.pem, cert.pem and key.pem [default: ~/.docker]
    #[arg(long, env = "DOCKER_CERT_PATH", value_name = "FOLDER", help_heading = "Swarm")]
    docker_cert_path: Option<String>,
}

impl DockerFlags {
    pub fn connect(&self) -> Result<Swarm> {
        let tls_verify = given::<String>(&self.docker_tls_verify).is_some();
        Swarm::new(Engine {
            host: given(&self.docker_host),
            tls_verify,
            cert_path: given(&self.docker_cert_path),
        })
    }
}

impl PlatformFlags {
    pub async fn open(&self, context: &Context) -> Result<Vec<Arc<dyn Platform>>> {
        let mut platforms: Vec<Arc<dyn Platform>> = Vec::new();
        for name in self.platform.iter().collect::<BTreeSet<&Name>>() {
            platforms.push(match name {
                Name::Nomad => Arc::new(context.nomad.clone()),
                Name::Kubernetes => context.kubernetes.platform().await?,
                Name::Swarm => Arc::new(context.docker.connect()?),
            });
        }
        Ok(platforms)
    }
}

impl Context {
    pub async fn locate(&self, name: &str) -> Result<Arc<dyn Locator>> {
        match (name.strip_prefix(KUBERNETES), name.strip_prefix(SWARM)) {
            (Some(workload), _) => self.kubernetes.locate(workload).await,
            (_, Some(service)) => Ok(self.docker.connect()?.service_named(service)),
            _ => Ok(self.nomad.job(job_in_argument(name))),
        }
    }

    /// Runs a lifecycle for the target with this name.
    pub async fn run_lifecycle(&self, name: &str, goal: Goal) -> Result<Summary> {
        Executor::new(self.gatekeeper.clone(), self.locate(name).await?).run(goal, Conduct::COMMAND).await
    }

    pub async fn submit(
        &self,
        submit: Submit,
        locator: Arc<dyn Locator>,
        change: Arc<dyn Submitter>,
    ) -> Result<Summary> {
        let mut executor = Executor::new(self.gatekeeper.clone(), locator).submitting(change);
        let result = executor.run(Goal::Submit(submit.into()), Conduct::COMMAND).await;
        if self.member.is_some() {
            executor.unlock().await;
        }
        result
    }

    /// Refuses `--max-parallel`. Call it for a Kubernetes workload, whose own strategy sets the size of a batch.
    pub fn refuse_batch_size(&self) -> Result<()> {
        let refusal = Error::usage("on Kubernetes the workload's strategy sets the size of a batch");
        match self.gatekeeper.settings.0.contains_key("max_parallel") {
            true => Err(refusal.hint("leave --max-parallel out")),
            false => Ok(()),
        }
    }

    pub fn show_preview(&self, preview: &Preview) {
        self.printer.preview(self.member.as_deref(), preview);
    }

    /// Combines the command's settings with `job`, the job's own, and resolves them. `is_forced` turns the gate off.
    pub fn resolve(&self, job: &Settings, is_forced: bool) -> Result<Resolved> {
        let chosen = choose_settings(Conduct::COMMAND, &self.gatekeeper.settings, &Settings::default(), job);
        chosen
            .resolve()
            .map(|resolved| Resolved { policy: Policy { ungated: is_forced, ..resolved.policy }, ..resolved })
    }

    /// Prepares the update of a Swarm service. With `again`, its tasks are replaced even if nothing has changed.
    pub async fn prepare_update(&self, name: &str, wanted: &Wanted, again: bool) -> Result<Prepared> {
        self.propose_update(self.docker.connect()?.prepare(name, wanted, again).await?, false)
    }

    pub fn propose_update(&self, mut update: swarm::Prepared, is_forced: bool) -> Result<Prepared> {
        let resolved = self.resolve(&update.settings(), is_forced)?;
        (update.shape, update.is_forced) = (resolved.shape.clone(), is_forced);
        update.zero_downtime = resolved.policy.zero_downtime;
        Ok((update.proposal(&resolved.policy, resolved.require_checks)?, Arc::new(update)))
    }

    /// The key of the named target, which need not exist any more. Without a name, returns the prefix that the keys of
    /// the Nomad namespace's jobs share.
    pub async fn key(&self, name: Option<&str>) -> Result<Vec<String>> {
        #[cfg(feature = "kubernetes")]
        if let Some(workload) = name.and_then(|name| name.strip_prefix(KUBERNETES)) {
            return Ok(Kubernetes::key_of(workload)?.into());
        }
        if let Some(service) = name.and_then(|name| name.strip_prefix(SWARM)) {
            return Ok(Swarm::key_of(service).into());
        }
        Ok(self.nomad.key().await?.into_iter().chain(name.map(job_in_argument).map(String::from)).collect())
    }
}

#[cfg(feature = "kubernetes")]
impl KubernetesFlags {
    async fn connect(&self) -> Result<Kubernetes> {
        Kubernetes::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    async fn platform(&self) -> Result<Arc<dyn Platform>> {
        Ok(Arc::new(self.connect().await?))
    }

    async fn locate(&self, workload: &str) -> Result<Arc<dyn Locator>> {
        Kubernetes::key_of(workload)?;
        self.connect().await?.workload_named(workload)
    }

    pub async fn prepare_restart(&self, workload: &str) -> Result<Prepared> {
        Kubernetes::key_of(workload)?;
        self.connect().await?.prepare_restart(workload).await
    }

    pub async fn prepare_rollback(&self, workload: &str, to: u64) -> Result<Prepared> {
        self.connect().await?.prepare_rollback(workload, to).await
    }
}

#[cfg(not(feature = "kubernetes"))]
impl KubernetesFlags {
    async fn platform<T>(&self) -> Result<T> {
        Err(Error::usage("this build has no Kubernetes support")
            .hint("build it with the `kubernetes` feature"))
    }

    async fn locate(&self, _: &str) -> Result<Arc<dyn Locator>> {
        self.platform().await
    }

    pub async fn prepare_restart(&self, _: &str) -> Result<Prepared> {
        self.platform().await
    }

    pub async fn prepare_rollback(&self, _: &str, _: u64) -> Result<Prepared> {
        self.platform().await
    }
}
