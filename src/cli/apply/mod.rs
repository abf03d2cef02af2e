//! `sluicegate apply`.

mod file;
mod member;
mod numbers;

use std::{collections::BTreeMap, path::PathBuf};

use clap::Args;
use jiff::Timestamp;

use self::{
    file::{StackFile, in_file},
    member::{Cluster, Member, Members},
};
use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating, IgnoreFreeze, Why},
    run::{Values, as_part_of_the_job},
    settings::SUBMITTING,
};
use crate::{
    input::off_thread,
    lifecycle::stack::{Job, Request, order},
    model::{Error, Outcome, Result, Summary},
    report::hooks::Hooks,
};

#[derive(Args)]
#[command(mut_arg("consul_namespace", as_part_of_the_job))]
pub struct Apply {
    /// A stack: Nomad jobs and their order, in TOML
    file: PathBuf,
    /// Apply only these jobs of the stack, in the stack's order
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Show each job's plan and the order, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run: exit 6 if there is something to do, and 0 if there is not
    #[arg(long, requires = "dry_run")]
    detailed_exitcode: bool,
    /// Try a job again although it has failed and has not changed since
    #[arg(long)]
    redeploy: bool,
    /// Keep the counts that the jobs' groups have now
    #[arg(long)]
    preserve_counts: bool,
    #[command(flatten)]
    values: Values,
    #[command(flatten)]
    gating: Gating<SUBMITTING>,
    #[command(flatten)]
    freeze: IgnoreFreeze,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    common: Common,
}

impl Execute for Apply {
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
        let stack = self.file.file_stem().unwrap_or_default().to_string_lossy();
        let why = Why { labels: self.why.labels.of_stack(&stack), ..self.why.clone() };
        self.freeze.add_to(self.gating.choices_to_start(&why), self.why.reason.as_ref())
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        context.warn_that_it_does_not_stay();
        let path = self.file.clone();
        let stack = off_thread(move || StackFile::read(&path)).await?;
        let summary = self.apply(&stack, context).await.unwrap_or_else(Summary::from);
        Ok(self.with_credentials_left_behind(summary, &stack))
    }
}

impl Apply {
    async fn apply(&self, stack: &StackFile, context: &Context) -> Result<Summary> {
        let blame = |error: Error| in_file(&self.file, error);
        let after = stack.jobs.iter().map(|(name, entry)| (name.clone(), entry.after.clone())).collect();
        let only: Vec<String> = self.only.iter().map(|name| name.trim().into()).collect();
        let (mut jobs, mut all, mut connections) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (name, after) in order(&after, &only).map_err(blame)? {
            let entry = &stack.jobs[&name];
            if !connections.contains_key(&entry.connection) {
                let opened = self.connect(entry.connection.as_ref(), stack, context).await.map_err(blame)?;
                connections.insert(&entry.connection, opened);
            }
            let member =
                Member::read(&name, entry, &self.values, connections[&entry.connection].clone(), context)
                    .await;
            let member =
                member.map_err(|error| blame(Error { message: format!("jobs.{name}: {error}"), ..error }))?;
            jobs.push(Job { name, key: member.key.clone(), after });
            all.push(member);
        }
        refuse_twins(&all).and_then(|()| self.refuse_unused(&all)).map_err(blame)?;
        let members = Members {
            all,
            context,
            hooks: Hooks { on_finish: None, ..self.choices().hooks(&self.common.kv_prefix)? },
            dry_run: self.dry_run,
            preserves_counts: self.preserve_counts,
        };
        let request = Request {
            jobs,
            reverts: stack.reverts,
            dry_run: self.dry_run,
            redeploy: self.redeploy,
            time: Timestamp::now(),
            secrets: context.gatekeeper.secrets.clone(),
        };
        let summary = context.gatekeeper.apply(request, &members).await;
        Ok(match summary.outcome {
            // Only the check of the jobs ends as `Invalid`. Its message begins with a job's name, which `jobs.` turns
            // into a key.
            Outcome::Invalid => {
                Summary { message: format!("{}: jobs.{}", self.file.display(), summary.message), ..summary }
            }
            _ => summary,
        })
    }

    /// If a server was unavailable, adds a hint about the credentials that were not passed on to the stack's other
    /// addresses. Their absence is a likely reason for a server to refuse a request.
    fn with_credentials_left_behind(&self, summary: Summary, stack: &StackFile) -> Summary {
        if summary.outcome != Outcome::Unavailable {
            return summary;
        }
        let notes = stack.connections.iter().filter_map(|(name, values)| {
            let keys = self.common.connections.left_behind(values).join(", ");
            (!keys.is_empty()).then(|| {
                format!(
                    "connections.{name} has an address of its own, so it does not get this command's credentials; it may need {keys}"
                )
            })
        });
        let hint = summary.hint.clone().into_iter().chain(notes).reduce(|all, next| format!("{all}; {next}"));
        Summary { hint, ..summary }
    }

    async fn connect(&self, name: Option<&String>, stack: &StackFile, context: &Context) -> Result<Cluster> {
        let (flags, consul_namespace) =
            (self.common.connections.clone(), self.common.connections.consul_namespace());
        let Some(name) = name else {
            return Ok(Cluster {
                nomad: context.nomad.clone(),
                store: context.gatekeeper.store.clone(),
                consul_namespace,
            });
        };
        let (values, secrets) = (stack.connections[name].clone(), context.gatekeeper.secrets.clone());
        let consul_namespace = values.get("consul_namespace").cloned().or(consul_namespace);
        let opened = off_thread(move || flags.with(&values)?.open(&secrets)).await;
        let (nomad, consul) =
            opened.map_err(|error| Error { message: format!("connections.{name}: {error}"), ..error })?;
        Ok(Cluster { nomad, store: context.open_store(&consul), consul_namespace })
    }

    /// Refuses a variable that no job declares. With `--only` it is allowed, since it may be meant for a job that is
    /// left out.
    fn refuse_unused(&self, all: &[Member]) -> Result<()> {
        let is_unused = |name: &&String| all.iter().all(|member| member.file.unused.contains(*name));
        let unused = all.first().and_then(|first| first.file.unused.iter().find(is_unused));
        match unused.filter(|_| self.only.is_empty() && self.values.is_strict()) {
            Some(name) => {
                Err(Error::usage(format!("variable \"{name}\" is given a value, but no job declares it"))
                    .hint("correct the name, or pass --hcl2-strict=false"))
            }
            None => Ok(()),
        }
    }
}

/// Refuses a stack in which two entries name the same job.
fn refuse_twins(all: &[Member]) -> Result<()> {
    let mut seen = BTreeMap::new();
    for member in all {
        if let Some(other) = seen.insert((member.store.consul.client.address(), &member.key), &member.name) {
            return Err(Error::usage(format!(
                "jobs.{other} and jobs.{} are the same job, \"{}\"",
                member.name, member.key[3]
            ))
            .hint("give one of them another namespace, region or connection"));
        }
    }
    Ok(())
}
