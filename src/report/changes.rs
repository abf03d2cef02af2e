//! Tracks what has been reported of each rollout, and finds what is new in each view of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::lines::{Widths, stale_entry};
use crate::model::{
    Deadline, GroupView, Hold, InstanceId, InstanceState, InstanceView, MetricState, MetricView, Reason,
    RolloutName, View,
};

/// One rollout, as far as it has been reported. A command that reverts, or makes a second pass, has several chapters.
#[derive(Default)]
pub struct Chapter {
    pub title: RolloutName,
    pub is_revert: bool,
    /// The job's name in its stack, if the rollout is part of one.
    pub member: Option<String>,
    pub view: Arc<View>,
    pub widths: Widths,
    /// Each instance as it was when a change of it was last reported.
    told: BTreeMap<InstanceId, Told>,
    /// The hints that have been reported, so that none is repeated.
    hinted: BTreeSet<String>,
    /// The deadline that was last reported.
    deadline: Option<Deadline>,
}

/// An instance's state, the reason for it, and its last error. The last two are boxed, since most instances have
/// neither.
type Told = (InstanceState, Option<Box<Reason>>, Option<Box<Reason>>);

/// A difference between two views that is worth a line of output.
pub enum Change {
    Group(GroupView),
    Instance(Box<InstanceView>),
    /// A metric has come to a verdict.
    Metric(MetricView),
    Hint(String),
    /// The next deadline, which is reported only while the rollout is held or stuck.
    Deadline(Deadline),
    /// The gatekeeper can no longer see the rollout, for this reason. `None` means that it can see again.
    Sight(Option<String>),
}

impl Chapter {
    pub fn new(title: RolloutName, is_revert: bool) -> Self {
        Self { title, is_revert, ..Self::default() }
    }

    /// Appends this chapter without allocating spare capacity, since a supervisor keeps such a list for every rollout.
    pub fn add_to(self, chapters: &mut Vec<Self>) {
        chapters.reserve_exact(1);
        chapters.push(self);
    }

    /// Stores a new view, and returns what has changed since the last. Neither the passing of time nor the wait for a
    /// first read counts as a change.
    pub fn advance(&mut self, view: Arc<View>) -> Vec<Change> {
        let mut changes = Vec::new();
        if view.is_reading && view.blind.is_none() {
            return changes;
        }
        if view.blind.is_some() != self.view.blind.is_some() {
            changes.push(Change::Sight(view.blind.clone()));
        }
        for instance in view.instances.iter().filter(|i| !matches!(i.reason, Some(Reason::Unseen(_)))) {
            // When sight returns, a soak starts over though the state stays `Soaking`, so that is reported too.
            let is_news = self.told.get(&instance.id).is_none_or(|(state, reason, error)| {
                // The error for which an instance was failed becomes its reason once the platform has the verdict.
                let has_same_reason = reason.as_deref() == instance.reason.as_ref()
                    || *state == InstanceState::Failed && error.as_deref() == instance.reason.as_ref();
                !has_same_reason
                    || (*state, error.as_deref()) != (instance.state, instance.error.as_ref())
                    || instance.state == InstanceState::Soaking
                        && self.view.blind.is_some()
                        && view.blind.is_none()
            });
            if is_news {
                self.told.insert(
                    instance.id.clone(),
                    (
                        instance.state,
                        instance.reason.clone().map(Box::new),
                        instance.error.clone().map(Box::new),
                    ),
                );
                changes.push(Change::Instance(instance.clone().into()));
            }
            if let Some(hint) = instance.hint.as_ref().filter(|hint| !self.hinted.contains(*hint)) {
                self.hinted.insert(hint.clone());
                changes.push(Change::Hint(hint.clone()));
            }
        }
        let is_news = |now: &&MetricView| {
            let is_same = |then: &MetricView| {
                (&then.group, &then.metric, then.state) == (&now.group, &now.metric, now.state)
            };
            now.state != MetricState::Waiting && !self.view.metrics.iter().any(is_same)
        };
        changes.extend(view.metrics.iter().filter(is_news).cloned().map(Change::Metric));
        if view.blind.is_none() {
            changes.extend(
                view.groups
                    .iter()
                    .filter(|group| !self.view.groups.contains(group) && !has_failed_analysis(group, &view))
                    .cloned()
                    .map(Change::Group),
            );
        }
        for hint in view.stale_entries.iter().map(|entry| stale_entry(entry)) {
            if self.hinted.insert(hint.clone()) {
                changes.push(Change::Hint(hint));
            }
        }
        let is_held = view.stuck.is_some()
            || view.groups.iter().any(|it| it.hold.as_ref().is_some_and(|hold| hold.word().is_some()));
        let awaits_deadline = is_held && !view.groups.iter().any(|group| has_failed_analysis(group, &view));
        let next = awaits_deadline.then(|| view.deadline(Timestamp::now())).flatten();
        if let Some(next) = next.filter(|next| !self.deadline.as_ref().is_some_and(|told| told.is_like(next)))
        {
            changes.push(Change::Deadline(self.deadline.insert(next).clone()));
        }
        self.widths = view.instances.iter().map(|it| (it.number, it.node.as_str())).collect();
        self.view = view;
        changes
    }
}

/// Such a group is held only until the gate has acted on the failure, which the metric's own line tells of.
fn has_failed_analysis(group: &GroupView, view: &View) -> bool {
    matches!(group.hold, Some(Hold::Analysis { is_blind: false, .. }))
        && view.metrics.iter().any(|metric| metric.group == group.name && metric.state == MetricState::Failed)
}
