//! Finds the tasks whose templates have asked for a restart.
//!
//! A template asks by having `RESTART_MARKER` among the arguments of its `change_script`. Whenever the template
//! changes, Nomad runs the script and records a task event that quotes the marker.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    spec::{Group, Role, Task, Template},
    wire::{Allocation, TaskEvent, TaskState},
};
use crate::model::{MarkedTemplates, RESTART_MARKER, Want};

impl Template {
    pub fn has_marker(&self) -> bool {
        self.change_mode == "script" && self.change_script.args.iter().any(|arg| arg == RESTART_MARKER)
    }
}

impl TaskEvent {
    /// Whether this event comes from the script of a marked template. A failed script counts too, since it fails if the
    /// image lacks its command.
    pub fn asks_for_restart(&self) -> bool {
        matches!(self.kind.as_str(), "Task hook message" | "Task hook failed")
            && self.display_message.contains(RESTART_MARKER)
    }
}

impl TaskState {
    /// The events that have asked for a restart since the task was given its environment. A task that is not running
    /// has none, because it gets the new values when it starts.
    fn asks(&self) -> impl Iterator<Item = &TaskEvent> {
        let events = if self.state == "running" { &self.events[..] } else { &[] };
        let started = events.iter().rposition(|event| event.kind == "Started").unwrap_or(0);
        // A driver is given the environment before it fetches the image, so a request during the fetch counts too.
        let is_of_start = |event: &&TaskEvent| event.kind == "Driver" || event.asks_for_restart();
        let lead = &events[started - events[..started].iter().rev().take_while(is_of_start).count()..started];
        let fixed = lead.iter().position(|event| event.kind == "Driver").map_or(0, |at| lead.len() - at);
        events[started - fixed..].iter().filter(|event| event.asks_for_restart())
    }
}

impl Allocation {
    pub fn want(&self) -> Option<Want> {
        let states = self.task_states.iter().filter(|_| self.is_wanted() && !self.has_ended());
        let asks = states.flat_map(|(task, state)| state.asks().map(move |event| (task, event.time)));
        let at = |time: i64| Timestamp::from_nanosecond(time.into()).unwrap_or_default();
        let (tasks, times): (Vec<&String>, Vec<i64>) = asks.unzip();
        let (since, latest) = (at(*times.iter().min()?), at(*times.iter().max()?));
        Some(Want { tasks: tasks.into_iter().cloned().collect(), since, latest })
    }

    /// The tasks that have a template with the marker, and any restart that they want. `None` if no long-running task
    /// has such a template.
    pub fn marked_templates(&self, group: &Group) -> Option<MarkedTemplates> {
        let is_marked = |task: &&Task| {
            task.role() == Role::LongRunning && task.templates.iter().any(Template::has_marker)
        };
        let marked = || group.tasks.iter().filter(is_marked);
        // Nomad goes by the longest splay among the templates that change together.
        let splay = marked().flat_map(|task| &task.templates).map(|template| template.splay).max()?;
        let tasks = marked().map(|task| task.name.clone()).collect();
        let want = self.want().map(|want| Want { tasks: &want.tasks & &tasks, ..want });
        let want = want.filter(|want| !want.tasks.is_empty());
        Some(MarkedTemplates { tasks, splay: Duration::from_nanos(splay), want })
    }
}

#[test]
fn a_task_wants_a_restart_if_it_has_asked_since_it_was_given_its_environment() {
    let asks = |state: &str, kinds: &str| {
        let event = |kind: &str| TaskEvent {
            kind: if matches!(kind, "ask" | "other") { "Task hook failed" } else { kind }.into(),
            display_message: if kind == "ask" {
                "script /bin/true with arguments [sluicegate-restart]"
            } else {
                ""
            }
            .into(),
            ..TaskEvent::default()
        };
        let events = kinds.split(' ').map(event).collect();
        TaskState { state: state.into(), events, ..TaskState::default() }.asks().count()
    };
    assert_eq!(asks("running", "Received Started ask other ask"), 2);
    assert_eq!(asks("running", "ask ask ask"), 3, "a task keeps only its last events");
    assert_eq!(asks("running", "Started ask Restarting ask Started"), 0);
    assert_eq!(asks("running", "Restarting ask Driver ask Driver ask Started"), 2);
    assert_eq!(asks("pending", "Started ask Restarting"), 0);
}
