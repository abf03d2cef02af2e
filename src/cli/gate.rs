//! `sluicegate gate`.

use clap::Args;

use super::{
    context::{Context, Execute},
    flags::{Choices, Common, Gating},
    settings::GATING,
};
use crate::{
    model::{Claim, Outcome, Result, Summary},
    rollout::Aftermath,
};

#[derive(Args)]
pub struct Gate {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE
    target: String,
    #[command(flatten)]
    gating: Gating<GATING>,
    #[command(flatten)]
    common: Common,
}

impl Execute for Gate {
    fn common(&self) -> &Common {
        &self.common
    }

    fn choices(&self) -> Choices {
        self.gating.choices()
    }

    async fn execute(&self, context @ Context { gatekeeper, .. }: &Context) -> Result<Summary> {
        let target = context.target(&self.target).await?;
        let (title, queries) = (target.title(), target.queries());
        let Some(rollout) = target.rollout().await? else {
            return Ok(Summary::new(Outcome::Unchanged, format!("{} has no rollout to gate", title.target)));
        };
        tokio::try_join!(target.prove_writable(), gatekeeper.store.consul.prove_readable(&queries))?;
        let mut post = gatekeeper.take_post(&rollout.title(), self.gating.claim(Claim::OutwaitDead)).await?;
        post.see_through(&*post.inherit(rollout), Aftermath::AsAsked).await
    }
}
