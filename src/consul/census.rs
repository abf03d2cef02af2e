//! The whole catalog and the agents' membership, in a number of requests that does not grow with the entries.

use std::{collections::BTreeMap, sync::Arc};

use serde::de::IgnoredAny;

use super::{Consul, wire};
use crate::{
    http::{Request, few_at_a_time},
    model::{Agent, Census, Error, Presence, Query, Result, Scope, Subject},
};

impl Consul {
    /// Reads every entry and every agent. It reuses the entries of `earlier` if no registration has changed since.
    pub async fn census(&self, earlier: Option<&Census>) -> Result<Census> {
        self.prove_all_readable().await?;
        let request = |path: &[&str]| self.scoped(Request::get(path), &Scope::default());
        let (nodes, (services, index), members) = tokio::try_join!(
            self.client.read::<Vec<wire::Node>>(request(&["catalog", "nodes"])),
            self.client.read_indexed::<BTreeMap<String, IgnoredAny>>(request(&["catalog", "services"])),
            self.client.call::<Vec<wire::Member>>(request(&["agent", "members"])),
        )?;
        // The servers are always listed, so an empty list can only mean missing rights.
        let datacenter =
            nodes.first().filter(|_| !members.is_empty()).map(|node| node.datacenter.clone()).ok_or_else(
                || {
                    Error::unavailable("Consul shows no node to this token")
                        .hint("add to its policy: node_prefix \"\" { policy = \"read\" }")
                },
            )?;
        let entries = match earlier.filter(|earlier| earlier.index == index && index > 0) {
            Some(earlier) => earlier.entries.clone(),
            None => {
                // Read by service or by node, whichever takes fewer requests. A node takes two, and a service one.
                let subjects: Vec<Subject> = match services.len() <= 2 * nodes.len() {
                    true => services.into_keys().map(Subject::Service).collect(),
                    false => nodes.into_iter().map(|node| Subject::Node(node.node)).collect(),
                };
                let queries: Vec<Query> = subjects
                    .into_iter()
                    .map(|subject| Query { subject, scope: Scope::default().into() })
                    .collect();
                Arc::new(
                    few_at_a_time(queries.iter().map(|query| self.entries(query)).collect())
                        .await?
                        .into_iter()
                        .flatten()
                        .collect(),
                )
            }
        };
        Ok(Census { datacenter, entries, index, agents: members.into_iter().map(agent).collect() })
    }
}

fn agent(member: wire::Member) -> (String, Agent) {
    // A member that is still leaving, or whose status is unknown to us, counts as alive.
    let presence = match member.status {
        3 => Presence::Left,
        4 => Presence::Failed,
        _ => Presence::Alive,
    };
    let is_server = member.tags.get("role").is_none_or(|role| role != "node");
    (member.name, Agent { address: member.addr, presence, is_server })
}
