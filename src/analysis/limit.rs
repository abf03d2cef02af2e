//! Checks a limit for one group. The query's value counts for or against an instance only if it rests on samples that
//! were taken while the instance served.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Finding, Member, Wait,
    freshness::{Freshness, Lack},
    owners::Owners,
};
use crate::model::{InstanceId, Limit, MetricState, Moment, Series, span};

/// A value beyond its limit holds the batch at once, and fails it after staying there for this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct LimitCheck {
    limit: Limit,
    standing: Standing,
    freshness: Freshness,
    /// The new instances that served at the last reading.
    serving: Vec<InstanceId>,
    /// When the most recent of those instances began to serve.
    joined_at: Moment,
    /// The value has been within its limit at some reading of this rollout.
    was_within: bool,
    /// The serving instances that have a series now. `None` until the query has returned a series that belongs to an
    /// instance.
    with_series: Option<BTreeSet<InstanceId>>,
    /// Since when the value has been beyond its limit, and for how long at the last reading.
    breach: Option<(Moment, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    NoSeries,
    NotANumber,
    Within(f64),
    /// The value, and a phrase such as "above its limit of 5".
    Beyond(f64, String),
}

impl Standing {
    pub fn of<'a>(limit: &Limit, series: impl IntoIterator<Item = &'a Series>) -> Self {
        let values: Vec<f64> =
            series.into_iter().filter_map(|series| Some(series.samples.last()?.1)).collect();
        let [lowest, highest] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick));
        match (limit.min.filter(|min| lowest < *min), limit.max.filter(|max| highest > *max)) {
            (_, Some(max)) => Self::Beyond(highest, format!("above its limit of {max}")),
            (Some(min), _) => Self::Beyond(lowest, format!("below its limit of {min}")),
            _ if values.is_empty() => Self::NoSeries,
            _ if values.iter().any(|value| value.is_nan()) => Self::NotANumber,
            _ => Self::Within(if limit.max.is_some() { highest } else { lowest }),
        }
    }

    pub fn in_words(&self) -> String {
        let number =
            |value: &f64| format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').to_owned();
        match self {
            Self::NoSeries => "its query gives no series".into(),
            Self::NotANumber => "its query gives NaN".into(),
            Self::Within(value) => format!("{} is within its limit", number(value)),
            Self::Beyond(value, limit) => format!("{} is {limit}", number(value)),
        }
    }
}

impl LimitCheck {
    pub fn new(limit: Limit) -> Self {
        Self {
            freshness: Freshness::new(limit.reach()),
            limit,
            standing: Standing::NoSeries,
            serving: Vec::new(),
            joined_at: Moment::ZERO,
            was_within: false,
            with_series: None,
            breach: None,
        }
    }

    /// Takes in one reading. If the query gives a series for each instance, only those of new, serving instances count.
    pub fn take(
        &mut self,
        members: &[&Member],
        [ages, values]: [&[Series]; 2],
        owners: &Owners<'_>,
        now: Moment,
    ) {
        let owned = owners.sort(values);
        let names_instances = !owned.is_empty() || self.with_series.is_some();
        self.freshness.take(members, ages, owners, names_instances);
        let serving = members.iter().filter(|it| it.is_new && it.is_serving).map(|it| it.id.clone());
        let before = std::mem::replace(&mut self.serving, serving.collect());
        if self.serving.iter().any(|id| !before.contains(id)) {
            self.joined_at = now;
        }
        self.with_series = names_instances
            .then(|| self.serving.iter().filter(|id| owned.contains_key(id)).cloned().collect());
        let standing_of = |ids: &[&InstanceId]| match names_instances {
            true => Standing::of(&self.limit, ids.iter().filter_map(|id| owned.get(id)).flatten().copied()),
            false => Standing::of(&self.limit, values),
        };
        // A query with a long range must not let a bad version go on serving. If the value was within its limit before,
        // then new samples made it bad, so the breach counts before the range has passed.
        let is_answerable = |id: &&InstanceId| match self.freshness.lack(id) {
            Some(Lack::OldRange(_)) => self.was_within,
            lack => lack.is_none(),
        };
        let answerable: Vec<&InstanceId> = self.serving.iter().filter(is_answerable).collect();
        let standing = standing_of(&answerable);
        let is_breach = matches!(standing, Standing::Beyond(..)) && !answerable.is_empty();
        self.standing = if is_breach { standing } else { standing_of(&Vec::from_iter(&self.serving)) };
        self.was_within |= matches!(Standing::of(&self.limit, values), Standing::Within(_));
        let since = self.breach.map_or(now, |(since, _)| since);
        self.breach = is_breach.then(|| (since, now.saturating_sub(since)));
    }

    pub fn afresh(&mut self) {
        self.breach = None;
    }

    pub fn finding(&self, batch: &[&InstanceId], now: Moment) -> Finding {
        let lacks_one =
            self.with_series.as_ref().is_some_and(|found| batch.iter().any(|id| !found.contains(id)));
        let standing = if lacks_one && self.breach.is_none() { &Standing::NoSeries } else { &self.standing };
        let words = standing.in_words();
        let (words, wait) = match (standing, self.breach, self.lack(batch)) {
            (_, Some((_, lasted)), _) if lasted >= PATIENCE => {
                return Finding::new(
                    MetricState::Failed,
                    format!("{words}, and has been for {}", span(PATIENCE)),
                );
            }
            (Standing::Beyond(_, limit), Some(_), _) => (words, (format!("it is {limit}"), Wait::Counted)),
            // A new instance has no series until its first scrape, which is no trouble.
            (Standing::NoSeries | Standing::NotANumber, _, lack)
                if !matches!(lack, Some(Lack::NotScraped(_))) =>
            {
                (words.clone(), (words, Wait::Blind))
            }
            (Standing::Within(_), _, None) => return Finding::new(MetricState::Passed, words),
            (.., lack) => {
                let wait = lack.unwrap_or(Lack::OldSamples).wait(now.saturating_sub(self.joined_at));
                (wait.0.clone(), wait)
            }
        };
        Finding { wait: Some(wait), ..Finding::new(MetricState::Waiting, words) }
    }

    /// Why the value does not yet speak for the whole batch. Between two batches, it is enough that it speaks for any
    /// new instance.
    fn lack(&self, batch: &[&InstanceId]) -> Option<Lack> {
        if !batch.is_empty() {
            return batch.iter().find_map(|id| self.freshness.lack(id));
        }
        let lacks: Option<Vec<Lack>> = self.serving.iter().map(|id| self.freshness.lack(id)).collect();
        lacks.map(|mut lacks| lacks.pop().unwrap_or(Lack::NotServing))
    }
}
