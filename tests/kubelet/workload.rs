//! One test's gated Deployment, in a namespace of its own. Both are named after the test, and so is its service.

use std::{
    thread,
    time::{Duration, Instant},
};

use sluicegate_lab::{Kube, Load};

use crate::{
    cluster::{self, is, is_ending},
    registrar::{Form, Registrar},
    support::*,
};

pub struct Workload {
    pub registrar: Registrar,
    case: Case,
    kube: &'static Kube,
    replicas: usize,
    /// The seconds for which a pod serves on once it is told to stop.
    pre_stop: u64,
}

impl Workload {
    /// Returns once version 1 is rolled out.
    pub fn create(form: Form, replicas: usize, pre_stop: u64) -> Self {
        let kube = &cluster::get().kube;
        let case = Case::on(kube.lab.clone());
        kube.kubectl(&["create", "namespace", &case.name]).unwrap();
        let web =
            Self { registrar: Registrar::start(kube, &case.name, form), case, kube, replicas, pre_stop };
        web.apply(1);
        web.wait().exits(0);
        web
    }

    pub fn apply(&self, version: u32) {
        let (name, labels) = (&self.case.name, json!({"app": "web"}));
        let container = json!({
            "name": "web", "image": format!("web:{version}"),
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1},
            "lifecycle": {"preStop": {"sleep": {"seconds": self.pre_stop}}},
        });
        let pod = json!({
            "readinessGates": [{"conditionType": "sluicegate/in-catalog"}],
            "terminationGracePeriodSeconds": self.pre_stop + 5,
            "containers": [container],
        });
        let manifest = json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": name, "namespace": name, "annotations": {"sluicegate/min-healthy-time": "1s"}},
            "spec": {
                "replicas": self.replicas, "selector": {"matchLabels": labels},
                "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        });
        self.kube.kubectl(&["apply", "-f", &self.case.write("manifest.json", manifest.to_string())]).unwrap();
    }

    pub fn wait(&self) -> Sluicegate {
        self.case.sluicegate(&["wait", &self.target()]).env("KUBECONFIG", &self.kube.admin)
    }

    /// How many of its pods the supervisors have released, by their logs.
    pub fn released(&self) -> usize {
        let logs =
            self.kube.kubectl(&["-n", "sluicegate", "logs", "-l", "app=sluicegate", "--tail=-1"]).unwrap();
        let events = logs.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let releases =
            events.filter(|event| event["event"] == "released" && event["target"] == self.target());
        releases.map(|event| event["ids"].as_array().unwrap().len()).sum()
    }

    /// Starts once every pod passes in the catalog and answers.
    pub fn load(&self) -> Load {
        Load::from_catalog(&self.kube.lab.catalog, &self.case.name, self.replicas).unwrap()
    }

    /// Waits until the pods of other versions are gone, and the catalog leads to the others alone.
    #[track_caller]
    pub fn settles_at(&self, version: u32) {
        eventually("the old pods to end", || self.pods().len() == self.replicas);
        assert_eq!(self.count(version, "Ready"), self.replicas);
        drop(self.load());
    }

    /// A pod of version 2 comes to run, and replaces nothing for twenty soaks.
    #[track_caller]
    pub fn stays_held(&self) {
        eventually("the new pod", || self.count(2, "ContainersReady") == 1);
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(20) {
            let counts = (self.count(1, "Ready"), self.count(2, "Ready"), self.pods().len());
            assert_eq!(
                counts,
                (self.replicas, 0, self.replicas + 1),
                "old and ready, new and ready, and all"
            );
            thread::sleep(Duration::from_millis(500));
        }
    }

    fn target(&self) -> String {
        format!("k8s:{0}/deployment/{0}", self.case.name)
    }

    fn pods(&self) -> Vec<Value> {
        cluster::pods(self.kube, &self.case.name).unwrap()
    }

    /// The pods of this version that have this condition, and are to stay.
    fn count(&self, version: u32, condition: &str) -> usize {
        let is_of_version = |pod: &Value| pod["spec"]["containers"][0]["image"] == format!("web:{version}");
        self.pods().iter().filter(|pod| is_of_version(pod) && is(pod, condition) && !is_ending(pod)).count()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the cluster:\n{}", cluster::describe(self.kube, &self.case.name));
        }
    }
}
