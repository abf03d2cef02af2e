//! The changes that we make to a workload, as `kubectl rollout` makes them: a restart by a new time in the template's
//! annotations, and a rollback by an earlier template.

use std::sync::Arc;

use async_trait::async_trait;
use kube::api::Patch;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Kubernetes,
    kind::Name,
    ownership::{MANAGER, written_by},
    stored::Stored,
    workload::has_gate,
};
use crate::{
    model::{Error, Proposal, Result, Temporary, counted},
    platform::{Submitter, conflict::despite_conflicts, difference::difference},
};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

struct Restart(Stored);

/// A rollback of the workload to the revision with this number.
struct Rollback(Stored, u64);

impl Kubernetes {
    /// Prepares a restart of the workload `NAMESPACE/KIND/NAME`.
    pub async fn prepare_restart(&self, target: &str) -> Result<(Proposal, Arc<dyn Submitter>)> {
        let stored = self.stored(&Name::parse(target)?).await?;
        let (state, version) = (stored.state(false), stored.current_version());
        let is_restart = stored
            .earlier
            .last()
            .is_some_and(|earlier| timeless(&earlier.template) == timeless(&stored.current.template));
        // Only a rollout in progress prevents a restart. After a failure, a restart is the way to try the template
        // again.
        let unfinished = version.is_rolling_out().then(|| Error::unfinished(&state.name));
        let proposal = Proposal {
            same_as: is_restart.then_some(version.content),
            refusal: stored.lacks_gate().or(stored.unheld("a restart")).or(unfinished),
            ..stored.proposal()
        };
        Ok((proposal, Arc::new(Restart(stored))))
    }

    pub async fn prepare_rollback(&self, target: &str, to: u64) -> Result<(Proposal, Arc<dyn Submitter>)> {
        let stored = self.stored(&Name::parse(target)?).await?;
        let revision = stored.earlier.iter().chain([&stored.current]).find(|revision| revision.number == to);
        let template = &revision.ok_or_else(|| Error::conflict(format!("revision {to} is gone")))?.template;
        let is_current = timeless(template) == timeless(&stored.current.template);
        let refusal = match is_current {
            true => Some(
                Error::usage("the workload already runs that revision")
                    .hint("`sluicegate restart` replaces its pods"),
            ),
            false => (!has_gate(template)).then(|| {
                Error::usage(format!("revision {to} has no readiness gate, so it cannot be held"))
                    .hint("to go back without the gate, use `kubectl rollout undo`; nothing was changed")
            }),
        };
        let mut proposal = Proposal {
            same_as: is_current.then(|| stored.current_version().content),
            refusal: refusal.or(stored.unheld("a rollback")),
            ..stored.proposal()
        };
        let changes = difference(&stored.current.template, template);
        proposal.outline.iter_mut().for_each(|outline| outline.push_str(&changes));
        Ok((proposal, Arc::new(Rollback(stored, to))))
    }
}

impl Stored {
    fn proposal(&self) -> Proposal {
        let (state, version) = (self.state(false), self.current_version());
        Proposal {
            version: version.number + 1,
            over: version.number,
            outline: Some(format!("{} would be replaced", counted(self.workload.desired(), "pod"))),
            settings: version.settings,
            groups: version.groups,
            queries: state.queries,
            name: state.name,
            ..Proposal::default()
        }
    }

    /// Why `what`, a restart or a rollback, could not be gated: the workload is paused, or its strategy ignores
    /// readiness.
    fn unheld(&self, what: &str) -> Option<Error> {
        if self.workload.is_paused() {
            return Some(self.paused_with_kubectl(&format!("so {what} would not begin")));
        }
        // After a failed Recreate rollout, the pods that served are gone already, so there is nothing left to protect.
        if self.workload.is_recreated() && self.workload.failure().0 == self.id() {
            return None;
        }
        let (strategy, target) = (self.workload.unheld_strategy()?, self.name.target());
        let refusal =
            Error::usage(format!("{target} has the {strategy} strategy, so {what} cannot be gated"));
        Some(refusal.hint("use the RollingUpdate strategy; nothing was changed"))
    }
}

#[async_trait]
impl Submitter for Rollback {
    async fn submit(&self, _: &Temporary, _: bool) -> Result<bool> {
        self.0.revert(self.1).await.map(|()| true)
    }
}

#[async_trait]
impl Submitter for Restart {
    async fn submit(&self, _: &Temporary, _: bool) -> Result<bool> {
        let Stored { cluster, name, workload, .. } = &self.0;
        let api = cluster.api(&name.namespace, &name.kind.resource());
        let template =
            json!({"metadata": {"annotations": {RESTARTED_AT: format!("{:.3}", jiff::Timestamp::now())}}});
        despite_conflicts(|| async {
            let now = cluster.workload(name).await?.filter(|now| workload.is_same_rollout(now));
            let now = now.ok_or_else(|| {
                Error::conflict("someone else has changed the workload, so it was left alone")
            })?;
            let guard = json!({"resourceVersion": now.0.metadata.resource_version});
            let patch = Patch::Merge(json!({"metadata": guard, "spec": {"template": template}}));
            cluster.call(api.patch(&name.name, &written_by(MANAGER), &patch)).await.map(drop)
        })
        .await
        .map(|()| true)
    }
}

/// A digest of the template that a restart does not change. See `Version::release`.
pub fn release_digest(template: &Value) -> String {
    hex::encode(Sha256::digest(json!(timeless(template)).to_string()))
}

/// The parts of a template that a restart leaves as they are.
fn timeless(template: &Value) -> (Value, &Value, &Value) {
    let mut annotations = template["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(RESTARTED_AT);
    (annotations.into(), &template["metadata"]["labels"], &template["spec"])
}
