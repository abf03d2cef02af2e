//! A stand-in for consul-k8s. It registers a namespace's pods as the service of that name, each with a check that follows
//! its `Ready`, and removes those that are ending.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use sluicegate_lab::Kube;

use crate::{
    cluster::{is, is_ending, pods},
    support::*,
};

const NODE: &str = "k8s";

/// How an entry names its pod.
#[derive(Clone, Copy)]
pub enum Form {
    /// By UID, as with injection.
    Inject,
    /// By name and namespace, as catalog sync does.
    Sync,
}

pub enum Pace {
    Every(Duration),
    Down,
}

/// With the time of the last write.
pub struct Registrar(Arc<Mutex<(Pace, Instant)>>);

impl Registrar {
    /// It is prompt until it is given another pace.
    pub fn start(kube: &'static Kube, namespace: &str, form: Form) -> Self {
        let state = Arc::new(Mutex::new((Pace::Every(Duration::from_millis(250)), Instant::now())));
        let (weak, namespace, mut registered) =
            (Arc::downgrade(&state), namespace.to_owned(), BTreeMap::new());
        thread::spawn(move || {
            while let Some(state) = weak.upgrade() {
                // Holding the lock means that a change of pace is in force once it has been made.
                let mut state = state.lock().unwrap();
                if matches!(state.0, Pace::Every(period) if state.1.elapsed() >= period) {
                    state.1 = Instant::now();
                    write(kube, &namespace, form, &mut registered).unwrap();
                }
                drop(state);
                thread::sleep(Duration::from_millis(50));
            }
        });
        Self(state)
    }

    pub fn set(&self, pace: Pace) {
        self.0.lock().unwrap().0 = pace;
    }
}

/// It registers before it removes, so that a client finds an entry between two writes.
fn write(kube: &Kube, namespace: &str, form: Form, registered: &mut BTreeMap<String, Value>) -> Result<()> {
    let wanted: BTreeMap<String, Value> = pods(kube, namespace)?
        .iter()
        .filter(|pod| !is_ending(pod))
        .filter_map(|pod| entry(pod, form))
        .collect();
    for (_, entry) in wanted.iter().filter(|(id, entry)| registered.get(*id) != Some(entry)) {
        kube.lab.catalog.put("/v1/catalog/register", entry.clone())?;
    }
    for id in registered.keys().filter(|id| !wanted.contains_key(*id)) {
        kube.lab.catalog.put("/v1/catalog/deregister", json!({"Node": NODE, "ServiceID": id}))?;
    }
    *registered = wanted;
    Ok(())
}

/// With its ID. A pod without an address has none.
fn entry(pod: &Value, form: Form) -> Option<(String, Value)> {
    let (metadata, address) = (&pod["metadata"], pod["status"]["podIP"].as_str()?);
    let (id, namespace) = (metadata["name"].as_str()?, &metadata["namespace"]);
    let meta = match form {
        Form::Inject => json!({"pod-uid": metadata["uid"]}),
        Form::Sync => json!({"external-k8s-ref-name": id, "external-k8s-ns": namespace}),
    };
    let status = if is(pod, "Ready") { "passing" } else { "critical" };
    let entry = json!({
        "Node": NODE, "Address": "127.0.0.1",
        "Service": {"ID": id, "Service": namespace, "Address": address, "Port": 80, "Meta": meta},
        "Check": {"CheckID": id, "ServiceID": id, "Name": "Kubernetes Readiness Check", "Status": status},
    });
    Some((id.into(), entry))
}
