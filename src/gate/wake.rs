//! When the gate must look again although no input has come.
//!
//! Every comparison with the time elsewhere in `gate` needs its moment here. Otherwise the gate would sleep through it.

use std::time::Duration;

use super::{Gate, outlook::HINT_AFTER, track::Track};
use crate::model::Moment;

/// What an analysis finds changes with time alone, as its readings age and its instances warm up.
const ANALYSIS_INTERVAL: Duration = Duration::from_millis(500);

impl Gate {
    /// The next moment at which time alone can change what the gate decides or shows. `Moment::MAX` if there is none.
    pub(super) fn next_wake(&self) -> Moment {
        let of_instances = self.tracks.values().flat_map(|track| self.moments_of(track));
        let of_groups = self.groups.iter().flat_map(|(group, state)| {
            [
                state.stalling.then(|| self.runs_out(state.stalled, group.timing.progress_deadline)),
                state.placing.then(|| self.runs_out(state.unplaced, group.timing.healthy_deadline)),
            ]
        });
        let of_rollout = [
            self.blind.is_some().then(|| self.runs_out(self.blind_for, self.patience())),
            self.lacks_readings().then(|| self.runs_out(self.unread_for, self.patience())),
            self.metrics.is_some().then(|| self.now + ANALYSIS_INTERVAL),
            Some(self.resuming_until),
            Some(self.starting_until),
        ];
        let all = of_instances.chain(of_groups.chain(of_rollout).flatten());
        all.filter(|moment| *moment > self.now).min().unwrap_or(Moment::MAX)
    }

    /// The moments at which time alone changes something about this instance. Some may have passed.
    fn moments_of<'a>(&'a self, track: &'a Track) -> impl Iterator<Item = Moment> + 'a {
        let steps = self.policy.batching.steps.iter().flat_map(|steps| steps.all());
        let soaks = [track.soak, track.soak.saturating_add(self.policy.bake)].into_iter();
        let soaks = soaks.chain(steps.map(|step| step.soak));
        let soak_ends = soaks.filter_map(|soak| Some(track.good_since?.saturating_add(soak)));

        // The moments at which a restarted instance's checks have had time to run, and at which advice becomes due.
        let checks = track.instance.services.iter().flat_map(|service| &service.checks);
        let reports =
            checks.filter(|_| track.instance.restarted.is_some()).map(|check| check.time_to_report());
        let advice = [
            (track.awaits_verdict() || track.reason.is_some()).then_some(HINT_AFTER),
            track.reason.is_some().then(|| track.time_until_overdue()),
        ];
        let since_start = reports.chain(advice.into_iter().flatten());
        let since_start = since_start.filter_map(|time| Some(track.running_since?.saturating_add(time)));

        let limits = [
            Some(self.timing(&track.instance.group).healthy_deadline),
            track.running_since.is_none().then_some(HINT_AFTER),
        ];
        let limits = limits.into_iter().flatten().filter(|_| track.ticking);
        soak_ends.chain(since_start).chain(limits.map(|limit| self.runs_out(track.waited, limit)))
    }

    /// When a running clock that has counted `counted` reaches its limit.
    fn runs_out(&self, counted: Duration, limit: Duration) -> Moment {
        self.now.saturating_add(limit.saturating_sub(counted))
    }
}
