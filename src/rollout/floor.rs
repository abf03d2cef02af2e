//! `--min-available` for the first batch, which starts on submission and waits for no verdict.

use std::collections::BTreeMap;

use super::{Gatekeeper, watches::look};
use crate::{
    gate::is_serving,
    model::{Blind, Error, Policy, Result},
    platform::Rollout,
};

impl Gatekeeper {
    /// `stops` holds, for each group, how many instances the submission stops and how many it wants.
    pub async fn refuse_below_floor(
        &self,
        running: &dyn Rollout,
        stops: &BTreeMap<String, (usize, usize)>,
        policy: &Policy,
    ) -> Result<()> {
        if policy.min_available.is_none() || policy.ungated {
            return Ok(());
        }
        let unseen = |blind: &Blind| {
            Error::unavailable(format!("cannot count what is serving: {}", blind.0))
                .hint("try again; nothing was submitted")
        };
        let seen = look(running, &*self.catalog, policy).await;
        if let Some(blind) = seen.blindness() {
            return Err(unseen(blind));
        }
        let Some(snapshot) = seen.snapshot() else { return Ok(()) };
        for (group, (stopped, desired)) in stops {
            let instances =
                snapshot.instances.iter().chain(&snapshot.old).filter(|instance| instance.group == *group);
            let serving = instances.filter(|instance| is_serving(instance, &seen, policy)).count();
            if let Some(floor) = policy.floor_broken(*desired, serving, serving, *stopped) {
                return Err(Error::usage(format!(
                    "group \"{group}\" has {serving} serving, and its first batch stops {stopped}, which could leave fewer than {floor}"
                ))
                .hint("lower --min-available or max_parallel, or add a canary; nothing was submitted"));
            }
        }
        Ok(())
    }
}
