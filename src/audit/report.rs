//! The result of an audit. It is printed and stored, so keys are only ever added: see docs/audit.schema.json.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Class, ledger::Case};
use crate::model::{Key, Secrets, prose};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub time: Timestamp,
    /// How many entries provably belong to the audited platforms.
    pub entries: usize,
    pub findings: Vec<Item>,
    /// Mismatches whose grace period is not over.
    pub pending: Vec<Item>,
    pub strangers: Vec<Item>,
    pub stranger_count: usize,
    pub removals: Vec<Removal>,
    /// Why nothing was removed.
    pub refusal: Option<String>,
    /// The stopped jobs that lose their version tags. Only `audit --fix` and its dry run look for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub untagged: Vec<Untagged>,
}

/// A stopped job from which sluicegate's version tags are removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Untagged {
    pub key: Key,
    pub stopped_at: Timestamp,
    /// The releases that the tags kept.
    pub releases: Vec<u64>,
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub class: Class,
    pub node: String,
    pub service: Option<String>,
    /// The ID of the catalog entry, if the item is about one.
    pub id: Option<String>,
    pub instance: Option<String>,
    pub evidence: String,
    pub next_step: String,
    pub age_seconds: u64,
    pub grace_left_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    #[serde(flatten)]
    pub item: Item,
    pub action: Action,
    pub detail: String,
    /// The removed entry, as a body for `PUT /v1/catalog/register`. It is left out of what is stored, since meta can
    /// hold anything.
    pub entry: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Removed,
    WouldRemove,
    Kept,
    CameBack,
}

impl Report {
    /// Whether the audit leaves nothing to act on. A stranger alone does not count, but a failure to remove one that
    /// the user named does.
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty()
            && self.refusal.is_none()
            && !self.removals.iter().any(|removal| matches!(removal.action, Action::Kept | Action::CameBack))
    }
}

impl fmt::Display for Untagged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key: [_, _, namespace, job], stopped_at, releases, action } = self;
        write!(
            f,
            "{} the tags of job \"{job}\" in namespace \"{namespace}\" (versions {}), so that Nomad can collect it: it was stopped at {stopped_at:.0}",
            if *action == Action::Removed { "removed" } else { "would remove" },
            Vec::from_iter(releases.iter().map(u64::to_string)).join(", "),
        )
    }
}

impl Item {
    pub fn new(Case { mismatch, age, grace_left, .. }: &Case, secrets: &Secrets) -> Self {
        Self {
            class: mismatch.class,
            node: mismatch.node.clone(),
            service: mismatch.service.clone(),
            id: mismatch.entry.as_ref().map(|entry| entry.id.clone()),
            instance: mismatch.instance.clone(),
            evidence: prose(&mismatch.evidence, secrets),
            next_step: prose(&mismatch.next_step, secrets),
            age_seconds: age.as_secs(),
            grace_left_seconds: grace_left.as_secs() + u64::from(grace_left.subsec_nanos() > 0),
        }
    }

    pub fn name(&self) -> String {
        self.id.as_ref().map_or_else(|| format!("node {}", self.node), |id| format!("{id} on {}", self.node))
    }

    pub fn is_about(&self, other: &Self) -> bool {
        (&self.node, &self.id, &self.service) == (&other.node, &other.id, &other.service)
    }
}
