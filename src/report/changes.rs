//! The story of each rollout so far, and what is new in a view of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::lines::{Widths, stale_entry};
use crate::model::{
    Deadline, GroupView, InstanceId, InstanceState, InstanceView, MetricState, MetricView, Reason,
    RolloutName, View,
};

/// One rollout. A command that reverts, or makes a second pass, has more.
#[derive(Default)]
pub struct Chapter {
    pub title: RolloutName,
    pub is_revert: bool,
    /// The job of a stack that it is about.
    pub member: Option<String>,
    pub view: Arc<View>,
    pub widths: Widths,
    /// Each instance as it was at its last change.
    told: BTreeMap<InstanceId, Told>,
    hinted: BTreeSet<String>,
    deadline: Option<Deadline>,
}

/// A state, its reason and the last error. The last two are boxed, since most instances have neither.
type Told = (InstanceState, Option<Box<Reason>>, Option<Box<Reason>>);

pub enum Change {
    Group(GroupView),
    Instance(Box<InstanceView>),
    /// A metric has come to a verdict.
    Metric(MetricView),
    Hint(String),
    /// The next one, once the rollout is in trouble.
    Deadline(Deadline),
    /// Sight was lost for this cause, or is back.
    Sight(Option<String>),
}

impl Chapter {
    pub fn new(title: RolloutName, is_revert: bool) -> Self {
        Self { title, is_revert, ..Self::default() }
    }

    /// With no room to spare, since a supervisor keeps a list for each rollout.
    pub fn add_to(self, chapters: &mut Vec<Self>) {
        chapters.reserve_exact(1);
        chapters.push(self);
    }

    /// Takes in a view. The mere passing of time is no change, and neither is waiting for a first read.
    pub fn advance(&mut self, view: Arc<View>) -> Vec<Change> {
        let mut changes = Vec::new();
        if view.is_reading && view.blind.is_none() {
            return changes;
        }
        if view.blind.is_some() != self.view.blind.is_some() {
            changes.push(Change::Sight(view.blind.clone()));
        }
        for instance in view.instances.iter().filter(|i| !matches!(i.reason, Some(Reason::Unseen(_)))) {
            // A soak can start again without any state in between.
            let is_news = self.told.get(&instance.id).is_none_or(|(state, reason, error)| {
                (*state, reason.as_deref(), error.as_deref())
                    != (instance.state, instance.reason.as_ref(), instance.error.as_ref())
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
                    .filter(|group| !self.view.groups.contains(group))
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
        let next = is_held.then(|| view.deadline(Timestamp::now())).flatten();
        if let Some(next) = next.filter(|next| !self.deadline.as_ref().is_some_and(|told| told.is_like(next)))
        {
            changes.push(Change::Deadline(self.deadline.insert(next).clone()));
        }
        self.widths = view.instances.iter().map(|it| (it.number, it.node.as_str())).collect();
        self.view = view;
        changes
    }
}
