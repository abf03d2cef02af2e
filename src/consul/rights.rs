//! Proof of a token's rights. Without the right to read, Consul answers with an empty list.

use serde::Deserialize;
use serde_json::json;

use super::{Consul, Session, wire::Node};
use crate::{
    http::{HttpError, Request, patiently},
    model::{Error, Query, Result, Scope, Subject},
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Authorization {
    allow: bool,
}

impl Consul {
    pub async fn prove_readable(&self, queries: &[Query]) -> Result<()> {
        queries.iter().try_for_each(|query| self.refuse_other_catalog(&query.scope))?;
        let missing = self.missing_rules(queries).await?;
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::unavailable(
            "the Consul token may not read the catalog entries of these services, so sluicegate would see no instance",
        )
        .hint(format!("add to its policy: {}", missing.join(" "))))
    }

    pub(super) async fn prove_all_readable(&self) -> Result<()> {
        let (mut missing, scope) = (Vec::new(), Scope::default());
        for resource in ["node", "service"] {
            if !self.may(resource, "", "read", &scope).await? {
                missing.push(rule(&format!("{resource}_prefix"), "", "read"));
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::unavailable("the Consul token may not read the whole catalog")
            .hint(format!("add to its policy: {}", missing.join(" "))))
    }

    pub async fn prove_recordable(&self, prefix: &str) -> Result<()> {
        let ([keys, sessions], mut missing) = (rules_to_record(prefix), Vec::new());
        let may_read_freezes = match patiently(|| self.prove_may_read_freezes(prefix)).await {
            Err(error) if error.says("Permission denied") => false,
            proof => proof.map(|()| true)?,
        };
        if !may_read_freezes || !self.may("key", &format!("{prefix}/"), "write", &Scope::default()).await? {
            missing.push(keys);
        }
        let session = Session::new(self);
        match patiently(|| session.id()).await {
            Ok(_) => session.close().await,
            Err(error) if error.is_denied() => missing.push(sessions),
            Err(error) => return Err(error.into()),
        }
        if missing.is_empty() { Ok(()) } else { Err(may_not_record(prefix, &missing)) }
    }

    /// Fails unless the token may read the freezes. It reads a single key, because Consul denies that even if the key
    /// does not exist, whereas the read of a prefix would just come back empty.
    pub(super) async fn prove_may_read_freezes(&self, prefix: &str) -> Result<(), HttpError> {
        self.pair(&format!("{prefix}/freeze/-")).await.map(drop)
    }

    /// Checks that the address is a Consul, and returns the agent's version if the token may read the agent.
    pub async fn release(&self) -> Result<Option<String>, HttpError> {
        self.client.call::<String>(Request::get(&["status", "leader"])).await?;
        // Nomad also answers `status/leader`, so this second request proves that the server is Consul.
        self.client.call::<Vec<String>>(Request::get(&["catalog", "datacenters"])).await?;
        let agent = self.client.call::<serde_json::Value>(Request::get(&["agent", "self"])).await.ok();
        Ok(agent.and_then(|agent| Some(agent["Config"]["Version"].as_str()?.into())))
    }

    /// The ACL rules that the token lacks for these reads. `Subject::Node` stands for any service.
    async fn missing_rules(&self, queries: &[Query]) -> Result<Vec<String>, HttpError> {
        let mut missing = Vec::new();
        // The servers are always in the catalog, so an empty list can only mean missing rights.
        let nodes = self.scoped(Request::get(&["catalog", "nodes"]), &Scope::default());
        let nodes: Vec<Node> = patiently(|| self.client.read(nodes.clone())).await?;
        if nodes.is_empty() {
            missing.push(rule("node_prefix", "", "read"));
        }
        for query in queries {
            let (name, needed) = match &query.subject {
                Subject::Service(name) => (name.as_str(), rule("service", name, "read")),
                Subject::Node(_) => ("", rule("service_prefix", "", "read")),
            };
            let is_proven = !name.is_empty() && !patiently(|| self.entries(query)).await?.is_empty();
            if !is_proven
                && !self.may("service", name, "read", &query.scope).await?
                && !missing.contains(&needed)
            {
                missing.push(needed);
            }
        }
        Ok(missing)
    }

    /// Whether the token has this access, asked in the way that Consul's own UI asks. The endpoint is internal, so if a
    /// server lacks it the answer is yes. That is safe, since an entry that cannot be seen holds the rollout anyway.
    async fn may(&self, resource: &str, name: &str, access: &str, scope: &Scope) -> Result<bool, HttpError> {
        let mut question = json!({"Resource": resource, "Segment": name, "Access": access});
        if let Some(namespace) = scope.namespace.as_ref().or(self.namespace.as_ref()) {
            question["Namespace"] = json!(namespace);
        }
        let request = Request::post(&["internal", "acl", "authorize"], json!([question])).tentative();
        match patiently(|| self.client.call::<Vec<Authorization>>(request.clone())).await {
            Ok(answers) => Ok(answers.iter().all(|answer| answer.allow)),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(true),
        }
    }
}

/// The two ACL rules that the store needs: for the keys under this prefix, and for the sessions that lock them.
pub(super) fn rules_to_record(prefix: &str) -> [String; 2] {
    [rule("key_prefix", &format!("{prefix}/"), "write"), rule("session_prefix", "", "write")]
}

pub(super) fn may_not_record(prefix: &str, rules: &[String]) -> Error {
    Error::unavailable(format!(
        "the Consul token lacks rights to the freezes, locks and records in {prefix}/"
    ))
    .hint(format!("check CONSUL_HTTP_TOKEN, and that its policy has: {}", rules.join(" ")))
}

fn rule(resource: &str, name: &str, policy: &str) -> String {
    format!("{resource} {name:?} {{ policy = \"{policy}\" }}")
}
