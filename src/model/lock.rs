//! Who gates a target, and why the store may not say.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, Overrides};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub who: String,
    pub command: String,
    pub pid: u32,
    pub since: Timestamp,
    /// The job's modify index that it set out to submit over.
    pub submits_over: Option<u64>,
    /// The index of the last knock that it answered. Consul ignores a write that changes nothing.
    pub answered: u64,
    /// It cannot release anything, so any command may displace it.
    pub yields: bool,
}

/// The keys that a holder watches.
#[derive(Clone, Debug)]
pub struct Control {
    pub lock: Option<Lock>,
    /// The index of a knock that awaits its answer.
    pub knock: Option<u64>,
    /// With their modify index.
    pub overrides: Option<(u64, Result<Overrides, StoreError>)>,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub holder: Holder,
    pub session: String,
    pub index: u64,
    /// A lock in a format that we do not know is respected, and never overwritten.
    pub is_known: bool,
    /// Of its session.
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
    /// Consul's shortest, unless its servers raise `session_ttl_min`.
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

    /// Whether it will stay so, however long we wait.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Format(_))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Denied(error) | StoreError::Unavailable(error) => error,
            StoreError::Format(_) => {
                Self::unavailable(error.to_string()).hint("use the release of sluicegate that wrote it")
            }
            StoreError::LockLost => Self::conflict(error.to_string()).hint("run the command again"),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.who.as_str() {
            "" => f.write_str("another release of sluicegate"),
            who => write!(
                f,
                "{who} (sluicegate {}, process {}, since {:.0})",
                self.command, self.pid, self.since
            ),
        }
    }
}
