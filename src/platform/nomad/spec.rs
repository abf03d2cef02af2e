//! A job: raw JSON to write back, and a typed view to read.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;

use super::{
    spread::SpreadBlock,
    temporary::{Note, find_note},
};
use crate::model::{Settings, Timing};

pub const SECOND: u64 = 1_000_000_000;
const META_PREFIX: &str = "sluicegate_";

/// A job in two forms. `raw` is what gets submitted, so that fields from newer versions of Nomad survive. `spec` is a
/// typed view of it.
#[derive(Clone, Debug)]
pub struct Job {
    pub raw: Value,
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Spec {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub region: Option<String>,
    #[serde(rename = "Type")]
    pub kind: Option<String>,
    pub stop: bool,
    pub meta: BTreeMap<String, String>,
    pub consul_namespace: String,
    pub periodic: Option<Value>,
    pub parameterized_job: Option<Value>,
    pub multiregion: Option<Value>,
    pub datacenters: Vec<String>,
    pub node_pool: String,
    pub spreads: Vec<SpreadBlock>,
    pub task_groups: Vec<Group>,
    pub version: u64,
    pub stable: bool,
    pub job_modify_index: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Group {
    pub name: String,
    pub count: Option<usize>,
    /// The group's `update` block, with the job's block and Nomad's defaults filled in.
    pub update: Update,
    pub meta: BTreeMap<String, String>,
    pub consul: ConsulBlock,
    pub services: Vec<Service>,
    pub tasks: Vec<Task>,
    pub reschedule_policy: Reschedule,
    pub restart_policy: Restart,
    pub migrate: Migrate,
    pub spreads: Vec<SpreadBlock>,
    pub volumes: BTreeMap<String, Volume>,
    pub ephemeral_disk: Disk,
    pub shutdown_delay: i64,
    pub scaling: Option<Scaling>,
    /// Present while the group has temporary values. It records the values that they replace.
    #[serde(rename = "Constraints", deserialize_with = "find_note")]
    pub note: Option<Box<Note>>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Scaling {
    pub min: Option<usize>,
    pub max: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Migrate {
    pub max_parallel: usize,
    /// These two are in nanoseconds.
    pub min_healthy_time: u64,
    pub healthy_deadline: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Reschedule {
    pub attempts: i64,
    pub unlimited: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Restart {
    pub render_templates: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Volume {
    pub read_only: bool,
    pub access_mode: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct VolumeMount {
    pub volume: String,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Disk {
    pub sticky: bool,
    pub migrate: bool,
}

/// The parts of a driver's `config` that mount something. Their types are up to the driver.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DriverConfig {
    pub volumes: Value,
    pub mount: Value,
    pub mounts: Value,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Update {
    pub stagger: u64,
    pub max_parallel: usize,
    pub health_check: String,
    pub min_healthy_time: u64,
    pub healthy_deadline: u64,
    pub progress_deadline: u64,
    pub auto_revert: bool,
    pub auto_promote: bool,
    pub canary: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ConsulBlock {
    pub namespace: String,
    pub partition: String,
    pub cluster: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    pub name: String,
    pub lifecycle: Lifecycle,
    pub leader: bool,
    pub shutdown_delay: i64,
    pub env: BTreeMap<String, String>,
    pub meta: BTreeMap<String, String>,
    pub consul: ConsulBlock,
    pub config: DriverConfig,
    pub volume_mounts: Vec<VolumeMount>,
    pub restart_policy: Option<Restart>,
    pub templates: Vec<Template>,
    pub services: Vec<Service>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Lifecycle {
    pub hook: String,
    pub sidecar: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Template {
    pub envvars: bool,
    pub embedded_tmpl: String,
    pub left_delim: String,
    pub right_delim: String,
    pub dest_path: String,
    pub change_mode: String,
    pub change_script: ChangeScript,
    /// In nanoseconds.
    pub splay: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ChangeScript {
    pub args: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Service {
    pub name: String,
    pub port_label: String,
    pub provider: String,
    pub cluster: String,
    pub tags: Vec<String>,
    pub canary_tags: Vec<String>,
    pub enable_tag_override: bool,
    pub meta: BTreeMap<String, String>,
    pub canary_meta: BTreeMap<String, String>,
    pub on_update: String,
    pub checks: Vec<Check>,
    pub connect: Connect,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Connect {
    pub sidecar_service: Option<Sidecar>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Sidecar {
    #[serde(rename = "DisableDefaultTCPCheck")]
    pub disable_default_tcp_check: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Check {
    pub name: String,
    #[serde(rename = "Type")]
    pub kind: String,
    pub command: String,
    pub args: Vec<String>,
    pub path: String,
    pub protocol: String,
    pub port_label: String,
    pub address_mode: String,
    pub interval: u64,
    pub timeout: u64,
    pub initial_status: String,
    pub notes: String,
    #[serde(rename = "TLSServerName")]
    pub tls_server_name: String,
    #[serde(rename = "TLSSkipVerify")]
    pub tls_skip_verify: bool,
    pub method: String,
    pub header: BTreeMap<String, Vec<String>>,
    pub body: String,
    #[serde(rename = "GRPCService")]
    pub grpc_service: String,
    #[serde(rename = "GRPCUseTLS")]
    pub grpc_use_tls: bool,
    pub success_before_passing: u32,
    pub failures_before_critical: u32,
    pub failures_before_warning: u32,
    pub on_update: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A main task or a sidecar.
    LongRunning,
    OneShot,
    Poststop,
}

impl Job {
    /// Builds the typed view of a job's JSON. The error names the field that has the wrong type.
    pub fn new(raw: Value) -> Result<Self, String> {
        let mut view = raw.clone();
        drop_nulls(&mut view);
        let inherited = view.get("Update").and_then(Value::as_object).cloned().unwrap_or_default();
        // The parser would take a list for a struct, field by field.
        let groups = view["TaskGroups"].as_array().map(Vec::as_slice).unwrap_or_default();
        if !view.is_object() || !groups.iter().all(Value::is_object) {
            return Err("the job and each of its TaskGroups should be an object".into());
        }
        for group in groups_mut(&mut view) {
            if group.get("Update").is_some_and(|update| !update.is_object()) {
                return Err("a group's Update should be an object".into());
            }
            let mut update = inherited.clone();
            update.extend(group.get("Update").and_then(Value::as_object).cloned().unwrap_or_default());
            group.insert("Update".into(), update.into());
        }
        let spec = serde_path_to_error::deserialize(view).map_err(|error| {
            // The parser's own message quotes the value, which may be a secret.
            let expected =
                error.inner().to_string().rsplit_once("expected ").map(|(_, rest)| rest.to_owned());
            format!("{} should be {}", error.path(), expected.unwrap_or_else(|| "something else".into()))
        })?;
        Ok(Self { raw, spec })
    }

    /// The JSON of the group with this name, or null if there is none.
    pub fn raw_group(&self, name: &str) -> &Value {
        list(&self.raw["TaskGroups"]).find(|raw| raw["Name"] == name).unwrap_or(&Value::Null)
    }
}

/// The items of a JSON list. Any other value, such as null, has none.
pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn groups_mut(job: &mut Value) -> impl Iterator<Item = &mut serde_json::Map<String, Value>> {
    job.get_mut("TaskGroups")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

impl Spec {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    pub fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or("service")
    }

    pub fn is_system(&self) -> bool {
        self.kind() == "system"
    }

    pub fn is_batch(&self) -> bool {
        matches!(self.kind(), "batch" | "sysbatch")
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.task_groups.iter().find(|group| group.name == name)
    }

    /// The groups that have allocations to roll out.
    pub fn active_groups(&self) -> impl Iterator<Item = &Group> {
        self.task_groups.iter().filter(|group| group.count() > 0 && !group.is_kept())
    }

    /// Whether Nomad waits for someone's verdicts on any group.
    pub fn awaits_verdicts(&self) -> bool {
        self.is_manual() || self.active_groups().any(|group| group.update.health_check == "manual")
    }

    /// Whether every active group has `health_check = "manual"`.
    pub fn is_manual(&self) -> bool {
        self.active_groups().all(|group| group.update.health_check == "manual")
    }

    pub fn settings(&self) -> Settings {
        let setting =
            |(key, value): (&String, &String)| Some((key.strip_prefix(META_PREFIX)?.into(), value.clone()));
        Settings(self.meta.iter().filter_map(setting).collect())
    }
}

impl Group {
    pub fn count(&self) -> usize {
        self.count.or(self.scaling.and_then(|scaling| scaling.min)).unwrap_or(1)
    }

    /// The services that stay registered while an allocation runs. Each comes with its task, or with `None` if it
    /// belongs to the group.
    pub fn lasting_services(&self) -> impl Iterator<Item = (Option<&Task>, &Service)> {
        let tasks = self.tasks.iter().filter(|task| task.role() == Role::LongRunning);
        let of_tasks = tasks.flat_map(|task| task.services.iter().map(move |service| (Some(task), service)));
        self.services.iter().map(|service| (None, service)).chain(of_tasks)
    }
}

impl Task {
    /// Whether this is a poststart task and no sidecar. Such a task is meant to finish, but Nomad calls its allocation
    /// healthy while it still runs.
    pub fn may_linger(&self) -> bool {
        self.lifecycle.hook == "poststart" && !self.lifecycle.sidecar
    }

    pub fn role(&self) -> Role {
        match self.lifecycle.hook.as_str() {
            "poststop" => Role::Poststop,
            "prestart" | "poststart" if !self.lifecycle.sidecar => Role::OneShot,
            _ => Role::LongRunning,
        }
    }
}

impl Service {
    pub fn is_in_consul(&self) -> bool {
        self.provider != "nomad"
    }
}

impl Update {
    pub fn timing(&self) -> Timing {
        Timing {
            min_healthy: Duration::from_nanos(self.min_healthy_time),
            healthy_deadline: Duration::from_nanos(self.healthy_deadline),
            progress_deadline: Duration::from_nanos(self.progress_deadline),
        }
    }
}

/// Nomad's own defaults.
impl Default for Update {
    fn default() -> Self {
        Self {
            stagger: 30 * SECOND,
            max_parallel: 1,
            health_check: "checks".into(),
            min_healthy_time: 10 * SECOND,
            healthy_deadline: 300 * SECOND,
            progress_deadline: 600 * SECOND,
            auto_revert: false,
            auto_promote: false,
            canary: 0,
        }
    }
}
