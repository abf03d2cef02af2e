//! The user's choices about how a rollout is gated.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use super::{
    Analysis, Batching, Check, Entry, ExpectedCheck, ExpectedService, Pattern, Timing, Tolerance,
    ZeroDowntime,
};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub allow_warning: bool,
    pub min_available: Option<Quantity>,
    pub advance: Advance,
    pub batching: Batching,
    pub bake: Duration,
    /// What happens once the canaries are approved. `None` follows the job.
    pub promote: Option<Promote>,
    /// Someone else gives the verdicts, and this process only reports.
    pub watch_only: bool,
    /// With `watch_only`: whoever gives the verdicts also decides what has failed.
    pub is_following: bool,
    /// The catalog has no say: an instance is good once it runs.
    pub ungated: bool,
    /// These three replace the job's own values.
    pub min_healthy: Option<Duration>,
    pub healthy_deadline: Option<Duration>,
    pub progress_deadline: Option<Duration>,
    pub ignored_checks: Names,
    pub ignored_services: Names,
    pub ignored_tasks: Names,
    /// What happens when an instance fails. `None` follows the job.
    pub on_failure: Option<OnFailure>,
    pub max_failures: Option<Quantity>,
    pub retries: usize,
    /// There is no version to go back to after a failure.
    pub cannot_revert: bool,
    pub before_release: BeforeRelease,
    /// The hook that the rollout has picked by its name.
    pub named_hook: Option<String>,
    pub zero_downtime: ZeroDowntime,
    pub analysis: Option<Arc<Analysis>>,
    /// The rollout has an analysis, and this is why this gatekeeper cannot carry it out.
    pub cannot_analyse: Option<String>,
    /// See `Capabilities::withholds_requests`.
    pub analyses_after_release: bool,
    /// Keep gating, as a supervisor does: never give up because nothing can be seen, and never exit to await a
    /// promotion.
    pub stays: bool,
    /// Names something that this gatekeeper cannot use, recall or understand, such as a setting. While this is set,
    /// nothing is released and nothing fails.
    pub unfit: Option<String>,
    /// The instances belong to no rollout, so each is judged on its own, and nothing fails.
    pub is_outside_rollout: bool,
}

/// Whether a ready batch also needs its hook to succeed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BeforeRelease {
    #[default]
    None,
    Given,
    /// The rollout has a hook, and this gatekeeper does not.
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Fail,
    Revert,
    Pause,
    Continue,
}

/// Names with commas between them. A name may hold commas itself.
#[derive(Clone, Debug, Default)]
pub struct Names(pub String);

impl Names {
    pub fn contains(&self, name: &str) -> bool {
        if self.0.is_empty() || name.is_empty() {
            return false;
        }
        let name: Vec<&str> = name.split(',').map(str::trim).collect();
        self.pieces().collect::<Vec<&str>>().windows(name.len()).any(|window| window == name)
    }

    fn covers(&self, name: &Pattern) -> bool {
        !self.0.is_empty() && self.contains(&name.to_string())
    }

    pub fn pieces(&self) -> impl Iterator<Item = &str> {
        self.0.split(',').map(str::trim).filter(|piece| !piece.is_empty())
    }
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
    /// The size of the first batch that `--steps` gives a group of this count. `None` without steps.
    pub fn first_batch(&self, count: usize) -> Option<usize> {
        let first = self.batching.steps.as_ref()?.first_size(count);
        let spare = count.saturating_sub(self.batching.floor(self.min_available, count, 0));
        Some(if self.zero_downtime.surges() { first } else { first.min(spare).max(1) })
    }

    /// The tolerance that every check gets at least, whatever the job says.
    pub fn tolerance(&self) -> Tolerance {
        if self.allow_warning { Tolerance::Warning } else { Tolerance::Passing }
    }

    pub fn timing(&self, job: Timing) -> Timing {
        let healthy_deadline = self.healthy_deadline.unwrap_or(job.healthy_deadline);
        // The job's progress deadline must not cut a raised healthy deadline short.
        let is_outrun = !job.progress_deadline.is_zero() && job.progress_deadline <= healthy_deadline;
        let progress = match self.healthy_deadline {
            Some(raised) if is_outrun => raised.saturating_mul(2),
            _ => job.progress_deadline,
        };
        Timing {
            min_healthy: self.min_healthy.unwrap_or(job.min_healthy),
            healthy_deadline,
            progress_deadline: self.progress_deadline.unwrap_or(progress),
        }
    }

    /// The services that are not ignored.
    pub fn awaited<'a>(&self, services: &'a [ExpectedService]) -> impl Iterator<Item = &'a ExpectedService> {
        services.iter().filter(|service| !self.ungated && !self.ignored_services.covers(&service.name))
    }

    /// The checks of this service that are not ignored.
    pub fn required<'a>(&self, service: &'a ExpectedService) -> impl Iterator<Item = &'a ExpectedCheck> {
        service.checks.iter().filter(|check| !self.ignored_checks.covers(&check.name))
    }

    /// Whether the user has asked to ignore this check or its service. The names in the catalog are compared, since
    /// some names are known only at run time.
    pub fn ignores(&self, entry: &Entry, check: &Check) -> bool {
        self.ignored_services.contains(&entry.name)
            || [&check.name, &check.id].iter().any(|name| self.ignored_checks.contains(name))
    }

    /// The unbroken time for which an instance with these services must be good.
    pub fn soak(&self, timing: Timing, services: &[ExpectedService]) -> Duration {
        let checks = self.awaited(services).flat_map(|service| self.required(service));
        let least = self.timing(timing).min_healthy;
        checks.map(|check| check.time_to_fail(self.tolerance())).fold(least, Duration::max)
    }

    /// The name and length of the first deadline that is too short for this soak, if any is.
    pub fn outrun_deadline(&self, timing: Timing, soak: Duration) -> Option<(&'static str, Duration)> {
        let Timing { healthy_deadline, progress_deadline, .. } = self.timing(timing);
        let deadlines = [("healthy", healthy_deadline), ("progress", progress_deadline)];
        deadlines
            .into_iter()
            .find(|(which, deadline)| soak >= *deadline && (*which == "healthy" || !deadline.is_zero()))
    }

    /// Replaces each deadline that is too short for this soak with the soak plus Nomad's default for that deadline.
    pub fn make_time_for(&mut self, timing: Timing, soak: Duration) {
        if soak >= self.timing(timing).healthy_deadline {
            self.healthy_deadline = Some(soak + Duration::from_mins(5));
        }
        let progress = self.timing(timing).progress_deadline;
        if soak >= progress && !progress.is_zero() {
            self.progress_deadline = Some(soak + Duration::from_mins(10));
        }
    }

    /// Returns the `--min-available` floor if stopping `stopped` old instances could leave fewer serving than that.
    /// Stopping instances that serve nobody never breaks the floor, so a fix can always roll out.
    pub fn min_available_broken(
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
    pub fn at_most(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total * usize::from(percent) / 100,
        }
    }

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

/// How the user wants a rollout shaped, where that differs from its job.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub max_parallel: Option<Quantity>,
    pub canary: Option<usize>,
    pub keep_gate: bool,
    /// A copy of the policy if it has steps, which then replace `max_parallel` and `canary`.
    pub stepped: Option<Arc<Policy>>,
}

impl Shape {
    /// The size of the first batch in a group of this count. `None` leaves it to the job.
    pub fn batch_size(&self, count: usize) -> Option<usize> {
        let stepped = self.stepped.as_ref().and_then(|policy| policy.first_batch(count));
        stepped.or(self.max_parallel.map(|size| size.at_most(count).max(1)))
    }

    /// How many canaries a group of this count gets. Extra instances all start together, so a first step that is
    /// smaller than the surge is made of canaries.
    pub fn canaries(&self, count: usize) -> Option<usize> {
        let Some(policy) = &self.stepped else { return self.canary };
        let steps = policy.batching.steps.as_ref().filter(|_| policy.zero_downtime.surges());
        let first = steps.map(|steps| (steps.first_size(count), steps.surge_size(count)));
        Some(first.filter(|(first, extra)| first < extra).map_or(0, |(first, _)| first))
    }
}
