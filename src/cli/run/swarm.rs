//! `sluicegate run swarm:SERVICE`.

use std::sync::Arc;

use super::{Context, Run, Submitting};
use crate::{
    model::{Error, Result, Summary},
    platform::swarm::Wanted,
};

impl Run {
    pub(super) async fn update_service(&self, name: &str, context: &Context) -> Result<Summary> {
        if !self.values.is_empty() || self.submitting != Submitting::default() {
            return Err(Error::usage(
                "variables, --check-index, --preserve-counts and their kin are for Nomad jobs",
            )
            .hint("leave them out"));
        }
        let wanted = self.image.clone().map(Wanted::Image).or(self.spec.clone().map(Wanted::Spec));
        let wanted = wanted.ok_or_else(|| {
            Error::usage("a Swarm service needs something to be updated to")
                .hint("pass --image REF or --spec FILE")
        })?;
        let mut update = context.docker.connect()?.prepare(name, &wanted, self.redeploy).await?;
        let resolved = self.resolve(&update.settings(), context)?;
        (update.shape, update.is_forced) = (resolved.shape, self.force);
        update.zero_downtime = resolved.policy.zero_downtime;
        let proposal = update.proposal(&resolved.policy, resolved.require_checks)?;
        self.submit(proposal, update.locator(), Arc::new(update), context).await
    }
}
