//! One test's Swarm service, its Consul, and the registrar between them.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use crate::{
    engine::{Engine, IMAGES, SOCKET, docker, hostname, try_docker},
    support::*,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Registrar {
    /// With IDs of registrator's form.
    ById,
    ByMeta,
    /// By ID, with a check that fails.
    Critical,
    /// Two entries for the first slot's task, and none for the others.
    OneSlotTwice,
    /// By ID, but no task of version 2.
    OnlyVersion1,
    /// It does nothing.
    Lagging,
}

pub struct Task {
    pub id: String,
    slot: u64,
    pub image: String,
}

pub struct Service {
    case: Case,
    mode: Arc<Mutex<Registrar>>,
    _engine: Engine,
}

impl Service {
    /// It is updated in place, without a trial.
    pub fn create(replicas: usize, flags: &[&str]) -> Self {
        Self::with_defaults(replicas, &[flags, &["--label=sluicegate/zero-downtime=false"]].concat())
    }

    /// Returns once every task of version 1 is in the catalog.
    pub fn with_defaults(replicas: usize, flags: &[&str]) -> Self {
        let service = Self::to_come();
        let create = format!(
            "service create -d --no-resolve-image --network=host --stop-signal=KILL --restart-delay=1s --label=sluicegate/min-healthy-time=1s --replicas={replicas} --name={}",
            service.name
        );
        docker(&[&create.split(' ').collect::<Vec<&str>>(), flags, &[IMAGES[0], "sleep", "1000"]].concat());
        eventually("the first version", || service.entries().len() == replicas);
        service
    }

    /// Only the registrar runs. It lists the tasks of every service whose name begins with the test's.
    pub fn to_come() -> Self {
        Self::registering(Engine::get(), Case::on(Lab::without_nomad().unwrap()))
    }

    /// The same, for a name that the manual gives.
    pub fn to_come_as(name: &str) -> Self {
        Self::registering(Engine::get(), Case::on(Lab::without_nomad().unwrap()).named(name))
    }

    fn registering(engine: Engine, case: Case) -> Self {
        let service = Self { case, mode: Arc::new(Mutex::new(Registrar::ById)), _engine: engine };
        let (mode, catalog, name, node) =
            (Arc::downgrade(&service.mode), service.lab.catalog.clone(), service.name.clone(), hostname());
        thread::spawn(move || {
            let mut registered = BTreeMap::new();
            while let Some(mode) = mode.upgrade() {
                let mode = mode.lock().unwrap();
                if *mode != Registrar::Lagging {
                    let wanted: BTreeMap<String, Value> = family(&name)
                        .iter()
                        .flat_map(|it| running(it))
                        .flat_map(|task| entries(&task, &name, &node, *mode))
                        .collect();
                    for id in registered.keys().filter(|id| !wanted.contains_key(*id)) {
                        let _ = catalog.put("/v1/catalog/deregister", json!({"Node": node, "ServiceID": id}));
                    }
                    for (_, entry) in wanted.iter().filter(|(id, entry)| registered.get(*id) != Some(*entry))
                    {
                        let _ = catalog.put("/v1/catalog/register", entry.clone());
                    }
                    registered = wanted;
                }
                drop(mode);
                thread::sleep(Duration::from_millis(200));
            }
        });
        service
    }

    pub fn registrar(&self, mode: Registrar) {
        *self.mode.lock().unwrap() = mode;
    }

    pub fn sluicegate(&self, arguments: &[&str]) -> Sluicegate {
        self.case.sluicegate(arguments).with_defaults().env("DOCKER_HOST", format!("unix://{SOCKET}"))
    }

    pub fn command(&self, verb: &str) -> Sluicegate {
        self.sluicegate(&[verb, &format!("swarm:{}", self.name)])
    }

    pub fn run(&self, version: usize) -> Sluicegate {
        self.command("run").args(&["--image", IMAGES[version - 1]])
    }

    /// As someone else would, past sluicegate.
    pub fn update(&self, flags: &[&str]) {
        docker(&[&["service", "update", "-d", "--no-resolve-image"], flags, &[&self.name]].concat());
    }

    /// As it is stored, without the defaults that `docker service inspect` adds.
    pub fn spec(&self) -> Value {
        get(&format!("/services/{}", self.name))["Spec"].clone()
    }

    pub fn configs(&self) -> String {
        let id = get(&format!("/services/{}", self.name))["ID"].clone();
        docker(&[
            "config",
            "ls",
            "-q",
            &format!("--filter=label=status.sluicegate/service={}", id.as_str().unwrap()),
        ])
    }

    /// The names of the services in which a new version is tried.
    pub fn trials(&self) -> Vec<String> {
        family(&self.name).into_iter().filter(|name| name[self.name.len()..].contains("-trial-")).collect()
    }

    /// Those of this version that run.
    pub fn tasks(&self, version: usize) -> Vec<Task> {
        running(&self.name).into_iter().filter(|task| task.image == IMAGES[version - 1]).collect()
    }

    /// That many tasks of this version come to run, and no more for three soaks.
    #[track_caller]
    pub fn stays(&self, version: usize, count: usize) {
        eventually("the tasks", || self.tasks(version).len() == count);
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(4) {
            assert_eq!(self.tasks(version).len(), count);
            thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Deref for Service {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        family(&self.name).iter().for_each(|name| drop(try_docker(&["service", "rm", name])));
    }
}

fn get(path: &str) -> Value {
    let client = reqwest::blocking::Client::builder()
        .unix_socket(SOCKET)
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap();
    client.get(format!("http://localhost{path}")).send().and_then(|reply| reply.json()).unwrap_or_default()
}

/// The names of the services that begin with this one.
fn family(name: &str) -> Vec<String> {
    let services = get(&format!("/services?filters={}", json!({"name": [name]})));
    services.as_array().into_iter().flatten().map(|it| it["Spec"]["Name"].as_str().unwrap().into()).collect()
}

pub fn running(service: &str) -> Vec<Task> {
    let tasks = get(&format!("/tasks?filters={}", json!({"service": [service]})));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let running = tasks.as_array().into_iter().flatten().filter(|task| task["Status"]["State"] == "running");
    running
        .map(|task| Task {
            id: text(&task["ID"]),
            slot: task["Slot"].as_u64().unwrap_or(0),
            image: text(&task["Spec"]["ContainerSpec"]["Image"]),
        })
        .collect()
}

fn entries(
    Task { id, slot, image }: &Task,
    service: &str,
    node: &str,
    mode: Registrar,
) -> Vec<(String, Value)> {
    let by_id = |port: u16| (format!("{node}:{service}.{slot}.{id}:{port}"), json!({}));
    let forms = match mode {
        Registrar::ByMeta => vec![(format!("{service}-{slot}-{}", &id[..4]), json!({"swarm-task-id": id}))],
        Registrar::OneSlotTwice if *slot == 1 => vec![by_id(80), by_id(81)],
        Registrar::OneSlotTwice => Vec::new(),
        Registrar::OnlyVersion1 if image != IMAGES[0] => Vec::new(),
        _ => vec![by_id(80)],
    };
    let entry = |(id, meta): (String, Value)| {
        let check = json!({"CheckID": id, "Name": "alive", "ServiceID": id, "Status": if mode == Registrar::Critical { "critical" } else { "passing" }});
        (
            id.clone(),
            json!({"Node": node, "Address": "127.0.0.1", "Service": {"ID": id, "Service": service, "Meta": meta}, "Check": check}),
        )
    };
    forms.into_iter().map(entry).collect()
}
