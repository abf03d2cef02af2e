//! A Consul server, and workers that each run a Consul client agent and a Nomad client.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    Api, Process, Valve, config,
    install::Sources,
    ports::Ports,
    sandbox::Sandbox,
    until,
};

/// A running cluster. It ends when this value is dropped or this process ends, in whatever way.
pub struct Lab {
    // First, so that the processes have ended before their ports are given up.
    sandbox: Sandbox,
    ports: Ports,
    /// The Consul server.
    pub catalog: Api,
    pub nomad: Api,
    /// Sits between every worker's Consul agent and the server.
    pub valve: Valve,
    /// `node-a` comes first, and is the Nomad server too.
    pub workers: Vec<Worker>,
}

pub struct Worker {
    pub node_id: String,
    /// The Consul agent that this worker's services are registered with.
    pub agent: Api,
    pub consul: Process,
    pub nomad: Process,
    ports: Ports,
}

impl Lab {
    pub fn start() -> Result<Self> {
        let sources = Sources::default();
        let (consul, nomad) = (sources.consul()?, sources.nomad()?);
        let (sandbox, ports, first) = (Sandbox::new()?, Ports::claim()?, Ports::claim()?);
        sandbox.add_program("consul", &consul)?;
        sandbox.add_program("nomad", &nomad)?;
        let rpc = |host: &str| format!("{host}:{}", ports.consul_rpc()).parse();
        let mut lab = Self {
            valve: Valve::open(rpc(config::ADVERTISED)?, rpc("127.0.0.1")?)?,
            catalog: Api::new(ports.consul_http())?,
            nomad: Api::new(first.nomad_http())?,
            workers: Vec::new(),
            sandbox,
            ports,
        };
        lab.start_consul("server", &config::consul_server(lab.folder(), &lab.ports), &lab.catalog)?;
        lab.start_worker(first)?;
        Ok(lab)
    }

    /// Adds `node-b`, then `node-c`, and so on.
    pub fn add_worker(&mut self) -> Result<()> {
        self.start_worker(Ports::claim()?)
    }

    /// The variables that point `sluicegate`, `nomad` and `consul` at this cluster.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![("NOMAD_ADDR", self.nomad.address.clone()), ("CONSUL_HTTP_ADDR", self.catalog.address.clone())]
    }

    pub fn folder(&self) -> &Path {
        &self.sandbox.folder
    }

    /// Holds `nomad`, `consul` and `sample-service`.
    pub fn programs(&self) -> PathBuf {
        self.folder().join("bin")
    }

    fn start_consul(&self, name: &str, config: &Value, api: &Api) -> Result<Process> {
        let name = format!("consul-{name}");
        let file = self.sandbox.write(&format!("{name}.json"), &config.to_string())?;
        let process = self.sandbox.spawn(&name, &["consul", "agent", "-config-file", &file])?;
        let is_listed = |nodes: Vec<Value>| nodes.iter().any(|node| node["Node"] == config["node_name"]);
        until(&name, || Ok(is_listed(api.list("/v1/catalog/nodes")?).then_some(())))
            .with_context(|| self.sandbox.log_tail(&name))?;
        Ok(process)
    }

    fn start_worker(&mut self, ports: Ports) -> Result<()> {
        let node = format!("node-{}", char::from(b'a' + u8::try_from(self.workers.len())?));
        let agent = Api::new(ports.consul_http())?;
        let config = config::consul_client(&node, self.folder(), &ports, &self.ports);
        let consul = self.start_consul(&node, &config, &agent)?;

        let name = format!("nomad-{node}");
        let config = config::nomad(&node, self.folder(), &ports, self.workers.first().map(|w| &w.ports));
        let file = self.sandbox.write(&format!("{name}.json"), &config.to_string())?;
        let nomad = self.sandbox.spawn(&name, &["nomad", "agent", "-config", &file])?;
        let node_id = until(&name, || {
            let nodes = self.nomad.list("/v1/nodes")?;
            let ready = nodes.iter().find(|n| n["Name"] == *node && n["Status"] == "ready");
            Ok(ready.and_then(|n| n["ID"].as_str()).map(String::from))
        })
        .with_context(|| self.sandbox.log_tail(&name))?;
        self.workers.push(Worker { node_id, agent, consul, nomad, ports });
        Ok(())
    }
}
