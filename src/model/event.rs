//! What happens during a rollout. Every kind of output is a view of these.

use std::{sync::Arc, time::Duration};

use super::{
    Error, ErrorKind, GoneBad, InstanceId, JobStatus, Outcome, Outline, Override, RolloutName, Standing, View,
};

pub type Events = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Debug)]
pub enum Event {
    Started {
        title: RolloutName,
        is_revert: bool,
    },
    Progress(Arc<View>),
    /// These instances were approved. The duration runs from when the batch was due until the platform accepted the
    /// verdict.
    Released(Vec<InstanceId>, Duration),
    /// The platform started these instances without a verdict.
    Slip(Vec<InstanceId>),
    Output(InstanceId, Output),
    Override(Override),
    /// A version that passed the gate earlier has gone bad. `Recovered` follows if it becomes good again.
    GoneBad(RolloutName, GoneBad),
    Recovered(RolloutName, GoneBad),
    /// The state of one job of a stack has changed.
    Job(Box<JobStatus>),
    Note(String),
    /// What could be done better.
    Hint(String),
    Warning(String),
}

/// How a command ended.
#[derive(Clone, Debug)]
pub struct Summary {
    pub outcome: Outcome,
    pub message: String,
    /// What the user can do next.
    pub hint: Option<String>,
    /// The version that a rollout, or its revert, has left the job at.
    pub released_version: Option<u64>,
    /// An override took effect, and is not on record.
    pub is_unrecorded: bool,
    /// Another gatekeeper has taken over, so the rollout itself has not ended.
    pub is_displaced: bool,
    /// For a dry run: the steps that a real run would take.
    pub steps: Option<Box<Outline>>,
    /// For the dry run of a submission: what it found out about the job.
    pub standing: Option<Box<Standing>>,
    pub sequel: Option<Box<Sequel>>,
}

/// What a command leaves behind if it is stopped, and how to go on from there.
#[derive(Clone, Debug)]
pub struct LeftBehind {
    pub what: String,
    pub hint: Option<String>,
}

impl Default for LeftBehind {
    fn default() -> Self {
        Self { what: "nothing was changed".into(), hint: None }
    }
}

impl LeftBehind {
    pub fn summary(&self, outcome: Outcome, why: &str) -> Summary {
        Summary { hint: self.hint.clone(), ..Summary::new(outcome, format!("{why}; {}", self.what)) }
    }
}

/// What is to follow a command that has ended.
#[derive(Clone, Debug)]
pub enum Sequel {
    Watch(RolloutName),
    /// Roll the target back, provided that it still runs this release.
    RollBack {
        name: RolloutName,
        release: String,
    },
    /// Check again after this time whether a restart that templates have asked for is due. With `None`, a restart is
    /// due only if they ask again.
    AskAgain(Option<Duration>),
    /// More instances may have to move. The number says how uneven the job was before this batch, if that is known.
    Rebalance(Option<usize>),
}

impl Summary {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self {
            outcome,
            message: message.into(),
            hint: None,
            released_version: None,
            is_unrecorded: false,
            is_displaced: false,
            steps: None,
            standing: None,
            sequel: None,
        }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl From<Error> for Summary {
    fn from(error: Error) -> Self {
        let outcome = match error.kind {
            ErrorKind::Usage => Outcome::Invalid,
            ErrorKind::Unavailable => Outcome::Unavailable,
            ErrorKind::Conflict => Outcome::Superseded,
        };
        Self { hint: error.hint, ..Self::new(outcome, error.message) }
    }
}

#[derive(Debug)]
pub struct Output {
    /// The task or container that wrote it.
    pub source: String,
    pub lines: Vec<String>,
}

impl Output {
    /// The last `lines` lines of `text`, or `None` if it is empty.
    pub fn tail(source: &str, text: &str, lines: usize) -> Option<Self> {
        let mut last: Vec<String> = text.trim_end().lines().rev().take(lines).map(String::from).collect();
        last.reverse();
        (!last.is_empty()).then(|| Self { source: source.into(), lines: last })
    }
}
