//! A workload, for the commands that take its name.

use async_trait::async_trait;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};

use super::{
    GATE, Kubernetes,
    kind::Name,
    observer::Mode,
    rollout::Pods,
    stored::Stored,
    workload::{FINISHED, has_gate},
};
use crate::{
    model::{Error, Phase, Query, Result, RolloutName},
    platform::{Rollout, Target, tags},
};

pub struct Named {
    stored: Stored,
    /// Only its pods outside a rollout are asked for.
    is_upkeep: bool,
}

impl Kubernetes {
    /// From `NAMESPACE/KIND/NAME`.
    pub async fn open(&self, target: &str) -> Result<Box<dyn Target>> {
        self.named(&Name::parse(target)?, false).await
    }

    pub(super) async fn named(&self, name: &Name, is_upkeep: bool) -> Result<Box<dyn Target>> {
        Ok(Box::new(Named { stored: self.stored(name).await?, is_upkeep }))
    }
}

impl Stored {
    pub fn title(&self) -> RolloutName {
        let (target, key) = (self.name.target(), self.name.key(false));
        let arguments = [target.clone()].into_iter().chain(self.cluster.arguments.clone()).collect();
        RolloutName { target, key, id: String::new(), version: self.current.number, arguments }
    }

    fn is_finished(&self) -> bool {
        self.workload.note(FINISHED) == self.id()
    }
}

#[async_trait]
impl Target for Named {
    fn title(&self) -> RolloutName {
        self.stored.title()
    }

    fn queries(&self) -> Vec<Query> {
        self.stored.services().iter().map(|service| tags::query(service)).collect()
    }

    async fn prove_writable(&self) -> Result<()> {
        let Stored { cluster, name, .. } = &self.stored;
        for (group, resource, subresource) in
            [("", "pods".into(), "status"), ("apps", name.kind.resource().plural, "")]
        {
            let attributes = ResourceAttributes {
                verb: Some("patch".into()),
                namespace: Some(name.namespace.clone()),
                group: Some(group.into()),
                resource: Some(resource.clone()),
                subresource: Some(subresource.into()),
                name: (group == "apps").then(|| name.name.clone()),
                ..ResourceAttributes::default()
            };
            let spec = SelfSubjectAccessReviewSpec {
                resource_attributes: Some(attributes),
                non_resource_attributes: None,
            };
            let (api, review) = (
                Api::all(cluster.client.clone()),
                SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() },
            );
            if !cluster
                .call(api.create(&PostParams::default(), &review))
                .await?
                .status
                .is_some_and(|status| status.allowed)
            {
                let what = format!("{resource}/{subresource}");
                return Err(Error::unavailable(format!(
                    "these credentials may not patch {} in namespace \"{}\"",
                    what.trim_end_matches('/'),
                    name.namespace
                ))
                .hint("docs/deploy/kubernetes.yaml has the role that sluicegate needs"));
            }
        }
        Ok(())
    }

    async fn rollout(&self) -> Result<Option<Box<dyn Rollout>>> {
        if self.is_upkeep || self.stored.is_finished() {
            let upkeep = Pods::boxed(&self.stored, Mode::Upkeep(false));
            let snapshot = upkeep.read().await.map_err(|blind| Error::unavailable(blind.0))?;
            return Ok((snapshot.phase != Phase::Succeeded).then_some(upkeep));
        }
        if !has_gate(&self.stored.current.template) {
            return Err(Error::usage(format!(
                "{} has no readiness gate, so it cannot be held",
                self.stored.name.target()
            ))
            .hint(format!(
                "add this under spec.template.spec: readinessGates: [{{conditionType: {GATE}}}]"
            )));
        }
        Ok(Some(Pods::boxed(&self.stored, Mode::Rollout)))
    }

    async fn latest(&self) -> Result<Box<dyn Rollout>> {
        let is_rolling = has_gate(&self.stored.current.template) && !self.stored.is_finished();
        Ok(Pods::boxed(&self.stored, if is_rolling { Mode::Rollout } else { Mode::Standing }))
    }

    fn standing(&self) -> Result<Box<dyn Rollout>> {
        Ok(Pods::boxed(&self.stored, Mode::Standing))
    }
}
