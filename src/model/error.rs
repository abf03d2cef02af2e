//! Why a command could not do its job, and what to do about it.

use super::RolloutName;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// What the user can do next.
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Bad usage or a bad job. Nothing was submitted.
    Usage,
    /// A server cannot be reached, or refuses the token.
    Unavailable,
    /// Someone else changed the target first.
    Conflict,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn lacks_prometheus() -> Self {
        Self::usage("an analysis needs Prometheus").hint("pass --prometheus-addr")
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Usage, message: message.into(), hint: None }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unavailable, message: message.into(), hint: None }
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Conflict, message: message.into(), hint: None }
    }

    pub fn changed_meanwhile(job: &str) -> Self {
        Self::conflict(format!("someone else changed job \"{job}\" at the same time, so it was left alone"))
            .hint("look at their change with `nomad job history -p`, then run again")
    }

    /// The error that refuses a restart, because the target has a rollout that has not finished.
    pub fn unfinished(name: &RolloutName) -> Self {
        Self::conflict(format!("{} has a rollout that is under way, or has failed", name.target))
            .hint(format!("nothing was changed; see `{}`", name.command("status")))
    }

    /// The cause and the next step in one sentence.
    pub fn with_hint(&self) -> String {
        self.hint.as_ref().map_or_else(|| self.message.clone(), |hint| format!("{self}; {hint}"))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
