//! The story of each rollout so far, and what is new in a view of it.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{
    GroupView, InstanceId, InstanceState, InstanceView, MetricState, MetricView, Reason, RolloutName, View,
};

/// One rollout. A command that reverts, or makes a second pass, has more.
#[derive(Default)]
pub struct Chapter {
    pub title: RolloutName,
    pub is_revert: bool,
    /// The job of a stack that it is about.
    pub member: Option<String>,
    pub view: Arc<View>,
    /// Each instance as it was at its last change.
    told: BTreeMap<InstanceId, Told>,
    hinted: Vec<String>,
}

/// A state, its reason and the last error. The last two are boxed, since most instances have neither.
type Told = (InstanceState, Option<Box<Reason>>, Option<Box<Reason>>);

pub enum Change {
    Group(GroupView),
    Instance(Box<InstanceView>),
    /// A metric has come to a verdict.
    Metric(MetricView),
    Hint(String),
    /// Sight was lost for this cause, or is back.
    Sight(Option<String>),
}

impl Chapter {
    pub fn new(title: RolloutName, is_revert: bool) -> Self {
        Self { title, is_revert, ..Self::default() }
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
            if let Some(hint) = instance.hint.as_ref().filter(|hint| !self.hinted.contains(hint)) {
                self.hinted.push(hint.clone());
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
        self.view = view;
        changes
    }
}
