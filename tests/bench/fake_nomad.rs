//! Stands in for a Nomad with more allocations than this machine could run. Each job rolls ten allocations out
//! in two batches, and each allocation runs from the moment that it is placed.

use std::{collections::HashMap, sync::Arc, thread, time::Duration};

use anyhow::Result;
use axum::{
    Json, Router,
    body::Bytes,
    extract::{Query, State},
    http::Uri,
    response::IntoResponse,
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

pub const INSTANCES: usize = 10;
const BATCH: usize = 5;
const SOAK_NS: u64 = 10_000_000_000;

pub struct FakeNomad {
    pub address: String,
    fleet: Arc<Fleet>,
}

struct Fleet {
    /// For each job, how many allocations are approved.
    approved: Vec<watch::Sender<usize>>,
    /// The index of the list of deployments, which is empty at 1.
    index: watch::Sender<usize>,
}

pub fn allocation_id(job: usize, number: usize) -> String {
    format!("{job:04}{number:04}-0000-4000-8000-000000000000")
}

impl FakeNomad {
    pub fn start(jobs: usize) -> Result<Self> {
        let fleet = Arc::new(Fleet {
            approved: (0..jobs).map(|_| watch::Sender::new(0)).collect(),
            index: watch::Sender::new(1),
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let (address, router) = (
            format!("http://{}", listener.local_addr()?),
            Router::new().fallback(answer).with_state(fleet.clone()),
        );
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::spawn(move || {
            runtime
                .block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await })
        });
        Ok(Self { address, fleet })
    }

    /// Starts every job's deployment at once.
    pub fn deploy(&self) {
        self.fleet.index.send_replace(2);
    }

    pub fn finish(&self) {
        self.fleet.approved.iter().for_each(|approved| approved.send_modify(|count| *count = INSTANCES));
    }
}

impl Fleet {
    fn deployment(&self, job: usize) -> Value {
        let status = if *self.approved[job].borrow() == INSTANCES { "successful" } else { "running" };
        json!({
            "ID": format!("d{job}"), "Namespace": "default", "JobID": format!("j{job}"), "JobVersion": 0, "Status": status,
            "StatusDescription": "", "TaskGroups": {"g": {"DesiredTotal": INSTANCES}}, "CreateIndex": 1,
        })
    }

    fn allocations(&self, job: usize) -> Vec<Value> {
        let approved = *self.approved[job].borrow();
        let allocation = |number| {
            json!({
                "ID": allocation_id(job, number), "Namespace": "default", "JobID": format!("j{job}"), "Name": format!("j{job}.g[{number}]"),
                "NodeID": "n", "NodeName": "n", "TaskGroup": "g", "DesiredStatus": "run", "ClientStatus": "running", "CreateIndex": 2,
                "TaskStates": {"web": {"State": "running"}}, "DeploymentStatus": {"Healthy": (number < approved).then_some(true)},
            })
        };
        (0..INSTANCES.min(approved + BATCH)).map(allocation).collect()
    }
}

fn spec(job: usize) -> Value {
    let service = json!({"Name": format!("j{job}"), "PortLabel": "http", "Checks": [{"Name": "alive"}]});
    let update = json!({"HealthCheck": "manual", "MaxParallel": BATCH, "MinHealthyTime": SOAK_NS});
    let group = json!({"Name": "g", "Count": INSTANCES, "Update": update, "Services": [service], "Tasks": [{"Name": "web"}]});
    json!({"ID": format!("j{job}"), "Namespace": "default", "Region": "global", "TaskGroups": [group]})
}

async fn answer(
    State(fleet): State<Arc<Fleet>>,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    body: Bytes,
) -> impl IntoResponse {
    let path: Vec<&str> = uri.path().split('/').skip(2).collect();
    let job = path
        .iter()
        .find_map(|part| part.get(1..)?.parse().ok().filter(|_| part.starts_with(['j', 'd'])))
        .unwrap_or(0);
    let (source, offset) = if path[0] == "job" { (&fleet.approved[job], 1) } else { (&fleet.index, 0) };
    if let Some(seen) = query.get("index").and_then(|index| index.parse::<usize>().ok()) {
        drop(timeout(Duration::from_secs(10), source.subscribe().wait_for(|now| now + offset > seen)).await);
    }
    let (index, jobs) = (*source.borrow() + offset, 0..fleet.approved.len());
    let node = json!({"ID": "n", "Name": "server", "Status": "ready"});
    let reply = match path[..] {
        ["agent", "members"] => json!({"Members": []}),
        ["acl", ..] => json!({"Type": "management"}),
        ["nodes"] => json!([node]),
        ["node", _] => node,
        ["deployments"] => jobs
            .filter(|job| index > 1 && *fleet.approved[*job].borrow() < INSTANCES)
            .map(|job| fleet.deployment(job))
            .collect(),
        ["allocations"] => jobs.flat_map(|job| fleet.allocations(job)).collect(),
        ["allocation", id] => json!({"Job": spec(id[..4].parse().unwrap_or(0))}),
        ["job", _, "versions"] => json!({"Versions": [spec(job)]}),
        ["job", _, "deployments"] => json!([fleet.deployment(job)]),
        ["job", _, "allocations"] | ["deployment", "allocations", _] => fleet.allocations(job).into(),
        ["deployment", "allocation-health", _] => {
            let body = String::from_utf8_lossy(&body);
            let through = (0..INSTANCES)
                .rev()
                .find(|number| body.contains(&allocation_id(job, *number)))
                .map_or(0, |last| last + 1);
            fleet.approved[job].send_modify(|approved| *approved = through.max(*approved));
            if through == INSTANCES {
                fleet.index.send_modify(|index| *index += 1);
            }
            json!({})
        }
        _ => json!([]),
    };
    ([("x-nomad-index", index.to_string())], Json(reply))
}
