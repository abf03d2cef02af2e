//! Asks the before-release hook about each ready batch, and again after a refusal.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use crate::{
    gate::Gate,
    model::{InstanceId, InstanceView, Moment},
};

const RETRY: Duration = Duration::from_secs(2);

/// Says whether this batch may be released, or why not.
pub type Clearance = Arc<dyn Fn(Vec<InstanceView>) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub struct Answer {
    group: String,
    batch: Vec<InstanceId>,
    asked: Moment,
    result: Result<(), String>,
}

/// Groups are asked side by side, so that one's refusal does not hold another.
#[derive(Default)]
pub struct Requests {
    open: FuturesUnordered<BoxFuture<'static, Answer>>,
    not_before: BTreeMap<String, Moment>,
}

impl Requests {
    pub fn ask(&mut self, clearance: &Clearance, gate: &Gate, now: Moment) {
        for (group, batch) in gate.awaiting_clearance() {
            if self.not_before.get(group).is_none_or(|time| *time <= now) {
                self.not_before.insert(group.clone(), Moment::MAX);
                let views =
                    gate.view().instances.into_iter().filter(|view| batch.contains(&view.id)).collect();
                let (group, batch) = (group.clone(), batch.clone());
                self.open.push(
                    clearance(views).map(move |result| Answer { group, batch, asked: now, result }).boxed(),
                );
            }
        }
    }

    /// Safe to cancel. `None` if nothing was asked.
    pub async fn next(&mut self) -> Option<Answer> {
        self.open.next().await
    }

    pub fn take(&mut self, answer: Answer, gate: &mut Gate, now: Moment) {
        gate.clear(&answer.batch, answer.asked, &answer.result);
        self.not_before.insert(answer.group, if answer.result.is_ok() { now } else { now + RETRY });
    }
}
