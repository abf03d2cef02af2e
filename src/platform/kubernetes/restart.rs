//! A restart, made as `kubectl rollout restart` makes it: by a new time in the template's annotations.

use std::sync::Arc;

use async_trait::async_trait;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{Kubernetes, kind::Name, stored::Stored};
use crate::{
    model::{Error, Proposal, Result, Temporary},
    platform::{Change, conflict::despite_conflicts},
};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

struct Restart(Stored);

impl Kubernetes {
    /// From `NAMESPACE/KIND/NAME`.
    pub async fn prepare_restart(&self, target: &str) -> Result<(Proposal, Arc<dyn Change>)> {
        let stored = self.stored(&Name::parse(target)?).await?;
        let (state, version) = (stored.state(false), stored.current_version());
        let is_restart = stored
            .earlier
            .last()
            .is_some_and(|earlier| timeless(&earlier.template) == timeless(&stored.current.template));
        let strategy = stored.workload.unheld_strategy().map(|strategy| {
            Error::usage(format!(
                "{} has the {strategy} strategy, so a restart cannot be gated",
                state.name.target
            ))
            .hint("use the RollingUpdate strategy; nothing was changed")
        });
        // Another restart is the way out of one that has failed.
        let is_open = version.rollout.is_some() && (version.is_rolling_out() || !is_restart);
        let proposal = Proposal {
            version: version.number + 1,
            over: version.number,
            same_as: is_restart.then_some(version.content),
            refusal: stored.lacks_gate().or(strategy).or(is_open.then(|| Error::unfinished(&state.name))),
            outline: Some(format!("{} pods would be replaced", stored.workload.desired())),
            settings: version.settings,
            groups: version.groups,
            queries: state.queries,
            name: state.name,
            ..Proposal::default()
        };
        Ok((proposal, Arc::new(Restart(stored))))
    }
}

#[async_trait]
impl Change for Restart {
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
            cluster.call(api.patch(&name.name, &PatchParams::default(), &patch)).await.map(drop)
        })
        .await
        .map(|()| true)
    }
}

/// The parts of a template that a restart leaves as they are.
fn timeless(template: &Value) -> (Value, &Value, &Value) {
    let mut annotations = template["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(RESTARTED_AT);
    (annotations.into(), &template["metadata"]["labels"], &template["spec"])
}
