//! Tries an analysis before anything is changed: whether it can work, what the old version has served, and how long
//! each batch will take.

use std::{collections::BTreeSet, time::Duration};

use super::{
    HISTORY, Member,
    comparison::{Source, whole},
    earlier_record,
    evidence::{Conclusion, Counts, Evidence, Stretch},
    labels,
    limit::Standing,
    owners::{Owned, Owners},
};
use crate::model::{
    Analysis, Baselines, Error, InstanceId, Limit, Metric, Rate, Readings, Result, Rule, Series, percent,
    shorten, span,
};

const MOST_EXAMPLES: usize = 3;
const LONGEST_EXAMPLE: usize = 200;

/// A group as it is about to be rolled out.
pub struct GroupPlan {
    pub name: String,
    pub batch_size: usize,
    pub soak: Duration,
    pub healthy_deadline: Duration,
}

/// What stands in for the old version if the only running instances are those of a failed rollout.
#[derive(Default)]
pub struct Earlier {
    /// See `Memory::earlier_baselines`.
    pub baselines: Baselines,
    /// The command that goes back to a version that succeeded, if any ever did.
    pub rollback: Option<String>,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub baselines: Baselines,
    /// The instances that were left out of the baselines.
    pub unproven: BTreeSet<InstanceId>,
    /// A sentence for each metric and group.
    pub forecasts: Vec<String>,
    pub warnings: Vec<String>,
}

/// Tries the analysis on the running version. `members` are the instances that run now, and the readings span
/// `HISTORY`.
pub fn survey(
    analysis: &Analysis,
    groups: &[GroupPlan],
    members: &[Member],
    readings: &Readings,
    earlier: &Earlier,
) -> Result<Survey> {
    let (mut survey, owners) = (Survey::default(), Owners::new(members));
    survey.baselines.extend(groups.iter().map(|group| (group.name.clone(), Default::default())));
    survey.unproven.extend(members.iter().filter(|it| it.is_unproven).map(|it| it.id.clone()));
    for (metric, [first, second]) in analysis.split(readings) {
        let about = format!("metric \"{}\"", metric.name);
        if let Some(name) = metric
            .group
            .as_ref()
            .filter(|name| !groups.is_empty() && groups.iter().all(|it| it.name != **name))
        {
            let names: Vec<&str> = groups.iter().map(|group| group.name.as_str()).collect();
            return Err(Error::usage(format!("{about} is for group \"{name}\", which does not exist"))
                .hint(format!("the groups are: {}", names.join(", "))));
        }
        let rate = match &metric.rule {
            Rule::Rate(rate) => rate,
            Rule::Limit(limit) => {
                survey.add_limit(limit, &about, second, groups.iter().filter(|it| metric.covers(&it.name)));
                continue;
            }
        };
        let (totals, parts) = (owners.sort(first), owners.sort(second));
        if !rate.is_one_metric && !rate.counts_successes && second.is_empty() {
            survey.warnings.push(format!(
                "{about}: Prometheus has no series for `failures`, so no request counts as failed; check its name and labels, unless none has failed yet"
            ));
        }
        for group in groups.iter().filter(|group| metric.covers(&group.name)) {
            let about =
                if groups.len() > 1 { format!("{about} of group \"{}\"", group.name) } else { about.clone() };
            let all: Vec<&Member> = members.iter().filter(|member| member.group == group.name).collect();
            let series = all.iter().flat_map(|member| [totals.get(&member.id), parts.get(&member.id)]);
            check_labels(rate, &about, &Vec::from_iter(series.flatten().flatten().copied()))?;
            let (failed, own): (Vec<&Member>, Vec<&Member>) =
                all.iter().partition(|member| member.is_unproven);
            let lacks = |owned: &Owned<'_>| own.iter().all(|member| !owned.contains_key(&member.id));
            let traffic = Traffic::of(rate, &own, &totals, &parts);
            let is_down =
                !own.iter().any(|it| it.is_serving) && traffic.counts.total < rate.min_requests.into();
            if is_down && let Some(record) = earlier_record(&earlier.baselines, &group.name, rate) {
                survey.baselines.entry(group.name.clone()).or_default().insert(metric.name.clone(), record);
                survey.forecasts.push(format!(
                    "{about}: no good version serves now, so the new version is compared with the record of the last good one, in which {} of {} requests failed{}",
                    record.failed,
                    record.total,
                    record.share()
                ));
            } else if is_down && failed.iter().any(|member| member.is_serving) {
                survey.add_without_baseline(&about, earlier)?;
            } else if is_down {
                // The fix for a version that is down must not wait for a baseline from that version.
                survey
                    .warnings
                    .push(format!("{about}: nothing serves now, so there is no old version to compare with"));
            } else if lacks(&totals) {
                return Err(unowned(&about, "total", first, &own, groups.len() > 1));
            } else if rate.counts_successes && lacks(&parts) {
                return Err(unowned(&about, rate.key(), second, &own, groups.len() > 1));
            } else {
                survey.add_rate((metric, rate, &about), group, &traffic);
            }
        }
    }
    Ok(survey)
}

/// What the instances of a group have served lately.
#[derive(Default)]
struct Traffic {
    counts: Counts,
    /// Requests a second, of all of them together.
    rate: f64,
    instances: usize,
    scrape_interval: f64,
}

impl Traffic {
    fn of(rate: &Rate, members: &[&Member], totals: &Owned<'_>, parts: &Owned<'_>) -> Self {
        let mut traffic = Self::default();
        for (totals, parts) in members.iter().filter_map(|it| Some((totals.get(&it.id)?, parts.get(&it.id))))
        {
            let (mut source, seconds) = Source::first(totals, parts.map_or(&[], Vec::as_slice));
            let counts = source.counts_until(i64::MAX, rate.counts_successes);
            traffic.counts += counts;
            traffic.rate += counts.total / seconds.max(1.0);
            traffic.instances += 1;
            traffic.scrape_interval = traffic.scrape_interval.max(source.interval());
        }
        traffic
    }

    /// The smallest share of failures among this many requests that keeps a batch from passing.
    fn smallest_share_shown(&self, tolerance: f64, requests: f64) -> Option<f64> {
        let is_shown = |share: &f64| {
            let mut evidence = Evidence::new(tolerance, 1, self.counts);
            evidence.add(Stretch {
                new: Counts { failed: share * requests, total: requests },
                ..Stretch::default()
            });
            evidence.conclusion(requests, 0, 0.0) == Conclusion::Doubtful
        };
        (0..400).rev().map(|step| 0.97_f64.powi(step)).find(is_shown)
    }
}

impl Survey {
    fn add_limit<'a>(
        &mut self,
        limit: &Limit,
        about: &str,
        values: &[Series],
        groups: impl Iterator<Item = &'a GroupPlan>,
    ) {
        match Standing::of(limit, values) {
            now @ Standing::Within(_) => self.forecasts.push(format!("{about}: {}", now.in_words())),
            now => self.warnings.push(format!("{about} would hold a batch now: {}", now.in_words())),
        }
        let reach = limit.reach();
        let words =
            format!("{about}: its query looks back {}, so each batch takes at least that long", span(reach));
        match groups.map(|group| group.healthy_deadline).min() {
            Some(deadline) if reach > deadline => self.warnings.push(format!(
                "{words}; shorten its range, or give an `offset` to a range that is meant to cover the past"
            )),
            _ if !reach.is_zero() => self.forecasts.push(words),
            _ => {}
        }
    }

    /// Warns or refuses when only instances of a failed version serve, and no baseline of a good version is stored.
    fn add_without_baseline(&mut self, about: &str, earlier: &Earlier) -> Result<()> {
        let Some(rollback) = &earlier.rollback else {
            self.warnings
                .push(format!("{about}: no version has succeeded yet, so there is none to compare with"));
            return Ok(());
        };
        Err(Error::usage(format!(
            "{about}: only instances of a rollout that did not succeed are serving, and the last good version has no record for these queries"
        ))
        .hint(format!("go back to that version first with `{rollback}`, or roll this version out without the metric")))
    }

    fn add_rate(
        &mut self,
        (metric, rate, about): (&Metric, &Rate, &str),
        group: &GroupPlan,
        traffic: &Traffic,
    ) {
        let (old, least) = (whole(traffic.counts), f64::from(rate.min_requests));
        self.baselines.entry(group.name.clone()).or_default().insert(metric.name.clone(), old);
        if traffic.counts.total < least {
            return self.warnings.push(format!(
                "{about}: the running instances have had {} requests in {}, and a verdict needs {least} for each version",
                old.total,
                span(HISTORY)
            ));
        }
        let size = group.batch_size.clamp(1, traffic.instances);
        let of_batch = traffic.rate * size as f64 / traffic.instances as f64;
        // Counting starts with an instance's first scrape, and ends with the old ones' next.
        let seconds = (least / of_batch + 2.0 * traffic.scrape_interval).ceil();
        let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).max(group.soak);
        let requests = least.max(of_batch * (time.as_secs_f64() - 2.0 * traffic.scrape_interval)).round();
        let shown = match traffic.smallest_share_shown(rate.tolerance, requests) {
            Some(share) => format!("would reveal a version that fails {} or more", percent(share)),
            None => "cannot show a worse version".into(),
        };
        self.forecasts.push(format!(
            "{about}: at today's {:.*} requests a second, a batch of {size} takes about {}; its {requests} requests {shown}, against {} today",
            if traffic.rate < 10.0 { 1 } else { 0 },
            traffic.rate,
            span(time),
            percent(traffic.counts.failed / traffic.counts.total)
        ));
        if time > group.healthy_deadline / 2 {
            self.warnings.push(format!(
                "{about}: a batch needs about {} for its {least} requests, and fails after {}; raise --healthy-deadline, or lower min_requests",
                span(time),
                span(group.healthy_deadline)
            ));
        }
    }
}

/// Refuses a rate that selects by a label which none of the running instances' `series` has.
fn check_labels(rate: &Rate, about: &str, series: &[&Series]) -> Result<()> {
    let Some(matcher) = labels::unmatched(rate, series).next().filter(|_| !series.is_empty()) else {
        return Ok(());
    };
    let (label, known) = (&matcher.label, shorten(&labels::names(series).join(", "), LONGEST_EXAMPLE));
    Err(Error::usage(format!(
        "{about}: `{}` selects by the label \"{label}\", which no series of the running instances has",
        rate.key()
    ))
    .hint(format!(
        "their labels are: {known}; if only failed requests have that label, give `successes` with {{{label}=\"\"}}"
    )))
}

fn unowned(about: &str, key: &str, found: &[Series], members: &[&Member], has_groups: bool) -> Error {
    let labels = |series: &Series| {
        let pairs: Vec<String> =
            series.labels.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        shorten(&format!("{{{}}}", pairs.join(", ")), LONGEST_EXAMPLE)
    };
    let examples: Vec<String> = found.iter().take(MOST_EXAMPLES).map(labels).collect();
    let message = match found.len() {
        0 => format!("{about}: Prometheus has no series for `{key}`"),
        count => format!(
            "{about}: none of the {count} series for `{key}` belongs to a running instance; among them are {}",
            examples.join(" and ")
        ),
    };
    let example = members.first().map(|member| {
        let address =
            member.addresses().next().map(|at| format!("instance=\"{at}\", or ")).unwrap_or_default();
        format!("{address}any label with the value \"{}\"", member.id.0.split('/').next().unwrap_or_default())
    });
    let other = if has_groups { "; to limit a metric to one group, set `group = \"NAME\"`" } else { "" };
    Error::usage(message)
        .hint(format!("an instance's series need a label such as {}{other}", example.unwrap_or_default()))
}
