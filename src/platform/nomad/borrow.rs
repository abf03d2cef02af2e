//! The edits to a job's `update` blocks that let us hold it, and that undo themselves afterwards.

use serde_json::{Value, json};

use super::spec::{Group, Job, Spec, Update, groups_mut};
use crate::model::{Borrowed, OwnValues, Shape, Temporary};

const HOUR: u64 = 3_600_000_000_000;
const WEEK: u64 = 7 * 24 * HOUR;

impl Update {
    fn own_values(&self) -> OwnValues {
        OwnValues {
            health_check: self.health_check.clone(),
            auto_revert: self.auto_revert,
            auto_promote: self.auto_promote,
            progress_deadline_ns: self.progress_deadline,
            max_parallel: self.max_parallel,
            canary: self.canary,
        }
    }

    fn set(&mut self, values: &OwnValues) {
        self.health_check.clone_from(&values.health_check);
        self.auto_revert = values.auto_revert;
        self.auto_promote = values.auto_promote;
        self.progress_deadline = values.progress_deadline_ns;
        self.max_parallel = values.max_parallel;
        self.canary = values.canary;
    }
}

/// Left to the server, a revert or a promotion would go ungated, and a hold or a pause would expire.
fn held(update: &Update) -> OwnValues {
    OwnValues {
        health_check: "manual".into(),
        auto_revert: false,
        auto_promote: false,
        // Nomad wants it beyond the healthy deadline.
        progress_deadline_ns: WEEK.max(update.healthy_deadline.saturating_add(HOUR)),
        ..update.own_values()
    }
}

impl Spec {
    pub fn own_values(&self) -> Borrowed {
        Borrowed(
            self.task_groups.iter().map(|group| (group.name.clone(), group.update.own_values())).collect(),
        )
    }

    pub fn looks_borrowed(&self) -> bool {
        self.task_groups.iter().all(|group| {
            group.update.health_check == "manual"
                && group.update.progress_deadline == held(&group.update).progress_deadline_ns
        })
    }
}

impl Job {
    pub fn to_borrowed(&self) -> Self {
        self.with_updates(|_, update| update.set(&held(update)))
    }

    /// Temporary values must be given back, so even a job that is `manual` by itself is then borrowed.
    pub fn held_with(&self, temporary: &Temporary) -> Self {
        if temporary.is_empty() { self.clone() } else { self.to_borrowed().with_temporary(temporary, false) }
    }

    /// The job with these values put back.
    pub fn restored(&self, own: Option<&Borrowed>) -> Self {
        self.with_updates(|name, update| {
            own.and_then(|own| own.0.get(name)).into_iter().for_each(|values| update.set(values))
        })
    }

    pub fn shaped(&self, shape: &Shape) -> Self {
        // Its steps are refused later, with the reason.
        let shape = Shape { stepped: shape.stepped.clone().filter(|_| !self.spec.is_system()), ..*shape };
        self.with_updates(|name, update| {
            let count = self.spec.group(name).map_or(1, Group::count);
            update.max_parallel = shape.batch_size(count).unwrap_or(update.max_parallel);
            update.canary = shape.canaries(count).unwrap_or(update.canary);
            // Nomad refuses auto_promote without canaries.
            update.auto_promote &= shape.canaries(count) != Some(0);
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
