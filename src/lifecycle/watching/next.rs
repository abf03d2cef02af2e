//! What a watcher does next, given the record and how long the version has been as it is.

use std::time::Duration;

use jiff::Timestamp;

use super::health::Health;
use crate::model::{Moment, Progress};

/// A version must be bad, or good again, for this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// Between two reads that are further apart, anything may have happened.
const LONGEST_GAP: Duration = Duration::from_secs(10);
/// After this, people have had time to act, and a rollback would take them by surprise.
const LATEST_ROLLBACK: Duration = Duration::from_secs(15 * 60);

/// Since when each of these has held at every read.
#[derive(Default)]
pub struct Spells {
    good: Option<Moment>,
    bad: Option<Moment>,
    faulty: Option<Moment>,
    read_at: Moment,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// With the evidence.
    MarkBad(String),
    MarkRecovered,
    RollBack,
    /// One of those follows if it stays as it is.
    ReadAgain,
    /// Nothing follows until its health changes.
    Rest,
}

impl Spells {
    pub fn note(&mut self, health: &Health, now: Moment) {
        let is_unbroken = now - self.read_at <= LONGEST_GAP;
        let spell =
            |since: Option<Moment>, holds: bool| holds.then(|| since.filter(|_| is_unbroken).unwrap_or(now));
        *self = Self {
            good: spell(self.good, *health == Health::Good),
            bad: spell(self.bad, *health > Health::Unsure),
            faulty: spell(self.faulty, matches!(health, Health::Faulty(_))),
            read_at: now,
        };
    }

    fn has_lasted(&self, since: Option<Moment>) -> bool {
        since.is_some_and(|since| self.read_at - since >= PATIENCE)
    }
}

/// Whether a version that is on record as bad is to be rolled back, once that is shown to be its own fault. `lasts` is
/// the length of the watch, within which it must have gone bad.
pub fn awaits_rollback(progress: &Progress, lasts: Duration, now: Timestamp) -> bool {
    let Some((watch, gone_bad)) = progress.watch.as_ref().zip(progress.gone_bad()) else { return false };
    let is_within = |start: Timestamp, time: Duration, then: Timestamp| {
        start.checked_add(time).is_ok_and(|end| then <= end)
    };
    watch.rolls_back
        && !progress.has_failed()
        && is_within(watch.since, lasts, gone_bad.since)
        && is_within(gone_bad.since, LATEST_ROLLBACK, now)
}

pub fn next(health: &Health, spells: &Spells, is_marked: bool, awaits_rollback: bool) -> Next {
    let (then, has_lasted) = match health {
        Health::BeyondLimit(evidence) if !is_marked => (Next::MarkBad(evidence.clone()), true),
        Health::Faulty(evidence) | Health::Unlisted(evidence) if !is_marked => {
            (Next::MarkBad(evidence.clone()), spells.has_lasted(spells.bad))
        }
        Health::Good if is_marked => (Next::MarkRecovered, spells.has_lasted(spells.good)),
        Health::BeyondLimit(_) if awaits_rollback => (Next::RollBack, true),
        Health::Faulty(_) if awaits_rollback => (Next::RollBack, spells.has_lasted(spells.faulty)),
        _ => return Next::Rest,
    };
    if has_lasted { then } else { Next::ReadAgain }
}
