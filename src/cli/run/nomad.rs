//! `sluicegate run FILE`.

use std::{env, path::PathBuf, sync::Arc};

use clap::Args;

use super::{Context, Run};
use crate::{
    model::{Error, Outcome, Result, Summary},
    platform::nomad::{JobFile, JobInput, Options},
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
        let resolved = self.resolve(&parsed.spec.settings(), context)?;
        let options = Options {
            check_index: self.check_index,
            preserve_counts: self.preserve_counts,
            shape: resolved.shape,
            force: self.force,
        };
        let job = Arc::new(nomad.prepare(&file, parsed, &options).await?);
        gatekeeper.secrets.disclose(&job.public_names());
        let proposal = job.proposal(&resolved.policy, resolved.require_checks)?;
        let summary = self.submit(proposal, job.locator(), job.clone(), context).await?;
        if self.dry_run && summary.outcome == Outcome::Unchanged {
            printer.preview(&job.preview(&file, &resolved.policy));
        }
        Ok(summary)
    }
}
