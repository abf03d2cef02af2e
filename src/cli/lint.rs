//! `sluicegate lint`.

use std::{path::Path, time::Duration};

use clap::Args;
use tokio::time::timeout;

use super::{
    context::{Context, Execute},
    flags::Common,
    run::Values,
};
use crate::{
    lint::Report,
    model::{
        Error, JobFacts, KUBERNETES, Outcome, Result, SWARM, Selection, Settings, StoreError, Summary,
        job_in_argument,
    },
};

/// How long to wait for Consul's list of supervisors.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Lint {
    /// Job files, or the IDs of jobs in Nomad
    #[arg(value_name = "FILE|JOB", required_unless_present = "all")]
    jobs: Vec<String>,
    /// Rank every running job by its risk, in all namespaces unless --namespace names one
    #[arg(long, conflicts_with = "jobs")]
    all: bool,
    /// How long proxies go on sending to an instance that has left the catalog [default: 5s, or 20s with
    /// Traefik's tags]
    #[arg(long, env = "SLUICEGATE_SHUTDOWN_DELAY", value_name = "DURATION", value_parser = Settings::parse_duration)]
    shutdown_delay: Option<Duration>,
    #[command(flatten)]
    values: Values,
    #[command(flatten)]
    common: Common,
}

impl Execute for Lint {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        true
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let mut jobs = Vec::new();
        for argument in &self.jobs {
            jobs.push(self.read(argument, context).await?);
        }
        if self.all {
            let namespace = self.common.connections.namespaces().is_empty().then_some("*");
            jobs = context.nomad.at(namespace, None).facts_of_all(|_| true).await?;
        }
        for job in jobs.iter().filter(|job| job.groups.is_empty() && !self.all) {
            context
                .gatekeeper
                .warn(format!("{} runs no service, so it has no requests to lose", job.name.target));
        }
        let report = Report::of(&jobs, self.shutdown_delay, self.supervisors(context).await.as_deref());
        context.printer.lint(&report, self.all);
        Ok(Summary::new(
            if report.findings().next().is_none() { Outcome::Succeeded } else { Outcome::Failed },
            "",
        ))
    }
}

impl Lint {
    /// What each running supervisor covers. If Consul does not answer, this warns and returns `None`, since the other
    /// findings do not need Consul.
    async fn supervisors(&self, Context { gatekeeper, .. }: &Context) -> Option<Vec<Selection>> {
        let read = timeout(PATIENCE, gatekeeper.store.supervisors()).await;
        match read.unwrap_or_else(|_| Err(StoreError::silent())) {
            Ok(all) if all.is_empty() && self.all => {
                gatekeeper.warn("no supervisor runs, so only what sluicegate itself submits is gated");
                Some(all)
            }
            Ok(all) => Some(all),
            Err(error) => {
                gatekeeper.warn(format!("it is not known which jobs a supervisor covers: {error}"));
                None
            }
        }
    }

    async fn read(&self, argument: &str, context: &Context) -> Result<JobFacts> {
        let nomad = &context.nomad;
        if argument.starts_with(KUBERNETES) || argument.starts_with(SWARM) {
            return Err(
                Error::usage("lint takes only Nomad jobs").hint(format!("run: sluicegate doctor {argument}"))
            );
        }
        // Anything but a folder is read as a file. A folder may share its name with a job, and a pipe must count as a
        // file.
        if argument == "-" || Path::new(argument).metadata().is_ok_and(|file| !file.is_dir()) {
            let file = self.values.read(argument.into(), context).await?;
            return nomad.facts_of(&file.parse(nomad).await?).await;
        }
        nomad.facts_of_stored(job_in_argument(argument)).await?.ok_or_else(|| {
            Error::usage(format!(
                "\"{argument}\" is neither a file nor a job in namespace \"{}\"",
                nomad.namespace()
            ))
            .hint("check the path, or pass --namespace; `sluicegate lint --all` finds every job")
        })
    }
}
