//! What comes of a rollout that does not advance: its next deadline, and what a person could let through.

use std::time::Duration;

use super::{
    Gate,
    track::{Standing, Track},
};
use crate::model::{Countdown, Hold, InstanceId, InstanceState, OnFailure, Verdict};

/// How long an instance is given before advice about it is shown. A registration or a first check run takes a moment.
pub const HINT_AFTER: Duration = Duration::from_secs(5);

impl Gate {
    /// The deadline that runs out next, among those whose clocks are running.
    pub(super) fn countdown(&self) -> Option<Countdown> {
        let instances = self.tracks.values().filter(|it| (it.ticking || it.awaits_metrics) && !it.waived);
        let instances = instances.map(|track| {
            let waited =
                track.waited + if track.awaits_metrics { track.waited_for_metrics } else { Duration::ZERO };
            let group = track.instance.group.as_str();
            (self.timing(group).healthy_deadline.saturating_sub(waited), "healthy", group, Some(track))
        });
        let groups = self.groups.iter().flat_map(|(group, state)| {
            let (name, timing) = (group.name.as_str(), group.timing);
            let unplaced = (timing.healthy_deadline.saturating_sub(state.unplaced), "healthy", name, None);
            let stalled = (timing.progress_deadline.saturating_sub(state.stalled), "progress", name, None);
            let is_stalling = state.stalling && !timing.progress_deadline.is_zero();
            [state.placing.then_some(unplaced), is_stalling.then_some(stalled)].into_iter().flatten()
        });
        let all = instances.chain(groups).filter(|_| !self.policy.watch_only && self.failure.is_none());
        let (left, name, group, track) = all.min_by_key(|(left, ..)| *left)?;
        Some(Countdown {
            ends: self.now.checked_add(left)?,
            left,
            name,
            then: self.after_deadline(group, track),
        })
    }

    fn after_deadline(&self, group: &str, track: Option<&Track>) -> &'static str {
        let reverts = self.wants_revert(self.group(group).is_some_and(|group| group.auto_revert));
        match self.policy.on_failure {
            _ if track.is_some_and(|track| self.can_restart(track)) => "the instance is restarted",
            Some(OnFailure::Continue)
                if track.is_some() && self.memory.waived.len() < self.most_waivers() =>
            {
                "the instance is waived"
            }
            Some(OnFailure::Pause) => "the rollout pauses",
            _ if reverts && !self.policy.cannot_revert => "the rollout fails, and is reverted",
            _ => "the rollout fails",
        }
    }

    /// See `View::stuck`.
    pub(super) fn stuck(&self) -> Option<Vec<InstanceId>> {
        if self.is_paused() || self.policy.unfit.is_some() || self.policy.watch_only || self.blind.is_some() {
            return None;
        }
        let answerable = self.tracks.values().filter(|track| {
            let instance = &track.instance;
            instance.is_live()
                && track.standing != Standing::Exempt
                && instance.verdict != Some(Verdict::Unhealthy)
        });
        let (pending, approved): (Vec<&Track>, Vec<&Track>) =
            answerable.partition(|track| track.awaits_verdict());
        let relapsed = approved.iter().filter(|track| self.is_overdue(track));
        let relapsed: Vec<InstanceId> = relapsed.map(|track| track.instance.id.clone()).collect();
        (!relapsed.is_empty() || pending.iter().any(|track| self.is_overdue(track) || self.is_held_up(track)))
            .then_some(relapsed)
    }

    /// Whether an instance is still not good, although each of its checks has had the time to run.
    fn is_overdue(&self, track: &Track) -> bool {
        matches!(track.state(self.now), InstanceState::Unregistered | InstanceState::Failing)
            && track
                .running_since
                .is_some_and(|since| self.now.saturating_sub(since) >= track.time_until_overdue())
    }

    /// Whether this instance's group is held by something that is unlikely to clear by itself.
    fn is_held_up(&self, track: &Track) -> bool {
        let group = &track.instance.group;
        match self.holds.get(group) {
            Some(Hold::HookMissing | Hold::MinAvailable { .. } | Hold::SlowRegistrar(_)) => true,
            Some(Hold::BeforeRelease { refusal, .. }) => refusal.is_some(),
            Some(Hold::Analysis { is_blind, .. }) => {
                *is_blind || track.waited_for_metrics >= self.timing(group).healthy_deadline / 2
            }
            _ => false,
        }
    }
}
