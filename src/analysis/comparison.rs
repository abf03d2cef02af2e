//! One rate of one group: what its new and its old instances have served, over the same stretches of time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Finding, Member, Wait,
    counter::{Counter, seconds},
    evidence::{Conclusion, Counts, Evidence, Stretch},
    labels,
    owners::Owned,
};
use crate::model::{InstanceId, MetricState, Moment, Rate, Requests, Series};

/// An instance's series are stale once they have missed this many scrapes, and have been silent for this long.
const STALE_AFTER: (f64, Duration) = (3.0, Duration::from_secs(10));

pub struct Comparison {
    rate: Rate,
    evidence: Evidence,
    /// No baseline was stored for the old version, so it is to be taken from the first readings.
    lacks_record: bool,
    /// Some instance has had a series for the rate's part.
    has_part: bool,
    /// See `labels::optional`.
    optional_labels: BTreeSet<String>,
    /// The new instances whose series lack a label that the part selects by, with that label.
    missing_labels: BTreeMap<InstanceId, String>,
    sources: BTreeMap<InstanceId, Source>,
    /// The time on Prometheus' clock up to which all requests have been added to the evidence.
    until: Option<i64>,
    /// When new instances were last seen to serve a request.
    served_at: Moment,
}

/// The request counters of one live instance for which Prometheus has had series.
#[derive(Default)]
pub struct Source {
    total: Counter,
    part: Counter,
    is_new: bool,
    heard_at: Moment,
    /// For a new instance: how many of its requests are in the evidence. `earlier_periods` is the number of periods
    /// that had ended before the instance was first seen.
    served: f64,
    earlier_periods: u32,
}

impl Source {
    /// Makes a source from an instance's first series, and counts their samples since the last counter reset. Also
    /// returns how many seconds those samples span.
    pub fn first(totals: &[&Series], parts: &[&Series]) -> (Self, f64) {
        let mut source = Self::default();
        let first = totals.iter().filter_map(|series| Some(series.samples.first()?.0)).min();
        // Counting starts at the last reset, because an earlier process on the same port may have been another version.
        let start = source.total.take(totals, i64::MAX).or(first).unwrap_or_default();
        let end = source.total.until.unwrap_or(start);
        // The part may come from another scraper than the total. Its first sample is then not an increase from zero.
        source.part.take(parts, start + (source.interval() * 1000.0 - 1.0).max(0.0) as i64);
        source.part.until = source.part.until.max(Some(start));
        source.take_part(parts, end);
        source.counts_until(start, false);
        (source, seconds(end - start))
    }

    fn take(&mut self, totals: &[&Series], parts: &[&Series], now: Moment) {
        let before = self.total.until;
        self.total.take(totals, i64::MAX);
        self.heard_at = if self.total.until == before { self.heard_at } else { now };
        self.take_part(parts, i64::MAX);
    }

    /// Counts the part. If the instance has a total and no series for the part, the part counts as zero.
    fn take_part(&mut self, parts: &[&Series], latest: i64) {
        self.part.take(parts, latest);
        if parts.is_empty() {
            self.part.until = self.part.until.max(self.total.until);
        }
    }

    pub fn counts_until(&mut self, time: i64, counts_successes: bool) -> Counts {
        let [total, part] =
            [&mut self.total, &mut self.part].map(|it| it.increases.take_until(seconds(time)));
        Counts {
            failed: if counts_successes { total - part } else { part }.clamp(0.0, total.max(0.0)),
            total,
        }
    }

    pub fn interval(&self) -> f64 {
        self.total.interval
    }

    fn is_heard(&self, now: Moment) -> bool {
        let silence = now.saturating_sub(self.heard_at);
        silence <= STALE_AFTER.1 || silence.as_secs_f64() <= STALE_AFTER.0 * self.interval()
    }
}

impl Comparison {
    pub fn new(rate: Rate, comparisons: usize, record: Option<Requests>) -> Self {
        let Requests { failed, total } = record.unwrap_or_default();
        Self {
            evidence: Evidence::new(
                rate.tolerance,
                comparisons,
                Counts { failed: failed as f64, total: total as f64 },
            ),
            rate,
            lacks_record: record.is_none(),
            has_part: false,
            optional_labels: BTreeSet::new(),
            missing_labels: BTreeMap::new(),
            sources: BTreeMap::new(),
            until: None,
            served_at: Moment::ZERO,
        }
    }

    /// Takes in one reading. `members` are the live instances of the group.
    pub fn take(&mut self, members: &[&Member], totals: &Owned<'_>, parts: &Owned<'_>, now: Moment) {
        let (mut known, counts_successes) = (std::mem::take(&mut self.sources), self.rate.counts_successes);
        self.check_labels(members, totals, parts);
        for &Member { id, is_new, .. } in members.iter().filter(|member| !member.is_unproven) {
            let [totals, parts] = [totals, parts].map(|owned| owned.get(id).map_or(&[][..], Vec::as_slice));
            self.has_part |= !parts.is_empty();
            // A restart in place makes an old instance a new one.
            let source = match known.remove(id).filter(|source| source.is_new == *is_new) {
                Some(mut source) => {
                    source.take(totals, parts, now);
                    source
                }
                None if totals.is_empty() => continue,
                None => {
                    let mut source = Source::first(totals, parts).0;
                    let past = source.counts_until(i64::MAX, counts_successes);
                    if self.lacks_record && !is_new {
                        self.evidence.record += past;
                    }
                    Source {
                        is_new: *is_new,
                        heard_at: now,
                        earlier_periods: self.evidence.periods,
                        ..source
                    }
                }
            };
            self.sources.insert(id.clone(), source);
        }
        self.lacks_record &= self.sources.is_empty();
        self.add_stretch(now);
    }

    /// Finds the new instances whose series lack a label that the part selects by. This is checked at each reading,
    /// because a supervisor tries no query in advance, and a new version may have renamed a label.
    fn check_labels(&mut self, members: &[&Member], totals: &Owned<'_>, parts: &Owned<'_>) {
        for series in members.iter().filter_map(|member| totals.get(&member.id)) {
            self.optional_labels.extend(labels::optional(&self.rate, series).cloned());
        }
        let missing = |member: &&Member| {
            let series =
                [totals.get(&member.id)?.as_slice(), parts.get(&member.id).map_or(&[], Vec::as_slice)]
                    .concat();
            // A matcher such as `error!=""` implies that a successful request has no such label, so the label may be
            // absent.
            let matcher = labels::unmatched(&self.rate, &series).find(|matcher| {
                !matcher.value.is_empty() && !self.optional_labels.contains(&matcher.label)
            })?;
            Some((member.id.clone(), matcher.label.clone()))
        };
        self.missing_labels = members.iter().filter(|member| member.is_new).filter_map(missing).collect();
    }

    /// Adds to the evidence what was served up to the time until which every instance with fresh series has been
    /// scraped.
    fn add_stretch(&mut self, now: Moment) {
        let heard = self.sources.values().filter(|source| source.is_heard(now));
        let Some(until) = heard.filter_map(|source| source.total.until).min().max(self.until) else { return };
        let before = self.until.replace(until).unwrap_or(until);
        let mut stretch = Stretch { seconds: seconds(until - before), ..Stretch::default() };
        for source in self.sources.values_mut() {
            let counts = source.counts_until(until, self.rate.counts_successes);
            *if source.is_new { &mut stretch.new } else { &mut stretch.old } += counts;
            source.served += counts.total;
            stretch.scrape_interval = stretch.scrape_interval.max(source.interval());
        }
        self.served_at = if stretch.new.total > 0.0 { now } else { self.served_at };
        self.evidence.add(stretch);
    }

    pub fn afresh(&mut self) {
        self.evidence = self.evidence.afresh();
        self.sources.values_mut().for_each(|source| (source.served, source.earlier_periods) = (0.0, 0));
    }

    pub fn record(&self) -> Requests {
        whole(self.evidence.record)
    }

    /// How the rate stands for this batch. With an empty batch there is nothing to wait for, so only a failure matters.
    pub fn finding(&self, batch: &[&InstanceId], now: Moment) -> Finding {
        let Evidence { new, beside, record, periods, .. } = self.evidence;
        // Show what old instances served at the same time as the new ones, which compares best. If that was little,
        // show the old version's whole record.
        let (new, old) =
            (whole(new), whole(if beside.total * 4.0 >= new.total.max(1.0) { beside } else { record }));
        let figures = format!(
            "new instances failed {} of {} requests{}, old ones {} of {}{}",
            new.failed,
            new.total,
            new.share(),
            old.failed,
            old.total,
            old.share()
        );
        let sources = || batch.iter().filter_map(|id| self.sources.get(*id));
        let requests: f64 = sources().map(|source| source.served).sum();
        let periods = periods - sources().map(|source| source.earlier_periods).max().unwrap_or(0);
        let conclusion = self.evidence.conclusion(requests, periods, self.rate.min_requests.into());
        let mut finding = match (conclusion, self.wait(conclusion, batch, now)) {
            (Conclusion::Worse, _) => Finding::new(MetricState::Failed, figures),
            _ if batch.is_empty() && new.total == 0 => {
                Finding::new(MetricState::Waiting, "no new instance has served yet".into())
            }
            (_, Some(wait)) if !batch.is_empty() => {
                let is_short = conclusion == Conclusion::TooFew && requests >= 1.0;
                let so_far = if is_short { format!(", which has had {requests:.0}") } else { String::new() };
                let message = format!("{}{so_far}; {figures}", wait.0);
                Finding { wait: Some(wait), ..Finding::new(MetricState::Waiting, message) }
            }
            _ => Finding::new(MetricState::Passed, figures),
        };
        (finding.view.new, finding.view.old) = (Some(new), Some(old));
        finding
    }

    fn wait(&self, conclusion: Conclusion, batch: &[&InstanceId], now: Moment) -> Option<(String, Wait)> {
        let is_heard = |id: &InstanceId| self.sources.get(id).is_some_and(|source| source.is_heard(now));
        let least = self.rate.min_requests;
        if let Some(silent) = batch.iter().find(|id| !is_heard(id)) {
            // Only another instance's series show that Prometheus is scraping at all.
            let wait = if self.sources.keys().any(is_heard) { Wait::Counted } else { Wait::Blind };
            return Some((format!("Prometheus has no fresh series of {silent}"), wait));
        }
        if let Some((id, label)) = batch.iter().find_map(|id| self.missing_labels.get_key_value(*id)) {
            let why = format!(
                "`{}` selects by the label \"{label}\", which no series of {id} has",
                self.rate.key()
            );
            return Some((why, Wait::Blind));
        }
        let interval = self.sources.values().map(Source::interval).fold(0.0, f64::max);
        let is_idle = now.saturating_sub(self.served_at).as_secs_f64() > STALE_AFTER.0 * interval.max(10.0);
        Some(match conclusion {
            Conclusion::TooFew => (format!("waiting for {least} requests to the batch"), Wait::Counted),
            _ if self.rate.counts_successes && !self.has_part => {
                ("no instance has a series of `successes`".into(), Wait::Blind)
            }
            _ if self.evidence.record.total < least.into() => {
                let can_grow = self.sources.values().any(|source| !source.is_new);
                (
                    format!("fewer than {least} requests of the old version are known"),
                    if can_grow { Wait::Counted } else { Wait::Blind },
                )
            }
            Conclusion::Doubtful => (
                "the new version looks worse; waiting for more requests to tell whether that lasts".into(),
                if is_idle { Wait::Counted } else { Wait::Brief },
            ),
            Conclusion::NoWorse | Conclusion::Worse => return None,
        })
    }
}

pub fn whole(Counts { failed, total }: Counts) -> Requests {
    Requests { failed: failed.round() as u64, total: total.round() as u64 }
}
