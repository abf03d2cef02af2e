//! A Consul server, and workers that each run a Consul client agent and a Nomad client.

use std::{
    collections::BTreeSet,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    Api, Process, Security, Valve, Vault, config, install::Sources, ports::Ports, sandbox::Sandbox, until,
};

/// A running cluster. It ends when this value is dropped or this process ends, in whatever way.
pub struct Lab {
    // This field is dropped first, so that the processes have ended before their ports are given up.
    pub(crate) sandbox: Sandbox,
    ports: Ports,
    /// The Consul server.
    pub catalog: Api,
    pub nomad: Api,
    /// The process behind `catalog`.
    pub server: Option<Process>,
    /// Sits between every worker's Consul agent and the server.
    pub valve: Valve,
    /// `node-a` comes first, and is the Nomad server too.
    pub workers: Vec<Worker>,
    pub security: Option<Security>,
    pub vault: Option<Vault>,
    /// The jobs that are yet to be purged.
    pub(crate) discarded: Mutex<BTreeSet<String>>,
    docker: Option<String>,
    region: &'static str,
    is_shared: bool,
    more_ports: Vec<Ports>,
}

pub struct Worker {
    pub node_id: String,
    /// The Consul agent that this worker's services are registered with.
    pub agent: Api,
    pub consul: Process,
    pub nomad: Process,
    ports: Ports,
}

impl Worker {
    /// Has the agent bring the catalog up to date now, as it does on any change. After the valve has been cut, the
    /// agent would otherwise take minutes.
    pub fn sync(&self) -> Result<()> {
        self.agent.put("/v1/agent/service/register", json!({"Name": "lab-sync"}))?;
        self.agent.put("/v1/agent/service/deregister/lab-sync", json!({})).map(drop)
    }
}

impl Lab {
    pub fn start() -> Result<Self> {
        Self::launch(Sandbox::new(None)?, false)?.with_first_worker()
    }

    /// Starts a lab for many tests at once, with a wide block of ports. A replacement can get the port of the instance
    /// that it stops, and until that has ended Nomad places nothing on the node. Many ports make that rare.
    pub fn start_shared() -> Result<Self> {
        let lab = Self { is_shared: true, ..Self::launch(Sandbox::new(None)?, false)? };
        lab.with_first_worker_on(Ports::claim_wide()?)
    }

    /// A second lab with a Consul of its own, whose Nomad is another region of this one's.
    pub fn start_region(&self, region: &'static str) -> Result<Self> {
        let other = Self { region, ..Self::launch(Sandbox::new(None)?, false)? }.with_first_worker()?;
        let join = format!("/v1/agent/join?address=127.0.0.1:{}", other.workers[0].ports.nomad_gossip());
        self.nomad.put(&join, json!({}))?;
        until(region, || self.nomad.get(&format!("/v1/nodes?region={region}")).map(Some))?;
        Ok(other)
    }

    /// A Consul server alone. Nothing answers at `nomad`.
    pub fn without_nomad() -> Result<Self> {
        Self::launch(Sandbox::new(None)?, false)
    }

    /// Starts a lab that also has the docker driver. Under root, the lab's user gets the group that may use this
    /// socket.
    pub fn with_docker(socket: &str) -> Result<Self> {
        let mut lab = Self::launch(Sandbox::new(Some(std::fs::metadata(socket)?.gid()))?, false)?;
        lab.docker = Some(socket.into());
        lab.with_first_worker()
    }

    /// Starts a lab with a Vault. It needs Nomad 1.7 or later.
    pub fn with_vault() -> Result<Self> {
        let mut lab = Self::launch(Sandbox::new(None)?, false)?;
        lab.vault = Some(Vault::start(&lab.sandbox)?);
        let lab = lab.with_first_worker()?;
        lab.vault.iter().try_for_each(|vault| vault.trust(&lab.nomad))?;
        Ok(lab)
    }

    /// Starts a lab with ACLs that deny by default, and mutual TLS.
    pub fn start_secured() -> Result<Self> {
        Self::launch(Sandbox::new(None)?, true)?.with_first_worker()
    }

    /// Like `start_secured`, and a Nomad up to 1.9 also wants a Consul token with each job.
    pub fn start_checking_submitters() -> Result<Self> {
        let mut lab = Self::launch(Sandbox::new(None)?, true)?;
        lab.security.iter_mut().for_each(|security| security.checks_submitters = true);
        lab.with_first_worker()
    }

    /// Starts a lab with ACLs, whose services log in by their workload identities. It needs Consul 1.8 and Nomad 1.7.
    pub fn with_workload_identities() -> Result<Self> {
        let mut lab = Self::launch(Sandbox::new(None)?, true)?;
        lab.security.iter_mut().for_each(|security| security.has_identities = true);
        let lab = lab.with_first_worker()?;
        lab.security.iter().try_for_each(|security| security.trust_identities(&lab.catalog, &lab.nomad))?;
        Ok(lab)
    }

    /// Starts a lab whose Consul server has these settings beside the usual ones.
    pub fn with_consul_settings(settings: &[(&str, &str)]) -> Result<Self> {
        Self::launch_with(Sandbox::new(None)?, false, settings)?.with_first_worker()
    }

    fn launch(sandbox: Sandbox, is_secured: bool) -> Result<Self> {
        Self::launch_with(sandbox, is_secured, &[])
    }

    fn launch_with(sandbox: Sandbox, is_secured: bool, settings: &[(&str, &str)]) -> Result<Self> {
        let ports = Ports::claim()?;
        sandbox.add_program("consul", &Sources::default().consul()?)?;
        let rpc = |host: &str| format!("{host}:{}", ports.consul_rpc()).parse();
        let security = is_secured.then(|| Security::issue(&sandbox)).transpose()?;
        let mut lab = Self {
            valve: Valve::open(rpc(config::ADVERTISED)?, rpc("127.0.0.1")?)?,
            catalog: api(ports.consul_http(), security.as_ref(), false)?,
            nomad: Api::new(1)?,
            discarded: Mutex::default(),
            docker: None,
            vault: None,
            region: "global",
            is_shared: false,
            more_ports: Vec::new(),
            security,
            workers: Vec::new(),
            server: None,
            sandbox,
            ports,
        };
        let mut config = config::consul_server(lab.folder(), &lab.ports);
        settings.iter().for_each(|(name, value)| config[name] = json!(value));
        lab.server = Some(lab.start_consul("server", config, &lab.ports)?.0);
        Ok(lab)
    }

    fn with_first_worker(self) -> Result<Self> {
        self.with_first_worker_on(Ports::claim()?)
    }

    fn with_first_worker_on(mut self, ports: Ports) -> Result<Self> {
        self.sandbox.add_program("nomad", &Sources::default().nomad()?)?;
        self.nomad = api(ports.nomad_http(), self.security.as_ref(), true)?;
        self.start_worker(ports, config::consul_client)?;
        Ok(self)
    }

    /// Adds two Consul servers, `server-b` and `server-c`, and returns once they vote.
    pub fn add_servers(&mut self) -> Result<Vec<Process>> {
        let mut servers = Vec::new();
        for name in ["server-b", "server-c"] {
            let ports = Ports::claim()?;
            let mut config = config::consul_client(name, self.folder(), &ports, &self.ports);
            config["server"] = json!(true);
            servers.push(self.start_consul(name, config, &ports)?.0);
            self.more_ports.push(ports);
        }
        until("three voters", || {
            let raft = self.catalog.get("/v1/operator/raft/configuration")?;
            let voters =
                raft["Servers"].as_array().into_iter().flatten().filter(|server| server["Voter"] == true);
            Ok((voters.count() == 3).then_some(()))
        })?;
        Ok(servers)
    }

    /// Adds `node-b`, then `node-c`, and so on.
    pub fn add_worker(&mut self) -> Result<()> {
        self.start_worker(Ports::claim()?, config::consul_client)
    }

    /// Adds a worker whose services go to the Consul datacenter `dc2`.
    pub fn add_remote_worker(&mut self) -> Result<()> {
        self.start_worker(Ports::claim()?, config::consul_remote)?;
        until("dc2", || self.catalog.get("/v1/catalog/nodes?dc=dc2").map(|_| Some(())))
    }

    /// The variables that point `sluicegate`, `nomad` and `consul` at this cluster, without tokens.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let nomad = ("NOMAD_ADDR", self.nomad.address.clone());
        let Some(Security { ca, cert, key, .. }) = &self.security else {
            return vec![nomad, ("CONSUL_HTTP_ADDR", self.catalog.address.clone())];
        };
        let mut variables =
            vec![nomad, ("CONSUL_HTTP_ADDR", format!("https://localhost:{}", self.ports.consul_https()))];
        for (names, file) in [
            (["NOMAD_CACERT", "CONSUL_CACERT"], ca),
            (["NOMAD_CLIENT_CERT", "CONSUL_CLIENT_CERT"], cert),
            (["NOMAD_CLIENT_KEY", "CONSUL_CLIENT_KEY"], key),
        ] {
            variables.extend(names.map(|name| (name, file.clone())));
        }
        variables
    }

    /// Starts an agent that is already configured, as after a kill. `name` is, for example, `consul-server`,
    /// `consul-node-a` or `nomad-node-a`.
    pub fn start_agent(&self, name: &str) -> Result<Process> {
        let file = self.folder().join(format!("{name}.json")).display().to_string();
        let (program, flag) =
            if name.starts_with("consul") { ("consul", "-config-file") } else { ("nomad", "-config") };
        self.sandbox.spawn(name, &[program, "agent", flag, &file])
    }

    /// What the agents' logs say of any crashes.
    pub fn crashes(&self) -> Vec<String> {
        let logs = std::fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let crash = |log: String| {
            let start = log.find("\npanic: ").or_else(|| log.find("\nfatal error: "))?;
            Some(log[start..].lines().take(30).collect::<Vec<&str>>().join("\n"))
        };
        logs.filter(|file| file.path().extension().is_some_and(|extension| extension == "log"))
            .filter_map(|file| crash(std::fs::read_to_string(file.path()).ok()?))
            .collect()
    }

    pub fn folder(&self) -> &Path {
        &self.sandbox.folder
    }

    /// The folder that holds `nomad`, `consul` and `sample-service`.
    pub fn programs(&self) -> PathBuf {
        self.folder().join("bin")
    }

    /// Ends an agent whose start went wrong, and starts it with an empty log.
    fn start_afresh(&self, name: &str, process: &Process) -> Result<Process> {
        process.kill()?;
        std::fs::remove_file(self.folder().join(format!("{name}.log")))?;
        self.start_agent(name)
    }

    fn start_consul(&self, name: &str, mut config: Value, ports: &Ports) -> Result<(Process, Api)> {
        self.security.iter().for_each(|security| security.secure_consul(&mut config, ports));
        let api = api(ports.consul_http(), self.security.as_ref(), false)?;
        let name = format!("consul-{name}");
        self.sandbox.write(&format!("{name}.json"), &config.to_string())?;
        let mut process = self.start_agent(&name)?;
        let is_listed = |nodes: Vec<Value>| nodes.iter().any(|node| node["Node"] == config["node_name"]);
        until(&name, || {
            // A Consul 1.7.3 client starts its ACL monitor before the list of servers that the monitor reads,
            // and panics when the monitor wins that race.
            if self.sandbox.log_tail(&name).contains("(*Client).monitorACLMode") {
                process = self.start_afresh(&name, &process)?;
            }
            Ok(is_listed(api.list("/v1/catalog/nodes")?).then_some(()))
        })
        .with_context(|| self.sandbox.log_tail(&name))?;
        Ok((process, api))
    }

    fn start_worker(&mut self, ports: Ports, consul: fn(&str, &Path, &Ports, &Ports) -> Value) -> Result<()> {
        let node = format!("node-{}", char::from(b'a' + u8::try_from(self.workers.len())?));
        let (consul, agent) =
            self.start_consul(&node, consul(&node, self.folder(), &ports, &self.ports), &ports)?;

        let name = format!("nomad-{node}");
        let mut config = config::nomad(&node, self.folder(), &ports, self.workers.first().map(|w| &w.ports));
        config["region"] = json!(self.region);
        if self.is_shared {
            // The commands of every test come from one address, so the limit for one client is raised.
            config["limits"] = json!({"http_max_conns_per_client": 1000});
        }
        self.docker.iter().for_each(|socket| config::add_docker(&mut config, socket));
        self.vault.iter().for_each(|vault| config["vault"] = vault.nomad_settings());
        self.security.iter().for_each(|security| security.secure_nomad(&mut config));
        self.sandbox.write(&format!("{name}.json"), &config.to_string())?;
        let mut nomad = self.start_agent(&name)?;
        if self.security.is_some() && self.workers.is_empty() {
            let secret = json!({"BootstrapSecret": Security::MANAGEMENT_TOKEN});
            until("Nomad's ACLs", || self.nomad.put("/v1/acl/bootstrap", secret.clone()).map(Some))
                .with_context(|| self.sandbox.log_tail(&name))?;
        }
        let node_id = until(&name, || {
            let nodes = self.nomad.list("/v1/nodes")?;
            // A Nomad 1.11.3 client that registers before its server has a key is refused, and waits 15 to 30 s.
            if nodes.is_empty()
                && self.sandbox.log_tail(&name).contains("client: error registering")
                && !self.nomad.list("/v1/operator/keyring/keys")?.is_empty()
            {
                nomad = self.start_afresh(&name, &nomad)?;
            }
            let ready = nodes.iter().find(|n| n["Name"] == *node && n["Status"] == "ready");
            Ok(ready.and_then(|n| n["ID"].as_str()).map(String::from))
        })
        .with_context(|| self.sandbox.log_tail(&name))?;
        self.workers.push(Worker { node_id, agent, consul, nomad, ports });
        Ok(())
    }
}

fn api(port: u16, security: Option<&Security>, tls: bool) -> Result<Api> {
    security.map_or_else(|| Api::new(port), |security| Api::secured(port, security, tls))
}
