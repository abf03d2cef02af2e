//! A workload's pods as a rollout.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::{future::try_join_all, stream::BoxStream};
use serde_json::json;

use super::{
    observer::{Mode, Observer},
    stored::Stored,
    workload::{FAILED, FINISHED, PAUSED, STABLE},
};
use crate::{
    model::{
        Action, Error, Failure, InstanceId, Observed, OnFailure, Output, Policy, Result, RolloutName,
        Snapshot,
    },
    platform::{Revert, Rollout, refuse_long_soak},
};

pub struct Pods(Arc<Observer>);

impl Pods {
    pub fn boxed(stored: &Stored, mode: Mode) -> Box<dyn Rollout> {
        Box::new(Self(Observer::new(stored, mode)))
    }

    fn refuse_pause(&self) -> Result<()> {
        let Some(strategy) = self.0.stored.workload.unheld_strategy() else { return Ok(()) };
        Err(Error::usage(format!("a pause would hold nothing, because the {strategy} strategy does not wait for new pods to be ready")).hint("use the RollingUpdate strategy"))
    }
}

#[async_trait]
impl Rollout for Pods {
    fn title(&self) -> RolloutName {
        let stored = &self.0.stored;
        let id = if self.0.mode == Mode::Rollout { stored.id() } else { String::new() };
        RolloutName { id, key: stored.name.key(self.is_upkeep()), ..stored.title() }
    }

    fn job_settings(&self) -> BTreeMap<String, String> {
        self.0.stored.settings()
    }

    fn refuse_unfit(&self, policy: &Policy) -> Result<()> {
        let Stored { name, workload, .. } = &self.0.stored;
        if self.0.mode == Mode::Rollout {
            if policy.retries > 0 {
                return Err(Error::usage(
                    "Kubernetes cannot restart a pod in place, so --retries does not apply",
                )
                .hint("leave it out; a liveness probe restarts a container"));
            }
            if policy.min_available.is_some() {
                return Err(Error::usage(
                    "a held pod serves nobody, so holding it cannot keep --min-available",
                )
                .hint("leave it out, and set the workload's maxUnavailable"));
            }
            if policy.on_failure == Some(OnFailure::Pause) {
                self.refuse_pause()?;
            }
        }
        refuse_long_soak(&name.name, policy, workload.timing(), &[])
    }

    fn cautions(&self) -> Vec<String> {
        let Stored { workload, .. } = &self.0.stored;
        let containers = |list: &str| {
            workload.template()["spec"][list].as_array().cloned().unwrap_or_default().into_iter()
        };
        let lasting = containers("initContainers")
            .filter(|init| init["restartPolicy"] == "Always")
            .chain(containers("containers"));
        let unprobed = lasting.filter(|container| container["readinessProbe"].is_null());
        let mut cautions: Vec<String> =
            unprobed.map(|container| format!("container {} has no readiness probe, so it counts as good once it is registered and running", container["name"])).collect();
        if self.0.stored.services().is_empty() {
            cautions.push("its pods name no service, so they count as good once they are running".into());
        }
        cautions.extend(
            workload.is_recreated().then(|| {
                "the Recreate strategy removes every old pod before the gate can hold anything".into()
            }),
        );
        cautions
    }

    fn is_upkeep(&self) -> bool {
        matches!(self.0.mode, Mode::Upkeep(_))
    }

    fn upkeep(&self) -> Option<Box<dyn Rollout>> {
        (self.0.mode == Mode::Rollout).then(|| Self::boxed(&self.0.stored, Mode::Upkeep(true)))
    }

    fn is_held(&self) -> bool {
        self.0.mode != Mode::Standing
    }

    fn watch(&self) -> BoxStream<'static, Observed<Snapshot>> {
        self.0.watch()
    }

    async fn read(&self) -> Observed<Snapshot> {
        self.0.read().await
    }

    async fn apply(&self, action: &Action) -> Result<()> {
        let Stored { name, workload, .. } = &self.0.stored;
        match action {
            Action::Release(batch) => {
                try_join_all(batch.iter().map(|id| self.0.open_gate(id))).await.map(drop)
            }
            _ if self.is_upkeep() => Err(Error::usage(format!(
                "{} has no rollout under way, only pods that are judged on their own",
                name.target()
            ))
            .hint("approve such a pod, or delete it")),
            Action::Pause(_) => {
                self.refuse_pause()?;
                // Not `spec.paused`: changing that races with the controller, and only a Deployment has it.
                self.0.annotate(json!({PAUSED: self.0.stored.id()})).await
            }
            Action::Resume if workload.spec()["paused"] == true => {
                Err(Error::usage("it was paused with kubectl").hint("run `kubectl rollout resume`"))
            }
            Action::Resume => self.0.annotate(json!({PAUSED: null})).await,
            Action::Fail(failure) => self.0.fail(failure).await,
            Action::Promote | Action::Restart(_) => {
                Err(Error::usage("Kubernetes has neither canaries nor restarts in place"))
            }
            Action::Waive(_) | Action::End(_) => Ok(()),
        }
    }

    async fn keep_failure(&self, failure: &Failure) -> Result<()> {
        let Stored { cluster, name, workload, .. } = &self.0.stored;
        let now = cluster.workload(name).await?.filter(|now| workload.is_same_rollout(now));
        if now.is_some_and(|now| now.failure().0 != self.0.stored.id()) {
            self.0.fail(failure).await
        } else {
            Ok(())
        }
    }

    async fn stderr_tail(&self, _: &InstanceId, _: usize) -> Option<Output> {
        None
    }

    async fn hand_back(&self) -> Result<()> {
        let Stored { workload, current, .. } = &self.0.stored;
        let mut notes = json!({FINISHED: self.0.stored.id(), PAUSED: null, FAILED: null});
        if workload.partition() == 0 && workload.unheld_strategy() != Some("OnDelete") {
            notes[STABLE] = json!(current.hash);
        }
        self.0.annotate(notes).await
    }

    async fn revert(&self, wanted: bool) -> Result<Revert> {
        if wanted { self.0.revert().await } else { Ok(Revert::NotWanted) }
    }
}
