//! A "hold" is the Swarm config that goes with a gated update. Its data is what the update must remember (`Saved`), and
//! its labels are "notes" that say whether the rollout is paused or has failed.
//!
//! This state is not kept on the service, since any write there releases a batch. Nor is it kept in Consul, since a
//! spec can hold secrets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Swarm,
    saved::Saved,
    service::{Service, Spec, Version, digest},
    standing::Standing,
};
use crate::{
    http::Request,
    model::{ErrorKind, Result},
};

/// The config's labels. `SERVICE` holds the service's ID. The others hold a rollout's ID, which in `FAILED` is followed
/// by the cause.
pub const SERVICE: &str = "status.sluicegate/service";
pub const PAUSED: &str = "status.sluicegate/paused";
pub const FAILED: &str = "status.sluicegate/failed";
/// The rollout's trial has passed, and the real service has been given the new spec.
pub const TRIED: &str = "status.sluicegate/tried";

#[derive(Clone, Debug)]
pub struct Hold {
    pub saved: Saved,
    config: Config,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    #[serde(rename = "ID")]
    id: String,
    pub version: Version,
    created_at: Timestamp,
    spec: ConfigSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ConfigSpec {
    name: String,
    labels: BTreeMap<String, String>,
    data: String,
}

impl Config {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The ID of the service that it is for.
    pub fn service(&self) -> &str {
        self.spec.labels.get(SERVICE).map_or("", String::as_str)
    }

    /// The hold that this config stores, or `None` if its data is in an unknown format.
    pub fn hold(&self) -> Option<Hold> {
        let saved = Saved::read(&BASE64_STANDARD.decode(&self.spec.data).ok()?)?;
        Some(Hold { saved, config: self.clone() })
    }
}

impl Hold {
    pub fn name(&self) -> &str {
        self.config.name()
    }

    /// When the hold was created, by the managers' clock, which also gives the tasks their times.
    pub fn since(&self) -> Timestamp {
        self.config.created_at
    }

    /// The ID of the rollout of this spec. It covers the template, so a change of template under the same hold is
    /// another rollout.
    pub fn rollout(&self, spec: &Spec) -> String {
        digest(&json!([self.name(), spec.template()]))
    }

    /// The text after the rollout's ID in the label `key`, or `None` if the label is missing or is about another
    /// rollout.
    pub fn note(&self, key: &str, rollout: &str) -> Option<&str> {
        self.config.spec.labels.get(key)?.strip_prefix(rollout).map(str::trim)
    }

    pub fn has_note(&self, key: &str) -> bool {
        self.config.spec.labels.contains_key(key)
    }

    /// Why the rollout of this service has failed, if it has.
    pub fn failure(&self, service: &Service) -> Option<&str> {
        let state = service.update_status["State"].as_str().unwrap_or_default();
        let rolled_back = "someone ran `docker service rollback`, which cannot restore the earlier version of a service that sluicegate holds";
        self.note(FAILED, &self.rollout(&service.spec))
            .or(state.starts_with("rollback").then_some(rolled_back))
    }
}

impl Swarm {
    pub(super) async fn configs_of(&self, service: &str) -> Result<Vec<Config>> {
        let mut configs: Vec<Config> = self.list("configs", "label", &format!("{SERVICE}={service}")).await?;
        configs.sort_by_key(|config| config.created_at);
        Ok(configs)
    }

    /// Creates a hold for the service, and returns its name.
    pub(super) async fn save(&self, service: &Service, saved: &Saved) -> Result<String> {
        let name = format!("sluicegate-{}", digest(&json!([service.id, saved.version, Timestamp::now()])));
        let labels = BTreeMap::from([(SERVICE.into(), service.id.clone())]);
        let config =
            ConfigSpec { name: name.clone(), labels, data: BASE64_STANDARD.encode(json!(saved).to_string()) };
        self.send(Request::post(&["configs", "create"], json!(config))).await.map(|_| name)
    }

    /// Starts a gated update. It creates the hold before it writes the held spec, so that dying in between loses
    /// nothing.
    pub(super) async fn begin_hold(
        &self,
        over: &Standing,
        new: &Spec,
        saved: &Saved,
        batch_size: usize,
    ) -> Result<()> {
        let name = self.save(&over.stored, saved).await?;
        let written = self.write(&over.stored, &new.held(&name, batch_size, saved.surges)).await;
        match &written {
            Ok(()) => self.end_trial(over).await,
            // The write may have succeeded with only its reply lost, so the hold stays.
            Err(error) if error.kind == ErrorKind::Unavailable => {}
            Err(_) => drop(self.discard(&name).await),
        }
        written
    }

    pub(super) async fn discard(&self, hold: &str) -> Result<()> {
        self.send(Request::delete(&["configs", hold]).or_null()).await.map(drop)
    }

    pub(super) async fn note(&self, hold: &Hold, key: &str, value: Option<String>) -> Result<()> {
        let Config { id, version, mut spec, .. } = hold.config.clone();
        spec.labels.remove(key);
        spec.labels.extend(value.map(|value| (key.into(), value)));
        self.send(
            Request::post(&["configs", &id, "update"], json!(spec)).with("version", Some(version.index)),
        )
        .await
        .map(drop)
    }
}
