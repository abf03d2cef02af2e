//! One group's instances, sorted by the part they play in its next release.

use std::time::Duration;

use super::{
    order::Tally,
    start::Due,
    track::{Standing, Track},
};
use crate::model::{Group, InstanceId, Moment};

/// The gate's memory of one group.
#[derive(Clone, Debug, Default)]
pub struct GroupState {
    /// How many batches have been released.
    pub releases: usize,
    /// Time counted towards the progress deadline.
    pub stalled: Duration,
    /// Whether the clock of `stalled` is running.
    pub stalling: bool,
    /// Time for which an instance has had no place.
    pub unplaced: Duration,
    /// Whether the clock of `unplaced` is running.
    pub placing: bool,
    /// Fewer instances are live than the group wants, old and new together.
    pub is_short: bool,
    pub serving: usize,
    pub old_serving: usize,
    /// The catalog entries of some running instances cannot be seen.
    pub has_unseen: bool,
    pub due: Vec<Due>,
}

/// The live new instances of one group, divided into those that await a verdict and those that have been approved.
pub struct Batch<'a> {
    pub group: &'a Group,
    pub progress: &'a GroupState,
    /// Live, and without a verdict.
    pub pending: Vec<&'a Track>,
    /// How many live instances have been approved, by anyone.
    pub approved: usize,
}

impl<'a> Batch<'a> {
    pub fn new(group: &'a Group, progress: &'a GroupState, tracks: impl Iterator<Item = &'a Track>) -> Self {
        let live = tracks.filter(|track| track.instance.group == group.name && track.instance.is_live());
        let (pending, approved): (Vec<&Track>, Vec<&Track>) = live.partition(|track| track.awaits_verdict());
        Self { group, progress, pending, approved: approved.len() }
    }

    pub fn ready(&self, now: Moment) -> Vec<InstanceId> {
        self.pending
            .iter()
            .filter(|track| track.is_releasable(now))
            .map(|track| track.instance.id.clone())
            .collect()
    }

    /// Whether approving `more` instances leaves nothing to do.
    pub fn is_done_after(&self, more: usize) -> bool {
        self.pending.len() == more && self.approved + more >= self.group.desired
    }

    pub fn awaits_promotion(&self) -> bool {
        self.group.needs_promotion() && self.pending.is_empty() && self.approved >= self.group.canaries
    }

    /// The most old instances that the platform may stop once `released` are approved.
    pub fn stopped_by(&self, released: usize) -> usize {
        if self.group.needs_promotion() {
            return 0;
        }
        self.group.batch_size.saturating_sub(self.pending.len() - released).min(self.unstarted())
    }

    pub fn tally(&self) -> Tally {
        Tally {
            count: self.group.own_count(),
            extra: self.group.extra,
            done: self.approved + self.pending.len(),
            serving: self.progress.serving,
            batch_size: self.group.batch_size,
        }
    }

    /// The current batch's number, and how many there will be. `to_come` is the number of batches yet to start. Without
    /// it, each is taken to have the group's batch size.
    pub fn position(&self, to_come: Option<usize>) -> (usize, usize) {
        let started = self.progress.releases + usize::from(!self.pending.is_empty());
        let total = started + to_come.unwrap_or(self.unstarted().div_ceil(self.group.batch_size.max(1)));
        (started.max(1), total.max(1))
    }

    pub fn unstarted(&self) -> usize {
        self.group.desired.saturating_sub(self.approved + self.pending.len())
    }
}

/// Whether a live instance has taken the slot of `ended`. Only an instance whose standing passes `accept` counts.
pub fn is_replaced<'a>(
    ended: &Track,
    mut tracks: impl Iterator<Item = &'a Track>,
    accept: impl Fn(Standing) -> bool,
) -> bool {
    tracks.any(|other| {
        other.instance.is_live() && other.instance.slot == ended.instance.slot && accept(other.standing)
    })
}
