//! The sizes and the order of batches, where the user chooses them instead of the platform.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use serde::Serialize;

use super::{Quantity, Settings, counted, span};

const MOST_STEPS: usize = 20;
/// The share of a group that steps keep serving, unless `--min-available` is given.
const USUAL_FLOOR: Quantity = Quantity::Percent(75);
const NODE_ATTRIBUTES: [&str; 5] =
    ["node.datacenter", "node.unique.name", "node.unique.id", "node.class", "node.pool"];

#[derive(Clone, Debug, Default)]
pub struct Batching {
    pub steps: Option<Steps>,
    /// A node attribute. Instances whose nodes have the same value are in one *zone*.
    pub order_by: Option<String>,
    /// The catalog tag of the instances that go last.
    pub last: Option<String>,
}

/// The steps of `--steps`. There is at least one, and the last one repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Steps(Arc<[BatchStep]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchStep {
    pub size: Quantity,
    /// The shortest time for which the instances of this step must soak.
    pub soak: Duration,
    /// The next step does not start until a person promotes this one.
    pub awaits_promotion: bool,
}

/// Where a group stands in its steps, which follows from the number of its new instances alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepPosition {
    pub index: usize,
    pub step: BatchStep,
    /// How many instances the step may still start.
    pub left: usize,
}

/// One batch, as it would go if every instance were good.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PlannedBatch {
    pub size: usize,
    pub zone: Option<String>,
    /// The batch is an instance that has the tag given with `--last`.
    pub is_last: bool,
    pub fewest_serving: usize,
    /// The batch would be larger if `--min-available` were lower.
    #[serde(skip)]
    pub is_limited: bool,
    /// The length of the batch's soak plus the shutdown delay before it. The time that instances take to start is not
    /// known, and is left out.
    pub seconds: f64,
    pub awaits_promotion: bool,
}

/// Looks up the attributes of the node that an instance is on.
pub trait NodeAttributes: fmt::Debug + Send + Sync {
    fn get(&self, attribute: &str) -> Option<&str>;
}

impl Batching {
    pub fn is_chosen(&self) -> bool {
        self.steps.is_some() || self.order_by.is_some() || self.last.is_some()
    }

    /// How many instances of a group must go on serving. A group with extra instances keeps its count.
    pub fn floor(&self, min_available: Option<Quantity>, count: usize, extra: usize) -> usize {
        let asked = min_available.or(self.steps.as_ref().map(|_| USUAL_FLOOR));
        asked.map_or(0, |floor| floor.at_least(count)).max(if extra > 0 { count } else { 0 })
    }

    /// Parses the name of a node attribute as a job file writes it, with or without `${…}`.
    pub fn parse_attribute(text: &str) -> Result<String, String> {
        let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
        let has_key =
            ["meta.", "attr."].iter().any(|kind| name.strip_prefix(kind).is_some_and(|key| !key.is_empty()));
        (has_key || NODE_ATTRIBUTES.contains(&name))
            .then(|| name.into())
            .ok_or_else(|| format!("expected meta.KEY, attr.KEY or one of {}", NODE_ATTRIBUTES.join(", ")))
    }
}

impl Steps {
    /// One step that takes all that may go at once.
    pub fn largest() -> Self {
        Self(
            [BatchStep { size: Quantity::Percent(100), soak: Duration::ZERO, awaits_promotion: false }]
                .into(),
        )
    }

    pub fn all(&self) -> &[BatchStep] {
        &self.0
    }

    /// A copy of these steps in which no step waits for promotion.
    pub fn unattended(&self) -> Self {
        Self(self.0.iter().map(|step| BatchStep { awaits_promotion: false, ..*step }).collect())
    }

    pub fn first_size(&self, count: usize) -> usize {
        self.0[0].size_in(count)
    }

    pub fn largest_size(&self, count: usize) -> usize {
        self.0.iter().map(|step| step.size_in(count)).max().unwrap_or(1)
    }

    /// How many extra instances a group gets. The extra instances beyond the first step start together, so they must
    /// fit in the second step.
    pub fn surge_size(&self, count: usize) -> usize {
        let second = self.0.get(1).map_or(0, |step| step.size_in(count));
        self.largest_size(count).min(self.first_size(count) + second)
    }

    /// The step of the next instance, once `done` have been started in a group of `count`.
    pub fn position(&self, done: usize, count: usize) -> StepPosition {
        let (last, mut rest) = (self.0.len() - 1, done);
        for (index, step) in self.0[..last].iter().copied().enumerate() {
            match rest.checked_sub(step.size_in(count)) {
                Some(later) => rest = later,
                None => return StepPosition { index, step, left: step.size_in(count) - rest },
            }
        }
        let (step, size) = (self.0[last], self.0[last].size_in(count));
        StepPosition {
            index: last,
            step,
            left: if step.awaits_promotion { size - rest % size } else { size },
        }
    }

    /// The step that the last of the `done` started instances belongs to.
    pub fn latest(&self, done: usize, count: usize) -> StepPosition {
        self.position(done.saturating_sub(1), count)
    }

    /// Whether `done` started instances exactly complete a step that waits for promotion.
    pub fn awaits_promotion_after(&self, done: usize, count: usize) -> bool {
        let latest = self.latest(done, count);
        done > 0 && latest.step.awaits_promotion && latest.left == 1
    }
}

impl BatchStep {
    fn size_in(self, count: usize) -> usize {
        self.size.at_most(count).min(count).max(1)
    }
}

impl FromStr for Steps {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let steps: Vec<BatchStep> = text.split(',').map(str::parse).collect::<Result<_, _>>()?;
        (steps.len() <= MOST_STEPS)
            .then(|| Self(steps.into()))
            .ok_or_else(|| format!("expected at most {MOST_STEPS} steps; the last one repeats"))
    }
}

impl FromStr for BatchStep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(':').map(str::trim);
        let size =
            parts.next().and_then(|size| size.parse().ok()).filter(|size: &Quantity| size.at_least(1) > 0);
        let size = size
            .ok_or("expected sizes such as 1,10%,50%, each a count from 1 or a percentage from 1% to 100%")?;
        let mut step = Self { size, soak: Duration::ZERO, awaits_promotion: false };
        for part in parts {
            match Settings::parse_duration(part) {
                Ok(soak) => step.soak = soak,
                Err(_) if part.eq_ignore_ascii_case("promote") => step.awaits_promotion = true,
                Err(_) => {
                    return Err(
                        "expected a duration or promote after a step's colon, as in 1:10m,10%:promote".into(),
                    );
                }
            }
        }
        Ok(step)
    }
}

impl fmt::Display for BatchStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let soak = if self.soak.is_zero() { String::new() } else { format!(":{}", span(self.soak)) };
        write!(f, "{}{soak}{}", self.size, if self.awaits_promotion { ":promote" } else { "" })
    }
}

impl PlannedBatch {
    /// As in "3 instances in dc1, at least 9 serving, 15s".
    pub fn in_words(&self) -> String {
        let Self { size, fewest_serving, .. } = self;
        let which = match &self.zone {
            _ if self.is_last => " that goes last".into(),
            Some(zone) => format!(" in \"{zone}\""),
            None => String::new(),
        };
        let (size, time) = (counted(*size, "instance"), span(Duration::from_secs_f64(self.seconds)));
        let then = if self.awaits_promotion { ", then it waits for promotion" } else { "" };
        format!("{size}{which}, at least {fewest_serving} serving, {time}{then}")
    }

    /// Describes the plan with a line for each batch, one for the total time, and one more if `--min-available`
    /// has made a batch smaller.
    pub fn lines(all: &[Self]) -> Vec<String> {
        let each = all.iter().zip(1..).map(|(batch, number)| format!("batch {number}: {}", batch.in_words()));
        let time = format!("{} in all, plus the time that instances take to start", span(Self::time_of(all)));
        let limit = all.iter().any(|batch| batch.is_limited).then(|| {
            format!(
                "--min-available limits the size of these batches; with --steps, its default is {USUAL_FLOOR}"
            )
        });
        each.chain((!all.is_empty()).then_some(time)).chain(limit).collect()
    }

    pub fn time_of(all: &[Self]) -> Duration {
        Duration::from_secs_f64(all.iter().map(|batch| batch.seconds).sum::<f64>().abs())
    }
}

#[test]
fn a_step_is_a_number_of_instances_however_many_batches_it_takes() {
    let steps: Steps = " 1:10m, 25%:promote ,50%".parse().unwrap();
    let at = |done: usize| (steps.position(done, 12).index, steps.position(done, 12).left);
    assert_eq!([0, 1, 3, 4, 9].map(at), [(0, 1), (1, 3), (1, 1), (2, 6), (2, 6)]);
    assert_eq!(Vec::from_iter((0..12).filter(|done| steps.awaits_promotion_after(*done, 12))), [4]);
    assert_eq!((steps.surge_size(12), steps.surge_size(1)), (4, 1));
    assert_eq!(Vec::from_iter(steps.all().iter().map(BatchStep::to_string)), ["1:10m", "25%:promote", "50%"]);

    let each: Steps = "2:promote".parse().unwrap();
    assert_eq!(Vec::from_iter((0..7).filter(|done| each.awaits_promotion_after(*done, 7))), [2, 4, 6]);
    for text in ["", "0", "1,,2", "101%", "1:", "1:soon", "1;2", &["1"; 21].join(",")] {
        assert!(text.parse::<Steps>().is_err(), "{text}");
    }
}
