//! Who gates a target.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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
}

/// What to do if the lock is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    IfFree,
    /// Wait for a dead holder's lock to expire.
    OutwaitDead,
    TakeOver,
    /// Displace a holder in order to submit over this modify index, unless it is doing the same.
    Submit(u64),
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
