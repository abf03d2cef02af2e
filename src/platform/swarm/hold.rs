//! What a held update must remember, kept in a Swarm config.
//!
//! Not on the service, since a write there releases a batch. Not in Consul, since a spec can hold secrets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Swarm,
    service::{HOLD, Service, Spec, Version, digest},
};
use crate::{
    http::Request,
    model::{Error, ErrorKind, Result},
};

/// The config's labels. Each but the first holds a rollout's ID, and `FAILED` the cause after it.
const SERVICE: &str = "status.sluicegate/service";
pub const PAUSED: &str = "status.sluicegate/paused";
pub const FAILED: &str = "status.sluicegate/failed";
const FORMAT: u64 = 1;

/// It is stored, so fields are only ever added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    pub format: u64,
    pub version: u64,
    /// The digest of what was asked for, to know a second run of the same.
    pub source: String,
    /// The new spec's own `UpdateConfig`.
    pub update: Value,
    /// What a revert goes back to.
    pub stable: Spec,
    pub stable_version: u64,
    /// New tasks start before the old ones stop, in a revert too.
    #[serde(default)]
    pub surges: bool,
}

#[derive(Clone, Debug)]
pub struct Hold {
    pub saved: Saved,
    config: Config,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    #[serde(rename = "ID")]
    id: String,
    version: Version,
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

impl Saved {
    pub fn new(over: &Service, earlier: Option<&Hold>, new: &Spec, source: String) -> Self {
        // A version that never finished is nothing to go back to.
        let (stable, stable_version) = earlier.map_or((over.spec.clone(), over.version.index), |hold| {
            (hold.saved.stable.clone(), hold.saved.stable_version)
        });
        Self {
            format: FORMAT,
            version: over.version.index,
            source,
            update: new.0["UpdateConfig"].clone(),
            stable,
            stable_version,
            surges: false,
        }
    }
}

impl Hold {
    pub fn name(&self) -> &str {
        &self.config.spec.name
    }

    /// By the managers' clock, as the tasks' times are.
    pub fn since(&self) -> Timestamp {
        self.config.created_at
    }

    /// If someone changes the template and keeps our hold, that is another rollout under it.
    pub fn rollout(&self, spec: &Spec) -> String {
        digest(&json!([self.name(), spec.template()]))
    }

    /// What follows the ID in this label, if it is about that rollout.
    pub fn note(&self, key: &str, rollout: &str) -> Option<&str> {
        self.config.spec.labels.get(key)?.strip_prefix(rollout).map(str::trim)
    }
}

impl Swarm {
    pub(super) async fn hold_of(&self, service: &Service) -> Result<Option<Hold>> {
        let Some(name) = service.spec.label(HOLD) else { return Ok(None) };
        let lost = |why: &str| {
            Error::unavailable(format!("service \"{}\" is held, but the config {name} that goes with the hold {why}", service.spec.name()))
                .hint(format!("to let it go on ungated, run `docker service update` with --label-rm {HOLD} and its own --update-delay"))
        };
        let config: Config = self
            .call::<Option<Config>>(Request::get(&["configs", name]).or_null())
            .await?
            .ok_or_else(|| lost("is gone"))?;
        let saved = BASE64_STANDARD
            .decode(&config.spec.data)
            .ok()
            .and_then(|data| serde_json::from_slice::<Saved>(&data).ok());
        Ok(Some(Hold {
            saved: saved
                .filter(|saved| saved.format == FORMAT)
                .ok_or_else(|| lost("is in an unknown format"))?,
            config,
        }))
    }

    /// Saves first, and then writes the held spec, so that dying in between loses nothing.
    pub(super) async fn begin_hold(
        &self,
        over: &Service,
        new: &Spec,
        saved: &Saved,
        batch_size: usize,
    ) -> Result<()> {
        let name = format!("sluicegate-{}", digest(&json!([over.id, over.version.index, Timestamp::now()])));
        let labels = BTreeMap::from([(SERVICE.into(), over.id.clone())]);
        let config =
            ConfigSpec { name: name.clone(), labels, data: BASE64_STANDARD.encode(json!(saved).to_string()) };
        self.send(Request::post(&["configs", "create"], json!(config))).await?;
        let written = self.write(over, &new.held(&name, batch_size, saved.surges)).await;
        match &written {
            Ok(()) => self.discard(over.spec.label(HOLD)).await,
            // Its reply may only have been lost.
            Err(error) if error.kind == ErrorKind::Unavailable => {}
            Err(_) => self.discard(Some(&name)).await,
        }
        written
    }

    /// One that is left behind does no harm, so errors are dropped.
    pub(super) async fn discard(&self, hold: Option<&str>) {
        if let Some(name) = hold.filter(|name| name.starts_with("sluicegate-")) {
            let _ = self.send(Request::delete(&["configs", name])).await;
        }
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
