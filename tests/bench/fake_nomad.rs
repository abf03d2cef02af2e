//! Stands in for a Nomad with more allocations than this machine could run. Its replies have only the fields that
//! sluicegate reads.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Query, State},
    http::Uri,
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use futures::stream;
use serde_json::{Value, json};
use tokio::{
    sync::{broadcast, watch},
    time::timeout,
};

pub const SOAK: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct FakeNomad {
    pub address: String,
    fleet: Arc<Fleet>,
}

/// Of each job.
#[derive(Clone, Copy)]
pub struct Shape {
    pub instances: usize,
    pub batch: usize,
    /// With these, the job replaces as many old allocations, which are numbered after the new ones.
    pub steps: Option<&'static str>,
}

/// A job has had a verdict, after which this many of its allocations are approved.
pub struct Release {
    pub job: usize,
    pub approved: usize,
    pub at: Instant,
}

struct Fleet {
    shape: Shape,
    jobs: Vec<watch::Sender<Progress>>,
    /// The index of the list of deployments, which is empty at 1.
    index: watch::Sender<usize>,
    events: broadcast::Sender<String>,
    releases: mpsc::Sender<Release>,
    requests: AtomicUsize,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    running: usize,
    approved: usize,
    /// Old allocations, beyond the first batch.
    stopped: usize,
    pauses: usize,
}

pub fn allocation_id(job: usize, number: usize) -> String {
    format!("{job:04}{number:04}-0000-4000-8000-000000000000")
}

impl FakeNomad {
    pub fn start(jobs: usize, shape: Shape) -> Result<(Self, mpsc::Receiver<Release>)> {
        let (releases, released) = mpsc::channel();
        let fleet = Arc::new(Fleet {
            shape,
            jobs: (0..jobs).map(|_| watch::Sender::default()).collect(),
            index: watch::Sender::new(1),
            events: broadcast::Sender::new(1 << 16),
            releases,
            requests: AtomicUsize::new(0),
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = format!("http://{}", listener.local_addr()?);
        let router = Router::new().fallback(answer).with_state(fleet.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::spawn(move || {
            let listener = async {
                Ok::<_, std::io::Error>(
                    tokio::net::TcpListener::from_std(listener)?
                        .tap_io(|socket| drop(socket.set_nodelay(true))),
                )
            };
            runtime.block_on(async { axum::serve(listener.await?, router).await })
        });
        Ok((Self { address, fleet }, released))
    }

    /// Starts every job's deployment at once. Their first batches are placed, and do not run yet.
    pub fn deploy(&self) {
        self.fleet.index.send_replace(2);
    }

    /// This many of the job's allocations run from now on.
    pub fn run(&self, job: usize, running: usize) {
        self.fleet.jobs[job].send_modify(|progress| progress.running = running);
        self.fleet.tell(job, "Allocation");
    }

    pub fn stopped(&self, job: usize) -> usize {
        self.fleet.jobs[job].borrow().stopped
    }

    pub fn requests(&self) -> usize {
        self.fleet.requests.load(Ordering::Relaxed)
    }

    pub fn finish(&self) {
        let all = self.fleet.shape.instances;
        self.fleet
            .jobs
            .iter()
            .for_each(|job| job.send_modify(|it| *it = Progress { running: all, approved: all, ..*it }));
    }
}

impl Fleet {
    fn tell(&self, job: usize, topic: &str) {
        let event = json!({"Topic": topic, "Namespace": "default", "FilterKeys": [format!("j{job}")]});
        drop(self.events.send(format!("{}\n", json!({"Events": [event]}))));
    }

    fn is_done(&self, job: usize) -> bool {
        self.jobs[job].borrow().approved == self.shape.instances
    }

    /// The list of these jobs' deployments. It is written as text, since building 10,000 of them as values takes most
    /// of a second, in which no other request is answered.
    fn deployments(&self, jobs: impl Iterator<Item = usize>) -> String {
        let deployment = |job: usize| {
            let unfinished = ["running", "paused"][self.jobs[job].borrow().pauses % 2];
            let (status, total) =
                (if self.is_done(job) { "successful" } else { unfinished }, self.shape.instances);
            format!(
                r#"{{"ID":"d{job}","Namespace":"default","JobID":"j{job}","JobVersion":1,"Status":"{status}","StatusDescription":"","TaskGroups":{{"g":{{"DesiredTotal":{total}}}}},"CreateIndex":1}}"#
            )
        };
        format!("[{}]", Vec::from_iter(jobs.map(deployment)).join(","))
    }

    fn allocations(&self, job: usize) -> Vec<Value> {
        let Progress { running, approved, stopped, .. } = *self.jobs[job].borrow();
        let allocation = |number| {
            let state = if number < running { "running" } else { "pending" };
            json!({
                "ID": allocation_id(job, number), "Namespace": "default", "JobID": format!("j{job}"), "Name": format!("j{job}.g[{number}]"),
                "NodeID": "n", "NodeName": "n", "TaskGroup": "g", "DesiredStatus": "run", "ClientStatus": state, "CreateIndex": 2,
                "JobVersion": 1,
                "TaskStates": {"web": {"State": state}}, "DeploymentStatus": {"Healthy": (number < approved).then_some(true)},
            })
        };
        let Shape { instances, batch, steps } = self.shape;
        let placed = instances.min(batch + if steps.is_some() { stopped } else { approved });
        let old = |number: usize| {
            let mut old: Value = allocation(number);
            (old["ID"], old["JobVersion"]) = (json!(allocation_id(job, instances + number)), json!(0));
            (old["ClientStatus"], old["TaskStates"]["web"]["State"]) = (json!("running"), json!("running"));
            old
        };
        (0..placed).map(allocation).chain((placed..instances).filter(|_| steps.is_some()).map(old)).collect()
    }

    fn spec(&self, job: usize, version: u64) -> Value {
        let service = json!({"Name": format!("j{job}"), "PortLabel": "http", "Checks": [{"Name": "alive"}]});
        let hour = Duration::from_secs(3600).as_nanos() as u64;
        let update = json!({
            "HealthCheck": "manual", "MaxParallel": self.shape.batch, "MinHealthyTime": SOAK.as_nanos() as u64,
            "HealthyDeadline": hour, "ProgressDeadline": 2 * hour,
        });
        let group = json!({"Name": "g", "Count": self.shape.instances, "Update": update, "Services": [service], "Tasks": [{"Name": "web"}]});
        let meta = self
            .shape
            .steps
            .map(|steps| json!({"sluicegate_steps": steps, "sluicegate_min_available": "50%"}));
        json!({"ID": format!("j{job}"), "Namespace": "default", "Region": "global", "Version": version, "Meta": meta, "TaskGroups": [group]})
    }

    fn approve(&self, job: usize, body: &str) {
        let is_named = |number: &usize| body.contains(&allocation_id(job, *number));
        let approved = (0..self.shape.instances).rev().find(is_named).map_or(0, |last| last + 1);
        if approved > self.jobs[job].borrow().approved {
            self.jobs[job].send_modify(|progress| progress.approved = approved);
            ["Allocation", "Deployment", "Evaluation"].iter().for_each(|topic| self.tell(job, topic));
            self.index.send_modify(|index| *index += 1);
            drop(self.releases.send(Release { job, approved, at: Instant::now() }));
        }
    }

    fn stream(&self) -> Response {
        let lines = stream::unfold(self.events.subscribe(), async |mut events| {
            let line = timeout(WAIT, events.recv()).await.unwrap_or(Ok("{}\n".into()));
            Some((line, events))
        });
        Body::from_stream(lines).into_response()
    }
}

async fn answer(
    State(fleet): State<Arc<Fleet>>,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    body: Bytes,
) -> Response {
    let path: Vec<&str> = uri.path().split('/').skip(2).collect();
    let job = path
        .iter()
        .find_map(|part| part.get(1..)?.parse().ok().filter(|_| part.starts_with(['j', 'd'])))
        .unwrap_or(0);
    let index_of =
        |progress: &Progress| 1 + progress.running + progress.approved + progress.stopped + progress.pauses;
    fleet.requests.fetch_add(1, Ordering::Relaxed);
    match query.get("index").and_then(|index| index.parse::<usize>().ok()) {
        Some(seen) if path[0] == "job" => {
            drop(timeout(WAIT, fleet.jobs[job].subscribe().wait_for(|now| index_of(now) > seen)).await)
        }
        Some(_) if path[0] == "namespaces" => tokio::time::sleep(WAIT).await,
        Some(seen) => drop(timeout(WAIT, fleet.index.subscribe().wait_for(|now| *now > seen)).await),
        None => {}
    }
    let index = if path[0] == "job" { index_of(&fleet.jobs[job].borrow()) } else { *fleet.index.borrow() };
    let (jobs, node) = (0..fleet.jobs.len(), json!({"ID": "n", "Name": "server", "Status": "ready"}));
    let with_index = |body: String| ([("x-nomad-index", index.to_string())], body).into_response();
    let reply = match path[..] {
        ["event", "stream"] => return fleet.stream(),
        ["agent", "members"] => json!({"Members": []}),
        ["acl", ..] => json!({"Type": "management"}),
        ["nodes"] => json!([node]),
        ["node", _] => node,
        ["deployments"] => {
            return with_index(fleet.deployments(jobs.filter(|job| index > 1 && !fleet.is_done(*job))));
        }
        ["allocations"] => jobs.flat_map(|job| fleet.allocations(job)).collect(),
        ["allocation", id] => {
            json!({"Job": fleet.spec(id[..4].parse().unwrap_or(0), u64::from(id[4..8].parse().is_ok_and(|number: usize| number < fleet.shape.instances)))})
        }
        ["job", _, "versions"] => json!({"Versions": [fleet.spec(job, 1)]}),
        ["job", _, "deployments"] => return with_index(fleet.deployments([job].into_iter())),
        ["job", _, "allocations"] | ["deployment", "allocations", _] => fleet.allocations(job).into(),
        ["deployment", "allocation-health", _] => {
            fleet.approve(job, &String::from_utf8_lossy(&body));
            json!({})
        }
        ["deployment", "pause", _] => {
            fleet.jobs[job].send_modify(|progress| progress.pauses += 1);
            json!({})
        }
        ["allocation", _, "stop"] => {
            fleet.jobs[job].send_modify(|progress| progress.stopped += 1);
            json!({})
        }
        _ => json!([]),
    };
    with_index(reply.to_string())
}
