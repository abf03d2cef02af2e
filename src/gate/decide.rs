//! The next step of a rollout, given what the gate remembers. Nothing here changes that memory.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Gate,
    batch::{Batch, is_replaced},
    rule::Promotion,
    track::{Standing, Track},
};
use crate::model::{
    Action, Advance, BeforeRelease, Ending, Hold, InstanceId, Moment, Phase, Promote, Run, span,
};

/// How long to stay blind when the job sets no progress deadline.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(600);

pub type Holds = BTreeMap<String, Hold>;

impl Gate {
    /// Returns the next action, if any, and what holds each group. Soaks count as far as they had come at `as_of`.
    pub(super) fn decide(&self, as_of: Moment) -> (Option<Action>, Holds) {
        let mut holds = Holds::new();
        let action = self.sees_platform.then(|| self.next_action(as_of, &mut holds)).flatten();
        (action.or_else(|| self.give_up(&holds)), holds)
    }

    /// How long a command goes on while it can neither see nor act.
    pub fn patience(&self) -> Duration {
        if self.policy.stays {
            return Duration::MAX;
        }
        let deadlines = self.groups.iter().map(|(group, _)| group.timing.progress_deadline);
        deadlines.max().filter(|deadline| !deadline.is_zero()).unwrap_or(DEFAULT_PATIENCE)
    }

    fn give_up(&self, holds: &Holds) -> Option<Action> {
        let patience = self.patience();
        let unread = holds.values().find(|hold| matches!(hold, Hold::Analysis { is_blind: true, .. }));
        if let Some(hold) = unread.filter(|_| self.unread_for >= patience) {
            return Some(Action::End(Ending::Blind(format!(
                "the analysis has been held for {}: {hold}",
                span(patience)
            ))));
        }
        let cause = self.blind.as_ref().filter(|_| self.blind_for >= patience)?;
        Some(Action::End(Ending::Blind(format!("nothing could be seen for {}: {cause}", span(patience)))))
    }

    fn next_action(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        let ending = match &self.phase {
            Phase::Superseded(by) => Ending::Superseded(by.clone()),
            Phase::Failed(cause) => {
                Ending::Failed(self.failure.clone().unwrap_or_else(|| self.failed_outside(cause)))
            }
            Phase::Succeeded if self.tracks.values().any(|track| self.analysis_fault(track).is_some()) => {
                match self.answer_instances().filter(|answer| matches!(answer, Action::Waive(_))) {
                    None => Ending::Failed(self.failure.clone().or_else(|| self.instance_failure())?),
                    waiver => return waiver,
                }
            }
            Phase::Succeeded => {
                match self.failure.clone().map(Ending::Failed).or_else(|| self.settle(as_of, holds)) {
                    Some(ending) => ending,
                    None => {
                        self.policy
                            .unfit
                            .iter()
                            .for_each(|why| self.hold_all(&Hold::Unfit(why.clone()), holds));
                        return None;
                    }
                }
            }
            Phase::Running if self.policy.watch_only && !self.policy.is_following => {
                Ending::Failed(self.instance_failure().or_else(|| self.group_failure(holds))?)
            }
            Phase::Running | Phase::Paused if self.policy.watch_only || self.stands_by => return None,
            // A request to fail the rollout may have arrived although its reply was lost, so it is only repeated.
            Phase::Running | Phase::Paused if self.failure.is_some() => {
                return self.failure.clone().map(Action::Fail);
            }
            Phase::Running | Phase::Paused => return self.steer(as_of, holds),
        };
        Some(Action::End(ending))
    }

    /// How a rollout ends that the platform calls successful, or `None` if it is too early to say. The platform can
    /// call it done before a late replacement, a promoted canary or an instance that was updated in place has soaked.
    fn settle(&self, as_of: Moment, holds: &mut Holds) -> Option<Ending> {
        for batch in self.batches() {
            let name = &batch.group.name;
            holds.extend(self.analysis_hold(name, &batch.ready(as_of)).map(|hold| (name.clone(), hold)));
        }
        let promoted = self.promotion != Promotion::Idle;
        let mut unproven = self.tracks.values().filter(|track| track.instance.is_live()).filter(|track| {
            track.awaits_verdict() || (promoted || track.is_unproven) && track.standing == Standing::Approved
        });
        let mut live = self
            .tracks
            .values()
            .filter(|track| track.instance.is_live() && !track.instance.echoes.is_empty());
        let is_confirmed = self.policy.is_outside_rollout
            || live.all(|track| track.standing != Standing::Approved || track.complaint().is_none());
        // If this version has no canaries, any canary belongs to a later version, and may never be promoted.
        let has_canaries = self.groups.iter().any(|(group, _)| group.canaries > 0);
        if is_confirmed
            && holds.is_empty()
            && self.can_do_without_extras(as_of)
            && unproven.all(|track| track.is_ready(as_of) && !(has_canaries && track.instance.canary))
        {
            return Some(Ending::Succeeded);
        }
        self.instance_failure().map(Ending::Failed)
    }

    /// Whether the approved instances are still good in each group that has extra instances. The extra ones stop once
    /// the rollout has succeeded, which may be long after the last release.
    fn can_do_without_extras(&self, as_of: Moment) -> bool {
        self.groups.iter().all(|(group, state)| {
            let members = || self.tracks.values().filter(|track| track.instance.group == group.name);
            let is_missing = |track: &Track| match track.instance.run {
                Run::Starting(_) | Run::Running => !track.is_sound(as_of),
                Run::Crashed(_) => state.is_short && !is_replaced(track, members(), |_| true),
                Run::Stopping(_) | Run::Stopped(_) => false,
            };
            !members().any(|track| track.instance.is_extra && track.instance.is_live())
                || !members().filter(|track| track.standing == Standing::Approved).any(is_missing)
        })
    }

    fn steer(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        if self.is_paused() && self.pause_cause.is_none() && self.now < self.resuming_until {
            return None;
        }
        let paused = self.is_paused().then(|| Hold::Paused(self.pause_cause.clone()));
        if let Some(hold) = self.policy.unfit.clone().map(Hold::Unfit).or(paused) {
            self.hold_all(&hold, holds);
            return self.policy.unfit.is_none().then(|| self.release_free(as_of, holds))?;
        }
        let advance = match self.promotion {
            Promotion::Idle => {
                let keeps_old_ones = |holds: &Holds| {
                    holds.values().any(|hold| {
                        matches!(hold, Hold::Earlier(_) | Hold::Vacancy(_) | Hold::SlowRegistrar(_))
                    })
                };
                let release = self
                    .release(as_of, holds)
                    .or_else(|| keeps_old_ones(holds).then(|| self.release_free(as_of, holds))?);
                release.or_else(|| self.promote(as_of, holds)).or_else(|| self.start(as_of, holds))
            }
            Promotion::Sent if self.groups.iter().any(|(group, _)| group.needs_promotion()) => {
                self.promote(as_of, holds)
            }
            Promotion::Sent | Promotion::Done => self.resume(as_of, holds),
        };
        self.answer_instances().or(advance).or_else(|| Some(self.pause_or_fail(self.group_failure(holds)?)))
    }

    fn release(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        let batches: Vec<Batch> = self.batches().collect();
        let mut unfinished = batches.iter().filter(|batch| !batch.is_done_after(0)).count();
        let mut released = Vec::new();
        for batch in &batches {
            let ready = batch.ready(as_of);
            let is_due = !ready.is_empty()
                && (ready.len() == batch.pending.len()
                    || self.policy.advance == Advance::Instance && !self.policy.batching.is_chosen());
            let finishes = batch.is_done_after(ready.len());
            let hold = if is_due {
                self.earlier_hold(as_of, &ready)
                    .or_else(|| self.min_available_hold(batch, batch.stopped_by(ready.len())))
                    .or_else(|| self.slow_registrar_hold(batch, &ready))
                    .or_else(|| self.step_soak_hold(batch, as_of))
                    .or_else(|| self.bake_hold(as_of).filter(|_| finishes && unfinished == 1))
                    .or_else(|| self.analysis_hold(&batch.group.name, &ready))
                    .or_else(|| self.hook_hold(&ready))
            } else if batch.awaits_promotion() {
                let is_automatic = self.promotion_mode() == Promote::Auto || batch.group.promotes_itself;
                Some(if is_automatic { Hold::PromotionDue } else { Hold::AwaitingPromotion })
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

    /// Releases one ready instance whose approval stops no old instance, which is safe even while the rollout is held.
    fn release_free(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        let free = |track: &&Track| {
            track.instance.is_free
                && track.instance.is_live()
                && track.awaits_verdict()
                && track.is_releasable(as_of)
        };
        let track = self.tracks.values().find(free)?;
        let ids = vec![track.instance.id.clone()];
        match self.hook_hold(&ids) {
            Some(hold) => holds.insert(track.instance.group.clone(), hold).and(None),
            None => Some(Action::Release(ids)),
        }
    }

    fn promote(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        if !self.awaits_promotion() {
            return None;
        }
        let (canaried, others): (Vec<Batch>, Vec<Batch>) =
            self.batches().partition(|b| b.group.needs_promotion());
        match self.promotion_mode() {
            Promote::Wait => None,
            Promote::Manual if self.policy.stays => None,
            Promote::Manual => others
                .iter()
                .all(|batch| batch.is_done_after(0))
                .then_some(Action::End(Ending::AwaitingPromotion)),
            Promote::Auto => {
                let mut is_clear = true;
                for batch in canaried {
                    let stopped = batch.group.canaries + batch.group.batch_size;
                    if let Some(hold) =
                        self.earlier_hold(as_of, &[]).or_else(|| self.min_available_hold(&batch, stopped))
                    {
                        holds.insert(batch.group.name.clone(), hold);
                        is_clear = false;
                    }
                }
                is_clear.then_some(Action::Promote)
            }
        }
    }

    /// Ends the pause for a promotion, once the promoted canaries have soaked again.
    fn resume(&self, as_of: Moment, holds: &mut Holds) -> Option<Action> {
        let approved =
            self.tracks.values().filter(|t| t.instance.is_live() && t.standing == Standing::Approved);
        let is_proven = approved.into_iter().all(|track| !track.instance.canary && track.is_ready(as_of));
        if is_proven && self.vacancies().next().is_none() {
            return Some(Action::Resume);
        }
        self.hold_all(&Hold::Promoted, holds);
        None
    }

    fn hold_all(&self, hold: &Hold, holds: &mut Holds) {
        holds.extend(self.groups.iter().map(|(group, _)| (group.name.clone(), hold.clone())));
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

    /// Holds the rollout unless every instance that was approved earlier is still good, or has a ready replacement. A
    /// replacement among `releasing` counts as ready.
    pub(super) fn earlier_hold(&self, as_of: Moment, releasing: &[InstanceId]) -> Option<Hold> {
        let mut approved = self.tracks.values().filter(|track| track.standing == Standing::Approved);
        approved.find_map(|track| {
            let id = track.instance.id.clone();
            if track.instance.is_live() {
                return (!track.is_sound(as_of)).then_some(Hold::Earlier(id));
            }
            let fit = self.tracks.values().filter(|other| {
                !other.awaits_verdict() || other.is_ready(as_of) || releasing.contains(&other.instance.id)
            });
            (!is_replaced(track, fit, |_| true)).then_some(Hold::Vacancy(id))
        })
    }

    pub(super) fn min_available_hold(&self, batch: &Batch, stopped: usize) -> Option<Hold> {
        let (serving, old) = (batch.progress.serving, batch.progress.old_serving);
        let floor = self.policy.min_available_broken(batch.group.own_count(), serving, old, stopped)?;
        Some(Hold::MinAvailable { floor, serving })
    }

    /// Holds a batch whose entries a registrar writes only now and then. An approval ends an old instance, while the
    /// new one's entry may not pass until the registrar's next write.
    fn slow_registrar_hold(&self, batch: &Batch, ready: &[InstanceId]) -> Option<Hold> {
        let handover = batch.group.handover.as_ref().filter(|handover| !handover.outlasts_sync())?;
        let mut tracks = ready.iter().filter_map(|id| self.tracks.get(id));
        let is_at_risk = tracks.any(|track| track.is_synced && !track.instance.is_free);
        (is_at_risk && batch.progress.old_serving > 0).then(|| {
            let (interval, cure) = (span(handover.sync_interval), &handover.cure);
            Hold::SlowRegistrar(format!(
                "the catalog can be {interval} behind, so an old instance would stop while clients still depend on it; {cure}"
            ))
        })
    }

    fn hook_hold(&self, ready: &[InstanceId]) -> Option<Hold> {
        let tracks = ready.iter().filter_map(|id| self.tracks.get(id));
        let open: Vec<&Track> =
            tracks.filter(|track| !track.waived && track.hook_result != Some(Ok(()))).collect();
        match self.policy.before_release {
            _ if open.is_empty() => None,
            BeforeRelease::None => None,
            BeforeRelease::Missing => Some(Hold::HookMissing),
            BeforeRelease::Given => Some(Hold::BeforeRelease {
                batch: open.iter().map(|track| track.instance.id.clone()).collect(),
                refusal: open.iter().find_map(|track| track.veto().cloned()),
            }),
        }
    }

    fn bake_hold(&self, as_of: Moment) -> Option<Hold> {
        let mut judged = self
            .tracks
            .values()
            .filter(|t| t.instance.is_live() && t.standing != Standing::Exempt && !t.waived);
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
}
