//! Whether a spec that someone has written is the one that Swarm has stored.

use serde_json::{Value, json};

use super::{Swarm, service::Spec};
use crate::{http::Request, model::Result};

impl Swarm {
    /// The spec as Swarm will store it: with each network's ID in place of its name, and with a count of replicas.
    pub(super) async fn filled_in(&self, mut spec: Spec) -> Result<Spec> {
        if let Some(mode) = spec.0.pointer_mut("/Mode/Replicated").and_then(Value::as_object_mut) {
            mode.entry("Replicas").or_insert(json!(1));
        }
        let networks = spec.0.pointer_mut("/TaskTemplate/Networks").and_then(Value::as_array_mut);
        for network in networks.into_iter().flatten() {
            let Some(name) = network["Target"].as_str().filter(|name| !name.is_empty()) else { continue };
            if let Some(id) = self.network_id(name).await? {
                network["Target"] = json!(id);
            }
        }
        Ok(spec)
    }

    /// The ID of the swarm-wide network with this name. A node's local network of the same name has another ID.
    pub(super) async fn network_id(&self, name: &str) -> Result<Option<String>> {
        let found: Value =
            self.call(Request::get(&["networks", name]).with("scope", Some("swarm")).or_null()).await?;
        Ok(found["Id"].as_str().map(String::from))
    }
}

/// Whether two specs, or parts of specs, are equal apart from defaults. A default that is missed here only costs a
/// needless update.
pub fn is_alike(a: &Value, b: &Value) -> bool {
    essence(&without_defaults(a)) == essence(&without_defaults(b))
}

/// The value without the fields that have their default. This is separate from `essence`, which must not change because
/// digests of its result are stored.
fn without_defaults(value: &Value) -> Value {
    let is_default = |key: &str, value: &Value| match key {
        "Mode" | "FailureAction" | "Order" | "Protocol" | "PublishMode" | "Condition" if *value == "" => true,
        "Mode" => *value == "vip",
        "FailureAction" => *value == "pause",
        "Order" => *value == "stop-first",
        "Protocol" => *value == "tcp",
        "PublishMode" => *value == "ingress",
        "Condition" => *value == "any",
        "MaxAttempts" | "MaxFailureRatio" | "Window" => *value == 0,
        "NoNewPrivileges" => *value == false,
        _ => false,
    };
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, value)| !is_default(key, value));
            let part = |key: &str, value: &Value| {
                if key == "Labels" { value.clone() } else { without_defaults(value) }
            };
            kept.map(|(key, value)| (key.clone(), part(key, value))).collect()
        }
        Value::Array(items) => items.iter().map(|item| essence(&without_defaults(item))).collect(),
        other => other.clone(),
    }
}

/// The value without the fields that the engine fills in or leaves out by itself.
pub fn essence(value: &Value) -> Value {
    let is_filled_in = |key: &str, value: &Value| {
        matches!(
            (key, value.as_str()),
            ("ForceUpdate", _) | ("Runtime", Some("container")) | ("Isolation", Some("default"))
        )
    };
    match value {
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter(|(key, value)| !is_filled_in(key, value))
                .map(|(key, value)| (key.clone(), essence(value)));
            Some(kept.filter(|(_, value)| !value.is_null()).collect::<Value>())
                .filter(|object| *object != json!({}))
                .unwrap_or_default()
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        other => other.clone(),
    }
}
