//! What each release and each past rollout contained, so that nobody chooses one blind.

use std::collections::BTreeMap;

use serde::Serialize;

use super::past::Past;
use crate::{
    lifecycle::releases::{Release, came_after, told_of},
    model::{InstanceState, Outcome, Progress, Verb, Version},
};

#[derive(Debug, PartialEq, Serialize)]
pub struct Contents {
    pub version: u64,
    pub current: bool,
    pub images: Vec<String>,
    /// Those of the rollout that released it.
    pub labels: BTreeMap<String, String>,
    /// See `Past::caveat`.
    pub caveat: Option<String>,
}

impl Past {
    /// Of each release that is kept, the latest first.
    pub fn contents(&self) -> Vec<Contents> {
        let contents = |release: Release| {
            let current = self.target.current().is_some_and(|it| it.is_same_release(release.version));
            let rollout = self.rollout_of(&release, current);
            Contents {
                version: release.number,
                current,
                caveat: self.caveat(&release),
                images: release.version.images.clone(),
                labels: rollout.map(|past| past.occasion.labels.clone()).unwrap_or_default(),
            }
        };
        self.target.releases(&self.history).into_iter().map(contents).collect()
    }

    /// What a person should know before going back to this release, in words that follow "version 2".
    pub(super) fn caveat(&self, release: &Release) -> Option<String> {
        if let Some(gone_bad) = release.gone_bad(&self.history) {
            return Some(format!("went bad after its rollout: {}", gone_bad.evidence));
        }
        // A rollback or a revert may have taken it through the whole gate since its first rollout.
        let has_released_it =
            |past: &&Progress| past.purpose.is_none() && past.has_released(release.version.release_digest());
        let rollout =
            self.history.iter().find(has_released_it).or_else(|| self.rollout_of(release, false))?;
        let words = if rollout.overrides.iter().any(|done| done.verb == Verb::Force) {
            "was forced past the gate"
        } else if rollout.overrides.iter().any(|done| done.verb == Verb::Approve) {
            "succeeded with an instance that was approved by hand"
        } else if rollout.instances.iter().any(|instance| instance.state == InstanceState::Waived) {
            "succeeded with an instance that failed and was waived"
        } else {
            return None;
        };
        Some(words.into())
    }

    /// `None` once the platform has dropped its version.
    pub fn images_of(&self, past: &Progress) -> Option<&[String]> {
        let Self { target, history, .. } = self;
        if let Some(version) = target.version(past.version) {
            return ["", &past.rollout].contains(&version.rollout_id()).then_some(&version.images);
        }
        let is_its = |version: &&Version| {
            target.number_of(version, history) == past.version
                || told_of(version, history).is_some_and(|told| told.rollout == past.rollout)
        };
        let unnumbered = || target.current().filter(|_| self.made_unnumbered_current(past));
        Some(&target.versions.iter().find(is_its).or_else(unnumbered)?.images)
    }

    fn rollout_of(&self, release: &Release, is_current: bool) -> Option<&Progress> {
        let is_release =
            |past: &&Progress| past.outcome == Some(Outcome::Succeeded) && past.purpose.is_none();
        let is_its = |past: &&Progress| {
            past.version == release.number || is_current && self.made_unnumbered_current(past)
        };
        self.history.iter().filter(is_release).find(is_its)
    }

    /// On a platform that keeps no versions, the number of the current one moves on after its rollout.
    fn made_unnumbered_current(&self, past: &Progress) -> bool {
        let Self { target, history, .. } = self;
        let Some(current) = target.current().filter(|_| target.capabilities.no_versions.is_some()) else {
            return false;
        };
        let mut others = target.versions.iter().filter(|version| !version.is_same_release(current));
        past.outcome == Some(Outcome::Succeeded) && others.all(|other| came_after(past, other, history))
    }
}
