//! `sluicegate run FILE`.

use std::{env, path::PathBuf, sync::Arc};

use clap::{ArgAction, Args};

use super::{Context, Run};
use crate::{
    cli::connection::{given, switch},
    input::off_thread,
    model::{Result, Summary},
    platform::nomad::{Counts, JobFile, JobInput, Options},
};

/// The flags of `nomad job run` that bear on the submission.
#[derive(Args, Default, PartialEq)]
pub struct Submitting {
    /// Submit only if the job's modify index is this; 0 means that the job must be new
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    /// Keep the counts that the job's groups have now
    #[arg(long)]
    preserve_counts: bool,
    /// Keep the resources that the job's tasks have now
    #[arg(long)]
    preserve_resources: bool,
    /// The priority of the submission's evaluation [default: the job's]
    #[arg(long, value_name = "1-100", value_parser = clap::value_parser!(u8).range(..=100))]
    eval_priority: Option<u8>,
    /// Store this Vault namespace in the job
    #[arg(long, value_name = "NAME")]
    vault_namespace: Option<String>,
}

/// How a job file is read, and the values that it takes from outside.
#[derive(Args)]
pub struct Values {
    /// Set an HCL variable; overrides --var-file, which overrides NOMAD_VAR_*
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// Read HCL variables from a file
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
    /// Fill $NAME and ${NAME} from the environment: these names, or all that are set
    #[arg(long, value_name = "NAME,...", num_args = 0.., require_equals = true, value_delimiter = ',')]
    envsubst: Option<Vec<String>>,
    /// Show the values of these variables and placeholders, in plans too
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    show_var: Vec<String>,
    /// Set to false to ignore values for variables that the job does not declare
    #[arg(long, value_name = "BOOL", value_parser = switch::<true>,
          action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    hcl2_strict: Option<bool>,
    /// Accept a job that cannot be gated, such as a batch job, and submit it without the gate
    #[arg(long, env = "SLUICEGATE_ALLOW_UNGATED", value_parser = switch::<false>)]
    pub allow_ungated: bool,
}

impl Values {
    pub(super) fn is_empty(&self) -> bool {
        self.var.is_empty() && self.var_file.is_empty() && self.envsubst.is_none()
    }

    pub fn is_strict(&self) -> bool {
        self.hcl2_strict != Some(false)
    }

    pub fn input(&self, path: PathBuf) -> JobInput {
        let environment = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        JobInput {
            path,
            variables: self.var.clone(),
            variable_files: self.var_file.clone(),
            envsubst: self.envsubst.clone(),
            environment: environment.collect(),
            is_strict: self.is_strict(),
            shown: self
                .show_var
                .iter()
                .map(|name| name.trim().into())
                .filter(|name: &String| !name.is_empty())
                .collect(),
            ..JobInput::default()
        }
    }

    pub async fn read(&self, path: PathBuf, context: &Context) -> Result<JobFile> {
        let input = self.input(path);
        let (shown, secrets) = (input.shown.clone(), context.gatekeeper.secrets.clone());
        let file = off_thread(move || JobFile::read(&input, &secrets)).await?;
        for name in shown.iter().filter(|name| !file.takes(name)) {
            context.gatekeeper.warn(format!("the job has no variable \"{name}\" to show"));
        }
        Ok(file)
    }
}

impl Run {
    pub(super) async fn submit_job(&self, context: &Context) -> Result<Summary> {
        let Context { nomad, gatekeeper, .. } = context;
        let file = self.values.read(self.file.clone(), context).await?;
        if !file.substituted.is_empty() {
            gatekeeper.note(format!("filled in {}", file.substituted.join(", ")));
        }
        let parsed = file.parse(nomad).await?;
        let resolved = context.resolve(&parsed.spec.settings(), self.force)?;
        let Submitting { check_index, preserve_counts, preserve_resources, eval_priority, .. } =
            self.submitting;
        let options = Options {
            check_index,
            counts: if preserve_counts { Counts::Current } else { Counts::Own },
            preserve_resources,
            eval_priority,
            consul_namespace: self.common.connections.consul_namespace(),
            vault_namespace: given(&self.submitting.vault_namespace),
            shape: resolved.shape.clone(),
            force: self.force,
            allow_ungated: self.values.allow_ungated,
            expects_batch: false,
        };
        let job = Arc::new(nomad.prepare(file.submission(), parsed, &options).await?);
        gatekeeper.secrets.disclose(&job.public_names());
        let proposal = job.proposal(&resolved.policy, resolved.require_checks)?;
        let summary = self.submit(proposal, job.locator(), job.clone(), context).await?;
        if summary.standing.is_some() {
            context.show_preview(&job.preview(&|change| file.may_show(change), &resolved.policy, &summary));
        }
        Ok(summary)
    }
}
