//! The next step of a rollout, given what the gate remembers. Nothing here changes that memory.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Action, Advance, Ending, Failure, Gate, Hold, InstanceId, Moment, Phase, Promote, Reason, Run, Verdict,
    batch::{Batch, is_replaced},
    rule::Promotion,
    span,
    track::{Standing, Track},
};

/// How long to stay blind when the job sets no progress deadline.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(600);

type Holds = BTreeMap<String, Hold>;

impl Gate {
    /// Soaks count as far as they had come at `as_of`.
    pub(super) fn decide(&self, as_of: Moment) -> (Option<Action>, Holds) {
        let mut holds = Holds::new();
        let action = self.sees_platform.then(|| self.next_action(as_of, &mut holds)).flatten();
        (action.or_else(|| self.give_up()), holds)
    }

    /// How long a command goes on while it can neither see nor act.
    pub fn patience(&self) -> Duration {
        let deadlines = self.groups.iter().map(|(group, _)| group.timing.progress_deadline);
        deadlines.max().filter(|deadline| !deadline.is_zero()).unwrap_or(DEFAULT_PATIENCE)
    }

    fn give_up(&self) -> Option<Action> {
        let patience = self.patience();
        let cause = self.blind.as_ref().filter(|_| self.blind_for >= patience)?;
        Some(Action::End(Ending::Blind(format!("nothing could be seen for {}: {cause}", span(patience)))))
    }

    fn next_action(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        let ending = match &self.phase {
            Phase::Superseded(by) => Ending::Superseded(by.clone()),
            Phase::Failed(cause) => {
                Ending::Failed(self.failure.clone().unwrap_or_else(|| self.failed_outside(cause)))
            }
            Phase::Succeeded => self.settle(as_of)?,
            Phase::Running | Phase::Paused if self.policy.watch_only => return None,
            Phase::Running | Phase::Paused => return self.steer(as_of, holds),
        };
        Some(Action::End(ending))
    }

    /// The platform can call a rollout done before a late replacement or a promoted canary has soaked.
    fn settle(&self, as_of: Moment) -> Option<Ending> {
        let promoted = self.promotion != Promotion::Idle;
        let mut unproven = self
            .tracks
            .values()
            .filter(|track| track.instance.is_live())
            .filter(|track| track.awaits_verdict() || promoted && track.standing == Standing::Approved);
        if unproven.all(|track| track.is_ready(as_of) && !track.instance.canary) {
            return Some(Ending::Succeeded);
        }
        self.instance_failure().map(Ending::Failed)
    }

    fn steer(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        if self.is_paused() {
            holds.extend(self.groups.iter().map(|(group, _)| (group.name.clone(), Hold::Paused)));
            return None;
        }
        let advance = match self.promotion {
            Promotion::Idle => self.release(as_of, holds).or_else(|| self.promote(as_of, holds)),
            Promotion::Sent if self.groups.iter().any(|(group, _)| group.needs_promotion()) => {
                self.promote(as_of, holds)
            }
            Promotion::Sent | Promotion::Done => self.resume(as_of, holds),
        };
        // A failure that was sent may have arrived, so nothing else may follow it.
        let failure = self.failure.clone().or_else(|| self.instance_failure());
        match failure {
            Some(failure) => Some(Action::Fail(failure)),
            None => advance.or_else(|| self.group_failure(holds).map(Action::Fail)),
        }
    }

    fn release(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        let batches: Vec<Batch> = self.batches().collect();
        let mut unfinished = batches.iter().filter(|batch| !batch.is_done_after(0)).count();
        let mut released = Vec::new();
        for batch in &batches {
            let ready = batch.ready(as_of);
            let is_due = !ready.is_empty()
                && (ready.len() == batch.pending.len() || self.policy.advance == Advance::Instance);
            let finishes = batch.is_done_after(ready.len());
            let hold = if is_due {
                self.earlier_hold(as_of, &ready)
                    .or_else(|| self.floor_hold(batch, batch.stopped_by(ready.len())))
                    .or_else(|| self.bake_hold(as_of).filter(|_| finishes && unfinished == 1))
            } else if batch.awaits_promotion() {
                Some(Hold::AwaitingPromotion)
            } else {
                batch.group.unplaced.clone().map(Hold::Unplaced)
            };
            if let Some(hold) = hold {
                holds.insert(batch.group.name.clone(), hold);
            } else if is_due {
                unfinished -= usize::from(finishes);
                released.extend(ready);
            }
        }
        (!released.is_empty()).then_some(Action::Release(released))
    }

    fn promote(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        if !self.awaits_promotion() {
            return None;
        }
        let (canaried, others): (Vec<Batch>, Vec<Batch>) =
            self.batches().partition(|b| b.group.needs_promotion());
        match self.promotion_mode() {
            Promote::Wait => None,
            Promote::Manual => others
                .iter()
                .all(|batch| batch.is_done_after(0))
                .then_some(Action::End(Ending::AwaitingPromotion)),
            Promote::Auto => {
                let mut is_clear = true;
                for batch in canaried {
                    let stopped = batch.group.canaries + batch.group.batch_size;
                    if let Some(hold) =
                        self.earlier_hold(as_of, &[]).or_else(|| self.floor_hold(&batch, stopped))
                    {
                        holds.insert(batch.group.name.clone(), hold);
                        is_clear = false;
                    }
                }
                is_clear.then_some(Action::Promote)
            }
        }
    }

    fn resume(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        let approved =
            self.tracks.values().filter(|t| t.instance.is_live() && t.standing == Standing::Approved);
        let is_proven = approved.into_iter().all(|track| !track.instance.canary && track.is_ready(as_of));
        if is_proven && self.vacancies().next().is_none() {
            return Some(Action::Resume);
        }
        holds.extend(self.groups.iter().map(|(group, _)| (group.name.clone(), Hold::Promoted)));
        None
    }

    fn awaits_promotion(&self) -> bool {
        let mut canaried = self.batches().filter(|batch| batch.group.needs_promotion()).peekable();
        canaried.peek().is_some() && canaried.all(|batch| batch.awaits_promotion())
    }

    pub(super) fn waits_for_promoter(&self) -> bool {
        self.promotion_mode() != Promote::Auto && self.awaits_promotion()
    }

    fn promotion_mode(&self) -> Promote {
        let is_asked = self.groups.iter().all(|(group, _)| group.canaries == 0 || group.auto_promote);
        self.policy.promote.unwrap_or(if is_asked { Promote::Auto } else { Promote::Wait })
    }

    /// Instances approved earlier must still be good, or have a ready replacement. One that is being
    /// released is ready by definition.
    fn earlier_hold(&self, as_of: Moment, releasing: &[InstanceId]) -> Option<Hold> {
        let mut approved = self.tracks.values().filter(|track| track.standing == Standing::Approved);
        approved.find_map(|track| {
            let id = track.instance.id.clone();
            if track.instance.is_live() {
                return (!track.is_ready(as_of)).then_some(Hold::Earlier(id));
            }
            let fit = self.tracks.values().filter(|other| {
                !other.awaits_verdict() || other.is_ready(as_of) || releasing.contains(&other.instance.id)
            });
            (!is_replaced(track, fit, |_| true)).then_some(Hold::Vacancy(id))
        })
    }

    fn floor_hold(&self, batch: &Batch, stopped: usize) -> Option<Hold> {
        let (serving, old) = (batch.progress.serving, batch.progress.old_serving);
        let floor = self.policy.floor_broken(batch.group.desired, serving, old, stopped)?;
        Some(Hold::MinAvailable { floor, serving })
    }

    fn bake_hold(&self, as_of: Moment) -> Option<Hold> {
        let mut judged =
            self.tracks.values().filter(|t| t.instance.is_live() && t.standing != Standing::Exempt);
        let baked =
            |track: &Track| track.ready_at().is_some_and(|at| at.saturating_add(self.policy.bake) <= as_of);
        (!self.policy.bake.is_zero() && !judged.all(baked)).then_some(Hold::Bake(self.policy.bake))
    }

    /// Approved instances that have ended, with nothing in their place.
    pub(super) fn vacancies(&self) -> impl Iterator<Item = &Track> {
        self.tracks.values().filter(|track| {
            track.standing == Standing::Approved
                && !track.instance.is_live()
                && !is_replaced(track, self.tracks.values(), |_| true)
        })
    }

    fn instance_failure(&self) -> Option<Failure> {
        let faults: Vec<(&Track, String)> =
            self.tracks.values().filter_map(|t| Some((t, self.fault(t)?))).collect();
        let (first, cause) = faults.first()?;
        let others = match faults.len() - 1 {
            0 => String::new(),
            others => format!(" (and {others} more failed)"),
        };
        Some(Failure {
            cause: format!("{} {cause}{others}", first.instance.id),
            instances: faults.iter().map(|(track, _)| track.instance.id.clone()).collect(),
            unplaced: false,
            revert: faults.iter().any(|(t, _)| self.group(&t.instance.group).is_some_and(|g| g.auto_revert)),
        })
    }

    /// What this instance has done to fail the rollout.
    fn fault(&self, track: &Track) -> Option<String> {
        let (instance, deadline) = (&track.instance, self.timing(&track.instance.group).healthy_deadline);
        let is_late = track.waited >= deadline && !track.is_unseen() && !track.is_ready(self.now);
        match (track.standing, &instance.run) {
            (Standing::Exempt, _) => None,
            (Standing::Approved, _) if instance.is_live() => (is_late && track.reason.is_some())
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
                (!is_replaced(track, self.tracks.values(), approved)).then(|| format!("crashed: {words}"))
            }
            (_, Run::Stopping(_) | Run::Stopped(_)) => None,
            _ if instance.verdict == Some(Verdict::Unhealthy) => {
                Some(format!("failed: {}", Reason::Rejected))
            }
            _ => is_late
                .then(|| format!("missed its healthy deadline of {}: {}", span(deadline), trouble(track))),
        }
    }

    fn group_failure(&self, holds: &Holds) -> Option<Failure> {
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
            let (unplaced, revert) = (group.unplaced.is_some(), group.auto_revert);
            Some(Failure { cause, instances: Vec::new(), unplaced, revert })
        })
    }

    /// The platform or a person failed the rollout. A crash that we saw says more than their words.
    fn failed_outside(&self, cause: &str) -> Failure {
        self.instance_failure().unwrap_or_else(|| Failure {
            cause: cause.into(),
            instances: Vec::new(),
            unplaced: self.groups.iter().any(|(group, _)| group.unplaced.is_some()),
            revert: self.groups.iter().any(|(group, _)| group.auto_revert),
        })
    }
}

/// The most telling thing that is or was wrong, with the last restart if that adds to it.
fn trouble(track: &Track) -> String {
    let mut text = match (&track.reason, &track.error) {
        (Some(reason), _) => reason.to_string(),
        (None, Some(error)) => format!("its soak had not ended; before it, {error}"),
        (None, None) => "its soak had not ended".into(),
    };
    if let Some(restart) = track.instance.last_restart.as_ref().filter(|restart| !text.contains(*restart)) {
        text = format!("{text}; {restart}");
    }
    text
}
