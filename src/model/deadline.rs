//! The next deadline of a rollout: when it expires if the rollout does not advance, and what happens then.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Moment, span};

/// A deadline as the gate counts it, on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Countdown {
    pub ends: Moment,
    pub left: Duration,
    pub name: &'static str,
    pub then: &'static str,
}

/// A deadline on the wall clock. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deadline {
    pub at: Timestamp,
    /// `healthy`, `progress`, or `platform` for one that also runs without a gatekeeper.
    pub name: String,
    /// What happens when the deadline expires, in words.
    pub then: String,
}

impl Deadline {
    /// The earliest of the gate's own deadline and the deadlines that the platform has for the groups.
    pub fn next<'a>(
        ours: Option<Countdown>,
        expiries: impl Iterator<Item = &'a String>,
        now: Timestamp,
    ) -> Option<Self> {
        let ours = ours.and_then(|it| Some((now.checked_add(it.left).ok()?, it.name, it.then)));
        let theirs = expiries
            .filter_map(|time| Some((time.parse().ok()?, "platform", "the platform fails the rollout")));
        let (at, name, then) = ours.into_iter().chain(theirs).min()?;
        Some(Self { at, name: name.into(), then: then.into() })
    }

    /// Whether both are the same deadline. Their times may differ by less than a second, since two clocks never agree
    /// exactly.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.name, &self.then) == (&other.name, &other.then)
            && self.at.duration_since(other.at).unsigned_abs() < Duration::from_secs(1)
    }

    pub fn in_words(&self, now: Timestamp) -> String {
        let left = Duration::from_secs(self.at.duration_since(now).as_secs().try_into().unwrap_or(0));
        let name = if self.name == "platform" { "platform's own" } else { &self.name };
        format!("the {name} deadline is in {}, at {:.0}; then {}", span(left), self.at, self.then)
    }
}
