//! The page on Kubernetes. It names the namespaces that it uses, so it has a control plane of its own.

use std::{sync::Arc, thread, time::Duration};

use anyhow::Result;
use sluicegate_lab::{Api, Kube};

use super::*;

const PODS: &str = "/api/v1/namespaces/default/pods";

/// Plays the kubelet, and a registrar that knows only the image `web:1`.
fn tend(pod: &Value, api: &Api, catalog: &Api) -> Result<Value> {
    let (name, uid) = (pod["metadata"]["name"].as_str().unwrap(), &pod["metadata"]["uid"]);
    let image = &pod["spec"]["containers"][0]["image"];
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        catalog.put("/v1/catalog/deregister", json!({"Node": "node", "ServiceID": name}))?;
        return api.delete(&format!("{PODS}/{name}?gracePeriodSeconds=0"));
    }
    anyhow::ensure!(pod["spec"]["nodeName"].is_string(), "it has no node yet");
    if image == "web:1" && pod["status"]["phase"] != "Running" {
        let service = json!({"ID": name, "Service": "web", "Meta": {"pod-uid": uid}});
        catalog.put(
            "/v1/catalog/register",
            json!({"Node": "node", "Address": "127.0.0.1", "Service": service}),
        )?;
    }
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let is_open = conditions.any(|it| it["type"] == "sluicegate/in-catalog" && it["status"] == "True");
    let state = json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}});
    let status = json!({
        "phase": "Running",
        "conditions": [{"type": "ContainersReady", "status": "True"}, {"type": "Ready", "status": if is_open { "True" } else { "False" }, "lastTransitionTime": "2020-01-01T00:00:00Z"}],
        "containerStatuses": [{"name": "web", "image": image, "imageID": "", "ready": true, "restartCount": 0, "state": state}],
    });
    api.patch(&format!("{PODS}/{name}/status"), json!({"status": status}))
}

#[test]
fn kubernetes() {
    let Ok(_) = Kube::programs().inspect_err(did_not_run) else { return };
    let kube = Arc::new(Kube::start().unwrap());
    let (alive, api, catalog) = (Arc::downgrade(&kube), kube.api.clone(), kube.lab.catalog.clone());
    thread::spawn(move || {
        while alive.strong_count() > 0 {
            // A pod can go away between two calls. The next round sees that.
            let pods = api.get(PODS).unwrap_or_default();
            pods["items"].as_array().into_iter().flatten().for_each(|pod| drop(tend(pod, &api, &catalog)));
            thread::sleep(Duration::from_millis(300));
        }
    });
    let mut page = Page::open("docs/kubernetes.md", Case::on(kube.lab.clone()));
    page.export("KUBECONFIG", &kube.admin);
    page.write("kubernetes.yaml", include_str!("../../../docs/deploy/kubernetes.yaml"));
    page.write("consul-token", "a-token");
    page.write("api-token", TOKEN);
    page.run("kubectl create namespace", 0);
    page.run("kubectl -n sluicegate create secret", 0);
    page.run("kubectl apply -f kubernetes.yaml", 0).said("deployment.apps/sluicegate created");
    // No kubelet runs those supervisors here. tests/kubelet.rs has one that does.
    let supervisor = page.shell("sluicegate supervise --platform kubernetes").serving();
    eventually("the supervisor to be ready", || supervisor.get("/readyz").0 == 200);

    let manifest = page.take("apiVersion: apps/v1").text;
    page.write("web.yaml", manifest);
    page.run("kubectl apply -f web.yaml", 0);
    eventually("the controller, which can be slow to start", || {
        kube.api.get("/apis/apps/v1/namespaces/default/deployments/web").unwrap()["status"]["replicas"] == 2
    });
    page.run("sluicegate doctor", 0).said("ready to gate");
    page.run("sluicegate wait", 0);
    page.shell("kubectl set image deployment/web web=web:2").exits(0);
    page.varies(r"\d  web-\S+ +\S+");
    page.look("sluicegate status", 0);
    let platforms = examples_in("docs/platforms.md");
    let status = platforms.iter().find(|it| it.text.starts_with("sluicegate status k8s:")).unwrap();
    page.shell(&status.text).exits(0).said("version 2");
    page.run("sluicegate rollback", 0).said("is rolled out");
    page.run("sluicegate restart", 0).said("is restarted");

    let fields = page.take("spec:").text;
    page.write("fields.yaml", fields);
    let patch = "kubectl patch deployment web --patch-file fields.yaml --dry-run=server --output yaml";
    page.shell(patch).exits(0).said("minReadySeconds: 35").said("seconds: 35").never_said("Warning");
}
