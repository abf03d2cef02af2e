//! A real Traefik that follows the catalog, and a client behind it that counts the requests that it loses.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result};
use reqwest::blocking::Client;
use serde_json::json;

use crate::{Lab, Process, api::client, install::Sources, ports::Ports, until};

/// Each stream has one request in flight at a time: its path, and the pause after it.
const STREAMS: [(&str, Duration); 3] =
    [("/", Duration::from_millis(25)), ("/slow/700", Duration::ZERO), ("/slow/300", Duration::ZERO)];

/// It routes the host `NAME` to the passing instances of the service `NAME`, and retries nothing.
pub struct Traefik {
    address: String,
    process: Process,
    _ports: Ports,
}

pub struct Load {
    is_over: Arc<AtomicBool>,
    streams: Vec<JoinHandle<Requests>>,
}

#[derive(Debug, Default)]
pub struct Requests {
    pub sent: usize,
    /// By status or error.
    pub failures: BTreeMap<String, usize>,
}

impl Lab {
    /// `refresh` is how often it reads the catalog and applies what it has read. `None` leaves Traefik's defaults.
    pub fn start_traefik(&self, refresh: Option<Duration>) -> Result<Traefik> {
        let ports = Ports::claim()?;
        let (name, address) = (format!("traefik-{}", ports.proxy()), format!("127.0.0.1:{}", ports.proxy()));
        self.sandbox.add_program(&name, &Sources::default().traefik()?)?;
        let catalog = json!({"endpoint": {"address": self.catalog.address.replace("http://", "")}});
        let mut config = json!({
            "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
            "entryPoints": {"web": {"address": address}},
            "providers": {"consulCatalog": catalog},
        });
        if let Some(time) = refresh.map(|time| json!(format!("{}ms", time.as_millis()))) {
            config["providers"]["consulCatalog"]["refreshInterval"] = time.clone();
            config["providers"]["providersThrottleDuration"] = time;
        }
        // JSON is YAML too.
        let file = self.sandbox.write(&format!("{name}.yaml"), &config.to_string())?;
        let process = self.sandbox.spawn(&name, &[&name, "--configFile", &file])?;
        until(&name, || Ok(Some(std::net::TcpStream::connect(&address)?)))
            .with_context(|| self.sandbox.log_tail(&name))?;
        Ok(Traefik { address, process, _ports: ports })
    }
}

impl Traefik {
    /// Starts a steady load on a service, once that many of its instances, and no other, answer through the proxy.
    pub fn load(&self, service: &str, instances: usize) -> Result<Load> {
        let http = client().timeout(Duration::from_secs(10)).build()?;
        until("the proxy to find every instance", || {
            let answers = (0..2 * instances).map(|_| get(&http, &self.address, service, "/"));
            let found: Result<std::collections::BTreeSet<String>, String> = answers.collect();
            Ok(found.is_ok_and(|found| found.len() == instances).then_some(()))
        })?;
        let is_over = Arc::new(AtomicBool::new(false));
        let stream = |(path, pause): (&'static str, Duration)| {
            let (http, is_over) = (http.clone(), is_over.clone());
            let (address, service) = (self.address.clone(), service.to_owned());
            thread::spawn(move || {
                let mut requests = Requests::default();
                while !is_over.load(Ordering::Relaxed) {
                    requests.sent += 1;
                    let failure = get(&http, &address, &service, path).err();
                    // A request that fails at once must not count for more than one that is served.
                    let served_in = path.strip_prefix("/slow/").and_then(|time| time.parse().ok());
                    let spared = served_in.filter(|_| failure.is_some()).map(Duration::from_millis);
                    failure.into_iter().for_each(|why| *requests.failures.entry(why).or_default() += 1);
                    thread::sleep(spared.unwrap_or(pause));
                }
                requests
            })
        };
        Ok(Load { streams: STREAMS.map(stream).into(), is_over })
    }
}

impl Drop for Traefik {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}

/// Returns the allocation that has answered.
fn get(http: &Client, proxy: &str, service: &str, path: &str) -> Result<String, String> {
    let reply = http.get(format!("http://{proxy}{path}")).header("Host", service).send();
    let reply = reply.map_err(|_| "no reply")?;
    let (status, id) = (reply.status(), reply.headers().get("Allocation").cloned());
    reply.text().map_err(|_| "a reply that was cut short")?;
    let id = id.filter(|_| status.is_success()).ok_or_else(|| status.to_string())?;
    Ok(String::from_utf8_lossy(id.as_bytes()).into())
}

impl Load {
    pub fn stop(mut self) -> Requests {
        self.is_over.store(true, Ordering::Relaxed);
        let mut all = Requests::default();
        for requests in self.streams.drain(..).map(|stream| stream.join().unwrap()) {
            all.sent += requests.sent;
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
