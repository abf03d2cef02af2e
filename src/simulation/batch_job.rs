//! The model of a batch job, such as a migration. It has one allocation, and no deployment.

use super::{
    adapter::Adapter,
    nomad::{Allocation, Check, Job, JobVersion, Nomad, Status, Task},
    scenario::{Millis, Scenario, Trouble},
};
use crate::model::{Phase, Snapshot};

const RUNS_FOR: Millis = 3000;

impl Nomad {
    pub fn start_batch_job(&mut self, job: Job, now: Millis) {
        self.allocations.push(Allocation::new(0, 0, job, self.versions.len(), now));
        self.versions.push(JobVersion {
            status: Status::Successful,
            is_collected: true,
            ..JobVersion::new(job)
        });
        (self.runs, self.index) = (self.runs + 1, self.index + 1);
    }

    pub fn step_batch_job(&mut self, id: usize, scenario: &Scenario, now: Millis) {
        let allocation = &mut self.allocations[id];
        let task;
        (task, allocation.healthy, allocation.due) = match (allocation.task, scenario.trouble) {
            (Task::Starting, _) => (Task::Running, None, Some(now + RUNS_FOR)),
            (_, Trouble::None) => (Task::Stopped, Some(true), None),
            _ => (Task::Crashed, Some(false), None),
        };
        self.set(id, task, Check::Unregistered, now);
    }

    /// Garbage-collects the batch job, as Nomad does some hours after it has ended.
    pub fn forget_batch_job(&mut self) {
        if !self.allocations.iter().any(Allocation::is_live) {
            (self.versions, self.allocations, self.index) = (Vec::new(), Vec::new(), self.index + 1);
        }
    }
}

impl Adapter<'_> {
    pub fn batch_job(&self, number: usize) -> Snapshot {
        let is_running = self.nomad.allocations.iter().any(Allocation::is_live);
        Snapshot {
            phase: if is_running { Phase::Running } else { Phase::Succeeded },
            ..self.snapshot(number, false)
        }
    }
}
