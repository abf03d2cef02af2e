//! Tracks for how long each mismatch has lasted, and how many looks have agreed on it. A look is one reading of the
//! catalog and the platforms.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    Rules,
    mismatch::{Class, Identity, Mismatch},
};
use crate::model::Moment;

/// How long a mismatch must be seen before it counts. This allows for a registration or a deregistration that is in
/// flight.
pub const SECOND_LOOK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ledger(BTreeMap<Identity, Count>);

#[derive(Clone, Copy)]
struct Count {
    first_seen: Moment,
    /// The mismatch's age when it was first seen. Later time comes from the monotonic clock, so that a jump of the wall
    /// clock ends no grace period.
    head_start: Duration,
    /// The last look that counted, once the grace period is over.
    counted_at: Option<Moment>,
    confirmations: u32,
}

/// A mismatch from the latest look, with what earlier looks have shown about it.
#[derive(Clone, Debug)]
pub struct Case {
    pub mismatch: Mismatch,
    pub age: Duration,
    pub grace_left: Duration,
    pub is_finding: bool,
    /// Its grace period is over, and enough further looks have agreed.
    pub is_confirmed: bool,
}

impl Ledger {
    /// Records the mismatches of one look. A mismatch that is missing from it is forgotten, and starts afresh if it
    /// comes back.
    pub fn record(
        &mut self,
        mismatches: Vec<Mismatch>,
        rules: &Rules,
        (now, wall): (Moment, Timestamp),
    ) -> Vec<Case> {
        let earlier = std::mem::take(&mut self.0);
        let cases = mismatches.into_iter().map(|mismatch| {
            let identity = mismatch.identity();
            let head_start = mismatch
                .since
                .and_then(|since| wall.duration_since(since).try_into().ok())
                .unwrap_or_default();
            let mut count = earlier.get(&identity).copied().unwrap_or(Count {
                first_seen: now,
                head_start,
                counted_at: None,
                confirmations: 0,
            });
            let watched = now.saturating_sub(count.first_seen);
            let age = count.head_start + watched;
            let grace_left = rules.grace(mismatch.class).saturating_sub(age);
            if grace_left.is_zero()
                && count.counted_at.is_none_or(|last| now.saturating_sub(last) >= rules.interval)
            {
                count.confirmations += u32::from(count.counted_at.replace(now).is_some());
            }
            self.0.insert(identity, count);
            let is_settled = watched >= SECOND_LOOK;
            Case {
                is_finding: is_settled
                    && mismatch.class != Class::Stranger
                    && (grace_left.is_zero() || mismatch.class == Class::Orphan),
                is_confirmed: is_settled
                    && count.counted_at.is_some()
                    && count.confirmations >= rules.confirmations,
                mismatch,
                age,
                grace_left,
            }
        });
        cases.collect()
    }

    /// Called after a look that failed. Such a look proves nothing, so the count of agreeing looks starts again.
    pub fn interrupt(&mut self) {
        self.0.values_mut().for_each(|count| (count.counted_at, count.confirmations) = (None, 0));
    }
}
