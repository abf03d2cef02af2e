//! Nomad's clients, as a drain sees them.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Nomad, room::Allocated, spec::list, wire};
use crate::{
    http::{HttpError, Request, few_at_a_time, patiently},
    model::{Error, InstanceId, Node, NodeAgent, NodeCommand, NodeInstance, Resources, Result},
    platform::Nodes,
};

/// An item in a node's list of allocations. That list has whole allocations, each with its job.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Placed {
    #[serde(flatten)]
    allocation: wire::Allocation,
    job: Option<JobKind>,
    allocated_resources: Option<Allocated>,
}

#[derive(Deserialize)]
struct JobKind {
    #[serde(rename = "Type")]
    kind: String,
    #[serde(rename = "TaskGroups", default)]
    groups: Value,
}

impl JobKind {
    fn has_storage_plugin(&self, group: &str) -> bool {
        let mut tasks = list(&self.groups).filter(|it| it["Name"] == group).flat_map(|it| list(&it["Tasks"]));
        tasks.any(|task| task["CSIPluginConfig"].is_object())
    }
}

#[async_trait]
impl Nodes for Nomad {
    async fn list(&self) -> Result<Vec<Node>> {
        self.servers().await?;
        if let Some(doubt) = self.blind_spot().await? {
            return Err(Error::unavailable(format!("{doubt}, so a drain could miss a job")).hint(
                "nothing was changed; check NOMAD_TOKEN, and add to its policy: namespace \"*\" { capabilities = [\"read-job\", \"submit-job\", \"read-logs\", \"alloc-lifecycle\"] }",
            ));
        }
        let nodes: Vec<wire::Node> = patiently(|| self.http.read(self.get(&["nodes"]))).await?;
        Ok(nodes.iter().map(node).collect())
    }

    async fn node(&self, id: &str) -> Result<Node> {
        // The node is read before its allocations. If it is ineligible by then, the list misses no later placement.
        let found: Option<wire::Node> = patiently(|| self.http.find(self.get(&["node", id]))).await?;
        let found = found.ok_or_else(|| Error::conflict(format!("Nomad no longer has node {id}")))?;
        let read = || self.http.read::<Option<Vec<Placed>>>(self.get(&["node", id, "allocations"]).bulky());
        let (placed, region) = (patiently(read).await?, self.region_name().await?);
        let instance = |Placed { allocation, job, allocated_resources }: Placed| {
            let (has_ended, is_disconnected) =
                (allocation.has_ended(), allocation.client_status == "unknown");
            NodeInstance {
                id: InstanceId(allocation.id.as_str().into()),
                is_service: job.as_ref().is_none_or(|job| job.kind == "service"),
                is_system: job.as_ref().is_some_and(|job| job.kind == "system"),
                is_storage_plugin: job.is_some_and(|job| job.has_storage_plugin(&allocation.task_group)),
                is_disconnected,
                size: allocated_resources.map(|it| it.lasting()).unwrap_or_default(),
                is_live: allocation.is_wanted() && !has_ended && !is_disconnected,
                has_ended,
                job: ["nomad".into(), region.clone(), allocation.namespace, allocation.job_id],
            }
        };
        Ok(Node { instances: placed.into_iter().flatten().map(instance).collect(), ..node(&found) })
    }

    async fn free_room(&self) -> Result<BTreeMap<String, Resources>> {
        self.in_namespace("*").room_on_eligible_nodes().await
    }

    async fn ping(&self, id: &str) -> Result<()> {
        Ok(self.http.send(self.get(&["client", "stats"]).with("node_id", Some(id))).await.map(drop)?)
    }

    async fn apply(&self, id: &str, command: &NodeCommand) -> Result<()> {
        let (verb, body) = match command {
            NodeCommand::Stop(ids) => return self.stop_allocations(ids).await,
            NodeCommand::SetEligible(true) => ("eligibility", json!({"Eligibility": "eligible"})),
            NodeCommand::SetEligible(false) => ("eligibility", json!({"Eligibility": "ineligible"})),
            NodeCommand::Drain(deadline) => {
                let spec = json!({"Deadline": deadline.as_nanos() as u64});
                ("drain", json!({"DrainSpec": spec, "Meta": {"message": "by sluicegate"}}))
            }
        };
        match patiently(|| self.http.send(self.put(&["node", id, verb], body.clone()))).await {
            Err(error) if error.is_denied() => Err(Error::unavailable("the Nomad token may not drain nodes")
                .hint("check NOMAD_TOKEN, and add to its policy: node { policy = \"write\" }")),
            result => Ok(result.map(drop)?),
        }
    }
}

impl Nomad {
    pub(super) async fn stop_allocations(&self, ids: &[InstanceId]) -> Result<()> {
        let stop = |id: &InstanceId| self.put(&["allocation", &id.0, "stop"], Value::Null);
        let send = |request: Request| patiently(move || self.http.send(request.clone()));
        let result: Result<_, HttpError> = few_at_a_time(ids.iter().map(stop).map(send).collect()).await;
        result.map(drop).map_err(|error| self.lacks(error, "alloc-lifecycle"))
    }
}

fn node(node: &wire::Node) -> Node {
    let attribute = |key: &str| node.attributes.get(key).cloned();
    Node {
        id: node.id.clone(),
        name: node.name.clone(),
        class: node.node_class.clone(),
        pool: node.node_pool.clone(),
        trouble: (node.status != "ready").then(|| node.status.clone()),
        is_eligible: node.scheduling_eligibility == "eligible",
        is_draining: node.drain,
        agent: attribute("unique.consul.name")
            .map(|name| NodeAgent { name, datacenter: attribute("consul.datacenter") }),
        instances: Vec::new(),
    }
}
