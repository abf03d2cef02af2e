//! `sluicegate rollback`.

use std::sync::Arc;

use clap::Args;

use super::{
    analysis::hide_analysis,
    context::{Context, Execute},
    flags::{Choices, Common, Gating, Why},
    settings::STARTING,
};
use crate::{
    consul::store::Store,
    engine::Gatekeeper,
    lifecycle::{Back, Past, Rollback as Chosen, Submit},
    model::{
        Error, GroupNeeds, Holder, KUBERNETES, Occasion, Proposal, Result, RolloutName, SWARM, Secrets,
        Settings, Summary, job_in_argument,
    },
    platform::{
        nomad::{Counts, Options},
        swarm::Wanted,
    },
    supervisor::RollBack,
};

#[derive(Args)]
#[command(mut_args(hide_analysis))]
pub struct Rollback {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    /// The version to go back to, from those that `status --history` lists [default: the last different version that
    /// succeeded, unless it has just been rolled back]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,
    /// Give the groups of a Nomad job the counts that they had in that version, not those that they have now
    #[arg(long)]
    restore_counts: bool,
    /// Show the values of these variables, or of these keys of a Nomad job's env, meta or config
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    show_var: Vec<String>,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go back to the version even if it has gone bad, or an earlier rollback to it has failed
    #[arg(long)]
    redeploy: bool,
    #[command(flatten)]
    gating: Gating<STARTING>,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    common: Common,
}

impl Execute for Rollback {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        self.dry_run
    }

    fn choices(&self) -> Choices {
        let choices = self.gating.choices_to_start(&self.why);
        Choices { settings: promoting(&choices.settings), ..choices }
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let submit = Submit { dry_run: self.dry_run, redeploy: self.redeploy, ..Submit::default() };
        let counts = if self.restore_counts { Counts::Own } else { Counts::Kept };
        let names = self.show_var.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let shown: Vec<String> = names.map(String::from).collect();
        context
            .roll_back(&self.target, self.to.map_or(Back::ToPrevious, Back::To), counts, &shown, submit)
            .await
    }
}

/// Adds `promote = "auto"` unless the settings choose otherwise. In a rollback, as in a revert, nobody is standing by
/// to promote the canaries.
pub(super) fn promoting(settings: &Settings) -> Settings {
    settings.over(Settings::one("promote", "auto"))
}

/// The function with which a supervisor submits a rollback. Each call opens a Consul session of its own, so that it
/// takes the lock as the `rollback` command would.
pub fn for_supervisor(context: &Context) -> RollBack {
    let context = context.clone();
    Box::new(move |name: RolloutName, back: Back, occasion: Occasion| {
        let Gatekeeper { store, identity, settings, secrets, .. } = &context.gatekeeper;
        let who = occasion.started_by.clone().unwrap_or_default();
        let gatekeeper = Gatekeeper {
            identity: Holder { who, command: "rollback".into(), ..identity.clone() },
            occasion: occasion.into(),
            settings: promoting(settings),
            ..Gatekeeper::new(Store::new(&store.consul, &store.prefix), secrets.clone())
        };
        let context =
            Context { nomad: context.nomad.at(Some(&name.key[2]), None), gatekeeper, ..context.clone() };
        Box::pin(async move {
            let submit = Submit { detach: true, ..Submit::default() };
            let result = context.roll_back(name.argument(), back, Counts::Kept, &[], submit).await;
            context.gatekeeper.store.session.close().await;
            result
        })
    })
}

impl Context {
    /// Rolls a target on any platform back. The proposal in `submit` is filled in here, and `shown` names the variables
    /// whose values may be printed.
    pub(super) async fn roll_back(
        &self,
        target: &str,
        back: Back,
        counts: Counts,
        shown: &[String],
        submit: Submit,
    ) -> Result<Summary> {
        let submit = Submit { leaves_release: back.leaves_release(), ..submit };
        let (workload, service) = (target.strip_prefix(KUBERNETES), target.strip_prefix(SWARM));
        if workload.or(service).is_some() && matches!(counts, Counts::Own) {
            return Err(Error::usage("only Nomad keeps the counts of earlier versions")
                .hint("leave --restore-counts out"));
        }
        if workload.or(service).is_some() && !shown.is_empty() {
            return Err(Error::usage("only a Nomad job has variables").hint("leave --show-var out"));
        }
        let (proposal, change, chosen) = match (workload, service) {
            (Some(workload), _) => {
                self.refuse_batch_size()?;
                let (_, chosen) = self.choose_rollback(target, &back).await?;
                let (proposal, change) = self.kubernetes.prepare_rollback(workload, chosen.version).await?;
                (proposal, change, chosen)
            }
            (_, Some(service)) => {
                let (_, chosen) = self.choose_rollback(target, &back).await?;
                let (proposal, change) = self
                    .prepare_update(service, &Wanted::Earlier(chosen.digest.clone()), submit.redeploy)
                    .await?;
                (proposal, change, chosen)
            }
            (None, None) => return self.roll_back_showing(target, &back, counts, shown, submit).await,
        };
        refuse_unsupervised(&submit, &proposal.settings)?;
        let submit = Submit { proposal, rolls_back_to: Some(chosen.number), ..submit };
        Ok(chosen.explain(self.submit(submit, self.locate(target).await?, change).await?))
    }

    async fn choose_rollback(&self, target: &str, back: &Back) -> Result<(Past, Chosen)> {
        let locator = self.locate(target).await?;
        let mut past = self.gatekeeper.past(&locator.look(None, true).await?).await?;
        if let Some(version) = past.unidentified() {
            past = self.gatekeeper.past(&locator.look(Some(version), true).await?).await?;
        }
        let mut chosen = past.choose(back)?;
        chosen.events.drain(..).for_each(|event| (self.gatekeeper.events)(event));
        Ok((past, chosen))
    }

    /// Rolls a Nomad job back. The proposal in `submit` is filled in here.
    pub(super) async fn roll_back_job(
        &self,
        target: &str,
        back: &Back,
        counts: Counts,
        submit: Submit,
    ) -> Result<Summary> {
        self.roll_back_showing(target, back, counts, &[], submit).await
    }

    async fn roll_back_showing(
        &self,
        target: &str,
        back: &Back,
        counts: Counts,
        shown: &[String],
        submit: Submit,
    ) -> Result<Summary> {
        let (past, chosen) = self.choose_rollback(target, back).await?;
        let earlier =
            self.nomad.earlier(job_in_argument(target), chosen.version, chosen.own.as_ref(), shown).await?;
        for name in &earlier.unknown_names {
            self.gatekeeper.warn(format!("the job has no variable or key \"{name}\" to show"));
        }
        let own = earlier.job.spec.settings();
        refuse_unsupervised(&submit, &own)?;
        let mut settings = self.kept_protection(&past, &own, &earlier.job.spec.needs()).over(own);
        // A detached rollback comes from a supervisor. Adding the job's secrets to the supervisor's list would hide
        // those values in its messages about every job, so a separate list is used. The supervisor that then gates the
        // rollout does not know the secrets, so it must show no task logs.
        let secrets = if submit.detach { Secrets::default() } else { self.gatekeeper.secrets.clone() };
        earlier.secrets.iter().for_each(|value| secrets.add(value));
        if submit.detach && !earlier.secrets.is_empty() {
            settings = Settings::one("log_lines", "0").over(settings);
        }
        let resolved = self.resolve(&settings, false)?;
        let options = Options { counts, shape: resolved.shape.clone(), ..Options::default() };
        let prepared = self.nomad.prepare(earlier.source.clone(), earlier.job.clone(), &options).await;
        let job =
            Arc::new(prepared.map_err(|error| Error { message: secrets.hide(&error.message), ..error })?);
        secrets.disclose(&job.public_names());
        let submit = Submit {
            proposal: Proposal { settings, ..job.proposal(&resolved.policy, false)? },
            rolls_back_to: Some(chosen.number),
            ..submit
        };
        let summary = self.submit(submit, job.locator(), job.clone()).await?;
        if summary.standing.is_some() {
            self.show_preview(&job.preview(&|change| earlier.may_show(change), &resolved.policy, &summary));
        }
        Ok(chosen.explain(summary))
    }

    /// The protective settings that the rollback keeps from the running job; see `Past::kept_protection`. A setting
    /// that a flag gives is left out, since a flag overrides any setting of a job.
    fn kept_protection(&self, past: &Past, earlier: &Settings, groups: &[GroupNeeds]) -> Settings {
        let mut kept = past.kept_protection(earlier, groups);
        kept.0.retain(|name, _| !self.gatekeeper.settings.0.contains_key(name));
        let written =
            |(name, text): (&String, &String)| format!("{} = \"{text}\"", Settings::as_written(name));
        if !kept.0.is_empty() {
            let all: Vec<String> = kept.0.iter().map(written).collect();
            self.gatekeeper.note(format!("keeping what the running version asks for: {}", all.join(", ")));
        }
        kept
    }
}

fn refuse_unsupervised(submit: &Submit, settings: &Settings) -> Result<()> {
    let refusal = Error::conflict("that version has opted out of supervisors, so nobody would gate it");
    if submit.detach && settings.opts_out() { Err(refusal.hint("run `sluicegate rollback`")) } else { Ok(()) }
}
