//! From a confirming read to the platform's reply.

use super::{Gating, Stage, is_consul_down};
use crate::{
    gate::Confirmation,
    lifecycle::{
        Call, Command, State,
        context::{BRIEFLY, Context},
        locker::Locker,
    },
    model::{
        Action, Blind, Ending, Event, Failure, Moment, Observation, PlatformCommand, Result, Snapshot,
        StoreError, span,
    },
};

impl Context {
    pub(in crate::lifecycle) fn confirmed(
        &mut self,
        mut gating: Box<Gating>,
        mut fresh: Observation,
        fence: Result<(), StoreError>,
    ) -> State {
        let Stage::Confirming(intent, asked) = std::mem::replace(&mut gating.stage, Stage::Watching) else {
            return State::Gate(gating);
        };
        if let Some(Ok(snapshot)) = &mut fresh.platform {
            self.restore_own_values(snapshot);
            self.recast(&gating, snapshot);
        }
        self.recast_watched(&mut gating);
        // The catalog was not read for an end if Consul was down, and it may be back by now.
        if matches!(intent, Action::End(_))
            && (is_consul_down(&gating.seen) || !fresh.is_whole(&gating.policy))
        {
            fresh = Observation { platform: fresh.platform, ..gating.seen.clone() };
        }
        if let Err(error) = &fence {
            fresh.standby = Some(Blind(error.to_string()));
        }
        self.hear(&mut gating);
        match gating.gate.confirm(&intent, &gating.seen, &fresh, (asked, self.now.moment)) {
            Confirmation::Act(Action::End(Ending::Succeeded))
                if matches!(fence, Err(StoreError::LockLost)) =>
            {
                self.not_recorded(gating, &StoreError::LockLost)
            }
            // Only the catalog can tell whether the job passes without our flags, and so may be handed back.
            Confirmation::Act(Action::End(Ending::Succeeded))
                if self.records.record.borrowed.is_some()
                    && !gating.gate.was_overridden()
                    && let Some(Blind(why)) = fresh.blindness() =>
            {
                self.try_again(gating, "the job cannot be handed back", why)
            }
            Confirmation::Act(Action::End(ending)) => self.gate_ended(gating, ending, &fresh),
            Confirmation::Act(action) => self.act(gating, action),
            Confirmation::Withdrawn => State::Gate(gating),
            Confirmation::Contradicted => {
                self.show(&mut gating);
                (gating.seen, gating.uncast, gating.queries) = Default::default();
                self.commands.push(Command::WatchAgain);
                match fence {
                    Ok(()) => gating.retry.failed(self.now.moment),
                    Err(error) => return self.not_recorded(gating, &error),
                }
                State::Gate(gating)
            }
        }
    }

    fn act(&mut self, mut gating: Box<Gating>, action: Action) -> State {
        let command = match &action {
            Action::Start(_) => return self.start_batch(gating, action),
            Action::Release(_) | Action::Pause(_) if self.lacks_version() => {
                self.keep_verdict(&action);
                return self.accepted(gating, action);
            }
            Action::Release(batch) => PlatformCommand::Approve(batch.clone()),
            Action::Restart(failure) => PlatformCommand::Restart(failure.instances.clone()),
            Action::Promote | Action::Pause(_) => PlatformCommand::Pause,
            Action::Resume => PlatformCommand::Resume,
            // The platform keeps too little of a failure for a successor to deal with it as we would.
            Action::Fail(failure) => {
                self.records.record.failure = Some(self.fit_to_store(failure));
                self.records.save_record();
                self.await_records(BRIEFLY);
                gating.stage = Stage::RecordingFailure(failure.clone());
                return State::Gate(gating);
            }
            Action::Waive(_) | Action::End(_) => return self.accepted(gating, action),
        };
        self.call(Call::Apply(command));
        gating.stage =
            if action == Action::Promote { Stage::PausingToPromote } else { Stage::Sending(action) };
        State::Gate(gating)
    }

    pub(in crate::lifecycle) fn failure_recorded(
        &mut self,
        mut gating: Box<Gating>,
        result: Result<(), StoreError>,
    ) -> State {
        let Stage::RecordingFailure(failure) = std::mem::replace(&mut gating.stage, Stage::Watching) else {
            return State::Gate(gating);
        };
        if let Some(error) = result.err().filter(|_| !gating.policy.ungated) {
            return self.not_recorded(gating, &error);
        }
        if self.lacks_version() {
            return self.accepted(gating, Action::Fail(failure));
        }
        self.call(Call::Apply(self.fail(self.fit_to_store(&failure), gating.seen.snapshot())));
        gating.stage = Stage::Sending(Action::Fail(failure));
        State::Gate(gating)
    }

    /// An instance that is left without a verdict would stall a drain of its node.
    pub(in crate::lifecycle) fn fail(
        &self,
        failure: Failure,
        snapshot: Option<&Snapshot>,
    ) -> PlatformCommand {
        if self.target.capabilities.fails_by_pausing {
            return PlatformCommand::Pause;
        }
        let open = snapshot.into_iter().flat_map(|snapshot| {
            snapshot.instances.iter().chain(snapshot.old.iter().filter(|old| old.is_due))
        });
        let open = open.filter(|instance| instance.awaits_verdict());
        let undecided =
            open.map(|instance| instance.id.clone()).filter(|id| !failure.instances.contains(id)).collect();
        PlatformCommand::Fail { failure, undecided }
    }

    pub(in crate::lifecycle) fn acted(&mut self, mut gating: Box<Gating>, result: Result<()>) -> State {
        match (std::mem::replace(&mut gating.stage, Stage::Watching), result) {
            (Stage::PausingToPromote, Ok(())) => {
                self.call(Call::Apply(PlatformCommand::Promote));
                gating.stage = Stage::Sending(Action::Promote);
            }
            (Stage::Sending(action), Ok(())) => return self.accepted(gating, action),
            (Stage::Sending(Action::Restart(failure)), Err(error)) => {
                let hint = error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
                self.warn(format!(
                    "{}; it has a new deadline, but was not restarted: {error}{hint}",
                    failure.cause
                ));
            }
            (Stage::Sending(Action::Start(batch)), Err(error)) => {
                gating.sent.retain(|id| !batch.contains_key(id));
                return self.try_again(gating, "the next batch could not be started", &error.with_hint());
            }
            (Stage::PausingToPromote | Stage::Sending(_), Err(error)) => {
                return self.refused(gating, &error.message);
            }
            (stage, _) => gating.stage = stage,
        }
        State::Gate(gating)
    }

    fn accepted(&mut self, mut gating: Box<Gating>, action: Action) -> State {
        gating.refused_since = None;
        gating.retry.succeeded();
        gating.gate.applied(&action);
        self.show(&mut gating);
        match action {
            Action::Release(batch) => {
                let due = gating.gate.ready_at(&batch).unwrap_or(Moment::MAX).max(gating.held_until);
                self.tell(Event::Released(batch, self.now.moment.saturating_sub(due)));
            }
            Action::Start(_) => {}
            Action::Promote => self.note("promoted the canaries; paused while they soak again"),
            Action::Resume => self.note("the promoted canaries are good; resumed"),
            Action::Restart(failure) => {
                self.warn(format!("{}; restarted in place (--retries)", failure.cause))
            }
            Action::Waive(failure) => {
                self.warn(format!("{}; going on (--on-failure continue)", failure.cause))
            }
            Action::Pause(failure) => self.warn(format!("{}; paused (--on-failure pause)", failure.cause)),
            Action::Fail(failure) => {
                return self.gate_ended(gating, Ending::Failed(failure), &Observation::default());
            }
            Action::End(ending) => return self.gate_ended(gating, ending, &Observation::default()),
        }
        State::Gate(gating)
    }

    fn not_recorded(&mut self, gating: Box<Gating>, error: &StoreError) -> State {
        if matches!(error, StoreError::LockLost) {
            self.locker.iter_mut().for_each(Locker::doubt);
        }
        self.refused(gating, &error.to_string())
    }

    fn refused(&mut self, gating: Box<Gating>, why: &str) -> State {
        self.try_again(gating, "a verdict was not accepted", why)
    }

    pub(super) fn try_again(&mut self, mut gating: Box<Gating>, what: &str, why: &str) -> State {
        let (now, patience) = (self.now.moment, gating.gate.patience());
        gating.retry.failed(now);
        if gating.refused_since.is_none() {
            self.warn(format!("{what}, and will be tried again: {why}"));
        }
        if now - *gating.refused_since.get_or_insert(now) < patience {
            return State::Gate(gating);
        }
        let ending = Ending::Blind(format!("{what} for {}: {why}", span(patience)));
        self.gate_ended(gating, ending, &Observation::default())
    }
}
