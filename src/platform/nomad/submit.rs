//! Submitting a job: what became of it before, and the deployment that follows.

use async_trait::async_trait;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{
    Deployment, JobFile, Nomad,
    borrow::Borrowed,
    history::History,
    spec::{Job, Spec, groups_mut},
    wire::{Evaluation, Plan},
};
use crate::{
    http::{HttpError, patiently},
    model::{Error, Result, RolloutName, Shape},
    platform::{Change, Rollout},
};

/// A job that Nomad has validated and compared with what it has. Nothing has been changed yet.
pub struct Prepared {
    pub(super) nomad: Nomad,
    /// As the user wrote it.
    pub(super) own: Job,
    /// As we would submit it.
    pub(super) held: Job,
    pub(super) plan: Plan,
    /// What the user changed, without our own edits.
    pub(super) own_diff: Value,
    pub(super) history: History,
    region: String,
    source: Option<Value>,
    pub previous: Previous,
}

/// What the user asks of a submission, beyond the job.
#[derive(Default)]
pub struct Options {
    /// Submit only over this modify index. 0 means that the job must be new.
    pub check_index: Option<u64>,
    pub preserve_counts: bool,
    pub shape: Shape,
    /// Submit the job as it is, for Nomad to judge.
    pub force: bool,
}

impl Options {
    fn apply(&self, mut job: Job, current: Option<&Job>) -> Result<Job> {
        let index = current.map_or(0, |current| current.spec.job_modify_index);
        if let Some(expected) = self.check_index.filter(|expected| *expected != index) {
            return Err(Error::conflict(format!(
                "job \"{}\" has modify index {index}, not {expected}",
                job.spec.id
            ))
            .hint("someone has changed it since your plan; plan again. Nothing was submitted"));
        }
        let Some(current) = current else { return Ok(job) };
        if self.preserve_counts {
            for (group, raw) in job.spec.task_groups.iter_mut().zip(groups_mut(&mut job.raw)) {
                if let Some(running) = current.spec.group(&group.name) {
                    group.count = running.count;
                    raw.insert("Count".into(), json!(running.count));
                }
            }
        }
        Ok(job.nudged_like(current))
    }
}

/// How the rollout of this same job went, if it is the latest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Previous {
    /// The job is new or has changed.
    None,
    Succeeded,
    /// Its gatekeeper ended before it could hand the job back.
    NotHandedBack,
    Held,
    Failed {
        version: u64,
        cause: String,
    },
}

impl Nomad {
    pub async fn prepare(&self, file: &JobFile, own: Job, options: &Options) -> Result<Prepared> {
        let (nomad, source) = (self.for_job(&own), Some(file.submission()));
        super::review::refuse_ungateable(&own.shaped(options.shape).spec)?;
        let (history, servers) = tokio::try_join!(nomad.history(&own.spec.id), nomad.servers())?;
        nomad.refuse_unfit_system_job(&own, options.shape, &servers).await?;
        let own = options.apply(own, history.current())?;
        let shaped = own.shaped(options.shape);
        let is_native =
            options.shape.keep_gate || own.spec.active_groups().next().is_some() && own.spec.is_manual();
        let (own, held) =
            if is_native || options.force { (shaped.clone(), shaped) } else { (own, shaped.to_borrowed()) };
        // Planning the job's own form also proves that it can be handed back.
        let (own_plan, plan) = tokio::try_join!(nomad.plan(&own), nomad.plan(&held))?;
        if plan.job_modify_index != history.current().map_or(0, |current| current.spec.job_modify_index) {
            return Err(changed_meanwhile(&own));
        }
        let region = nomad.region.clone().unwrap_or_else(|| servers.region().into());
        let mut prepared = Prepared {
            nomad,
            own,
            held,
            plan,
            own_diff: own_plan.diff.clone(),
            history,
            region,
            source,
            previous: Previous::None,
        };
        prepared.previous = prepared.find_previous(&own_plan).await?;
        Ok(prepared)
    }

    /// Registers the job over `current`, and returns the deployment that Nomad makes for it, if any.
    pub(super) async fn deploy(
        &self,
        job: &Job,
        current: Option<&Job>,
        source: Option<Value>,
        borrowed: Option<Borrowed>,
    ) -> Result<Option<Box<dyn Rollout>>> {
        self.register(job, current, source).await?;
        self.await_deployment(&job.spec.id, current.map_or(0, |current| current.spec.version + 1), borrowed)
            .await
    }

    pub(super) async fn hand_back(&self, held: &Job, borrowed: &Borrowed) -> Result<()> {
        self.register(&borrowed.restore(held), Some(held), self.source_of(held).await).await
    }

    /// The text that Nomad's UI shows for a stored version. It is a nicety, so errors are dropped.
    pub(super) async fn source_of(&self, job: &Job) -> Option<Value> {
        let request = self.get(&["job", &job.spec.id, "submission"]).with("version", Some(job.spec.version));
        self.http.find(request).await.ok().flatten()
    }

    /// Guarded by the index of `current`, so that it never overwrites someone else's change.
    async fn register(&self, job: &Job, current: Option<&Job>, source: Option<Value>) -> Result<()> {
        let index = current.map_or(0, |current| current.spec.job_modify_index);
        let body =
            json!({"Job": job.raw, "EnforceIndex": true, "JobModifyIndex": index, "Submission": source});
        let request = self.put(&["jobs"], body);
        let mut attempts = 0;
        let result = patiently(|| {
            attempts += 1;
            self.http.send(request.clone())
        });
        match result.await {
            Ok(_) => Ok(()),
            // An earlier attempt may have got through without its reply.
            Err(error) if is_stale(&error) && attempts > 1 && self.plan(job).await?.diff["Type"] == "None" => Ok(()),
            Err(error) if is_stale(&error) => Err(changed_meanwhile(job)),
            Err(error) if error.is_transient() && !error.is_unreachable() => {
                Err(Error::from(error).hint("the job may have been submitted; if so it is held, and running the same command again resumes it"))
            }
            Err(error) => Err(self.refusal(error)),
        }
    }

    /// Waits for the scheduler to look at this version. A job with nothing to deploy is handed back.
    pub(super) async fn await_deployment(
        &self,
        job: &str,
        version: u64,
        borrowed: Option<Borrowed>,
    ) -> Result<Option<Box<dyn Rollout>>> {
        let mut evaluations = self.http.watch::<Vec<Evaluation>>(self.get(&["job", job, "evaluations"]));
        while let Some(reply) = evaluations.next().await {
            let is_busy = reply.map_or(true, |evaluations| evaluations.iter().any(Evaluation::is_due));
            let history = self.history(job).await.map_err(|error| {
                error.hint("the job was submitted and is held; running the same command again resumes it")
            })?;
            if let Some(deployment) = history.deployment_of(version) {
                // The two lists are read side by side, so the versions may be the older.
                if history.version(version).is_some() {
                    return Ok(Some(Deployment::attach(self, &history, deployment, borrowed).await?));
                }
            }
            match history.current() {
                Some(current) if current.spec.version == version && is_busy => {}
                Some(current) if current.spec.version == version => {
                    if let Some(borrowed) = &borrowed {
                        self.hand_back(current, borrowed).await?;
                    }
                    break;
                }
                _ => {
                    return Err(Error::conflict(format!(
                        "someone replaced version {version} of \"{job}\" before its rollout began"
                    )));
                }
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Change for Prepared {
    fn title(&self) -> RolloutName {
        let version = self.history.current().map_or(0, |current| current.spec.version);
        self.nomad.title(&Spec { region: Some(self.region.clone()), version, ..self.held.spec.clone() })
    }

    fn modify_index(&self) -> u64 {
        self.plan.job_modify_index
    }

    fn next_version(&self) -> (u64, Option<Value>) {
        let version = self.history.current().map_or(0, |current| current.spec.version + 1);
        (version, self.borrowed().map(|borrowed| json!(borrowed)))
    }

    async fn submit(&self) -> Result<Option<Box<dyn Rollout>>> {
        let job = if self.plan.changes_nothing() { self.held.nudged() } else { self.held.clone() };
        self.nomad.deploy(&job, self.history.current(), self.source.clone(), self.borrowed()).await
    }

    async fn resume(&self) -> Result<Option<Box<dyn Rollout>>> {
        self.nomad.await_deployment(&self.own.spec.id, self.title().version, self.borrowed()).await
    }
}

impl Prepared {
    /// For `Previous::NotHandedBack`.
    pub async fn hand_back(&self) -> Result<()> {
        match (self.history.current(), self.borrowed()) {
            (Some(current), Some(borrowed)) => self.nomad.hand_back(current, &borrowed).await,
            _ => Ok(()),
        }
    }

    pub(super) fn borrowed(&self) -> Option<Borrowed> {
        (self.held.raw != self.own.raw).then(|| Borrowed::of(&self.own.spec))
    }

    async fn find_previous(&self, own_plan: &Plan) -> Result<Previous> {
        let Some(current) = self.history.current() else { return Ok(Previous::None) };
        let (version, is_held_form) = (current.spec.version, self.plan.changes_nothing());
        if !is_held_form && !own_plan.changes_nothing() {
            return self.find_reverted().await;
        }
        let succeeded = if is_held_form && self.borrowed().is_some() {
            Previous::NotHandedBack
        } else {
            Previous::Succeeded
        };
        Ok(match self.history.deployment_of(version) {
            Some(deployment) if deployment.status == "failed" => {
                Previous::Failed { version, cause: deployment.status_description.clone() }
            }
            Some(deployment) if deployment.status == "successful" => succeeded,
            Some(deployment) if deployment.is_active() && is_held_form => Previous::Held,
            _ if self.history.is_hand_back(current) => succeeded,
            // Someone is rolling it out without a gate, which a new version puts right.
            Some(_) => Previous::None,
            None if !is_held_form || current.spec.stable || current.spec.active_groups().next().is_none() => {
                succeeded
            }
            None if self.is_being_scheduled(version).await? => Previous::Held,
            // Nomad forgets a deployment after an hour, but marks only a successful version stable.
            None => Previous::Failed { version, cause: "it never became stable".into() },
        })
    }

    async fn is_being_scheduled(&self, version: u64) -> Result<bool> {
        let (nomad, job) = (&self.nomad, &self.own.spec.id);
        let evaluations: Vec<Evaluation> =
            patiently(|| nomad.http.read(nomad.get(&["job", job, "evaluations"]))).await?;
        Ok(evaluations.iter().any(Evaluation::is_due)
            || patiently(|| nomad.deployments(job))
                .await?
                .iter()
                .any(|deployment| deployment.job_version == version))
    }

    /// A file equals a stored version if both differ from the current one in the same way.
    async fn find_reverted(&self) -> Result<Previous> {
        let Some((failed, deployment)) = self.history.reverted_failure() else { return Ok(Previous::None) };
        let is_same = self.nomad.plan(failed).await.is_ok_and(|plan| plan.diff == self.plan.diff);
        let cause = format!("{}, and was reverted", deployment.status_description);
        Ok(if is_same { Previous::Failed { version: failed.spec.version, cause } } else { Previous::None })
    }
}

fn is_stale(error: &HttpError) -> bool {
    error.body().contains("Enforcing job modify index")
}

fn changed_meanwhile(job: &Job) -> Error {
    Error::conflict(format!(
        "someone else changed job \"{}\" at the same time, so it was left alone",
        job.spec.id
    ))
    .hint("look at their change with `nomad job history -p`, then run again")
}
