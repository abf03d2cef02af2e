//! Stand-ins for the kubelet and for consul-k8s, in one namespace.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use anyhow::Result;
use sluicegate_lab::Kube;

use crate::support::*;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Registrar {
    /// As with injection: by UID, with a check that follows `Ready`.
    #[default]
    Inject,
    /// As catalog sync does, by name and address and without a check.
    Sync,
    /// The same, for ready pods only.
    SyncWhenReady,
    /// As an application that registers itself: by its address alone, with a check of this type.
    Itself(&'static str),
    /// It registers new pods, but never updates their checks.
    Stuck,
    /// It does nothing.
    Lagging,
}

#[derive(Clone, Default)]
pub struct Script {
    pub registrar: Registrar,
    /// Images `unpullable`, `crashing` and `unready` behave as they are named, unless they are here.
    pub mended: Vec<&'static str>,
    /// Of containers named `sidecar`.
    pub restarts: u32,
    /// A pod's address follows from its name, not from its UID.
    pub reuses_addresses: bool,
    /// Pods whose application check is critical.
    pub sick: Vec<String>,
}

pub struct StandIns(Arc<Mutex<Script>>);

impl StandIns {
    pub fn start(kube: &'static Kube, namespace: &str) -> Self {
        let script = Arc::new(Mutex::new(Script::default()));
        let (weak, namespace, mut registered) =
            (Arc::downgrade(&script), namespace.to_owned(), BTreeMap::new());
        thread::spawn(move || {
            while let Some(script) = weak.upgrade() {
                // Holding the lock means that a change of script is in force once it has been made.
                let script = script.lock().unwrap();
                // A pod can go away between two calls. The next round sees that.
                let _ = pods(kube, &namespace).and_then(|pods| {
                    register(kube, &pods, &script, &mut registered)?;
                    pods.iter().try_for_each(|pod| run(kube, pod, &script))
                });
                drop(script);
                thread::sleep(Duration::from_millis(150));
            }
        });
        Self(script)
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }
}

pub fn pods(kube: &Kube, namespace: &str) -> Result<Vec<Value>> {
    Ok(list(&kube.api.get(&format!("/api/v1/namespaces/{namespace}/pods"))?["items"]))
}

pub fn is(pod: &Value, kind: &str) -> bool {
    list(&pod["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == kind && condition["status"] == "True")
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Reports containers, derives `Ready` from them and from the gates, and finishes deletions.
fn run(kube: &Kube, pod: &Value, script: &Script) -> Result<()> {
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}",
        text(pod, "/metadata/namespace"),
        text(pod, "/metadata/name")
    );
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return kube.api.delete(&format!("{path}?gracePeriodSeconds=0")).map(drop);
    }
    let statuses = |kind: &str| -> Vec<Value> {
        list(&pod["spec"][kind]).iter().map(|container| container_status(container, script)).collect()
    };
    let (init, main) = (statuses("initContainers"), statuses("containers"));
    let containers_ready = init.iter().chain(&main).all(|status| status["ready"] == true);
    let ready = containers_ready
        && list(&pod["spec"]["readinessGates"]).iter().all(|gate| is(pod, text(gate, "/conditionType")));
    let is_reported = list(&pod["status"]["initContainerStatuses"]) == init
        && list(&pod["status"]["containerStatuses"]) == main;
    if pod["spec"]["nodeName"].is_null() || is_reported && is(pod, "Ready") == ready {
        return Ok(());
    }
    let condition = |kind, is_so| json!({"type": kind, "status": if is_so { "True" } else { "False" }, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let seed = text(pod, if script.reuses_addresses { "/metadata/name" } else { "/metadata/uid" });
    let [_, a, b, c] =
        seed.bytes().fold(7u32, |hash, byte| hash.wrapping_mul(31) ^ u32::from(byte)).to_be_bytes();
    let status = json!({
        "phase": "Running",
        "podIP": pod["status"]["podIP"].as_str().map_or(format!("127.{a}.{b}.{c}"), String::from),
        "conditions": [condition("ContainersReady", containers_ready), condition("Ready", ready)],
        "initContainerStatuses": init,
        "containerStatuses": main,
    });
    kube.api
        .patch(
            &format!("{path}/status"),
            json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}),
        )
        .map(drop)
}

fn container_status(container: &Value, script: &Script) -> Value {
    let image = Some(text(container, "/image")).filter(|image| !script.mended.contains(image));
    let waiting = |reason, message| json!({"waiting": {"reason": reason, "message": message}});
    let (state, restarts) = match image {
        Some("unpullable") => (waiting("ImagePullBackOff", "Back-off pulling image"), 0),
        Some("crashing") => (waiting("CrashLoopBackOff", "back-off restarting failed container"), 4),
        _ => (
            json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}}),
            if container["name"] == "sidecar" { script.restarts } else { 0 },
        ),
    };
    let exit = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "startedAt": null, "finishedAt": null}});
    json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": !matches!(image, Some("unpullable" | "crashing" | "unready")),
        "restartCount": restarts,
        "state": state,
        "lastState": if restarts > 0 { exit } else { json!({}) },
    })
}

fn register(
    kube: &Kube,
    pods: &[Value],
    script: &Script,
    registered: &mut BTreeMap<String, Value>,
) -> Result<()> {
    if script.registrar == Registrar::Lagging {
        return Ok(());
    }
    let is_listed = |pod: &&Value| {
        pod["status"]["podIP"].is_string()
            && (script.registrar != Registrar::SyncWhenReady || is(pod, "Ready"))
    };
    let wanted: BTreeMap<String, Value> = pods
        .iter()
        .filter(is_listed)
        .map(|pod| (text(pod, "/metadata/uid").into(), entry(pod, script)))
        .collect();
    for (uid, gone) in registered.clone().into_iter().filter(|(uid, _)| !wanted.contains_key(uid)) {
        kube.lab.catalog.put(
            "/v1/catalog/deregister",
            json!({"Node": gone["Node"], "ServiceID": gone["Service"]["ID"]}),
        )?;
        registered.remove(&uid);
    }
    for (uid, entry) in wanted {
        if registered.get(&uid).is_none_or(|known| *known != entry && script.registrar != Registrar::Stuck) {
            kube.lab.catalog.put("/v1/catalog/register", entry.clone())?;
            registered.insert(uid, entry);
        }
    }
    Ok(())
}

fn entry(pod: &Value, script: &Script) -> Value {
    let (name, namespace) = (text(pod, "/metadata/name"), text(pod, "/metadata/namespace"));
    let check = |check: &str, is_ok| json!({"CheckID": format!("{name}/{check}"), "Name": check, "ServiceID": name, "Status": if is_ok { "passing" } else { "critical" }});
    let (node, meta, checks) = match script.registrar {
        Registrar::Sync | Registrar::SyncWhenReady => (
            "k8s-sync".into(),
            json!({"external-k8s-ref-name": name, "external-k8s-ns": namespace}),
            json!([]),
        ),
        Registrar::Itself(kind) => {
            let mut check = check("app", true);
            check["Type"] = json!(kind);
            ("agent".into(), json!({}), json!([check]))
        }
        _ => (
            format!("{}-virtual", text(pod, "/spec/nodeName")),
            json!({"pod-uid": pod["metadata"]["uid"]}),
            json!([
                check("Kubernetes Readiness Check", is(pod, "Ready")),
                check("app", !script.sick.iter().any(|sick| sick == name))
            ]),
        ),
    };
    json!({"Node": node, "Address": "127.0.0.1", "Service": {"ID": name, "Service": namespace, "Address": pod["status"]["podIP"], "Meta": meta}, "Checks": checks})
}
