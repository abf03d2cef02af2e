//! What a lifecycle is started with. This data is all that tells one command from another.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::model::{Holder, InstanceId, Key, Occasion, Proposal, Purpose, Secrets, Settings, Verb};

#[derive(Clone)]
pub struct Request {
    pub goal: Goal,
    pub conduct: Conduct,
    /// What others are told of us.
    pub identity: Holder,
    /// For a rollout that it starts.
    pub occasion: Arc<Occasion>,
    /// From flags and variables.
    pub flags: Settings,
    pub before_release: HookChoice,
    /// The hooks that a rollout can pick by name.
    pub named_hooks: Arc<BTreeSet<String>>,
    /// The analyses that a job can pick by name, each as `ANALYSIS_METRICS` has it.
    pub analyses: Arc<BTreeMap<String, String>>,
    pub has_prometheus: bool,
    pub take_over: bool,
    /// With the reason.
    pub ignores_freeze: Option<String>,
    pub secrets: Secrets,
}

#[derive(Clone)]
pub enum Goal {
    Submit(Box<Submit>),
    /// Restart a job's instances, or move those that are on a node.
    Maintain(Box<Maintain>),
    /// Restart the instances that want it, once their templates have settled.
    RestartWanted(RestartWanted),
    /// Move one batch of instances, if that would spread the job more evenly.
    Rebalance(Box<Rebalance>),
    /// Gate the current version's rollout, or say how it ended.
    Gate,
    /// Finish what is unfinished under this key, unless it has opted out. With a rollout that is to be reverted.
    Adopt {
        key: Key,
        revert: Option<String>,
        /// When the supervisor noticed that instances want a restart, which it then begins if that is due.
        wanted_since: Option<Timestamp>,
    },
    /// Change nothing, and say where a rollout that would be adopted would have been held.
    Rehearse,
    /// Let through the good instances that appear outside the rollout, for as long as it lasts.
    OutsideRollout,
    /// Change nothing, and end once every instance is good. With the version that they must run.
    Wait {
        version: Option<u64>,
    },
    /// The same for any version, but a target that has been stopped or removed counts as unchanged.
    WaitIfRunning,
    Override(OverrideRequest, Onward),
    /// Watch the version whose rollout has succeeded. With why the rollback that it last called for was not submitted.
    Watch {
        key: Key,
        obstacle: Option<String>,
    },
}

#[derive(Clone, Default)]
pub struct Submit {
    pub proposal: Proposal,
    pub redeploy: bool,
    pub dry_run: bool,
    pub detach: bool,
    pub force: bool,
    /// It is a rollback to this release.
    pub rolls_back_to: Option<u64>,
    /// It is a watch's rollback, so it is submitted only over this release, and displaces nobody.
    pub leaves_release: Option<String>,
    /// If another gatekeeper has this same rollout, it stays to see the end.
    pub follows: bool,
}

#[derive(Clone, Debug)]
pub struct Maintain {
    pub purpose: Purpose,
    /// The IDs of the nodes that a moved instance cannot count on.
    pub avoids: Vec<String>,
    /// Those that a rebalance moves.
    pub instances: BTreeSet<InstanceId>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rebalance {
    /// The attribute for a group that has no `spread`.
    pub by: Option<String>,
    /// A person has named this job, and has not just asked for all.
    pub is_named: bool,
    pub dry_run: bool,
    /// From `Sequel::Rebalance`.
    pub unevenness_before: Option<usize>,
}

impl Maintain {
    pub fn new(purpose: Purpose, dry_run: bool) -> Self {
        Self { purpose, avoids: Vec::new(), instances: BTreeSet::new(), dry_run }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RestartWanted {
    /// When the command began, which may have been before this lifecycle.
    pub began_at: Timestamp,
    /// How long from then a template may take to be rendered.
    pub patience: Duration,
    /// How often it may still end with `Sequel::AskAgain`.
    pub repeats: u32,
    pub dry_run: bool,
}

/// What a person asks for.
#[derive(Clone)]
pub struct OverrideRequest {
    pub verb: Verb,
    /// IDs or their beginnings. None stands for the current batch.
    pub instances: Vec<String>,
    pub revert: bool,
    pub by: String,
    pub reason: Option<String>,
    /// The ID of the only rollout that it is for.
    pub rollout: Option<String>,
}

/// What a command does once its override has taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Onward {
    /// Nothing, because a supervisor is at hand.
    Nothing,
    /// It gates the rollout, unless someone else does.
    IfAlone,
    /// The same, but it stays until the end either way.
    Follow,
    /// It has hooks to run, so it gates the rollout whoever else does.
    TakeOver,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub enum HookChoice {
    #[default]
    None,
    Given,
    /// The rollout is to go on without the hook that it had, for this reason.
    Skipped(String),
}

#[derive(Clone, Copy)]
pub struct Conduct {
    /// Flags are about this very rollout, so they beat what is on record.
    pub flags_beat_record: bool,
    /// It waits out any outage or promotion, and holds a rollout whose settings are bad instead of refusing it.
    pub stays: bool,
    /// As a supervisor, it also paces the rollouts of a job that has not opted in.
    pub adopts_unheld: bool,
    /// Nobody else may be there for the instances outside the rollout.
    pub gates_outside_rollout: bool,
    /// For how long it keeps the lock while it cannot see the platform, since another gatekeeper may.
    pub hands_over_after: Duration,
    /// For how long it tries to store a rollout's end.
    pub closes_within: Duration,
    /// How often it tells of a rollout in which only time has passed. `Duration::MAX` is never.
    pub shows_time_every: Duration,
}

impl Conduct {
    pub const COMMAND: Self = Self {
        flags_beat_record: true,
        stays: false,
        adopts_unheld: false,
        gates_outside_rollout: true,
        hands_over_after: Duration::MAX,
        closes_within: Duration::from_secs(3),
        shows_time_every: Duration::from_millis(500),
    };

    pub const SUPERVISOR: Self = Self {
        flags_beat_record: false,
        stays: true,
        adopts_unheld: false,
        gates_outside_rollout: false,
        // Longer than a leader election.
        hands_over_after: Duration::from_secs(15),
        closes_within: Duration::from_secs(60),
        shows_time_every: Duration::MAX,
    };
}

impl Request {
    pub(super) fn submit(&self) -> Option<&Submit> {
        if let Goal::Submit(submit) = &self.goal { Some(submit) } else { None }
    }

    pub(super) fn is_dry_run(&self) -> bool {
        match &self.goal {
            Goal::Submit(submit) => submit.dry_run,
            Goal::Maintain(ask) => ask.dry_run,
            Goal::RestartWanted(ask) => ask.dry_run,
            Goal::Rebalance(ask) => ask.dry_run,
            _ => false,
        }
    }

    pub(super) fn is_forced(&self) -> bool {
        self.submit().is_some_and(|submit| submit.force)
    }

    pub(super) fn takes_over(&self) -> bool {
        self.take_over || matches!(self.goal, Goal::Override(_, Onward::TakeOver))
    }

    /// Whether it asks for this rollout to be reverted, whatever is on record.
    pub(super) fn reverts(&self, rollout: &str) -> bool {
        match &self.goal {
            Goal::Adopt { revert, .. } => revert.as_deref() == Some(rollout),
            Goal::Override(asked, _) => asked.revert && asked.rollout.as_deref() == Some(rollout),
            _ => false,
        }
    }
}
