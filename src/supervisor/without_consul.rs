//! Handles the pods that wait for a verdict while Consul cannot be reached. No lock can be taken then, so a gatekeeper
//! that still reaches Consul coordinates with this one through what it writes on the pods.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{CONSUL, Supervisor};
use crate::{
    lifecycle::{Conduct, LEAST_OUTAGE, WithoutConsul, choose_settings},
    model::{Error, Instances, Key, Moment, PlatformCommand, Result, Settings, prose},
};

const INTERVAL: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 8;

impl Supervisor {
    pub(super) async fn bridge_outages(self: Arc<Self>) {
        let (mut last_seen, mut known) = (Instant::now(), BTreeMap::<Key, WithoutConsul>::new());
        loop {
            sleep(INTERVAL).await;
            let trouble = self.targets().sights.get(CONSUL).cloned().flatten();
            let Some(cause) = trouble.map(|cause| prose(&cause, &self.keeper.secrets)) else {
                (last_seen, known) = (Instant::now(), BTreeMap::new());
                continue;
            };
            if last_seen.elapsed() < LEAST_OUTAGE {
                continue;
            }
            let waiting = self.targets().with_withheld_instances();
            let looks = Vec::from_iter(waiting.into_iter().map(|key| {
                let (mut memory, supervisor, cause) = (known.remove(&key).unwrap_or_default(), &self, &cause);
                async move {
                    // After an error the pods were not observed for a while, so their soaks start again.
                    let result = supervisor.bridge(&key, &mut memory, cause, last_seen.elapsed()).await;
                    (key, if result.is_ok() { memory } else { WithoutConsul::default() })
                }
            }));
            known = stream::iter(looks).buffer_unordered(AT_ONCE).collect().await;
        }
    }

    async fn bridge(&self, key: &Key, memory: &mut WithoutConsul, cause: &str, now: Moment) -> Result<()> {
        let (state, target) = self.locate(key).await?.look(None, false).await?;
        let Some(version) = state.current().filter(|version| !version.settings.opts_out()) else {
            return Ok(());
        };
        let chosen = choose_settings(
            Conduct::SUPERVISOR,
            &self.keeper.settings,
            &Settings::default(),
            &version.settings,
        );
        let policy = chosen.resolve()?.policy;
        let outside = target.observe(Instances::OutsideRollout { lasts: false }).await?.read().await;
        let outside = outside.map_err(|blind| Error::unavailable(blind.0))?;
        for command in memory.decide(&outside, &policy, cause, now) {
            target.apply(&command).await?;
            let PlatformCommand::Approve(ids) = command else { continue };
            for id in ids {
                self.log.warn(format!(
                    "{id} of {} was let through without the catalog, since its version has passed before and it replaces nothing",
                    state.name.target
                ));
            }
        }
        Ok(())
    }
}
