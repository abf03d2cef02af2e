//! `sluicegate run`.

use std::{env, path::PathBuf};

use clap::Args;

use super::{Common, Context, Following};
use crate::{
    error::{Error, Result},
    platform::nomad::{JobFile, JobInput, Options, Prepared, Previous},
    rollout::{Outcome, Settings, Summary},
};

#[derive(Args)]
pub struct Run {
    /// A job in HCL or JSON, or - for stdin
    file: PathBuf,
    /// Show the plan, the batches and what would be awaited, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Submit and exit, leaving the rollout held for `sluicegate gate`
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
    /// Roll an unchanged job out again, as after a failure
    #[arg(long)]
    redeploy: bool,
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
    pub following: Following,
    #[command(flatten)]
    pub common: Common,
}

/// The values that a job file takes from outside.
#[derive(Args)]
pub struct Values {
    /// Set an HCL variable; beats --var-file, which beats NOMAD_VAR_*
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// Read HCL variables from a file
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
    /// Fill $NAME and ${NAME} from the environment: these names, or all that are set
    #[arg(long, value_name = "NAME,...", num_args = 0.., require_equals = true, value_delimiter = ',')]
    envsubst: Option<Vec<String>>,
}

impl Values {
    pub async fn read(&self, path: PathBuf, context: &Context) -> Result<JobFile> {
        let environment = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let input = JobInput {
            path,
            variables: self.var.clone(),
            variable_files: self.var_file.clone(),
            envsubst: self.envsubst.clone(),
            environment: environment.collect(),
        };
        // On a thread of its own, so that Ctrl-C and --timeout work while stdin is silent.
        let secrets = context.secrets.clone();
        let read = tokio::task::spawn_blocking(move || JobFile::read(&input, &secrets));
        read.await.map_err(|_| {
            Error::usage("the job file could not be read").hint("check that it is a Nomad job")
        })?
    }
}

impl Run {
    pub async fn execute(&self, context: &Context) -> Result<Summary> {
        let Context { nomad, gatekeeper, printer, secrets } = context;
        let file = self.values.read(self.file.clone(), context).await?;
        if !file.substituted.is_empty() {
            gatekeeper.note(format!("filled in {}", file.substituted.join(", ")));
        }
        let options = Options { check_index: self.check_index, preserve_counts: self.preserve_counts };
        let job = nomad.prepare(&file, &options).await?;
        secrets.disclose(&job.public_names());
        let resolved = gatekeeper.settings_over(Settings(job.job_settings())).resolve()?;
        let warnings = job.review(&resolved.policy, resolved.require_checks)?;
        gatekeeper.consul.prove_readable(&job.queries()).await?;

        let is_new = job.previous == Previous::None || self.redeploy && job.previous != Previous::Held;
        if is_new {
            warnings.into_iter().for_each(|warning| gatekeeper.warn(warning));
            if let Some(running) = job.standing() {
                gatekeeper.refuse_below_floor(&running, &job.first_stops(), &resolved.policy).await?;
            }
        }
        if self.dry_run {
            printer.preview(&job.preview(&file, &resolved.policy));
            return Ok(Summary::new(
                Outcome::Unchanged,
                format!("dry run: {}", intention(&job.previous, is_new)),
            ));
        }

        let title = job.title();
        let recalled = gatekeeper.recall(&title).await;
        let rollout = match &job.previous {
            _ if is_new => {
                gatekeeper.submitting();
                job.submit().await?
            }
            Previous::Held => {
                gatekeeper.submitting();
                gatekeeper.note("this job is already submitted and held; resuming");
                job.resume().await?
            }
            _ => {
                return repeat(
                    &job,
                    recalled.is_some_and(|record| record.version == title.version && record.overridden),
                )
                .await;
            }
        };
        match rollout {
            Some(rollout) if self.detach => Ok(gatekeeper.detach(&rollout, recalled).await),
            Some(rollout) => gatekeeper.see_through(&rollout, recalled).await,
            None => Ok(Summary::new(
                Outcome::Succeeded,
                format!("submitted {}, which has nothing to roll out", title.target),
            )),
        }
    }
}

/// The same job again, after its rollout has ended. A retried pipeline must not turn green over a failure.
async fn repeat(job: &Prepared, was_overridden: bool) -> Result<Summary> {
    let target = job.title().target;
    if let Previous::Failed { version, cause } = &job.previous {
        return Ok(Summary::new(
            Outcome::Failed,
            format!("this job was already rolled out as {target} version {version}, which failed: {cause}"),
        )
        .hint("fix the job, or pass --redeploy to roll it out again as it is"));
    }
    if job.previous == Previous::NotHandedBack && !was_overridden {
        job.hand_back().await?;
    }
    Ok(Summary::new(Outcome::Unchanged, format!("no change to {target}")))
}

fn intention(previous: &Previous, is_new: bool) -> &'static str {
    match previous {
        _ if is_new => "nothing was submitted",
        Previous::Held => "this job is already submitted, and its rollout would be resumed",
        Previous::Failed { .. } => "this job has failed before, and would be refused without --redeploy",
        _ => "no change",
    }
}
