//! What a gatekeeper leaves for whoever takes over from it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Change, Revert, Role, Step, Submission, Version};

/// The stored changes of one target. Fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The change that has made the latest version.
    #[serde(flatten)]
    pub change: Change,
    /// A change whose version has been sent or is about to be, and has not been seen yet.
    pub next: Option<Box<Change>>,
    /// The latest restart or drain that made no version. It is kept apart, so that a repeated `run` still finds the
    /// other fields as they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_version: Option<Box<Change>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Unchanged,
    /// A dry run has found something to do. Never stored.
    Planned,
    /// Like `Planned`, under `--detailed-exitcode`.
    Drifted,
    Detached,
    AwaitingPromotion,
    Failed,
    Reverted,
    Unplaced,
    Superseded,
    TimedOut,
    Frozen,
    Invalid,
    Unavailable,
    Interrupted,
    Terminated,
}

impl Record {
    /// The version that `next` is about to make.
    pub fn announced(&self) -> Option<&Submission> {
        self.next.as_ref()?.due()
    }

    /// Stores `next` as the change whose version is about to be sent. Only one version can come next, so any other
    /// announcement is withdrawn.
    pub fn announce(&mut self, next: Change) {
        self.change.undo.clear();
        if let Some(second_pass) = self.change.due_mut().filter(|due| due.role == Role::SecondPass) {
            second_pass.version = None;
        }
        self.next = Some(next.into());
    }

    /// The change that was to make this version, as it was stored before the version was sent.
    pub fn announcement_of(&self, version: &Version) -> Option<Change> {
        let change = &self.change;
        let is_it = |submission: &&Submission| submission.has_made(version);
        if self.announced().filter(is_it).is_some() {
            return self.next.as_deref().cloned();
        }
        if let Some(Submission { role: Role::Revert(to), .. }) =
            change.undo.first().and_then(Step::submission).filter(is_it)
        {
            let revert = Revert {
                from: change.version,
                failure: change.failure.clone().unwrap_or_default(),
                to: Some(*to),
                digest: version.content.digest.clone(),
            };
            return Some(Change { steps: change.undo.clone(), ..change.reverted(revert) });
        }
        // A hand-back has no rollout of its own to put on record.
        change.due().filter(|due| due.role != Role::HandBack).filter(is_it)?;
        Some(Change { steps: change.steps.clone(), at: change.at, ..change.continued() })
    }
}

impl From<Change> for Record {
    fn from(change: Change) -> Self {
        Self { change, ..Self::default() }
    }
}

impl Outcome {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Succeeded | Self::Unchanged | Self::Planned | Self::Detached | Self::AwaitingPromotion => 0,
            Self::Failed | Self::Reverted => 1,
            Self::Unplaced => 2,
            Self::Superseded => 3,
            Self::TimedOut => 4,
            Self::Frozen => 5,
            Self::Drifted => 6,
            Self::Invalid => 64,
            Self::Unavailable => 69,
            Self::Interrupted => 130,
            Self::Terminated => 143,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&json!(self).as_str().unwrap_or_default().replace('_', " "))
    }
}
