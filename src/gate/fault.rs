//! What has failed, and what the policy makes of it.

use std::collections::BTreeMap;

use super::{
    Gate,
    batch::is_replaced,
    track::{Standing, Track},
};
use crate::model::{Action, Failure, Hold, OnFailure, Reason, Run, Verdict, span};

const AFTER_A_CRASH: &str =
    "to gate the replacement of an instance that crashes, pass --on-failure continue --max-failures N";
const WITHOUT_ROOM: &str = "if capacity is on its way, raise --healthy-deadline to wait for it";

impl Gate {
    /// What to do about instances that have failed. They are restarted while they have retries left, and only then does
    /// `--on-failure` apply.
    pub(super) fn answer_instances(&self) -> Option<Action> {
        let can_restart = |track: &Track| self.can_restart(track);
        let Some(mut failure) = self.failure_among(|track| !can_restart(track)) else {
            return self.failure_among(can_restart).map(Action::Restart);
        };
        if self.policy.on_failure != Some(OnFailure::Continue) {
            return Some(self.pause_or_fail(failure));
        }
        let allowed = self.most_waivers();
        if self.memory.waived.len() + failure.instances.len() <= allowed {
            return Some(Action::Waive(failure));
        }
        failure.cause += &format!("; --max-failures allows only {allowed}");
        Some(Action::Fail(failure))
    }

    pub(super) fn can_restart(&self, track: &Track) -> bool {
        let used = self.memory.restarts.get(&track.instance.id).copied().unwrap_or(0);
        used < self.policy.retries
            && track.instance.is_live()
            && track.instance.verdict != Some(Verdict::Unhealthy)
            // The analysis can fail all approved instances of a group, which must not restart at once.
            && (track.awaits_verdict() || self.analysis_fault(track).is_none())
    }

    pub(super) fn most_waivers(&self) -> usize {
        let total = self.groups.iter().map(|(group, _)| group.own_count()).sum();
        self.policy.max_failures.map_or(0, |most| most.at_most(total))
    }

    pub(super) fn pause_or_fail(&self, failure: Failure) -> Action {
        if self.policy.on_failure == Some(OnFailure::Pause) {
            Action::Pause(failure)
        } else {
            Action::Fail(failure)
        }
    }

    pub(super) fn wants_revert(&self, job_does: bool) -> bool {
        match self.policy.on_failure {
            Some(OnFailure::Fail) => false,
            Some(OnFailure::Revert) => true,
            _ => job_does,
        }
    }

    pub(super) fn instance_failure(&self) -> Option<Failure> {
        self.failure_among(|_| true)
    }

    fn failure_among(&self, counts: impl Fn(&Track) -> bool) -> Option<Failure> {
        let faults: Vec<(&Track, String)> = self
            .tracks
            .values()
            .filter(|track| counts(track))
            .filter_map(|t| Some((t, self.fault(t)?)))
            .collect();
        let (first, cause) = faults.first()?;
        let others = match faults.len() - 1 {
            0 => String::new(),
            others => format!(" (and {others} more failed)"),
        };
        let is_replaceable = first.instance.is_replaceable
            && matches!(first.instance.run, Run::Crashed(_))
            && self.policy.on_failure != Some(OnFailure::Continue)
            && !self.policy.watch_only;
        Some(Failure {
            way_out: is_replaceable.then(|| AFTER_A_CRASH.into()).or_else(|| first.lingering()),
            cause: format!("{} {cause}{others}", first.instance.id),
            instances: faults.iter().map(|(track, _)| track.instance.id.clone()).collect(),
            unplaced: first.instance.node.is_empty()
                && self.group(&first.instance.group).is_some_and(|group| group.unplaced.is_some()),
            revert: self.wants_revert(
                faults.iter().any(|(t, _)| self.group(&t.instance.group).is_some_and(|g| g.auto_revert)),
            ),
        })
    }

    /// What this instance has done to fail the rollout.
    fn fault(&self, track: &Track) -> Option<String> {
        let (instance, deadline) = (&track.instance, self.timing(&track.instance.group).healthy_deadline);
        let is_unproven = !track.is_sound(self.now) || track.veto().is_some();
        let is_late = track.waited >= deadline && !track.is_unseen() && is_unproven;
        let is_answered = self.memory.has_answered(&instance.id);
        let by_metrics = self.analysis_fault(track);
        match (track.standing, &instance.run) {
            (Standing::Exempt, _) => None,
            _ if track.waived || self.policy.is_outside_rollout => None,
            _ if by_metrics.is_some() => by_metrics,
            (Standing::Approved, _) if instance.is_live() => (is_late && track.complaint().is_some())
                .then(|| format!("was approved, then bad for {}: {}", span(deadline), trouble(track))),
            (Standing::Approved, _) => {
                (is_late && !is_replaced(track, self.tracks.values(), |_| true)).then(|| {
                    format!(
                        "was approved, ended and was not replaced in {}: {}",
                        span(deadline),
                        trouble(track)
                    )
                })
            }
            // An earlier gatekeeper has dealt with a crash whose replacement is approved.
            (_, Run::Crashed(words)) => {
                let approved = |standing: Standing| matches!(standing, Standing::Approved | Standing::Exempt);
                (!is_answered && !is_replaced(track, self.tracks.values(), approved))
                    .then(|| format!("crashed: {words}"))
            }
            (_, Run::Stopping(_) | Run::Stopped(_)) => None,
            // Nomad sets that mark too, at its own deadline for an adopted job. What the catalog shows is then the cause.
            (_, run) if instance.verdict == Some(Verdict::Unhealthy) => {
                let tells_more = |reason: &&Reason| {
                    *run == Run::Running
                        && !matches!(reason, Reason::Rejected | Reason::Unseen(_) | Reason::Analysis(_))
                };
                let more = track.reason.as_ref().filter(tells_more).map(|reason| format!("; {reason}"));
                (!is_answered).then(|| format!("failed: {}{}", Reason::Rejected, more.unwrap_or_default()))
            }
            _ => is_late
                .then(|| format!("missed its healthy deadline of {}: {}", span(deadline), trouble(track))),
        }
    }

    pub(super) fn group_failure(&self, holds: &BTreeMap<String, Hold>) -> Option<Failure> {
        self.groups.iter().find_map(|(group, progress)| {
            let (name, timing) = (&group.name, group.timing);
            let has_stalled =
                !timing.progress_deadline.is_zero() && progress.stalled >= timing.progress_deadline;
            let cause = match &group.unplaced {
                Some(why) if has_stalled || progress.unplaced >= timing.healthy_deadline => {
                    format!("group \"{name}\" could not be placed: {why}")
                }
                _ if has_stalled => {
                    let mut held =
                        self.tracks.values().filter(|t| t.instance.group == *name && t.instance.is_live());
                    let instance = held.find_map(|track| Some(track.reason.as_ref()?.to_string()));
                    let why = holds.get(name).map(Hold::to_string).or(instance).map(|why| format!(": {why}"));
                    let deadline = span(timing.progress_deadline);
                    format!("group \"{name}\" made no progress for {deadline}{}", why.unwrap_or_default())
                }
                _ => return None,
            };
            let (unplaced, revert) = (group.unplaced.is_some(), self.wants_revert(group.auto_revert));
            Some(Failure {
                cause,
                instances: Vec::new(),
                unplaced,
                revert,
                way_out: unplaced.then(|| WITHOUT_ROOM.into()),
            })
        })
    }

    /// The failure to report when the platform or a person has failed the rollout. A failed instance that the gate has
    /// seen says more than their `cause`, so it is preferred.
    pub(super) fn failed_outside(&self, cause: &str) -> Failure {
        self.instance_failure().unwrap_or_else(|| Failure {
            cause: cause.into(),
            instances: Vec::new(),
            unplaced: self.groups.iter().any(|(group, _)| group.unplaced.is_some()),
            revert: self.wants_revert(self.groups.iter().any(|(group, _)| group.auto_revert)),
            way_out: None,
        })
    }
}

/// Describes the most telling thing that is or was wrong with an instance, and its last restart if that adds anything.
fn trouble(track: &Track) -> String {
    let mut text = match (track.complaint(), &track.error) {
        (Some(reason), _) => reason.to_string(),
        (None, Some(veto @ Reason::Vetoed(_))) => veto.to_string(),
        (None, Some(error)) => format!("its soak had not ended; before that, {error}"),
        (None, None) => "its soak had not ended".into(),
    };
    if let Some(restart) = track.instance.last_restart.as_ref().filter(|restart| !text.contains(*restart)) {
        text = format!("{text}; {restart}");
    }
    text
}
