//! Borrows a job: edits its `update` blocks so that Nomad waits for sluicegate's verdicts, and puts the job's own
//! values back afterwards.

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

/// The `update` values of a borrowed group. Nomad must not revert or promote by itself, since that would go ungated.
/// The progress deadline is long, so that a hold or a pause does not expire.
fn held(update: &Update) -> OwnValues {
    OwnValues {
        health_check: "manual".into(),
        auto_revert: false,
        auto_promote: false,
        // Nomad requires the progress deadline to be longer than the healthy deadline.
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

    /// Whether every group has the `health_check` and the progress deadline that borrowing sets.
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

    /// The job, borrowed and with these temporary values, or unchanged if there are none. Even a job whose file says
    /// `manual` is borrowed then, since a hand-back must take the values away again.
    pub fn held_with(&self, temporary: &Temporary) -> Self {
        if temporary.is_empty() { self.clone() } else { self.to_borrowed().with_temporary(temporary, false) }
    }

    /// The job with these values put back.
    pub fn restored(&self, own: Option<&Borrowed>) -> Self {
        self.with_updates(|name, update| {
            own.and_then(|own| own.0.get(name)).into_iter().for_each(|values| update.set(values))
        })
    }

    /// The job with the batch size, canaries and `health_check` that the user has asked for in `shape`.
    pub fn shaped(&self, shape: &Shape) -> Self {
        // A system job cannot roll out in steps. They are ignored here, and refused later with the reason.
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

    /// The job with a *nudge*: one nanosecond more or less of `stagger`, which deployments do not use. Nomad makes no
    /// deployment for an unchanged job, and this is the smallest change there is.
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
