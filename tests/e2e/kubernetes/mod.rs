//! A real control plane and a real Consul. Only the kubelet and consul-k8s are stand-ins, and sluicegate has
//! the role that docs/deploy/kubernetes.yaml gives it.

mod analysis;
mod failures;
mod maintenance;
mod matching;
mod rollouts;
mod stand_ins;
mod supervisor;

use std::{
    ops::Deref,
    sync::LazyLock,
    time::{Duration, Instant},
};

use sluicegate_lab::{
    Kube,
    install::{Sources, did_not_run},
};

use self::stand_ins::{Registrar, StandIns};
use crate::support::*;

const GATE: &str = "sluicegate/in-catalog";

/// With the supervisors' token.
static CLUSTER: LazyLock<(Kube, String)> = LazyLock::new(|| {
    let kube = Kube::start().unwrap();
    kube.kubectl(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/docs/deploy/kubernetes.yaml")])
        .unwrap();
    let token =
        kube.kubectl(&["-n", "sluicegate", "create", "token", "sluicegate", "--duration=24h"]).unwrap();
    (kube, token.trim().into())
});

/// One test's workload, in a namespace of its own. Both are named after the test, and so is its service.
struct Workload {
    case: Case,
    kube: &'static Kube,
    kind: &'static str,
    stand_ins: StandIns,
}

impl Workload {
    fn new(kind: &'static str) -> Option<Self> {
        Kube::programs().inspect_err(did_not_run).ok()?;
        let (kube, token) = &*CLUSTER;
        let case = Case::on(kube.lab.clone());
        case.write("kubeconfig", kube.kubeconfig(token));
        kube.api.post("/api/v1/namespaces", json!({"metadata": {"name": case.name}})).unwrap();
        Some(Self { stand_ins: StandIns::start(kube, &case.name), case, kube, kind })
    }

    /// Three pods, replaced one at a time after a 1 s soak. The image tells the kubelet how it behaves.
    fn manifest(&self, image: &str) -> Job {
        let (name, labels) = (&self.name, json!({"app": "web"}));
        let container = json!({"name": "web", "image": image, "readinessProbe": {"tcpSocket": {"port": 80}}});
        let template = json!({"metadata": {"labels": labels}, "spec": {"readinessGates": [{"conditionType": GATE}], "containers": [container]}});
        let metadata =
            json!({"name": name, "namespace": name, "annotations": {"sluicegate/min-healthy-time": "1s"}});
        let manifest = Job(
            json!({"apiVersion": "apps/v1", "kind": self.kind, "metadata": metadata, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
        );
        match self.kind {
            "Deployment" => manifest
                .set("spec/replicas", 3)
                .set("spec/strategy/rollingUpdate", json!({"maxSurge": 1, "maxUnavailable": 0})),
            "StatefulSet" => manifest.set("spec/replicas", 3),
            _ => manifest,
        }
    }

    fn apply(&self, manifest: &Job) {
        self.kube
            .kubectl(&[
                "apply",
                "--validate=false",
                "-f",
                &self.write("manifest.json", manifest.0.to_string()),
            ])
            .unwrap();
    }

    fn kubectl(&self, arguments: &[&str]) -> String {
        self.kube.kubectl(&[&["-n", &self.name], arguments].concat()).unwrap()
    }

    fn target(&self) -> String {
        format!("k8s:{0}/{1}/{0}", self.name, self.kind.to_lowercase())
    }

    fn sluicegate(&self, arguments: &[&str]) -> Sluicegate {
        self.case.sluicegate(arguments).env("KUBECONFIG", self.path("kubeconfig"))
    }

    fn command(&self, verb: &str) -> Sluicegate {
        self.sluicegate(&[verb, &self.target()])
    }

    /// Applies it, and returns the command that gates it.
    fn gate(&self, manifest: &Job) -> Sluicegate {
        self.apply(manifest);
        self.command("gate")
    }

    fn supervise(&self) -> Supervisor {
        self.sluicegate(&["supervise", "--platform", "kubernetes", "--namespace", &self.name])
            .with_api_token()
            .serving()
    }

    fn pods(&self, image: &str) -> Vec<Value> {
        let mut pods = stand_ins::pods(self.kube, &self.name).unwrap();
        pods.retain(|pod| {
            pod["spec"]["containers"][0]["image"] == image && pod["metadata"]["deletionTimestamp"].is_null()
        });
        pods
    }

    /// How many pods of this image are ready, and how many there are.
    fn count(&self, image: &str) -> (usize, usize) {
        let pods = self.pods(image);
        (pods.iter().filter(|pod| stand_ins::is(pod, "Ready")).count(), pods.len())
    }

    fn name_of(&self, image: &str, is_ready: bool) -> String {
        let pod = self.pods(image).into_iter().find(|pod| stand_ins::is(pod, "Ready") == is_ready).unwrap();
        pod["metadata"]["name"].as_str().unwrap().into()
    }

    fn events_of(&self, pod: &str) -> String {
        self.kubectl(&["get", "events", &format!("--field-selector=involvedObject.name={pod},type=Warning")])
    }

    /// The count becomes this, and stays so for three soaks.
    #[track_caller]
    fn stays(&self, image: &str, count: (usize, usize)) {
        eventually(&format!("{count:?} of {image}"), || self.count(image) == count);
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(3) {
            assert_eq!(self.count(image), count);
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Deref for Workload {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}
