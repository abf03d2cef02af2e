//! `sluicegate status`.

use clap::Args;
use futures::future::{OptionFuture, join_all};
use jiff::Timestamp;

use super::{
    context::{Context, Execute},
    flags::Common,
};
use crate::{
    lifecycle::shown_instances,
    model::{Error, ErrorKind, Freeze, Instances, Key, Outcome, Progress, Result, StoreError, Summary},
    report::{Overview, output},
};

#[derive(Args)]
pub struct Status {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE [default: every Nomad job in the namespace that is rolling out]
    target: Option<String>,
    /// Keep showing it until the rollout has ended
    #[arg(long, requires = "target", conflicts_with = "history")]
    watch: bool,
    /// Also show past rollouts, newest first
    #[arg(long)]
    history: bool,
    #[command(flatten)]
    common: Common,
}

impl Execute for Status {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        true
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let Context { nomad, gatekeeper, printer, .. } = context;
        let mut unseen = Vec::new();
        let jobs = match &self.target {
            Some(target) => match async { context.locate(target).await?.look(None, false).await }.await {
                // The history outlives a purged job.
                Err(error) if self.history && error.kind == ErrorKind::Usage => {
                    let past = self.past(context).await?;
                    if past.is_empty() {
                        return Err(error);
                    }
                    printer.status(&Overview { history: Some(past), is_single: true, ..Overview::default() });
                    return Ok(done());
                }
                job => vec![job?],
            },
            None => {
                let (mut jobs, errors) = nomad.jobs_rolling_out().await?;
                unseen = errors;
                jobs.retain(|(state, _)| shown_instances(state) == Instances::OfRollout);
                for key in self.in_maintenance(context).await {
                    if jobs.iter().all(|(state, _)| state.name.key != key) {
                        jobs.extend(nomad.in_namespace(&key[2]).job(&key[3]).look(None, false).await);
                    }
                }
                jobs
            }
        };
        if let (true, [job]) = (self.watch, &jobs[..]) {
            tokio::select! {
                () = gatekeeper.follow(job, |status| printer.watched(status)) => {}
                () = output::stdout_closed() => {}
            }
            return Ok(done());
        }
        let mut statuses = join_all(jobs.iter().map(|job| gatekeeper.status(job))).await;
        statuses.retain(|status| self.target.is_some() || !status.is_idle);
        let history = if self.history { Some(self.past(context).await?) } else { None };
        let single = jobs.first().filter(|_| self.target.is_some());
        let releases = OptionFuture::from(single.filter(|_| self.history).map(|job| gatekeeper.past(job)));
        let freezes = match statuses.first().filter(|_| single.is_some()) {
            Some(status) => status.freezes.clone(),
            None => self.every_freeze(context).await,
        };
        let overview = Overview {
            is_single: single.is_some(),
            past: releases.await.transpose()?,
            statuses,
            freezes,
            history,
        };
        printer.status(&overview);
        let statuses = overview.statuses;
        if let Some(why) = statuses.iter().find_map(|status| status.blind.as_ref()).or(unseen.first()) {
            return Err(Error::unavailable(format!("not everything could be seen: {why}"))
                .hint("run `sluicegate doctor`"));
        }
        statuses
            .iter()
            .filter_map(|status| status.unread.as_ref())
            .take(1)
            .for_each(|error| gatekeeper.warn(unread(error)));
        Ok(done())
    }
}

impl Status {
    /// Nomad knows nothing of a restart or a drain that makes no version.
    async fn in_maintenance(&self, context @ Context { gatekeeper, .. }: &Context) -> Vec<Key> {
        let read =
            async { Ok::<_, Error>(gatekeeper.store.keys(&context.key(None).await?).progresses().await?) };
        let all = read
            .await
            .inspect_err(|error| gatekeeper.warn(format!("restarts and drains are left out: {error}")));
        let open = all.into_iter().flatten().flatten().filter(|it| it.is_open() && it.purpose.is_some());
        open.map(|progress| progress.key).collect()
    }

    async fn every_freeze(&self, Context { gatekeeper, .. }: &Context) -> Vec<Freeze> {
        let read = gatekeeper.store.keys(&[]).freezes().await;
        let mut all = read
            .inspect_err(|error| gatekeeper.warn(format!("freezes are left out: {error}")))
            .unwrap_or_default();
        all.retain(|freeze| freeze.is_in_force(Timestamp::now()));
        all
    }

    async fn past(&self, context @ Context { gatekeeper, .. }: &Context) -> Result<Vec<Progress>> {
        let key = context.key(self.target.as_deref()).await?;
        let mut progresses = Vec::new();
        for progress in gatekeeper.store.keys(&key).history().await? {
            progresses.extend(progress.inspect_err(|error| gatekeeper.warn(unread(error))));
        }
        progresses.sort_by_key(|progress| std::cmp::Reverse(progress.started_at));
        Ok(progresses)
    }
}

fn unread(error: &StoreError) -> String {
    format!("a record is left out: {error}")
}

/// The status itself has said all there is to say.
fn done() -> Summary {
    Summary::new(Outcome::Unchanged, "")
}
