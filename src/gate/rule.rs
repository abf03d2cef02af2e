//! The gate's state, and the calls that drive it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    batch::{Batch, GroupState},
    metrics::Metrics,
    track::{Read, Standing, Track},
    tracks::Tracks,
};
use crate::model::{
    Action, Ending, Failure, Group, Hold, InstanceId, Memory, Moment, Notice, Observation, Phase, Policy,
    Promote, Reason, Timing, Verdict,
};

/// How long a watch may take to show the effect of an action.
pub const WATCH_LAG: Duration = Duration::from_secs(2);

/// Decides, for one rollout, when instances are approved and when the rollout has failed.
pub struct Gate {
    pub(super) policy: Policy,
    pub(super) phase: Phase,
    pub(super) groups: Vec<(Group, GroupState)>,
    pub(super) tracks: Tracks,
    pub(super) holds: BTreeMap<String, Hold>,
    pub(super) promotion: Promotion,
    /// The failure that we asked the platform to record.
    pub(super) failure: Option<Failure>,
    pub(super) sees_platform: bool,
    /// Why the platform, or an instance that matters, cannot be seen.
    pub(super) blind: Option<String>,
    pub(super) blind_for: Duration,
    pub(super) metrics: Option<Box<Metrics>>,
    /// For how long a group has been held because its metrics cannot be seen.
    pub(super) unread_for: Duration,
    /// Some watches have yet to deliver their first result.
    pub(super) is_reading: bool,
    pub(super) stale_entries: Vec<String>,
    /// Observing the same again would change nothing before this time.
    pub(super) observed_until: Moment,
    /// The last read that was to confirm an advance took long.
    pub(super) read_slowly: bool,
    pub(super) now: Moment,
    pub(super) notices: Vec<Notice>,
    pub(super) memory: Memory,
    /// Whether `memory` knows of every release so far.
    pub(super) has_record: bool,
    /// The instances that a person has approved.
    pub(super) vouched: BTreeSet<InstanceId>,
    /// The new instances that existed when a person promoted. They tell which steps have been promoted.
    pub(super) promoted: BTreeSet<InstanceId>,
    /// This gatekeeper may not act for now, as when it cannot prove that it holds the lock.
    pub(super) stands_by: bool,
    pub(super) pause_cause: Option<String>,
    /// Until this moment, a pause that the watch shows is taken for the one that the gate has just ended.
    pub(super) resuming_until: Moment,
    /// Until this moment, a group that lacks an instance is taken to wait for the batch that has just been started.
    pub(super) starting_until: Moment,
    /// While it is set, a pause stands for a failure with this cause.
    pub(super) recorded_failure: Option<String>,
}

/// How far the promotion of canaries has come. The gate pauses the rollout to promote, and resumes it afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promotion {
    /// No promotion is under way, so any pause is someone else's.
    Idle,
    /// The promotion has been requested, so a pause is the gate's own.
    Sent,
    /// The promotion was accepted, and the canaries are soaking again.
    Done,
}

pub struct Step {
    /// What the gate would do. Call `confirm` before acting on it, unless the gate gives up because it cannot see.
    pub intent: Option<Action>,
    /// When to call again if nothing else has come. `Moment::MAX` if time alone changes nothing.
    pub wake: Moment,
    /// Nothing has changed but the gate's clocks.
    pub is_quiet: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Confirmation {
    Act(Action),
    /// There is no longer anything to do.
    Withdrawn,
    /// The fresh read says otherwise, or has stalled, so the watches cannot be trusted.
    Contradicted,
}

impl Gate {
    /// `recalled` is what earlier gatekeepers have recorded, or `None` if nothing can be known of them.
    pub fn new(policy: Policy, recalled: Option<Memory>, now: Moment) -> Self {
        let (has_record, memory) = (recalled.is_some(), recalled.unwrap_or_default());
        Self {
            metrics: Metrics::of(&policy),
            unread_for: Duration::ZERO,
            policy,
            phase: Phase::Running,
            groups: Vec::new(),
            tracks: Tracks::default(),
            holds: BTreeMap::new(),
            promotion: if memory.promoting { Promotion::Sent } else { Promotion::Idle },
            failure: None,
            sees_platform: false,
            blind: None,
            blind_for: Duration::ZERO,
            is_reading: true,
            stale_entries: Vec::new(),
            observed_until: Moment::ZERO,
            read_slowly: false,
            now,
            notices: Vec::new(),
            memory,
            has_record,
            vouched: BTreeSet::new(),
            promoted: BTreeSet::new(),
            stands_by: false,
            pause_cause: None,
            resuming_until: Moment::ZERO,
            starting_until: Moment::ZERO,
            recorded_failure: None,
        }
    }

    /// Takes in what the watches show. Call it on every change, and again by the time it names.
    pub fn step(&mut self, watched: &Observation, now: Moment) -> Step {
        let intent = self.consider(watched, Read::Watched, now, now);
        self.observed_until = self.next_wake();
        Step { intent, wake: self.observed_until, is_quiet: false }
    }

    /// Like `step`, for when nothing has come in since the last step. Instances are judged again only if that is due.
    pub fn pass_time(&mut self, watched: &Observation, now: Moment) -> Step {
        self.advance_clocks(now);
        if now >= self.observed_until || self.stands_by || watched.standby.is_some() {
            return self.step(watched, now);
        }
        let (intent, holds) = self.decide(now);
        let is_quiet = intent.is_none() && holds == self.holds;
        self.holds = holds;
        self.set_clocks();
        self.observed_until = self.next_wake();
        Step { intent, wake: self.observed_until, is_quiet }
    }

    /// Compares the watches with a `fresh` read that began at `asked`, for the sake of `intent`. Only soaks
    /// that were over by then count, since the read says nothing of later ones.
    pub fn confirm(
        &mut self,
        intent: &Action,
        watched: &Observation,
        fresh: &Observation,
        (asked, now): (Moment, Moment),
    ) -> Confirmation {
        self.observed_until = Moment::ZERO;
        if matches!(intent, Action::Release(_) | Action::Start(_) | Action::Promote | Action::Resume)
            && self.stalled(asked, now)
        {
            return Confirmation::Contradicted;
        }
        if !self.consider(watched, Read::Watched, asked, now).is_some_and(|still| still.agrees_with(intent)) {
            return Confirmation::Withdrawn;
        }
        match self.consider(fresh, Read::Fresh, asked, now) {
            Some(action) if action.agrees_with(intent) => {
                self.sending(&action);
                Confirmation::Act(action)
            }
            _ => Confirmation::Contradicted,
        }
    }

    /// Remembers an action before it is sent, because its reply may be lost.
    fn sending(&mut self, action: &Action) {
        self.note_analysis_faults(action);
        match action {
            Action::Release(ids) => {
                self.analysis_passed(ids);
                self.each(ids, |track| track.standing = Standing::Posted);
            }
            Action::Promote => self.promotion = Promotion::Sent,
            Action::Fail(failure) | Action::End(Ending::Failed(failure)) => {
                self.each(&failure.instances, |track| track.failed = true);
                self.failure = Some(failure.clone());
            }
            // A restart counts as used once it is sent, or one that the platform refuses would hold the rollout for
            // good.
            Action::Restart(failure) => {
                self.start_afresh(failure);
                self.forgive_metrics(failure);
                for id in &failure.instances {
                    *self.memory.restarts.entry(id.clone()).or_default() += 1;
                }
            }
            Action::Start(_) => self.starting_until = self.now + WATCH_LAG,
            // These are noted in `applied`. Until a pause is certain, for example, the failure behind it must stand.
            Action::Pause(_) | Action::Waive(_) | Action::Resume | Action::End(_) => {}
        }
        self.memory = self.memory.before(action);
    }

    /// The platform accepted the action.
    pub fn applied(&mut self, action: &Action) {
        self.observed_until = Moment::ZERO;
        match action {
            Action::Release(ids) => {
                // If the watch was quicker than the reply, the release has been counted already.
                let is_unseen = |id: &&InstanceId| self.tracks.get(id).is_some_and(Track::awaits_verdict);
                let unseen: Vec<InstanceId> = ids.iter().filter(is_unseen).cloned().collect();
                self.each(&unseen, |track| track.standing = track.standing_once_released());
                self.count_release(&unseen);
            }
            // A person has paused the rollout since the promotion was sent, and that pause is theirs to end.
            Action::Promote if self.promotion == Promotion::Idle => {}
            Action::Promote => self.promotion = Promotion::Done,
            Action::Resume => {
                (self.promotion, self.memory.promoting) = (Promotion::Idle, false);
                self.resuming_until = self.now + WATCH_LAG;
            }
            Action::Waive(failure) => {
                self.memory.waived.extend(failure.instances.iter().cloned());
                self.start_afresh(failure);
                self.forgive_metrics(failure);
                self.each(&failure.instances, |track| {
                    track.waived =
                        track.instance.is_live() && track.instance.verdict != Some(Verdict::Unhealthy);
                    if track.standing == Standing::Approved {
                        track.standing = Standing::Exempt;
                    }
                });
            }
            Action::Pause(failure) => {
                self.memory.excused.extend(failure.instances.iter().cloned());
                self.start_afresh(failure);
                self.each(&failure.instances, |track| track.failed = true);
                self.paused_by(failure.cause.clone());
            }
            Action::Start(_) | Action::Restart(_) | Action::Fail(_) | Action::End(_) => {}
        }
    }

    /// Winds back the deadlines that this failure has used up.
    fn start_afresh(&mut self, failure: &Failure) {
        self.each(&failure.instances, |track| (track.waited, track.waited_for_metrics) = Default::default());
        for (_, progress) in &mut self.groups {
            (progress.stalled, progress.unplaced) = (Duration::ZERO, Duration::ZERO);
        }
    }

    /// Notes a pause that only a person may end, even if the gate had already paused for a promotion.
    pub fn paused_by(&mut self, cause: String) {
        (self.promotion, self.memory.promoting) = (Promotion::Idle, false);
        self.pause_cause = Some(cause);
    }

    /// Sets or clears the cause of a recorded failure, for a platform on which a failure only shows as a pause.
    pub fn failed_on_record(&mut self, cause: Option<String>) {
        self.recorded_failure = cause;
    }

    /// Takes over a failure that an earlier gatekeeper has found, and may not have lived to tell the platform.
    pub fn failed_earlier(&mut self, failure: Failure) {
        self.failure = Some(failure);
    }

    /// See `Policy::unfit`.
    pub fn set_unfit(&mut self, why: Option<String>) {
        self.policy.unfit = why;
    }

    /// Notes that a person has approved these instances. The gate no longer judges them, even if it had approved them.
    pub fn vouched_for(&mut self, ids: &[InstanceId]) {
        self.vouched.extend(ids.iter().cloned());
        self.excuse_from_analysis(ids);
        self.memory.released.retain(|id| !ids.contains(id));
        self.each(ids, |track| match track.standing {
            Standing::Approved => track.standing = Standing::Exempt,
            Standing::Posted => track.standing = Standing::Pending,
            Standing::Pending | Standing::Exempt => {}
        });
    }

    /// Forgets each approval by a person that is no longer on record, as happens when the platform refuses it.
    pub fn keep_vouched(&mut self, is_on_record: impl Fn(&InstanceId) -> bool) {
        self.vouched.retain(is_on_record);
    }

    /// Notes that another gatekeeper has paused the rollout to promote its canaries.
    pub fn promotion_has_begun(&mut self) {
        self.promotion = Promotion::Sent;
    }

    /// Promotes the canaries once they are approved, whatever the policy said. `seen` are the new instances at the time.
    pub fn allow_promotion(&mut self, seen: &[InstanceId]) {
        self.promoted.extend(seen.iter().cloned());
        self.policy.promote = Some(Promote::Auto);
    }

    /// The batches that only await their hook, by group.
    pub fn awaiting_hook(&self) -> impl Iterator<Item = (&String, &Vec<InstanceId>)> {
        self.holds.iter().filter_map(|(group, hold)| match hold {
            Hold::BeforeRelease { batch, .. } => Some((group, batch)),
            _ => None,
        })
    }

    /// Takes in the result of a hook that began at `asked`. It does not count for an instance that has relapsed since.
    pub fn hook_ended(&mut self, batch: &[InstanceId], asked: Moment, answer: &Result<(), String>) {
        self.each(batch, |track| {
            if track.is_ready(asked) {
                track.hook_result = Some(answer.clone());
                track.error = answer.clone().err().map(Reason::Vetoed).or(track.error.take());
            }
        });
    }

    /// When the last of these instances became ready.
    pub fn ready_at(&self, ids: &[InstanceId]) -> Option<Moment> {
        ids.iter().filter_map(|id| self.tracks.get(id)?.ready_at()).max()
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Whether any instance was let through without passing the rule.
    pub fn was_overridden(&self) -> bool {
        self.tracks.values().any(|track| track.standing == Standing::Exempt && track.instance.is_live())
    }

    fn consider(&mut self, seen: &Observation, read: Read, as_of: Moment, now: Moment) -> Option<Action> {
        self.advance_clocks(now);
        self.sees_platform = seen.snapshot().is_some();
        self.stands_by = seen.standby.is_some();
        self.is_reading = !seen.is_whole(&self.policy);
        if let Some(snapshot) = seen.snapshot() {
            self.observe(snapshot, seen, read);
            self.blind =
                self.tracks.values().filter(|track| track.standing != Standing::Exempt).find_map(|track| {
                    let Some(Reason::Unseen(cause)) = &track.reason else { return None };
                    cause.clone()
                });
            let mut due = self.groups.iter().flat_map(|(_, state)| &state.due);
            self.blind = self.blind.take().or_else(|| due.find_map(|due| due.now.clone().err()?));
        } else {
            self.blind = seen.platform.as_ref().and_then(|sight| Some(sight.as_ref().err()?.0.clone()));
            self.tracks.values_mut().for_each(|track| track.lose_sight(self.blind.clone(), now));
        }
        self.blind = self.blind.take().or_else(|| Some(seen.standby.clone()?.0));
        let (action, holds) = self.decide(as_of);
        self.holds = holds;
        self.set_clocks();
        action
    }

    fn each(&mut self, ids: &[InstanceId], change: impl Fn(&mut Track)) {
        ids.iter().for_each(|id| self.tracks.get_mut(id).into_iter().for_each(&change));
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        self.groups.iter().map(|(group, progress)| Batch::new(group, progress, self.tracks.values()))
    }

    pub(super) fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().map(|(group, _)| group).find(|group| group.name == name)
    }

    /// A group's soak and deadlines. If the platform has not shown the group yet, its instances can neither pass nor
    /// fail.
    pub(super) fn timing(&self, group: &str) -> Timing {
        let never = Timing {
            min_healthy: Duration::MAX,
            healthy_deadline: Duration::MAX,
            progress_deadline: Duration::ZERO,
        };
        self.group(group).map_or(never, |group| group.timing)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.phase == Phase::Paused && self.promotion == Promotion::Idle
    }
}
