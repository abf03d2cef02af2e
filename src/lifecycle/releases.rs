//! Releases: the different jobs that a target has been, without our own bookkeeping, and which of them the platform
//! is told to keep.

use crate::model::{GoneBad, Outcome, PlatformCommand, Progress, Record, Tag, TargetState, Version};

/// A job that was rolled out with success.
pub struct Release<'a> {
    /// The version by which its rollout was told, which Nomad may have dropped since.
    pub number: u64,
    /// The one that is nearest to its file.
    pub version: &'a Version,
}

impl Release<'_> {
    /// How it went bad, unless it has recovered or has passed the gate again since. `history` is newest first.
    pub(super) fn gone_bad<'a>(&self, history: &'a [Progress]) -> Option<&'a GoneBad> {
        let digest = self.version.release_digest();
        for watch in history.iter().filter_map(|past| past.watch.as_deref()) {
            if watch.release == digest {
                return watch.lasting_trouble();
            }
            if let Some((_, gone_bad)) = watch.left_behind.as_ref().filter(|(release, _)| release == digest) {
                return Some(gone_bad);
            }
        }
        None
    }
}

impl Progress {
    /// Whether this rollout has succeeded, and has left the target at the release with this digest.
    pub(super) fn has_released(&self, digest: &str) -> bool {
        self.outcome == Some(Outcome::Succeeded) && self.watch.as_ref().is_some_and(|it| it.release == digest)
    }
}

impl Version {
    pub(super) fn is_same_release(&self, other: &Self) -> bool {
        self.release_digest() == other.release_digest()
    }
}

impl TargetState {
    /// The latest first. The current one is among them if it has succeeded.
    pub(super) fn releases<'a>(&'a self, history: &[Progress]) -> Vec<Release<'a>> {
        let mut left: Vec<&Version> =
            self.versions.iter().filter(|it| self.has_succeeded(it, history)).collect();
        let mut releases = Vec::new();
        while let Some(&latest) = left.first() {
            let twins: Vec<&Version> = left.extract_if(.., |other| other.is_same_release(latest)).collect();
            // Later ones with the same values are restarts, scalings and the like.
            let own = twins.iter().find_map(|twin| twin.own_values.as_ref());
            let first = twins.iter().rfind(|twin| own.is_some() && twin.own_values.as_ref() == own);
            let version =
                first.or(twins.iter().find(|twin| !twin.instances.is_empty())).copied().unwrap_or(latest);
            releases.push(Release { number: self.number_of(version, history), version });
        }
        releases
    }

    pub(super) fn has_succeeded(&self, version: &Version, history: &[Progress]) -> bool {
        if self.capabilities.forgets_outcomes
            && self.current().is_some_and(|it| it.content != version.content)
        {
            return version.is_stable
                || told_of(version, history).is_none_or(|past| past.outcome == Some(Outcome::Succeeded));
        }
        let is_whole = !version.is_delay_step && !version.temporary.has_marker();
        is_whole && (version.is_stable || self.handed_back_by(version).is_some_and(|held| held.is_stable))
    }

    fn handed_back_by(&self, own: &Version) -> Option<&Version> {
        let held = self.version(own.number.checked_sub(1)?)?;
        self.hand_back_of(held, &Record::default()).map(|_| held)
    }

    pub(super) fn number_of(&self, version: &Version, history: &[Progress]) -> u64 {
        match (version.tag, self.handed_back_by(version), told_of(version, history)) {
            (Some(Tag::Ours(number)), ..) => number,
            (_, Some(held), _) => held.number,
            (.., Some(past)) if self.capabilities.forgets_outcomes => past.version,
            _ => version.number,
        }
    }

    /// The last release that differs from the current version.
    pub(super) fn previous_release<'a>(&'a self, history: &[Progress]) -> Option<Release<'a>> {
        let current = self.current()?;
        self.releases(history).into_iter().find(|release| !release.version.is_same_release(current))
    }

    /// What it takes to keep this many releases. The current version gets no tag, or its own file would be a change.
    pub(super) fn retag(&self, count: usize) -> Option<PlatformCommand> {
        let current = self.current().filter(|_| self.capabilities.takes_tags)?;
        let mut kept = self.releases(&[]);
        kept.retain(|release| release.version.number != current.number);
        kept.truncate(count);
        let untagged = kept.iter().filter(|release| release.version.tag.is_none());
        let add: Vec<(u64, u64)> = untagged.map(|release| (release.number, release.version.number)).collect();
        let others =
            self.versions.iter().filter(|it| kept.iter().all(|kept| kept.version.number != it.number));
        let remove: Vec<u64> = others
            .filter_map(|it| if let Some(Tag::Ours(number)) = it.tag { Some(number) } else { None })
            .collect();
        (!add.is_empty() || !remove.is_empty()).then_some(PlatformCommand::Tag { add, remove })
    }
}

/// The latest rollout of this version that is on record.
pub(super) fn told_of<'a>(version: &Version, history: &'a [Progress]) -> Option<&'a Progress> {
    let is_its = |past: &&Progress| match &version.instances[..] {
        [] => past.version == version.number,
        ids => past.instances.iter().any(|instance| ids.contains(&instance.id)),
    };
    history.iter().filter(is_its).max_by_key(|past| past.started_at)
}

/// Whether this rollout began after that version was made.
pub(super) fn came_after(past: &Progress, version: &Version, history: &[Progress]) -> bool {
    match (version.instances.is_empty(), told_of(version, history)) {
        (true, _) => past.version > version.number,
        (false, Some(told)) => past.started_at > told.started_at,
        (false, None) => past.started_at.as_second().unsigned_abs() > version.number,
    }
}
