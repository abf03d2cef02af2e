//! What a target's versions say of one another.

use std::collections::BTreeMap;

use crate::model::{Borrowed, Change, Phase, Record, Role, TargetState, Version, WayBack};

impl Version {
    /// A scaling that takes away an extra instance leaves the job's own counts as they were.
    pub(super) fn is_scaling_of(&self, earlier: &Self) -> bool {
        let differs = self.content.counts != earlier.content.counts
            || self.temporary.extra() != earlier.temporary.extra();
        self.number == earlier.number + 1
            && self.content.digest == earlier.content.digest
            && differs
            && !self.is_empty
    }
}

impl Record {
    /// Someone's scaling or revert can look just like a hand-back that leaves the job held. It needs the whole gate.
    fn rules_out_hand_back(&self, held: &Version, next: &Version) -> bool {
        let is_our_plan = self.change.is_about(held) && self.change.submission(Role::Adopted).is_none();
        let planned = self.change.submission(Role::HandBack).filter(|_| is_our_plan);
        let is_unsent =
            self.announcement_of(held).is_some() || planned.is_some_and(|it| it.version.is_none());
        next.is_held && is_unsent || next.is_borrowed && planned.is_some_and(|it| it.borrowed.is_some())
    }
}

impl TargetState {
    /// Whether all that has happened since this version is scalings, none of which waits for a gatekeeper.
    pub(super) fn is_only_scaled_since(&self, number: u64) -> bool {
        let mut later = self.versions.iter().take_while(|version| version.number > number);
        let is_scaling =
            |it: &Version| self.version(it.number - 1).is_some_and(|earlier| it.is_scaling_of(earlier));
        self.version(number).is_some()
            && later.all(|it| is_scaling(it) && !(it.is_held && it.is_rolling_out()))
    }

    /// The counts that someone has given a job since it was submitted. A revert to `stable` keeps those.
    pub(super) fn scaled_counts(&self, failed: &Version, stable: &Version) -> BTreeMap<String, usize> {
        let submitted =
            self.earlier_copies(failed).filter(|it| it.number > stable.number).last().unwrap_or(failed);
        // If a scaling is itself what has failed, then its count is what the revert is to undo.
        let is_a_scaling =
            submitted.content.digest == stable.content.digest && submitted.content != stable.content;
        let mut counts = failed.counts.clone();
        counts.retain(|group, count| !is_a_scaling && submitted.counts.get(group) != Some(count));
        counts
    }

    /// The version that only gives back what this one had borrowed.
    pub(super) fn hand_back_of(&self, held: &Version, record: &Record) -> Option<&Version> {
        let has_succeeded = held.is_stable
            || held.is_delay_step
            || record.change.hands_back() && record.change.is_about(held);
        let is_a_release =
            |own: &Version| record.change.is_about(own) || record.announcement_of(own).is_some();
        self.version(held.number + 1).filter(|own| {
            held.is_borrowed
                && has_succeeded
                && !held.temporary.has_marker()
                && (!own.is_borrowed || !held.temporary.is_empty() && own.temporary.is_empty())
                && own.content == held.content
                && !is_a_release(own)
                && !record.rules_out_hand_back(held, own)
        })
    }

    /// The version that only removes this one's marker, and so replaces its instances once more.
    pub(super) fn second_pass_of(&self, first: &Version) -> Option<&Version> {
        self.version(first.number + 1).filter(|second| {
            first.is_stable
                && first.temporary.has_marker()
                && second.is_borrowed
                && second.content == first.content
                && second.temporary == first.temporary.without_marker()
        })
    }

    pub(super) fn is_second_pass(&self, version: &Version) -> bool {
        let first = self.before(version.number).next();
        first
            .and_then(|first| self.second_pass_of(first))
            .is_some_and(|second| second.number == version.number)
    }

    /// The same, though a scaling or a `--redeploy` may have come between.
    pub(super) fn follows_first_pass(&self, version: &Version) -> bool {
        self.earlier_copies(version).any(|it| it.is_stable && it.temporary.has_marker())
    }

    /// The versions just before this one that differ from it only in counts and temporary values.
    fn earlier_copies<'a>(&'a self, version: &'a Version) -> impl Iterator<Item = &'a Version> {
        self.before(version.number).take_while(|it| it.content.digest == version.content.digest)
    }

    /// This version, or if it is a delay step, the one that it was made from.
    pub(super) fn without_delay_steps(&self, version: &Version) -> Option<&Version> {
        self.versions
            .iter()
            .skip_while(|other| other.number != version.number)
            .find(|other| !other.is_delay_step)
    }

    /// Whether a delay step can be made from this version. Such a step is not gated, since it starts nothing.
    pub(super) fn bears_delay_step(&self, version: &Version, record: &Record) -> bool {
        self.is_settled(version, record) && !version.temporary.has_spares() && !version.temporary.has_marker()
    }

    /// Reverting to a delay step or scaling one copies its note. The copy can start instances, so it must be gated.
    pub fn without_copied_delay_steps(mut self) -> Self {
        for at in (0..self.versions.len()).rev() {
            let step = &self.versions[at];
            let is_made_from = |base: &Version| {
                base.content == step.content
                    && !base.is_empty
                    && self.bears_delay_step(base, &Record::default())
            };
            // The platform forgets old versions, but never the one before the current one.
            let is_genuine = step.is_delay_step
                && step
                    .number
                    .checked_sub(1)
                    .is_some_and(|number| self.version(number).is_none_or(is_made_from));
            self.versions[at].is_delay_step = is_genuine;
        }
        self
    }

    /// Whether a copy of it would neither go on with a held rollout, nor turn a failure into a success.
    pub(super) fn is_settled(&self, version: &Version, record: &Record) -> bool {
        let Some(base) = self.without_delay_steps(version) else { return false };
        let held = self.before(base.number).next().filter(|held| self.hand_back_of(held, record).is_some());
        base.is_stable
            || !matches!(base.phase(), Some(Phase::Failed(_)))
                && (!base.is_held || held.is_some_and(|held| self.is_settled(held, record)))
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
        // A first pass is stable to the platform, but only half of a rollout.
        let stable = || self.before(failed.number).filter(|version| version.is_stable);
        match stable().find(|version| !version.temporary.has_marker()).or(stable().next()) {
            None => Err("no earlier version was ever stable".into()),
            Some(stable) if stable.content == failed.content && failed.temporary.is_empty() => {
                Err("the last stable version has the same spec".into())
            }
            Some(stable) => Ok(stable),
        }
    }

    /// What goes back already has nowhere else to go.
    pub(super) fn way_back(&self, version: &Version, change: &Change) -> Option<WayBack> {
        let is_change = !change.goes_back() && change.maintenance.is_none();
        let has_one = (is_change || !version.temporary.is_empty() && change.revert.is_none())
            && change.maintenance.as_ref().is_none_or(|it| it.verdicts.is_none());
        let stable = self.revert_target(version).ok().filter(|_| has_one)?;
        let is_release = is_change && stable.content.digest != version.content.digest;
        Some(if is_release { WayBack::Rollback } else { WayBack::Revert })
    }

    /// The failed version that the current one is a revert of, if nothing else has happened since.
    pub(super) fn reverted_failure(&self, record: &Record) -> Option<&Version> {
        let current = self.current()?;
        let failed = self.versions.iter().find(|version| version.content.digest != current.content.digest)?;
        let is_undone =
            self.revert_target(failed).is_ok_and(|stable| stable.content.digest == current.content.digest);
        let change = &record.change;
        let reverted = change.reverts().or((!change.undo.is_empty()).then_some(change.version));
        (reverted == Some(failed.number) || is_undone && matches!(failed.phase(), Some(Phase::Failed(_))))
            .then_some(failed)
    }

    /// The temporary values of a version that has failed. Submitting it without them would go on with its rollout.
    pub(super) fn left_over(&self) -> Option<String> {
        let current = self.current().filter(|current| !current.temporary.is_empty())?;
        let way_back = match self.revert_target(current) {
            Ok(_) => format!("and so does: {} --revert", self.name.command("abort")),
            Err(_) => "even one of the same file with --redeploy".into(),
        };
        Some(format!(
            "the job still has {}; the next rollout that succeeds removes that, {way_back}",
            current.temporary.in_words()
        ))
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
