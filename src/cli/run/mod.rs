//! `sluicegate run`.

mod compose;
mod nomad;
mod swarm;

use std::{path::PathBuf, sync::Arc};

use clap::{Arg, Args, builder::NonEmptyStringValueParser};

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating, IgnoreFreeze, Why},
    settings::SUBMITTING,
};
use crate::{
    lifecycle::Submit,
    model::{Error, KUBERNETES, Proposal, Result, SWARM, Summary},
    platform::{Locator, Submitter},
};

use self::nomad::Submitting;
pub use self::nomad::Values;

#[derive(Args)]
#[command(mut_arg("consul_namespace", as_part_of_the_job))]
pub struct Run {
    /// A Nomad job in HCL or JSON, - for stdin, swarm:SERVICE, or swarm:STACK with a compose file
    file: PathBuf,
    /// The new image of a Swarm service
    #[arg(long, value_name = "REF", conflicts_with = "spec", value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The whole new spec of a Swarm service, in JSON
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// The compose file of a Swarm stack, in which each service that changes is gated; can be repeated
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "spec", "detach"])]
    compose_file: Vec<String>,
    /// Send the docker CLI's login for the image to Swarm, as `docker service update` does with this flag
    #[arg(long)]
    with_registry_auth: bool,
    /// Show the plan, the batches and what would be awaited, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run: exit 6 if there is something to do, and 0 if there is not
    #[arg(long, requires = "dry_run")]
    detailed_exitcode: bool,
    /// Submit and exit, leaving the rollout held for `sluicegate gate`
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
    /// Roll an unchanged job out again, as after a failure
    #[arg(long)]
    redeploy: bool,
    /// Roll out without the gate, even while Consul is down
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    submitting: Submitting,
    #[command(flatten)]
    values: Values,
    /// Accepted as `nomad job run` takes it. The format is told from the content.
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    gating: Gating<SUBMITTING>,
    #[command(flatten)]
    freeze: IgnoreFreeze,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    common: Common,
}

/// Detaches `--consul-namespace` from its variable. As with `nomad job run`, the flag changes the job and
/// `CONSUL_NAMESPACE` does not.
pub fn as_part_of_the_job(consul_namespace: Arg) -> Arg {
    consul_namespace.env(None).help(
        "Put the job's services in this namespace; CONSUL_NAMESPACE only says where to look (Consul Enterprise)",
    )
}

impl Execute for Run {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        self.dry_run
    }

    fn tells_drift(&self) -> bool {
        self.detailed_exitcode
    }

    fn choices(&self) -> Choices {
        self.freeze.add_to(self.gating.choices_to_start(&self.why), self.why.reason.as_ref())
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        match self.file.to_string_lossy() {
            target if target.starts_with(KUBERNETES) => {
                Err(Error::usage("sluicegate does not submit Kubernetes workloads")
                    .hint("apply it with kubectl or Helm, then run `sluicegate gate` with this target"))
            }
            target if target.starts_with(SWARM) => self.update_service(&target[SWARM.len()..], context).await,
            _ if self.image.is_some()
                || self.spec.is_some()
                || !self.compose_file.is_empty()
                || self.with_registry_auth =>
            {
                Err(Error::usage("--image, --spec, --compose-file and --with-registry-auth are for Swarm")
                    .hint("name the target as swarm:SERVICE or swarm:STACK"))
            }
            _ => self.submit_job(context).await,
        }
    }
}

impl Run {
    async fn submit(
        &self,
        proposal: Proposal,
        locator: Arc<dyn Locator>,
        change: Arc<dyn Submitter>,
        context: &Context,
    ) -> Result<Summary> {
        let Self { redeploy, dry_run, detach, force, .. } = *self;
        context
            .submit(
                Submit { proposal, redeploy, dry_run, detach, force, ..Submit::default() },
                locator,
                change,
            )
            .await
    }
}
