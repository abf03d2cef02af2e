//! The watch on a version that has passed the gate, since it can still go bad.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{InstanceId, Outcome, Progress};

/// The watch on one release. Each new `Progress` copies it from the previous one, until another release has succeeded.
/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub version: u64,
    /// See `Version::release_digest`. A scaling or a restart does not end the watch.
    pub release: String,
    /// When the release succeeded.
    pub since: Timestamp,
    /// How long the watch lasts. `None` if the settings of the latest rollout did not say.
    pub lasts: Option<Duration>,
    /// There is an earlier release to go back to. A rollback or a revert has none.
    pub has_way_back: bool,
    /// A watcher is to roll back if the release goes bad.
    pub rolls_back: bool,
    /// The instances that a person or a policy let through the gate. Trouble with them does not show that the release
    /// has gone bad.
    pub excused: BTreeSet<InstanceId>,
    pub gone_bad: Option<GoneBad>,
    /// If this release came from a rollback: the release that had gone bad, and how it had.
    pub left_behind: Option<(String, GoneBad)>,
}

/// How a release went bad after its success. It is stored, so fields are only ever added. Its texts contain no secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GoneBad {
    pub version: u64,
    /// The ID of the last rollout before the release went bad, which may be a restart.
    pub rollout: String,
    pub since: Timestamp,
    pub evidence: String,
    /// Why the rollback that was due could not be submitted.
    pub obstacle: Option<String>,
    /// When the release recovered, or was replaced.
    pub until: Option<Timestamp>,
    pub was_replaced: bool,
}

impl Watch {
    /// The length of a supervisor's watch, unless a setting says otherwise.
    pub const USUAL: Duration = Duration::from_secs(600);

    /// How the release has gone bad, if the record says that it still is bad.
    pub fn trouble(&self) -> Option<&GoneBad> {
        self.gone_bad.as_ref().filter(|gone_bad| gone_bad.until.is_none())
    }

    /// Like `trouble`, but also for a release that was still bad when it was replaced.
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
    /// How the target has gone bad, if the record says that it still is bad.
    pub fn gone_bad(&self) -> Option<&GoneBad> {
        self.watch.as_ref()?.trouble()
    }

    /// How the target went bad after this very rollout, whatever has happened since.
    pub fn went_bad(&self) -> Option<&GoneBad> {
        self.watch.as_ref()?.gone_bad.as_ref().filter(|gone_bad| gone_bad.rollout == self.rollout)
    }

    /// The release that this rollout rolls back from, or has rolled back from, if that release had gone bad.
    pub fn left_behind(&self) -> Option<(&str, &GoneBad)> {
        let watch = self.watch.as_ref()?;
        let own =
            watch.lasting_trouble().filter(|_| self.rolls_back_to.is_some() && self.went_bad().is_none());
        let earlier = watch.left_behind.as_ref().map(|(release, gone_bad)| (release.as_str(), gone_bad));
        own.map(|gone_bad| (watch.release.as_str(), gone_bad)).or(earlier)
    }

    /// When a watch of this length ends. A restart or a move starts the watch again. A rollout that has failed is not
    /// watched, since its failure is known already.
    pub fn watch_ends(&self, lasts: Duration) -> Option<Timestamp> {
        let watch = self.watch.as_ref().filter(|_| !self.is_open() && !self.has_failed())?;
        let renewed = self.ended_at.filter(|_| self.outcome == Some(Outcome::Succeeded));
        renewed.unwrap_or(watch.since).checked_add(lasts).ok()
    }

    /// Whether a supervisor should watch the target now. `usual` is the length of the supervisor's own watches. A
    /// release that has gone bad is watched for as long as it stays bad.
    pub fn needs_supervisors_watch(&self, usual: Duration, now: Timestamp) -> bool {
        let lasts = self.watch.as_ref().and_then(|watch| watch.lasts).unwrap_or(usual);
        self.watch_ends(lasts).is_some_and(|end| now < end) || !self.is_open() && self.gone_bad().is_some()
    }
}
