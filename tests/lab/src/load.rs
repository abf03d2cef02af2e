//! A steady load on a service, with slow requests in flight and no retries, that counts what it loses.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use reqwest::blocking::Client;

use crate::{Api, api::client, until};

/// The streams of requests, each as its path and the milliseconds between two requests. A stream has one request in
/// flight at a time.
const STREAMS: [(&str, u64); 3] = [("/", 25), ("/slow/300", 300), ("/slow/700", 700)];

pub struct Load {
    is_over: Arc<AtomicBool>,
    streams: Vec<JoinHandle<Requests>>,
}

#[derive(Debug, Default)]
pub struct Requests {
    pub sent: usize,
    /// The different bodies of the good replies.
    pub bodies: BTreeSet<String>,
    /// How many requests have failed, by the second of the load and by status or error.
    pub failures: BTreeMap<(u64, String), usize>,
}

impl Load {
    /// Starts the load once that many instances, and no other, answer. `route` gives the address for each request.
    pub(crate) fn start(
        service: &str,
        instances: usize,
        route: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (http, service) = (client().timeout(Duration::from_secs(10)).build()?, service.to_owned());
        let send = Arc::new(move |path: &str| get(&http, &route().ok_or("no instance")?, &service, path));
        until("every instance to answer", || {
            let found: Result<BTreeSet<String>, String> =
                (0..2 * instances).map(|_| Ok(send("/")?.0)).collect();
            Ok(found.is_ok_and(|found| found.len() == instances).then_some(()))
        })?;
        let (is_over, first) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let stream = |(path, period): (&'static str, u64)| {
            let (send, is_over) = (send.clone(), is_over.clone());
            thread::spawn(move || {
                let mut requests = Requests::default();
                while !is_over.load(Ordering::Relaxed) {
                    let start = Instant::now();
                    requests.sent += 1;
                    match send(path) {
                        Ok((_, body)) => drop(requests.bodies.insert(body)),
                        Err(why) => {
                            *requests.failures.entry((first.elapsed().as_secs(), why)).or_default() += 1
                        }
                    }
                    thread::sleep(Duration::from_millis(period).saturating_sub(start.elapsed()));
                }
                requests
            })
        };
        Ok(Self { streams: STREAMS.map(stream).into(), is_over })
    }

    /// Starts a load without a proxy: each request goes to the next of the entries that pass in the catalog.
    pub fn from_catalog(catalog: &Api, service: &str, instances: usize) -> Result<Self> {
        let (catalog, path, turn) =
            (catalog.clone(), format!("/v1/health/service/{service}?passing"), AtomicUsize::new(0));
        Self::start(service, instances, move || {
            let entries = catalog.list(&path).ok()?;
            let entry = &entries[turn.fetch_add(1, Ordering::Relaxed).checked_rem(entries.len())?];
            let address = entry["Service"]["Address"].as_str().filter(|address| !address.is_empty());
            Some(format!("{}:{}", address.unwrap_or("127.0.0.1"), entry["Service"]["Port"]))
        })
    }

    pub fn stop(mut self) -> Requests {
        self.is_over.store(true, Ordering::Relaxed);
        let mut all = Requests::default();
        for requests in self.streams.drain(..).map(|stream| stream.join().unwrap()) {
            all.sent += requests.sent;
            all.bodies.extend(requests.bodies);
            requests
                .failures
                .into_iter()
                .for_each(|(why, times)| *all.failures.entry(why).or_default() += times);
        }
        all
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

impl Requests {
    pub fn lost(&self) -> usize {
        self.failures.values().sum()
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lost {} of {} requests", self.lost(), self.sent)
    }
}

/// Returns the instance that has answered, and the body.
fn get(http: &Client, address: &str, service: &str, path: &str) -> Result<(String, String), String> {
    let reply = http.get(format!("http://{address}{path}")).header("Host", service).send();
    let reply = reply.map_err(|_| "no reply")?;
    let (status, id) = (reply.status(), reply.headers().get("Allocation").cloned());
    let body = reply.text().map_err(|_| "a reply that was cut short")?;
    let id = id.filter(|_| status.is_success()).ok_or_else(|| status.to_string())?;
    Ok((String::from_utf8_lossy(id.as_bytes()).into(), body.trim().into()))
}
