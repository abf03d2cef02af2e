//! A real kubelet, control plane and Consul. The supervisors of docs/deploy/kubernetes.yaml run in the cluster and gate
//! every workload, while a test's own commands only wait. The registrar is a stand-in for consul-k8s.
//!
//! A kubelet needs root and namespaces of its own, so these run only with `cargo test-nodes`.

#[path = "kubelet/cluster.rs"]
mod cluster;
#[path = "kubelet/registrar.rs"]
mod registrar;
#[allow(dead_code, unused_imports, reason = "these tests need only a part of it")]
#[path = "e2e/support/mod.rs"]
mod support;
#[path = "kubelet/workload.rs"]
mod workload;

use std::time::Duration;

use registrar::{Form, Pace};
use sluicegate_lab::{Node, Requests, install::did_not_run};
use support::*;
use workload::Workload;

/// The runner calls this first, while there is a network.
#[test]
fn the_programs_are_installed() {
    let Ok(programs) = Node::programs().inspect_err(did_not_run) else { return };
    assert!(programs.iter().all(|program| program.is_file()), "{programs:?}");
}

#[test]
#[ignore = "starts a kubelet: use `cargo test-nodes`"]
fn the_manifests_supervisors_get_ready_in_the_cluster() {
    let kube = &cluster::get().kube;
    let supervisors = cluster::pods(kube, "sluicegate").unwrap();
    assert_eq!(supervisors.len(), 2);
    for pod in supervisors {
        let (name, status) = (pod["metadata"]["name"].as_str().unwrap(), &pod["status"]);
        assert!(
            cluster::is(&pod, "Ready") && status["containerStatuses"][0]["restartCount"] == 0,
            "{status}"
        );
        let log = kube.kubectl(&["-n", "sluicegate", "logs", name]).unwrap();
        assert!(log.contains("connected to k8s"), "{log}");
        let rollouts = reqwest::blocking::Client::new()
            .get(format!("http://{}:4650/v1/rollouts", status["podIP"].as_str().unwrap()))
            .bearer_auth(TOKEN);
        assert_eq!(rollouts.send().unwrap().status(), 200, "{log}");
    }
}

#[test]
#[ignore = "starts a kubelet: use `cargo test-nodes`"]
fn no_request_is_lost_with_a_prompt_registrar() {
    let web = Workload::create(Form::Inject, 3, 5);
    let load = web.load();
    web.apply(2);
    web.wait().exits(0).said("version 2").said("is good");
    web.settles_at(2);
    assert_eq!(web.released(), 6);
    lost_none("a prompt registrar", &load.stop(), &["version 1", "version 2"]);
}

/// The old pod must outlast the write that takes it out of the catalog.
#[test]
#[ignore = "starts a kubelet: use `cargo test-nodes`"]
fn no_request_is_lost_with_a_registrar_that_writes_every_30_seconds() {
    let web = Workload::create(Form::Sync, 1, 35);
    let load = web.load();
    web.registrar.set(Pace::Every(Duration::from_secs(30)));
    web.apply(2);
    web.wait().exits(0).said("version 2").said("is good");
    web.settles_at(2);
    assert_eq!(web.released(), 2);
    lost_none("a registrar that writes every 30 s", &load.stop(), &["version 1", "version 2"]);
}

#[test]
#[ignore = "starts a kubelet: use `cargo test-nodes`"]
fn the_old_pods_serve_on_while_the_registrar_is_down() {
    let web = Workload::create(Form::Inject, 3, 5);
    let load = web.load();
    web.registrar.set(Pace::Down);
    web.apply(2);
    let mut wait = web.wait().start();
    wait.says("its readiness gate is not open");
    web.stays_held();
    assert!(wait.is_running());
    assert_eq!(web.released(), 3);
    lost_none("a registrar that is down", &load.stop(), &["version 1"]);
}

#[track_caller]
fn lost_none(case: &str, requests: &Requests, served: &[&str]) {
    println!("{case}: {requests}");
    assert!(requests.lost() == 0 && requests.sent > 200, "{requests:?}");
    assert_eq!(Vec::from_iter(&requests.bodies), served);
}
