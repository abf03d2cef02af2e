//! A cluster as a whole: every workload that has opted in, and every pod that waits.

use std::{collections::BTreeMap, future::ready, sync::Arc};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::{Node, Pod as RawPod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Preconditions},
    runtime::watcher::Config,
};

use super::{
    Kubernetes, PLATFORM,
    kind::{Kind, Name},
    mirror::Mirrored,
    pod::Pod,
    target::Named,
    workload::{FINISHED, Workload, has_gate},
};
use crate::{
    model::{Host, Inventory, Key, Observed, Result},
    platform::{Candidate, Locator, Platform, tags},
};

/// A workload that has the readiness gate: its namespace, its name, and a token that changes when it needs another
/// look.
type Opted = (String, String, String);

enum News {
    Workloads(Kind, Observed<Mirrored<Opted>>),
    /// The owner of each pod that awaits a verdict.
    Pods(Observed<Mirrored<Name>>),
}

#[async_trait]
impl Platform for Kubernetes {
    fn name(&self) -> &'static str {
        PLATFORM
    }

    fn watch(&self) -> BoxStream<'static, Observed<Vec<Candidate>>> {
        let of_kind = |kind: Kind| {
            let mirror =
                self.mirror(Api::all_with(self.client.clone(), &kind.resource()), Config::default(), opted);
            mirror.map(move |sight| News::Workloads(kind, sight)).boxed()
        };
        let waiting = |raw: RawPod| Some(Pod::new(raw)).filter(Pod::awaits_verdict)?.owner;
        let pods =
            self.mirror(Api::all(self.client.clone()), Config::default(), waiting).map(News::Pods).boxed();
        let (mut workloads, mut waiting) = (BTreeMap::new(), None);
        let joined =
            stream::select_all(Kind::ALL.map(of_kind).into_iter().chain([pods])).filter_map(move |news| {
                match news {
                    News::Workloads(kind, sight) => drop(workloads.insert(kind, sight)),
                    News::Pods(sight) => waiting = Some(sight),
                }
                ready(
                    waiting
                        .as_ref()
                        .filter(|_| workloads.len() == Kind::ALL.len())
                        .map(|waiting| candidates(&workloads, waiting)),
                )
            });
        joined.boxed()
    }

    async fn locate(&self, key: &Key) -> Result<Arc<dyn Locator>> {
        let (name, is_outside_rollout) = Name::of_key(key)?;
        Ok(Arc::new(Named { cluster: self.clone(), name, is_outside_rollout }))
    }

    async fn inventory(&self) -> Result<Inventory> {
        self.take_inventory().await
    }

    async fn remove_host(&self, host: &Host) -> Result<()> {
        let only_this = DeleteParams::default()
            .preconditions(Preconditions { uid: Some(host.id.clone()), resource_version: None });
        self.find(Api::<Node>::all(self.client.clone()).delete(&host.name, &only_this)).await.map(drop)
    }
}

fn opted(object: DynamicObject) -> Option<Opted> {
    let workload = Some(Workload(object)).filter(|workload| has_gate(workload.template()))?;
    let (object, settings) = (&workload.0, tags::settings(workload.0.annotations()));
    let token = format!(
        "{:?} {:?} {} {} {settings:?}",
        object.uid(),
        object.metadata.generation,
        workload.note(FINISHED),
        workload.failure().0
    );
    Some((object.namespace()?, object.name_any(), token))
}

fn candidates(
    workloads: &BTreeMap<Kind, Observed<Mirrored<Opted>>>,
    waiting: &Observed<Mirrored<Name>>,
) -> Observed<Vec<Candidate>> {
    let mut tokens: BTreeMap<Name, String> = BTreeMap::new();
    for (kind, sight) in workloads {
        for (namespace, name, token) in sight.clone()?.values().cloned() {
            tokens.insert(Name { namespace, kind: *kind, name }, token);
        }
    }
    let mut outside: BTreeMap<Name, String> = BTreeMap::new();
    for (uid, owner) in waiting.clone()?.iter() {
        *outside.entry(owner.clone()).or_insert_with(|| tokens.get(owner).cloned().unwrap_or_default()) +=
            uid;
    }
    let candidate = |is_outside_rollout: bool| {
        move |(name, token): (Name, String)| Candidate {
            key: name.key(is_outside_rollout),
            rollout: String::new(),
            token,
            withholds_instances: is_outside_rollout,
        }
    };
    Ok(tokens.into_iter().map(candidate(false)).chain(outside.into_iter().map(candidate(true))).collect())
}
