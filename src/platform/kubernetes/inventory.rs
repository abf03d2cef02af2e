//! Every pod and node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Pod as RawPod};
use kube::{Api, ResourceExt, api::ListParams};

use super::{
    Kubernetes, PLATFORM,
    pod::{FirstAtAddress, Pod, SYNC_NAME_KEY, SYNC_NAMESPACE_KEY, UID_KEY, timestamp},
};
use crate::model::{Entry, Host, Inventory, Life, Member, Result, Run, Verdict};

const PAGE: u32 = 500;

impl Kubernetes {
    /// Lists every pod and node. Kubernetes refuses a list of all namespaces outright and never filters it, so the
    /// result is known to be complete.
    pub(super) async fn take_inventory(&self) -> Result<Inventory> {
        let nodes = self.call(Api::<Node>::all(self.client.clone()).list(&ListParams::default())).await?;
        let hosts: BTreeMap<String, Host> = nodes.iter().map(|node| (node.name_any(), host(node))).collect();
        let (mut members, mut page) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let pods = self.call(Api::<RawPod>::all(self.client.clone()).list(&page)).await?;
            page.continue_token = pods.metadata.continue_.clone().filter(|token| !token.is_empty());
            members.extend(pods.into_iter().map(Pod::new).map(|pod| member(&pod, hosts.get(&pod.node))));
            if page.continue_token.is_none() {
                return Ok(Inventory {
                    platform: PLATFORM,
                    members,
                    hosts: hosts.into_values().collect(),
                    doubt: None,
                    claim,
                });
            }
        }
    }
}

fn member(pod: &Pod, host: Option<&Host>) -> Member {
    let synced = pod.address.as_ref().map(|address| format!("{}/{}/{address}", pod.namespace, pod.name));
    // A gated pod should be in Consul once it is approved; until then its rollout judges it. Any other pod should be
    // there only if an annotation names its services.
    let should_register = if pod.has_gate { pod.verdict == Some(Verdict::Healthy) } else { pod.is_declared };
    Member {
        aliases: [pod.id().0.to_string(), pod.uid.clone()].into_iter().chain(synced).collect(),
        target: pod.owner.as_ref().map_or_else(|| pod.namespace.clone(), |owner| owner.target()),
        host: host.map(|host| host.id.clone()).unwrap_or_default(),
        life: match &pod.end {
            Some(phase) => Life::Ended(phase.to_lowercase()),
            None if host.is_some_and(|host| host.is_down) => Life::Lost("out of reach".into()),
            None => Life::Live,
        },
        since: pod.changed,
        is_guess: false,
        services: if should_register && pod.run == Run::Running {
            pod.expected(FirstAtAddress { of_its_name: true, of_all: true })
        } else {
            Vec::new()
        },
    }
}

fn host(node: &Node) -> Host {
    let conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    // Only `Unknown` means that the node is down. `False` comes from a kubelet that is alive to say so.
    let silent =
        conditions.into_iter().find(|condition| condition.type_ == "Ready" && condition.status == "Unknown");
    let name = node.name_any();
    Host {
        id: node.uid().unwrap_or_default(),
        // Without client agents, consul-k8s makes up a Consul node `NAME-virtual` for each Kubernetes node.
        consul_nodes: vec![name.clone(), format!("{name}-virtual")],
        is_down: silent.is_some(),
        since: silent
            .map_or(node.metadata.creation_timestamp.as_ref(), |silent| silent.last_transition_time.as_ref())
            .and_then(timestamp),
        is_server: ["control-plane", "master"]
            .iter()
            .any(|role| node.labels().contains_key(&format!("node-role.kubernetes.io/{role}"))),
        name,
        ..Host::default()
    }
}

/// The pod that an entry says it belongs to, in the form of one of the aliases that `member` gives a pod.
fn claim(entry: &Entry) -> Option<String> {
    let meta = |key: &str| entry.meta.get(key).filter(|value| !value.is_empty());
    meta(UID_KEY)
        .cloned()
        .or_else(|| Some(format!("{}/{}/{}", meta(SYNC_NAMESPACE_KEY)?, meta(SYNC_NAME_KEY)?, entry.address)))
}
