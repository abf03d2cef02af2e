//! Consul's JSON, as far as we read it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    http::or_default,
    model::{self, CheckStatus, Entry},
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct HealthEntry {
    node: Node,
    service: Service,
    // Required, so that a reply without it cannot pass for an entry with no failing check.
    #[serde(deserialize_with = "or_default")]
    checks: Vec<Check>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeServices {
    pub node: Node,
    #[serde(deserialize_with = "or_default")]
    services: BTreeMap<String, Service>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Node {
    pub node: String,
    #[serde(default)]
    address: String,
    #[serde(default)]
    pub datacenter: String,
    #[serde(default)]
    pub modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: String,
    service: String,
    #[serde(default)]
    address: String,
    #[serde(default)]
    /// Wider than a port number, because Consul accepts any integer here.
    port: i64,
    #[serde(default, deserialize_with = "or_default")]
    tags: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    meta: BTreeMap<String, String>,
    #[serde(default)]
    create_index: u64,
    #[serde(default)]
    modify_index: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Check {
    #[serde(rename = "CheckID")]
    id: String,
    name: String,
    status: String,
    output: String,
    #[serde(rename = "ServiceID")]
    service_id: String,
    #[serde(rename = "Type")]
    kind: String,
    create_index: u64,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    pub name: String,
    pub addr: String,
    pub status: u8,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: BTreeMap<String, String>,
}

impl HealthEntry {
    pub fn entry(&self) -> Entry {
        self.service.entry(&self.node, &self.checks)
    }
}

impl NodeServices {
    pub fn entries(&self, checks: &[Check]) -> Vec<Entry> {
        self.services.values().map(|service| service.entry(&self.node, checks)).collect()
    }
}

impl Service {
    fn entry(&self, node: &Node, checks: &[Check]) -> Entry {
        let applies = |check: &&Check| check.service_id.is_empty() || check.service_id == self.id;
        Entry {
            id: self.id.clone(),
            name: self.service.clone(),
            node: node.node.clone(),
            address: if self.address.is_empty() { &node.address } else { &self.address }.clone(),
            port: self.port.try_into().unwrap_or(0),
            tags: self.tags.clone(),
            meta: self.meta.clone(),
            create_index: self.create_index,
            modify_index: self.modify_index,
            checks: checks.iter().filter(applies).map(Check::check).collect::<Box<[model::Check]>>().into(),
        }
    }
}

impl Check {
    pub fn check(&self) -> model::Check {
        model::Check {
            id: self.id.clone(),
            name: self.name.clone(),
            status: match self.status.as_str() {
                "passing" => CheckStatus::Passing,
                "warning" => CheckStatus::Warning,
                _ => CheckStatus::Critical,
            },
            output: self.output.clone(),
            on_node: self.service_id.is_empty(),
            maintenance: self.id == "_node_maintenance" || self.id.starts_with("_service_maintenance:"),
            is_probe: matches!(self.kind.as_str(), "http" | "tcp" | "grpc" | "h2ping"),
            create_index: self.create_index,
            modify_index: self.modify_index,
            follows_gap: false,
        }
    }
}
