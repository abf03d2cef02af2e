//! Gives a job temporary values, such as extra instances or a shutdown delay, and takes them away again.
//!
//! Each changed group records its own values in a `Note`, so the job alone is enough to undo the edits. The note is
//! stored in a constraint that every node meets, because that is the one place for free text whose change restarts
//! nothing.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::spec::{Group, Job, Role, Spec, Task, groups_mut, list};
use crate::model::{Temporary, TemporaryValues};

/// The left side of the constraint that holds a `Note`. The right side is the note as JSON.
const NOTE: &str = "sluicegate gives back";
/// A key in a group's meta. Setting it makes Nomad replace allocations that it would otherwise update in place.
const MARKER: &str = "sluicegate_replace";
pub const DISTINCT_HOSTS: &str = "distinct_hosts";

/// The record of the temporary values that a group was given, and of its own values that they replace. It is stored in
/// jobs, so fields may be added, but never renamed or removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// How many instances were added to the group's own count.
    extra: usize,
    /// The shutdown delay that the group was given.
    delay_ns: u64,
    /// Whether this version is a delay step: the old job, submitted again only to give it a shutdown delay.
    is_delay_step: bool,
    /// Whether a `distinct_hosts` constraint was added. Without it, a node with two addresses would take a second
    /// allocation with the same static port.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub distinct_hosts: bool,
    /// Whether the group only keeps old instances running until the other groups have passed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_kept: bool,
    /// Whether the user's job lacks this group, so that it is removed with the temporary values.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_removed: bool,
    /// The group's own count. The fields below have its other own values, where those were changed.
    count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    scaling_max: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_parallel: Option<usize>,
    task_delays_ns: BTreeMap<String, i64>,
}

pub fn find_note<'de, D: Deserializer<'de>>(constraints: D) -> Result<Option<Box<Note>>, D::Error> {
    let constraints = Value::deserialize(constraints)?;
    let note = list(&constraints).find(|constraint| constraint["LTarget"] == NOTE);
    Ok(note.and_then(|note| serde_json::from_str(note["RTarget"].as_str()?).ok()))
}

/// A static port of the group that two allocations cannot share, written as `LABEL=NUMBER`.
pub fn static_port(group: &Value) -> Option<String> {
    let of_tasks = list(&group["Tasks"]).flat_map(|task| list(&task["Resources"]["Networks"]));
    let mut ports =
        list(&group["Networks"]).chain(of_tasks).flat_map(|network| list(&network["ReservedPorts"]));
    let port = ports.find(|port| port["IgnoreCollision"] != true)?;
    Some(format!("{}={}", port["Label"].as_str().unwrap_or_default(), port["Value"]))
}

fn is_distinct_hosts(constraint: &Value) -> bool {
    constraint["Operand"] == DISTINCT_HOSTS
}

impl Spec {
    pub fn temporary(&self) -> Temporary {
        let values = |group: &Group| {
            let note = group.note.as_ref()?;
            let shutdown_delay = Duration::from_nanos(note.delay_ns);
            if note.is_kept {
                return Some(TemporaryValues { kept: group.count(), shutdown_delay, ..Default::default() });
            }
            Some(TemporaryValues {
                extra: group.count() - group.own_count(),
                kept: 0,
                batch_size: note.max_parallel.map(|_| group.update.max_parallel),
                shutdown_delay,
                marker: group.meta.get(MARKER).and_then(|marker| marker.parse().ok()),
            })
        };
        self.task_groups.iter().filter_map(|group| Some((group.name.clone(), values(group)?))).collect()
    }

    pub fn has_notes(&self) -> bool {
        self.task_groups.iter().any(|group| group.note.is_some())
    }

    pub fn is_delay_step(&self) -> bool {
        self.task_groups.iter().any(|group| group.note.as_ref().is_some_and(|note| note.is_delay_step))
    }
}

impl Group {
    /// The group's count without the extra instances. If someone has scaled the group since those were added, the count
    /// that they gave is taken as its own.
    pub fn own_count(&self) -> usize {
        let note = self.note.as_ref().filter(|note| note.count.checked_add(note.extra) == Some(self.count()));
        note.map_or(self.count(), |note| note.count)
    }

    pub fn is_kept(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.is_kept)
    }

    /// The least time for which a task goes on once its service has left the catalog. `None` without services.
    pub fn shutdown_delay(&self) -> Option<Duration> {
        self.lasting_services().map(|(task, _)| self.shutdown_delay_of(task)).min()
    }

    /// The shutdown delay that applies to the services of `task`, or to the group's services for `None`.
    pub fn shutdown_delay_of(&self, task: Option<&Task>) -> Duration {
        let of_main_tasks =
            self.tasks.iter().filter(|task| task.is_main()).map(|task| task.shutdown_delay).max();
        let of_group = self.shutdown_delay.saturating_add(of_main_tasks.unwrap_or(0));
        Duration::from_nanos(task.map_or(of_group, |task| task.shutdown_delay).max(0).unsigned_abs())
    }

    pub fn service_that_leaves_late(&self) -> Option<&str> {
        let mut services = self.lasting_services();
        services
            .find(|(task, _)| task.is_some_and(|task| self.stops_late(task)))
            .map(|(_, service)| &*service.name)
    }

    /// Whether Nomad stops `task` only after some other task. It stops the leader first, then the other main tasks, and
    /// then the sidecars.
    pub fn stops_late(&self, task: &Task) -> bool {
        !task.leader && (self.tasks.iter().any(|task| task.leader) || !task.is_main())
    }
}

impl Task {
    fn is_main(&self) -> bool {
        self.lifecycle.hook.is_empty()
    }
}

impl Job {
    /// Like `held_with`, but `temporary` may also keep the instances of a group that this job lacks. Such a group is
    /// copied from `running`, the version that runs now.
    pub fn held_beside(&self, running: Option<&Self>, temporary: &Temporary) -> Self {
        let lacks = |name: &&String| temporary.of(name).kept > 0 && self.spec.group(name).is_none();
        let removed: Vec<&String> = temporary.0.keys().filter(lacks).collect();
        let Some(running) = running.filter(|_| !removed.is_empty()) else { return self.held_with(temporary) };
        let (running, mut raw) = (running.with_own_values().for_submission(), self.raw.clone());
        let old = |name: &&String| {
            let mut group = running.raw_group(name).clone();
            // A change to the job's meta would replace the kept tasks, unless their group sets the same keys.
            for (key, value) in &running.spec.meta {
                if group["Meta"][key].is_null() {
                    group["Meta"][key] = json!(value);
                }
            }
            group
        };
        raw["TaskGroups"] = list(&self.raw["TaskGroups"]).cloned().chain(removed.iter().map(old)).collect();
        let whole = Self::new(raw).unwrap_or_else(|_| self.clone()).to_borrowed();
        whole.with_values(temporary, |group| Note {
            is_removed: removed.contains(&&group.name),
            ..Note::default()
        })
    }

    /// The job with these temporary values. It must not have any yet.
    pub fn with_temporary(&self, temporary: &Temporary, is_delay_step: bool) -> Self {
        self.with_values(temporary, |_| Note { is_delay_step, ..Note::default() })
    }

    /// Applies the temporary values. `note` supplies the fields of each group's `Note` that do not follow from the
    /// values.
    fn with_values(&self, temporary: &Temporary, note: impl Fn(&Group) -> Note) -> Self {
        self.with_groups(|group, raw| {
            let Some(mut values) = temporary.0.get(&group.name).copied() else { return };
            let count = values.kept.max(group.count() + values.extra);
            let delay_ns = values.shutdown_delay.as_nanos() as u64;
            // A kept group gets `max_parallel = 0`. Nomad then leaves it out of the deployment, so it needs no verdict.
            values.batch_size = if values.kept > 0 { Some(0) } else { values.batch_size };
            let mut note = Note {
                extra: count - group.count(),
                delay_ns,
                is_kept: values.kept > 0,
                count: group.count(),
                ..note(group)
            };
            raw["Count"] = json!(count);
            note.scaling_max = group.scaling.and_then(|scaling| scaling.max).filter(|max| *max < count);
            note.scaling_max.inspect(|_| raw["Scaling"]["Max"] = json!(count));
            note.max_parallel = values.batch_size.map(|_| group.update.max_parallel);
            values.batch_size.inspect(|size| raw["Update"]["MaxParallel"] = json!(size));
            values.marker.inspect(|marker| raw["Meta"][MARKER] = json!(marker.to_string()));
            // The delay is set on the tasks. Unlike a group's delay, a task's is read from the very update that stops
            // the task, so no Nomad client can miss it. The group's services have left the catalog by then too.
            for (number, task) in group.tasks.iter().enumerate() {
                let serves = task.is_main() || task.role() == Role::LongRunning && !task.services.is_empty();
                if serves && task.shutdown_delay < delay_ns.cast_signed() {
                    note.task_delays_ns.insert(task.name.clone(), task.shutdown_delay);
                    raw["Tasks"][number]["ShutdownDelay"] = json!(delay_ns);
                }
            }
            note.distinct_hosts = values.extra > 0
                && static_port(raw).is_some()
                && !list(&raw["Constraints"]).any(is_distinct_hosts);
            let apart = note
                .distinct_hosts
                .then(|| json!({"LTarget": "", "Operand": DISTINCT_HOSTS, "RTarget": "true"}));
            let note = json!({"LTarget": NOTE, "Operand": "!=", "RTarget": json!(note).to_string()});
            raw["Constraints"] = list(&raw["Constraints"]).cloned().chain(apart).chain([note]).collect();
        })
    }

    pub fn without_temporary(&self) -> Self {
        let stays = |name: &str| {
            self.spec.group(name).and_then(|group| group.note.as_ref()).is_none_or(|note| !note.is_removed)
        };
        let mut job = self.with_own_values();
        job.spec.task_groups.retain(|group| stays(&group.name));
        if let Some(groups) = job.raw.get_mut("TaskGroups").and_then(Value::as_array_mut) {
            groups.retain(|group| stays(group["Name"].as_str().unwrap_or_default()));
        }
        job
    }

    /// Puts each group's own values back. Unlike `without_temporary`, it leaves in the groups that the user's job
    /// lacks.
    fn with_own_values(&self) -> Self {
        if !self.spec.has_notes() {
            return self.clone();
        }
        self.without_marker().with_groups(|group, raw| {
            let Some(note) = &group.note else { return };
            raw["Count"] = json!(group.own_count());
            note.scaling_max.inspect(|max| raw["Scaling"]["Max"] = json!(group.own_count().max(*max)));
            note.max_parallel.inspect(|size| raw["Update"]["MaxParallel"] = json!(size));
            for (number, task) in group.tasks.iter().enumerate() {
                note.task_delays_ns
                    .get(&task.name)
                    .inspect(|own| raw["Tasks"][number]["ShutdownDelay"] = json!(own));
            }
            let is_ours =
                |rule: &Value| rule["LTarget"] == NOTE || note.distinct_hosts && is_distinct_hosts(rule);
            let own: Vec<Value> = list(&raw["Constraints"]).filter(|rule| !is_ours(rule)).cloned().collect();
            // The server stores an empty list or map as null.
            raw["Constraints"] = json!(Some(own).filter(|own| !own.is_empty()));
        })
    }

    pub fn without_marker(&self) -> Self {
        self.with_groups(|group, raw| {
            if group.note.is_some()
                && raw["Meta"].as_object_mut().and_then(|meta| meta.remove(MARKER)).is_some()
            {
                raw["Meta"] = json!(raw["Meta"].as_object().filter(|meta| !meta.is_empty()));
            }
        })
    }

    fn with_groups(&self, edit: impl Fn(&Group, &mut Value)) -> Self {
        let mut job = self.raw.clone();
        for (group, fields) in self.spec.task_groups.iter().zip(groups_mut(&mut job)) {
            let mut raw = Value::Object(std::mem::take(fields));
            edit(group, &mut raw);
            *fields = if let Value::Object(edited) = raw { edited } else { Map::new() };
        }
        // The edits keep every field's type.
        Self::new(job).unwrap_or_else(|_| self.clone())
    }
}
