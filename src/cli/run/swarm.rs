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
                "variables and flags such as --check-index and --preserve-counts are only for Nomad jobs",
            )
            .hint("leave them out"));
        }
        if !self.compose_file.is_empty() {
            return self.deploy_stack(name, context).await;
        }
        let wanted = self.image.clone().map(Wanted::Image).or(self.spec.clone().map(Wanted::Spec));
        let wanted = wanted.ok_or_else(|| {
            Error::usage("a Swarm service needs a new image or spec")
                .hint("pass --image REF or --spec FILE, or for a stack --compose-file FILE")
        })?;
        let mut swarm = context.docker.connect()?;
        let mut update = swarm.prepare(name, &wanted, self.redeploy).await?;
        if self.with_registry_auth {
            swarm = swarm.logged_in(name, update.image()).await?;
            update.use_connection(&swarm);
        }
        let (proposal, change) = context.propose_update(update, self.force)?;
        self.submit(proposal, swarm.service_named(name), change, context).await
    }
}
