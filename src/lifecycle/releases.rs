//! Releases: the different jobs that a target has been, without our own bookkeeping. Which of them a rollback goes
//! back to, and which the platform is told to keep.

use super::recall::recall;
use crate::model::{
    Before, Borrowed, Error, Event, Outcome, PlatformCommand, Progress, Record, Result, Summary, Tag,
    TargetState, Version,
};

/// A target, with what is on record of it.
pub struct Past {
    pub target: TargetState,
    pub record: Record,
    /// Newest first.
    pub history: Vec<Progress>,
}

/// A job that was rolled out with success.
pub struct Release<'a> {
    /// The version by which its rollout was told, which Nomad may have dropped since.
    pub number: u64,
    /// The one that is nearest to its file.
    pub version: &'a Version,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Back {
    ToPrevious,
    To(u64),
    /// To this, if only one other job has been submitted since.
    Undo(Before),
}

pub struct Rollback {
    /// The stored version to submit again.
    pub version: u64,
    /// See `Version::release_digest`.
    pub digest: String,
    /// What people know it by.
    pub number: u64,
    /// In place of `update` values that are still borrowed in it.
    pub own: Option<Borrowed>,
    pub events: Vec<Event>,
    /// It has been done already, so `version` is the one that runs. With how to go elsewhere.
    way_on: Option<String>,
}

impl Rollback {
    /// Says why nothing was changed.
    pub fn explain(&self, summary: Summary) -> Summary {
        match self.way_on.clone().filter(|_| summary.outcome == Outcome::Unchanged) {
            Some(way_on) => {
                let message = format!(
                    "{}: it has already been rolled back to version {}",
                    summary.message, self.number
                );
                Summary { message, ..summary }.hint(way_on)
            }
            None => summary,
        }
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

impl Past {
    /// A version that may be a rollback whose command died before it was on record. Its fingerprint would tell.
    pub fn unidentified(&self) -> Option<u64> {
        let next = self.record.next.as_ref().filter(|next| next.rolls_back_to.is_some())?;
        self.target.current().map(|current| current.number).filter(|number| *number == next.version)
    }

    /// The numbers of the releases that can be gone back to, the latest first.
    pub fn reachable(&self) -> Vec<u64> {
        let is_other =
            |release: &Release| self.target.current().is_some_and(|it| !it.is_same_release(release.version));
        self.target
            .releases(&self.history)
            .into_iter()
            .filter(is_other)
            .map(|release| release.number)
            .collect()
    }

    pub fn choose(&self, back: &Back) -> Result<Rollback> {
        let Self { target, record, history } = self;
        let (name, releases) = (&target.name.target, target.releases(history));
        let latest = target.latest(record).ok_or_else(|| Error::usage(format!("{name} has no version")))?;
        let mut of_latest = recall(target, record, latest).0;
        of_latest.rolls_back_to = of_latest.rolls_back_to.or_else(|| self.announced_rollback(latest));
        let same = || {
            let release = releases.iter().find(|release| release.version.is_same_release(latest));
            let number = of_latest.rolls_back_to.or(release.map(|it| it.number)).unwrap_or(latest.number);
            Release { number, version: release.map_or(latest, |release| release.version) }
        };
        let goes_back =
            (of_latest.rolls_back_to.is_some() || of_latest.reverts.is_some()) && !latest.is_delay_step;
        let (mut events, mut way_on) = (Vec::new(), None);
        let release = match (back, target.previous_release(history)) {
            // The same command again must not undo itself.
            (Back::ToPrevious, _) if goes_back && of_latest.outcome != Some(Outcome::Succeeded) => same(),
            (Back::To(number), _) if goes_back && of_latest.rolls_back_to == Some(*number) => same(),
            (Back::Undo(before), _) if before.content.digest == latest.content.digest => same(),
            (Back::To(number), _) => self.numbered(*number)?,
            (Back::Undo(before), Some(previous))
                if before.content.digest == previous.version.content.digest
                    && self.has_one_change(before, latest) =>
            {
                previous
            }
            (Back::Undo(_), _) => {
                return Err(Error::conflict(format!(
                    "someone has changed {name} since, or what it was is no longer kept"
                ))
                .hint(format!("see `{} --history`", target.name.command("status"))));
            }
            (Back::ToPrevious, Some(previous)) => {
                match of_latest
                    .rolls_back_to
                    .filter(|_| goes_back)
                    .or_else(|| self.rollback_from(&previous, latest))
                {
                    Some(number) => {
                        way_on = Some(self.way_on());
                        Release { number, version: target.current().unwrap_or(latest) }
                    }
                    None => self.refuse_unexplained_return(&previous, latest).map(|()| previous)?,
                }
            }
            (Back::ToPrevious, None) => {
                return Err(Error::usage(format!(
                    "{name} has no other version that succeeded and is still kept"
                ))
                .hint(self.what_is_kept()));
            }
        };
        if !release.version.is_same_release(latest) {
            let images = release.version.images.join(", ");
            let images = if images.is_empty() { images } else { format!(" ({images})") };
            events.push(Event::Note(format!(
                "going back from version {} to version {}{images}",
                latest.number, release.number
            )));
        }
        let on_record = of_latest.borrowed.clone().filter(|_| release.version.is_same_release(latest));
        let mut own =
            release.version.own_values.clone().or(target.own_values_of(release.version)).or(on_record);
        if own.is_none() && target.capabilities.forgets_own_values {
            own = target.own_values_of(latest).or(of_latest.borrowed);
            events.push(Event::Warning(format!(
                "version {} was never handed back, so its own update settings are lost; {}",
                release.number,
                if own.is_some() { "it gets those of the current job" } else { "it stays held, as it was" }
            )));
        }
        Ok(Rollback {
            version: release.version.number,
            digest: release.version.release_digest().into(),
            number: release.number,
            own,
            events,
            way_on,
        })
    }

    /// For one whose command died before it was on record. Without a fingerprint, the content is compared.
    fn announced_rollback(&self, latest: &Version) -> Option<u64> {
        let next = self.record.next.as_ref().filter(|next| next.version == latest.number)?;
        next.rolls_back_to.filter(|to| self.numbered(*to).is_ok_and(|it| it.version.is_same_release(latest)))
    }

    fn has_one_change(&self, before: &Before, latest: &Version) -> bool {
        let mut since = self.target.versions.iter().filter(|version| version.number > before.version);
        since.all(|version| {
            [&before.content.digest, &latest.content.digest].contains(&&version.content.digest)
        })
    }

    pub(super) fn numbered(&self, number: u64) -> Result<Release<'_>> {
        let Self { target, history, .. } = self;
        let name = &target.name.target;
        let is_it =
            |it: &&Version| target.number_of(it, history) == number && target.has_succeeded(it, history);
        match target.versions.iter().find(is_it).or(target.version(number)) {
            Some(version) if target.has_succeeded(version, history) => Ok(Release { number, version }),
            Some(_) => Err(Error::usage(format!("version {number} of {name} is no release that succeeded"))),
            None => Err(Error::usage(format!("{name} has no version {number} among those that are kept"))),
        }
        .map_err(|error| error.hint(self.what_is_kept()))
    }

    fn what_is_kept(&self) -> String {
        let numbers: Vec<String> = self.reachable().iter().map(u64::to_string).collect();
        let way = match numbers.is_empty() {
            true => "roll out the old job or image as any other change".into(),
            false => format!("these can be gone back to: {}", numbers.join(", ")),
        };
        let limit = self.target.capabilities.keeps_few_releases.as_ref().map(|why| format!("{why}; "));
        format!("nothing was changed; {}{way}", limit.unwrap_or_default())
    }
}
