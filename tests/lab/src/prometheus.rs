//! A real Prometheus that finds its targets in the catalog, and traffic for it to count.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::TcpListener,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Api, Lab, Process, api::client, install::Sources, ports::Ports, until};

/// A running Prometheus. It scrapes each instance every second, under two job names.
pub struct Prometheus {
    pub api: Api,
    /// The command that starts it, with the program's name first.
    command: Vec<String>,
    process: Process,
    _ports: Ports,
}

/// Sends `/work` to every passing instance of a service, about 40 times a second, until it is dropped.
pub struct Traffic {
    _alive: Arc<()>,
}

impl Lab {
    pub fn start_prometheus(&self, services: &[&str]) -> Result<Prometheus> {
        let ports = Ports::claim()?;
        let (name, address) =
            (format!("prometheus-{}", ports.proxy()), format!("127.0.0.1:{}", ports.proxy()));
        self.sandbox.add_program(&name, &Sources::default().prometheus()?)?;
        let catalog = json!([{"server": self.catalog.address.replace("http://", ""), "services": services, "refresh_interval": "1s"}]);
        let jobs = ["first", "second"].map(|job| json!({"job_name": job, "consul_sd_configs": catalog}));
        // JSON is YAML too.
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
        let file = self.sandbox.write(&format!("{name}.yaml"), &config.to_string())?;
        let data = format!("{file}.{}", services.join("."));
        let command =
            [&name, "--config.file", &file, "--web.listen-address", &address, "--storage.tsdb.path", &data];
        let (process, command) = (self.sandbox.spawn(&name, &command)?, command.map(String::from).into());
        let prometheus = Prometheus { api: Api::new(ports.proxy())?, command, process, _ports: ports };
        until("Prometheus", || prometheus.query("up").map(Some))
            .with_context(|| self.sandbox.log_tail(&name))?;
        Ok(prometheus)
    }

    pub fn send_traffic(&self, service: &str) -> Result<Traffic> {
        let (alive, catalog, http) =
            (Arc::new(()), self.catalog.clone(), client().timeout(Duration::from_secs(1)).build()?);
        let (weak, path) = (Arc::downgrade(&alive), format!("/v1/health/service/{service}?passing"));
        thread::spawn(move || {
            while weak.strong_count() > 0 {
                for entry in catalog.list(&path).unwrap_or_default() {
                    let url = format!("http://127.0.0.1:{}/work", entry["Service"]["Port"]);
                    (0..10).for_each(|_| drop(http.get(&url).send()));
                }
                thread::sleep(Duration::from_millis(200));
            }
        });
        Ok(Traffic { _alive: alive })
    }

    /// Exports metrics as `service`, for instances that cannot serve requests themselves. `serving` gives the name of
    /// each instance and a number of failures. At each scrape the instance has had 50 more requests, of which that
    /// number have failed. Its name is in the label `who`.
    pub fn export(
        &self,
        service: &str,
        serving: impl Fn() -> Vec<(String, u64)> + Send + 'static,
    ) -> Result<()> {
        let mut counts: BTreeMap<(String, u16), u64> = BTreeMap::new();
        self.serve_metrics(service, move || {
            for (who, failed) in serving() {
                *counts.entry((who.clone(), 200)).or_default() += 50 - failed;
                *counts.entry((who, 500)).or_default() += failed;
            }
            let lines = counts.iter().map(|((who, code), count)| {
                format!("requests_total{{who=\"{who}\",code=\"{code}\"}} {count}\n")
            });
            lines.collect()
        })
    }

    /// Registers an exporter as `service`, which answers each scrape with what `page` returns.
    pub fn serve_metrics(
        &self,
        service: &str,
        mut page: impl FnMut() -> String + Send + 'static,
    ) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let entry = json!({"Service": service, "Port": listener.local_addr()?.port()});
        self.catalog.put(
            "/v1/catalog/register",
            json!({"Node": service, "Address": "127.0.0.1", "Service": entry}),
        )?;
        thread::spawn(move || {
            for mut scraper in listener.incoming().flatten() {
                let body = page();
                let head = format!(
                    "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}",
                    body.len()
                );
                let _ = scraper.read(&mut [0; 4096]).and_then(|_| write!(scraper, "{head}\r\n\r\n{body}"));
            }
        });
        Ok(())
    }
}

impl Prometheus {
    fn query(&self, query: &str) -> Result<Vec<Value>> {
        let reply = self.api.get(&format!("/api/v1/query?query={query}"))?;
        Ok(reply["data"]["result"].as_array().cloned().unwrap_or_default())
    }

    /// Waits until that many instances have a record of 100 requests each.
    pub fn has_seen(&self, instances: usize) -> Result<()> {
        let gained =
            "max_over_time(requests_total{job=\"first\"}[5m]) - min_over_time(requests_total[5m]) > 100";
        until("a record", || Ok((self.query(gained)?.len() >= instances).then_some(())))
    }

    /// Waits until this query returns any series.
    pub fn has_series(&self, query: &str) -> Result<()> {
        until(query, || Ok((!self.query(query)?.is_empty()).then_some(())))
    }

    pub fn kill(&self) -> Result<()> {
        self.process.kill()
    }

    /// Starts Prometheus again, with the data that it had.
    pub fn revive(&mut self, lab: &Lab) -> Result<()> {
        self.process =
            lab.sandbox.spawn(&self.command[0], &Vec::from_iter(self.command.iter().map(String::as_str)))?;
        Ok(())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}
