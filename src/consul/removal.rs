//! Taking entries and nodes out of Consul.

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    Consul,
    wire::{HealthEntry, NodeServices},
};
use crate::{
    http::{Connection, Request},
    model::{Entry, Error, Result, Scope},
};

impl Consul {
    /// A service's entries as of now, each with the body that would register it again.
    pub async fn restorable(&self, service: &str) -> Result<Vec<(Entry, Value)>> {
        let raw: Vec<Value> =
            self.client.read(self.plain(Request::get(&["health", "service", service]))).await?;
        let restorable = |raw: Value| {
            let entry = serde_json::from_value::<HealthEntry>(raw.clone()).ok()?.entry();
            let own: Vec<&Value> = raw["Checks"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|check| check["ServiceID"] == entry.id)
                .collect();
            let body = json!({"Node": entry.node, "Address": raw["Node"]["Address"], "SkipNodeUpdate": true, "Service": raw["Service"], "Checks": own});
            Some((entry, body))
        };
        let all: Option<Vec<(Entry, Value)>> = raw.into_iter().map(restorable).collect();
        all.ok_or_else(|| Error::unavailable(format!("Consul's entries of \"{service}\" cannot be read")))
    }

    /// A client for the agent of `node`. It uses `address` if given, the current agent if that is the node's, and
    /// otherwise `ip` with the current agent's port. Any member can claim any `ip`, so credentials are never sent
    /// there.
    pub async fn agent_of(&self, node: &str, ip: &str, address: Option<&String>) -> Result<Self> {
        if address.is_none() && self.node_name().await? == node {
            return Ok(self.clone());
        }
        let Connection { token, token_file, client_key, .. } = &*self.connection;
        if address.is_none() && (token.is_some() || token_file.is_some() || client_key.is_some()) {
            return Err(Error::unavailable(
                "sluicegate sends Consul's token and client key only to an agent whose address you have given",
            ));
        }
        let ours = Url::parse(self.address()).ok().filter(|url| url.scheme() != "unix");
        let (scheme, port) = ours.map_or(("http".into(), 8500), |url| {
            (url.scheme().to_owned(), url.port_or_known_default().unwrap_or(8500))
        });
        let host = if ip.contains(':') { format!("[{ip}]") } else { ip.into() };
        let address = address.cloned().unwrap_or_else(|| format!("{scheme}://{host}:{port}"));
        // Basic authentication is dropped, since it is meant for a proxy in front of the main Consul address.
        let connection =
            Connection { address: Some(address), basic_auth: None, ..Connection::clone(&self.connection) };
        let agent = Self::new(&connection, self.namespace.clone(), self.partition.clone())?;
        match agent.node_name().await? {
            name if name == node => Ok(agent),
            name => Err(Error::unavailable(format!(
                "the agent at {} belongs to another node, {name}",
                agent.address()
            ))),
        }
    }

    /// Has this agent deregister the entry. Returns false if the agent does not have the entry.
    pub async fn deregister(&self, entry: &Entry) -> Result<bool> {
        let services: Value = self.client.call(self.plain(Request::get(&["agent", "services"]))).await?;
        if services[&entry.id].is_null() {
            return Ok(false);
        }
        self.client
            .send(self.plain(Request::put(&["agent", "service", "deregister", &entry.id], Value::Null)))
            .await?;
        Ok(true)
    }

    /// Removes the entry from the catalog, unless it has changed.
    pub async fn delete_entry(&self, entry: &Entry) -> Result<()> {
        let service = json!({"ID": entry.id, "Service": entry.name, "ModifyIndex": entry.modify_index});
        self.change_catalog(
            json!({"Service": {"Verb": "delete-cas", "Node": entry.node, "Service": self.placed(service)}}),
        )
        .await
    }

    /// Checks that the node has no entries left, and fails if it has. Returns the node's modify index, or `None` if the
    /// node is not in the catalog.
    pub async fn empty_node(&self, node: &str) -> Result<Option<u64>> {
        let found: Option<NodeServices> =
            self.client.read(self.plain(Request::get(&["catalog", "node", node]))).await?;
        match found.as_ref().map_or(0, |found| found.entries(&[]).len()) {
            0 => Ok(found.map(|found| found.node.modify_index)),
            count => Err(Error::conflict(format!(
                "removing it would also remove {count} entries that are not proven stale"
            ))),
        }
    }

    /// Removes the node from the catalog if it is still at `index`, and forces its agent to leave the cluster. Consul
    /// would otherwise put a failed member back in the catalog.
    pub async fn delete_node(&self, node: &str, index: Option<u64>) -> Result<()> {
        if let Some(index) = index {
            let mut node = json!({"Node": node, "ModifyIndex": index});
            self.partition.iter().for_each(|partition| node["Partition"] = json!(partition));
            self.change_catalog(json!({"Node": {"Verb": "delete-cas", "Node": node}})).await?;
        }
        let leave = Request::put(&["agent", "force-leave", node], Value::Null).with("prune", Some("1"));
        Ok(self.client.send(leave).await.map(drop)?)
    }

    async fn change_catalog(&self, operation: Value) -> Result<()> {
        match self.client.send(self.plain(Request::put(&["txn"], json!([operation])))).await {
            Err(error) if error.status() == Some(409) && !error.is_denied() => {
                Err(Error::conflict("it has changed since it was read"))
            }
            result => Ok(result.map(drop)?),
        }
    }

    async fn node_name(&self) -> Result<String> {
        let agent: Value = self.client.call(Request::get(&["agent", "self"])).await?;
        Ok(agent["Config"]["NodeName"].as_str().unwrap_or_default().into())
    }

    fn plain(&self, request: Request) -> Request {
        self.scoped(request, &Scope::default())
    }
}
