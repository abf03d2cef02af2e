//! What a platform says of a job, workload or service, and what it can be told to do with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Disruption, Error, ExpectedService, Failure, InstanceId, Key, Phase, Query, RolloutName, Settings,
    Snapshot, Temporary, Timing,
};

/// A target as it was when it was read.
#[derive(Clone, Debug, Default)]
pub struct TargetState {
    pub name: RolloutName,
    pub capabilities: Capabilities,
    /// Newest first. Empty if there is no such target.
    pub versions: Vec<Version>,
    /// The catalog reads that gating it will take, as far as they are known in advance.
    pub queries: Vec<Query>,
    /// Why it has nothing to wait for.
    pub not_running: Option<Error>,
    /// A person has stopped it.
    pub is_stopped: bool,
    pub outside_rollout: Option<OutsideRollout>,
}

/// For a platform that also holds instances that no rollout started, as after scaling.
#[derive(Clone, Debug)]
pub struct OutsideRollout {
    /// They have a lock of their own.
    pub key: Key,
    /// Some await a verdict now.
    pub is_waiting: bool,
}

/// What a platform cannot do for a target, each with its refusal, and what it needs that others do not.
#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// Why no rollout of it can be held.
    pub no_hold: Option<Error>,
    pub no_restart: Option<Error>,
    pub no_min_available: Option<Error>,
    pub no_pause: Option<Error>,
    pub no_advance_by_instance: Option<Error>,
    pub no_revert: Option<String>,
    /// Why we cannot choose the sizes and the order of a rollout's batches.
    pub no_chosen_batches: Option<String>,
    /// Why `wait --version` cannot tell.
    pub no_versions: Option<Error>,
    /// Why it cannot have extra instances, though it takes temporary values.
    pub no_surge: Option<String>,
    /// A version can be planned and submitted with `Temporary` values.
    pub takes_temporary_values: bool,
    /// It keeps a version that has a tag. See `PlatformCommand::Tag`.
    pub takes_tags: bool,
    /// Why a rollback may find no earlier release.
    pub keeps_few_releases: Option<String>,
    /// Only the history tells how the rollouts of its earlier versions ended.
    pub forgets_outcomes: bool,
    /// A failed rollout must be paused instead, so the records alone tell of the failure.
    pub fails_by_pausing: bool,
    /// An instance gets no requests until it is approved, so its metrics hold the release after its own.
    pub withholds_requests: bool,
    /// It must be told of a failure that came after the last release.
    pub keeps_late_failures: bool,
    /// It does not keep what was borrowed, so only the record says what to hand back.
    pub forgets_own_values: bool,
    /// A rollout waits for good on instances of an earlier version that do not serve, unless they are removed.
    pub waits_for_earlier_instances: bool,
    /// A version that has failed is tried again by a restart, since `run` does not submit it.
    pub retries_by_restart: bool,
    /// A hold keeps things beside the target, which a kill or someone else's write can leave behind.
    pub needs_tidying: bool,
    /// What a failure that is not reverted leaves behind, beyond what was borrowed.
    pub left_by_failure: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Version {
    pub number: u64,
    pub content: Content,
    /// Each group's own count, on a platform whose reverts can keep one.
    pub counts: BTreeMap<String, usize>,
    /// For a platform on which a restart changes the content: a digest that it leaves as it is.
    pub release: Option<String>,
    /// For a platform that has no numbers for earlier versions: some of its instances. Its number is then the second
    /// in which the first of them was made.
    pub instances: Vec<InstanceId>,
    /// Those of its containers, for people to know it by.
    pub images: Vec<String>,
    pub tag: Option<Tag>,
    /// Given if it was asked for. See `Submission::fingerprint`.
    pub fingerprint: Option<String>,
    /// The platform waits for our verdicts.
    pub is_held: bool,
    /// Why its rollout cannot be gated.
    pub not_gateable: Option<Error>,
    /// Its rollout is under way and not held, but a pause would let us start its batches.
    pub can_be_paced: bool,
    /// It is in the form that we hold a rollout in, so a hand-back must follow its success.
    pub is_borrowed: bool,
    /// Its `update` values, unless they are borrowed ones.
    pub own_values: Option<Borrowed>,
    pub temporary: Temporary,
    /// It is the version before it with a shutdown delay, and only prepares for the next.
    pub is_delay_step: bool,
    /// A revert may go back to it.
    pub is_stable: bool,
    /// It wants no instance.
    pub is_empty: bool,
    pub rollout: Option<RolloutState>,
    /// The settings that it carries itself.
    pub settings: Settings,
    pub groups: Vec<GroupNeeds>,
    /// What the gate cannot protect here, where nothing could say so before submitting.
    pub cautions: Vec<String>,
    pub disruption: Option<Box<Disruption>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// With the number of the release that it keeps.
    Ours(u64),
    Other,
}

/// Equal for versions that differ at most in what we change for a rollout and the server adds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// Of everything but the counts.
    pub digest: String,
    pub counts: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct RolloutState {
    pub id: String,
    /// `Running` if it would take a look at the instances to say more.
    pub phase: Phase,
    /// The platform has itself gone back to this version.
    pub reverted_to: Option<u64>,
}

/// What decides whether a group's soak fits in its deadlines.
#[derive(Clone, Debug, Default)]
pub struct GroupNeeds {
    pub name: String,
    pub timing: Timing,
    pub services: Vec<ExpectedService>,
}

/// Each group's own values for the settings that we change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Borrowed(pub BTreeMap<String, OwnValues>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnValues {
    pub health_check: String,
    pub auto_revert: bool,
    pub auto_promote: bool,
    pub progress_deadline_ns: u64,
    pub max_parallel: usize,
    pub canary: usize,
}

/// Which instances of a target to look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instances {
    /// Those of the current version's rollout.
    OfRollout,
    /// Those that run, whatever started them.
    Running,
    /// The same with their placements, and those that have ended. The phase only tells whether the version is current.
    OfJob,
    /// The same for a long watch, which asks less often for whatever the platform does not tell by itself.
    Watched,
    /// The latest attempts of a job that is meant to end. One that has finished is healthy, and the phase is
    /// `Succeeded` once no more will come.
    OfBatchJob,
    /// Those that await a verdict outside a rollout. With `lasts`, it does not end when there are none.
    OutsideRollout { lasts: bool },
}

/// One write to a target's current version. Doing it twice must be harmless, since a reply can be lost.
#[derive(Clone, Debug, PartialEq)]
pub enum PlatformCommand {
    Approve(Vec<InstanceId>),
    Pause,
    /// The same, unless we have no right to stop this instance, and so could not go on.
    PauseToPace(InstanceId),
    /// Changes nothing, and fails if we have no right to stop this instance.
    ProveMayStop(InstanceId),
    Resume,
    Promote,
    /// In place.
    Restart(Vec<InstanceId>),
    /// The same as a batch of a restart: these tasks of each, or with none named all that run.
    RestartTasks(BTreeMap<InstanceId, BTreeSet<String>>),
    /// Has the instances that have crashed replaced now, however long the platform would wait.
    ReplaceCrashed,
    /// The platform replaces them.
    Stop(Vec<InstanceId>),
    /// `undecided` are the other instances that have no verdict, and can get none afterwards.
    Fail {
        failure: Failure,
        undecided: Vec<InstanceId>,
    },
    /// Submits the current version again, held, as a delay step with these values.
    Delay(Temporary),
    /// Submits the current version again, held, with these values for a restart or a drain.
    Surge(Temporary),
    /// Submits the current version again, without its marker.
    RemoveMarker,
    /// Gives back any temporary values, and these `update` values.
    HandBack(Option<Borrowed>),
    /// Submits this version again, held. `own` replaces any values that are still borrowed in it, and `counts`
    /// those of its groups.
    Revert {
        to: u64,
        counts: BTreeMap<String, usize>,
        own: Option<Borrowed>,
        temporary: Temporary,
    },
    /// See `Capabilities::waits_for_earlier_instances`. Those of the last good version go only if it is being left.
    RemoveFailed {
        goes_back: bool,
    },
    /// Says on each of these instances why it is held. It changes no verdict.
    Explain(Vec<Explanation>),
    /// See `Capabilities::needs_tidying`. It removes only what no hold needs any more.
    Tidy,
    /// Tags each release, by its number, on a version; and removes our tags of these releases.
    Tag {
        add: Vec<(u64, u64)>,
        remove: Vec<u64>,
    },
}

/// Why an instance is held.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub id: InstanceId,
    pub why: String,
    /// Only because the catalog cannot be seen.
    pub is_blind: bool,
}

impl TargetState {
    pub fn current(&self) -> Option<&Version> {
        self.versions.first()
    }

    pub fn version(&self, number: u64) -> Option<&Version> {
        self.versions.iter().find(|version| version.number == number)
    }

    /// The versions before this one, newest first.
    pub fn before(&self, number: u64) -> impl Iterator<Item = &Version> {
        self.versions.iter().skip_while(move |version| version.number != number).skip(1)
    }

    pub fn name_of(&self, version: &Version) -> RolloutName {
        RolloutName { id: version.rollout_id().into(), version: version.number, ..self.name.clone() }
    }
}

impl Version {
    pub fn release_digest(&self) -> &str {
        self.release.as_ref().unwrap_or(&self.content.digest)
    }

    /// Empty if it has none.
    pub fn rollout_id(&self) -> &str {
        self.rollout.as_ref().map_or("", |rollout| &rollout.id)
    }

    pub fn phase(&self) -> Option<&Phase> {
        Some(&self.rollout.as_ref()?.phase)
    }

    pub fn is_rolling_out(&self) -> bool {
        matches!(self.phase(), Some(Phase::Running | Phase::Paused))
    }
}

impl Borrowed {
    /// With these values too, the platform waits for verdicts.
    pub fn is_held(&self) -> bool {
        self.0.values().all(|own| own.health_check == "manual")
    }

    /// Has the gate carry out what the platform was told not to.
    pub fn restore(&self, snapshot: &mut Snapshot) {
        for group in &mut snapshot.groups {
            if let Some(own) = self.0.get(&group.name) {
                (group.auto_promote, group.auto_revert) = (own.auto_promote, own.auto_revert);
                group.timing = self.timing(&group.name, group.timing);
            }
        }
    }

    pub fn timing(&self, group: &str, held: Timing) -> Timing {
        let own = self.0.get(group).map(|own| Duration::from_nanos(own.progress_deadline_ns));
        Timing { progress_deadline: own.unwrap_or(held.progress_deadline), ..held }
    }
}
