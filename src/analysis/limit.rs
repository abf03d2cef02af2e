//! A plain limit for one group.

use std::{collections::BTreeSet, time::Duration};

use super::{Finding, Member, Wait, owners::Owned};
use crate::model::{InstanceId, Limit, MetricState, Moment, Series, span};

/// A value that is out of its limit holds at once, and fails once it has been for this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct LimitCheck {
    limit: Limit,
    standing: Standing,
    /// Once its series have named instances: those that have one now.
    with_series: Option<BTreeSet<InstanceId>>,
    /// Since when it has been out of its limit, and for how long at the last reading.
    breach: Option<(Moment, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    NoSeries,
    NotANumber,
    Within(f64),
    /// With the words for the limit.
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
        Self { limit, standing: Standing::NoSeries, with_series: None, breach: None }
    }

    /// If its series tell instances apart, only those count whose instance is new and serves.
    pub fn take(&mut self, members: &[&Member], all: &[Series], owned: &Owned<'_>, now: Moment) {
        let new = || members.iter().filter(|member| member.is_new && member.is_serving);
        let names_instances = !owned.is_empty() || self.with_series.is_some();
        self.with_series = names_instances
            .then(|| new().filter(|it| owned.contains_key(&it.id)).map(|it| it.id.clone()).collect());
        self.standing = match names_instances {
            true => Standing::of(&self.limit, new().filter_map(|it| owned.get(&it.id)).flatten().copied()),
            false => Standing::of(&self.limit, all),
        };
        let since = self.breach.map_or(now, |(since, _)| since);
        let is_breach = matches!(self.standing, Standing::Beyond(..)) && new().next().is_some();
        self.breach = is_breach.then(|| (since, now.saturating_sub(since)));
    }

    pub fn afresh(&mut self) {
        self.breach = None;
    }

    pub fn finding(&self, batch: &[&InstanceId]) -> Finding {
        let lacks_one =
            self.with_series.as_ref().is_some_and(|found| batch.iter().any(|id| !found.contains(id)));
        let standing = if lacks_one && self.breach.is_none() { &Standing::NoSeries } else { &self.standing };
        let words = standing.in_words();
        let wait = match standing {
            _ if self.breach.is_some_and(|(_, lasted)| lasted >= PATIENCE) => {
                return Finding::new(
                    MetricState::Failed,
                    format!("{words}, and has been for {}", span(PATIENCE)),
                );
            }
            Standing::Within(_) => return Finding::new(MetricState::Passed, words),
            Standing::Beyond(_, limit) => (format!("it is {limit}"), Wait::Counted),
            Standing::NoSeries | Standing::NotANumber => (words.clone(), Wait::Blind),
        };
        Finding { wait: Some(wait), ..Finding::new(MetricState::Waiting, words) }
    }
}
