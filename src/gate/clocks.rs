//! The deadlines' clocks, which stand still whenever the wait is nobody's fault.

use std::{collections::BTreeSet, time::Duration};

use super::{Gate, pulse::LONGEST_SILENCE, track::Standing};
use crate::model::{Hold, InstanceId, Moment, Notice};

impl Gate {
    /// Leaves out the `time` for which the process has been frozen since the last input. Call it first with every
    /// input. Nothing was seen in that time, so no deadline counts it, and every soak starts again.
    pub fn skip_frozen(&mut self, time: Duration, now: Moment) {
        if time.is_zero() {
            return;
        }
        let since = now.saturating_sub(time).max(self.now);
        self.advance_clocks(since);
        (self.now, self.observed_until) = (now, Moment::ZERO);
        self.tracks.values_mut().for_each(|track| track.lose_sight(None, since));
    }

    pub(super) fn advance_clocks(&mut self, now: Moment) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.now, now));
        let counted = |running: bool| if running { passed } else { Duration::ZERO };
        self.blind_for = if self.blind.is_some() { self.blind_for + passed } else { Duration::ZERO };
        self.unread_for = if self.lacks_readings() { self.unread_for + passed } else { Duration::ZERO };
        for track in self.tracks.values_mut() {
            track.waited += counted(track.ticking);
            track.waited_for_metrics += counted(track.awaits_metrics && !track.ticking);
        }
        for (_, progress) in &mut self.groups {
            progress.stalled += counted(progress.stalling);
            progress.unplaced += counted(progress.placing);
        }
    }

    /// Whether a group is held because its metrics cannot be seen.
    pub(super) fn lacks_readings(&self) -> bool {
        self.holds.values().any(|hold| matches!(hold, Hold::Analysis { is_blind: true, .. }))
    }

    /// Starts the soaks again if a confirming read has stalled, and returns whether it has. Consul holds a read while
    /// it has no leader, and then answers from a catalog that took no writes meanwhile. A second slow read in a row is
    /// accepted, or else a cluster that is always slow would never see a release.
    pub(super) fn stalled(&mut self, asked: Moment, now: Moment) -> bool {
        let took = now.saturating_sub(asked);
        let has_stalled = took > LONGEST_SILENCE && !self.read_slowly;
        self.read_slowly = took > LONGEST_SILENCE;
        if has_stalled {
            self.notices.push(Notice::Stalled(took));
            self.tracks.values_mut().for_each(|track| track.lose_sight(None, asked));
        }
        has_stalled
    }

    /// Chooses the deadlines that run until the next step.
    pub(super) fn set_clocks(&mut self) {
        let running = self.sees_platform
            && !self.stands_by
            && !self.is_paused()
            && self.policy.unfit.is_none()
            && !self.policy.is_outside_rollout;
        let waits_for_person = self.waits_for_promoter();
        let vacant: BTreeSet<InstanceId> = self.vacancies().map(|track| track.instance.id.clone()).collect();
        let (mut vetoed, mut late): (BTreeSet<&InstanceId>, BTreeSet<&InstanceId>) = Default::default();
        for hold in self.holds.values() {
            match hold {
                Hold::BeforeRelease { batch, refusal: Some(_) } => vetoed.extend(batch),
                Hold::Analysis { late: ids, .. } => late.extend(ids),
                _ => {}
            }
        }
        for track in self.tracks.values_mut() {
            let id = &track.instance.id;
            let is_vetoed = vetoed.contains(id);
            track.awaits_metrics = running && late.contains(id);
            let unfinished =
                is_vetoed || track.instance.is_live() && !track.is_unseen() && !track.is_sound(self.now);
            let answerable =
                track.awaits_verdict() || track.standing == Standing::Approved && !waits_for_person;
            track.ticking =
                running && answerable && !track.instance.is_queued && (unfinished || vacant.contains(id));
        }
        let done: Vec<bool> = self.batches().map(|batch| batch.is_done_after(0)).collect();
        let all_done = done.iter().all(|done| *done);
        for ((group, progress), done) in self.groups.iter_mut().zip(done) {
            // Every other hold has a deadline of its own, or waits for a person.
            let counts = matches!(
                self.holds.get(&group.name),
                None | Some(
                    Hold::MinAvailable { .. } | Hold::Unplaced(_) | Hold::Short | Hold::SlowRegistrar(_)
                )
            );
            progress.stalling = running && self.blind.is_none() && counts && (!done || all_done);
            // A watcher sees no releases to count from, so its deadline is for a group that lacks instances.
            if self.policy.watch_only && !progress.is_short && group.unplaced.is_none() {
                (progress.stalled, progress.stalling) = (Duration::ZERO, false);
            }
            progress.placing = running && group.unplaced.is_some();
            if group.unplaced.is_none() {
                progress.unplaced = Duration::ZERO;
            }
        }
    }
}
