//! What a version is given for the time of its rollout, so that clients lose no request.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{PlannedBatch, counted, span};

/// The shutdown delay that clients need, unless a setting says otherwise.
pub fn usual_delay(has_traefik_tags: bool) -> Duration {
    // Traefik reads the catalog every 15 s by default.
    Duration::from_secs(if has_traefik_tags { 20 } else { 5 })
}

/// The settings `--zero-downtime`, `--surge` and `--shutdown-delay`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ZeroDowntime {
    pub protection: Protection,
    /// `surge` and `shutdown_delay` each override what `protection` implies.
    pub surge: Option<bool>,
    pub shutdown_delay: Option<Duration>,
}

/// What `--zero-downtime` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    Off,
    /// The flag is not given. A group gets whatever protects its clients and cannot harm it.
    #[default]
    Default,
    Full,
}

/// The temporary values of each group. A version stores them beside its own values, so the hand-back needs no record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Temporary(pub BTreeMap<String, TemporaryValues>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TemporaryValues {
    /// Instances beyond the group's own count.
    pub extra: usize,
    /// Old instances that are kept running in a group which the version removes or scales to zero. They are not judged.
    pub kept: usize,
    /// Replaces a larger batch size, which would stop old instances while the first extra ones start.
    pub batch_size: Option<usize>,
    /// The shutdown delay for the rollout. Zero if the group keeps its own.
    pub shutdown_delay: Duration,
    /// A value in the group's meta that makes the platform replace every instance, where it would otherwise update them
    /// in place.
    pub marker: Option<u64>,
}

/// What a dry run shows of a rollout that is to lose no request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub steps: Vec<String>,
    pub groups: BTreeMap<String, GroupSteps>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GroupSteps {
    /// How many instances each release approves. `None` if the batches are the same as the job would have anyway.
    #[serde(skip)]
    pub batches: Option<Vec<usize>>,
    pub most_instances: usize,
    pub fewest_instances: usize,
    /// The planned batches, if the user has chosen them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub course: Vec<PlannedBatch>,
}

/// How a version can lose requests, where sluicegate does not submit the version and so cannot change it.
#[derive(Clone, Debug, Default)]
pub struct Disruption {
    /// Why instances stop before their replacements serve, and what to change.
    pub stops_first: Option<String>,
    /// For how long an instance keeps running once it is told to stop, if that is known.
    pub shutdown_delay: Option<Duration>,
    /// Advice on what to change for a longer shutdown delay.
    pub to_delay: String,
    pub has_traefik_tags: bool,
}

/// What would happen if one more instance ran beside the present ones. The harmful cases hold the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecondCopy {
    Harmless,
    MayFail(String),
    SharesState(String),
}

impl Outline {
    /// Takes in the batches of the groups for which the user has chosen them.
    pub fn with_courses(mut self, courses: BTreeMap<String, Vec<PlannedBatch>>) -> Self {
        for (group, course) in courses {
            let steps = self.groups.entry(group).or_default();
            steps.batches = Some(course.iter().map(|batch| batch.size).collect());
            steps.fewest_instances = course.iter().map(|batch| batch.fewest_serving).min().unwrap_or(0);
            steps.course = course;
        }
        self
    }
}

impl ZeroDowntime {
    pub const OFF: Self = Self { protection: Protection::Off, surge: None, shutdown_delay: None };

    pub fn is_on(self) -> bool {
        self.protection == Protection::Full
    }

    pub fn surges(self) -> bool {
        self.surge.unwrap_or(self.is_on())
    }

    /// Whether a version is first tried beside the running one, where the platform's own hold can slip.
    pub fn wants_trial(self, is_new_version: bool, copy: &SecondCopy) -> bool {
        // A copy that shares state would write beside the old version for the whole rollout, which is more than
        // `--surge` allows.
        !matches!(copy, SecondCopy::SharesState(_))
            && self.surge.unwrap_or(match self.protection {
                Protection::Off => false,
                Protection::Default => is_new_version && *copy == SecondCopy::Harmless,
                Protection::Full => true,
            })
    }

    /// Whether any group could get a temporary value.
    pub fn allows_values(self) -> bool {
        self.protection != Protection::Off || self.is_asked_for()
    }

    /// Whether the settings explicitly ask for a temporary value.
    pub fn is_asked_for(self) -> bool {
        self.is_on() || self.surges() || self.shutdown_delay.is_some_and(|delay| !delay.is_zero())
    }
}

impl Temporary {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, group: &str) -> TemporaryValues {
        self.0.get(group).copied().unwrap_or_default()
    }

    pub fn extra(&self) -> usize {
        self.0.values().map(|values| values.extra).sum()
    }

    pub fn kept(&self) -> usize {
        self.0.values().map(|values| values.kept).sum()
    }

    /// Whether instances run that the version's own counts do not ask for.
    pub fn has_spares(&self) -> bool {
        self.extra() + self.kept() > 0
    }

    pub fn shutdown_delay(&self) -> Duration {
        self.0.values().map(|values| values.shutdown_delay).max().unwrap_or_default()
    }

    pub fn has_marker(&self) -> bool {
        self.0.values().any(|values| values.marker.is_some())
    }

    pub fn without_marker(&self) -> Self {
        self.0
            .iter()
            .map(|(group, values)| (group.clone(), TemporaryValues { marker: None, ..*values }))
            .collect()
    }

    /// As in "1 extra instance and a shutdown delay of 5s".
    pub fn in_words(&self) -> String {
        let (extra, kept, delay) = (self.extra(), self.kept(), self.shutdown_delay());
        let parts = [
            (extra > 0).then(|| counted(extra, "extra instance")),
            (kept > 0).then(|| counted(kept, "instance") + " of an old group"),
            (!delay.is_zero()).then(|| format!("a shutdown delay of {}", span(delay))),
            self.has_marker().then(|| "the temporary meta key sluicegate_replace".into()),
        ];
        match &Vec::from_iter(parts.into_iter().flatten())[..] {
            [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
            parts => parts.concat(),
        }
    }
}

/// Groups that are given nothing are left out.
impl FromIterator<(String, TemporaryValues)> for Temporary {
    fn from_iter<I: IntoIterator<Item = (String, TemporaryValues)>>(groups: I) -> Self {
        Self(groups.into_iter().filter(|(_, values)| *values != TemporaryValues::default()).collect())
    }
}
