//! `--min-available` for the first batch, which starts on submission and waits for no verdict.

use std::collections::{BTreeMap, BTreeSet};

use super::{Gatekeeper, watches::read_fresh};
use crate::{
    error::{Error, Result},
    gate::{Blind, Policy, Query, is_serving},
    platform::Rollout,
};

impl Gatekeeper {
    /// `stops` holds, for each group, how many instances the submission stops and how many it wants.
    pub async fn refuse_below_floor(
        &self,
        running: &impl Rollout,
        stops: &BTreeMap<String, (usize, usize)>,
        policy: &Policy,
    ) -> Result<()> {
        if policy.min_available.is_none() {
            return Ok(());
        }
        let unseen = |blind: &Blind| {
            Error::unavailable(format!("cannot count what is serving: {}", blind.0))
                .hint("try again; nothing was submitted")
        };
        let snapshot = running.read().await.map_err(|blind| unseen(&blind))?;
        let queries: BTreeSet<Query> = snapshot.queries().cloned().collect();
        let seen = read_fresh(running, &self.consul, queries.into_iter().collect()).await;
        if let Some(blind) = seen.catalog.values().find_map(|sight| sight.as_ref().err()) {
            return Err(unseen(blind));
        }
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
