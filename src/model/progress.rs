//! The progress of one rollout, for whoever asks later or from elsewhere. Its texts are clean of secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Deadline, Hold, InstanceId, InstanceState, InstanceView, Key, MetricView, Occasion, Outcome, Override,
    Policy, Purpose, Reason, RolloutName, Round, Secrets, Summary, Verb, Version, View, Watch, WayBack,
    prose,
};

/// The most periods in an instance's timeline. An instance that keeps flapping loses the middle of its timeline.
const LONGEST_TIMELINE: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub target: String,
    pub key: Key,
    /// The arguments that select the target in a command.
    pub arguments: Vec<String>,
    pub rollout: String,
    pub version: u64,
    /// Set for a restart, a drain or a rebalance, and `None` for the rollout of a new version.
    pub purpose: Option<Purpose>,
    /// For a revert: the version that failed.
    pub reverts: Option<u64>,
    /// For a rollback: the release that it goes back to.
    pub rolls_back_to: Option<u64>,
    /// The version that a success left the job at, which is a later one if it was handed back.
    pub released_version: Option<u64>,
    #[serde(flatten)]
    pub occasion: Occasion,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub outcome: Option<Outcome>,
    /// How the rollout ended, or what holds the whole of it.
    pub reason: Option<String>,
    /// What holds the rollout, in one word. `held_since` says since when it has been held, for whatever reason.
    pub hold: Option<String>,
    pub held_since: Option<Timestamp>,
    pub deadline: Option<Deadline>,
    /// See `View::stuck` and `View::stale_entries`.
    pub stuck: Option<Vec<InstanceId>>,
    pub stale_entries: Vec<String>,
    pub way_back: Option<WayBack>,
    /// The rollout picks a hook by name, so a command that gates it needs `--config` for the hook's definition.
    pub has_named_hook: bool,
    /// The rollout was given a hook as a command or a URL, which is not stored. A command that gates it must give it again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_given_hook: bool,
    pub paused: bool,
    pub gatekeeper: Option<String>,
    /// A supervisor gated the rollout to its end, and so has already reported that end.
    pub ended_by_supervisor: bool,
    /// The rollout has succeeded as the first of two passes, so its change has not ended yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub first_pass: bool,
    pub groups: Vec<GroupProgress>,
    pub instances: Vec<InstanceProgress>,
    /// How its analysis stands, or last stood.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<MetricView>,
    pub overrides: Vec<Override>,
    /// What any of its gatekeepers was told to leave out of the gate, by `--ignore-check` and the like.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ignored: BTreeSet<Ignored>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Box<Watch>>,
    /// The latest restart that templates have asked for, which may be this rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<Box<Round>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupProgress {
    pub group: String,
    pub batch: usize,
    pub batches: usize,
    /// The steps of `--steps`. `step` is the number of the one that is under way, counted from 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    pub serving: usize,
    pub serving_unknown: bool,
    pub desired: usize,
    pub extra: usize,
    pub held: Option<String>,
    /// The command that ends the hold, if it waits for a person.
    pub remedy: Option<String>,
    pub expires: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceProgress {
    pub id: InstanceId,
    pub group: String,
    pub number: u32,
    pub node: String,
    pub state: InstanceState,
    pub canary: bool,
    #[serde(default)]
    pub extra: bool,
    /// The instance may not start until the one before it has stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued: bool,
    /// When the instance stopped being queued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued_until: Option<Timestamp>,
    pub by_hand: bool,
    pub reason: Option<String>,
    pub error: Option<String>,
    pub hint: Option<String>,
    pub soak_seconds: f64,
    pub good_since: Option<Timestamp>,
    pub timeline: Vec<Period>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub state: InstanceState,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ignored {
    /// `check`, `service` or `task`.
    pub kind: String,
    /// As the setting has them, with commas between them.
    pub names: String,
}

impl Progress {
    pub fn new(name: &RolloutName) -> Self {
        let RolloutName { target, key, id, version, arguments, purpose, occasion } = name.clone();
        Self {
            target,
            key,
            arguments,
            rollout: id,
            version,
            purpose: purpose.as_deref().cloned(),
            occasion: Occasion::clone(&occasion),
            ..Self::default()
        }
    }

    pub fn name(&self) -> RolloutName {
        RolloutName {
            target: self.target.clone(),
            key: self.key.clone(),
            id: self.rollout.clone(),
            version: self.version,
            arguments: self.arguments.clone(),
            purpose: self.purpose.clone().map(Arc::new),
            occasion: self.occasion.clone().into(),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.rollout.is_empty() && self.outcome.is_none()
    }

    pub fn is_open_for(&self, version: &Version) -> bool {
        self.is_open() && self.rollout == version.rollout_id()
    }

    pub fn instance(&self, id: &InstanceId) -> Option<&InstanceProgress> {
        self.instances.iter().find(|instance| instance.id == *id)
    }

    /// How the rollout ended, or else what holds it: first as a whole, then in a group, then in one instance.
    pub fn why(&self) -> Option<String> {
        let held = || self.groups.iter().find_map(|group| group.held.clone());
        self.reason.clone().or_else(held).or_else(|| self.instance_in_trouble())
    }

    /// Names the first instance that has a problem, and says what the problem is.
    pub fn instance_in_trouble(&self) -> Option<String> {
        let mut waiting = self
            .instances
            .iter()
            .filter(|i| !i.by_hand && !matches!(i.state, InstanceState::Waived | InstanceState::Gone));
        waiting.find_map(|instance| Some(format!("{}: {}", instance.id, instance.reason.as_ref()?)))
    }

    /// The platform's own deadline, which is the only one that runs while nobody gates the rollout.
    pub fn platform_deadline(&self) -> Option<Deadline> {
        Deadline::next(None, self.groups.iter().flat_map(|group| &group.expires), self.started_at)
    }

    /// Updates the progress from a view. If only time has passed, nothing changes.
    pub fn absorb(&mut self, view: &View, now: Timestamp, secrets: &Secrets) {
        let words = |text: &dyn ToString| prose(&text.to_string(), secrets);
        let groups = view.groups.iter().map(|group| GroupProgress {
            group: group.name.clone(),
            batch: group.batch,
            batches: group.batches,
            steps: group.steps.iter().flat_map(|(steps, _)| steps.all()).map(ToString::to_string).collect(),
            step: group.steps.as_ref().map(|(_, index)| index + 1),
            serving: group.serving,
            serving_unknown: group.serving_unknown,
            desired: group.desired,
            extra: group.extra,
            held: group.hold.as_ref().map(|hold| words(hold)),
            remedy: group.hold.as_ref().and_then(Hold::remedy).map(String::from),
            expires: group.expires.clone(),
        });
        self.groups = groups.collect();
        if !view.metrics.is_empty() {
            let clean =
                |metric: &MetricView| MetricView { message: words(&metric.message), ..metric.clone() };
            self.metrics = view.metrics.iter().map(clean).collect();
        }
        self.hold = view.hold().map(String::from);
        self.held_since = self.held_since.or(Some(now)).filter(|_| self.hold.is_some());
        let (old, new) = (self.deadline.take(), view.deadline(now));
        self.deadline = new.map(|new| old.filter(|old| old.is_like(&new)).unwrap_or(new));
        self.stuck.clone_from(&view.stuck);
        self.stale_entries = view.stale_entries.iter().map(|entry| words(entry)).collect();
        self.paused = view.groups.iter().any(|group| matches!(group.hold, Some(Hold::Paused(_))));
        self.reason = view.blind.as_ref().map(|why| words(&format!("cannot see: {why}")));
        let old: BTreeMap<&InstanceId, &InstanceProgress> =
            self.instances.iter().map(|it| (&it.id, it)).collect();
        let instances = view
            .instances
            .iter()
            .map(|new| InstanceProgress::new(new, old.get(&new.id).copied(), now, secrets));
        self.instances = instances.collect();
    }

    /// Takes in the recorded overrides, and adds one for each approval by hand that none of them explains.
    pub fn list_overrides(&mut self, recorded: &[Override], now: Timestamp) {
        let explains = |list: &[Override], id: &InstanceId| list.iter().any(|done| done.approves(id));
        let is_recorded =
            |done: &Override| recorded.iter().any(|it| (it.verb, it.at) == (done.verb, done.at));
        self.overrides.retain(|done| match done.number {
            0 if is_recorded(done) => false,
            0 => !done.instances.iter().any(|id| explains(recorded, id)),
            _ => recorded.is_empty(),
        });
        self.overrides.extend(recorded.iter().cloned());
        let by_hand =
            self.instances.iter().filter(|instance| instance.by_hand).map(|instance| instance.id.clone());
        let instances: Vec<InstanceId> = by_hand.filter(|id| !explains(&self.overrides, id)).collect();
        if !instances.is_empty() {
            self.overrides.push(Override { instances, ..Override::new(Verb::Approve, None, now) });
        }
        self.overrides.sort_by_key(|done| done.at);
    }

    /// Adds what this policy ignores. What an earlier gatekeeper ignored stays, since batches may have passed by it.
    pub fn list_ignored(&mut self, policy: &Policy, secrets: &Secrets) {
        let all = [
            ("check", &policy.ignored_checks),
            ("service", &policy.ignored_services),
            ("task", &policy.ignored_tasks),
        ];
        for (kind, names) in all.into_iter().filter(|(_, names)| names.pieces().next().is_some()) {
            self.ignored.insert(Ignored { kind: kind.into(), names: prose(&names.0, secrets) });
        }
    }

    pub fn end(&mut self, outcome: Outcome, reason: String, now: Timestamp) {
        (self.outcome, self.reason, self.ended_at) = (Some(outcome), Some(reason), Some(now));
        (self.paused, self.gatekeeper, self.hold, self.held_since) = (false, None, None, None);
        (self.deadline, self.stuck, self.stale_entries) = Default::default();
        let failure = self.reason.clone().filter(|_| self.has_failed());
        if let Some(round) = &mut self.round
            && self.purpose.as_ref().is_some_and(Purpose::is_wanted)
        {
            (round.ended_at, round.failure) = (Some(now), failure);
        }
        self.groups
            .iter_mut()
            .for_each(|group| (group.held, group.remedy, group.expires) = (None, None, None));
    }

    /// Infers how the rollout ended, for when the platform has forgotten it.
    pub fn apparent_end(&self) -> Summary {
        let through = self
            .instances
            .iter()
            .filter(|i| matches!(i.state, InstanceState::Approved | InstanceState::Waived))
            .count();
        let (outcome, reason) =
            match self.overrides.iter().find(|done| matches!(done.verb, Verb::Abort | Verb::Reject)) {
                Some(stop) => (Outcome::Failed, stop.to_string()),
                None if through > 0
                    && through >= self.groups.iter().map(|group| group.desired + group.extra).sum() =>
                {
                    (Outcome::Succeeded, "every instance was approved".into())
                }
                None => {
                    (Outcome::Superseded, "it was replaced or removed before a gatekeeper saw it end".into())
                }
            };
        Summary::new(outcome, reason)
    }
}

impl InstanceProgress {
    fn new(view: &InstanceView, old: Option<&Self>, now: Timestamp, secrets: &Secrets) -> Self {
        let words = |reason: &Reason| prose(&reason.to_string(), secrets);
        let mut timeline = old.map(|old| old.timeline.clone()).unwrap_or_default();
        // A failure to see an instance is no change in its state, so the timeline gets no new period.
        let is_unseen = matches!(view.reason, Some(Reason::Unseen(_))) && !view.is_approved;
        if timeline.last().is_none_or(|last| last.state != view.state && !is_unseen) {
            let state =
                if view.state == InstanceState::Unknown { InstanceState::Starting } else { view.state };
            timeline.push(Period { state, since: now });
        }
        if timeline.len() > LONGEST_TIMELINE {
            timeline.remove(LONGEST_TIMELINE / 2);
        }
        let since = now.checked_sub(view.soaked).unwrap_or(now);
        let is_same_soak =
            |old: &Timestamp| since.duration_since(*old).unsigned_abs() < Duration::from_millis(250);
        Self {
            id: view.id.clone(),
            group: view.group.clone(),
            number: view.number,
            node: view.node.clone(),
            state: view.state,
            canary: view.canary,
            extra: view.is_extra,
            queued: view.is_queued,
            queued_until: old
                .and_then(|old| if old.queued && !view.is_queued { Some(now) } else { old.queued_until }),
            by_hand: view.by_hand,
            reason: view.reason.as_ref().map(words),
            error: view.error.as_ref().map(words).or_else(|| old?.error.clone()),
            hint: view.hint.as_ref().map(|hint| prose(hint, secrets)),
            soak_seconds: view.soak.as_secs_f64(),
            good_since: view
                .reason
                .is_none()
                .then(|| old.and_then(|old| old.good_since).filter(is_same_soak).unwrap_or(since)),
            timeline,
        }
    }

    pub fn soaked(&self, now: Timestamp) -> Duration {
        self.good_since.and_then(|since| now.duration_since(since).try_into().ok()).unwrap_or_default()
    }
}
