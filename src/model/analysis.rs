//! An analysis: the metrics that a new version is judged by, what Prometheus answers, and how each metric stands.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    ages,
    promql::{Matcher, Selector, selectors},
};

const MOST_METRICS: usize = 20;
const LONGEST_NAME: usize = 64;
const LONGEST_QUERY: usize = 2000;
/// How much further back the query for a rate's part reaches than the query for its total. The part is asked for later,
/// and if it lacked the total's first scrape, it would seem to start from zero.
const PART_REACHES_BACK: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Analysis {
    #[serde(rename = "metric")]
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Metric {
    pub name: String,
    /// The group that the metric applies to, or `None` for every group.
    pub group: Option<String>,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub enum Rule {
    Rate(Rate),
    Limit(Limit),
}

/// A share of requests, which is compared with the old version's.
#[derive(Clone, Debug)]
pub struct Rate {
    pub total: String,
    /// The query for the requests that failed or, if `counts_successes` is set, for those that succeeded.
    pub part: String,
    pub counts_successes: bool,
    /// Whether `part` and `total` name the same metric.
    pub is_one_metric: bool,
    /// The matchers that `part` has and `total` lacks, which tell failures from successes. A matcher that asks for the
    /// absence of a label is left out. The list is empty unless `is_one_metric` is set.
    pub telling_matchers: Vec<Matcher>,
    /// How many times the old version's failure rate still counts as no worse.
    pub tolerance: f64,
    pub min_requests: u32,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub query: String,
    /// The selectors of the query whose samples must be newer than a batch.
    pub selectors: Vec<Selector>,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

/// A metric as it is written in the analysis file, before it is validated.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    group: Option<String>,
    failures: Option<String>,
    successes: Option<String>,
    total: Option<String>,
    tolerance: Option<f64>,
    min_requests: Option<u32>,
    query: Option<String>,
    min: Option<f64>,
    max: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct MetricQuery {
    /// Names the metric and the key that the query comes from, for messages.
    pub about: String,
    pub text: String,
    /// How far back the samples of a counter are wanted.
    pub window: Option<Duration>,
    /// sluicegate built this query from the user's query that follows it. If Prometheus refuses both, the error for the
    /// user's own query is the more useful one.
    pub is_derived: bool,
}

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Series {
    pub labels: Labels,
    /// The samples in order of time, each with its time in milliseconds on Prometheus' clock.
    pub samples: Vec<(i64, f64)>,
}

/// Prometheus' replies: one list of series for each query of `Analysis::queries`, in the same order.
pub type Readings = Vec<Vec<Series>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub failed: u64,
    pub total: u64,
}

/// What the old version has served, by group and metric. A group that is listed without a metric had no old version.
pub type Baselines = BTreeMap<String, BTreeMap<String, Requests>>;

/// How one metric stands for one group. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MetricView {
    pub metric: String,
    pub group: String,
    pub state: MetricState,
    pub message: String,
    /// The requests that the new version has served. `None` for a limit.
    pub new: Option<Requests>,
    pub old: Option<Requests>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricState {
    #[default]
    Waiting,
    Passed,
    Failed,
    /// There is no old version to compare with.
    Skipped,
}

impl Analysis {
    /// Parses and validates an analysis. An error names the key that is at fault.
    pub fn read<'de>(from: impl Deserializer<'de>) -> Result<Self, String> {
        let analysis: Self = serde_path_to_error::deserialize(from).map_err(|error| {
            let words = error.inner().to_string();
            let words = words.lines().next().unwrap_or_default();
            if error.path().iter().len() == 0 { words.into() } else { format!("{}: {words}", error.path()) }
        })?;
        let all = &analysis.metrics;
        if !(1..=MOST_METRICS).contains(&all.len()) {
            return Err(format!(
                "it has {} metrics, but an analysis must have 1 to {MOST_METRICS}",
                all.len()
            ));
        }
        match all.iter().find(|one| all.iter().filter(|other| other.name == one.name).count() > 1) {
            Some(twin) => Err(format!("two metrics are named \"{}\"", twin.name)),
            None => Ok(analysis),
        }
    }

    /// The queries to send, two for each metric. A rate's total comes before its part, so that the part is never the
    /// older of the two. For the same reason, the ages of a limit's samples come before its value.
    pub fn queries(&self, window: Duration) -> Vec<MetricQuery> {
        let of = |metric: &Metric| {
            let query = |key: &str, text: &String, window: Option<Duration>| MetricQuery {
                about: format!("`{key}` of metric \"{}\"", metric.name),
                text: text.clone(),
                window,
                is_derived: false,
            };
            match &metric.rule {
                Rule::Limit(limit) => vec![
                    MetricQuery { is_derived: true, ..query("query", &ages::query(&limit.selectors), None) },
                    query("query", &limit.query, None),
                ],
                Rule::Rate(rate) => {
                    vec![
                        query("total", &rate.total, Some(window)),
                        query(rate.key(), &rate.part, Some(window + PART_REACHES_BACK)),
                    ]
                }
            }
        };
        self.metrics.iter().flat_map(of).collect()
    }

    /// Each metric with the replies to its two queries: a rate's total and part, or a limit's ages and value.
    pub fn split<'a>(
        &'a self,
        readings: &'a Readings,
    ) -> impl Iterator<Item = (&'a Metric, [&'a [Series]; 2])> {
        let mut replies = readings.iter();
        self.metrics.iter().map(move |metric| {
            let mut next = || replies.next().map_or(&[][..], Vec::as_slice);
            (metric, [next(), next()])
        })
    }
}

impl Metric {
    pub fn covers(&self, group: &str) -> bool {
        self.group.as_ref().is_none_or(|own| own == group)
    }
}

impl Rate {
    pub fn key(&self) -> &'static str {
        if self.counts_successes { "successes" } else { "failures" }
    }

    /// A text that identifies what the rate counts. It is equal for two rates with the same queries, whatever their
    /// names.
    pub fn definition(&self) -> String {
        format!("{} {} of {}", self.key(), self.part.trim(), self.total.trim())
    }
}

impl Limit {
    /// How far back its query looks.
    pub fn reach(&self) -> Duration {
        self.selectors.iter().map(|it| it.range.saturating_add(it.offset)).max().unwrap_or_default()
    }
}

/// Computes `Rate::telling_matchers`. Returns `None` unless both queries name the same metric.
fn telling_matchers(part: &str, total: &str) -> Option<Vec<Matcher>> {
    let (mut part, total) = (selectors(part).pop()?, selectors(total).pop()?);
    let asks_for_absence = |matcher: &Matcher| matcher.operator == "=" && matcher.value.is_empty();
    part.matchers.retain(|matcher| !total.matchers.contains(matcher) && !asks_for_absence(matcher));
    (part.metric.is_some() && part.metric == total.metric).then_some(part.matchers)
}

impl TryFrom<Written> for Metric {
    type Error = String;

    fn try_from(it: Written) -> Result<Self, String> {
        let is_bad = |text: &String, longest: usize| text.trim().is_empty() || text.len() > longest;
        let queries = [&it.failures, &it.successes, &it.total, &it.query];
        let has_rate_keys = queries[..3].iter().any(|key| key.is_some())
            || it.tolerance.is_some()
            || it.min_requests.is_some();
        let refusal = match (it.min, it.max) {
            _ if is_bad(&it.name, LONGEST_NAME) => {
                Some(format!("a metric's name must be 1 to {LONGEST_NAME} bytes long"))
            }
            _ if queries.into_iter().flatten().any(|text| is_bad(text, LONGEST_QUERY)) => {
                Some(format!("a query must be 1 to {LONGEST_QUERY} bytes long"))
            }
            _ if [it.tolerance, it.min, it.max].into_iter().flatten().any(|number| !number.is_finite()) => {
                Some("a number must be finite".into())
            }
            _ if it.tolerance.is_some_and(|times| times < 1.0) => Some(
                "`tolerance` is how many times worse still counts as the same, so it must be at least 1"
                    .into(),
            ),
            _ if it.min_requests == Some(0) => Some("`min_requests` must be at least 1".into()),
            (Some(min), Some(max)) if min > max => Some("`min` is above `max`".into()),
            _ => None,
        };
        refusal.map_or(Ok(()), Err)?;
        let (is_bounded, counts_successes) = (it.min.or(it.max).is_some(), it.successes.is_some());
        let rule = match (it.query, it.total, it.failures.xor(it.successes)) {
            (Some(query), ..) if is_bounded && !has_rate_keys => {
                let selectors = ages::of_the_present(selectors(&query));
                Rule::Limit(Limit { query, selectors, min: it.min, max: it.max })
            }
            (None, Some(total), Some(part)) if !is_bounded => {
                let matchers = telling_matchers(&part, &total);
                Rule::Rate(Rate {
                    is_one_metric: matchers.is_some(),
                    telling_matchers: matchers.unwrap_or_default(),
                    total,
                    part,
                    counts_successes,
                    tolerance: it.tolerance.unwrap_or(1.5),
                    min_requests: it.min_requests.unwrap_or(100),
                })
            }
            _ => {
                return Err("a metric must have `total` with either `failures` or `successes`, or else `query` with `min` or `max`".into());
            }
        };
        Ok(Self { name: it.name, group: it.group, rule })
    }
}

impl Requests {
    /// The share of requests that failed, as in " (22%)". It is empty if there were no requests.
    pub fn share(self) -> String {
        if self.total == 0 {
            String::new()
        } else {
            format!(" ({})", percent(self.failed as f64 / self.total as f64))
        }
    }
}

/// Formats a share as a percentage. Below 1% it shows two significant digits.
pub fn percent(share: f64) -> String {
    let percent = 100.0 * share;
    let decimals = if percent > 0.0 { (-percent.log10()).ceil().clamp(0.0, 6.0) } else { 0.0 };
    format!("{percent:.*}%", if decimals > 0.0 { decimals as usize + 1 } else { 0 })
}

impl MetricView {
    /// Whether two views say the same, apart from a small growth in the number of requests.
    pub fn is_like(&self, other: &Self) -> bool {
        let size = |view: &Self| view.new.map(|new| ((1 + new.total) as f64).log(1.25) as u64);
        (&self.metric, &self.group, self.state, size(self))
            == (&other.metric, &other.group, other.state, size(other))
            && (self.new.is_some() || self.state != MetricState::Waiting || self.message == other.message)
    }
}

impl fmt::Display for MetricView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "metric \"{}\": {}", self.metric, self.message)
    }
}

impl fmt::Display for MetricState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
