//! `sluicegate gate`.

use clap::Args;

use super::{Common, Context, Following};
use crate::{
    error::Result,
    rollout::{Outcome, Summary},
};

#[derive(Args)]
pub struct Gate {
    /// A Nomad job's ID
    target: String,
    #[command(flatten)]
    pub following: Following,
    #[command(flatten)]
    pub common: Common,
}

impl Gate {
    pub async fn execute(&self, Context { nomad, gatekeeper, .. }: &Context) -> Result<Summary> {
        let job = nomad.job(&self.target).await?;
        let (title, queries) = (job.title(), job.queries());
        let Some(rollout) = job.deployment().await? else {
            return Ok(Summary::new(Outcome::Unchanged, format!("{} has no rollout to gate", title.target)));
        };
        tokio::try_join!(job.prove_writable(), gatekeeper.consul.prove_readable(&queries))?;
        let recalled = gatekeeper.recall(&title).await;
        // Scaling or reverting a borrowed job makes a later version, with the same values to hand back.
        let loan = recalled.as_ref().filter(|record| record.version <= title.version);
        let rollout = rollout.with_borrowed(loan.and_then(|record| record.borrowed.as_ref()));
        if rollout.is_orphaned() {
            gatekeeper.warn(
                "the job's own update settings are not on record, so it will not be reverted, promoted or handed back; \
                 `sluicegate run` with its file does all three",
            );
        }
        gatekeeper.see_through(&rollout, recalled).await
    }
}
