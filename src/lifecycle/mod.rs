//! What happens next to one target: inputs and the time go in, commands and the next wake-up come out.
//!
//! Every command starts the same machine, with a different `Request`. After each write to the platform it reads
//! the target again, and `next` decides from that and from the record. A successor does just the same, which is why
//! dying between two writes changes only the time taken.
//!
//! Nothing here reads a clock, does I/O or knows a platform. `clippy.toml` lists what is banned.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod analysis;
mod baseline;
mod batch_job;
mod check;
mod close;
mod contents;
mod context;
pub mod drain;
mod freeze;
mod gating;
mod hand_back;
mod hooks;
mod lock;
mod locker;
mod maintenance;
mod messages;
mod next;
mod prepare;
mod protection;
mod recall;
mod records;
mod releases;
mod request;
mod rerun;
mod retry;
mod revert;
mod second_rollback;
mod settings;
pub mod stack;
mod standing;
mod status;
mod steer;
mod submit;
#[cfg(test)]
mod tests;
mod unchanged;
mod ungated;
mod versions;
mod wait;
mod zero_downtime;

use self::{
    analysis::Surveying, batch_job::BatchJob, context::Context, gating::Gating, hand_back::Approving,
    maintenance::Choosing, steer::Steering, zero_downtime::Planning,
};
pub use self::{
    analysis::survey_running,
    freeze::lifted_by,
    messages::{Call, Command, Input, LockWrite, Now, Reply, Step, Stored, Write},
    releases::{Back, Past, Rollback},
    request::{Conduct, Goal, HookChoice, Maintain, Onward, OverrideRequest, Request, Submit},
    settings::choose_settings,
    status::{Status, StatusSources, may_need_a_person, shown_instances},
};
use crate::model::{Key, Moment, PlatformCommand, StoreError};

pub struct Lifecycle {
    state: State,
    context: Context,
}

/// ```text
/// Check --> Lock: run, gate, supervise
/// Check --> Plan: a run that is to lose no request
/// Plan --> Lock: it has room
/// Plan --> Check: to count for --min-available
/// Plan --> Finished: it cannot surge
/// Prepare --> Plan: a revert that is to lose no request
/// Plan --> Write: the revert
/// Check --> Choose: a restart or move that replaces
/// Choose --> Lock: it has room
/// Choose --> Finished: it has none
/// Check --> Survey: it has an analysis, also after Plan or Choose
/// Survey --> Lock
/// Survey --> Finished: a query cannot work
/// Check --> Unchanged: a run of a job that has succeeded as it is
/// Unchanged --> Check: nothing serves, so wait
/// Unchanged --> Finished
/// Check --> Override: an override
/// Check --> Gate: wait
/// Check --> Ungated: --allow-ungated
/// Ungated --> BatchJob: a batch job
/// Ungated --> Check: it has services, so wait
/// Ungated --> Finished: nothing to wait for
/// BatchJob --> Finished
/// Check --> Finished: refused, or nothing to do
/// Override --> Lock: to take over, gate or close
/// Override --> Check: approve, to see who gates
/// Override --> Prepare: has the lock, or reverts without Consul
/// Override --> Finished: nothing follows
/// Lock --> Prepare: taken, or follows the holder
/// Lock --> Finished: held by another
/// Prepare --> Submit: not yet submitted
/// Prepare --> Gate: a rollout is under way
/// Prepare --> Write: a delay step, second pass, hand-back or revert is due
/// Prepare --> HandBack: the hand-back's deployment runs
/// Prepare --> Follow: the holder acts next
/// Prepare --> Close: nothing is left to do
/// Prepare --> Finished: no rollout, or wait is done
/// Submit --> Prepare: sent
/// Submit --> Close: refused
/// Gate --> Gate: release, promote
/// Gate --> Write: succeeded, and a second pass or hand-back follows
/// Gate --> Close: succeeded, superseded, or awaits promote
/// Gate --> Prepare: failed, settings corrected, or wait found all good
/// Gate --> Follow: ended under the holder
/// Write --> Prepare: sent
/// HandBack --> Prepare: ended
/// Follow --> Prepare: after 500 ms
/// Submit --> Relock: lock lost
/// Write --> Relock: lock lost
/// Close --> Relock: lock lost
/// Relock --> Prepare: taken again
/// Close --> Finished
/// ```
///
/// Any state also goes to `Finished` when it gives up, and any but `Override` back to `Prepare` when a lost lock is taken
/// again. Neither a revert nor a second pass has a state of its own: `Write` submits it, and it is gated like any rollout.
enum State {
    /// Reads the target, and refuses what cannot be done. Nothing has been changed.
    Check,
    /// Looks whether a job that needs no new version runs and serves.
    Unchanged,
    /// Works out the temporary values of a submission or a revert.
    Plan(Box<Planning>),
    /// The same for a restart or a drain, and whether its instances have somewhere to go.
    Choose(Box<Choosing>),
    /// Tries the queries of an analysis on the instances that run.
    Survey(Box<Surveying>),
    /// Records a person's override, and carries it out.
    Override(Box<Steering>),
    Lock,
    /// Waits until this time to have the lock again.
    Relock(Moment),
    /// Reads the record and the target afresh, and chooses among the states below.
    Prepare,
    /// Waits until this time for the gatekeeper that it follows.
    Follow(Moment),
    Submit,
    /// Releases one batch after another, and promotes the canaries.
    Gate(Box<Gating>),
    /// Records the intent, and then submits a stored version again: a delay step, a second pass, a hand-back or
    /// a revert.
    Write(PlatformCommand),
    /// Sees the deployment of a hand-back to its end.
    HandBack(Box<Approving>),
    /// Stores how it ended.
    Close,
    /// Submits a job that has no rollout to hold.
    Ungated,
    /// Waits for such a job to run to its end.
    BatchJob(Box<BatchJob>),
    Finished,
}

impl Lifecycle {
    /// Its first input is `Input::Start`.
    pub fn new(request: Request) -> Self {
        Self { state: State::Check, context: Context::new(request) }
    }

    /// The target whose keys the commands mean.
    pub fn key(&self) -> &Key {
        &self.context.name.key
    }

    pub fn step(&mut self, input: Input, now: Now) -> Step {
        let (context, state) = (&mut self.context, std::mem::replace(&mut self.state, State::Finished));
        (context.now, context.is_only_time) = (now, matches!(input, Input::Time));
        let mut state = context.take(state, input);
        if let Some(event) = context.keep_lock(&state) {
            state = context.lock_changed(state, event);
        }
        loop {
            state = context.pass_time(state);
            let Some(saved) = context.write_records(&state) else { break };
            state = context.saved(state, saved);
        }
        let (commands, wake) = (std::mem::take(&mut context.commands), context.wake.take());
        self.state = state;
        Step { commands, wake }
    }
}

impl Context {
    fn take(&mut self, mut state: State, input: Input) -> State {
        match (&mut state, input) {
            (State::Finished, _) | (_, Input::Time) => {}
            (_, Input::Start) => self.look(),
            (_, Input::Reply(reply)) => return self.replied(state, reply),
            (_, Input::Control(control)) => self.saw_control(control),
            (_, Input::Locked(result)) => self.lock_written(result),
            (_, Input::Written(result)) => self.records.written(result, self.now.moment),
            (State::Gate(gating), Input::Platform(seen)) => self.saw_platform(gating, seen),
            (State::Gate(gating), Input::Catalog(query, seen)) => gating.saw_catalog(query, seen),
            (State::Gate(gating), Input::Hook(group, result)) => {
                gating.hook_ended(&group, &result, self.now.moment)
            }
            (State::Gate(gating), Input::Measured(readings)) => gating.measured(readings, self.now.moment),
            (_, Input::Measured(readings)) => {
                if let State::Survey(surveying) = state {
                    return self.surveyed(*surveying, readings);
                }
            }
            (State::HandBack(approving), Input::Platform(seen)) => approving.saw(seen, self.now.moment),
            (State::BatchJob(job), Input::Platform(seen)) => job.saw(seen),
            (_, Input::Platform(_) | Input::Catalog(..) | Input::Hook(..)) => {}
        }
        state
    }

    fn replied(&mut self, state: State, reply: Reply) -> State {
        match (state, reply) {
            (State::Check, Reply::Looked(target)) => self.check_target(target),
            (State::Check, Reply::Proved(proof)) => self.check_rights(proof),
            (State::Check, Reply::Recalled(stored)) => self.check_records(stored),
            (State::Check, Reply::Read(seen)) => self.check_instances(&seen),

            (State::Unchanged, Reply::Read(seen)) => self.unchanged_seen(&seen),

            (State::Plan(planning), Reply::Forecast(forecast)) => self.planned(planning, forecast),

            (State::Choose(choosing), Reply::Forecast(forecast)) => self.forecast_came(choosing, forecast),

            (State::Survey(surveying), Reply::Read(seen)) => self.survey_saw(surveying, seen),

            (State::Override(steering), reply) => self.steer(steering, reply),

            (State::Prepare, Reply::Tails(tails)) => self.show_tails(tails),
            (State::Prepare, Reply::Proved(proof)) => self.prepare_rights(proof),
            (State::Prepare, Reply::Recalled(stored)) => self.prepare_records(stored),
            (State::Prepare, Reply::Looked(target)) => self.prepare_target(target),

            (State::Submit, Reply::Submitted(result)) => self.submitted(result),

            (State::Gate(gating), Reply::Confirmed(fresh, fence)) => self.confirmed(gating, fresh, fence),
            (State::Gate(gating), Reply::Recalled(stored)) => self.recalled_while_gating(gating, *stored),
            (State::Gate(gating), Reply::Applied(result)) => self.acted(gating, result),

            (State::Write(command), Reply::Applied(result)) => self.wrote(command, result),
            (State::HandBack(approving), Reply::Applied(result)) => {
                self.approved_hand_back(approving, result)
            }

            (State::Close, Reply::Applied(result)) => self.retagged(result),

            (State::Ungated, reply) => self.ungated_replied(reply),
            (State::BatchJob(job), Reply::Tails(tails)) => self.end_batch_job(job, tails),

            // It answers a call of a state that the loss of the lock has ended.
            (state, _) => state,
        }
    }

    fn pass_time(&mut self, state: State) -> State {
        match state {
            State::Follow(until) if self.has_come(until) => self.prepare_afresh(),
            State::Relock(until) if self.has_come(until) => self.give_up(StoreError::silent().into()),
            State::Plan(planning) => self.await_room(planning),
            State::Choose(choosing) => self.await_room_for_maintenance(choosing),
            State::Gate(gating) => self.gate(gating),
            State::HandBack(approving) => self.approve_hand_back(approving),
            State::BatchJob(job) => self.follow_batch_job(job),
            state => state,
        }
    }

    /// The records that this state was waiting for are stored, or will not be.
    fn saved(&mut self, state: State, result: Result<(), StoreError>) -> State {
        match (state, result) {
            (State::Gate(gating), result) => self.failure_recorded(gating, result),
            (_, Err(StoreError::LockLost)) => self.await_lock(),
            (State::Close, result) => self.closed(result),
            (_, Err(error)) if !self.request.is_forced() => self.give_up(error.into()),
            (State::Submit, _) => self.send_submission(),
            (State::Write(command), _) => self.send_write(command),
            (state, _) => state,
        }
    }
}
