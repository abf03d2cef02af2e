//! Says on an instance that gets no traffic why it is held, for those who look at the platform and not at us.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    gate::HINT_AFTER,
    model::{Explanation, InstanceId, InstanceState, InstanceView, Moment, Reason, View},
};

/// A check's output can change with every run.
const LEAST_INTERVAL: Duration = Duration::from_secs(10);

/// What was last said of each instance, and when.
#[derive(Default)]
pub struct Explanations(BTreeMap<InstanceId, (String, Moment)>);

impl Explanations {
    pub fn take_due(&mut self, view: &View, now: Moment) -> Vec<Explanation> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut due = Vec::new();
        for instance in view.instances.iter().filter(|instance| !instance.is_approved) {
            let said = earlier.remove(&instance.id);
            let is_news = |why: &String| {
                said.as_ref().is_none_or(|(text, at)| text != why && now >= *at + LEAST_INTERVAL)
            };
            let news = why_held(instance, view).filter(is_news);
            let is_blind = matches!(instance.reason, Some(Reason::Unseen(_)));
            due.extend(news.clone().map(|why| Explanation { id: instance.id.clone(), why, is_blind }));
            self.0.extend(news.map(|why| (why, now)).or(said).map(|said| (instance.id.clone(), said)));
        }
        due
    }

    /// When a reason that has changed too soon after the last one may next be given.
    pub fn next_due(&self, now: Moment) -> Option<Moment> {
        self.0.values().map(|(_, at)| *at + LEAST_INTERVAL).filter(|due| *due > now).min()
    }
}

/// The platform itself tells of one that does not run, and a soak that has just begun needs no word.
fn why_held(instance: &InstanceView, view: &View) -> Option<String> {
    if instance.running_for? < HINT_AFTER {
        return None;
    }
    let hold = view.groups.iter().find(|group| group.name == instance.group)?.hold.as_ref();
    match (&instance.reason, hold, instance.state) {
        (Some(Reason::Unseen(None)), ..) | (_, _, InstanceState::Failed) => None,
        (Some(reason), ..) => Some(reason.to_string()),
        (None, Some(hold), _) => Some(hold.to_string()),
        (None, None, _) => {
            instance.error.is_some().then(|| "it is good now, and waits for its soak and its batch".into())
        }
    }
}
