//! What a task's status says, and what it should register.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::service::Spec;
use crate::{
    model::{ExpectedService, Mark, Pattern, Run},
    platform::tags,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "ServiceID")]
    pub service_id: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    pub slot: u32,
    pub created_at: Timestamp,
    pub spec: Value,
    pub desired_state: String,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Status {
    pub timestamp: Option<Timestamp>,
    pub state: String,
    pub err: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: String,
    pub created_at: Option<Timestamp>,
    pub updated_at: Option<Timestamp>,
    pub spec: Value,
    pub description: Value,
    pub status: Value,
}

impl Task {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.state.as_str(), "complete" | "failed" | "rejected" | "shutdown" | "remove")
    }

    pub fn is_running(&self) -> bool {
        self.run() == Run::Running
    }

    pub fn is_live(&self) -> bool {
        matches!(self.run(), Run::Running | Run::Starting(_))
    }

    /// The task's state, in the model's terms. Swarm keeps a task `starting` until its container's health check passes,
    /// and fails the task once the container is unhealthy.
    pub fn run(&self) -> Run {
        let Status { state, err, .. } = &self.status;
        let why = if err.is_empty() { String::new() } else { format!(": {err}") };
        match state.as_str() {
            "failed" | "rejected" => Run::Crashed(format!("the task is {state}{why}")),
            "complete" => Run::Crashed("it ended by itself".into()),
            "shutdown" | "remove" => Run::Stopped("it was shut down".into()),
            "orphaned" => {
                Run::Stopping("its node has been down for so long that Swarm has orphaned it".into())
            }
            _ if !matches!(self.desired_state.as_str(), "ready" | "running") => {
                Run::Stopping("its stop is not confirmed yet".into())
            }
            "running" => Run::Running,
            "starting" => {
                Run::Starting("its container is starting, or its health check has not passed".into())
            }
            _ => Run::Starting(format!("the task is {state}{why}")),
        }
    }

    pub fn unplaced(&self) -> Option<String> {
        (self.status.state == "pending" && self.is_live() && !self.status.err.is_empty())
            .then(|| self.status.err.clone())
    }

    /// The services that the task should register. An entry is the task's if it has the task's ID as a meta value, or
    /// in its own ID, which registrator writes as `HOST:SERVICE.SLOT.TASK:PORT`.
    pub fn expected(&self, service: &Spec) -> Vec<ExpectedService> {
        let in_id =
            Mark::id(Pattern::unknown().then(format!(".{}:", self.id).as_str()).then(Pattern::unknown()));
        let in_meta = Mark { meta: vec![("", self.id.clone())], ..Mark::id(Pattern::unknown()) };
        service
            .services()
            .iter()
            .map(|name| tags::expected(name, &[in_id.clone(), in_meta.clone()]))
            .collect()
    }
}

impl Node {
    pub fn name(&self) -> &str {
        self.description["Hostname"].as_str().unwrap_or(&self.id)
    }
}
