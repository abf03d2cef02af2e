//! `sluicegate run FILE`.

use std::{env, path::PathBuf};

use clap::Args;

use super::{Context, Run};
use crate::{
    model::{Claim, Error, Outcome, Policy, Result, RolloutName, Settings, Summary},
    platform::{
        Change,
        nomad::{JobFile, JobInput, Options, Prepared, Previous},
    },
    rollout::{Aftermath, Gatekeeper},
};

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
    pub(super) fn is_empty(&self) -> bool {
        self.var.is_empty() && self.var_file.is_empty() && self.envsubst.is_none()
    }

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
        let secrets = context.gatekeeper.secrets.clone();
        let read = tokio::task::spawn_blocking(move || JobFile::read(&input, &secrets));
        read.await.map_err(|_| {
            Error::usage("the job file could not be read").hint("check that it is a Nomad job")
        })?
    }
}

impl Run {
    pub(super) async fn submit_job(&self, context: &Context) -> Result<Summary> {
        let Context { nomad, gatekeeper, printer, .. } = context;
        let file = self.values.read(self.file.clone(), context).await?;
        if !file.substituted.is_empty() {
            gatekeeper.note(format!("filled in {}", file.substituted.join(", ")));
        }
        let parsed = file.parse(nomad).await?;
        let settings = gatekeeper.settings.over(Settings(parsed.spec.settings()));
        let resolved = settings.resolve()?;
        let policy = Policy { ungated: self.force, ..resolved.policy };
        let options = Options {
            check_index: self.check_index,
            preserve_counts: self.preserve_counts,
            shape: resolved.shape,
            force: self.force,
        };
        let job = nomad.prepare(&file, parsed, &options).await?;
        gatekeeper.secrets.disclose(&job.public_names());
        let is_new = job.previous == Previous::None || self.redeploy && job.previous != Previous::Held;
        let warnings = job.review(&policy, resolved.require_checks, is_new)?;
        self.prove_gateable(&job.queries(&policy), gatekeeper).await?;
        if is_new {
            warnings.into_iter().for_each(|warning| gatekeeper.warn(warning));
            if let Some(running) = job.standing() {
                gatekeeper.refuse_below_floor(&*running, &job.first_stops(), &policy).await?;
            }
        }
        if self.dry_run {
            printer.preview(&job.preview(&file, &policy));
            return Ok(Summary::new(
                Outcome::Unchanged,
                format!("dry run: {}", intention(&job.previous, is_new)),
            ));
        }
        if !is_new && job.previous != Previous::Held {
            return repeat(&job, gatekeeper).await;
        }
        self.roll_out(&job, is_new.then_some(settings), gatekeeper).await
    }
}

/// The same job again, after its rollout has ended. A retried pipeline must not turn green over a failure.
async fn repeat(job: &Prepared, gatekeeper: &Gatekeeper) -> Result<Summary> {
    let RolloutName { target, key, version, .. } = job.title();
    if let Previous::Failed { version, cause } = &job.previous {
        return Ok(Summary::new(
            Outcome::Failed,
            format!("this job was already rolled out as {target} version {version}, which failed: {cause}"),
        )
        .hint("fix the job, or pass --redeploy to roll it out again as it is"));
    }
    if job.previous == Previous::NotHandedBack {
        let record = gatekeeper
            .store
            .keys(&key)
            .record()
            .await
            .ok()
            .flatten()
            .filter(|record| record.version == version);
        match record {
            // Only a gatekeeper can tell whether every approval was the gate's own.
            Some(record) if record.outcome.is_none() => {
                if let (Some(rollout), Ok(mut post)) =
                    (job.resume().await?, gatekeeper.try_post(&job.title(), Claim::OutwaitDead).await?)
                {
                    let summary = post.see_through(&*rollout, Aftermath::AsAsked).await?;
                    if summary.outcome != Outcome::Succeeded {
                        return Ok(summary);
                    }
                }
            }
            Some(record) if record.overridden => {}
            _ => job.hand_back().await?,
        }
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
