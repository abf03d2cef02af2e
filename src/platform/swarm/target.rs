//! A service, for the commands that take its name.

use async_trait::async_trait;

use super::{Swarm, hold::Hold, service::Service, update::Update};
use crate::{
    model::{Error, Instance, Query, Result, RolloutName},
    platform::{Rollout, Target, tags},
};

struct Named {
    swarm: Swarm,
    service: Service,
    hold: Option<Hold>,
}

impl Swarm {
    pub async fn open(&self, name: &str) -> Result<Box<dyn Target>> {
        let service = self.named(name).await?;
        Ok(Box::new(Named { swarm: self.clone(), hold: self.hold_of(&service).await?, service }))
    }
}

#[async_trait]
impl Target for Named {
    fn title(&self) -> RolloutName {
        self.service.title()
    }

    fn queries(&self) -> Vec<Query> {
        self.service.spec.services().iter().map(|service| tags::query(service)).collect()
    }

    /// Whoever may read from an engine may write to it, and a trial write would release a batch.
    async fn prove_writable(&self) -> Result<()> {
        Ok(())
    }

    async fn rollout(&self) -> Result<Option<Box<dyn Rollout>>> {
        let update = self.latest().await?;
        if self.hold.is_none()
            && update.read().await.is_ok_and(|snapshot| snapshot.old.iter().any(Instance::is_live))
        {
            return Err(Error::usage(format!(
                "Swarm is updating {} by itself, so it cannot be held",
                self.title().target
            ))
            .hint("start updates with `sluicegate run`; `sluicegate wait` can follow this one"));
        }
        Ok(self.hold.is_some().then_some(update))
    }

    async fn latest(&self) -> Result<Box<dyn Rollout>> {
        Ok(Update::boxed(&self.swarm, self.service.clone(), self.hold.clone()))
    }

    fn standing(&self) -> Result<Box<dyn Rollout>> {
        Ok(Update::boxed(&self.swarm, self.service.clone(), None))
    }
}
