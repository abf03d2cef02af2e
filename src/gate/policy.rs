//! The user's choices about how a rollout is gated.

use std::{fmt, str::FromStr, time::Duration};

use super::{ExpectedService, Timing, Tolerance};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub allow_warning: bool,
    pub min_available: Option<Quantity>,
    pub advance: Advance,
    pub bake: Duration,
    /// `None` follows the job.
    pub promote: Option<Promote>,
    /// Someone else gives the verdicts, and we only report.
    pub watch_only: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Advance {
    #[default]
    Batch,
    Instance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promote {
    Auto,
    /// End once the canaries are approved.
    Manual,
    /// Keep gating until someone promotes.
    Wait,
}

/// `N` or `N%` of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Count(usize),
    Percent(u8),
}

impl Policy {
    /// What every check is allowed, whatever the job says.
    pub fn tolerance(&self) -> Tolerance {
        if self.allow_warning { Tolerance::Warning } else { Tolerance::Passing }
    }

    /// The unbroken time for which an instance with these services must be good.
    pub fn soak(&self, timing: Timing, services: &[ExpectedService]) -> Duration {
        let checks = services.iter().flat_map(|service| &service.checks);
        checks.map(|check| check.time_to_fail(self.tolerance())).fold(timing.min_healthy, Duration::max)
    }

    /// The floor, if stopping `stopped` of the `old_serving` instances could go below it. Stopping
    /// instances that serve nobody never does, so a fix can always roll out.
    pub fn floor_broken(
        &self,
        desired: usize,
        serving: usize,
        old_serving: usize,
        stopped: usize,
    ) -> Option<usize> {
        let (floor, lost) = (self.min_available?.at_least(desired), stopped.min(old_serving));
        (lost > 0 && serving.saturating_sub(lost) < floor).then_some(floor)
    }
}

impl Quantity {
    pub fn at_least(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total * usize::from(percent)).div_ceil(100),
        }
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        }
        .ok_or_else(|| "expected a count such as 2, or a percentage from 0% to 100%".into())
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
