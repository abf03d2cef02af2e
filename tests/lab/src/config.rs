//! Agent configurations. Every agent listens on loopback only and contacts nothing else.

use std::path::Path;

use serde_json::{Value, json};

use crate::ports::Ports;

/// The Consul server listens for RPC on 127.0.0.1 but advertises this address, where the valve sits.
/// Gossip bypasses the valve, so a cut agent's node stays alive.
pub(crate) const ADVERTISED: &str = "127.0.0.2";

fn consul(name: &str, folder: &Path, ports: &Ports) -> Value {
    json!({
        "node_name": name, "data_dir": folder.join(format!("consul-{name}")),
        "bind_addr": "127.0.0.1", "client_addr": "127.0.0.1", "disable_update_check": true,
        "ports": {
            "http": ports.consul_http(), "server": ports.consul_rpc(), "serf_lan": ports.consul_gossip(),
            "dns": -1, "serf_wan": -1,
        },
        "performance": {"raft_multiplier": 1},
        // By default, output that changes without the status reaches the catalog minutes later.
        "check_update_interval": "0s",
    })
}

pub(crate) fn consul_server(folder: &Path, ports: &Ports) -> Value {
    let mut config = consul("server", folder, ports);
    config["server"] = json!(true);
    config["bootstrap_expect"] = json!(1);
    config["serf_lan"] = json!(ADVERTISED);
    config["advertise_addr"] = json!(ADVERTISED);
    config["serf_wan"] = json!(ADVERTISED);
    config["advertise_addr_wan"] = json!(ADVERTISED);
    config["ports"]["serf_wan"] = json!(ports.consul_wan());
    config["addresses"] = json!({"http": format!("127.0.0.1 unix://{}/consul.sock", folder.display())});
    config
}

/// The only agent of a second datacenter, federated with the first.
pub(crate) fn consul_remote(name: &str, folder: &Path, ports: &Ports, server: &Ports) -> Value {
    let mut config = consul(name, folder, ports);
    config["datacenter"] = json!("dc2");
    config["server"] = json!(true);
    config["bootstrap_expect"] = json!(1);
    config["ports"]["serf_wan"] = json!(ports.consul_wan());
    config["retry_join_wan"] = json!([format!("{ADVERTISED}:{}", server.consul_wan())]);
    config
}

pub(crate) fn consul_client(name: &str, folder: &Path, ports: &Ports, server: &Ports) -> Value {
    let mut config = consul(name, folder, ports);
    config["retry_join"] = json!([format!("{ADVERTISED}:{}", server.consul_gossip())]);
    config
}

/// A Nomad client beside the Consul agent on `ports`. Without a `server` it is the server too.
pub(crate) fn nomad(name: &str, folder: &Path, ports: &Ports, server: Option<&Ports>) -> Value {
    json!({
        "name": name, "data_dir": folder.join(format!("nomad-{name}")),
        "bind_addr": "127.0.0.1", "disable_update_check": true,
        "advertise": {"http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1"},
        "ports": {"http": ports.nomad_http(), "rpc": ports.nomad_rpc(), "serf": ports.nomad_gossip()},
        "server": {"enabled": server.is_none(), "bootstrap_expect": 1, "raft_multiplier": 1},
        "client": {
            "enabled": true, "servers": [format!("127.0.0.1:{}", server.unwrap_or(ports).nomad_rpc())],
            "network_interface": "lo", "cpu_total_compute": 100_000, "memory_total_mb": 65_536,
            "min_dynamic_port": ports.for_tasks().start, "max_dynamic_port": ports.for_tasks().end - 1,
            "meta": {"rack": "r1"}, "node_class": if server.is_none() { "server" } else { "worker" },
            // A full disk would make Nomad collect a failed allocation before its logs are read.
            "gc_max_allocs": 1000, "gc_disk_usage_threshold": 100, "gc_inode_usage_threshold": 100,
            "options": {
                // Without this Nomad contacts cloud metadata addresses.
                "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean",
                "driver.allowlist": "raw_exec",
            },
        },
        "plugin": {"raw_exec": {"config": {"enabled": true}}},
        "consul": {
            "address": format!("127.0.0.1:{}", ports.consul_http()),
            "auto_advertise": false, "server_auto_join": false, "client_auto_join": false,
        },
    })
}

/// Turns on the docker driver. Nomad must not clean up containers or images that are someone else's.
pub(crate) fn add_docker(config: &mut Value, socket: &str) {
    let gc = json!({"image": false, "dangling_containers": {"enabled": false}});
    config["client"]["options"]["driver.allowlist"] = json!("raw_exec,docker");
    config["plugin"] =
        json!([config["plugin"], {"docker": {"config": {"endpoint": format!("unix://{socket}"), "gc": gc}}}]);
}
