//! The watch on a version that has passed the gate, since it can still go bad.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{InstanceId, Outcome, Progress};

/// Each progress takes it over from the one before, until another release has succeeded. It is stored, so fields are
/// only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub version: u64,
    /// See `Version::release_digest`. A scaling or a restart does not end the watch.
    pub release: String,
    /// When the release succeeded.
    pub since: Timestamp,
    /// `None` if the settings of the latest rollout did not say.
    pub lasts: Option<Duration>,
    /// There is an earlier release to go back to. A rollback or a revert has none.
    pub has_way_back: bool,
    /// A watcher is to take that way.
    pub rolls_back: bool,
    /// A person or a policy has let these through, so their state says nothing new.
    pub excused: BTreeSet<InstanceId>,
    pub gone_bad: Option<GoneBad>,
    /// If its rollout was a rollback from a release that had gone bad: that release, and how.
    pub left_behind: Option<(String, GoneBad)>,
}

/// It is stored, so fields are only ever added. Its texts are clean of secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GoneBad {
    pub version: u64,
    /// The ID of the last rollout before it, which may be a restart.
    pub rollout: String,
    pub since: Timestamp,
    pub evidence: String,
    /// Why the rollback that was due could not be submitted.
    pub obstacle: Option<String>,
    /// When it had recovered, or had been replaced.
    pub until: Option<Timestamp>,
    pub was_replaced: bool,
}

impl Watch {
    /// For a supervisor that is not told otherwise.
    pub const USUAL: Duration = Duration::from_secs(600);

    /// If it is bad now, as far as the record knows.
    pub fn trouble(&self) -> Option<&GoneBad> {
        self.gone_bad.as_ref().filter(|gone_bad| gone_bad.until.is_none())
    }

    /// The same, or if it was still bad when it was replaced.
    pub fn lasting_trouble(&self) -> Option<&GoneBad> {
        self.gone_bad.as_ref().filter(|gone_bad| gone_bad.until.is_none() || gone_bad.was_replaced)
    }
}

impl GoneBad {
    pub fn sentence(&self, target: &str) -> String {
        let obstacle = self.obstacle.as_ref().map(|why| format!("; it could not be rolled back: {why}"));
        let Self { version, evidence, .. } = self;
        format!("{target} version {version} has gone bad: {evidence}{}", obstacle.unwrap_or_default())
    }
}

impl Progress {
    /// If its target is bad now, as far as the record knows.
    pub fn gone_bad(&self) -> Option<&GoneBad> {
        self.watch.as_ref()?.trouble()
    }

    /// If it went bad after this very rollout, whatever has happened since.
    pub fn went_bad(&self) -> Option<&GoneBad> {
        self.watch.as_ref()?.gone_bad.as_ref().filter(|gone_bad| gone_bad.rollout == self.rollout)
    }

    /// The release that it rolls back from, or has rolled back from, if that had gone bad.
    pub fn left_behind(&self) -> Option<(&str, &GoneBad)> {
        let watch = self.watch.as_ref()?;
        let own =
            watch.lasting_trouble().filter(|_| self.rolls_back_to.is_some() && self.went_bad().is_none());
        let earlier = watch.left_behind.as_ref().map(|(release, gone_bad)| (release.as_str(), gone_bad));
        own.map(|gone_bad| (watch.release.as_str(), gone_bad)).or(earlier)
    }

    /// When a watch of this length ends. A restart or a move begins it again. A failure is known already, and has none.
    pub fn watch_ends(&self, lasts: Duration) -> Option<Timestamp> {
        let watch = self.watch.as_ref().filter(|_| !self.is_open() && !self.has_failed())?;
        let renewed = self.ended_at.filter(|_| self.outcome == Some(Outcome::Succeeded));
        renewed.unwrap_or(watch.since).checked_add(lasts).ok()
    }

    /// `usual` is the length of the supervisor's own watches. What has gone bad is watched until that is over.
    pub fn needs_supervisors_watch(&self, usual: Duration, now: Timestamp) -> bool {
        let lasts = self.watch.as_ref().and_then(|watch| watch.lasts).unwrap_or(usual);
        self.watch_ends(lasts).is_some_and(|end| now < end) || !self.is_open() && self.gone_bad().is_some()
    }
}
