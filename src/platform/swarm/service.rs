//! A service. Its spec stays raw JSON, so that fields we do not know survive.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{PLATFORM, Swarm};
use crate::{
    http::Request,
    model::{Content, Error, Key, Result, RolloutName, Settings},
    platform::tags,
};

/// Labels of a service that we hold: the name of its hold, and the tasks that have been approved.
pub const HOLD: &str = "status.sluicegate/hold";
pub const APPROVED: &str = "status.sluicegate/approved";
const TEN_YEARS_NS: u64 = 10 * 365 * 24 * 3_600_000_000_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Service {
    #[serde(rename = "ID")]
    pub id: String,
    pub version: Version,
    pub spec: Spec,
    pub previous_spec: Option<Spec>,
    #[serde(default)]
    pub update_status: Value,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Version {
    pub index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
pub struct Spec(pub Value);

impl Spec {
    pub fn name(&self) -> &str {
        self.0["Name"].as_str().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["Labels"][key].as_str()
    }

    fn labels(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.0["Labels"].clone()).unwrap_or_default()
    }

    pub fn settings(&self) -> Settings {
        tags::settings(&self.labels())
    }

    pub fn services(&self) -> Vec<String> {
        tags::names(self.label(tags::SERVICES).unwrap_or(self.name()))
    }

    pub fn replicas(&self) -> usize {
        self.0["Mode"]["Replicated"]["Replicas"].as_u64().unwrap_or(1) as usize
    }

    /// How many tasks are updated at once. To Swarm, a parallelism of 0 means all of them.
    pub fn batch_size(&self) -> usize {
        let size = if self.0["UpdateConfig"].is_null() {
            1
        } else {
            self.0["UpdateConfig"]["Parallelism"].as_u64().unwrap_or(0) as usize
        };
        if size == 0 { self.replicas().max(1) } else { size }
    }

    pub fn template(&self) -> &Value {
        &self.0["TaskTemplate"]
    }

    pub fn refuse_unreplicated(&self) -> Result<()> {
        let Some(mode) = self.0["Mode"]
            .as_object()
            .into_iter()
            .flatten()
            .find(|(mode, value)| *mode != "Replicated" && !value.is_null())
        else {
            return Ok(());
        };
        let why = if mode.0 == "Global" {
            "it is global, and Swarm updates a node's task again whenever that node changes, even during a hold"
        } else {
            "it runs in one of Swarm's job modes, which have no rolling update"
        };
        Err(Error::usage(format!("service \"{}\" cannot be gated: {why}", self.name()))
            .hint("use `docker service update`; nothing was changed"))
    }

    pub fn without_our_labels(&self) -> Self {
        let mut spec = self.0.clone();
        if let Some(labels) = spec["Labels"].as_object_mut() {
            labels.retain(|key, _| key != HOLD && key != APPROVED);
        }
        Self(spec)
    }

    /// The spec with the settings that make Swarm stop after each batch, and with the label that names its hold.
    /// Swarm's own rollback goes to the spec before the last write, which after a release has the new template too. So
    /// a rollback is held as well, and Swarm must not start one by itself.
    pub fn held(&self, hold: &str, batch_size: usize, surges: bool) -> Self {
        let mut spec = self.0.clone();
        if surges {
            spec["UpdateConfig"]["Order"] = json!("start-first");
        }
        for part in ["UpdateConfig", "RollbackConfig"] {
            spec[part]["Parallelism"] = json!(batch_size);
            spec[part]["Delay"] = json!(TEN_YEARS_NS);
            spec[part]["FailureAction"] = json!("pause");
        }
        spec["Labels"][HOLD] = json!(hold);
        Self(spec)
    }

    /// This spec, with each label and each other part that has changed from `before` to `after`. The template is left
    /// as it is.
    pub fn with_changes(&self, before: &Self, after: &Self) -> Self {
        let mut spec = self.0.clone();
        carry_over(&mut spec, &before.0, &after.0, &["TaskTemplate", "Labels"]);
        carry_over(&mut spec["Labels"], &before.0["Labels"], &after.0["Labels"], &[]);
        Self(spec)
    }
}

fn carry_over(onto: &mut Value, before: &Value, after: &Value, but: &[&str]) {
    let keys = BTreeSet::from_iter(
        [before, after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()),
    );
    for key in keys.into_iter().filter(|key| before[key] != after[key] && !but.contains(&key.as_str())) {
        match (after.get(key), onto.as_object_mut()) {
            (Some(value), _) => onto[key] = value.clone(),
            (None, fields) => drop(fields.and_then(|fields| fields.remove(key))),
        }
    }
}

/// Whether a task's spec matches a service's template. The runtime is ignored, since only a service has one. So is the
/// placement, since Swarm keeps a task whose node fits a new placement.
pub fn is_same_template(a: &Value, b: &Value) -> bool {
    compared(a) == compared(b)
}

pub fn content(template: &Value) -> Content {
    Content { digest: digest(&compared(template)), counts: Vec::new() }
}

fn compared(template: &Value) -> Value {
    let fields = template.as_object().cloned().unwrap_or_default().into_iter();
    fields.filter(|(key, _)| key != "Runtime" && key != "Placement").collect()
}

pub fn digest(value: &Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..16])
}

impl Swarm {
    pub fn key_of(service: &str) -> Key {
        [PLATFORM, "service", "default", service].map(String::from)
    }

    pub(super) async fn service(&self, name: &str) -> Result<Option<Service>> {
        self.call(Request::get(&["services", name]).or_null()).await
    }

    pub(super) async fn inspected(&self, service: &Service) -> Result<Spec> {
        let request = Request::get(&["services", &service.id]).with("insertDefaults", Some(true));
        Ok(self.call::<Service>(request).await?.spec)
    }

    /// Finds a replicated service by its whole name or ID. Docker itself would accept the start of an ID too.
    pub(super) async fn named(&self, name: &str) -> Result<Service> {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let found = if is_name { self.service(name).await? } else { None };
        let service = found.filter(|service| service.spec.name() == name || service.id == name).ok_or_else(|| {
            Error::usage(format!("the swarm has no service \"{name}\"")).hint("check `docker service ls` and DOCKER_HOST; sluicegate only updates a service that exists")
        })?;
        service.spec.refuse_unreplicated().map(|()| service)
    }

    /// Creates a service, and returns its ID.
    pub(super) async fn create(&self, spec: &Spec) -> Result<String> {
        let create = Request::post(&["services", "create"], spec.0.clone());
        let created: Value = self.call(self.with_credentials(create)).await?;
        Ok(created["ID"].as_str().unwrap_or_default().into())
    }

    /// Replaces the service's spec, unless the service has changed since `over` was read.
    pub(super) async fn write(&self, over: &Service, spec: &Spec) -> Result<()> {
        let update = Request::post(&["services", &over.id, "update"], spec.0.clone());
        self.send(self.with_credentials(update.with("version", Some(over.version.index)))).await.map(drop)
    }
}

impl Service {
    pub fn rollout_name(&self) -> RolloutName {
        let target = format!("{PLATFORM}:{}", self.spec.name());
        RolloutName {
            key: Swarm::key_of(self.spec.name()),
            id: String::new(),
            version: self.version.index,
            arguments: vec![target.clone()],
            purpose: None,
            occasion: Default::default(),
            target,
        }
    }
}
