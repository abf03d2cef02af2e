//! Chooses the old instances to stop or restart next, where sluicegate starts the batches and the platform does not.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Gate,
    batch::Batch,
    decide::Holds,
    judge::own_entries,
    order::{Rank, Ranking, count_batches, next_size},
};
use crate::model::{
    Action, Advance, Begun, Ending, Entry, Hold, Instance, InstanceId, InstanceView, Moment, Observation,
    Promote, Reason, Run,
};

/// An old instance that waits for its turn.
#[derive(Clone, Debug)]
pub struct Due {
    /// Only the fields that say which instance this is, and where it runs, are filled in.
    view: Box<InstanceView>,
    rank: Rank,
    /// What to record if its turn begins now. An error says why its entries cannot be seen, if that is known.
    pub now: Result<Begun, Option<String>>,
}

impl Gate {
    /// The old instances of a group that await their turn, in order. Those whose turn is already on record come first.
    pub(super) fn due_among(&self, old: &[Instance], group: &str, seen: &Observation) -> Vec<Due> {
        let (due, gone): (Vec<&Instance>, Vec<&Instance>) =
            old.iter().filter(|old| old.group == group).partition(|old| old.is_due);
        let ranking = Ranking::new(
            seen,
            &self.policy,
            gone.into_iter().filter(|it| matches!(it.run, Run::Stopping(_) | Run::Stopped(_))),
        );
        let describe = |old: &Instance| {
            let entries = own_entries(old, seen, &self.policy);
            let view = InstanceView {
                id: old.id.clone(),
                group: old.group.clone(),
                number: old.number,
                node: old.node.clone(),
                endpoints: Arc::from_iter(entries.iter().flatten().copied().map(Entry::endpoint)),
                ..InstanceView::default()
            };
            let now = entries.map(|entries| Begun {
                registered_at: entries.iter().map(|entry| entry.create_index).max().unwrap_or(0),
                restarts: old.placement.as_ref().map(|it| it.restarts.clone()).unwrap_or_default(),
            });
            let cause = |reason: Reason| if let Reason::Unseen(cause) = reason { cause } else { None };
            Due { view: view.into(), rank: ranking.of(old), now: now.map_err(cause) }
        };
        let mut due = Vec::from_iter(due.into_iter().map(describe));
        due.sort_by_cached_key(|Due { view, rank, .. }| {
            let is_waiting = rank.is_last || !self.memory.begun.contains_key(&view.id);
            (is_waiting.then(|| rank.clone()), view.number, view.id.clone())
        });
        due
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
                [] => (batch.pending.is_empty() && self.now >= self.starting_until).then_some(Hold::Short),
                _ => self.promotion_hold(&batch).or_else(|| self.earlier_hold(as_of, &[])).or_else(|| {
                    self.min_available_hold(&batch, next.iter().filter(|due| due.rank.serves).count())
                }),
            };
            match hold {
                Some(hold) => drop(holds.insert(name.clone(), hold)),
                None => started
                    .extend(next.iter().filter_map(|due| Some((due.view.id.clone(), due.now.clone().ok()?)))),
            }
        }
        (!started.is_empty()).then_some(Action::Start(started)).or_else(|| self.end_for_promotion(holds))
    }

    fn next_batch<'a>(&self, batch: &Batch<'a>) -> &'a [Due] {
        let due = &batch.progress.due;
        // An instance that was stopped counts until its replacement is approved, even if that has no place yet.
        let busy = batch.group.desired.saturating_sub(batch.approved + due.len()).max(batch.pending.len());
        match self.policy.advance {
            _ if self.policy.batching.is_chosen() && busy == 0 => self.chosen_batch(batch),
            Advance::Instance if !self.policy.batching.is_chosen() => {
                &due[..batch.group.batch_size.saturating_sub(busy).min(due.len())]
            }
            _ if busy > 0 => &[],
            _ => &due[..batch.group.batch_size.min(due.len())],
        }
    }

    fn chosen_batch<'a>(&self, batch: &Batch<'a>) -> &'a [Due] {
        let due = &batch.progress.due;
        &due[..next_size(&self.policy, batch.tally(), due.iter().map(|due| &due.rank))]
    }

    /// The old instances that go once this group's batch is released. Empty if the platform chooses them.
    pub fn next_to_go(&self, group: &str) -> Vec<InstanceView> {
        let batches = self.batches().filter(|batch| batch.group.name == group);
        batches
            .flat_map(|batch| self.chosen_batch(&batch))
            .map(|due| InstanceView::clone(&due.view))
            .collect()
    }

    /// How many batches are yet to start, if the user has chosen them.
    pub(super) fn batches_to_come(&self, batch: &Batch) -> Option<usize> {
        let mut ranks = Vec::from_iter(batch.progress.due.iter().map(|due| due.rank.clone()));
        ranks.resize(ranks.len().max(batch.unstarted()), Rank::plain());
        let mut tally = batch.tally();
        tally.serving =
            batch.group.desired - ranks.iter().filter(|rank| !rank.serves).count().min(batch.group.desired);
        let chosen = || count_batches(&self.policy, tally, &ranks);
        self.policy.batching.is_chosen().then(chosen)
    }

    /// Holds a batch that is ready, but has not soaked for as long as its step asks.
    pub(super) fn step_soak_hold(&self, batch: &Batch, as_of: Moment) -> Option<Hold> {
        let tally = batch.tally();
        let soak = self.policy.batching.steps.as_ref()?.latest(tally.done, tally.count).step.soak;
        let is_short = batch.pending.iter().any(|track| !track.waived && track.soaked(as_of) < soak);
        is_short.then_some(Hold::StepSoak(soak))
    }

    /// Holds a group whose step waits for a promotion. A promotion names the new instances that existed at the time, so
    /// one that is repeated does not pass a later step too.
    fn promotion_hold(&self, batch: &Batch) -> Option<Hold> {
        let (steps, tally) = (self.policy.batching.steps.as_ref()?, batch.tally());
        let is_member =
            |id: &&InstanceId| self.tracks.get(id).is_some_and(|it| it.instance.group == batch.group.name);
        let awaits = steps.awaits_promotion_after(tally.done, tally.count)
            && self.promoted.iter().filter(is_member).count() < tally.done;
        awaits.then(|| Hold::StepAwaitsPromotion(steps.latest(tally.done, tally.count).index + 1))
    }

    fn end_for_promotion(&self, holds: &Holds) -> Option<Action> {
        let waits =
            |batch: &Batch| matches!(holds.get(&batch.group.name), Some(Hold::StepAwaitsPromotion(_)));
        let ends = self.policy.promote == Some(Promote::Manual)
            && !self.policy.stays
            && self.batches().any(|batch| waits(&batch))
            && self.batches().all(|batch| waits(&batch) || batch.is_done_after(0));
        ends.then_some(Action::End(Ending::AwaitingPromotion))
    }
}
