//! Turns raw samples into one instance's count for one query. It copes with counter resets, with series that appear
//! late, and with a second scraper.

use std::collections::{BTreeMap, BTreeSet};

use super::increases::Increases;
use crate::model::{Labels, Series};

/// The samples that came in one scrape.
type Scrape<'a> = Vec<(&'a Labels, f64)>;

#[derive(Default)]
pub struct Counter {
    /// The value of each series at its last scrape.
    values: BTreeMap<Labels, f64>,
    /// The time up to which samples have been counted, in milliseconds.
    pub until: Option<i64>,
    /// The seconds between the last two scrapes.
    pub interval: f64,
    pub increases: Increases,
}

impl Counter {
    /// Counts what is later than `until`, and not later than `latest`. Returns the time of the last reset.
    pub fn take(&mut self, series: &[&Series], latest: i64) -> Option<i64> {
        let is_known =
            self.values.is_empty() || series.iter().any(|one| self.values.contains_key(&one.labels));
        let (mut reset_at, mut counts) = (None, is_known);
        for (&time, scrape) in self.scrapes(series).range(..=latest) {
            if self.until.is_some_and(|until| time <= until) {
                continue;
            }
            if scrape.iter().any(|(labels, value)| self.values.get(*labels).is_some_and(|last| value < last))
            {
                self.values.clear();
                reset_at = Some(time);
            }
            // A series that was absent from the last scrape has begun at zero since.
            let gain = |(labels, value): &(&Labels, f64)| {
                value - self.values.insert((*labels).clone(), *value).unwrap_or(0.0)
            };
            let amount: f64 = scrape.iter().map(gain).sum();
            // If every series is unknown, they may come from another scraper that has counted for a long time. Their
            // first values are then not counted as an increase.
            if let Some(before) = self.until.replace(time).filter(|_| counts) {
                self.interval = seconds(time - before);
                self.increases.push(seconds(before), seconds(time), amount);
            }
            counts = true;
        }
        reset_at
    }

    /// Groups the samples by the time of their scrape. An instance that two scrapers read has each series twice, at
    /// different times, so only the series of one scraper are used.
    fn scrapes<'a>(&self, series: &[&'a Series]) -> BTreeMap<i64, Scrape<'a>> {
        let is_known = |one: &Series| self.values.contains_key(&one.labels);
        let lead = series.iter().rev().max_by_key(|one| (is_known(one), one.samples.len()));
        let mut scrapes: BTreeMap<i64, Scrape<'a>> = BTreeMap::new();
        let Some(lead) = lead else { return scrapes };
        let times: BTreeSet<i64> = lead.samples.iter().map(|(time, _)| *time).collect();
        let is_beside = |one: &Series| {
            ["job", "instance"].iter().all(|label| one.labels.get(*label) == lead.labels.get(*label))
                && one.samples.iter().any(|(time, _)| times.contains(time))
        };
        for one in series.iter().filter(|one| is_known(one) || is_beside(one)) {
            for (time, value) in one.samples.iter().filter(|(_, value)| value.is_finite()) {
                scrapes.entry(*time).or_default().push((&one.labels, *value));
            }
        }
        scrapes
    }
}

pub fn seconds(milliseconds: i64) -> f64 {
    milliseconds as f64 / 1000.0
}
