//! A service. Its spec stays raw JSON, so that fields we do not know survive.

use std::collections::BTreeMap;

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

    /// Swarm takes 0 for all at once.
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
            "it is global, and Swarm updates a node's task again whenever that node changes, past any hold"
        } else {
            "it is a job, which has no rolling update"
        };
        Err(Error::usage(format!("service \"{}\" cannot be gated: {why}", self.name()))
            .hint("use `docker service update`; nothing was changed"))
    }

    /// With its own update settings in place of ours, and without our labels.
    pub fn released(&self, update: &Value) -> Self {
        let mut spec = self.0.clone();
        spec["UpdateConfig"] = update.clone();
        if let Some(labels) = spec["Labels"].as_object_mut() {
            labels.retain(|key, _| key != HOLD && key != APPROVED);
        }
        Self(spec)
    }

    /// Left to Swarm, a rollback would go ungated.
    pub fn held(&self, hold: &str, batch_size: usize, surges: bool) -> Self {
        let mut spec = self.0.clone();
        if surges {
            spec["UpdateConfig"]["Order"] = json!("start-first");
        }
        spec["UpdateConfig"]["Parallelism"] = json!(batch_size);
        spec["UpdateConfig"]["Delay"] = json!(TEN_YEARS_NS);
        spec["UpdateConfig"]["FailureAction"] = json!("pause");
        spec["Labels"][HOLD] = json!(hold);
        Self(spec)
    }
}

/// Whether a task's spec is this template. Only a service's has a runtime, and Swarm keeps a task whose node fits a new placement.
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

    /// By its whole name or ID. Docker itself would take the start of an ID too.
    pub(super) async fn named(&self, name: &str) -> Result<Service> {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let found = if is_name { self.service(name).await? } else { None };
        let service = found.filter(|service| service.spec.name() == name || service.id == name).ok_or_else(|| {
            Error::usage(format!("the swarm has no service \"{name}\"")).hint("check `docker service ls` and DOCKER_HOST; sluicegate only updates a service that exists")
        })?;
        service.spec.refuse_unreplicated().map(|()| service)
    }

    /// Guarded by the version of `over`.
    pub(super) async fn write(&self, over: &Service, spec: &Spec) -> Result<()> {
        self.send(
            Request::post(&["services", &over.id, "update"], spec.0.clone())
                .with("version", Some(over.version.index)),
        )
        .await
        .map(drop)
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
