//! A workload, for the commands that take its name.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};
use serde_json::json;

use super::{
    Kubernetes,
    kind::Name,
    observer::Observer,
    stored::Stored,
    workload::{FAILED, FINISHED, PAUSED, STABLE},
};
use crate::{
    model::{Error, InstanceId, Instances, Output, Phase, PlatformCommand, Result},
    platform::{Locator, Looked, Rollout, Target, no_temporary_values},
};

pub struct Named {
    pub cluster: Kubernetes,
    pub name: Name,
    /// Whether to look for the workload's pods outside a rollout, even while a rollout is under way.
    pub is_outside_rollout: bool,
}

impl Kubernetes {
    /// The locator of the workload `NAMESPACE/KIND/NAME`.
    pub fn workload_named(&self, target: &str) -> Result<Arc<dyn Locator>> {
        Ok(Arc::new(Named { cluster: self.clone(), name: Name::parse(target)?, is_outside_rollout: false }))
    }
}

#[async_trait]
impl Locator for Named {
    async fn look(&self, _: Option<u64>, awaits_rollout: bool) -> Result<Looked> {
        let stored = self.cluster.stored(&self.name).await?;
        let mut is_waiting = false;
        if awaits_rollout && (self.is_outside_rollout || stored.is_finished()) {
            let outside = Observer::new(&stored, Instances::OutsideRollout { lasts: false });
            is_waiting =
                outside.read().await.map_err(|blind| Error::unavailable(blind.0))?.phase != Phase::Succeeded;
        }
        Ok((stored.state(is_waiting), Arc::new(stored)))
    }
}

#[async_trait]
impl Target for Stored {
    async fn observe(&self, instances: Instances) -> Result<Arc<dyn Rollout>> {
        Ok(Observer::new(self, instances))
    }

    async fn apply(&self, command: &PlatformCommand) -> Result<()> {
        match command {
            PlatformCommand::Approve(batch) => {
                try_join_all(batch.iter().map(|id| self.open_gate(id))).await.map(drop)
            }
            // A pause is an annotation, because changing `spec.paused` races with the controller, and only a Deployment
            // has it.
            PlatformCommand::Pause => self.annotate(json!({PAUSED: self.id()})).await,
            PlatformCommand::Resume => self.resume().await,
            PlatformCommand::Explain(reasons) => {
                try_join_all(reasons.iter().map(|reason| self.explain(reason))).await.map(drop)
            }
            PlatformCommand::Fail { failure, .. } => self.fail(failure).await,
            PlatformCommand::Promote
            | PlatformCommand::PauseToPace(_)
            | PlatformCommand::Restart(_)
            | PlatformCommand::RestartTasks(..)
            | PlatformCommand::ReplaceCrashed
            | PlatformCommand::ProveMayStop(_)
            | PlatformCommand::Stop(_) => {
                Err(Error::usage("Kubernetes has neither canaries nor restarts in place"))
            }
            PlatformCommand::HandBack(_) => {
                let mut notes = json!({FINISHED: self.id(), PAUSED: null, FAILED: null});
                if self.workload.partition() == 0 && !self.workload.is_on_delete() {
                    notes[STABLE] = json!(self.current.hash);
                }
                if self.workload.has_reverted_fields() {
                    self.give_fields_back().await?;
                }
                self.annotate(notes).await
            }
            PlatformCommand::Revert { to, .. } => self.revert(*to).await,
            PlatformCommand::Tag { .. } | PlatformCommand::Tidy => Ok(()),
            PlatformCommand::Delay(_) | PlatformCommand::Surge(_) | PlatformCommand::RemoveMarker => {
                Err(no_temporary_values())
            }
            PlatformCommand::RemoveFailed { goes_back } => self.delete_held_pods(*goes_back).await,
        }
    }

    async fn prove_writable(&self) -> Result<()> {
        let Stored { cluster, name, .. } = self;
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

    async fn stderr_tail(&self, _: &InstanceId, _: usize) -> Option<Output> {
        None
    }
}
