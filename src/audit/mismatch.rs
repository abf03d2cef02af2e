//! One way in which the catalog, Consul's list of agents and a platform disagree.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Entry, Host};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// An entry whose instance has ended, or no longer exists.
    Orphan,
    /// A running instance that is not in the catalog, or a host whose Consul agent is not a member.
    JoinFailure,
    NodeDown,
    /// An entry that cannot be proven to belong to an audited platform.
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
    /// Since when the mismatch has existed, if the platform says.
    pub since: Option<Timestamp>,
    pub remedy: Remedy,
}

/// The removal that the evidence for a mismatch would justify.
#[derive(Clone, Debug)]
pub enum Remedy {
    None,
    RemoveEntry,
    /// Remove this host from the named platform. Such a mismatch is a finding only if the user asks for the removal.
    RemoveHost(&'static str, Host),
}

/// What identifies a mismatch from one look to the next. If any part of it changes, the two looks do not agree.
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
