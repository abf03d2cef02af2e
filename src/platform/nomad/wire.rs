//! Nomad's JSON, as far as we read it. Jobs are in `spec`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::http::or_default;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Deployment {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: u64,
    pub status: String,
    pub status_description: String,
    #[serde(deserialize_with = "or_default")]
    pub task_groups: BTreeMap<String, Box<DeploymentGroup>>,
    pub create_index: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DeploymentGroup {
    pub promoted: bool,
    pub desired_canaries: usize,
    pub desired_total: usize,
    pub require_progress_by: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    /// `JOB.GROUP[INDEX]`.
    pub name: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    pub node_name: String,
    pub job_version: u64,
    pub task_group: String,
    pub desired_status: String,
    pub desired_description: String,
    pub client_status: String,
    pub client_description: String,
    /// The state of each task, by name. These are pairs and not a map to save memory: a supervisor keeps many
    /// allocations, and a `BTreeMap` with one entry takes the room of eleven.
    #[serde(deserialize_with = "as_pairs")]
    pub task_states: Box<[(String, TaskState)]>,
    #[serde(deserialize_with = "or_default")]
    pub deployment_status: Health,
    pub create_index: u64,
    pub modify_index: u64,
    /// In nanoseconds.
    pub modify_time: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Health {
    pub healthy: Option<bool>,
    pub canary: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskState {
    pub state: String,
    pub failed: bool,
    pub restarts: u64,
    pub started_at: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub events: Vec<TaskEvent>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskEvent {
    #[serde(rename = "Type")]
    pub kind: String,
    pub display_message: String,
    pub fails_task: bool,
    /// In nanoseconds, by its node's clock.
    pub time: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Evaluation {
    pub status: String,
    pub triggered_by: String,
    pub create_index: u64,
    /// Set if the evaluation is scheduled for later.
    pub wait_until: Option<String>,
    #[serde(rename = "FailedTGAllocs", deserialize_with = "or_default")]
    pub failed_groups: BTreeMap<String, Metrics>,
    pub modify_index: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Metrics {
    pub nodes_evaluated: u64,
    #[serde(deserialize_with = "or_default")]
    pub class_filtered: BTreeMap<String, u64>,
    #[serde(deserialize_with = "or_default")]
    pub constraint_filtered: BTreeMap<String, u64>,
    #[serde(deserialize_with = "or_default")]
    pub dimension_exhausted: BTreeMap<String, u64>,
    #[serde(deserialize_with = "or_default")]
    pub quota_exhausted: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: String,
    /// The client's Nomad version. Only the list of nodes has this field.
    pub version: String,
    pub status: String,
    pub scheduling_eligibility: String,
    pub drain: bool,
    /// In seconds.
    pub status_updated_at: i64,
    #[serde(deserialize_with = "or_default")]
    pub events: Vec<NodeEvent>,
    pub modify_index: u64,
    #[serde(deserialize_with = "or_default")]
    pub attributes: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub meta: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeEvent {
    pub timestamp: Option<jiff::Timestamp>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Members {
    #[serde(default)]
    pub server_region: String,
    pub members: Vec<Member>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    /// `NODE.REGION`.
    #[serde(default)]
    pub name: String,
    pub status: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Plan {
    /// The modify index of the stored job that the plan was compared with, or 0 for a new job.
    pub job_modify_index: u64,
    pub diff: Value,
    #[serde(default, deserialize_with = "or_default")]
    pub annotations: Annotations,
    #[serde(default, rename = "FailedTGAllocs", deserialize_with = "or_default")]
    pub failed_groups: BTreeMap<String, Metrics>,
    #[serde(default)]
    pub warnings: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "DesiredTGUpdates", default, deserialize_with = "or_default")]
    pub groups: BTreeMap<String, Changes>,
}

/// How many allocations of one group a plan would treat in each way.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Changes {
    #[serde(deserialize_with = "at_least_zero")]
    pub place: usize,
    pub stop: usize,
    pub ignore: usize,
    pub in_place_update: usize,
    pub destructive_update: usize,
    pub canary: usize,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Versions {
    pub versions: Vec<Value>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Registration {
    #[serde(rename = "ID")]
    pub id: String,
    pub service_name: String,
    #[serde(default)]
    pub address: String,
    #[serde(default)]
    pub port: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CheckResult {
    pub status: String,
    pub output: String,
    pub task: String,
    pub service: String,
    pub check: String,
}

impl Deployment {
    pub fn is_active(&self) -> bool {
        !matches!(self.status.as_str(), "successful" | "failed" | "cancelled")
    }

    pub fn short_id(&self) -> &str {
        self.id.get(..8).unwrap_or(&self.id)
    }
}

impl Evaluation {
    pub fn is_due(&self) -> bool {
        self.status == "pending" && !is_set(self.wait_until.as_deref())
    }
}

impl Plan {
    /// Whether the job is the same as the stored one. An empty diff is not enough, since Nomad's diff skips a few
    /// fields. A change to any of those shows as an update in place.
    pub fn changes_nothing(&self) -> bool {
        self.diff["Type"] == "None"
            && self.annotations.groups.values().all(|group| group.in_place_update == 0)
    }
}

/// Reads a count that has wrapped around as 0. For a job that no node fits, the system scheduler can count an unsigned
/// number down past zero.
fn at_least_zero<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    Ok(u64::deserialize(from)?.cast_signed().try_into().unwrap_or(0))
}

fn as_pairs<'de, D: Deserializer<'de>>(from: D) -> Result<Box<[(String, TaskState)]>, D::Error> {
    Ok(or_default::<D, BTreeMap<String, TaskState>>(from)?.into_iter().collect())
}

/// Whether a time from Nomad has a value. Go writes an unset time as year 1.
pub fn is_set(time: Option<&str>) -> bool {
    time.is_some_and(|time| !time.starts_with("0001-"))
}
