//! The allocations of a batch or sysbatch job, which are meant to end.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Nomad,
    placement::unplaced,
    spec::Spec,
    wire::{Allocation, Evaluation},
};
use crate::{
    http::Request,
    model::{Group, Instance, InstanceId, Observed, Phase, Run, Snapshot, Verdict},
    platform::Rollout,
};

/// Part of the description of an allocation that Nomad has killed at its time limit. Nothing else tells it from one
/// that has finished, since the status of both is `complete`.
const TIMED_OUT: &str = "exceeded max_run_duration";

pub struct BatchJob {
    pub nomad: Nomad,
    pub spec: Arc<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Current {
    version: u64,
    stop: bool,
    /// `dead` once every allocation has ended, and the scheduler is to place no more.
    status: String,
}

#[async_trait]
impl Rollout for BatchJob {
    fn watch(self: Arc<Self>) -> BoxStream<'static, Observed<Snapshot>> {
        let lists = [self.job(), self.list("allocations"), self.list("evaluations")];
        let changes = stream::select_all(lists.map(|list| self.nomad.http.watch::<IgnoredAny>(list)));
        let read = move |_| {
            let job = self.clone();
            async move { job.read().await }
        };
        changes.ready_chunks(3).then(read).boxed()
    }

    async fn read(&self) -> Observed<Snapshot> {
        let (http, spec) = (&self.nomad.http, &self.spec);
        // The job is read first, so that if it is dead, the allocations that are read next are final.
        let current: Option<Current> = http.read(self.job()).await?;
        let (mut allocations, evaluations): (Vec<Allocation>, Vec<Evaluation>) =
            tokio::try_join!(http.read(self.list("allocations")), http.read(self.list("evaluations")))?;
        let phase = match current {
            None => Phase::Superseded("the job was purged".into()),
            Some(current) if current.stop => Phase::Superseded("the job was stopped".into()),
            Some(current) if current.version != spec.version => {
                Phase::Superseded(format!("version {} has replaced it", current.version))
            }
            Some(current) if current.status == "dead" && !evaluations.iter().any(Evaluation::is_due) => {
                Phase::Succeeded
            }
            Some(_) => Phase::Running,
        };
        allocations.retain(|allocation| allocation.job_version == spec.version);
        allocations.sort_by_key(|allocation| allocation.create_index);
        let latest: BTreeMap<String, &Allocation> = allocations.iter().map(|a| (a.slot(spec), a)).collect();
        let groups = spec.active_groups().map(|group| Group {
            name: group.name.clone(),
            desired: group.count(),
            unplaced: unplaced(&evaluations, spec.job_modify_index, &group.name),
            ..Group::default()
        });
        let instances = latest.into_values().filter_map(|allocation| self.instance(allocation)).collect();
        Ok(Snapshot { phase, groups: groups.collect(), instances, ..Snapshot::default() })
    }
}

impl BatchJob {
    fn instance(&self, allocation: &Allocation) -> Option<Instance> {
        let is_complete = allocation.client_status == "complete";
        let has_timed_out = is_complete && allocation.client_description.contains(TIMED_OUT);
        let has_finished = is_complete && allocation.is_wanted() && !has_timed_out;
        let run = match allocation.run(self.spec.group(&allocation.task_group)?) {
            _ if has_timed_out => Run::Stopped("it ran for longer than its max_run_duration".into()),
            _ if has_finished => Run::Stopped("it has finished".into()),
            // `run` calls an allocation starting if a task is not running, but here that task may have finished.
            Run::Starting(_) if allocation.client_status == "running" => Run::Running,
            run => run,
        };
        Some(Instance {
            id: InstanceId(allocation.id.as_str().into()),
            group: allocation.task_group.clone(),
            number: allocation.index(),
            node: allocation.node_name.clone(),
            run,
            verdict: has_finished.then_some(Verdict::Healthy),
            ..Instance::default()
        })
    }

    fn job(&self) -> Request {
        self.nomad.get(&["job", &self.spec.id]).or_null()
    }

    fn list(&self, of: &str) -> Request {
        self.nomad.get(&["job", &self.spec.id, of])
    }
}
