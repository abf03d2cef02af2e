//! The edits to a job's `update` blocks that let us hold it, and that undo themselves afterwards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec::{Group, Job, Spec, Update, groups_mut};
use crate::model::Shape;

const HOUR: u64 = 3_600_000_000_000;
const WEEK: u64 = 7 * 24 * HOUR;

/// Each group's own values for the settings that we change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Borrowed(pub BTreeMap<String, Original>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Original {
    pub health_check: String,
    pub auto_revert: bool,
    pub auto_promote: bool,
    pub progress_deadline_ns: u64,
    pub max_parallel: usize,
    pub canary: usize,
}

impl Borrowed {
    pub fn of(spec: &Spec) -> Self {
        Self(spec.task_groups.iter().map(|group| (group.name.clone(), Original::of(&group.update))).collect())
    }

    /// The job with these values put back.
    pub fn restore(&self, job: &Job) -> Job {
        job.with_updates(|name, update| {
            if let Some(original) = self.0.get(name) {
                original.restore(update);
            }
        })
    }
}

impl Original {
    fn of(update: &Update) -> Self {
        Self {
            health_check: update.health_check.clone(),
            auto_revert: update.auto_revert,
            auto_promote: update.auto_promote,
            progress_deadline_ns: update.progress_deadline,
            max_parallel: update.max_parallel,
            canary: update.canary,
        }
    }

    pub fn restore(&self, update: &mut Update) {
        update.health_check.clone_from(&self.health_check);
        update.auto_revert = self.auto_revert;
        update.auto_promote = self.auto_promote;
        update.progress_deadline = self.progress_deadline_ns;
        update.max_parallel = self.max_parallel;
        update.canary = self.canary;
    }
}

/// Left to the server, a revert or a promotion would go ungated, and a hold or a pause would expire.
fn held(update: &Update) -> Original {
    Original {
        health_check: "manual".into(),
        auto_revert: false,
        auto_promote: false,
        // Nomad wants it beyond the healthy deadline.
        progress_deadline_ns: WEEK.max(update.healthy_deadline.saturating_add(HOUR)),
        ..Original::of(update)
    }
}

impl Spec {
    pub fn looks_borrowed(&self) -> bool {
        self.task_groups.iter().all(|group| {
            group.update.health_check == "manual"
                && group.update.progress_deadline == held(&group.update).progress_deadline_ns
        })
    }
}

impl Job {
    pub fn to_borrowed(&self) -> Self {
        self.with_updates(|_, update| held(update).restore(update))
    }

    pub fn shaped(&self, shape: Shape) -> Self {
        self.with_updates(|name, update| {
            let count = self.spec.group(name).map_or(1, Group::count);
            update.max_parallel =
                shape.max_parallel.map_or(update.max_parallel, |size| size.at_most(count).max(1));
            update.canary = shape.canary.unwrap_or(update.canary);
            // Nomad refuses auto_promote without canaries.
            update.auto_promote &= shape.canary != Some(0);
            if shape.keep_gate {
                update.health_check = "manual".into();
            }
        })
    }

    /// Nomad makes no deployment for an unchanged job. One nanosecond more or less of `stagger`, which
    /// deployments do not use, is the smallest change there is.
    pub fn nudged(&self) -> Self {
        self.with_updates(|_, update| {
            update.stagger =
                if update.stagger % 2 == 0 { update.stagger + 1 } else { update.stagger.max(3) - 1 }
        })
    }

    /// Takes over a nudge from the stored job, so that it does not count as a change.
    pub fn nudged_like(&self, stored: &Self) -> Self {
        self.with_updates(|name, update| {
            let theirs = stored.spec.group(name).map(|group| group.update.stagger);
            update.stagger =
                theirs.filter(|theirs| theirs.abs_diff(update.stagger) == 1).unwrap_or(update.stagger);
        })
    }

    /// Whether two stored versions differ at most in what borrowing changes.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let content = |job: &Self| {
            let unshaped = job.with_updates(|_, update| (update.max_parallel, update.canary) = (1, 0));
            let mut raw = unshaped.to_borrowed().nudged_like(self).raw;
            if let Some(fields) = raw.as_object_mut() {
                // The server derives it from the groups' own.
                fields.remove("Update");
                let bookkeeping = [
                    "Version",
                    "VersionTag",
                    "Stable",
                    "Status",
                    "StatusDescription",
                    "SubmitTime",
                    "NomadTokenID",
                ];
                fields.retain(|key, _| !bookkeeping.contains(&key.as_str()) && !key.ends_with("Index"));
            }
            raw
        };
        content(self) == content(other)
    }

    /// Edits each group's `update` block. Only fields that change are written.
    pub fn with_updates(&self, edit: impl Fn(&str, &mut Update)) -> Self {
        let mut job = self.clone();
        for (group, raw) in job.spec.task_groups.iter_mut().zip(groups_mut(&mut job.raw)) {
            let before = fields(&group.update);
            edit(&group.name, &mut group.update);
            for ((key, new), (_, old)) in fields(&group.update).into_iter().zip(before) {
                if new != old {
                    raw.entry("Update").or_insert(Value::Null)[key] = new;
                }
            }
        }
        job
    }
}

fn fields(update: &Update) -> [(&'static str, Value); 9] {
    [
        ("Stagger", json!(update.stagger)),
        ("MaxParallel", json!(update.max_parallel)),
        ("HealthCheck", json!(update.health_check)),
        ("MinHealthyTime", json!(update.min_healthy_time)),
        ("HealthyDeadline", json!(update.healthy_deadline)),
        ("ProgressDeadline", json!(update.progress_deadline)),
        ("AutoRevert", json!(update.auto_revert)),
        ("AutoPromote", json!(update.auto_promote)),
        ("Canary", json!(update.canary)),
    ]
}
