//! Takes the inventory of every allocation and node. The lists of allocations and of nodes are read each time. A whole
//! node or job version is read only if those lists show that it is new or has changed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Nomad,
    client::stored,
    expect::{ENTRY_PREFIX, Expectation},
    interpolate::Place,
    spec::Spec,
    wire::{Allocation, Members, Node},
};
use crate::{
    http::few_at_a_time,
    model::{Entry, Error, ExpectedService, Host, Inventory, Life, Member, Result, Run},
};

const UUID_LENGTH: usize = 36;

/// A namespace, a job and its version.
type Version = (String, String, u64);

#[derive(Default)]
pub struct Cache {
    nodes: BTreeMap<String, Node>,
    /// Each job version, with the ID of the allocation that it was read from. While that allocation runs, the job
    /// cannot have been purged and made anew with the same version number, so the entry is still valid.
    jobs: BTreeMap<Version, (String, Spec)>,
}

impl Nomad {
    pub(super) async fn take_inventory(&self) -> Result<Inventory> {
        let servers = self.servers().await?;
        let doubt = self.blind_spot().await?;
        let allocations: Vec<Allocation> = self
            .http
            .read(self.get(&["allocations"]))
            .await
            .map_err(|error| self.lacks(error, "read-job"))?;
        let listed: Vec<Node> = self.http.read(self.get(&["nodes"])).await?;
        let mut cache = self.cache.lock().await;
        self.refresh_nodes(&mut cache, listed).await?;
        self.refresh_jobs(&mut cache, &allocations).await?;
        Ok(Inventory {
            platform: "nomad",
            members: allocations.iter().map(|allocation| member(allocation, &cache)).collect(),
            hosts: cache.nodes.values().map(|node| host(node, &servers)).collect(),
            doubt,
            claim,
        })
    }

    async fn refresh_nodes(&self, cache: &mut Cache, listed: Vec<Node>) -> Result<()> {
        let indexes: BTreeMap<String, u64> =
            listed.into_iter().map(|node| (node.id, node.modify_index)).collect();
        cache.nodes.retain(|id, node| indexes.get(id) == Some(&node.modify_index));
        let missing = indexes.keys().filter(|id| !cache.nodes.contains_key(*id));
        let reads: Vec<_> = missing.map(|id| self.http.find::<Node>(self.get(&["node", id]))).collect();
        cache
            .nodes
            .extend(few_at_a_time(reads).await?.into_iter().flatten().map(|node| (node.id.clone(), node)));
        Ok(())
    }

    async fn refresh_jobs(&self, cache: &mut Cache, allocations: &[Allocation]) -> Result<()> {
        let running = || allocations.iter().filter(|allocation| is_running(allocation));
        let current: BTreeSet<(Version, &String)> =
            running().map(|allocation| (version(allocation), &allocation.id)).collect();
        cache.jobs.retain(|version, (id, _)| current.contains(&(version.clone(), id)));
        let missing: BTreeMap<&Version, &String> = current
            .iter()
            .filter(|(version, _)| !cache.jobs.contains_key(version))
            .map(|(version, id)| (version, *id))
            .collect();
        let mut reads = Vec::new();
        for (version, id) in missing {
            reads.push(async move {
                let mut whole: Value =
                    self.http.read(self.in_namespace(&version.0).get(&["allocation", id])).await?;
                Ok::<_, Error>((version.clone(), (id.clone(), stored(whole["Job"].take())?.spec)))
            });
        }
        cache.jobs.extend(few_at_a_time(reads).await?);
        Ok(())
    }
}

fn is_running(allocation: &Allocation) -> bool {
    allocation.is_wanted() && allocation.client_status == "running"
}

fn version(allocation: &Allocation) -> Version {
    (allocation.namespace.clone(), allocation.job_id.clone(), allocation.job_version)
}

fn member(allocation: &Allocation, cache: &Cache) -> Member {
    let status = allocation.client_status.clone();
    Member {
        aliases: vec![allocation.id.clone()],
        target: allocation.job_id.clone(),
        host: allocation.node_id.clone(),
        life: match status.as_str() {
            "complete" | "failed" => Life::Ended(status),
            "lost" | "unknown" => Life::Lost(status),
            _ => Life::Live,
        },
        since: Timestamp::from_nanosecond(allocation.modify_time.into()).ok(),
        services: services(allocation, cache).unwrap_or_default(),
        is_guess: false,
    }
}

fn services(allocation: &Allocation, cache: &Cache) -> Option<Vec<ExpectedService>> {
    let (_, job) = cache.jobs.get(&version(allocation)).filter(|_| is_running(allocation))?;
    let group = job.group(&allocation.task_group).filter(|group| allocation.run(group) == Run::Running)?;
    let place = Place { allocation: Some(allocation), node: cache.nodes.get(&allocation.node_id) };
    Some(Expectation { job, group, place, earlier: &[], registry: None }.services())
}

fn host(node: &Node, servers: &Members) -> Host {
    let is_down = matches!(node.status.as_str(), "down" | "disconnected");
    let joined = node.events.first().and_then(|event| event.timestamp);
    Host {
        id: node.id.clone(),
        name: node.name.clone(),
        // Nomad may drop the attribute while the agent is away.
        consul_nodes: vec![node.attributes.get("unique.consul.name").unwrap_or(&node.name).clone()],
        datacenter: node.attributes.get("consul.datacenter").cloned(),
        is_down,
        since: if is_down { Timestamp::from_second(node.status_updated_at).ok() } else { joined },
        is_server: servers.members.iter().any(|server| {
            server.name
                == format!("{}.{}", node.name, server.tags.get("region").map_or("global", String::as_str))
        }),
        needs_agent: true,
    }
}

/// The ID of the allocation that a catalog entry belongs to, if the entry's ID has the form that Nomad gives it.
fn claim(entry: &Entry) -> Option<String> {
    let (id, rest) = entry.id.strip_prefix(ENTRY_PREFIX)?.split_at_checked(UUID_LENGTH)?;
    let fits = |(place, c): (usize, char)| {
        if matches!(place, 8 | 13 | 18 | 23) { c == '-' } else { c.is_ascii_hexdigit() }
    };
    (rest.starts_with('-') && id.char_indices().all(fits)).then(|| id.into())
}

#[test]
fn fuzz_an_entry_is_claimed_only_for_the_allocation_that_its_id_begins_with() {
    const ID: &str = "3f2a91c0-0b1d-07e4-a8e2-f8bab7eb0123";
    let text = || crate::fuzz::text(&[ENTRY_PREFIX, ID, "-", "3f2a91c0", "-0b1d", "é", "group-g"]);
    crate::fuzz::check((text(), text()), |(id, rest)| {
        let claimed = |id: String| claim(&Entry { id, ..Entry::default() });
        assert_eq!(claimed(format!("{ENTRY_PREFIX}{ID}-{rest}")).as_deref(), Some(ID));
        if let Some(allocation) = claimed(id.clone()) {
            assert!(id.starts_with(&format!("{ENTRY_PREFIX}{allocation}-")));
            assert!(allocation.split('-').map(|part| hex::decode(part).unwrap().len()).eq([4, 2, 2, 2, 6]));
        }
    });
}
