//! `sluicegate status`.

use clap::Args;
use futures::future::try_join_all;

use super::{
    context::{Context, Execute},
    flags::Common,
};
use crate::{
    consul::store::StoreError,
    model::{Error, ErrorKind, Outcome, Progress, Result, Summary},
    rollout::{self},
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

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let Context { nomad, gatekeeper, printer, .. } = context;
        let jobs = match &self.target {
            Some(target) => match context.target(target).await {
                // The history outlives a purged job.
                Err(error) if self.history && error.kind == ErrorKind::Usage => {
                    let past = self.past(context).await?;
                    if past.is_empty() {
                        return Err(error);
                    }
                    printer.status(&[], true, Some(&past));
                    return Ok(done());
                }
                job => vec![job?],
            },
            None => nomad.jobs_rolling_out().await?,
        };
        if let (true, [job]) = (self.watch, &jobs[..]) {
            gatekeeper.follow(&*job.latest().await?, |status| printer.watched(status)).await;
            return Ok(done());
        }
        let looks = jobs.iter().map(|job| async {
            Ok::<rollout::Status, Error>(gatekeeper.status(&*job.latest().await?).await)
        });
        let statuses = try_join_all(looks).await?;
        let past = if self.history { Some(self.past(context).await?) } else { None };
        printer.status(&statuses, self.target.is_some(), past.as_deref());
        if let Some(why) = statuses.iter().find_map(|status| status.blind.as_ref()) {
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
    async fn past(&self, context @ Context { gatekeeper, .. }: &Context) -> Result<Vec<Progress>> {
        let key = context.key(self.target.as_deref()).await?;
        let mut accounts = Vec::new();
        for account in gatekeeper.store.keys(&key).history().await? {
            accounts.extend(account.inspect_err(|error| gatekeeper.warn(unread(error))));
        }
        accounts.sort_by_key(|account| std::cmp::Reverse(account.started_at));
        Ok(accounts)
    }
}

fn unread(error: &StoreError) -> String {
    format!("a record is left out: {error}")
}

/// The status itself has said all there is to say.
fn done() -> Summary {
    Summary::new(Outcome::Unchanged, "")
}
