//! `sluicegate run swarm:SERVICE`.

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
        let (proposal, change) = context.prepare_update(name, &wanted, self.redeploy, self.force).await?;
        self.submit(proposal, context.docker.connect()?.service_named(name), change, context).await
    }
}
