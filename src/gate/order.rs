//! The order in which old instances go, and how many go together, where the user has chosen that.

use std::{collections::BTreeSet, iter, time::Duration};

use super::judge::{is_serving, own_entries};
use crate::model::{Instance, Observation, PlannedBatch, Policy};

/// What decides when an old instance is replaced. The lowest rank goes first, and fields compare in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The instance has the tag that the user has chosen to go last.
    pub is_last: bool,
    /// Instances that serve nobody go first, so that they are not all that is left.
    pub serves: bool,
    /// No instance of its zone has gone yet.
    is_zone_whole: bool,
    /// `None` if its node lacks the attribute.
    pub zone: Option<String>,
}

/// The numbers of one group, between two batches.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    /// The group's own count, without extra instances.
    pub count: usize,
    pub extra: usize,
    /// How many new instances it has.
    pub done: usize,
    pub serving: usize,
    /// The size of a batch if the rollout has no steps.
    pub batch_size: usize,
}

/// Gives each old instance of one group its `Rank`.
pub struct Ranking<'a> {
    seen: &'a Observation,
    policy: &'a Policy,
    begun_zones: BTreeSet<Option<String>>,
}

impl<'a> Ranking<'a> {
    /// `gone` are the old instances of the group that the rollout has taken already.
    pub fn new<'b>(
        seen: &'a Observation,
        policy: &'a Policy,
        gone: impl Iterator<Item = &'b Instance>,
    ) -> Self {
        Self { seen, policy, begun_zones: gone.map(|instance| zone_of(instance, policy)).collect() }
    }

    pub fn of(&self, old: &Instance) -> Rank {
        let has_tag = |tag: &String| {
            own_entries(old, self.seen, self.policy).iter().flatten().any(|entry| entry.tags.contains(tag))
        };
        let zone = zone_of(old, self.policy);
        Rank {
            is_last: self.policy.batching.last.as_ref().is_some_and(has_tag),
            serves: is_serving(old, self.seen, self.policy),
            is_zone_whole: !self.begun_zones.contains(&zone),
            zone,
        }
    }
}

impl Rank {
    /// The rank of an instance of which nothing is known. It is taken to be serving.
    pub fn plain() -> Self {
        Self { serves: true, ..Self::default() }
    }
}

impl Tally {
    /// The tally once `size` good instances have come, and the old instances in `stopped` have gone.
    pub fn after(self, size: usize, stopped: &[Rank]) -> Self {
        Self { done: self.done + size, serving: self.serving + size - how_many_serve(stopped), ..self }
    }
}

pub fn how_many_serve(ranks: &[Rank]) -> usize {
    ranks.iter().filter(|rank| rank.serves).count()
}

fn zone_of(instance: &Instance, policy: &Policy) -> Option<String> {
    instance.node_attributes.as_ref()?.get(policy.batching.order_by.as_ref()?).map(String::from)
}

/// How many instances from the front of `due`, which is sorted, make the next batch. A batch takes at least one.
pub fn next_size<'a>(policy: &Policy, tally: Tally, due: impl Iterator<Item = &'a Rank>) -> usize {
    let (batching, Tally { count, extra, done, serving, batch_size }) = (&policy.batching, tally);
    let most = batching.steps.as_ref().map_or(batch_size.max(1), |steps| steps.position(done, count).left);
    let mut spare = serving.saturating_sub(batching.floor(policy.min_available, count, extra));
    let (mut size, mut zone) = (0, None);
    for rank in due.take(most) {
        // Stopping an instance that serves nobody costs nothing, whatever its zone.
        let fits = !rank.serves || *zone.get_or_insert(&rank.zone) == &rank.zone && spare > 0;
        if size > 0 && (rank.is_last || !fits) {
            break;
        }
        (size, spare) = (size + 1, spare.saturating_sub(usize::from(rank.serves)));
    }
    size
}

/// The batches in which `due` would be replaced if every new instance were good. Each takes `soak` after `delay`.
pub fn course(policy: &Policy, tally: Tally, due: &[Rank], times: (Duration, Duration)) -> Vec<PlannedBatch> {
    let floor = |extra| policy.batching.floor(policy.min_available, tally.count, extra);
    // Extra instances set a floor of their own, which a lower `--min-available` would not lift.
    let could_be_lifted = floor(0) == floor(tally.extra);
    let describe = |(tally, size, due): (Tally, usize, &[Rank])| PlannedBatch {
        is_limited: could_be_lifted
            && size < next_size(policy, Tally { serving: usize::MAX, ..tally }, due.iter()),
        ..planned(policy, tally, size, &due[..size], times)
    };
    cut_into_batches(policy, tally, due).map(describe).collect()
}

/// How many batches `course` would give.
pub fn count_batches(policy: &Policy, tally: Tally, due: &[Rank]) -> usize {
    cut_into_batches(policy, tally, due).count()
}

/// For each batch: the tally before it, its size, and the instances that are still due, with its own at the front.
fn cut_into_batches<'a>(
    policy: &'a Policy,
    mut tally: Tally,
    mut due: &'a [Rank],
) -> impl Iterator<Item = (Tally, usize, &'a [Rank])> {
    iter::from_fn(move || {
        let size = Some(next_size(policy, tally, due.iter())).filter(|size| *size > 0)?;
        let batch = (tally, size, due);
        tally = tally.after(size, &due[..size]);
        due = &due[size..];
        Some(batch)
    })
}

/// Describes a batch of `size` new instances, which replace the old instances in `stopped`.
pub fn planned(
    policy: &Policy,
    tally: Tally,
    size: usize,
    stopped: &[Rank],
    (soak, delay): (Duration, Duration),
) -> PlannedBatch {
    let (steps, done) = (policy.batching.steps.as_ref(), tally.done + size);
    let soak = steps.map_or(soak, |steps| soak.max(steps.latest(done, tally.count).step.soak));
    let zone = stopped.first().and_then(|rank| rank.zone.clone());
    PlannedBatch {
        size,
        zone: zone.filter(|zone| stopped.iter().all(|rank| rank.zone.as_ref() == Some(zone))),
        is_last: matches!(stopped, [only] if only.is_last),
        fewest_serving: tally.serving.saturating_sub(how_many_serve(stopped)),
        is_limited: false,
        seconds: (soak + if stopped.is_empty() { Duration::ZERO } else { delay }).as_secs_f64(),
        awaits_promotion: done < tally.count + tally.extra
            && steps.is_some_and(|steps| steps.awaits_promotion_after(done, tally.count)),
    }
}
