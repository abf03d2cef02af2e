//! For a restart or a drain: which old instances we take down next.

use std::collections::BTreeMap;

use super::{Gate, batch::Batch, decide::Holds, is_serving, judge::own_entries};
use crate::model::{Action, Advance, Begun, Hold, Instance, InstanceId, Moment, Observation, Reason};

/// An old instance that waits for its turn.
#[derive(Clone, Debug)]
pub struct Due {
    id: InstanceId,
    /// An error says why its entries cannot be seen, if that is known.
    pub now: Result<Begun, Option<String>>,
}

impl Gate {
    /// In the order in which they go. Those that serve nobody come first, so that they are not all that is left.
    pub(super) fn due_among(&self, old: &[Instance], group: &str, seen: &Observation) -> Vec<Due> {
        let mut due: Vec<&Instance> = old.iter().filter(|old| old.is_due && old.group == group).collect();
        due.sort_by_cached_key(|old| {
            let is_begun = self.memory.begun.contains_key(&old.id);
            (!is_begun, !is_begun && is_serving(old, seen, &self.policy), old.number, old.id.clone())
        });
        let describe = |old: &Instance| {
            let now = own_entries(old, seen, &self.policy).map(|entries| Begun {
                registered_at: entries.iter().map(|entry| entry.create_index).max().unwrap_or(0),
                restarts: old.placement.as_ref().map(|it| it.restarts.clone()).unwrap_or_default(),
            });
            let cause = |reason: Reason| if let Reason::Unseen(cause) = reason { cause } else { None };
            Due { id: old.id.clone(), now: now.map_err(cause) }
        };
        due.into_iter().map(describe).collect()
    }

    pub(super) fn start(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        if self.is_reading || self.blind.is_some() {
            return None;
        }
        let mut started = BTreeMap::new();
        for batch in self.batches().filter(|batch| !batch.progress.due.is_empty()) {
            let (name, next) = (&batch.group.name, self.next_batch(&batch));
            let hold = match next {
                _ if holds.contains_key(name) => continue,
                [] => batch.pending.is_empty().then_some(Hold::Short),
                _ => self.earlier_hold(as_of, &[]).or_else(|| self.min_available_hold(&batch, next.len())),
            };
            match hold {
                Some(hold) => drop(holds.insert(name.clone(), hold)),
                None => started
                    .extend(next.iter().filter_map(|due| Some((due.id.clone(), due.now.clone().ok()?)))),
            }
        }
        (!started.is_empty()).then_some(Action::Start(started))
    }

    fn next_batch<'a>(&self, batch: &Batch<'a>) -> &'a [Due] {
        let due = &batch.progress.due;
        // An instance that was stopped counts until its replacement is approved, even if that has no place yet.
        let busy = batch.group.desired.saturating_sub(batch.approved + due.len()).max(batch.pending.len());
        let room = match self.policy.advance {
            Advance::Batch if busy > 0 => 0,
            _ => batch.group.batch_size.saturating_sub(busy),
        };
        &due[..room.min(due.len())]
    }
}
