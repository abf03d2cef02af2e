//! The story of each rollout so far, and what is new in a view of it.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    gate::{GroupView, InstanceId, InstanceView, Reason, State, View},
    platform::Title,
};

/// An instance may flap for as long as a supervisor runs.
const LONGEST_TIMELINE: usize = 64;

/// One rollout. A command that reverts has two.
#[derive(Default)]
pub struct Chapter {
    pub title: Title,
    pub is_revert: bool,
    pub view: View,
    /// Each instance as it was at each of its changes, and when.
    pub timelines: BTreeMap<InstanceId, Vec<(Duration, InstanceView)>>,
    hinted: Vec<String>,
}

pub enum Change {
    Group(GroupView),
    Instance(Box<InstanceView>),
    Hint(String),
    /// Sight was lost for this cause, or is back.
    Sight(Option<String>),
}

impl Chapter {
    pub fn new(title: Title, is_revert: bool) -> Self {
        Self { title, is_revert, ..Self::default() }
    }

    /// Takes in a view. The mere passing of time is no change, and neither is waiting for a first read.
    pub fn advance(&mut self, view: View, elapsed: Duration) -> Vec<Change> {
        let mut changes = Vec::new();
        if view.is_reading && view.blind.is_none() {
            return changes;
        }
        if view.blind.is_some() != self.view.blind.is_some() {
            changes.push(Change::Sight(view.blind.clone()));
        }
        for instance in view.instances.iter().filter(|i| !matches!(i.reason, Some(Reason::Unseen(_)))) {
            let timeline = self.timelines.entry(instance.id.clone()).or_default();
            // A soak can start again without any state in between.
            let is_news = timeline.last().is_none_or(|(_, last)| {
                (last.state, &last.reason, &last.error) != (instance.state, &instance.reason, &instance.error)
                    || instance.state == State::Soaking && self.view.blind.is_some() && view.blind.is_none()
            });
            if is_news {
                if timeline.len() == LONGEST_TIMELINE {
                    timeline.remove(LONGEST_TIMELINE / 2);
                }
                timeline.push((elapsed, instance.clone()));
                changes.push(Change::Instance(instance.clone().into()));
            }
            if let Some(hint) = instance.hint.as_ref().filter(|hint| !self.hinted.contains(hint)) {
                self.hinted.push(hint.clone());
                changes.push(Change::Hint(hint.clone()));
            }
        }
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
