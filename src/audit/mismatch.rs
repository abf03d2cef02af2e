//! One way in which the three views disagree.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Entry, Host};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Orphan,
    JoinFailure,
    NodeDown,
    Stranger,
}

#[derive(Clone, Debug)]
pub struct Mismatch {
    pub class: Class,
    pub node: String,
    pub service: Option<String>,
    pub instance: Option<String>,
    pub entry: Option<Entry>,
    pub evidence: String,
    pub next_step: String,
    /// Since when it has been so, if a view says.
    pub since: Option<Timestamp>,
    pub remedy: Remedy,
}

/// What the evidence would allow.
#[derive(Clone, Debug)]
pub enum Remedy {
    None,
    RemoveEntry,
    /// With the name of its platform. It is a finding only if its removal is asked for.
    RemoveHost(&'static str, Host),
}

/// If any of this changes between two looks, they do not agree.
pub type Identity = (Class, String, Option<String>, Option<String>, Option<(String, u64)>, u8);

impl Mismatch {
    pub fn identity(&self) -> Identity {
        let entry = self.entry.as_ref().map(|entry| (entry.id.clone(), entry.modify_index));
        let remedy = match self.remedy {
            Remedy::None => 0,
            Remedy::RemoveEntry => 1,
            Remedy::RemoveHost(..) => 2,
        };
        (self.class, self.node.clone(), self.service.clone(), self.instance.clone(), entry, remedy)
    }
}

impl Class {
    pub const FINDINGS: [Self; 3] = [Self::Orphan, Self::JoinFailure, Self::NodeDown];
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Orphan => "orphan",
            Self::JoinFailure => "join failure",
            Self::NodeDown => "node down",
            Self::Stranger => "stranger",
        })
    }
}
