//! Instances that need a verdict outside a rollout. They have a lock of their own, and no record.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::sleep;

use super::{Gatekeeper, Post};
use crate::{
    model::{Advance, Claim, Ending, Event, Outcome, Policy, Result, Settings, Summary},
    platform::Rollout,
};

const RETRY: Duration = Duration::from_secs(5);

impl Post<'_> {
    pub(super) async fn keep_up(&mut self, upkeep: &dyn Rollout) -> Result<Summary> {
        self.keep_only_the_lock();
        let (title, mut record) = (upkeep.title(), self.record_for(upkeep));
        let policy = self.resolve(upkeep, &record)?.policy;
        let policy = Policy {
            is_upkeep: true,
            advance: Advance::Instance,
            bake: Duration::ZERO,
            needs_clearance: false,
            ..policy
        };
        self.keeper.tell(Event::Started { title: title.clone(), is_revert: false });
        Ok(match self.drive(upkeep, &mut record, &policy).await.ending {
            Ending::Superseded(why) => {
                Summary::new(Outcome::Superseded, format!("stopped gating {}: {why}", title.target))
            }
            Ending::Blind(why) => Summary::new(Outcome::Unavailable, why),
            _ => Summary::new(
                Outcome::Unchanged,
                format!("no instance of {} awaits a verdict outside a rollout", title.target),
            ),
        })
    }
}

impl Gatekeeper {
    /// For a command, since no supervisor may be there to do it. The future is boxed because it recurses.
    pub(super) fn keep_up_beside(
        &self,
        rollout: &dyn Rollout,
        settings: Settings,
    ) -> BoxFuture<'static, Infallible> {
        let Some(upkeep) = rollout.upkeep().filter(|_| !self.is_supervisor) else {
            return std::future::pending().boxed();
        };
        let loud = self.clone();
        let events = Arc::new(move |event: Event| {
            if let Event::Released(ids, _) = event {
                ids.iter().for_each(|id| {
                    loud.note(format!("{id} is good and not part of the rollout, so it was let through"))
                });
            }
        });
        let quiet = Self { events, settings, clearance: None, resume: Arc::default(), ..self.clone() };
        let keep_up = async move {
            loop {
                if let Ok(Ok(mut post)) = quiet.try_post(&upkeep.title(), Claim::IfFree).await {
                    // The rollout's own loop tells of any trouble that they share.
                    let _ = post.keep_up(&*upkeep).await;
                }
                sleep(RETRY).await;
            }
        };
        keep_up.boxed()
    }
}
