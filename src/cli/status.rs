//! `sluicegate status`.

use std::collections::BTreeSet;

use clap::Args;
use futures::future::{OptionFuture, join_all};
use jiff::Timestamp;

use super::{
    context::{Context, Execute},
    flags::Common,
};
use crate::{
    lifecycle::{self, may_need_a_person, shown_instances},
    model::{Error, ErrorKind, Freeze, Instances, Outcome, Progress, Result, StoreError, Summary},
    report::{Overview, output},
};

#[derive(Args)]
pub struct Status {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE [default: all that is under way, or needs a person]
    target: Option<String>,
    /// Keep showing the status until the rollout has ended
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
        let (mut unseen, mut recorded) = (Vec::new(), Vec::new());
        let jobs = match &self.target {
            Some(target) => match async { context.locate(target).await?.look(None, false).await }.await {
                // The target does not exist, but a job that was purged may still have a history.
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
                let (rolling, on_record) = tokio::join!(nomad.jobs_rolling_out(), self.on_record(context));
                let (platforms, on_record) = match on_record {
                    Ok((platforms, progresses)) => (platforms, Ok(progresses)),
                    Err(error) => (BTreeSet::new(), Err(error)),
                };
                let has_others = platforms.iter().any(|platform| platform != "nomad");
                let sees_nomad = rolling.is_ok();
                let mut jobs;
                (jobs, unseen) = match rolling {
                    Err(_) if has_others && !platforms.contains("nomad") => {
                        gatekeeper
                            .note("Nomad's jobs are not shown, because Nomad cannot be read and none of its jobs is on record");
                        (Vec::new(), Vec::new())
                    }
                    Err(error) if has_others => (Vec::new(), vec![error.message]),
                    rolling => rolling?,
                };
                jobs.retain(|(state, _)| shown_instances(state) == Instances::OfRollout);
                let on_record = on_record.inspect_err(|error| {
                    gatekeeper.warn(format!("only Nomad's own deployments are shown: {error}"));
                });
                for progress in on_record.into_iter().flatten() {
                    let key = &progress.key;
                    if key[0] != "nomad" {
                        let control = gatekeeper.store.keys(key).control().await;
                        recorded.push(lifecycle::Status::from_record(progress, &control));
                    } else if sees_nomad && jobs.iter().all(|(state, _)| state.name.key != *key) {
                        match nomad.in_namespace(&key[2]).job(&key[3]).look(None, false).await {
                            // The job is on record, but has been purged from Nomad.
                            Err(error) if error.kind == ErrorKind::Usage => {}
                            Err(error) => unseen.push(error.message),
                            Ok(job) => jobs.push(job),
                        }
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
        let all = join_all(jobs.iter().map(|job| gatekeeper.status(job))).await.into_iter().chain(recorded);
        let (statuses, mut attention): (Vec<_>, Vec<_>) =
            all.partition(|status| self.target.is_some() || status.is_under_way());
        attention.retain(lifecycle::Status::needs_attention);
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
            attention,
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
    /// Returns the platforms that have any progress on record, and the rollouts on record that may need a person. Nomad
    /// rollouts outside the current namespace are left out.
    async fn on_record(&self, context: &Context) -> Result<(BTreeSet<String>, Vec<Progress>)> {
        // If Nomad cannot be asked, go on, since the records of the other platforms do not depend on it.
        let jobs = context.key(None).await.unwrap_or_else(|_| vec!["nomad".into()]);
        let store = &context.gatekeeper.store;
        let keys = store.keys(&jobs);
        let (progresses, records) = tokio::try_join!(store.progresses("progress"), keys.records())?;
        let is_shown = |progress: &Progress| {
            (progress.key[0] != "nomad" || progress.key.starts_with(&jobs))
                && may_need_a_person(progress, records.get(&store.keys(&progress.key).name))
        };
        let platforms = progresses.iter().flatten().map(|progress| progress.key[0].clone()).collect();
        Ok((platforms, progresses.into_iter().flatten().filter(is_shown).collect()))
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

/// A summary with exit code 0 and no message, since the status has already been printed.
fn done() -> Summary {
    Summary::new(Outcome::Unchanged, "")
}
