//! A swarm as a whole, for an audit. No supervisor gates it: only an update that we start can be held.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::{
    PLATFORM, Swarm,
    service::Service,
    task::{Node, Task},
};
use crate::{
    http::Request,
    model::{Blind, Entry, Host, Inventory, Key, Life, Member, Observed, Result},
    platform::{Candidate, Locator, Platform, tags},
};

const ID_LENGTH: usize = 25;

#[async_trait]
impl Platform for Swarm {
    fn name(&self) -> &'static str {
        PLATFORM
    }

    fn watch(&self) -> BoxStream<'static, Observed<Vec<Candidate>>> {
        stream::iter([Err(Blind("a supervisor cannot gate Swarm".into()))]).boxed()
    }

    async fn locate(&self, [.., name]: &Key) -> Result<Arc<dyn Locator>> {
        Ok(self.service_named(name))
    }

    async fn inventory(&self) -> Result<Inventory> {
        let (tasks, services, nodes): (Vec<Task>, Vec<Service>, Vec<Node>) = tokio::try_join!(
            self.call(Request::get(&["tasks"])),
            self.call(Request::get(&["services"])),
            self.call(Request::get(&["nodes"]))
        )?;
        let services: BTreeMap<&str, &Service> =
            services.iter().map(|service| (service.id.as_str(), service)).collect();
        let hosts: BTreeMap<&str, Host> = nodes.iter().map(|node| (node.id.as_str(), host(node))).collect();
        let members = tasks.iter().map(|task| {
            member(task, services.get(task.service_id.as_str()).copied(), hosts.get(task.node_id.as_str()))
        });
        Ok(Inventory {
            platform: PLATFORM,
            members: members.collect(),
            hosts: hosts.into_values().collect(),
            doubt: None,
            claim,
        })
    }

    async fn remove_host(&self, host: &Host) -> Result<()> {
        self.send(Request::delete(&["nodes", &host.id])).await.map(drop)
    }
}

fn member(task: &Task, service: Option<&Service>, host: Option<&Host>) -> Member {
    let state = task.status.state.clone();
    Member {
        aliases: vec![task.id.clone()],
        target: service.map_or_else(|| "a removed service".into(), |service| service.rollout_name().target),
        host: task.node_id.clone(),
        life: match () {
            () if task.has_ended() => Life::Ended(state),
            () if state == "orphaned" || host.is_some_and(|host| host.is_down) => {
                Life::Lost("out of reach".into())
            }
            () => Life::Live,
        },
        since: task.status.timestamp,
        services: service
            .filter(|_| task.is_running())
            .map(|service| task.expected(&service.spec))
            .unwrap_or_default(),
        is_guess: service.is_none_or(|service| service.spec.label(tags::SERVICES).is_none()),
    }
}

fn host(node: &Node) -> Host {
    let is_down = node.status["State"] == "down";
    Host {
        id: node.id.clone(),
        name: node.name().into(),
        consul_nodes: vec![node.name().into()],
        is_down,
        since: if is_down { node.updated_at } else { node.created_at },
        is_server: node.spec["Role"] != "worker",
        ..Host::default()
    }
}

/// The ID of the task that an entry says it belongs to, from the entry's own ID or from its meta values.
fn claim(entry: &Entry) -> Option<String> {
    let is_id = |text: &&str| {
        text.len() == ID_LENGTH && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    let in_id = entry
        .id
        .split(':')
        .nth(1)
        .and_then(|container| container.rsplit_once('.'))
        .map(|(_, task)| task)
        .filter(is_id);
    let mut in_meta = entry
        .meta
        .iter()
        .filter(|(key, _)| key.to_lowercase().contains("task"))
        .map(|(_, value)| value.as_str());
    in_id.or_else(|| in_meta.find(is_id)).map(String::from)
}

#[test]
fn fuzz_an_entry_is_claimed_only_for_the_task_that_its_id_names() {
    const ID: &str = "k3x9q1w7e5r2t8y4u6i0o1p2a";
    let text = || crate::fuzz::text(&[ID, ":", ".", "web", "1", "é", "udp"]);
    crate::fuzz::check((text(), text()), |(id, name)| {
        let (claimed, name) = (|id: String| claim(&Entry { id, ..Entry::default() }), name.replace(':', ""));
        assert_eq!(claimed(format!("{name}:{name}.1.{ID}:80")).as_deref(), Some(ID));
        if let Some(task) = claimed(id.clone()) {
            assert!(task.len() == ID_LENGTH && format!("{id}:").contains(&format!(".{task}:")));
        }
    });
}
