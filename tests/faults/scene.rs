//! One row of the matrix: a rollout of three instances, a fault, and an observer that shares no code with the product.

use std::{
    collections::BTreeSet,
    io::Write,
    ops::RangeInclusive,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, SystemTime},
};

use crate::support::*;

pub const SOAK: Duration = Duration::from_secs(3);
/// From a confirming read to its verdict. No gatekeeper can know of a relapse in that time.
pub const IN_FLIGHT: Duration = Duration::from_millis(500);

/// The fewest serving when only the instance that is being replaced is ever missing.
pub const ALL_BUT_ONE: RangeInclusive<usize> = 2..=2;
pub const NONE: RangeInclusive<usize> = 0..=0;

/// Between these two times, exactly these entries were passing and reachable.
type Sample = (SystemTime, SystemTime, BTreeSet<String>);

pub struct Scene {
    pub case: Case,
    pub job: Job,
    samples: Arc<Mutex<Vec<Sample>>>,
}

/// A relay that answers with its fault while it is switched on.
pub struct Switch {
    pub address: String,
    is_on: Arc<AtomicBool>,
}

impl Scene {
    pub fn new() -> Self {
        Self::on(Case::alone(), |job| job)
    }

    /// Rolls version 1 out, and starts to watch. `job` is then version 2.
    pub fn on(case: Case, edit: impl Fn(Job) -> Job) -> Self {
        let job = |version| edit(case.job(version).update("MinHealthyTime", SOAK.as_nanos() as u64));
        case.submit(&job(1));
        case.becomes("successful");
        eventually("version 1", || Witness::reachable(&case.lab.catalog, &case.name) == 3);
        let samples = Arc::new(Mutex::new(Vec::new()));
        let (sink, catalog, path) = (
            Arc::downgrade(&samples),
            case.lab.catalog.clone(),
            format!("/v1/health/service/{}?passing&consistent", case.name),
        );
        let agent = case.lab.workers[0].agent.clone();
        thread::spawn(move || {
            while let Some(sink) = sink.upgrade() {
                let start = SystemTime::now();
                // The agent finds another server when the first is dead.
                if let Ok(entries) = catalog.list(&path).or_else(|_| agent.list(&path)) {
                    let reachable = entries.iter().filter(|entry| Witness::answers(entry));
                    let ids = reachable.map(|entry| entry["Service"]["ID"].to_string()).collect();
                    sink.lock().unwrap().push((start, SystemTime::now(), ids));
                }
                thread::sleep(Duration::from_millis(50));
            }
        });
        Self { job: job(2), case, samples }
    }

    pub fn run(&self) -> Sluicegate {
        self.case
            .run(&self.job)
            .args(&["--keep-gate"])
            .env("CONSUL_HTTP_ADDR", &self.case.lab.workers[0].agent.address)
    }

    /// For a relapse that the observer may miss: a brief one, or one that the catalog cannot take in.
    pub fn nothing_served_just_now(&self) {
        let now = SystemTime::now();
        let mut samples = self.samples.lock().unwrap();
        let (new, last) = (self.case.nth(1).id, samples.last().unwrap().2.clone());
        samples.push((now, now, last.into_iter().filter(|id| !id.contains(&new)).collect()));
    }

    /// The verdicts on this version that came less than a soak after it, or one approved before it, was seen to be bad.
    fn early_releases(&self, version: u64) -> usize {
        let allocations =
            self.case.lab.nomad.list(&format!("/v1/job/{}/allocations", self.case.name)).unwrap();
        let verdicts: Vec<(String, SystemTime)> = allocations
            .iter()
            .filter(|allocation| {
                allocation["JobVersion"] == version && allocation["DeploymentStatus"]["Healthy"] == true
            })
            .map(|allocation| {
                (
                    allocation["ID"].as_str().unwrap().into(),
                    time(&allocation["DeploymentStatus"]["Timestamp"]),
                )
            })
            .collect();
        let samples = self.samples.lock().unwrap();
        let is_early = |at: SystemTime| {
            let mut during =
                samples.iter().filter(|(start, end, _)| *start >= at - SOAK && *end <= at - IN_FLIGHT);
            during.any(|(.., good)| {
                verdicts
                    .iter()
                    .any(|(id, approved)| *approved <= at && !good.iter().any(|entry| entry.contains(id)))
            })
        };
        verdicts.iter().filter(|(_, at)| is_early(*at)).count()
    }

    /// Prints the row past the test harness, asserts its fewest serving, and returns its early releases.
    #[track_caller]
    pub fn row(&self, tool: &str, serving: RangeInclusive<usize>) -> usize {
        let (early, fewest) = (
            self.early_releases(1),
            self.samples.lock().unwrap().iter().map(|(.., good)| good.len()).min().unwrap(),
        );
        let (name, status) =
            (thread::current().name().unwrap().to_owned(), self.case.deployment()["Status"].clone());
        let line = format!(
            "ROW {name:58} {tool:11} early releases {early}, fewest serving {fewest} of 3, {}\n",
            status.as_str().unwrap()
        );
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        assert!(serving.contains(&fewest), "the fewest serving were {fewest}, not {serving:?}");
        early
    }

    #[track_caller]
    pub fn finishes(&self, run: &mut Running) {
        self.finishes_with(run, ALL_BUT_ONE);
    }

    #[track_caller]
    pub fn finishes_with(&self, run: &mut Running, serving: RangeInclusive<usize>) {
        run.exits(0);
        assert_eq!((self.row("sluicegate", serving), self.case.approved()), (0, 3));
    }
}

fn time(text: &Value) -> SystemTime {
    let time: jiff::Timestamp = text.as_str().unwrap().parse().unwrap();
    SystemTime::UNIX_EPOCH + Duration::from_nanos(time.as_nanosecond() as u64)
}

impl Switch {
    pub fn before(
        server: &str,
        fault: impl Fn(&Request, Option<Reply>) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        Self::scripted(server, move |request, reply, is_on| if is_on { fault(request, reply) } else { reply })
    }

    /// The script sees every reply, and is told whether the switch is on.
    pub fn scripted(
        server: &str,
        script: impl Fn(&Request, Option<Reply>, bool) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let (server, is_on) = (server.to_owned(), Arc::new(AtomicBool::new(false)));
        let switch = is_on.clone();
        let relay = Relay::start(move |request| {
            // Short waits, so that a fault soon reaches a query that is already blocking.
            let request =
                Request { target: request.target.replace("wait=10s", "wait=1s"), ..request.clone() };
            let reply = request.forward(&server);
            script(&request, reply, switch.load(SeqCst))
        });
        Self { address: relay.unwrap().address, is_on }
    }

    pub fn set(&self, is_on: bool) {
        self.is_on.store(is_on, SeqCst);
    }
}
