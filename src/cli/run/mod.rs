//! `sluicegate run`.

mod nomad;
mod swarm;

use std::path::PathBuf;

use clap::{Args, builder::NonEmptyStringValueParser};

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating},
    platforms::{KUBERNETES, SWARM},
    settings::SUBMITTING,
};
use crate::{
    model::{Claim, Error, ErrorKind, Outcome, Query, Result, Settings, Submission, Summary},
    platform::Change,
    rollout::{Aftermath, Gatekeeper},
};

pub use self::nomad::Values;

#[derive(Args)]
pub struct Run {
    /// A Nomad job in HCL or JSON, - for stdin, or swarm:SERVICE
    file: PathBuf,
    /// The new image of a Swarm service
    #[arg(long, value_name = "REF", conflicts_with = "spec", value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The whole new spec of a Swarm service, in JSON
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// Show the plan, the batches and what would be awaited, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Submit and exit, leaving the rollout held for `sluicegate gate`
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
    /// Roll an unchanged job out again, as after a failure
    #[arg(long)]
    redeploy: bool,
    /// Roll out without the gate, even while Consul is down
    #[arg(long)]
    force: bool,
    /// Submit only if the job's modify index is this; 0 means that the job must be new
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    /// Keep the counts that the job's groups have now
    #[arg(long)]
    preserve_counts: bool,
    #[command(flatten)]
    values: Values,
    /// Accepted as `nomad job run` takes it. The format is told from the content.
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    gating: Gating<SUBMITTING>,
    #[command(flatten)]
    common: Common,
}

impl Execute for Run {
    fn common(&self) -> &Common {
        &self.common
    }

    fn choices(&self) -> Choices {
        self.gating.choices()
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        match self.file.to_string_lossy() {
            target if target.starts_with(KUBERNETES) => {
                Err(Error::usage("sluicegate does not submit Kubernetes workloads")
                    .hint("apply it with kubectl or Helm, then run `sluicegate gate` with this target"))
            }
            target if target.starts_with(SWARM) => self.update_service(&target[SWARM.len()..], context).await,
            _ if self.image.is_some() || self.spec.is_some() => {
                Err(Error::usage("--image and --spec are for a Swarm service")
                    .hint("name it as swarm:SERVICE"))
            }
            _ => self.submit_job(context).await,
        }
    }
}

impl Run {
    /// The first batch starts on submission, so the catalog must be known to be readable before that.
    async fn prove_gateable(&self, queries: &[Query], gatekeeper: &Gatekeeper) -> Result<()> {
        if self.force {
            gatekeeper
                .warn("--force: THE GATE IS OFF. Nothing checks that clients can find the new instances");
            return Ok(());
        }
        gatekeeper.store.consul.prove_readable(queries).await
    }

    /// Submits the change with these settings, or without any resumes it.
    async fn roll_out(
        &self,
        job: &dyn Change,
        settings: Option<Settings>,
        gatekeeper: &Gatekeeper,
    ) -> Result<Summary> {
        let title = job.title();
        let claim = if settings.is_some() { Claim::Submit(job.modify_index()) } else { Claim::OutwaitDead };
        let mut post = match self.force {
            true => gatekeeper.force_post(&title).await,
            false => gatekeeper.take_post(&title, self.gating.claim(claim)).await?,
        };
        let rollout = if let Some(Settings(settings)) = settings {
            let (version, borrowed) = job.next_version();
            post.announce(Submission { version, settings, borrowed, had_hook: false }).await?;
            let submitted = job.submit().await;
            // Any other error may have come after the job got through.
            if submitted.as_ref().is_err_and(|error| error.kind != ErrorKind::Unavailable) {
                post.retract().await;
            }
            submitted?
        } else {
            gatekeeper.set_resume("run the same command again".into());
            gatekeeper.note("this job is already submitted and held; resuming");
            job.resume().await?
        };
        match rollout {
            Some(rollout) if self.detach => Ok(post.detach(&*rollout).await),
            Some(rollout) => post.see_through(&*rollout, Aftermath::AsAsked).await,
            None if self.force => Ok(Summary::new(
                Outcome::Detached,
                format!("submitted {}, for the platform to roll out by itself", title.target),
            )),
            None => Ok(Summary::new(
                Outcome::Succeeded,
                format!("submitted {}, which has nothing to roll out", title.target),
            )),
        }
    }
}
