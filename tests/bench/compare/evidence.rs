//! What Nomad, Consul and the instances themselves show of a scene. Each function waits until it is so.

use std::{thread::sleep, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;
use sluicegate_lab::{Api, until};

use crate::cell::Cell;

/// The status lines of the sample service.
pub const UNAVAILABLE: &str = "503 Sample";
pub const NOT_FOUND: &str = "404 Sample";

/// More slowly than `until` alone, since three labs share the cores.
fn wait(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    until(what, || {
        let found = is_so()?.then_some(());
        if found.is_none() {
            sleep(Duration::from_millis(150));
        }
        Ok(found)
    })
}

fn checks(entry: &Value) -> impl Iterator<Item = &Value> {
    entry["Checks"].as_array().into_iter().flatten()
}

fn fails_with(check: &Value, status: &str) -> bool {
    check["Status"] == "critical" && check["Output"].as_str().is_some_and(|output| output.contains(status))
}

fn answer(entry: &Value) -> Result<Value> {
    Api::new(entry["Service"]["Port"].as_u64().context("no port")?.try_into()?)?.get("/")
}

impl Cell {
    fn entries(&self) -> Result<Vec<Value>> {
        self.lab.catalog.list("/v1/health/service/web")
    }

    fn live_allocations(&self) -> Result<Vec<Value>> {
        let mut all = self.lab.nomad.list("/v1/job/web/allocations")?;
        all.retain(|it| it["ClientStatus"] == "running" || it["ClientStatus"] == "pending");
        Ok(all)
    }

    /// That of the latest version, which after a failure is the revert. Nomad stores a failure and its revert together.
    pub fn deployment_ends(&self) -> Result<()> {
        wait("the deployment to end", || {
            let deployment = self.lab.nomad.get("/v1/job/web/deployment")?;
            Ok((deployment["Status"] == "successful" || deployment["Status"] == "failed")
                && deployment["JobVersion"] == self.lab.nomad.get("/v1/job/web")?["Version"])
        })
    }

    pub fn drain_ends(&self) -> Result<()> {
        let path = format!("/v1/node/{}", self.lab.workers[0].node_id);
        wait("the drain to end", || Ok(self.lab.nomad.get(&path)?["LastDrain"]["Status"] == "complete"))
    }

    pub fn every_task_restarts(&self) -> Result<()> {
        let has_restarted = |task: &Value| task["Restarts"].as_u64() > Some(0) && task["State"] == "running";
        wait("every task to restart", || {
            let all = self.live_allocations()?;
            Ok(all.iter().filter(|it| has_restarted(&it["TaskStates"]["web"])).count() == self.file.count)
        })
    }

    /// The job's count of instances, and no other, run this version, pass in the catalog and answer through Traefik.
    pub fn serves(&self, version: u32) -> Result<()> {
        let (count, body) = (self.file.count, format!("version {version}\n"));
        let is_good = |entry: &Value| {
            checks(entry).all(|it| it["Status"] == "passing") && answer(entry).is_ok_and(|it| it == *body)
        };
        wait(&format!("version {version} alone to serve"), || {
            let entries = self.entries()?;
            Ok(self.live_allocations()?.len() == count
                && entries.len() == count
                && entries.iter().all(is_good))
        })?;
        self.proxy.load("web", count).map(drop)
    }

    /// At least that many instances fail their check with this status line.
    pub fn checks_fail(&self, instances: usize, status: &str) -> Result<()> {
        wait(&format!("{instances} checks to fail with {status}"), || {
            let entries = self.entries()?;
            Ok(entries.iter().filter(|it| checks(it).any(|it| fails_with(it, status))).count() >= instances)
        })
    }

    pub fn an_instance_passes_only_at_its_agent(&self) -> Result<()> {
        wait("an instance that passes at its agent and is not in the catalog", || {
            let (local, entries) = (self.lab.workers[0].agent.get("/v1/agent/checks")?, self.entries()?);
            let is_listed =
                |check: &Value| entries.iter().any(|it| it["Service"]["ID"] == check["ServiceID"]);
            let mut local = local.as_object().context("no checks")?.values();
            Ok(local.any(|it| it["ServiceName"] == "web" && it["Status"] == "passing" && !is_listed(it)))
        })
    }

    pub fn an_instance_passes_on_a_node_in_maintenance(&self) -> Result<()> {
        let is_so = |entry: &Value| {
            checks(entry).any(|it| it["CheckID"] == "_node_maintenance")
                && checks(entry).any(|it| it["ServiceName"] == "web" && it["Status"] == "passing")
        };
        wait("an instance on the node in maintenance", || Ok(self.entries()?.iter().any(is_so)))
    }

    pub fn the_first_node_is_empty(&self) -> Result<()> {
        let first = &self.lab.workers[0].node_id;
        wait("the node to be empty", || Ok(self.live_allocations()?.iter().all(|it| it["NodeID"] != *first)))
    }

    /// The agent answers a change of maintenance whether or not it has told the catalog.
    pub fn the_catalog_shows_maintenance(&self, is_on: bool) -> Result<()> {
        wait("the catalog to know of the maintenance", || {
            self.lab.workers[1].sync()?;
            let critical = self.lab.catalog.list("/v1/health/state/critical")?;
            Ok(critical.iter().any(|it| it["CheckID"] == "_node_maintenance") == is_on)
        })
    }
}
