//! One job of a stack: reading its file, and running a lifecycle for it as `run` or `rollback` would.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};

use super::file::Entry;
use crate::{
    cli::{context::Context, run::Values},
    consul::store::Store,
    engine::{Gatekeeper, StackWork},
    input::off_thread,
    lifecycle::{Back, Submit, stack::Work},
    model::{Event, Key, Result, Settings, Summary, argument_for_job},
    platform::nomad::{Counts, Job, JobFile, JobInput, Nomad, Options},
    report::hooks::{Hooks, Listener},
};

/// The Nomad and the Consul that one of a stack's connections leads to.
#[derive(Clone)]
pub struct Cluster {
    pub nomad: Nomad,
    pub store: Store,
    pub consul_namespace: Option<String>,
}

/// One job of a stack, with its file read and parsed.
pub struct Member {
    pub name: String,
    pub key: Key,
    pub file: JobFile,
    pub store: Store,
    nomad: Nomad,
    consul_namespace: Option<String>,
    job: Job,
    settings: Settings,
    allows_ungated: bool,
}

pub struct Members<'a> {
    pub all: Vec<Member>,
    pub context: &'a Context,
    /// The hooks that run for each job. They lack `--on-finish`, which runs once for the whole stack.
    pub hooks: Hooks,
    pub dry_run: bool,
    pub preserves_counts: bool,
}

impl Member {
    pub async fn read(
        name: &str,
        entry: &Entry,
        values: &Values,
        Cluster { nomad, store, consul_namespace }: Cluster,
        context: &Context,
    ) -> Result<Self> {
        let (flags, secrets) = (values.input(entry.file.clone()), context.gatekeeper.secrets.clone());
        let input = JobInput {
            variables: entry.variables.clone(),
            variable_files: entry.variable_files.clone(),
            shared_variables: flags.variables,
            shared_files: flags.variable_files,
            shown: [flags.shown, entry.shown.clone()].concat(),
            ..flags
        };
        let file = off_thread(move || JobFile::read(&input, &secrets)).await?;
        let (namespace, region) = (entry.namespace.as_deref(), entry.region.as_deref());
        let job = file.parse(&nomad.at(namespace, region)).await?;
        let (nomad, key) = nomad.place(&job, namespace, region).await?;
        context.gatekeeper.secrets.disclose(&[name.into(), key[3].clone()]);
        let settings = context.gatekeeper.settings.over(entry.settings.clone());
        let allows_ungated = entry.allows_ungated || values.allow_ungated;
        Ok(Self {
            name: name.into(),
            key,
            file,
            store,
            nomad,
            consul_namespace,
            job,
            settings,
            allows_ungated,
        })
    }
}

impl StackWork for Members<'_> {
    fn store(&self, job: usize) -> &Store {
        &self.all[job].store
    }

    fn start(&self, job: usize, work: Work) -> BoxFuture<'_, Summary> {
        let run = async move {
            let member = &self.all[job];
            let (context, listener) = self.context_for(member, &work);
            let submit = Submit { follows: true, ..Submit::default() };
            let result = match work {
                Work::Check { redeploy } => {
                    self.submit(member, Submit { dry_run: true, redeploy, ..submit }, &context).await
                }
                Work::Release { redeploy } => {
                    self.submit(member, Submit { redeploy, ..submit }, &context).await
                }
                Work::TakeBack(before) => {
                    let (target, counts) =
                        (argument_for_job(&member.key[3]), Counts::Given(before.content.counts.clone()));
                    context.roll_back_job(&target, &Back::Undo(before), counts, submit).await
                }
            };
            let summary = result.unwrap_or_else(Summary::from);
            listener.finish(&summary).await;
            summary
        };
        run.boxed()
    }

    fn tell(&self, job: usize, event: Event) {
        self.context.printer.event_of_member(&self.all[job].name, event);
    }
}

impl Members<'_> {
    fn context_for(&self, member: &Member, work: &Work) -> (Context, Arc<Listener>) {
        let Context { gatekeeper, printer, .. } = self.context;
        // Outside a dry run the check prints nothing, since the release that follows would repeat it.
        let is_quiet = matches!(work, Work::Check { .. }) && !self.dry_run;
        let (printer, name) = (printer.clone(), member.name.clone());
        let sink = move |event: Event| {
            if !is_quiet {
                printer.event_of_member(&name, event);
            }
        };
        let listener = Listener::new(self.hooks.clone(), gatekeeper.secrets.clone(), Arc::new(sink));
        let gatekeeper = Gatekeeper {
            store: member.store.clone(),
            settings: work.settings().over(member.settings.clone()),
            before_release: listener.before_release(),
            events: listener.events(),
            left_behind: Arc::default(),
            ..gatekeeper.clone()
        };
        let (nomad, member) = (member.nomad.clone(), Some(member.name.clone()));
        (Context { nomad, gatekeeper, member, ..self.context.clone() }, listener)
    }

    async fn submit(&self, member: &Member, submit: Submit, context: &Context) -> Result<Summary> {
        let resolved = context.resolve(&member.job.spec.settings(), false)?;
        let options = Options {
            counts: if self.preserves_counts { Counts::Current } else { Counts::Own },
            shape: resolved.shape.clone(),
            allow_ungated: member.allows_ungated,
            expects_batch: true,
            consul_namespace: member.consul_namespace.clone(),
            ..Options::default()
        };
        let job =
            Arc::new(member.nomad.prepare(member.file.submission(), member.job.clone(), &options).await?);
        context.gatekeeper.secrets.disclose(&job.public_names());
        if submit.dry_run {
            member.nomad.prove_may_mount(&member.job).await.transpose()?;
        }
        let submit = Submit { proposal: job.proposal(&resolved.policy, resolved.require_checks)?, ..submit };
        let summary = context.submit(submit, job.locator(), job.clone()).await?;
        if self.dry_run && summary.standing.is_some() {
            context.show_preview(&job.preview(
                &|change| member.file.may_show(change),
                &resolved.policy,
                &summary,
            ));
        }
        Ok(summary)
    }
}
