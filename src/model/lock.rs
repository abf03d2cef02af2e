//! The lock that says who gates a target, and the errors of the store that keeps it.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, Overrides};

/// The process that holds a lock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub who: String,
    pub command: String,
    pub pid: u32,
    pub since: Timestamp,
    /// The modify index of the job that the holder is about to replace with its submission.
    pub submits_over: Option<u64>,
    /// The index of the last knock that the holder answered. Storing it makes each answer differ from the last, since
    /// Consul ignores a write that changes nothing.
    pub answered: u64,
    /// The holder cannot release anything, so any command may take the lock from it.
    pub yields: bool,
}

/// The keys that a holder watches.
#[derive(Clone, Debug)]
pub struct Control {
    pub lock: Option<Lock>,
    /// The index of a knock that awaits its answer. A knock is another process asking whether the holder is alive.
    pub knock: Option<u64>,
    /// The stored overrides, with the modify index of their key.
    pub overrides: Option<(u64, Result<Overrides, StoreError>)>,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub holder: Holder,
    pub session: String,
    pub index: u64,
    /// Whether this release of sluicegate knows the lock's format. A lock in an unknown format is respected, and never
    /// overwritten.
    pub is_known: bool,
    /// The TTL of the lock's Consul session.
    pub ttl: Duration,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Denied(Error),
    #[error(transparent)]
    Unavailable(Error),
    #[error("{0} has an unknown format, and is left untouched")]
    Format(String),
    #[error("the lock on this rollout is lost")]
    LockLost,
}

impl Lock {
    /// The shortest session TTL that Consul allows, unless its servers raise `session_ttl_min`.
    pub const USUAL_TTL: Duration = Duration::from_secs(10);

    /// For how long Consul may keep the lock of a holder that has died.
    pub fn longest_expiry(ttl: Duration) -> Duration {
        2 * ttl
    }
}

impl Holder {
    pub fn is_supervisor(&self) -> bool {
        self.command == "supervise"
    }

    /// Whether both stand for the same claim, whatever has been written since.
    pub fn is(&self, other: &Self) -> bool {
        (&self.who, self.pid, self.since) == (&other.who, other.pid, other.since)
    }
}

impl StoreError {
    pub fn silent() -> Self {
        Self::Unavailable(Error::unavailable("Consul does not answer").hint("check that Consul has a leader"))
    }

    /// Whether the error is one that waiting and retrying cannot cure.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Format(_))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Denied(error) | StoreError::Unavailable(error) => error,
            StoreError::Format(_) => Self::unavailable(error.to_string())
                .hint("a newer sluicegate may have written it; use that one"),
            StoreError::LockLost => Self::conflict(error.to_string()).hint("run the command again"),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.who.as_str() {
            "" => f.write_str("a newer sluicegate"),
            who => write!(
                f,
                "{who} (sluicegate {}, process {}, since {:.0})",
                self.command, self.pid, self.since
            ),
        }
    }
}
