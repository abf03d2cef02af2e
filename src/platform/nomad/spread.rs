//! A job's `spread` blocks, and the zones that it could be spread over.

use std::collections::BTreeSet;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::{
    Nomad,
    spec::{Group, Spec},
    wire::Node,
};
use crate::{
    http::{few_at_a_time, patiently},
    model::{Batching, NodeAttributes, Result, Spread},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SpreadBlock {
    attribute: String,
    weight: i64,
    spread_target: Vec<SpreadTarget>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SpreadTarget {
    value: String,
    percent: usize,
}

impl Spec {
    /// The `spread` block with the greatest weight among those of the job and of this group. The group's wins a tie.
    pub fn spread_of(&self, group: &Group) -> Option<Spread> {
        let block = self.spreads.iter().chain(&group.spreads).max_by_key(|block| block.weight)?;
        let targets = block.spread_target.iter().map(|target| (target.value.clone(), target.percent));
        Some(Spread {
            attribute: Batching::parse_attribute(&block.attribute).ok()?,
            targets: targets.collect(),
        })
    }

    /// Whether the node is ready, eligible, and in the job's node pool and datacenters. The job's constraints are not
    /// checked.
    fn may_run_on(&self, node: &Node) -> bool {
        let is_in_pool = self.node_pool == "all" || self.node_pool == node.node_pool;
        node.status == "ready"
            && node.scheduling_eligibility == "eligible"
            && is_in_pool
            && self.datacenters.iter().any(|pattern| WildMatch::new(pattern).matches(&node.datacenter))
    }
}

impl Nomad {
    pub(super) async fn zones_for(&self, job: &Spec, attribute: &str) -> Result<BTreeSet<String>> {
        let mut nodes: Vec<Node> = patiently(|| self.http.read(self.get(&["nodes"]))).await?;
        nodes.retain(|node| job.may_run_on(node));
        // The list of nodes has neither attributes nor meta, so for those each node is read in full.
        if !attribute.starts_with("node.") {
            let read =
                |node: Node| async move { self.http.read::<Node>(self.get(&["node", &node.id])).await };
            nodes = few_at_a_time(nodes.into_iter().map(read).collect()).await?;
        }
        Ok(nodes.iter().filter_map(|node| node.get(attribute)).map(String::from).collect())
    }
}
