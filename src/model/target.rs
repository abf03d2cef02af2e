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
    /// Set if the target does not run, and so has nothing to wait for. It says why.
    pub not_running: Option<Error>,
    /// A person has stopped it.
    pub is_stopped: bool,
    pub outside_rollout: Option<OutsideRollout>,
}

/// The instances that no rollout started, as after scaling, on a platform that holds those too.
#[derive(Clone, Debug)]
pub struct OutsideRollout {
    /// The key of their lock, which is separate from the lock of the target's rollouts.
    pub key: Key,
    /// Some of these instances await a verdict now.
    pub is_waiting: bool,
}

/// What a platform can and cannot do for a target. Each `no_` field is set if the platform cannot do that thing, and
/// holds the reason to give to the user.
#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// Why no rollout of it can be held.
    pub no_hold: Option<Error>,
    pub no_restart: Option<Error>,
    pub no_min_available: Option<Error>,
    pub no_pause: Option<Error>,
    pub no_advance_by_instance: Option<Error>,
    pub no_revert: Option<String>,
    /// Why sluicegate cannot choose the sizes and the order of a rollout's batches.
    pub no_chosen_batches: Option<String>,
    /// Why `wait --version` cannot work for this target.
    pub no_versions: Option<Error>,
    /// Why the target cannot have extra instances, though it takes temporary values.
    pub no_surge: Option<String>,
    /// A version can be planned and submitted with `Temporary` values.
    pub takes_temporary_values: bool,
    /// The platform keeps any version that has a tag. See `PlatformCommand::Tag`.
    pub takes_tags: bool,
    /// Why a rollback may find no earlier release.
    pub keeps_few_releases: Option<String>,
    /// The platform forgets how the rollouts of earlier versions ended, so only sluicegate's history tells.
    pub forgets_outcomes: bool,
    /// The platform cannot fail a rollout, so it is paused instead, and only sluicegate's records show the failure.
    pub fails_by_pausing: bool,
    /// An instance gets no requests until it is approved, so its metrics can hold only the next batch's release.
    pub withholds_requests: bool,
    /// The platform must be told of a failure that came after the last release.
    pub keeps_late_failures: bool,
    /// The platform does not keep the values that sluicegate replaced, so only the record says what to hand back.
    pub forgets_own_values: bool,
    /// A rollout waits for good on instances of an earlier version that do not serve, unless they are removed.
    pub waits_for_earlier_instances: bool,
    /// A version that has failed is tried again by a restart, since `run` does not submit it.
    pub retries_by_restart: bool,
    /// Holding a rollout needs objects beside the target, which a killed process or someone else's write can leave
    /// behind.
    pub needs_tidying: bool,
    /// Tells the user what a failure that is not reverted leaves behind, besides the values that sluicegate replaced.
    pub left_by_failure: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Version {
    pub number: u64,
    pub content: Content,
    /// Each group's own count, on a platform whose reverts can keep one.
    pub counts: BTreeMap<String, usize>,
    /// On a platform where a restart changes the content: a digest that a restart does not change.
    pub release: Option<String>,
    /// On a platform that has no numbers for earlier versions: some of this version's instances. `number` is then the
    /// time in seconds at which the first of them was created.
    pub instances: Vec<InstanceId>,
    /// The images of the version's containers, which help people to recognise it.
    pub images: Vec<String>,
    pub tag: Option<Tag>,
    /// Given if it was asked for. See `Submission::fingerprint`.
    pub fingerprint: Option<String>,
    /// The version is *held*: the platform waits for sluicegate's verdicts.
    pub is_held: bool,
    /// Why its rollout cannot be gated.
    pub not_gateable: Option<Error>,
    /// The rollout is under way and not held, but sluicegate could pause it and start its batches itself.
    pub can_be_paced: bool,
    /// sluicegate has replaced the job's `update` values to hold the rollout, so a hand-back must follow its success.
    pub is_borrowed: bool,
    /// The job's own `update` values. `None` if this version has sluicegate's values in their place.
    pub own_values: Option<Borrowed>,
    pub temporary: Temporary,
    /// The version is the previous one with a shutdown delay added, and only prepares for the next.
    pub is_delay_step: bool,
    /// A revert may go back to it.
    pub is_stable: bool,
    /// The version asks for no instances.
    pub is_empty: bool,
    pub rollout: Option<RolloutState>,
    /// The settings that it carries itself.
    pub settings: Settings,
    pub groups: Vec<GroupNeeds>,
    /// Warnings about what the gate cannot protect, for cases in which no warning was possible before the submission.
    pub cautions: Vec<String>,
    pub disruption: Option<Box<Disruption>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// A tag that sluicegate made, with the number of the release that it keeps.
    Ours(u64),
    Other,
}

/// What identifies a job's content. It is equal for versions that differ only in what sluicegate changes for a rollout,
/// and in what the server adds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// A digest of everything but the counts.
    pub digest: String,
    pub counts: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct RolloutState {
    pub id: String,
    /// The phase as far as it is known without reading the instances. It is `Running` if only they could say more.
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

/// Each group's own `update` values, which sluicegate replaces for a rollout and restores in the hand-back.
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
    /// Those that run, with their placements, and those that have ended. The phase only tells whether the version is
    /// current.
    OfJob,
    /// Like `OfJob`, for a long watch. It polls less often for whatever the platform does not announce by itself.
    Watched,
    /// The latest attempts of a job that is meant to end. One that has finished is healthy, and the phase is
    /// `Succeeded` once no more will come.
    OfBatchJob,
    /// Those that await a verdict outside a rollout. With `lasts`, the observation goes on even when there are none.
    OutsideRollout { lasts: bool },
}

/// One write to a target's current version. Doing it twice must be harmless, since a reply can be lost.
#[derive(Clone, Debug, PartialEq)]
pub enum PlatformCommand {
    Approve(Vec<InstanceId>),
    Pause,
    /// Pauses the rollout, unless the token may not stop this instance, since pacing could then not go on.
    PauseToPace(InstanceId),
    /// Changes nothing, and fails if the token may not stop this instance.
    ProveMayStop(InstanceId),
    Resume,
    Promote,
    /// Restarts these instances in place.
    Restart(Vec<InstanceId>),
    /// Restarts these tasks of each instance in place, as one batch of a restart. An empty set means all that run.
    RestartTasks(BTreeMap<InstanceId, BTreeSet<String>>),
    /// Has the instances that have crashed replaced now, however long the platform would wait.
    ReplaceCrashed,
    /// Stops these instances, which the platform then replaces.
    Stop(Vec<InstanceId>),
    /// Fails the rollout. `undecided` are the other instances that have no verdict, and can get none afterwards.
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
    /// Removes any temporary values, and restores these `update` values.
    HandBack(Option<Borrowed>),
    /// Submits version `to` again, held. `own` gives the job's own `update` values if that version still has
    /// sluicegate's, and `counts` replaces the counts of its groups.
    Revert {
        to: u64,
        counts: BTreeMap<String, usize>,
        own: Option<Borrowed>,
        temporary: Temporary,
    },
    /// Removes earlier instances that block the rollout: see `Capabilities::waits_for_earlier_instances`. Instances of
    /// the last good version are removed only if the rollout moves away from that version.
    RemoveFailed {
        goes_back: bool,
    },
    /// Says on each of these instances why it is held. It changes no verdict.
    Explain(Vec<Explanation>),
    /// Removes the objects that no hold needs any more. See `Capabilities::needs_tidying`.
    Tidy,
    /// `add` tags releases on versions, each given by its number. `remove` removes sluicegate's tags of these releases.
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
    /// The instance is held only because the catalog cannot be seen.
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

    /// The ID of the version's rollout, or an empty string if it has none.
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
    /// Whether the job's own values also make the platform wait for verdicts.
    pub fn is_held(&self) -> bool {
        self.0.values().all(|own| own.health_check == "manual")
    }

    /// Puts the job's own values back into a snapshot, so that the gate does the promotion, the revert and the progress
    /// deadline that the platform was told to leave out.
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
