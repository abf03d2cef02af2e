//! Carries out commands on a job and its deployment: sends verdicts, and submits edited copies of stored versions.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde_json::{Value, json};

use super::{register::Extras, spec::Job, stored::StoredJob};
use crate::{
    http::HttpError,
    model::{InstanceId, PlatformCommand, Result},
};

impl StoredJob {
    pub(super) async fn carry_out(&self, command: &PlatformCommand) -> Result<()> {
        match command {
            PlatformCommand::Approve(batch) => {
                self.send("allocation-health", json!({"HealthyAllocationIDs": batch})).await
            }
            PlatformCommand::Pause => self.send("pause", json!({"Pause": true})).await,
            PlatformCommand::PauseToPace(instance) => {
                self.nomad.prove_may_stop(&instance.0).await.transpose()?;
                self.send("pause", json!({"Pause": true})).await
            }
            PlatformCommand::ProveMayStop(instance) => {
                self.nomad.prove_may_stop(&instance.0).await.unwrap_or(Ok(()))
            }
            PlatformCommand::Resume => self.send("pause", json!({"Pause": false})).await,
            PlatformCommand::Promote => self.send("promote", json!({"All": true})).await,
            PlatformCommand::Restart(ids) => {
                self.restart(&ids.iter().map(|id| (id.clone(), BTreeSet::new())).collect()).await
            }
            PlatformCommand::RestartTasks(batch) => self.restart(batch).await,
            PlatformCommand::ReplaceCrashed => self.reschedule_failed().await,
            PlatformCommand::Stop(ids) => self.nomad.stop_allocations(ids).await,
            PlatformCommand::Fail { failure, undecided } => {
                self.fail([&failure.instances[..], undecided].concat()).await
            }
            PlatformCommand::Delay(delays) => {
                let delayed = |job: &Job| job.without_temporary().to_borrowed().with_temporary(delays, true);
                self.submit_again(self.spec.version, delayed).await
            }
            PlatformCommand::Surge(temporary) => {
                let surged = |job: &Job| {
                    let new = job.without_temporary().held_with(temporary);
                    // After a failure, the job may have these values already. Unchanged, it would get no deployment.
                    if new.raw == job.raw { new.nudged() } else { new }
                };
                self.reschedule_failed().await?;
                self.submit_again(self.spec.version, surged).await
            }
            PlatformCommand::RemoveMarker => self.submit_again(self.spec.version, Job::without_marker).await,
            PlatformCommand::HandBack(own) => {
                self.submit_again(self.spec.version, |job| job.without_temporary().restored(own.as_ref()))
                    .await
            }
            PlatformCommand::Revert { to, counts, own, temporary } => {
                let current = match *temporary == self.spec.temporary() && !temporary.is_empty() {
                    true => Some(self.whole(self.spec.version).await?),
                    false => None,
                };
                let held = |job: &Job| {
                    let own = job.without_temporary().restored(own.as_ref()).with_counts(counts);
                    let held =
                        if own.spec.is_manual() { own } else { own.to_borrowed() }.held_with(temporary);
                    match current.filter(|current| current.content() == job.content()) {
                        Some(current) => held.nudged_like(&current).nudged(),
                        None => held,
                    }
                };
                self.submit_again(*to, held).await
            }
            PlatformCommand::Tag { add, remove } => self.nomad.retag(&self.spec.id, add, remove).await,
            PlatformCommand::RemoveFailed { .. } | PlatformCommand::Explain(_) | PlatformCommand::Tidy => {
                Ok(())
            }
        }
    }

    async fn send(&self, verb: &str, mut body: Value) -> Result<()> {
        let (nomad, id) = (&self.nomad, &self.deployment()?.id);
        body["DeploymentID"] = json!(id);
        let reply = nomad.http.send(nomad.put(&["deployment", verb, id], body)).await;
        reply.map(drop).map_err(|error| nomad.lacks(error, "submit-job"))
    }

    /// Has Nomad replace the job's failed allocations now. A deployment does not count an allocation that waits to be
    /// rescheduled, but does count the approval of its replacement, so it would end one instance early.
    async fn reschedule_failed(&self) -> Result<()> {
        let (nomad, id) = (&self.nomad, &self.spec.id);
        let body = json!({"JobID": id, "EvalOptions": {"ForceReschedule": true}});
        let reply = nomad.http.send(nomad.put(&["job", id, "evaluate"], body)).await;
        reply.map(drop).map_err(|error| nomad.lacks(error, "submit-job"))
    }

    /// Fails the deployment by marking these allocations as unhealthy, or directly if there are none to mark.
    async fn fail(&self, unhealthy: Vec<InstanceId>) -> Result<()> {
        if !unhealthy.is_empty() {
            match self.send("allocation-health", json!({"UnhealthyAllocationIDs": unhealthy})).await {
                // Nomad has garbage-collected the allocation in the meantime.
                Err(error) if error.message.contains("unknown alloc") => {}
                result => return result,
            }
        }
        self.send("fail", json!({})).await
    }

    /// Restarts the named tasks of each allocation in place, or all its running tasks if none is named. Stopping the
    /// allocation instead would make Nomad take one more old allocation down with it.
    async fn restart(&self, batch: &BTreeMap<InstanceId, BTreeSet<String>>) -> Result<()> {
        let (nomad, mut requests) = (&self.nomad, Vec::new());
        for (id, tasks) in batch {
            let named = tasks.iter().map(|task| json!({"TaskName": task}));
            for body in named.chain(tasks.is_empty().then(|| json!({}))) {
                requests.push(nomad.http.send(nomad.put(&["client", "allocation", &id.0, "restart"], body)));
            }
        }
        // Nomad answers only once the tasks have stopped, so a missing reply is no reason to send the request again. A
        // task that Nomad cannot find is no error either, since the name may belong to another group.
        let is_refusal = |error: &HttpError| {
            (error.status().is_some() || error.is_unreachable()) && !error.says("Could not find task runner")
        };
        let refusal = join_all(requests).await.into_iter().filter_map(Result::err).find(is_refusal);
        refusal.map_or(Ok(()), |error| Err(nomad.lacks(error, "alloc-lifecycle")))
    }

    async fn submit_again(&self, version: u64, edit: impl FnOnce(&Job) -> Job) -> Result<()> {
        let (job, source) = tokio::join!(self.whole(version), self.nomad.source_of(&self.spec.id, version));
        let extras = Extras { source, ..Extras::default() };
        self.nomad
            .register(&edit(&job?).for_submission(), self.spec.job_modify_index, &extras)
            .await
            .map(drop)
    }
}
