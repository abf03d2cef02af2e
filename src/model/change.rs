//! The plan of a change, and how far it has come. It is stored before anything is done, and again before each write.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Borrowed, Failure, Maintenance, Memory, Outcome, Pacing, Settings, Temporary, Verdicts, Version,
};

/// A deploy, a rollback, a restart or one job's part in a drain. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    pub steps: Vec<Step>,
    /// The position in `steps`: the index of the first step after the versions that have already been made.
    pub at: usize,
    /// The steps that revert the change after a failure. They replace `steps` when their first version is made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undo: Vec<Step>,

    pub settings: Settings,
    /// The change was begun with settings that are lost, or cannot be read.
    pub settings_unknown: bool,
    /// A before-release hook is in force. The hook itself is never stored.
    pub had_hook: bool,
    /// Set if the change is a revert. It holds the failure that `steps` undo.
    pub revert: Option<Revert>,
    /// Set if the change is a rollback. It holds the version to go back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolls_back_to: Option<u64>,
    /// Set if the change is a restart, or a job's part in a drain or a rebalance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Box<Maintenance>>,
    /// Set if sluicegate starts the batches itself, because the platform does not wait for verdicts on this version, or
    /// because the user has chosen the batches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pacing: Option<Box<Pacing>>,

    /// The version that is being gated. The fields below are about that version's rollout, and are reset for the next
    /// version.
    pub version: u64,
    /// The ID of the version's rollout. It is empty if the version needed no rollout.
    pub rollout: String,
    /// When the version was first put on record. A record with another time was made without knowledge of this one.
    pub made_at: Option<Timestamp>,
    /// The job's own `update` values, which the hand-back restores.
    pub borrowed: Option<Borrowed>,
    /// Set once the rollout has ended and been dealt with.
    pub outcome: Option<Outcome>,
    /// Why the rollout failed. This is stored before the platform is told of the failure.
    pub failure: Option<Failure>,
    /// The platform has refused the revert, so it is tried again only if a person asks.
    pub revert_refused: bool,
    /// An instance was let through that the platform's own health tracking might fail.
    pub overridden: bool,
    /// The rollout was started without sluicegate during a freeze, and is held until the freeze ends.
    pub started_frozen: bool,
    pub memory: Memory,
    /// The number of the last override that `memory` has taken in.
    pub overrides_seen: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// Make one version.
    Submit(Box<Submission>),
    /// Hold each instance until it has passed in the catalog.
    Gate,
    /// Approve the instances that the version before this step has updated in place. They have just passed the gate.
    ApproveInPlace,
}

/// One version that a change is to submit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub role: Role,
    #[serde(skip_serializing_if = "Temporary::is_empty")]
    pub temporary: Temporary,
    /// The number that the version will get. It is stored before the version is sent, so that a gatekeeper that takes
    /// over recognises the version as part of this change.
    pub version: Option<u64>,
    /// Identifies the job, and is equal for the job as it is sent and as the platform stores it. It keeps someone
    /// else's version with the same number from being mistaken for this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// In place of a fingerprint, for a copy of a stored version: the digest of that version's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
    /// For a copy of a stored version: its `Content::counts`, if a scaling could otherwise be mistaken for the copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copied_counts: Vec<usize>,
    /// The job's own `update` values. This version replaces them for the rollout, or restores them if it is a
    /// hand-back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrowed: Option<Borrowed>,
    /// For a revert: the groups that keep the count which they were scaled to.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scaled_counts: BTreeMap<String, usize>,
}

/// What a version is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The running job with a shutdown delay, since an instance stops with the delay of its own version.
    DelayStep,
    /// The job that was asked for.
    Job,
    /// The running job with temporary values, for a restart or a drain.
    Surge,
    /// The previous version without its marker. See `TemporaryValues::marker`.
    SecondPass,
    /// The previous version with the job's own `update` values restored, and without temporary values.
    HandBack,
    /// The version with this number again.
    Revert(u64),
    /// The previous version with another count, which someone else has set.
    Scaling,
    /// sluicegate did not plan this version, or the plan is lost.
    #[default]
    Adopted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revert {
    /// The version that failed.
    pub from: u64,
    pub failure: Failure,
    /// The version that the revert goes back to. `None` if the record did not say.
    pub to: Option<u64>,
    /// The digest of that version's content.
    pub digest: String,
}

impl Change {
    /// Whether this change gates the given version. The rollout's ID is compared only if the version has one, because a
    /// platform can forget a version's rollout, or start another for it.
    pub fn is_about(&self, version: &Version) -> bool {
        let is_used = !self.rollout.is_empty() || self.made_at.is_some();
        is_used
            && self.version == version.number
            && (version.rollout.is_none() || version.rollout_id() == self.rollout)
    }

    /// If the change is a revert, the version that failed.
    pub fn reverts(&self) -> Option<u64> {
        self.revert.as_ref().map(|revert| revert.from)
    }

    /// Whether the change made this version, and someone has scaled the job since.
    pub fn was_scaled_since(&self, version: u64) -> bool {
        let made = self.steps.iter().take(self.at).filter_map(Step::submission);
        made.skip_while(|it| it.version != Some(version)).skip(1).any(|it| it.role == Role::Scaling)
    }

    /// The verdicts that the change stores itself. `None` if the platform keeps them in its own rollout.
    pub fn own_verdicts_mut(&mut self) -> Option<&mut Verdicts> {
        let of_pacing = self.pacing.as_mut().map(|pacing| &mut pacing.verdicts);
        of_pacing.or(self.maintenance.as_mut().and_then(|maintenance| maintenance.verdicts.as_mut()))
    }

    /// Whether the version advances only as far as a gatekeeper lets it, because it is held or paced.
    pub fn controls(&self, version: &Version) -> bool {
        version.is_held || self.pacing.is_some()
    }

    /// Whether the change is paced because the platform does not wait for verdicts on its version.
    pub fn is_adopted(&self) -> bool {
        self.pacing.as_ref().is_some_and(|pacing| !pacing.is_held)
    }

    /// Whether the change is a revert or a rollback.
    pub fn goes_back(&self) -> bool {
        self.revert.is_some() || self.rolls_back_to.is_some()
    }

    /// Whether the change has passed the gate, and its hand-back has been sent or is about to be.
    pub fn hands_back(&self) -> bool {
        self.submission(Role::HandBack).is_some_and(|hand_back| hand_back.version.is_some())
    }

    pub fn submission(&self, role: Role) -> Option<&Submission> {
        self.steps.iter().filter_map(Step::submission).find(|submission| submission.role == role)
    }

    /// The next version that the change is to submit.
    pub fn due(&self) -> Option<&Submission> {
        self.steps.iter().skip(self.at).find_map(Step::submission)
    }

    pub fn due_mut(&mut self) -> Option<&mut Submission> {
        self.steps.iter_mut().skip(self.at).find_map(Step::submission_mut)
    }

    /// A new change with only the fields that carry over to the next version.
    pub fn continued(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            settings_unknown: self.settings_unknown,
            had_hook: self.had_hook,
            revert: self.revert.clone(),
            rolls_back_to: self.rolls_back_to,
            borrowed: self.borrowed.clone(),
            pacing: self.is_adopted().then(Box::default),
            ..Self::default()
        }
    }

    /// A new change with only the fields that carry over to the revert of this one.
    pub fn reverted(&self, revert: Revert) -> Self {
        Self { revert: Some(revert), rolls_back_to: None, ..self.continued() }
    }
}

impl Step {
    pub fn submission(&self) -> Option<&Submission> {
        if let Self::Submit(submission) = self { Some(submission) } else { None }
    }

    pub fn submission_mut(&mut self) -> Option<&mut Submission> {
        if let Self::Submit(submission) = self { Some(submission) } else { None }
    }

    pub fn role(&self) -> Option<Role> {
        self.submission().map(|submission| submission.role)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Submit(submission) = self else {
            return f.write_str(if *self == Self::Gate { "gate" } else { "approve the in-place update" });
        };
        match submission.role {
            Role::DelayStep => f.write_str("add a shutdown delay"),
            Role::Job => f.write_str("submit the new version"),
            Role::Surge => f.write_str("add temporary values"),
            Role::SecondPass => f.write_str("remove the temporary meta key"),
            Role::HandBack => f.write_str("hand back"),
            Role::Revert(to) => write!(f, "revert to version {to}"),
            Role::Scaling => f.write_str("keep the new count"),
            Role::Adopted => f.write_str("adopt the version"),
        }
    }
}

impl From<Submission> for Step {
    fn from(submission: Submission) -> Self {
        Self::Submit(submission.into())
    }
}

impl Submission {
    /// Whether the given version is the one that this submission was to make.
    pub fn has_made(&self, version: &Version) -> bool {
        let has_number = self.version.is_some_and(|number| match self.role {
            // Not every platform counts in ones.
            Role::Revert(_) => version.number >= number,
            _ => version.number == number,
        });
        let has_content = match (&self.copy_of, &self.fingerprint) {
            (Some(digest), _) => {
                *digest == version.content.digest
                    && (self.copied_counts.is_empty() || self.copied_counts == version.content.counts)
                    && (self.role != Role::SecondPass || !version.temporary.has_marker())
            }
            (None, Some(_)) => version.fingerprint == self.fingerprint,
            // There is nothing to compare: the submitter has been told that the version is its own, or the platform
            // gave no fingerprint.
            (None, None) => true,
        };
        has_number && has_content
    }
}
