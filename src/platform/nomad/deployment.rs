//! One Nomad deployment as a rollout: its verdicts, its hand-back and its revert.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use futures::{future::join_all, stream::BoxStream};
use serde_json::{Value, json};

use super::{
    Nomad,
    borrow::Borrowed,
    history::{History, NO_FURTHER_DEPLOYMENT},
    observer::Observer,
    spec::Job,
    wire::{self, Allocation},
};
use crate::{
    http::{Request, patiently},
    model::{Action, Error, InstanceId, Observed, Output, Policy, Result, RolloutName, Snapshot},
    platform::{Revert, Rollout},
};

/// Enough for that many long lines, read from the end of a log.
const BYTES_PER_LINE: usize = 1024;

pub struct Deployment(Arc<Observer>);

impl Deployment {
    pub(super) async fn attach(
        nomad: &Nomad,
        history: &History,
        deployment: &wire::Deployment,
        borrowed: Option<Borrowed>,
    ) -> Result<Box<dyn Rollout>> {
        let job = history.version(deployment.job_version).ok_or_else(|| {
            Error::conflict(format!("Nomad no longer has version {} of the job", deployment.job_version))
        })?;
        // In this order, so that an allocation that joins in between is not taken for an outsider.
        let read = |request: Request| patiently(move || nomad.http.read::<Vec<Allocation>>(request.clone()));
        let of_job = read(nomad.get(&["job", &job.spec.id, "allocations"])).await?;
        let members = read(nomad.get(&["deployment", "allocations", &deployment.id])).await?;
        let members: BTreeSet<String> = members.into_iter().map(|allocation| allocation.id).collect();
        let outsiders =
            of_job.into_iter().filter(|a| a.job_version == job.spec.version && !members.contains(&a.id));
        let outsiders = outsiders.map(|allocation| allocation.id).collect();
        let mut observer = Observer::new(nomad, history, job, deployment.clone());
        (observer.borrowed, observer.outsiders) = (borrowed, outsiders);
        Ok(Box::new(Self(Arc::new(observer))))
    }

    /// The job as it runs, to be watched and not steered.
    pub(super) fn standing(nomad: &Nomad, history: &History, job: &Job) -> Box<dyn Rollout> {
        let state =
            |count: usize| wire::DeploymentGroup { desired_total: count, ..wire::DeploymentGroup::default() };
        let stand_in = wire::Deployment {
            job_version: job.spec.version,
            task_groups: job
                .spec
                .active_groups()
                .map(|group| (group.name.clone(), state(group.count())))
                .collect(),
            create_index: job.spec.job_modify_index,
            ..wire::Deployment::default()
        };
        Box::new(Self(Arc::new(Observer::new(nomad, history, job, stand_in))))
    }

    async fn send(&self, verb: &str, mut body: Value) -> Result<()> {
        let Observer { nomad, deployment, .. } = &*self.0;
        body["DeploymentID"] = json!(deployment.id);
        let reply = nomad.http.send(nomad.put(&["deployment", verb, &deployment.id], body)).await;
        reply.map(drop).map_err(|error| nomad.lacks(error, "submit-job"))
    }

    async fn resubmit(&self, history: &History, stable: &Job) -> Result<Revert> {
        let (Observer { nomad, borrowed, .. }, job) = (&*self.0, &self.0.job());
        // A version that was never handed back has lost its own values. The failed one's are the best guess.
        let originals = history.originals_of(stable).or_else(|| borrowed.clone());
        let own = originals.map_or_else(|| stable.clone(), |originals| originals.restore(stable));
        let borrowed = (!own.spec.is_manual()).then(|| Borrowed::of(&own.spec));
        let held = if borrowed.is_some() { own.to_borrowed() } else { own };
        let source = nomad.source_of(stable).await;
        let rollout = nomad.deploy(&held, Some(job), source, borrowed).await?;
        Ok(Revert::Begun { to_version: stable.spec.version, rollout })
    }
}

#[async_trait]
impl Rollout for Deployment {
    fn title(&self) -> RolloutName {
        let Observer { nomad, spec, deployment, .. } = &*self.0;
        RolloutName { id: deployment.id.clone(), ..nomad.title(spec) }
    }

    fn job_settings(&self) -> BTreeMap<String, String> {
        self.0.spec.settings()
    }

    fn borrowed(&self) -> Option<Value> {
        self.0.borrowed.as_ref().map(|borrowed| json!(borrowed))
    }

    fn inherit(&mut self, borrowed: Option<&Value>) -> bool {
        let Some(observer) = Arc::get_mut(&mut self.0).filter(|observer| observer.spec.looks_borrowed())
        else {
            return true;
        };
        observer.borrowed = borrowed.and_then(|value| serde_json::from_value(value.clone()).ok());
        observer.borrowed.is_some()
    }

    fn refuse_unfit(&self, policy: &Policy) -> Result<()> {
        let job = self.0.job();
        self.0
            .borrowed
            .as_ref()
            .map(|borrowed| borrowed.restore(&job))
            .unwrap_or(job)
            .spec
            .refuse_long_soaks(policy)
    }

    fn is_held(&self) -> bool {
        self.0.spec.awaits_verdicts() && !self.0.is_standing()
    }

    /// Once a system job's deployment has failed, its later versions get none, so no fix or revert could be gated.
    /// An unhealthy allocation would also free its place in the batch for the next node.
    fn fails_by_pausing(&self) -> bool {
        self.0.spec.is_system()
    }

    fn watch(&self) -> BoxStream<'static, Observed<Snapshot>> {
        self.0.watch()
    }

    async fn read(&self) -> Observed<Snapshot> {
        self.0.read().await
    }

    async fn apply(&self, action: &Action) -> Result<()> {
        match action {
            Action::Release(batch) => {
                self.send("allocation-health", json!({"HealthyAllocationIDs": batch})).await
            }
            Action::Promote => {
                // Promotion starts the next batch at once, unless the deployment is paused.
                self.send("pause", json!({"Pause": true})).await?;
                self.send("promote", json!({"All": true})).await
            }
            Action::Pause(_) => self.send("pause", json!({"Pause": true})).await,
            Action::Restart(failure) => {
                // Stopping an allocation instead would take one more old one down with it.
                let nomad = &self.0.nomad;
                let restart = |id: &InstanceId| {
                    nomad.http.send(nomad.put(&["client", "allocation", &id.0, "restart"], json!({})))
                };
                let refusal =
                    join_all(failure.instances.iter().map(restart)).await.into_iter().find_map(Result::err);
                refusal.map_or(Ok(()), |error| Err(nomad.lacks(error, "alloc-lifecycle")))
            }
            Action::Resume => self.send("pause", json!({"Pause": false})).await,
            Action::Fail(_) if self.fails_by_pausing() => self.send("pause", json!({"Pause": true})).await,
            Action::Fail(failure) if failure.instances.is_empty() => self.send("fail", json!({})).await,
            Action::Fail(failure) => {
                let unhealthy = json!({"UnhealthyAllocationIDs": failure.instances});
                match self.send("allocation-health", unhealthy).await {
                    // The allocation has been collected since.
                    Err(error) if error.message.contains("unknown alloc") => {
                        self.send("fail", json!({})).await
                    }
                    result => result,
                }
            }
            Action::Waive(_) | Action::End(_) => Ok(()),
        }
    }

    async fn stderr_tail(&self, instance: &InstanceId, lines: usize) -> Option<Output> {
        let Observer { nomad, spec, .. } = &*self.0;
        let allocations: Vec<Allocation> =
            nomad.http.read(nomad.get(&["job", &spec.id, "allocations"])).await.ok()?;
        let allocation = allocations.iter().find(|allocation| allocation.id == *instance.0)?;
        let task = allocation.suspect(spec.group(&allocation.task_group)?)?;
        let request = nomad.get(&["client", "fs", "logs", &allocation.id]).with("task", Some(task));
        let request =
            request.with("type", Some("stderr")).with("plain", Some(true)).with("origin", Some("end"));
        let reply =
            nomad.http.send(request.with("offset", Some(lines.saturating_mul(BYTES_PER_LINE)))).await.ok()?;
        Output::tail(task, &String::from_utf8_lossy(&reply.body), lines)
    }

    async fn hand_back(&self) -> Result<()> {
        let (Observer { nomad, borrowed, .. }, job) = (&*self.0, &self.0.job());
        let Some(borrowed) = borrowed else { return Ok(()) };
        nomad.hand_back(job, borrowed).await
    }

    async fn revert(&self, wanted: bool) -> Result<Revert> {
        let (Observer { nomad, deployment, .. }, job) = (&*self.0, &self.0.job());
        let history = nomad.history(&job.spec.id).await?;
        let verdict =
            history.deployments.iter().find(|d| d.id == deployment.id).map(|d| &d.status_description);
        // The server reverts a job that we did not borrow, and says so only in these words.
        let by_server =
            verdict.and_then(|words| words.split_once("- rolling back to job version ")?.1.parse().ok());
        if let Some(to_version) = by_server {
            let rollout = nomad.await_deployment(&job.spec.id, job.spec.version + 1, None).await?;
            return Ok(Revert::Begun { to_version, rollout });
        }
        match history.last_stable_before(job.spec.version) {
            _ if !wanted => Ok(Revert::NotWanted),
            _ if history.bars_deployments() => Ok(Revert::Impossible(NO_FURTHER_DEPLOYMENT.into())),
            None => Ok(Revert::Impossible("no earlier version was ever stable".into())),
            Some(stable) if stable.is_twin_of(job) => {
                Ok(Revert::Impossible("the last stable version is the same job".into()))
            }
            Some(stable) => self.resubmit(&history, stable).await,
        }
    }
}
