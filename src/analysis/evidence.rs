//! Tests whether new instances fail more of their requests than old ones. The test stays valid however often its result
//! is looked at.
//!
//! Time is cut into periods. Each period gives a likelihood ratio of "worse" against "no worse than the tolerance". For
//! a version that is no worse, the mean of that ratio is at most 1, and so is the mean of the product of the ratios.
//! That product is an e-value: by Ville's inequality, the probability that it ever reaches N is at most 1/N.
//!
//! The benchmark includes this file, so it uses nothing else of the crate.

use std::ops::AddAssign;

/// The largest probability with which the test may fail a version that is no worse.
const ERROR_RATE: f64 = 0.01;
/// What "worse" means, as multiples of the tolerance. The e-value is the mean over these.
const ALTERNATIVES: [f64; 3] = [1.5, 3.0, 10.0];
/// The shortest length of a period, in seconds. A period also lasts at least one scrape interval.
const SHORTEST_PERIOD: f64 = 5.0;
/// The largest factor by which one period can raise the e-value. It is capped because failures come in bursts.
const MOST_PER_PERIOD: f64 = 2.5;
/// The part of the e-value that no period puts at stake, so that a burst among old instances does not wipe it out.
const KEPT_PER_PERIOD: f64 = 0.2;
/// Suspicion is the logarithm of the recent likelihood ratio. At this level or above, a batch waits for more requests.
const SUSPICIOUS: f64 = 1.5;
const MOST_SUSPICION: f64 = 8.0;
const MOST_RELIEF_PER_PERIOD: f64 = 2.5;
/// A batch under suspicion waits for at most this many times its `min_requests`, or for this many periods if that takes
/// longer.
const LONGEST_DOUBT: (f64, u32) = (4.0, 16);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub failed: f64,
    pub total: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conclusion {
    TooFew,
    /// The new version looks worse, but that is not proven.
    Doubtful,
    NoWorse,
    Worse,
}

/// What the instances of a group have served in the same stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    pub new: Counts,
    pub old: Counts,
    pub seconds: f64,
    /// The seconds between two scrapes.
    pub scrape_interval: f64,
}

#[derive(Clone, Debug)]
pub struct Evidence {
    tolerance: f64,
    /// The e-value at which the new version is proven worse.
    enough: f64,
    /// All that the old version has served.
    pub record: Counts,
    pub new: Counts,
    /// What old instances have served beside `new`.
    pub beside: Counts,
    pub periods: u32,
    /// What has been served in the period that has not ended yet.
    open: Stretch,
    products: [f64; 3],
    suspicion: f64,
    is_worse: bool,
}

impl Evidence {
    /// `comparisons` is the number of tests that run in one rollout. They share `ERROR_RATE` between them.
    pub fn new(tolerance: f64, comparisons: usize, record: Counts) -> Self {
        Self {
            tolerance,
            enough: comparisons.max(1) as f64 / ERROR_RATE,
            record,
            new: Counts::default(),
            beside: Counts::default(),
            periods: 0,
            open: Stretch::default(),
            products: [0.0; 3],
            suspicion: 0.0,
            is_worse: false,
        }
    }

    /// A copy that keeps the old version's record, and forgets all evidence about the new version.
    pub fn afresh(&self) -> Self {
        Self { enough: self.enough, ..Self::new(self.tolerance, 1, self.record) }
    }

    pub fn add(&mut self, stretch: Stretch) {
        self.record += stretch.old;
        if self.is_worse || self.new.total + stretch.new.total <= 0.0 {
            return;
        }
        self.new += stretch.new;
        self.beside += stretch.old;
        self.open.new += stretch.new;
        self.open.seconds += stretch.seconds;
        self.open.old += stretch.old;
        // Scrapes are late by a little now and then.
        if self.open.seconds >= 0.95 * SHORTEST_PERIOD.max(stretch.scrape_interval) {
            self.close_period();
        }
    }

    /// The conclusion for a batch that has served `requests` requests over `periods` periods.
    pub fn conclusion(&self, requests: f64, periods: u32, min_requests: f64) -> Conclusion {
        let has_waited = requests >= LONGEST_DOUBT.0 * min_requests && periods >= LONGEST_DOUBT.1;
        match self.suspicion.max(self.next_suspicion()) >= SUSPICIOUS {
            _ if self.is_worse => Conclusion::Worse,
            _ if requests < min_requests => Conclusion::TooFew,
            true if !has_waited => Conclusion::Doubtful,
            _ => Conclusion::NoWorse,
        }
    }

    fn close_period(&mut self) {
        self.periods += 1;
        // A version may turn bad at any time, so each period starts a product of its own. The weights add up to 1.
        let number = f64::from(self.periods);
        let weight = if self.periods == 1 { 0.5 } else { 0.5 / (number * (number - 1.0)) };
        let ratios = ALTERNATIVES.map(|times| self.log_ratio(times).exp());
        for (product, ratio) in self.products.iter_mut().zip(ratios) {
            let factor = (KEPT_PER_PERIOD + (1.0 - KEPT_PER_PERIOD) * ratio).min(MOST_PER_PERIOD);
            *product = (*product + weight) * factor;
        }
        self.is_worse = self.products.iter().sum::<f64>() / ALTERNATIVES.len() as f64 >= self.enough;
        (self.suspicion, self.open) = (self.next_suspicion(), Stretch::default());
    }

    /// The suspicion with the open period included. A burst of failures among old instances can hide a worse version
    /// for a while, so the new instances are compared with the old version's whole record too.
    fn next_suspicion(&self) -> f64 {
        let (beside, before) = (self.log_ratio(ALTERNATIVES[1]), self.log_ratio_to_record(ALTERNATIVES[1]));
        // Where nobody fails, the comparison beside old instances says nothing either way.
        let is_clean = self.open.new.failed <= 0.0 && before < -1.0;
        let change = if is_clean { beside.min(before) } else { beside.max(before) };
        (self.suspicion + change.max(-MOST_RELIEF_PER_PERIOD)).clamp(0.0, MOST_SUSPICION)
    }

    /// The log likelihood ratio of the open period, for a version that is `times` beyond the tolerance. It rests on
    /// whether each failure fell on a new instance or an old one, and trouble that both share does not change those
    /// odds.
    fn log_ratio(&self, times: f64) -> f64 {
        let Stretch { new, old, .. } = self.open;
        if new.total <= 0.0 || old.total <= 0.0 {
            return self.log_ratio_to_record(times);
        }
        let share = self.tolerance * new.total / (self.tolerance * new.total + old.total);
        new.failed * times.ln() - (new.failed + old.failed) * (1.0 + (times - 1.0) * share).ln()
    }

    fn log_ratio_to_record(&self, times: f64) -> f64 {
        let (new, tolerated) = (self.open.new, self.tolerance * self.record.highest_likely_share());
        if tolerated >= 1.0 {
            return 0.0;
        }
        let worse = (times * tolerated).min((1.0 + tolerated) / 2.0);
        new.failed * (worse / tolerated).ln()
            + (new.total - new.failed) * ((1.0 - worse) / (1.0 - tolerated)).ln()
    }
}

impl Counts {
    /// An upper estimate of the share of failures. Every period is compared with the same record, so a record that is
    /// low by chance would count against the new version again and again.
    fn highest_likely_share(self) -> f64 {
        (self.failed + 2.0 * self.failed.sqrt() + 3.0) / self.total.max(1.0)
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        (self.failed, self.total) = (self.failed + more.failed, self.total + more.total);
    }
}
