//! What a target's versions say of one another.

use crate::model::{Borrowed, Phase, Record, TargetState, Version};

impl TargetState {
    /// The version that only gives back what this one had borrowed.
    pub(super) fn hand_back_of(&self, held: &Version, record: &Record) -> Option<&Version> {
        let has_succeeded = held.is_stable || record.hands_back && record.is_about(held);
        let is_a_release = |own: &Version| record.is_about(own) || record.submission_of(own).is_some();
        self.version(held.number + 1).filter(|own| {
            held.is_borrowed
                && has_succeeded
                && !own.is_borrowed
                && own.content == held.content
                && !is_a_release(own)
        })
    }

    /// The current version, or the one that it hands back.
    pub(super) fn latest(&self, record: &Record) -> Option<&Version> {
        let held = self.versions.get(1).filter(|held| self.hand_back_of(held, record).is_some());
        held.or(self.current())
    }

    /// What a revert of this version would go back to, or why there is nothing.
    pub(super) fn revert_target(&self, failed: &Version) -> Result<&Version, String> {
        if let Some(why) = &self.capabilities.no_revert {
            return Err(why.clone());
        }
        match self.before(failed.number).find(|version| version.is_stable) {
            None => Err("no earlier version was ever stable".into()),
            Some(stable) if stable.content == failed.content => {
                Err("the last stable version is the same job".into())
            }
            Some(stable) => Ok(stable),
        }
    }

    /// The failed version that the current one is a revert of, if nothing else has happened since.
    pub(super) fn reverted_failure(&self, record: &Record) -> Option<&Version> {
        let current = self.current()?;
        let failed = self.versions.iter().find(|version| version.content.digest != current.content.digest)?;
        let is_undone =
            self.revert_target(failed).is_ok_and(|stable| stable.content.digest == current.content.digest);
        let reverted = record.reverts.or_else(|| Some(record.next.as_ref()?.revert.as_ref()?.from));
        (reverted == Some(failed.number) || is_undone && matches!(failed.phase(), Some(Phase::Failed(_))))
            .then_some(failed)
    }

    /// The owner's own `update` values for this version, if it or a twin of it shows them.
    pub(super) fn own_values_of(&self, version: &Version) -> Option<Borrowed> {
        let twins = self.versions.iter().filter(|other| other.content == version.content);
        let shown =
            twins.filter_map(|twin| Some((twin.number.abs_diff(version.number), twin.own_values.as_ref()?)));
        // Of two that are as near, the later one is its hand-back.
        shown.min_by_key(|(distance, _)| *distance).map(|(_, own)| own.clone())
    }
}
