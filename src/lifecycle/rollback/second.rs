//! Whether a target has been rolled back already. A second rollback must not return to what the first one left.

use super::past::Past;
use crate::{
    lifecycle::releases::{Release, came_after},
    model::{Error, Outcome, Progress, Result, Version},
};

impl Past {
    /// The rollouts since this release last ran, newest first.
    fn since<'a>(&'a self, release: &Release<'a>) -> impl Iterator<Item = &'a Progress> {
        let Self { target, history, .. } = self;
        let is_it = |it: &&Version| it.is_same_release(release.version) && target.has_succeeded(it, history);
        let last = target.versions.iter().find(is_it).unwrap_or(release.version);
        // The history outlives a target, and the numbers of the next one by its name start again.
        let is_of_this_target = |past: &Progress| {
            let id = target.version(past.version).map_or("", Version::rollout_id);
            target.current().is_some_and(|current| past.version <= current.number)
                && ["", &past.rollout].contains(&id)
        };
        history.iter().take_while(move |past| came_after(past, last, history) && is_of_this_target(past))
    }

    /// Where a rollback went to that left `previous`, if that is still what runs. Restarts, scalings and reverted
    /// changes since then make no difference.
    pub(super) fn rollback_from<'a>(&'a self, previous: &Release<'a>, latest: &Version) -> Option<u64> {
        let releases = self.target.releases(&self.history);
        releases.first().filter(|last| last.version.is_same_release(latest))?;
        self.since(previous).find_map(|past| {
            let to = past.rolls_back_to?;
            let has_arrived = past.outcome == Some(Outcome::Succeeded)
                || self.numbered(to).is_ok_and(|release| release.version.is_same_release(latest));
            has_arrived.then_some(to)
        })
    }

    /// The job is what it was before `previous`, and nobody is on record as having released it again. That may have
    /// been a rollback whose records are lost, or one by the platform's own command.
    pub(super) fn refuse_unexplained_return<'a>(
        &'a self,
        previous: &Release<'a>,
        latest: &Version,
    ) -> Result<()> {
        let Self { target, history, .. } = self;
        let ran_before =
            target.before(previous.version.number).any(|it| it.is_same_release(latest) && it.is_stable);
        let has_returned =
            ran_before && !target.capabilities.forgets_outcomes && target.has_succeeded(latest, history);
        let is_release = |past: &Progress| past.occasion.is_known() && past.purpose.is_none();
        if !has_returned || self.since(previous).any(is_release) {
            return Ok(());
        }
        let (name, number) = (&target.name.target, previous.number);
        Err(Error::usage(format!(
            "someone has already rolled {name} back from version {number}, which may be the bad one"
        ))
        .hint(format!("nothing was changed; {}", self.way_on())))
    }

    pub(super) fn way_on(&self) -> String {
        let (name, numbers) =
            (&self.target.name, Vec::from_iter(self.reachable().iter().map(u64::to_string)));
        let numbers = if numbers.is_empty() { String::new() } else { format!(" ({})", numbers.join(", ")) };
        format!(
            "to go to another version{numbers}, see `{} --history` and run: {} --to VERSION",
            name.command("status"),
            name.command("rollback")
        )
    }
}
