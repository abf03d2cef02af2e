//! The preview that a dry run prints: what a submission would do, with the values that may be secrets hidden.

use serde::Serialize;
use serde_json::Value;

use super::{Prepared, forecast::changed, review::awaited, spec::Group};
use crate::model::{GroupSteps, HIDDEN, Policy, Source, Summary};

/// Shown as the old value of a group or task that is removed, in place of a list of its fields.
const WHOLE: &str = "all of it";

#[derive(Serialize)]
pub struct Preview {
    pub target: String,
    /// The job's modify index, to be passed to `--check-index`. 0 for a new job.
    pub modify_index: u64,
    pub changes: Vec<Change>,
    pub groups: Vec<GroupPreview>,
    /// The steps, in words, of a rollout that is planned to lose no request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
}

#[derive(Serialize)]
pub struct Change {
    pub field: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Serialize)]
pub struct GroupPreview {
    pub name: String,
    pub canaries: usize,
    /// How many allocations each release approves, canaries first.
    pub batches: Vec<usize>,
    pub soak_seconds: f64,
    pub services: Vec<ServicePreview>,
    #[serde(flatten)]
    pub on_the_way: Option<GroupSteps>,
}

#[derive(Serialize)]
pub struct ServicePreview {
    /// A `*` stands for a part that is known only once the allocation runs.
    pub name: String,
    pub registry: &'static str,
    pub checks: Vec<String>,
}

impl Prepared {
    /// Builds the preview from the dry run's `summary`. The values of a change are hidden unless `may_show` allows
    /// them.
    pub fn preview(&self, may_show: &dyn Fn(&Change) -> bool, policy: &Policy, summary: &Summary) -> Preview {
        let (mut changes, steps) = (Vec::new(), summary.steps.as_deref().cloned().unwrap_or_default());
        if self.own_diff["Type"] == "Edited" {
            list_changes(&self.own_diff, "", &mut changes);
        }
        for Change { old, new, .. } in
            changes.iter_mut().filter(|it| it.old.as_deref() != Some(WHOLE) && !may_show(it))
        {
            old.iter_mut().chain(new).for_each(|value| *value = HIDDEN.into());
        }
        let gated = self.held.spec.active_groups().filter(|_| self.ungated.is_none());
        Preview {
            target: self.own.spec.id.clone(),
            modify_index: self.plan.job_modify_index,
            changes,
            groups: gated
                .map(|group| self.group_preview(group, policy, steps.groups.get(&group.name)))
                .collect(),
            steps: steps.steps,
        }
    }

    /// The names that output cannot do without, even if a variable supplied them.
    pub fn public_names(&self) -> Vec<String> {
        let job = &self.own.spec;
        let mut names = vec![job.id.clone(), self.nomad.namespace().into()];
        for group in &job.task_groups {
            names.push(group.name.clone());
            names.extend(group.tasks.iter().map(|task| task.name.clone()));
            names.extend(group.lasting_services().map(|(_, service)| service.name.clone()));
        }
        names
    }

    fn group_preview(&self, group: &Group, policy: &Policy, steps: Option<&GroupSteps>) -> GroupPreview {
        let (changes, services) = (self.planned().changes(group), awaited(&self.held.spec, group, policy));
        let first = changes.canary + changes.place + changes.in_place_update + changes.destructive_update;
        let (mut batches, mut left) = (vec![first], changes.ignore.saturating_sub(changes.canary));
        while left > 0 && first > 0 {
            batches.push(left.min(group.update.max_parallel));
            left = left.saturating_sub(group.update.max_parallel);
        }
        batches.retain(|size| *size > 0);
        let previews = services.iter().map(|service| ServicePreview {
            name: service.name.to_string(),
            registry: if matches!(service.source, Source::Catalog(_)) { "consul" } else { "nomad" },
            checks: service.checks.iter().map(|check| check.name.to_string()).collect(),
        });
        let own = steps.and_then(|steps| steps.batches.clone());
        GroupPreview {
            name: group.name.clone(),
            canaries: if own.is_some() { group.update.canary } else { changes.canary },
            batches: own.unwrap_or(batches),
            on_the_way: steps.cloned(),
            soak_seconds: policy.soak(group.update.timing(), &services).as_secs_f64(),
            services: previews.collect(),
        }
    }
}

fn list_changes(diff: &Value, path: &str, changes: &mut Vec<Change>) {
    let text = |item: &Value, key: &str| item[key].as_str().unwrap_or_default().to_owned();
    for field in changed(diff, "Fields") {
        let value = |key: &str| Some(text(field, key)).filter(|value| !value.is_empty());
        changes.push(Change {
            field: format!("{path}{}", text(field, "Name")),
            old: value("Old"),
            new: value("New"),
        });
    }
    for key in ["Objects", "TaskGroups", "Tasks"] {
        for item in changed(diff, key) {
            let field = format!("{path}{}", text(item, "Name"));
            match key != "Objects" && item["Type"] == "Deleted" {
                true => changes.push(Change { field, old: Some(WHOLE.into()), new: None }),
                false => list_changes(item, &format!("{field}."), changes),
            }
        }
    }
}
