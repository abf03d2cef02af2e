//! Whether the samples behind a limit's value were all taken while an instance served.
//!
//! Every time here is in milliseconds on Prometheus' clock, so our own clock need not agree with it.

use std::{collections::BTreeMap, time::Duration};

use super::{Member, Wait, owners::Owners};
use crate::model::{InstanceId, Series, ages::Role, span};

/// A wait for the next scrape is no trouble until it has taken this long, which is two of Prometheus' default intervals.
const USUAL_WAIT: Duration = Duration::from_secs(120);

pub struct Freshness {
    /// See `Limit::reach`.
    reach: Duration,
    /// The new instances that serve. Each gets the time of its second reading, since the first may have been
    /// evaluated before it served.
    serving_since: BTreeMap<InstanceId, Option<i64>>,
    /// The query has read series of this group's instances, so it must read those of the new ones too.
    reads_instances: bool,
    evaluated_at: Option<i64>,
    /// The oldest sample among those that go into the value for every instance.
    oldest_shared: Option<i64>,
    oldest_own: BTreeMap<InstanceId, i64>,
}

/// Why a limit's value does not yet say anything about an instance.
#[derive(Clone, Debug, PartialEq)]
pub enum Lack {
    NotServing,
    NotScraped(InstanceId),
    OldSamples,
    /// The latest samples are new, but the query looks this far back.
    OldRange(Duration),
}

impl Freshness {
    pub fn new(reach: Duration) -> Self {
        Self {
            reach,
            serving_since: BTreeMap::new(),
            reads_instances: false,
            evaluated_at: None,
            oldest_shared: None,
            oldest_own: BTreeMap::new(),
        }
    }

    /// `ages` is the reply to `ages::query`. `is_per_instance` says that the query gives each instance its own value.
    pub fn take(&mut self, members: &[&Member], ages: &[Series], owners: &Owners<'_>, is_per_instance: bool) {
        let clock = ages.iter().find(|series| Role::of(series) == Some(Role::Clock));
        let answered_at = clock.and_then(|clock| Some(clock.samples.last()?.0));
        self.evaluated_at = clock.and_then(time_in);
        let known = std::mem::take(&mut self.serving_since);
        for Member { id, .. } in members.iter().filter(|member| member.is_new && member.is_serving) {
            self.serving_since.insert(id.clone(), known.get(id).and_then(|since| since.or(answered_at)));
        }

        self.oldest_own.clear();
        // For each selector: its oldest sample, and whether it finds series of this group's instances.
        let mut selectors: BTreeMap<usize, (i64, bool)> = BTreeMap::new();
        for series in ages {
            let (Some(role), Some(time)) = (Role::of(series), time_in(series)) else { continue };
            let owner = owners.of(series).filter(|id| members.iter().any(|member| member.id == **id));
            // A scrape counts too, because a counter of errors has no series until the first error.
            if let Some(owner) = owner {
                let oldest = self.oldest_own.entry(owner.clone()).or_insert(time);
                *oldest = time.min(*oldest);
            }
            if let Role::Sample(number) = role {
                let (oldest, finds_instances) = selectors.entry(number).or_insert((time, false));
                (*oldest, *finds_instances) = (time.min(*oldest), *finds_instances || owner.is_some());
                self.reads_instances |= owner.is_some();
            }
        }
        let shared =
            selectors.into_values().filter(|(_, finds_instances)| !(is_per_instance && *finds_instances));
        self.oldest_shared = shared.map(|(oldest, _)| oldest).min();
    }

    pub fn lack(&self, id: &InstanceId) -> Option<Lack> {
        let Some(since) = self.serving_since.get(id) else { return Some(Lack::NotServing) };
        let (Some(since), Some(evaluated_at)) = (*since, self.evaluated_at) else {
            return Some(Lack::OldSamples);
        };
        let own = self.oldest_own.get(id).copied().filter(|_| self.reads_instances);
        if self.reads_instances && own.is_none() {
            return Some(Lack::NotScraped(id.clone()));
        }
        if [own, self.oldest_shared, Some(evaluated_at)].into_iter().flatten().any(|time| time <= since) {
            return Some(Lack::OldSamples);
        }
        (Duration::from_millis(evaluated_at.abs_diff(since)) < self.reach)
            .then_some(Lack::OldRange(self.reach))
    }
}

impl Lack {
    /// `waited` is the time since a new instance last began to serve.
    pub fn wait(&self, waited: Duration) -> (String, Wait) {
        let for_a_scrape = if waited < USUAL_WAIT { Wait::Brief } else { Wait::Blind };
        match self {
            Self::NotServing => ("waiting for the batch to serve".into(), Wait::Brief),
            Self::NotScraped(id) => (format!("waiting for Prometheus to scrape {id}"), for_a_scrape),
            Self::OldSamples => ("waiting for samples that are newer than the batch".into(), for_a_scrape),
            Self::OldRange(reach) => (
                format!("its query looks back {}, so the batch must serve for that long", span(*reach)),
                Wait::Brief,
            ),
        }
    }
}

fn time_in(series: &Series) -> Option<i64> {
    let seconds = series.samples.last()?.1;
    seconds.is_finite().then(|| (seconds * 1000.0).round() as i64)
}
