//! Why the scheduler found no node.

use super::wire::{Evaluation, Metrics};

pub const NODE_ID: &str = "${node.unique.id}";

/// Why the scheduler could not place `group` in its latest attempt at or after the Raft index `since`.
pub fn unplaced(evaluations: &[Evaluation], since: u64, group: &str) -> Option<String> {
    let tried =
        |e: &&Evaluation| e.status == "complete" || e.status == "blocked" && !e.failed_groups.is_empty();
    let latest = evaluations
        .iter()
        .filter(|e| e.modify_index >= since)
        .filter(tried)
        .max_by_key(|e| e.modify_index)?;
    latest.failed_groups.get(group).map(Metrics::explain)
}

impl Metrics {
    /// Whether the allocations that a node already has collide on a port. Nomad uses other words when the collision is
    /// with a port that the new allocation asks for.
    pub fn has_port_conflict(&self) -> bool {
        self.dimension_exhausted.iter().any(|(what, _)| what == "network: port collision")
    }

    pub fn explain(&self) -> String {
        let nodes = |count: &u64| if *count == 1 { "1 node".into() } else { format!("{count} nodes") };
        let mut causes: Vec<String> = Vec::new();
        // `Job::off_nodes` adds these constraints to ask where else a job could go, so the user is not told of them.
        let is_ours = |rule: &String| rule.starts_with(&format!("{NODE_ID} != "));
        causes.extend(
            self.constraint_filtered
                .iter()
                .filter(|(rule, _)| !is_ours(rule))
                .map(|(rule, n)| format!("constraint \"{rule}\" excludes {}", nodes(n))),
        );
        causes.extend(
            self.dimension_exhausted.iter().map(|(what, n)| format!("{what} is exhausted on {}", nodes(n))),
        );
        causes.extend(self.quota_exhausted.iter().map(|quota| format!("a quota is used up: {quota}")));
        if causes.is_empty() && !self.constraint_filtered.is_empty() {
            return "no other node is eligible".into();
        }
        if causes.is_empty() {
            causes.extend(
                self.class_filtered
                    .iter()
                    .map(|(class, n)| format!("class \"{class}\" excludes {}", nodes(n))),
            );
        }
        match (causes.is_empty(), self.nodes_evaluated) {
            (true, 0) => "no node is eligible in its datacenters and node pool".into(),
            (true, _) => "no node fits".into(),
            (false, _) => causes.join("; "),
        }
    }
}
