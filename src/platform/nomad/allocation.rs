//! What an allocation's status and task events say about whether it runs.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{
    spec::{Group, Role, Spec, Task},
    wire::{Allocation, TaskEvent, TaskState},
};
use crate::model::{Placement, Run};

const TROUBLE: [&str; 7] = [
    "Driver Failure",
    "Setup Failure",
    "Failed Validation",
    "Failed Artifact Download",
    "Task hook failed",
    "Restart Signaled",
    "Terminated",
];

impl Allocation {
    pub fn index(&self) -> u32 {
        self.name.rsplit_once('[').and_then(|(_, index)| index.strip_suffix(']')?.parse().ok()).unwrap_or(0)
    }

    /// A name for the allocation's place in the job, which its replacement shares. For a system job it includes the
    /// node, since every allocation of a group has the same name there.
    pub fn slot(&self, job: &Spec) -> String {
        match job.kind() {
            "system" | "sysbatch" => format!("{} {}", self.name, self.node_id),
            _ => self.name.clone(),
        }
    }

    /// Whether the client has yet to start the allocation, as when the one before it must first stop or hand over its
    /// disk.
    pub fn is_queued(&self) -> bool {
        let mut events = self.task_states.iter().flat_map(|(_, task)| &task.events);
        self.client_status == "pending" && events.all(|event| event.kind == "Received")
    }

    /// Whether the client has begun to stop the allocation, and is waiting out the shutdown delay.
    pub fn is_delayed(&self) -> bool {
        let mut last_events = self.task_states.iter().filter_map(|(_, task)| task.events.last());
        matches!(self.client_status.as_str(), "running" | "pending")
            && last_events.any(|event| event.kind == "Waiting for shutdown delay")
    }

    pub fn is_wanted(&self) -> bool {
        self.desired_status == "run"
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.client_status.as_str(), "complete" | "failed" | "lost")
    }

    pub fn run(&self, group: &Group) -> Run {
        let has_failed =
            self.client_status == "failed" || self.task_states.iter().any(|(_, task)| task.failed);
        // A task that fails while it is being stopped has not crashed.
        let was_meant_to_run = self.is_wanted() || self.desired_description.contains("because it failed");
        let why = || match self.desired_description.as_str() {
            "" => "stopped".to_owned(),
            words => words.replace("alloc ", "allocation "),
        };
        match self.client_status.as_str() {
            "lost" | "unknown" => {
                Run::Stopping(format!("its node is offline, and it is {}", self.client_status))
            }
            _ if has_failed && was_meant_to_run => Run::Crashed(self.crash()),
            "complete" if self.is_wanted() => Run::Crashed(self.crash()),
            "complete" | "failed" => Run::Stopped(why()),
            _ if !self.is_wanted() => Run::Stopping(format!("its stop is not confirmed yet ({})", why())),
            _ => self.unfinished_tasks(group).next().map(|(_, why)| why).map_or(Run::Running, Run::Starting),
        }
    }

    /// What a restart or a move must know of the allocation. `release` is the Nomad version of its client.
    pub fn placement(&self, group: &Group, release: &str) -> Placement {
        let restarts = |task: &Task| {
            let state = self.task_states.iter().find(|(name, _)| *name == task.name);
            (task.name.clone(), state.map_or(0, |(_, state)| state.restarts))
        };
        Placement {
            created: self.create_index,
            node_id: self.node_id.clone(),
            restarts: group
                .tasks
                .iter()
                .filter(|task| task.role() == Role::LongRunning)
                .map(restarts)
                .collect(),
            fixed_environments: group.tasks_with_fixed_environment(release),
            keeps_state: group.state().is_some(),
        }
    }

    /// A number that changes whenever one of the allocation's tasks restarts.
    pub fn incarnation(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.task_states.iter().for_each(|(_, task)| (task.restarts, &task.started_at).hash(&mut hasher));
        hasher.finish()
    }

    pub fn last_restart(&self) -> Option<String> {
        let (name, task) =
            self.task_states.iter().filter(|(_, t)| t.restarts > 0).max_by_key(|(_, t)| &t.started_at)?;
        Some(format!("task \"{name}\" restarted{}", task.trouble()))
    }

    /// The task whose output is most likely to explain a failure.
    pub fn suspect(&self, group: &Group) -> Option<&str> {
        let is_main =
            |name: &str| group.tasks.iter().any(|task| task.name == name && task.lifecycle.hook.is_empty());
        let ranked =
            self.task_states.iter().max_by_key(|(name, task)| (task.failed, task.restarts, is_main(name)));
        ranked.map(|(name, _)| name.as_str())
    }

    fn crash(&self) -> String {
        match self.task_states.iter().find(|(_, task)| task.failed) {
            Some((name, task)) => format!("task \"{name}\" failed{}", task.trouble()),
            None => format!("it ended by itself: {}", self.client_description),
        }
    }

    /// The poststart tasks that still run, if nothing else is unfinished.
    pub fn lingering_tasks(&self, group: &Group) -> Box<[String]> {
        let is_running = |name: &String| {
            self.task_states.iter().any(|(known, task)| known == name && task.state == "running")
        };
        let names = self
            .unfinished_tasks(group)
            .map(|(task, _)| (task.may_linger() && is_running(&task.name)).then(|| task.name.clone()));
        names.collect::<Option<Box<[String]>>>().unwrap_or_default()
    }

    fn unfinished_tasks<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = (&'a Task, String)> {
        let mut tasks: Vec<_> = group.tasks.iter().collect();
        // Prestart tasks come first, since the other tasks wait for them.
        tasks.sort_by_key(|task| task.lifecycle.hook != "prestart");
        tasks.into_iter().filter_map(|task| {
            let name = &task.name;
            let state = self.task_states.iter().find(|(known, _)| known == name).map(|(_, state)| state);
            let why = match (task.role(), state.map(|state| state.state.as_str())) {
                (Role::Poststop, _)
                | (Role::OneShot, Some("dead"))
                | (Role::LongRunning, Some("running")) => None,
                (Role::OneShot, Some("running")) => Some(format!("task \"{name}\" has not finished")),
                _ => Some(format!(
                    "task \"{name}\" is not running{}",
                    state.map(TaskState::delay).unwrap_or_default()
                )),
            };
            Some((task, why?))
        })
    }
}

impl TaskState {
    /// The message of the last event that tells of trouble, after a colon, or an empty string. If that event is an exit
    /// that a restart caused, the restart's message is used, since it gives the reason.
    fn trouble(&self) -> String {
        let is_trouble = |event: &&TaskEvent| {
            TROUBLE.contains(&event.kind.as_str()) && !event.asks_for_restart()
                || event.fails_task && event.kind != "Not Restarting"
        };
        let mut events = self.events.iter().rev().filter(is_trouble);
        match (events.next(), events.next()) {
            (Some(exit), Some(signal)) if exit.kind == "Terminated" && signal.kind == "Restart Signaled" => {
                format!(": {}", signal.display_message)
            }
            (Some(event), _) => format!(": {}", event.display_message),
            (None, _) => String::new(),
        }
    }

    /// What a task that is not running is busy with, if that is more than the usual start.
    fn delay(&self) -> String {
        match self.events.last() {
            Some(event) if matches!(event.kind.as_str(), "Driver" | "Template" | "Downloading Artifacts") => {
                format!(": {}", event.display_message)
            }
            _ => self.trouble(),
        }
    }
}
