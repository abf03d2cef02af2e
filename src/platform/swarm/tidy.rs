//! Removes the configs and the trials' services that no hold needs any more.

use super::{
    Swarm,
    hold::{Config, SERVICE},
    service::{HOLD, Service},
    standing::Standing,
    trial::TRIAL_OF,
};
use crate::{
    model::{ErrorKind, Result},
    platform::conflict::despite_conflicts,
};

impl Swarm {
    /// Removes what is left over from the service with this ID, and from any service that no longer exists.
    pub(super) async fn tidy(&self, id: &str) -> Result<()> {
        // The trials are listed first, so that one that is created meanwhile is left alone.
        let trials = self.list::<Service>("services", "label", TRIAL_OF).await?;
        let standing = match self.standing(id).await {
            Err(error) if error.kind == ErrorKind::Conflict => None,
            standing => Some(standing?),
        };
        for trial in &trials {
            let real = trial.spec.label(TRIAL_OF).unwrap_or_default();
            match &standing {
                Some(standing) if real == id && standing.needs_trial(&trial.id) => {}
                Some(_) if real == id => self.remove_service(&trial.id).await?,
                _ if self.service(real).await?.is_some() => {}
                _ => self.remove_service(&trial.id).await?,
            }
        }
        self.discard_orphans().await?;
        let Some(standing) = standing else { return Ok(()) };
        despite_conflicts(|| self.replace_previous_spec(id)).await?;
        for config in &standing.configs {
            let is_in_use = standing.stored.spec.label(HOLD) == Some(config.name())
                || standing.hold.as_ref().is_some_and(|hold| hold.name() == config.name());
            // A config that is newer than the service is kept, since the write that will refer to it may be on its way.
            let is_fresh = config.version.index > standing.stored.version.index;
            if !is_in_use && !is_fresh {
                self.discard(config.name()).await?;
            }
        }
        Ok(())
    }

    async fn discard_orphans(&self) -> Result<()> {
        for config in self.list::<Config>("configs", "label", SERVICE).await? {
            if self.service(config.service()).await?.is_none() {
                self.discard(config.name()).await?;
            }
        }
        Ok(())
    }

    /// Writes the spec again unchanged if the previous spec is a held one, which `docker service rollback` would bring
    /// back. It does not while Swarm's own update is running or has failed, since a write would hurry or wake that
    /// update.
    async fn replace_previous_spec(&self, id: &str) -> Result<()> {
        let had_hold = |now: &Service| {
            matches!(now.update_status["State"].as_str(), None | Some("completed" | "rollback_completed"))
                && now.spec.label(HOLD).is_none()
                && now.previous_spec.as_ref().is_some_and(|spec| spec.label(HOLD).is_some())
        };
        match self.service(id).await?.filter(had_hold) {
            Some(now) => self.write(&now, &now.spec).await,
            None => Ok(()),
        }
    }
}

impl Standing {
    /// Whether this trial's service must be kept. A trial that has passed stays for as long as the real service is
    /// held, since its task may be the only one that serves.
    fn needs_trial(&self, service: &str) -> bool {
        match self.is_on_trial && self.trial_service() == Some(service) {
            true => self.failure().is_none(),
            false => self.is_held(),
        }
    }
}
