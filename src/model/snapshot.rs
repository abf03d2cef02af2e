//! What a platform tells the gate about one rollout.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Entries, ExpectedService, Handover, MarkedTemplates, NodeAttributes, Placement, Policy, Query, Restarted,
    Settings, Spread,
};

/// Time on a monotonic clock, counted from any fixed point.
pub type Moment = Duration;

/// Why something cannot be seen. Not seeing is an observation like any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blind(pub String);

pub type Observed<T> = Result<T, Blind>;

/// Everything the gate knows of the world. What has not been read yet is absent.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub platform: Option<Observed<Snapshot>>,
    pub catalog: BTreeMap<Query, Observed<Entries>>,
    /// Why this gatekeeper may not act for now. No soak counts meanwhile.
    pub standby: Option<Blind>,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub phase: Phase,
    pub groups: Vec<Group>,
    /// The instances that this rollout started or updated, ended ones included.
    pub instances: Vec<Instance>,
    /// The instances of earlier versions that still run, or that this rollout stopped.
    pub old: Vec<Instance>,
    /// The instances that ended before this rollout, each with the prefix of its entries' IDs.
    pub ended: Vec<(InstanceId, String)>,
    /// The target's own settings, where they can change without a new version.
    pub settings: Option<Settings>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Running,
    Paused,
    Succeeded,
    Failed(String),
    /// Replaced by another rollout, or cancelled.
    Superseded(String),
}

/// Instances of one kind, which advance together.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub name: String,
    pub desired: usize,
    /// How many of the `desired` instances are beyond the group's own count, for the time of the rollout.
    pub extra: usize,
    pub batch_size: usize,
    /// The size of a batch when the group's instances leave a node.
    pub drain_batch_size: usize,
    /// The shortest soak and healthy deadline when the group's instances leave a node.
    pub drain_timing: Option<(Duration, Duration)>,
    /// Given for `Instances::OfJob`.
    pub spread: Option<Box<Spread>>,
    /// How many canaries come first, or 0.
    pub canaries: usize,
    pub promoted: bool,
    /// The job wants promotion as soon as it is safe, and the platform leaves that to sluicegate.
    pub auto_promote: bool,
    /// The job wants promotion as soon as it is safe, and the platform does that itself.
    pub promotes_itself: bool,
    /// The job wants a revert when this group fails.
    pub auto_revert: bool,
    pub timing: Timing,
    pub handover: Option<Box<Handover>>,
    /// Why an instance cannot be placed.
    pub unplaced: Option<String>,
    /// When the platform itself will fail a rollout that is still held, as it words it.
    pub expires: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub min_healthy: Duration,
    pub healthy_deadline: Duration,
    /// Zero means that there is no progress deadline.
    pub progress_deadline: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InstanceId(pub Arc<str>);

#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub id: InstanceId,
    pub group: String,
    pub number: u32,
    /// Shared by an instance and its replacement.
    pub slot: String,
    pub node: String,
    pub node_attributes: Option<Arc<dyn NodeAttributes>>,
    pub run: Run,
    /// Changes whenever a part of the instance restarts.
    pub incarnation: u64,
    /// Why a part of it last restarted.
    pub last_restart: Option<String>,
    pub verdict: Option<Verdict>,
    pub canary: bool,
    /// It is beyond its group's own count, and stops once the rollout is over.
    pub is_extra: bool,
    /// It was there before this rollout, which updated it in place.
    pub is_in_place: bool,
    /// It may not start until another has stopped, so its deadline has not begun.
    pub is_queued: bool,
    /// The instance has been told to stop, and keeps running for its shutdown delay.
    pub is_delayed: bool,
    /// The platform would start another if it crashed.
    pub is_replaceable: bool,
    /// The tasks that should finish and still run, if they are the only reason why the instance is `Starting`.
    pub lingering_tasks: Box<[String]>,
    /// A working old instance was stopped to make room for it.
    pub displaces_old: bool,
    pub services: Arc<[ExpectedService]>,
    /// Approving this instance removes no old one, so neither a pause nor another instance's relapse holds it.
    pub is_free: bool,
    /// An earlier rollout has shown this instance's version to be good.
    pub has_proven_version: bool,
    /// It gets no traffic until it is approved.
    pub is_withheld: bool,
    /// The last gatekeeper that explained this instance's hold could see the catalog, so the hold was not for lack of
    /// sight.
    pub is_held_for_cause: bool,
    /// The names of checks that only mirror sluicegate's own verdict. They count once the verdict is given, and never
    /// for the soak.
    pub echoes: &'static [&'static str],
    pub copied_checks: Option<&'static CopiedChecks>,
    /// What to look at if it does not register, where the usual advice does not apply.
    pub advice: Option<&'static str>,
    /// Given for `Instances::OfJob`.
    pub placement: Option<Box<Placement>>,
    pub templates: Option<Box<MarkedTemplates>>,
    /// The instance is old, and waits for sluicegate to restart or stop it.
    pub is_due: bool,
    pub restarted: Option<Box<Restarted>>,
}

/// Checks that are copied from the platform's own view of an instance. No Consul agent runs them.
#[derive(Debug)]
pub struct CopiedChecks {
    pub names: &'static [&'static str],
    /// What to look at if one of them fails.
    pub advice: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Run {
    /// Not all of it runs yet, or a part is restarting.
    Starting(String),
    #[default]
    Running,
    /// It failed and will not be restarted.
    Crashed(String),
    /// The platform gave it up, and has no proof that it stopped.
    Stopping(String),
    /// It was stopped through no fault of its own.
    Stopped(String),
}

impl Default for Timing {
    /// Nomad's defaults, which are also used on a platform that has none.
    fn default() -> Self {
        Self {
            min_healthy: Duration::from_secs(10),
            healthy_deadline: Duration::from_secs(300),
            progress_deadline: Duration::from_secs(600),
        }
    }
}

impl Timing {
    /// Raises the soak and the healthy deadline to at least these values. The progress deadline is raised too, if it
    /// would cut the healthy deadline short.
    pub fn at_least(self, min_healthy: Duration, healthy_deadline: Duration) -> Self {
        let healthy_deadline = self.healthy_deadline.max(healthy_deadline);
        let is_outrun = !self.progress_deadline.is_zero() && self.progress_deadline <= healthy_deadline;
        let progress_deadline =
            if is_outrun { healthy_deadline.saturating_mul(2) } else { self.progress_deadline };
        Self { min_healthy: self.min_healthy.max(min_healthy), healthy_deadline, progress_deadline }
    }
}

/// What the platform has on record for an instance, whoever put it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    Unhealthy,
}

impl Observation {
    /// Whether every first read has come back, if only with an error.
    pub fn is_whole(&self, policy: &Policy) -> bool {
        let has_catalog =
            |snapshot: &Snapshot| snapshot.queries(policy).all(|query| self.catalog.contains_key(query));
        self.platform.is_some() && self.snapshot().is_none_or(has_catalog)
    }

    /// Why the platform or some part of the catalog could not be read.
    pub fn blindness(&self) -> Option<&Blind> {
        let platform = self.platform.as_ref().and_then(|sight| sight.as_ref().err());
        platform.or_else(|| self.catalog.values().find_map(|sight| sight.as_ref().err()))
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.platform.as_ref()?.as_ref().ok()
    }
}

impl Snapshot {
    /// The live instances, new and old alike.
    pub fn live(&self) -> impl Iterator<Item = &Instance> + Clone {
        self.instances.iter().chain(&self.old).filter(|instance| instance.is_live())
    }

    /// The catalog queries that are needed to judge this snapshot. A query may appear more than once.
    pub fn queries<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a Query> {
        let instances = self.instances.iter().chain(&self.old);
        instances.flat_map(|instance| policy.awaited(&instance.services)).filter_map(ExpectedService::query)
    }
}

impl Phase {
    /// A failed phase, for a platform that stores the cause which sluicegate gave it. An empty cause means that a
    /// person aborted the rollout.
    pub fn failed(cause: &str) -> Self {
        Self::Failed(if cause.is_empty() { "it was aborted" } else { cause }.into())
    }
}

impl Group {
    pub fn own_count(&self) -> usize {
        self.desired.saturating_sub(self.extra)
    }

    pub fn needs_promotion(&self) -> bool {
        self.canaries > 0 && !self.promoted
    }
}

impl Instance {
    /// Whether the instance counts as running, because it waits only for tasks that this policy ignores.
    pub fn runs_under(&self, policy: &Policy) -> bool {
        matches!(self.run, Run::Starting(_))
            && !self.lingering_tasks.is_empty()
            && self.lingering_tasks.iter().all(|task| policy.ignored_tasks.contains(task))
    }

    pub fn awaits_verdict(&self) -> bool {
        self.is_live() && self.verdict.is_none()
    }

    pub fn is_live(&self) -> bool {
        matches!(self.run, Run::Starting(_) | Run::Running)
    }
}

impl InstanceId {
    /// The name in `NAME/UID`, else the first 8 characters.
    pub fn short(&self) -> &str {
        self.0.split_once('/').map_or_else(|| self.0.get(..8).unwrap_or(&self.0), |(name, _)| name)
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.short())
    }
}
