//! What a gatekeeper leaves in Consul KV for whoever takes over from it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Outcome, Settings};
use crate::{consul::Consul, http::patiently, platform::Title};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub rollout: String,
    pub version: u64,
    pub settings: Settings,
    /// The platform's own account of what it must hand back.
    pub borrowed: Option<Value>,
    /// The version whose failure this rollout undoes.
    pub reverts: Option<u64>,
    /// Set once the rollout has ended and been dealt with.
    pub outcome: Option<Outcome>,
    pub overridden: bool,
}

impl Record {
    /// The error is a sentence.
    pub async fn load(consul: &Consul, title: &Title) -> Result<Option<Self>, String> {
        let key = key(title);
        let Some(bytes) = patiently(|| consul.get_value(&key)).await.map_err(|error| error.to_string())?
        else {
            return Ok(None);
        };
        let value = serde_json::from_slice::<Value>(&bytes).ok().filter(|value| value["format"] == FORMAT);
        let record = value.and_then(|value| serde_json::from_value(value).ok());
        record
            .map(Some)
            .ok_or_else(|| format!("{} is not in format {FORMAT}, and is left untouched", key.join("/")))
    }

    pub async fn save(&self, consul: &Consul, title: &Title) -> Result<(), String> {
        let (key, mut value) = (key(title), json!(self));
        value["format"] = json!(FORMAT);
        patiently(|| consul.put_value(&key, value.clone())).await.map_err(|error| error.to_string())
    }
}

fn key(title: &Title) -> Vec<&str> {
    ["sluicegate"].into_iter().chain(title.key.iter().map(String::as_str)).chain(["rollout"]).collect()
}
