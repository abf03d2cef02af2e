//! `sluicegate run swarm:SERVICE`.

use super::{Context, Run};
use crate::{
    model::{Error, Outcome, Policy, Result, Settings, Summary},
    platform::{
        Change,
        swarm::{Previous, Wanted},
    },
};

impl Run {
    pub(super) async fn update_service(
        &self,
        name: &str,
        Context { docker, gatekeeper, .. }: &Context,
    ) -> Result<Summary> {
        if !self.values.is_empty() || self.check_index.is_some() || self.preserve_counts {
            return Err(Error::usage("variables, --check-index and --preserve-counts are for Nomad jobs")
                .hint("leave them out"));
        }
        let wanted = self.image.clone().map(Wanted::Image).or(self.spec.clone().map(Wanted::Spec));
        let wanted = wanted.ok_or_else(|| {
            Error::usage("a Swarm service needs something to be updated to")
                .hint("pass --image REF or --spec FILE")
        })?;
        let mut update = docker.connect()?.prepare(name, &wanted, self.redeploy).await?;
        let settings = gatekeeper.settings.over(Settings(update.settings()));
        let resolved = settings.resolve()?;
        let (policy, target) = (Policy { ungated: self.force, ..resolved.policy }, update.title().target);
        (update.shape, update.is_forced) = (resolved.shape, self.force);
        let warnings = update.review(&policy, resolved.require_checks)?;
        self.prove_gateable(&update.queries(&policy), gatekeeper).await?;

        let is_new = match &update.previous {
            Previous::Held => self.force,
            Previous::Succeeded if !self.redeploy => {
                return Ok(Summary::new(Outcome::Unchanged, format!("no change to {target}")));
            }
            Previous::Failed(cause) if !self.redeploy => {
                let failed = Summary::new(
                    Outcome::Failed,
                    format!("this update of {target} has already failed: {cause}"),
                );
                return Ok(failed.hint("fix it, or pass --redeploy to roll it out again as it is"));
            }
            _ => true,
        };
        if is_new {
            warnings.into_iter().for_each(|warning| gatekeeper.warn(warning));
            gatekeeper.refuse_below_floor(&*update.standing(), &update.first_stops(), &policy).await?;
        }
        if self.dry_run {
            let outline = if is_new {
                update.outline()
            } else {
                "this update is under way, and would be resumed".into()
            };
            return Ok(Summary::new(Outcome::Unchanged, format!("dry run: {outline}")));
        }
        self.roll_out(&update, is_new.then_some(settings), gatekeeper).await
    }
}
