//! A service together with its hold. While a new version is on trial, it is shown as if it had that version already,
//! so that the trial and the update after it are one rollout.

use serde_json::Value;

use super::{
    Swarm,
    hold::{Config, FAILED, Hold, TRIED},
    service::{HOLD, Service, Spec},
};
use crate::{
    http::Request,
    model::{Error, Result, RolloutName},
};

#[derive(Clone)]
pub struct Standing {
    /// The service as Swarm has it.
    pub stored: Service,
    /// The spec of `stored`, without sluicegate's labels and update settings.
    pub own: Spec,
    /// The same as `stored`, except during a trial, when it is what the service is to become.
    pub service: Service,
    pub hold: Option<Hold>,
    /// The hold belongs to a trial that has not passed, so the real service does not have the new spec yet.
    pub is_on_trial: bool,
    /// All of sluicegate's configs for this service, including those left over from earlier updates.
    pub configs: Vec<Config>,
}

impl Standing {
    /// The number for a version that begins now. It takes the configs' indexes into account, since a trial does not
    /// move the service's own index.
    pub fn number(&self) -> u64 {
        self.configs.iter().map(|config| config.version.index).fold(self.stored.version.index, u64::max)
    }

    pub fn rollout_name(&self) -> RolloutName {
        RolloutName { version: self.number(), ..self.stored.rollout_name() }
    }

    pub fn is_held(&self) -> bool {
        self.stored.spec.label(HOLD).is_some()
    }

    /// The ID of the service in which the hold's version was tried.
    pub fn trial_service(&self) -> Option<&str> {
        Some(&self.hold.as_ref()?.saved.trial.as_ref()?.service)
    }

    pub fn failure(&self) -> Option<&str> {
        self.hold.as_ref()?.failure(&self.service)
    }
}

impl Swarm {
    pub(super) async fn standing_of(&self, name: &str) -> Result<Standing> {
        self.standing(&self.named(name).await?.id).await
    }

    /// Reads the service with this ID, and its hold. A conflict error means that the service is gone.
    pub(super) async fn standing(&self, id: &str) -> Result<Standing> {
        // The configs are read first, since a trial is marked as passed only after the write to the service.
        let configs = self.configs_of(id).await?;
        let stored = self.service(id).await?.ok_or_else(|| Error::conflict("the service was removed"))?;
        let hold = self.hold_named_by(&stored, &configs).await?;
        let own = hold.as_ref().map_or_else(|| stored.spec.clone(), |hold| hold.saved.released(&stored.spec));
        let (service, hold, is_on_trial) = match self.on_trial(&stored, &own, &configs).await? {
            Some((spec, trial)) => {
                (Service { spec, update_status: Value::Null, ..stored.clone() }, Some(trial), true)
            }
            None => (stored.clone(), hold, false),
        };
        Ok(Standing { stored, own, service, hold, is_on_trial, configs })
    }

    async fn hold_named_by(&self, service: &Service, configs: &[Config]) -> Result<Option<Hold>> {
        let Some(name) = service.spec.label(HOLD) else { return Ok(None) };
        let lost = |why: &str| {
            Error::unavailable(format!("service \"{}\" is held, but the config {name} that goes with the hold {why}", service.spec.name()))
                .hint(format!("to let it go on ungated, run `docker service update` with --label-rm {HOLD} and its own --update-delay and --rollback-delay"))
        };
        let config: Option<Config> = match configs.iter().find(|config| config.name() == name) {
            Some(config) => Some(config.clone()),
            None => self.call(Request::get(&["configs", name]).or_null()).await?,
        };
        config.ok_or_else(|| lost("is gone"))?.hold().map(Some).ok_or_else(|| lost("is in an unknown format"))
    }

    /// If the latest hold is a trial that has neither passed nor been superseded: the held spec that the real service
    /// gets after the trial, and that hold.
    async fn on_trial(
        &self,
        stored: &Service,
        own: &Spec,
        configs: &[Config],
    ) -> Result<Option<(Spec, Hold)>> {
        let Some(hold) = configs.last().and_then(Config::hold) else { return Ok(None) };
        let Some((trial, submitted)) = hold.saved.trial.as_ref().zip(hold.saved.submitted.as_ref()) else {
            return Ok(None);
        };
        let counts = !hold.has_note(TRIED)
            && trial.is_over(&stored.spec)
            && (hold.has_note(FAILED) || self.service(&trial.service).await?.is_some());
        let spec =
            submitted.with_changes(&trial.over, own).held(hold.name(), trial.batch_size, hold.saved.surges);
        Ok(counts.then_some((spec, hold)))
    }
}
