//! Judges a new version by its metrics. Series and the time go in, and how each metric stands comes out.
//!
//! Nothing here reads a clock, does I/O or knows a platform. `clippy.toml` lists what is banned.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod comparison;
mod counter;
mod evidence;
mod freshness;
mod increases;
mod labels;
mod limit;
mod owners;
mod survey;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use self::{comparison::Comparison, limit::LimitCheck, owners::Owners};
pub use self::{
    owners::Member,
    survey::{Earlier, GroupPlan, Survey, survey},
};
use crate::model::{
    Analysis, Baselines, InstanceId, MetricState, MetricView, Moment, Rate, Readings, Requests, Rule,
};

/// How far back the old version's record goes when it is first read.
pub const HISTORY: Duration = Duration::from_secs(300);

/// Collects the readings of one rollout, and judges each metric for each group.
pub struct Analyst {
    analysis: Arc<Analysis>,
    /// By group and by the metric's place in the analysis.
    judges: BTreeMap<(String, usize), Judge>,
    /// The groups that have been seen with an old instance.
    had_old: BTreeSet<String>,
    has_read: bool,
}

enum Judge {
    Rate(Box<Comparison>),
    Limit(Box<LimitCheck>),
}

/// What is known of the old version from before the first readings.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    /// The baselines that are stored for this rollout.
    pub own: &'a Baselines,
    /// See `Memory::earlier_baselines`.
    pub earlier: &'a Baselines,
}

/// How one metric stands for a batch.
#[derive(Clone, Debug)]
pub struct Finding {
    pub view: MetricView,
    /// Why the batch waits, if it does. Unlike the view's message, these words do not change with each request.
    pub wait: Option<(String, Wait)>,
}

/// Why a batch waits for a metric, which decides whether its deadline runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// Nothing is at fault, and the wait ends by itself.
    Brief,
    /// The new version is at fault, so its deadline runs.
    Counted,
    /// Prometheus may be at fault, so nothing fails.
    Blind,
}

impl Analyst {
    pub fn new(analysis: Arc<Analysis>) -> Self {
        Self { analysis, judges: BTreeMap::new(), had_old: BTreeSet::new(), has_read: false }
    }

    pub fn has_read(&self) -> bool {
        self.has_read
    }

    /// Takes in one set of readings. `records` matter only for the first readings of a group. If this rollout has no
    /// stored baseline, those readings should span `HISTORY`.
    pub fn take(
        &mut self,
        groups: &[&str],
        members: &[Member],
        readings: &Readings,
        records: Records<'_>,
        now: Moment,
    ) {
        self.has_read = true;
        let old = members.iter().filter(|member| !member.is_new);
        self.had_old.extend(old.map(|member| member.group.clone()));
        let (owners, metrics) = (Owners::new(members), &self.analysis.metrics);
        let rates = metrics.iter().filter(|metric| matches!(metric.rule, Rule::Rate(_)));
        let comparisons =
            rates.map(|metric| groups.iter().filter(|group| metric.covers(group)).count()).sum();
        for (number, (metric, [first, second])) in self.analysis.split(readings).enumerate() {
            let (totals, parts) = (owners.sort(first), owners.sort(second));
            for &group in groups.iter().filter(|group| metric.covers(group)) {
                let key = (group.to_owned(), number);
                let own: Vec<&Member> = members.iter().filter(|it| it.group == group && it.is_live).collect();
                let record = records.own.get(group).map(|known| known.get(&metric.name).copied());
                let has_baseline = own.iter().any(|it| !it.is_new && !it.is_unproven);
                let judge = match (self.judges.remove(&key), &metric.rule) {
                    (Some(judge), _) => judge,
                    (None, Rule::Limit(limit)) => Judge::Limit(LimitCheck::new(limit.clone()).into()),
                    (None, Rule::Rate(rate)) => {
                        let earlier = earlier_record(records.earlier, group, rate).filter(|_| !has_baseline);
                        let record = match record {
                            Some(None) => continue,
                            Some(own) => own,
                            None if earlier.is_some() || self.had_old.contains(group) => earlier,
                            None => continue,
                        };
                        Judge::Rate(Comparison::new(rate.clone(), comparisons, record).into())
                    }
                };
                match self.judges.entry(key).or_insert(judge) {
                    Judge::Rate(comparison) => comparison.take(&own, &totals, &parts, now),
                    Judge::Limit(check) => check.take(&own, [first, second], &owners, now),
                }
            }
        }
    }

    /// Called when Prometheus cannot be read. It forgets each breach of a limit, so that time without readings does not
    /// count against the new version.
    pub fn lose_sight(&mut self) {
        for judge in self.judges.values_mut() {
            if let Judge::Limit(check) = judge {
                check.afresh();
            }
        }
    }

    /// Forgets all evidence against the new version.
    pub fn afresh(&mut self) {
        for judge in self.judges.values_mut() {
            match judge {
                Judge::Rate(comparison) => comparison.afresh(),
                Judge::Limit(check) => check.afresh(),
            }
        }
    }

    /// One finding for each metric of this group. `take` must have been called first.
    pub fn findings(&self, group: &str, batch: &[&InstanceId], now: Moment) -> Vec<Finding> {
        let metrics = self.analysis.metrics.iter().enumerate().filter(|(_, metric)| metric.covers(group));
        let findings = metrics.map(|(number, metric)| {
            let mut finding = match self.judges.get(&(group.to_owned(), number)) {
                Some(Judge::Rate(comparison)) => comparison.finding(batch, now),
                Some(Judge::Limit(check)) => check.finding(batch, now),
                None => Finding::new(MetricState::Skipped, "there is no old version to compare with".into()),
            };
            (finding.view.metric, finding.view.group) = (metric.name.clone(), group.into());
            finding
        });
        findings.collect()
    }

    /// Writes into `baselines` what the old version has served so far.
    pub fn update(&self, baselines: &mut Baselines) {
        for ((group, number), judge) in &self.judges {
            if let Judge::Rate(comparison) = judge {
                let name = self.analysis.metrics[*number].name.clone();
                baselines.entry(group.clone()).or_default().insert(name, comparison.record());
            }
        }
    }
}

/// What the last good version had served when a rollout since then began, if that is enough for a verdict.
fn earlier_record(earlier: &Baselines, group: &str, rate: &Rate) -> Option<Requests> {
    let record = earlier.get(group)?.get(&rate.definition())?;
    (record.total >= rate.min_requests.into()).then_some(*record)
}

impl Finding {
    fn new(state: MetricState, message: String) -> Self {
        Self { view: MetricView { state, message, ..MetricView::default() }, wait: None }
    }
}
