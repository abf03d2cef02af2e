use std::{
    fs,
    sync::{Arc, LazyLock},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use sluicegate_lab::{Api, Lab, Valve, until};
use tempfile::{TempDir, tempdir};

use super::{Ended, Job, Running, SECOND, Sluicegate};

static SHARED: LazyLock<Arc<Lab>> = LazyLock::new(|| Arc::new(Lab::start_shared().unwrap()));

/// One test's job, on a cluster. The job and its service are named after the test.
pub struct Case {
    pub lab: Arc<Lab>,
    pub name: String,
    folder: TempDir,
}

pub struct Allocation {
    pub id: String,
    pub stub: Value,
    lab: Arc<Lab>,
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    until(what, || Ok(is_so().then_some(()))).unwrap();
}

impl Case {
    pub fn shared() -> Self {
        Self::on(SHARED.clone())
    }

    /// For a test that breaks the cluster.
    pub fn alone() -> Self {
        Self::on(Lab::start().unwrap())
    }

    pub fn with_nodes(count: usize) -> Self {
        let mut lab = Lab::start().unwrap();
        (1..count).for_each(|_| lab.add_worker().unwrap());
        Self::on(lab)
    }

    pub fn on(lab: impl Into<Arc<Lab>>) -> Self {
        // Letters and digits that no expected message contains.
        let hash = thread::current()
            .name()
            .unwrap()
            .bytes()
            .fold(7u32, |hash, byte| hash.wrapping_mul(31) ^ u32::from(byte));
        Self { lab: lab.into(), name: format!("job{hash:08x}"), folder: tempdir().unwrap() }
    }

    /// Another job on the same cluster.
    pub fn named(&self, name: &str) -> Self {
        Self { lab: self.lab.clone(), name: name.into(), folder: tempdir().unwrap() }
    }

    pub fn job(&self, version: u32) -> Job {
        Job::new(&self.name, version)
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn sluicegate(&self, arguments: &[&str]) -> Sluicegate {
        let mut command = Sluicegate::new(arguments);
        command.0.envs(self.lab.variables()).current_dir(self.folder.path());
        command
    }

    /// A command whose target is this case's job.
    pub fn command(&self, verb: &str) -> Sluicegate {
        self.sluicegate(&[verb, &self.name])
    }

    pub fn run(&self, job: &Job) -> Sluicegate {
        let (file, path) = tempfile::NamedTempFile::new_in(&self.folder).unwrap().keep().unwrap();
        serde_json::to_writer(file, &json!({"Job": job.0})).unwrap();
        self.sluicegate(&["run", path.to_str().unwrap()])
    }

    #[track_caller]
    pub fn deploy(&self, job: &Job) -> Ended {
        let ended = self.run(job).exits(0);
        self.await_clients_verdicts(SECOND);
        ended
    }

    /// Nomad's clients judge a handed-back version too, and a late verdict would count for a next one in place. It shows
    /// as a client's update that comes a soak after the submission. Of an instance that does not pass there is none.
    pub fn await_clients_verdicts(&self, soak: u64) {
        let Ok(job) = self.lab.nomad.get(&format!("/v1/job/{}", self.name)) else { return };
        let update = &job["TaskGroups"][0]["Update"];
        if job["Type"] != "service" || update["HealthCheck"] == "manual" || update["MinHealthyTime"] != soak {
            return;
        }
        let (due, start) = (job["SubmitTime"].as_u64().map(|time| time + soak), Instant::now());
        let is_judged =
            |it: &Allocation| it.stub["DesiredStatus"] != "run" || it.stub["ModifyTime"].as_u64() >= due;
        eventually("the clients' verdicts", || {
            self.allocations().iter().all(is_judged) || start.elapsed() > Duration::from_secs(6)
        });
    }

    /// Submits the job as anyone else would.
    pub fn submit(&self, job: &Job) {
        self.lab.nomad.put("/v1/jobs", json!({"Job": job.0})).unwrap();
    }

    pub fn stored(&self) -> Value {
        self.lab.nomad.get(&format!("/v1/job/{}", self.name)).unwrap()
    }

    pub fn exists(&self) -> bool {
        self.lab.nomad.get(&format!("/v1/job/{}", self.name)).is_ok()
    }

    pub fn version(&self) -> u64 {
        self.stored()["Version"].as_u64().unwrap()
    }

    pub fn stored_update(&self, field: &str) -> Value {
        self.stored()["TaskGroups"][0]["Update"][field].clone()
    }

    pub fn deployment(&self) -> Value {
        self.lab.nomad.get(&format!("/v1/job/{}/deployment", self.name)).unwrap()
    }

    /// Waits until the deployment of the latest version has this status.
    #[track_caller]
    pub fn becomes(&self, status: &str) {
        let is_so =
            |deployment: Value| deployment["Status"] == status && deployment["JobVersion"] == self.version();
        eventually(status, || is_so(self.deployment()));
    }

    pub fn is_promoted(&self) -> bool {
        self.deployment()["TaskGroups"]["g"]["Promoted"] == true
    }

    /// Calls `/v1/deployment/VERB` on the latest deployment, as an operator with `nomad` would.
    pub fn steer(&self, verb: &str, mut body: Value) {
        body["DeploymentID"] = self.deployment()["ID"].clone();
        self.lab
            .nomad
            .put(&format!("/v1/deployment/{verb}/{}", body["DeploymentID"].as_str().unwrap()), body)
            .unwrap();
    }

    /// The allocations of the latest job version, oldest first.
    pub fn allocations(&self) -> Vec<Allocation> {
        let version = self.version();
        let mut stubs = self.lab.nomad.list(&format!("/v1/job/{}/allocations", self.name)).unwrap();
        stubs.retain(|stub| stub["JobVersion"] == version);
        stubs.sort_by_key(|stub| (stub["CreateIndex"].as_u64(), stub["Name"].to_string()));
        let allocation =
            |stub: Value| Allocation { id: stub["ID"].as_str().unwrap().into(), stub, lab: self.lab.clone() };
        stubs.into_iter().map(allocation).collect()
    }

    /// Waits until the latest version has that many allocations, and the last of them runs.
    #[track_caller]
    pub fn nth(&self, count: usize) -> Allocation {
        let running = |allocation: &Allocation| allocation.stub["ClientStatus"] == "running";
        until("an allocation", || Ok(self.allocations().into_iter().nth(count - 1).filter(running))).unwrap()
    }

    pub fn approved(&self) -> usize {
        self.allocations().iter().filter(|a| a.stub["DeploymentStatus"]["Healthy"] == true).count()
    }

    /// Nothing more is approved or started for three soaks. A slow machine cannot fail this.
    #[track_caller]
    pub fn stays_held(&self, gatekeeper: &mut Running, approved: usize, started: usize) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(3) {
            assert_eq!(
                (self.approved(), self.allocations().len()),
                (approved, started),
                "approved and started"
            );
            assert!(gatekeeper.is_running(), "it ended");
            thread::sleep(Duration::from_millis(200));
        }
    }

    /// `status --output json`, checked against its schema.
    #[track_caller]
    pub fn status(&self, flags: &[&str]) -> Value {
        let document = self.command("status").args(flags).args(&["--output", "json"]).exits(0).document();
        super::assert_follows("status", &document);
        document
    }

    /// The path of this job's key of one kind, such as `record`.
    pub fn key(&self, kind: &str) -> String {
        format!("/v1/kv/sluicegate/{kind}/nomad/global/default/{}", self.name)
    }

    pub fn stored_key(&self, path: &str) -> Value {
        self.lab.catalog.get(&format!("{path}?raw")).unwrap_or_default()
    }

    /// One field of each rollout in the history, newest first.
    #[track_caller]
    pub fn history(&self, field: &str) -> Vec<Value> {
        super::each(&self.status(&["--history"])["history"], field)
    }

    /// Ends the session that holds the lock, which its time to live would take many seconds to do.
    pub fn expire_lock(&self) {
        self.expire(&(self.key("control") + "/lock"));
    }

    /// The same for the lock at this path.
    pub fn expire(&self, path: &str) {
        let lock = self.lab.catalog.list(path).unwrap().remove(0);
        let session = lock["Session"].as_str().unwrap();
        self.lab.catalog.put(&format!("/v1/session/destroy/{session}"), json!({})).unwrap();
    }

    /// A way to Consul that the test can cut, for `CONSUL_HTTP_ADDR`.
    pub fn link_to_consul(&self) -> Valve {
        let target = self.lab.catalog.address.replace("http://", "").parse().unwrap();
        Valve::open("127.0.0.1:0".parse().unwrap(), target).unwrap()
    }

    /// The `VERSION` in the stored job's environment.
    pub fn running_version(&self) -> Value {
        self.stored()["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"].clone()
    }

    pub fn entries(&self) -> Vec<Value> {
        self.lab.catalog.list(&format!("/v1/health/service/{}", self.name)).unwrap()
    }

    /// Returns once the catalog shows it. The agent answers whether or not it has told the catalog.
    pub fn node_maintenance(&self, enable: bool) {
        let worker = &self.lab.workers[0];
        worker.agent.put(&format!("/v1/agent/maintenance?enable={enable}"), json!({})).unwrap();
        eventually("the catalog to know of the maintenance", || {
            worker.sync().unwrap();
            let critical = self.lab.catalog.get("/v1/health/state/critical").unwrap();
            critical.to_string().contains("_node_maintenance") == enable
        });
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if thread::panicking() {
            self.lab.crashes().iter().for_each(|crash| eprintln!("--- an agent of the lab crashed:{crash}"));
        }
        if Arc::strong_count(&self.lab) > 1 {
            let _ = self.lab.discard(&self.name);
        }
    }
}

impl Allocation {
    pub fn short(&self) -> &str {
        &self.id[..8]
    }

    /// Makes its server answer with this status from now on.
    pub fn answer(&self, status: u16) {
        let server = self.server();
        let says_it =
            |reply: anyhow::Result<Value>| reply.map_or_else(|e| e.to_string().contains("version"), |_| true);
        eventually("the server", || says_it(server.get(&format!("/status/{status}"))));
    }

    /// What its server answers.
    pub fn says(&self) -> String {
        self.server().get("/").unwrap().to_string()
    }

    pub fn crash(&self) {
        self.exit(1);
    }

    pub fn exit(&self, code: u8) {
        let _ = self.server().get(&format!("/exit/{code}"));
    }

    fn server(&self) -> Api {
        let whole = self.lab.nomad.get(&format!("/v1/allocation/{}", self.id)).unwrap();
        Api::new(whole["AllocatedResources"]["Shared"]["Ports"][0]["Value"].as_u64().unwrap() as u16).unwrap()
    }
}
