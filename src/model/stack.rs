//! The jobs of a stack: how each stands before a release and during it, and what is on record of it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Content, Key, Summary};

/// What a dry run has found of a job.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub earlier_run: EarlierRun,
    /// The job's last release. `None` if there is none that the job could be taken back to through the gate.
    pub release: Option<Before>,
    pub exists: bool,
    /// The version that last changed more than its counts.
    pub last_change: u64,
    /// See `Submission::fingerprint`.
    pub fingerprint: Option<String>,
    pub is_batch: bool,
    /// How a real run would end, if a freeze would stop it.
    pub frozen: Option<Summary>,
}

/// What became of an earlier submission of this same job, if that was the job's latest submission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EarlierRun {
    #[default]
    None,
    UnderWay,
    /// It has succeeded, or has no rollout that would tell.
    Submitted,
    Failed,
    /// It is a batch job that was started, and the platform has forgotten how that ended.
    Unknown,
}

/// One job's part in a release that has not finished. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackRecord {
    /// The stack's release has submitted this job, or is about to.
    pub is_begun: bool,
    /// What the job was before the stack's release submitted it.
    pub before: Option<Before>,
    /// The release is being taken back, for this failure.
    pub reverts_for: Option<String>,
    /// `batch` and `failed` are kept after the release, since Nomad forgets batch jobs and deployments that have ended.
    pub batch: Option<BatchRun>,
    pub failed: Option<FailedRelease>,
}

/// A job's last release, and the version that the job had come to by then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Before {
    pub content: Content,
    pub version: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedRelease {
    pub fingerprint: String,
    /// The digest of the release that the failed one was to replace.
    pub over: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchRun {
    pub fingerprint: String,
    /// When the batch job was started. This is cleared once its end has been seen.
    pub started_at: Option<Timestamp>,
    pub has_failed: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct JobStatus {
    /// Its name in the stack's file.
    pub job: String,
    pub key: Key,
    pub after: Vec<String>,
    pub state: JobState,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Waiting,
    UnderWay,
    Succeeded,
    Unchanged,
    AwaitingPromotion,
    Failed,
    /// The job is neither done nor failed, as when a server is out of reach.
    Stopped,
    NotStarted,
    TakingBack,
    TakenBack,
}

impl StackRecord {
    /// Takes the job out of the stack's release, so that no later failure reverts it.
    pub fn leave_release(&mut self) {
        (self.is_begun, self.before) = (false, None);
    }
}

impl JobState {
    pub fn is_active(self) -> bool {
        matches!(self, Self::UnderWay | Self::TakingBack)
    }

    /// Whether the jobs that come after this one may start.
    pub fn is_done(self) -> bool {
        matches!(self, Self::Succeeded | Self::Unchanged)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TakingBack => f.pad("reverting"),
            Self::TakenBack => f.pad("reverted"),
            _ => f.pad(&json!(self).as_str().unwrap_or_default().replace('_', " ")),
        }
    }
}
