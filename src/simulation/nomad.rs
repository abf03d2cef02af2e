//! A model of Nomad: job versions, deployments and the scheduler.

use std::collections::BTreeMap;

use super::scenario::{Millis, Scenario, Trouble};
use crate::model::TemporaryValues;

/// How long Nomad's own health tracking takes.
pub const OWN_SOAK: Millis = 10_000;
/// The content of the version that the scenario is about.
pub const NEW: u8 = 2;
pub const DRAINED: &str = "n1";

/// Who judges the health of a version's allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Nomad's own health tracking judges them.
    Own,
    /// The job itself says `health_check = "manual"`, so it waits for a gatekeeper's verdicts.
    Manual,
    /// sluicegate has switched the job to `manual` for this rollout, and must switch it back.
    Borrowed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub content: u8,
    /// The job's own count, without extra instances.
    pub count: usize,
    pub form: Form,
    /// What sluicegate has changed for the length of the rollout. It is the same in every group.
    pub temporary: TemporaryValues,
    pub is_delay_step: bool,
    pub is_stopped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Paused,
    Successful,
    Failed,
    Cancelled,
}

/// Each version has one deployment, with the version's number as its ID.
#[derive(Clone, Debug)]
pub struct JobVersion {
    pub job: Job,
    pub status: Status,
    pub is_stable: bool,
    pub canaries: usize,
    pub is_promoted: bool,
    pub reverted_to: Option<usize>,
    pub is_unplaced: bool,
    /// Its deployment has been garbage-collected.
    pub is_collected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Unregistered,
    Critical,
    Warning,
    Passing,
    /// The check still says passing, as it did before the task's restart.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Starting,
    Running,
    Crashed,
    Stopped,
}

#[derive(Clone, Debug)]
pub struct Allocation {
    pub group: usize,
    pub slot: usize,
    pub node: &'static str,
    pub content: u8,
    pub marker: Option<u64>,
    pub version: usize,
    pub is_in_place: bool,
    pub is_canary: bool,
    pub was_promoted: bool,
    pub displaced_one: bool,
    pub is_replacement: bool,
    pub healthy: Option<bool>,
    pub task: Task,
    pub has_had_a_fault: bool,
    pub is_collected: bool,
    /// A gatekeeper has stopped it, so it is replaced even during a pause.
    pub was_evicted: bool,
    pub restarts: u64,
    /// How often a gatekeeper has restarted it after a failure.
    pub retries: usize,
    /// When it was last restarted as one of a batch.
    pub restarted_at: Option<Millis>,
    /// The value that its task has started with.
    pub value: Value,
    /// The times at which its template has asked for a restart since then.
    pub asks: Vec<Millis>,
    pub check: Check,
    /// The catalog's indexes of its registration and of its last change.
    pub indexes: (u64, u64),
    /// Every state that it has had, and since when.
    pub log: Vec<(Millis, Task, Check)>,
    /// It takes its next step by itself at this time.
    pub due: Option<Millis>,
}

/// The value that a job's template reads. When it changes, the template asks sluicegate for a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    pub number: usize,
    pub is_bad: bool,
}

#[derive(Default)]
pub struct Nomad {
    pub value: Value,
    /// For a version: the number of the release that its tag keeps.
    pub tags: BTreeMap<usize, u64>,
    pub versions: Vec<JobVersion>,
    pub allocations: Vec<Allocation>,
    /// Grows with every change to Nomad. `catalog_index` does the same for the catalog.
    pub index: u64,
    pub catalog_index: u64,
    /// A person has mended the trouble.
    pub is_mended: bool,
    /// The nodes that are eligible, in a drain of several.
    pub open_nodes: Option<Vec<&'static str>>,
    /// Each instance is placed on the node that has the fewest, unless that node has no room.
    pub spreads: bool,
    pub full_node: Option<&'static str>,
    /// How often the job has been started, if it is a batch job.
    pub runs: usize,
}

impl Job {
    pub fn new(content: u8, count: usize, form: Form) -> Self {
        Self {
            content,
            count,
            form,
            temporary: TemporaryValues::default(),
            is_delay_step: false,
            is_stopped: false,
        }
    }

    pub fn plain(self) -> Self {
        Self { is_stopped: self.is_stopped, ..Self::new(self.content, self.count, self.form) }
    }

    pub fn total(self) -> usize {
        if self.is_stopped { 0 } else { self.count + self.temporary.extra }
    }

    pub fn batch_size(self, scenario: &Scenario) -> usize {
        self.temporary.batch_size.unwrap_or(scenario.max_parallel)
    }
}

impl Allocation {
    pub fn new(group: usize, slot: usize, job: Job, version: usize, now: Millis) -> Self {
        Self {
            group,
            slot,
            node: "elsewhere",
            content: job.content,
            marker: job.temporary.marker,
            version,
            is_in_place: false,
            is_canary: false,
            was_promoted: false,
            displaced_one: false,
            is_replacement: false,
            healthy: None,
            task: Task::Starting,
            has_had_a_fault: false,
            is_collected: false,
            was_evicted: false,
            restarts: 0,
            retries: 0,
            restarted_at: None,
            value: Value::default(),
            asks: Vec::new(),
            check: Check::Unregistered,
            indexes: (0, 0),
            log: vec![(now, Task::Starting, Check::Unregistered)],
            due: Some(now + 150 + 70 * slot as u64),
        }
    }

    pub fn has_the_trouble(&self, scenario: &Scenario) -> bool {
        if scenario.has_marker() {
            return self.value.is_bad;
        }
        let is_new = if scenario.maintenance.is_some() { self.renewed_at() > 0 } else { self.content == NEW };
        (is_new, self.group, self.slot) == (true, 0, scenario.slot)
            && !(scenario.spares_first_pass && self.marker.is_some())
    }

    /// When it was placed, or restarted as one of a batch.
    pub fn renewed_at(&self) -> Millis {
        self.restarted_at.unwrap_or(self.log[0].0)
    }

    /// Whether `job` would update this allocation in place.
    pub fn fits(&self, job: Job, scenario: &Scenario) -> bool {
        let tasks = |content: u8| if content == NEW && scenario.changes_only_a_check { 1 } else { content };
        (tasks(self.content), self.marker) == (tasks(job.content), job.temporary.marker)
    }

    pub fn is_live(&self) -> bool {
        matches!(self.task, Task::Starting | Task::Running)
    }
}

impl JobVersion {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            status: Status::Running,
            is_stable: false,
            canaries: 0,
            is_promoted: false,
            reverted_to: None,
            is_unplaced: false,
            is_collected: false,
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.status, Status::Running | Status::Paused)
    }
}

impl Nomad {
    pub fn latest(&self) -> Option<&JobVersion> {
        self.versions.last()
    }

    pub fn members(&self, version: usize) -> impl Iterator<Item = (usize, &Allocation)> {
        self.allocations.iter().enumerate().filter(move |(_, allocation)| allocation.version == version)
    }

    pub fn register(&mut self, job: Job, scenario: &Scenario, now: Millis) {
        if scenario.is_batch {
            return self.start_batch_job(job, now);
        }
        let number = self.versions.len();
        self.versions.iter_mut().filter(|old| old.is_active()).for_each(|old| old.status = Status::Cancelled);
        if scenario.has_marker() {
            self.stop_in_place_of_crashed(job, now);
        }
        for id in 0..self.allocations.len() {
            let allocation = &mut self.allocations[id];
            if allocation.is_live() && (allocation.is_canary || allocation.slot >= job.total()) {
                self.set(id, Task::Stopped, Check::Unregistered, now);
            } else if allocation.is_live() && allocation.fits(job, scenario) {
                (allocation.version, allocation.is_in_place, allocation.healthy) = (number, true, None);
                // Another check is registered, and starts as critical.
                if std::mem::replace(&mut allocation.content, job.content) != job.content {
                    allocation.due = Some(now + 300);
                    let task = allocation.task;
                    self.set(id, task, Check::Critical, now);
                }
            }
        }
        let replaces = self.allocations.iter().any(|old| old.is_live() && old.version != number);
        let has_in_place = self.members(number).next().is_some();
        let canaries = if replaces && !has_in_place { scenario.canary.min(job.total()) } else { 0 };
        self.versions.push(JobVersion { canaries, ..JobVersion::new(job) });
        self.schedule(scenario, now);
    }

    /// A smaller count should remove an allocation that has crashed, but Nomad stops one that runs instead.
    fn stop_in_place_of_crashed(&mut self, job: Job, now: Millis) {
        let is_current = |it: &&Allocation| it.version + 1 == self.versions.len();
        let crashed = self.allocations.iter().filter(is_current).filter(|it| it.task == Task::Crashed);
        let is_surplus = |it: &&Allocation| {
            let is_replaced =
                self.allocations.iter().any(|by| by.is_live() && (by.group, by.slot) == (it.group, it.slot));
            it.slot >= job.total() && !is_replaced
        };
        for group in Vec::from_iter(crashed.filter(is_surplus).map(|it| it.group)) {
            let victim = self.allocations.iter().position(|it| it.group == group && it.is_live());
            victim.into_iter().for_each(|id| self.set(id, Task::Stopped, Check::Unregistered, now));
        }
    }

    /// Runs the scheduler. Call it after every change.
    pub fn schedule(&mut self, scenario: &Scenario, now: Millis) {
        self.index += 1;
        let Some(number) = self.versions.len().checked_sub(1) else { return };
        let version = self.versions[number].clone();
        let needs_promotion = version.canaries > 0 && !version.is_promoted;
        let healthy = self.members(number).filter(|(_, member)| member.healthy == Some(true)).count();
        let only_replaces = version.status == Status::Successful && scenario.maintenance.is_some();
        if !version.is_active() && !only_replaces {
            return;
        }
        if !only_replaces && !needs_promotion && healthy >= scenario.groups * version.job.total() {
            (self.versions[number].status, self.versions[number].is_stable) =
                (Status::Successful, !version.job.is_stopped);
            return;
        }
        if version.status == Status::Paused {
            return self.replace_evicted(now);
        }
        if needs_promotion
            && version.job.form != Form::Borrowed
            && scenario.auto_promote
            && self.promote(scenario, now)
        {
            return;
        }
        let slots =
            (0..scenario.groups).flat_map(|group| (0..version.job.total()).map(move |slot| (group, slot)));
        let mut slots: Vec<(usize, usize)> = slots.collect();
        // Placements come first, and count towards the batch.
        slots.sort_by_key(|&(group, slot)| (group, self.old_in(group, slot, number).is_some()));
        for (group, slot) in slots {
            let in_group =
                || self.members(number).map(|(_, member)| member).filter(|member| member.group == group);
            let awaited = |member: &&Allocation| member.is_live() || member.due.is_some();
            if in_group().filter(awaited).any(|member| member.slot == slot)
                || needs_promotion && slot >= version.canaries
            {
                continue;
            }
            let old = self.old_in(group, slot, number).filter(|_| !needs_promotion);
            if old.is_some()
                && in_group().filter(awaited).filter(|member| member.healthy != Some(true)).count()
                    >= version.job.batch_size(scenario)
            {
                continue;
            }
            if scenario.trouble == Trouble::Unplaceable && version.job.content == NEW && !self.is_mended {
                self.versions[number].is_unplaced = true;
                return;
            }
            let is_replacement = in_group().any(|member| member.slot == slot);
            self.versions[number].is_unplaced = false;
            old.into_iter().for_each(|old| self.set(old, Task::Stopped, Check::Unregistered, now));
            self.allocations.push(Allocation {
                node: self.node_for(slot, now),
                is_canary: needs_promotion,
                displaced_one: old.is_some(),
                is_replacement,
                ..Allocation::new(group, slot, version.job, number, now)
            });
        }
    }

    fn replace_evicted(&mut self, now: Millis) {
        let number = self.versions.len() - 1;
        for id in 0..self.allocations.len() {
            if std::mem::take(&mut self.allocations[id].was_evicted) {
                let Allocation { group, slot, .. } = self.allocations[id];
                let new = Allocation::new(group, slot, self.versions[number].job, number, now);
                self.allocations.push(Allocation { displaced_one: true, ..new });
            }
        }
    }

    /// The node for a new allocation. Unless `open_nodes` is set, every other one of the first instances is on the node
    /// that is drained.
    fn node_for(&self, slot: usize, now: Millis) -> &'static str {
        match &self.open_nodes {
            Some(open) if self.spreads => {
                let load = |node: &&str| {
                    self.allocations.iter().filter(|it| it.is_live() && it.node == *node).count()
                };
                open.iter().copied().filter(|node| self.full_node != Some(node)).min_by_key(load).unwrap()
            }
            Some(open) => open[self.allocations.len() % open.len()],
            None if now == 0 && slot.is_multiple_of(2) => DRAINED,
            None => "elsewhere",
        }
    }

    pub fn is_drained(&self, node: &str) -> bool {
        self.open_nodes.as_ref().map_or(node == DRAINED, |open| !open.contains(&node))
    }

    fn old_in(&self, group: usize, slot: usize, version: usize) -> Option<usize> {
        self.allocations
            .iter()
            .position(|old| (old.group, old.slot) == (group, slot) && old.version != version && old.is_live())
    }

    pub fn canaries_are_healthy(&self, scenario: &Scenario) -> bool {
        let healthy =
            self.allocations.iter().filter(|a| a.is_canary && a.is_live() && a.healthy == Some(true)).count();
        self.latest().is_some_and(|version| {
            version.is_active() && version.canaries > 0 && healthy >= version.canaries * scenario.groups
        })
    }

    pub fn promote(&mut self, scenario: &Scenario, now: Millis) -> bool {
        if !self.canaries_are_healthy(scenario) {
            return false;
        }
        let number = self.versions.len() - 1;
        self.versions[number].is_promoted = true;
        for id in 0..self.allocations.len() {
            let canary = &mut self.allocations[id];
            if canary.is_canary && canary.is_live() {
                // It is registered anew, and its check starts as critical.
                (canary.is_canary, canary.was_promoted, canary.due) = (false, true, Some(now + 300));
                let (group, slot, task) = (canary.group, canary.slot, canary.task);
                self.set(id, task, Check::Critical, now);
                let is_free = |slot: &usize| {
                    !self.allocations.iter().any(|a| a.is_live() && (a.group, a.slot) == (group, *slot))
                };
                let job = self.versions[number].job;
                // Nomad stops the old one only if the group is over its count. Its replacement gets a free index.
                match (self.old_in(group, slot, number), (job.count..job.total()).find(is_free)) {
                    (Some(old), Some(free)) => self.allocations[old].slot = free,
                    (Some(old), None) => self.set(old, Task::Stopped, Check::Unregistered, now),
                    (None, _) => {}
                }
            }
        }
        self.schedule(scenario, now);
        true
    }

    pub fn fail(&mut self, scenario: &Scenario, now: Millis) {
        let number = self.versions.len() - 1;
        self.versions[number].status = Status::Failed;
        self.index += 1;
        let failed = self.versions[number].job;
        let stable = self
            .versions
            .iter()
            .rposition(|version| version.is_stable)
            .filter(|stable| self.versions[*stable].job.content != failed.content);
        if let Some(stable) = stable.filter(|_| scenario.auto_revert && failed.form != Form::Borrowed) {
            self.versions[number].reverted_to = Some(stable);
            self.register(self.versions[stable].job, scenario, now);
        }
    }

    /// Every change to an allocation goes through here, so that its log is whole.
    pub fn set(&mut self, id: usize, task: Task, check: Check, now: Millis) {
        let allocation = &mut self.allocations[id];
        self.index += u64::from(task != allocation.task);
        if check != allocation.check && check != Check::Stale {
            self.catalog_index += 1;
            let created = if matches!(allocation.check, Check::Unregistered | Check::Stale) {
                self.catalog_index
            } else {
                allocation.indexes.0
            };
            allocation.indexes = (created, self.catalog_index);
        }
        if (task, check) != (allocation.task, allocation.check) {
            allocation.log.push((now, task, check));
        }
        (allocation.task, allocation.check) = (task, check);
        allocation.due.take_if(|_| task == Task::Stopped);
    }

    pub fn restart(&mut self, id: usize, now: Millis) {
        if self.allocations[id].is_live() {
            self.set(id, Task::Starting, Check::Unregistered, now);
            (self.allocations[id].restarts, self.allocations[id].due) =
                (self.allocations[id].restarts + 1, Some(now + 200));
        }
    }

    pub fn restart_in_a_batch(&mut self, id: usize, scenario: &Scenario, now: Millis) {
        let (allocation, index) = (&mut self.allocations[id], self.catalog_index);
        let (was_passing, indexes) = (allocation.check == Check::Passing, allocation.indexes);
        allocation.restarted_at = Some(now);
        let is_stale =
            was_passing && allocation.has_the_trouble(scenario) && scenario.trouble == Trouble::Stale;
        self.restart(id, now);
        if is_stale && !self.is_mended {
            self.set(id, Task::Starting, Check::Stale, now);
            (self.allocations[id].indexes, self.catalog_index) = (indexes, index);
        }
    }

    /// An allocation starts, registers, passes its check or recovers, as far as its trouble lets it.
    pub fn step(&mut self, id: usize, scenario: &Scenario, now: Millis) {
        if scenario.is_batch {
            return self.step_batch_job(id, scenario, now);
        }
        let allocation = &mut self.allocations[id];
        allocation.due = None;
        if allocation.task == Task::Starting {
            (allocation.value, allocation.asks) = (self.value, Vec::new());
        }
        let is_struck = allocation.has_the_trouble(scenario) && !self.is_mended;
        let trouble = if is_struck { scenario.trouble } else { Trouble::None };
        let (task, check, next) = match (allocation.task, allocation.check, trouble) {
            (Task::Stopped, ..) => return,
            // The crashed allocation has waited out its delay, and is rescheduled.
            (Task::Crashed, ..) => return self.schedule(scenario, now),
            // Nomad waits longer after each crash, and a bad value causes many.
            (Task::Starting, _, Trouble::Crashes) if scenario.has_marker() => {
                (Task::Crashed, Check::Unregistered, Some(3_600_000))
            }
            (Task::Starting, _, Trouble::Crashes) => (Task::Crashed, Check::Unregistered, Some(5000)),
            (Task::Starting, _, Trouble::CrashesOnce) if !allocation.is_replacement => {
                (Task::Crashed, Check::Unregistered, Some(5000))
            }
            (Task::Starting, Check::Stale, _) => (Task::Running, Check::Stale, Some(100)),
            (_, Check::Stale, Trouble::Stale) => return,
            (Task::Starting, ..) => (Task::Running, Check::Unregistered, Some(100)),
            (_, _, Trouble::Unregistered) => return,
            (_, Check::Unregistered | Check::Stale, _) => (Task::Running, Check::Critical, Some(300)),
            (_, _, Trouble::Critical) => return,
            (_, _, Trouble::MendedByRestart) if allocation.retries == 0 => return,
            (_, _, Trouble::CriticalOncePromoted) if allocation.was_promoted => return,
            (_, _, Trouble::Warns) => (Task::Running, Check::Warning, None),
            _ => (Task::Running, Check::Passing, None),
        };
        allocation.due = next.map(|delay: Millis| now + delay);
        if task == Task::Crashed {
            allocation.healthy = Some(false);
        }
        self.set(id, task, check, now);
    }

    /// Collects the allocations that were stopped, and the deployments that have ended and have no allocation left.
    pub fn collect_garbage(&mut self) {
        self.index += 1;
        self.allocations.iter_mut().for_each(|it| it.is_collected = it.task == Task::Stopped);
        for number in 0..self.versions.len() {
            let is_empty = self.members(number).all(|(_, member)| member.is_collected);
            self.versions[number].is_collected = is_empty && !self.versions[number].is_active();
        }
    }

    pub fn mend(&mut self, scenario: &Scenario, now: Millis) {
        if !std::mem::replace(&mut self.is_mended, true) {
            self.allocations
                .iter_mut()
                .filter(|a| a.is_live())
                .for_each(|a| a.due = a.due.or(Some(now + 10)));
            self.schedule(scenario, now);
        }
    }

    /// Nomad's own health tracking, for a version that does not wait for verdicts.
    pub fn track_health(&mut self, scenario: &Scenario, now: Millis) {
        let Some(number) =
            self.versions.len().checked_sub(1).filter(|number| self.versions[*number].job.form == Form::Own)
        else {
            return;
        };
        // For an adopted job the tracking is as wrong as it can be: it goes by the task alone, and races the gate's
        // soak.
        let is_due = |a: &Allocation| {
            let (is_good, soak) = match scenario.is_adopted {
                true => (a.task == Task::Running, scenario.soak),
                false => (a.check == Check::Passing, OWN_SOAK),
            };
            a.version == number
                && a.healthy.is_none()
                && is_good
                && a.log.last().is_some_and(|last| last.0 + soak <= now)
        };
        if self.versions[number].is_active() && self.allocations.iter().any(is_due) {
            self.allocations.iter_mut().filter(|a| is_due(a)).for_each(|a| a.healthy = Some(true));
            self.schedule(scenario, now);
        }
    }
}
