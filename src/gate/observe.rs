//! How a snapshot changes what the gate remembers.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Gate, is_serving,
    judge::{judge, own_entries, unconfirmed},
    order::{Rank, Tally, count_batches},
    restart::unproven,
    track::{Read, Standing, Track},
};
use crate::model::{Group, Instance, InstanceId, Notice, Observation, Phase, Reason, Run, Snapshot, Verdict};

impl Gate {
    pub(super) fn observe(&mut self, snapshot: &Snapshot, seen: &Observation, read: Read) {
        let is_first = self.groups.is_empty();
        if self.phase == Phase::Paused && snapshot.phase == Phase::Running {
            // Whoever resumed has given the instances at fault another chance.
            self.pause_cause = None;
            self.metrics.iter_mut().for_each(|metrics| metrics.afresh());
            self.tracks.values_mut().for_each(|track| track.failed = false);
        }
        self.phase = match (&snapshot.phase, &self.recorded_failure) {
            (Phase::Paused, Some(cause)) => Phase::Failed(cause.clone()),
            (phase, _) => phase.clone(),
        };
        self.observe_groups(snapshot, seen);
        let (mut newcomers, mut approved) = (BTreeSet::new(), Vec::new());
        for instance in &snapshot.instances {
            if self.tracks.get(&instance.id).is_none() {
                newcomers.insert(instance.id.clone());
                self.meet(instance);
            }
            if self.observe_instance(instance, seen, read) {
                approved.push(instance.id.clone());
            }
        }
        self.memory.is_partial = false;
        let present: BTreeSet<&InstanceId> = snapshot.instances.iter().map(|instance| &instance.id).collect();
        for track in
            self.tracks.values_mut().filter(|it| it.instance.is_live() && !present.contains(&it.instance.id))
        {
            let (mut instance, words) = (track.instance.clone(), "it is no longer part of this rollout");
            instance.run = Run::Stopped(words.into());
            track.observe(&instance, Err(Reason::NotRunning(words.into())), read, self.now);
        }
        self.stale_entries = seen.stale_entries();
        self.count_release(&approved);
        self.notice_slips(&newcomers);
        if is_first {
            self.estimate_releases();
        }
    }

    /// Begins to track an instance, and works out from the record who has approved it, if anyone has.
    fn meet(&mut self, instance: &Instance) {
        let waived = self.memory.waived.contains(&instance.id);
        let is_vouched = self.vouched.contains(&instance.id);
        let predates_record =
            self.memory.is_partial && !is_vouched && self.memory.released.insert(instance.id.clone());
        // Without a record, an earlier approval is taken for a gatekeeper's, which is the stricter guess.
        let is_ours = !self.has_record && !is_vouched || self.memory.released.contains(&instance.id);
        let standing = match instance.verdict {
            Some(Verdict::Healthy) if waived => Standing::Exempt,
            Some(Verdict::Healthy) if is_ours => Standing::Approved,
            // A rollout that goes back finds the instances that an earlier one has approved.
            Some(Verdict::Healthy) if instance.has_proven_version && !is_vouched => Standing::Approved,
            // An earlier gatekeeper's verdict may still be on its way.
            _ if self.memory.released.contains(&instance.id) => Standing::Posted,
            _ => Standing::Pending,
        };
        let mut track = Track::new(instance, standing, waived);
        track.predates_record = predates_record;
        self.tracks.add(track);
    }

    /// Updates the track of one instance. Returns whether this is the first sight of its approval.
    fn observe_instance(&mut self, instance: &Instance, seen: &Observation, read: Read) -> bool {
        let running =
            instance.runs_under(&self.policy).then(|| Instance { run: Run::Running, ..instance.clone() });
        let instance = running.as_ref().unwrap_or(instance);
        let soak = self.policy.soak(self.timing(&instance.group), &instance.services);
        let Some(track) = self.tracks.get_mut(&instance.id) else { return false };
        let judged = match &seen.standby {
            Some(why) if instance.run == Run::Running => Err(Reason::Unseen(Some(why.0.clone()))),
            _ => judge(instance, seen, &self.policy).and_then(|evidence| {
                let since =
                    track.running_since.filter(|_| instance.incarnation == track.instance.incarnation);
                let running_for = since.map_or(Duration::ZERO, |since| self.now.saturating_sub(since));
                unproven(instance, seen, &self.policy, running_for).map_or(Ok(evidence), Err)
            }),
        };
        track.observe_entries(instance, &own_entries(instance, seen, &self.policy).unwrap_or_default());
        let awaited = track.awaits_verdict();
        track.soak = soak;
        track.unconfirmed = unconfirmed(instance, seen, &self.policy).map(Box::new);
        track.observe(instance, judged, read, self.now);
        // No gatekeeper is about to approve an instance that is not good.
        if !track.is_unseen()
            && std::mem::take(&mut track.predates_record)
            && track.standing == Standing::Posted
            && track.reason.is_some()
        {
            track.standing = Standing::Pending;
            self.memory.released.remove(&instance.id);
        }
        // While the rollout waits for a person, an instance that has recovered should say so.
        track.failed &= self.phase != Phase::Paused || track.reason.is_some() || track.veto().is_some();
        let is_news = awaited && !track.awaits_verdict();
        if is_news && track.standing == Standing::Exempt && !track.waived && !self.policy.watch_only {
            self.notices.push(Notice::ApprovedElsewhere(instance.id.clone()));
            // The approval need not be a person's. Without a record, it may be an earlier gatekeeper's verdict that was
            // still on its way. After an update in place, it may be the platform's late verdict on the version before.
            let may_be_no_persons = !self.has_record || instance.is_in_place;
            if may_be_no_persons && !self.policy.is_outside_rollout && !self.vouched.contains(&instance.id) {
                (track.standing, track.is_unproven) = (Standing::Approved, instance.is_in_place);
            }
        }
        // A person's approval is on record before the platform has it, so the gate's own may have arrived first. The
        // person answers for the instance all the same.
        if track.standing == Standing::Approved && self.vouched.contains(&instance.id) {
            track.standing = Standing::Exempt;
        }
        is_news
    }

    fn observe_groups(&mut self, snapshot: &Snapshot, seen: &Observation) {
        let mut known = std::mem::replace(&mut self.groups, Vec::with_capacity(snapshot.groups.len()));
        for group in &snapshot.groups {
            let position = known.iter().position(|(known, _)| known.name == group.name);
            let mut progress = position.map(|position| known.swap_remove(position).1).unwrap_or_default();
            let serving = |instances: &[Instance]| {
                instances
                    .iter()
                    .filter(|i| i.group == group.name && is_serving(i, seen, &self.policy))
                    .count()
            };
            let all = snapshot.instances.iter().chain(&snapshot.old);
            progress.is_short = all.filter(|i| i.group == group.name && i.is_live()).count() < group.desired;
            let all = snapshot.instances.iter().chain(&snapshot.old);
            progress.has_unseen = seen.blindness().is_some()
                && all
                    .filter(|i| i.group == group.name && i.run == Run::Running)
                    .any(|i| own_entries(i, seen, &self.policy).is_err());
            progress.due = self.due_among(&snapshot.old, &group.name, seen);
            progress.old_serving = serving(&snapshot.old);
            progress.serving = progress.old_serving + serving(&snapshot.instances);
            self.groups.push((Group { timing: self.policy.timing(group.timing), ..group.clone() }, progress));
        }
    }

    /// Reports a slip: the platform has displaced more old instances than one batch may displace.
    fn notice_slips(&mut self, newcomers: &BTreeSet<InstanceId>) {
        let mut slips = Vec::new();
        for batch in self.batches() {
            let displacing = || batch.pending.iter().map(|track| &track.instance).filter(|i| i.displaces_old);
            let slipped: Vec<InstanceId> = displacing()
                .map(|instance| instance.id.clone())
                .filter(|id| newcomers.contains(id))
                .collect();
            let steps = self.policy.batching.steps.as_ref();
            let most =
                steps.map_or(0, |it| it.largest_size(batch.group.own_count())).max(batch.group.batch_size);
            if displacing().count() > most && !slipped.is_empty() {
                slips.push(Notice::Slip(slipped));
            }
        }
        self.notices.extend(slips);
    }

    /// Estimates how many batches were released before this gate began, from the number of approved instances.
    fn estimate_releases(&mut self) {
        let approved: Vec<usize> = self.batches().map(|batch| batch.approved).collect();
        for ((group, progress), approved) in self.groups.iter_mut().zip(approved) {
            let canaries = approved.min(group.canaries);
            let tally = Tally {
                count: group.own_count(),
                extra: group.extra,
                done: 0,
                serving: group.desired,
                batch_size: group.batch_size,
            };
            progress.releases = match self.policy.batching.steps {
                Some(_) => count_batches(&self.policy, tally, &vec![Rank::plain(); approved]),
                None => usize::from(canaries > 0) + (approved - canaries).div_ceil(group.batch_size.max(1)),
            };
        }
    }

    pub(super) fn count_release(&mut self, ids: &[InstanceId]) {
        for (group, progress) in &mut self.groups {
            if ids.iter().filter_map(|id| self.tracks.get(id)).any(|track| track.instance.group == group.name)
            {
                progress.releases += 1;
                progress.stalled = Duration::ZERO;
            }
        }
    }
}
