//! The versions that a target can go back to.

use crate::{
    lifecycle::releases::Release,
    model::{Error, Progress, Record, Result, TargetState, Version},
};

/// A target, with what is on record of it.
pub struct Past {
    pub target: TargetState,
    pub record: Record,
    /// Newest first.
    pub history: Vec<Progress>,
}

impl Past {
    /// A version that may be a rollback whose command died before it was on record. Its fingerprint would tell.
    pub fn unidentified(&self) -> Option<u64> {
        let next = self.record.next.as_ref().filter(|next| next.rolls_back_to.is_some())?;
        self.target.current().map(|current| current.number).filter(|number| *number == next.version)
    }

    /// The numbers of the releases that are offered for a rollback, beginning with the one that ran last.
    pub fn reachable(&self) -> Vec<u64> {
        self.offered().map(|release| release.number).collect()
    }

    /// Every release but the current one, and those that went bad.
    pub(super) fn offered(&self) -> impl Iterator<Item = Release<'_>> {
        self.target.releases(&self.history).into_iter().filter(|release| {
            self.target.current().is_some_and(|it| !it.is_same_release(release.version))
                && release.gone_bad(&self.history).is_none()
        })
    }

    pub(super) fn numbered(&self, number: u64) -> Result<Release<'_>> {
        let Self { target, history, .. } = self;
        let name = &target.name.target;
        let is_it =
            |it: &&Version| target.number_of(it, history) == number && target.has_succeeded(it, history);
        match target.versions.iter().find(is_it).or(target.version(number)) {
            Some(version) if target.has_succeeded(version, history) => Ok(Release { number, version }),
            Some(_) => {
                Err(Error::usage(format!("version {number} of {name} is not a version that succeeded")))
            }
            None => Err(Error::usage(format!("{name} has no version {number} among those that are kept"))),
        }
        .map_err(|error| error.hint(self.what_is_kept()))
    }

    pub(super) fn what_is_kept(&self) -> String {
        let numbers: Vec<String> = self.reachable().iter().map(u64::to_string).collect();
        let way = match numbers.is_empty() {
            true => "roll out the old job file or image like any other change".into(),
            false => format!("you can go back to these versions: {}", numbers.join(", ")),
        };
        let limit = self.target.capabilities.keeps_few_releases.as_ref().map(|why| format!("{why}; "));
        format!("nothing was changed; {}{way}", limit.unwrap_or_default())
    }
}
