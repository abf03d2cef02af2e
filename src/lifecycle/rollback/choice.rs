//! Which version a rollback submits again.

use super::past::Past;
use crate::{
    lifecycle::{adopt::adopt, releases::Release},
    model::{Before, Borrowed, Error, Event, Outcome, Result, Summary, Version},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Back {
    ToPrevious,
    To(u64),
    /// The same as `ToPrevious`, for a watch. See `Submit::leaves_release`.
    FromBad(String),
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

impl Back {
    /// See `Submit::leaves_release`.
    pub fn leaves_release(&self) -> Option<String> {
        if let Self::FromBad(release) = self { Some(release.clone()) } else { None }
    }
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

impl Past {
    pub fn choose(&self, back: &Back) -> Result<Rollback> {
        let Self { target, record, history } = self;
        let (name, releases) = (&target.name.target, target.releases(history));
        let latest = target.latest(record).ok_or_else(|| Error::usage(format!("{name} has no version")))?;
        let mut of_latest = adopt(target, record, latest).0.change;
        of_latest.rolls_back_to = of_latest.rolls_back_to.or_else(|| self.announced_rollback(latest));
        let same = || {
            let release = releases.iter().find(|release| release.version.is_same_release(latest));
            let number = of_latest.rolls_back_to.or(release.map(|it| it.number)).unwrap_or(latest.number);
            Release { number, version: release.map_or(latest, |release| release.version) }
        };
        let goes_back = of_latest.goes_back() && !latest.is_delay_step;
        let (mut events, mut way_on) = (Vec::new(), None);
        let release = match (back, target.previous_release(history)) {
            (Back::FromBad(release), _) if latest.release_digest() != release => {
                return Err(Error::conflict(format!("someone else has changed {name} since")));
            }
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
            (Back::ToPrevious | Back::FromBad(_), Some(previous)) => {
                match of_latest
                    .rolls_back_to
                    .filter(|_| goes_back)
                    .or_else(|| self.rollback_from(&previous, latest))
                {
                    Some(number) => {
                        way_on = Some(self.way_on());
                        Release { number, version: target.current().unwrap_or(latest) }
                    }
                    None => {
                        self.refuse_unexplained_return(&previous, latest)?;
                        self.pass_over_bad(previous, &mut events)?
                    }
                }
            }
            (Back::ToPrevious | Back::FromBad(_), None) => {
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
            events.extend(
                self.caveat(&release).map(|it| Event::Warning(format!("version {} {it}", release.number))),
            );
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

    /// Returns `previous`, or if that went bad, the last release that did not.
    fn pass_over_bad<'a>(&'a self, previous: Release<'a>, events: &mut Vec<Event>) -> Result<Release<'a>> {
        let Some(gone_bad) = previous.gone_bad(&self.history) else { return Ok(previous) };
        let (name, number, evidence) = (&self.target.name, previous.number, &gone_bad.evidence);
        events.push(Event::Note(format!("skipping version {number}, which went bad: {evidence}")));
        self.offered().next().ok_or_else(|| {
            Error::usage(format!(
                "{} has no earlier version that stayed good; version {number} went bad: {evidence}",
                name.target
            ))
            .hint(format!(
                "nothing was changed; to go back to it all the same, run: {} --to {number} --redeploy",
                name.command("rollback")
            ))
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
}
