//! Proves that the token can read every namespace. Nomad silently leaves those that it cannot read out of a list.

use serde_json::Value;

use super::Nomad;
use crate::{http::HttpError, model::Result};

impl Nomad {
    /// The reason why a list of allocations could be incomplete. `None` if the token sees them all.
    pub(super) async fn blind_spot(&self) -> Result<Option<String>> {
        match self.sees_every_namespace().await {
            Err(error) if error.is_transient() => Err(error.into()),
            Err(error) if error.body().contains("ACL support disabled") => Ok(None),
            Ok(true) => Ok(None),
            _ => Ok(Some("cannot confirm that the Nomad token may read every namespace".into())),
        }
    }

    async fn sees_every_namespace(&self) -> Result<bool, HttpError> {
        let token: Value = self.http.read(self.get(&["acl", "token", "self"])).await?;
        if token["Type"] == "management" || token["AccessorID"] == "acls-disabled" {
            return Ok(true);
        }
        let texts = |list: &Value, field: Option<&str>| -> Vec<String> {
            let items = list.as_array().into_iter().flatten();
            items.filter_map(|item| Some(field.map_or(item, |field| &item[field]).as_str()?.into())).collect()
        };
        let mut policies = texts(&token["Policies"], None);
        for role in texts(&token["Roles"], Some("ID")) {
            policies.extend(texts(
                &self.http.read::<Value>(self.get(&["acl", "role", &role])).await?["Policies"],
                Some("Name"),
            ));
        }
        let mut rules = Vec::new();
        for name in policies {
            let policy: Value = self.http.read(self.get(&["acl", "policy", &name])).await?;
            rules.push(policy["Rules"].as_str().unwrap_or_default().to_owned());
        }
        Ok(grant_every_namespace(&rules))
    }
}

/// Whether these policies allow reading jobs in every namespace. Nomad applies the rule that matches a namespace most
/// closely, so there must be a rule for `*`, and every rule must allow reading.
fn grant_every_namespace(policies: &[String]) -> bool {
    let reads = |rule: &Value| {
        let has = |capability: &str| {
            rule["capabilities"].as_array().is_some_and(|all| all.contains(&capability.into()))
        };
        (has("read-job") || rule["policy"] == "read" || rule["policy"] == "write")
            && !has("deny")
            && rule["policy"] != "deny"
    };
    let mut has_wildcard = false;
    for text in policies {
        let Some(policy) = serde_json::from_str::<Value>(text).ok().or_else(|| hcl::from_str(text).ok())
        else {
            return false;
        };
        match &policy["namespace"] {
            Value::Null => {}
            Value::Object(rules) if rules.values().all(reads) => has_wildcard |= rules.contains_key("*"),
            _ => return false,
        }
    }
    has_wildcard
}

#[test]
fn a_wildcard_proves_nothing_beside_a_narrower_rule_that_denies() {
    let all = r#"namespace "*" { policy = "read" }"#;
    let grant = |policies: &[&str]| {
        grant_every_namespace(&policies.iter().map(|text| (*text).into()).collect::<Vec<String>>())
    };
    assert!(grant(&[all, r#"node { policy = "read" }"#]));
    assert!(grant(&[r#"{"namespace": {"*": {"capabilities": ["read-job"]}}}"#]));
    assert!(!grant(&[r#"namespace "default" { policy = "write" }"#]));
    assert!(!grant(&[all, r#"namespace "secret" { policy = "deny" }"#]));
    assert!(!grant(&[all, r#"namespace "logs" { capabilities = ["read-logs"] }"#]));
    assert!(!grant(&[all, "not a policy"]));
}
