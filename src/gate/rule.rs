//! The gate's state, and how observations and time change it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Action, Ending, Failure, Group, Hold, InstanceId, Moment, Notice, Observation, Phase, Policy, Reason,
    Run, Snapshot, Timing,
    batch::{Batch, Progress},
    is_serving,
    judge::judge,
    track::{Read, Standing, Track},
};

/// The gate asks to be woken at least this often, to prove that its process is running.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// A longer silence means that the process was frozen, and saw nothing.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);

pub struct Gate {
    pub(super) policy: Policy,
    pub(super) phase: Phase,
    pub(super) groups: Vec<(Group, Progress)>,
    pub(super) tracks: BTreeMap<InstanceId, Track>,
    pub(super) holds: BTreeMap<String, Hold>,
    pub(super) promotion: Promotion,
    /// The failure that we asked the platform to record.
    pub(super) failure: Option<Failure>,
    pub(super) sees_platform: bool,
    /// Why the platform, or an instance that matters, cannot be seen.
    pub(super) blind: Option<String>,
    pub(super) blind_for: Duration,
    pub(super) is_reading: bool,
    pub(super) now: Moment,
    notices: Vec<Notice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promotion {
    /// Any pause is someone else's.
    Idle,
    /// Asked for, so a pause is ours.
    Sent,
    /// The canaries are soaking again.
    Done,
}

pub struct Step {
    /// What the gate would do. Except for giving up blind, it takes a `confirm` first.
    pub intent: Option<Action>,
    pub wake: Moment,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Confirmation {
    Act(Action),
    /// There is no longer anything to do.
    Withdrawn,
    /// The fresh read says otherwise, so the watches cannot be trusted.
    Contradicted,
}

impl Gate {
    pub fn new(policy: Policy, now: Moment) -> Self {
        Self {
            policy,
            phase: Phase::Running,
            groups: Vec::new(),
            tracks: BTreeMap::new(),
            holds: BTreeMap::new(),
            promotion: Promotion::Idle,
            failure: None,
            sees_platform: false,
            blind: None,
            blind_for: Duration::ZERO,
            is_reading: true,
            now,
            notices: Vec::new(),
        }
    }

    /// Takes in what the watches show. Call it on every change, and again by the time it names.
    pub fn step(&mut self, watched: &Observation, now: Moment) -> Step {
        let intent = self.consider(watched, Read::Watched, now, now);
        let soaks = self.tracks.values().filter_map(Track::ready_at);
        let ends = soaks.flat_map(|ready| [ready, ready.saturating_add(self.policy.bake)]);
        Step { intent, wake: ends.filter(|end| *end > now).fold(now + HEARTBEAT, Duration::min) }
    }

    /// Compares the watches with a `fresh` read that began at `asked`. Only soaks that were over by then
    /// count, since the read says nothing of later ones.
    pub fn confirm(
        &mut self,
        watched: &Observation,
        fresh: &Observation,
        asked: Moment,
        now: Moment,
    ) -> Confirmation {
        let Some(intent) = self.consider(watched, Read::Watched, asked, now) else {
            return Confirmation::Withdrawn;
        };
        match self.consider(fresh, Read::Fresh, asked, now) {
            Some(action) if action.agrees_with(&intent) => {
                self.sending(&action);
                Confirmation::Act(action)
            }
            _ => Confirmation::Contradicted,
        }
    }

    /// Remembers an action before it is sent, because its reply may be lost.
    fn sending(&mut self, action: &Action) {
        match action {
            Action::Release(ids) => self.each(ids, |track| track.standing = Standing::Posted),
            Action::Promote => self.promotion = Promotion::Sent,
            Action::Fail(failure) | Action::End(Ending::Failed(failure)) => {
                self.each(&failure.instances, |track| track.failed = true);
                self.failure = Some(failure.clone());
            }
            Action::Resume | Action::End(_) => {}
        }
    }

    /// The platform accepted the action.
    pub fn applied(&mut self, action: &Action) {
        match action {
            Action::Release(ids) => {
                self.each(ids, |track| track.standing = Standing::Approved);
                self.count_release(ids);
            }
            Action::Promote => self.promotion = Promotion::Done,
            Action::Resume => self.promotion = Promotion::Idle,
            Action::Fail(_) | Action::End(_) => {}
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Whether any instance was let through without passing the rule.
    pub fn was_overridden(&self) -> bool {
        self.tracks.values().any(|track| track.standing == Standing::Exempt)
    }

    fn consider(&mut self, seen: &Observation, read: Read, as_of: Moment, now: Moment) -> Option<Action> {
        self.advance_clocks(now);
        self.sees_platform = seen.snapshot().is_some();
        self.is_reading = seen
            .snapshot()
            .is_none_or(|snapshot| snapshot.queries().any(|query| !seen.catalog.contains_key(query)));
        if let Some(snapshot) = seen.snapshot() {
            self.observe(snapshot, seen, read);
            self.blind =
                self.tracks.values().filter(|track| track.standing != Standing::Exempt).find_map(|track| {
                    let Some(Reason::Unseen(cause)) = &track.reason else { return None };
                    cause.clone()
                });
        } else {
            self.blind = seen.platform.as_ref().and_then(|sight| Some(sight.as_ref().err()?.0.clone()));
            self.tracks.values_mut().for_each(|track| track.lose_sight(self.blind.clone(), now));
        }
        let (action, holds) = self.decide(as_of);
        self.holds = holds;
        self.set_clocks();
        action
    }

    fn advance_clocks(&mut self, now: Moment) {
        let (before, passed) = (self.now, now.saturating_sub(self.now));
        self.now = now;
        if passed > LONGEST_SILENCE {
            self.tracks.values_mut().for_each(|track| track.lose_sight(None, before));
            return;
        }
        let counted = |running: bool| if running { passed } else { Duration::ZERO };
        self.blind_for = if self.blind.is_some() { self.blind_for + passed } else { Duration::ZERO };
        self.tracks.values_mut().for_each(|track| track.waited += counted(track.ticking));
        for (_, progress) in &mut self.groups {
            progress.stalled += counted(progress.stalling);
            progress.unplaced += counted(progress.placing);
        }
    }

    /// Chooses the deadlines that run until the next step.
    fn set_clocks(&mut self) {
        let running = self.sees_platform && !self.is_paused();
        let waits_for_person = self.waits_for_promoter();
        let vacant: Vec<InstanceId> = self.vacancies().map(|track| track.instance.id.clone()).collect();
        for (id, track) in &mut self.tracks {
            let unfinished = track.instance.is_live() && !track.is_unseen() && !track.is_ready(self.now);
            let answerable =
                track.awaits_verdict() || track.standing == Standing::Approved && !waits_for_person;
            track.ticking = running && answerable && (unfinished || vacant.contains(id));
        }
        let done: Vec<bool> = self.batches().map(|batch| batch.is_done_after(0)).collect();
        let all_done = done.iter().all(|done| *done);
        for ((group, progress), done) in self.groups.iter_mut().zip(done) {
            // Every other hold has a deadline of its own, or waits for a person.
            let counts = matches!(
                self.holds.get(&group.name),
                None | Some(Hold::MinAvailable { .. } | Hold::Unplaced(_))
            );
            progress.stalling = running && self.blind.is_none() && counts && (!done || all_done);
            progress.placing = running && group.unplaced.is_some();
            if group.unplaced.is_none() {
                progress.unplaced = Duration::ZERO;
            }
        }
    }

    fn observe(&mut self, snapshot: &Snapshot, seen: &Observation, read: Read) {
        let is_first = self.groups.is_empty();
        self.phase = snapshot.phase.clone();
        self.observe_groups(snapshot, seen);
        let (mut newcomers, mut approved) = (Vec::new(), Vec::new());
        for instance in &snapshot.instances {
            let soak = self.policy.soak(self.timing(&instance.group), &instance.services);
            let track = self.tracks.entry(instance.id.clone()).or_insert_with(|| {
                newcomers.push(instance.id.clone());
                Track::new(instance)
            });
            let awaited = track.awaits_verdict();
            track.soak = soak;
            track.observe(instance, judge(instance, seen, &self.policy), read, self.now);
            if awaited && !track.awaits_verdict() {
                approved.push(instance.id.clone());
                if track.standing == Standing::Exempt && !self.policy.watch_only {
                    self.notices.push(Notice::ApprovedElsewhere(instance.id.clone()));
                }
            }
        }
        let present: BTreeSet<&InstanceId> = snapshot.instances.iter().map(|instance| &instance.id).collect();
        for (_, track) in
            self.tracks.iter_mut().filter(|(id, t)| t.instance.is_live() && !present.contains(id))
        {
            let (mut instance, words) = (track.instance.clone(), "it is no longer part of this rollout");
            instance.run = Run::Stopped(words.into());
            track.observe(&instance, Err(Reason::NotRunning(words.into())), read, self.now);
        }
        self.count_release(&approved);
        self.notice_slips(&newcomers);
        if is_first {
            self.estimate_releases();
        }
    }

    fn observe_groups(&mut self, snapshot: &Snapshot, seen: &Observation) {
        let mut known = std::mem::take(&mut self.groups);
        for group in &snapshot.groups {
            let position = known.iter().position(|(known, _)| known.name == group.name);
            let mut progress = position.map(|position| known.swap_remove(position).1).unwrap_or_default();
            let serving = |instances: &[super::Instance]| {
                instances
                    .iter()
                    .filter(|i| i.group == group.name && is_serving(i, seen, &self.policy))
                    .count()
            };
            progress.old_serving = serving(&snapshot.old);
            progress.serving = progress.old_serving + serving(&snapshot.instances);
            self.groups.push((group.clone(), progress));
        }
    }

    /// More old instances were displaced than a batch may displace.
    fn notice_slips(&mut self, newcomers: &[InstanceId]) {
        let mut slips = Vec::new();
        for batch in self.batches() {
            let displacing = || batch.pending.iter().map(|track| &track.instance).filter(|i| i.displaces_old);
            let slipped: Vec<InstanceId> = displacing()
                .map(|instance| instance.id.clone())
                .filter(|id| newcomers.contains(id))
                .collect();
            if displacing().count() > batch.group.batch_size && !slipped.is_empty() {
                slips.push(Notice::Slip(slipped));
            }
        }
        self.notices.extend(slips);
    }

    /// Whoever gated before us left only approvals to count.
    fn estimate_releases(&mut self) {
        let approved: Vec<usize> = self.batches().map(|batch| batch.approved).collect();
        for ((group, progress), approved) in self.groups.iter_mut().zip(approved) {
            let canaries = approved.min(group.canaries);
            progress.releases =
                usize::from(canaries > 0) + (approved - canaries).div_ceil(group.batch_size.max(1));
        }
    }

    fn count_release(&mut self, ids: &[InstanceId]) {
        for (group, progress) in &mut self.groups {
            if ids.iter().filter_map(|id| self.tracks.get(id)).any(|track| track.instance.group == group.name)
            {
                progress.releases += 1;
                progress.stalled = Duration::ZERO;
            }
        }
    }

    fn each(&mut self, ids: &[InstanceId], change: impl Fn(&mut Track)) {
        self.tracks.iter_mut().filter(|(id, _)| ids.contains(id)).for_each(|(_, track)| change(track));
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        self.groups.iter().map(|(group, progress)| Batch::new(group, progress, self.tracks.values()))
    }

    pub(super) fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().map(|(group, _)| group).find(|group| group.name == name)
    }

    /// An instance of a group that the platform has not shown yet can neither pass nor fail.
    pub(super) fn timing(&self, group: &str) -> Timing {
        let never =
            Timing { min_healthy: Duration::MAX, healthy_deadline: Duration::MAX, ..Timing::default() };
        self.group(group).map_or(never, |group| group.timing)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.phase == Phase::Paused && self.promotion == Promotion::Idle
    }
}
