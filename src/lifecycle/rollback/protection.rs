//! The protection that a rollback keeps. The instances that it stops are those of the job that runs, so what that job
//! asks for counts too.

use super::past::Past;
use crate::model::{GroupNeeds, Policy, Quantity, Resolved, Settings};

impl Past {
    /// The settings of the running job that protect more than `earlier`, which are those of the job that it goes back
    /// to. `groups` are that one's.
    pub fn kept_protection(&self, earlier: &Settings, groups: &[GroupNeeds]) -> Settings {
        let versions = &self.target.versions;
        // Until a version has succeeded, instances of those before it still run.
        let settled = versions.iter().position(|it| self.target.has_succeeded(it, &self.history));
        let mut kept = Settings::default();
        for version in versions.iter().take(settled.map_or(versions.len(), |last| last + 1)) {
            for (name, text) in &version.settings.0 {
                // A setting that cannot be read may be the reason for going back.
                let (before, one) = (kept.over(earlier.clone()), Settings::one(name, text));
                let Ok((old, new)) =
                    before.resolve().and_then(|old| Ok((old, one.over(before.clone()).resolve()?)))
                else {
                    continue;
                };
                if protects_more(name, &old, &new, &version.content.counts, groups) {
                    kept = one.over(kept);
                }
            }
        }
        kept
    }
}

/// Settings that excuse an instance, or that are about judging a new version, are none of these.
fn protects_more(
    name: &str,
    old: &Resolved,
    new: &Resolved,
    counts: &[usize],
    groups: &[GroupNeeds],
) -> bool {
    let count = counts.iter().copied().max().unwrap_or(1);
    let floor = |it: &Resolved| it.policy.min_available.map_or(0, |floor| floor.at_least(count));
    let batch = |size: Option<Quantity>| size.map_or(usize::MAX, |size| size.at_most(count));
    let (had, has) = (old.policy.zero_downtime, new.policy.zero_downtime);
    match name {
        "zero_downtime" => has.is_on() && !had.is_on(),
        // A second copy would run beside the instances of both jobs, so a no of either stands.
        "surge" => has.surge != had.surge && had.surge != Some(false),
        "shutdown_delay" => has.shutdown_delay.unwrap_or_default() > had.shutdown_delay.unwrap_or_default(),
        "min_available" => floor(new) > floor(old),
        "min_healthy_time" => soaks_longer(&old.policy, &new.policy, groups),
        "bake" => new.policy.bake > old.policy.bake,
        "max_parallel" => batch(new.shape.max_parallel) < batch(old.shape.max_parallel),
        "canary" => new.shape.canary.unwrap_or(0) > old.shape.canary.unwrap_or(0),
        "log_lines" => new.log_lines < old.log_lines,
        "keep_releases" => new.keep_releases > old.keep_releases,
        _ => false,
    }
}

/// It must still fit in the earlier job's deadlines, or no instance could pass.
fn soaks_longer(old: &Policy, new: &Policy, groups: &[GroupNeeds]) -> bool {
    let soak = |policy: &Policy, group: &GroupNeeds| policy.soak(group.timing, &group.services);
    let fits = |group: &GroupNeeds| {
        soak(new, group) >= soak(old, group) && new.outrun_deadline(group.timing, soak(new, group)).is_none()
    };
    groups.iter().all(fits) && groups.iter().any(|group| soak(new, group) > soak(old, group))
}
