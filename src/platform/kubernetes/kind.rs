//! The three kinds of workload, and their names in a target.

use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
};

use super::{Kubernetes, PLATFORM};
use crate::model::{Error, Key, Result, workload_kind};

/// Marks the key of a workload's pods that are judged outside its rollouts.
const OUTSIDE_ROLLOUT: &str = ".pods";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub namespace: String,
    pub kind: Kind,
    pub name: String,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    /// Parses a kind in any spelling that kubectl accepts.
    pub fn parse(text: &str) -> Option<Self> {
        let word = workload_kind(text)?;
        Self::ALL.into_iter().find(|kind| kind.word() == word)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Deployment => "deployment",
            Self::StatefulSet => "statefulset",
            Self::DaemonSet => "daemonset",
        }
    }

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::DaemonSet => ApiResource::erase::<DaemonSet>(&()),
        }
    }

    /// The resource in which this kind of workload keeps its earlier templates.
    pub fn revisions(self) -> ApiResource {
        match self {
            Self::Deployment => ApiResource::erase::<ReplicaSet>(&()),
            _ => ApiResource::erase::<ControllerRevision>(&()),
        }
    }

    /// The label that ties a pod to its revision.
    pub fn hash_label(self) -> &'static str {
        if self == Self::Deployment { "pod-template-hash" } else { "controller-revision-hash" }
    }
}

impl Name {
    /// Parses `NAMESPACE/KIND/NAME`. The names go into URLs, so only characters that Kubernetes allows are accepted.
    pub fn parse(text: &str) -> Result<Self> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
        };
        let name = match text.split('/').collect::<Vec<&str>>()[..] {
            [namespace, kind, name] if is_name(namespace) && is_name(name) => {
                Kind::parse(kind).map(|kind| Self { namespace: namespace.into(), kind, name: name.into() })
            }
            _ => None,
        };
        name.ok_or_else(|| {
            Error::usage(format!("\"k8s:{text}\" is not a workload"))
                .hint("write k8s:NAMESPACE/KIND/NAME, where KIND is deployment, statefulset or daemonset")
        })
    }

    /// The workload that a key names, and whether the key is that of its pods outside a rollout.
    pub fn of_key([_, kind, namespace, name]: &Key) -> Result<(Self, bool)> {
        Ok((
            Self::parse(&format!("{namespace}/{}/{name}", kind.trim_end_matches(OUTSIDE_ROLLOUT)))?,
            kind.ends_with(OUTSIDE_ROLLOUT),
        ))
    }

    pub fn key(&self, is_outside_rollout: bool) -> Key {
        let kind = format!("{}{}", self.kind.word(), if is_outside_rollout { OUTSIDE_ROLLOUT } else { "" });
        [PLATFORM.into(), kind, self.namespace.clone(), self.name.clone()]
    }

    pub fn target(&self) -> String {
        format!("{PLATFORM}:{}/{}/{}", self.namespace, self.kind.word(), self.name)
    }
}

impl Kubernetes {
    pub(super) fn api(&self, namespace: &str, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, resource)
    }

    /// The key of `NAMESPACE/KIND/NAME`, whether or not it exists.
    pub fn key_of(target: &str) -> Result<Key> {
        Ok(Name::parse(target)?.key(false))
    }
}

#[test]
fn fuzz_a_target_is_refused_or_is_safe_in_a_url_and_comes_back_from_its_key() {
    let part = || crate::fuzz::text(&["a", "web", "0", "-", ".", "..", "/", "%2f", "A", " ", "?"]);
    let kind = proptest::sample::select(&["deploy", "STS", "daemonsets.apps", "deploy.pods", "pod", ""][..]);
    crate::fuzz::check((part(), kind, part()), |(namespace, kind, name)| {
        let Ok(parsed) = Name::parse(&format!("{namespace}/{kind}/{name}")) else { return };
        let path = format!("/{}/{}", parsed.namespace, parsed.name);
        assert_eq!(reqwest::Url::parse(&format!("http://host{path}")).unwrap().path(), path);
        assert_eq!(Name::parse(parsed.target().strip_prefix("k8s:").unwrap()).unwrap(), parsed);
        for is_outside_rollout in [false, true] {
            assert_eq!(
                Name::of_key(&parsed.key(is_outside_rollout)).unwrap(),
                (parsed.clone(), is_outside_rollout)
            );
        }
    });
}
