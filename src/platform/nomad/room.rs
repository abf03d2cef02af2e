//! How much CPU and memory an allocation takes, and how much each node has left.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Nomad;
use crate::{
    http::{or_default, patiently},
    model::{Resources, Result},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Allocated {
    #[serde(deserialize_with = "or_default")]
    tasks: BTreeMap<String, Amounts>,
    #[serde(deserialize_with = "or_default")]
    task_lifecycles: BTreeMap<String, Option<Lifecycle>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Lifecycle {
    sidecar: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Amounts {
    cpu: Cpu,
    memory: Memory,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cpu {
    #[serde(rename = "CpuShares")]
    megahertz: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Memory {
    #[serde(rename = "MemoryMB")]
    megabytes: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ListedNode {
    #[serde(rename = "ID")]
    id: String,
    status: String,
    scheduling_eligibility: String,
    #[serde(deserialize_with = "or_default")]
    node_resources: Amounts,
    #[serde(deserialize_with = "or_default")]
    reserved_resources: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ListedAllocation {
    #[serde(rename = "NodeID")]
    node_id: String,
    desired_status: String,
    client_status: String,
    #[serde(deserialize_with = "or_default")]
    allocated_resources: Allocated,
}

impl Allocated {
    /// The resources of the main tasks and sidecars. A task that runs only before or after them is left out, since it
    /// can use the same room.
    pub fn lasting(&self) -> Resources {
        let lasts = |task: &String| self.task_lifecycles.get(task).into_iter().flatten().all(|it| it.sidecar);
        self.tasks.iter().filter(|(task, _)| lasts(task)).map(|(_, amounts)| amounts.resources()).sum()
    }
}

impl Amounts {
    fn resources(&self) -> Resources {
        Resources { megahertz: self.cpu.megahertz, megabytes: self.memory.megabytes }
    }
}

impl Nomad {
    /// The free CPU and memory of each ready and eligible node, by its ID. An allocation that is being stopped counts
    /// as gone.
    pub(super) async fn room_on_eligible_nodes(&self) -> Result<BTreeMap<String, Resources>> {
        let request = |list: &str| self.get(&[list]).with("resources", Some(true)).bulky();
        let (nodes, allocations): (Vec<ListedNode>, Vec<ListedAllocation>) = tokio::try_join!(
            patiently(|| self.http.read(request("nodes"))),
            patiently(|| self.http.read(request("allocations").with("task_states", Some(false))))
        )?;
        let open =
            nodes.into_iter().filter(|it| it.status == "ready" && it.scheduling_eligibility == "eligible");
        let own = |it: ListedNode| {
            (it.id, it.node_resources.resources().without(it.reserved_resources.resources()))
        };
        let mut room: BTreeMap<String, Resources> = open.map(own).collect();
        for allocation in allocations {
            let runs = allocation.desired_status == "run"
                && matches!(&*allocation.client_status, "running" | "pending");
            if let Some(free) = room.get_mut(&allocation.node_id).filter(|_| runs) {
                *free = free.without(allocation.allocated_resources.lasting());
            }
        }
        Ok(room)
    }
}
