//! Override: each goes straight to the platform, so it needs neither a gatekeeper nor Consul.

mod plan;

use std::{collections::BTreeSet, time::Duration};

use super::{
    Call, Goal, Onward, OverrideRequest, Reply, State,
    context::{BRIEFLY, Context},
    lock::IfTaken,
    locker::Claim,
    maintenance::recast,
    recall::recall,
};
use crate::model::{
    Error, Failure, Holder, Instances, Observation, Outcome, Override, Overrides, Phase, PlatformCommand,
    Record, Result, StoreError, Summary, Verb, prose,
};

/// The record comes first, so that a gatekeeper knows why the platform changed. It may not delay the change.
const HEAD_START: Duration = Duration::from_millis(600);
const LONGEST_REASON: usize = 500;

pub struct Steering {
    done: Override,
    onward: Onward,
    /// `None` if it takes only a record.
    command: Option<PlatformCommand>,
    /// As it was before.
    phase: Phase,
    /// `None` until the first attempt has ended.
    recorded: Option<Result<(), StoreError>>,
    /// The platform's answer, once it has given one.
    applied: Option<Result<()>>,
}

impl Context {
    /// Only the record tells of a restart or a drain. No override that the platform can take alone waits for it.
    pub(super) fn look_for_maintenance(&mut self) -> State {
        let Goal::Override(asked, _) = &self.request.goal else { return State::Check };
        let needs_record = self.target.current().is_some_and(|current| match asked.verb {
            Verb::Abort if asked.revert && matches!(current.phase(), Some(Phase::Failed(_))) => false,
            _ if !current.is_rolling_out() => true,
            verb => matches!(verb, Verb::Approve | Verb::Reject) && !current.temporary.is_empty(),
        });
        if !needs_record || !self.target.capabilities.takes_temporary_values {
            return self.check_override();
        }
        self.call(Call::Recall(BRIEFLY));
        State::Check
    }

    pub(super) fn check_override(&mut self) -> State {
        let (target, stored) = (self.target.clone(), &self.records.record);
        let version = target.current().filter(|current| {
            current.rollout.is_some()
                && target.latest(stored).is_some_and(|latest| latest.number == current.number)
        });
        let refusal = target.current().and_then(|current| current.not_gateable.clone());
        if self.instances == Instances::OfRollout {
            let Some(version) = version.filter(|_| refusal.is_none()) else {
                let idle = Error::usage(format!("{} has no rollout under way", self.name.target));
                return self
                    .finish(Err(refusal
                        .unwrap_or(idle.hint(format!("see `{} --history`", self.name.command("status"))))));
            };
            self.name = target.name_of(version);
        }
        if let Goal::Override(asked, _) = &mut self.request.goal
            && *asked.rollout.get_or_insert_with(|| self.name.id.clone()) != self.name.id
        {
            let error = Error::conflict("a later rollout has replaced this one");
            return self.finish(Err(error.hint("nothing was changed; GET /v1/rollouts has its ID")));
        }
        self.call(Call::Read(self.watched(), None));
        State::Check
    }

    pub(super) fn plan_override(&mut self, seen: &Observation) -> State {
        let Goal::Override(asked, onward) = self.request.goal.clone() else { return State::Check };
        let Some(snapshot) = seen.snapshot() else {
            let why = seen.blindness().map(|blind| blind.0.clone()).unwrap_or_default();
            return self.finish(Err(Error::unavailable(why).hint("nothing was changed; try again")));
        };
        let (mut snapshot, stored) = (snapshot.clone(), &self.records.record);
        if let Some(current) = self.target.current() {
            recast(
                &mut snapshot,
                &recall(&self.target, stored, current).0,
                self.overrides(),
                &BTreeSet::new(),
            );
        }
        let (command, instances) = match self.plan(&asked, &snapshot) {
            Ok((command, instances)) => (command.filter(|_| !self.lacks_version()), instances),
            Err(error) => return self.finish(Err(error)),
        };
        let done = Override {
            instances,
            revert: asked.revert,
            reason: asked.reason.as_deref().map(|reason| self.fit_reason(reason)),
            ..Override::new(asked.verb, Some(self.fit_reason(&asked.by)), self.now.time)
        };
        let steering = Box::new(Steering {
            done,
            onward,
            command,
            phase: snapshot.phase.clone(),
            recorded: None,
            applied: None,
        });
        if goes_on(&asked) && (onward == Onward::TakeOver || self.request.take_over) {
            // First, or the other gatekeeper could release a batch past our hooks and settings.
            self.lock(Claim::TakeOver, IfTaken::Refuse);
            return State::Override(steering);
        }
        self.record_override(steering)
    }

    pub(super) fn fit_reason(&self, text: &str) -> String {
        prose(text, &self.request.secrets).chars().take(LONGEST_REASON).collect()
    }

    pub(super) fn record_override(&mut self, steering: Box<Steering>) -> State {
        let limit = if steering.recorded.is_none() { HEAD_START } else { BRIEFLY };
        self.call(Call::AddOverride(self.name.id.clone(), steering.done.clone(), limit));
        State::Override(steering)
    }

    pub(super) fn steer(&mut self, mut steering: Box<Steering>, reply: Reply) -> State {
        match (reply, steering.applied.clone()) {
            (Reply::OverrideStored(result), None) => {
                steering.recorded = Some(result);
                let Some(command) = steering.command.clone() else { return self.applied_override(steering) };
                self.call(Call::Apply(command));
            }
            (Reply::Applied(Ok(())), _) => return self.applied_override(steering),
            // Only its reply may have been lost.
            (Reply::Applied(Err(error)), _) => {
                steering.applied = Some(Err(error));
                self.call(Call::Read(self.instances, None));
            }
            (Reply::Read(seen), _) => {
                let command = steering.command.as_ref();
                if seen
                    .snapshot()
                    .zip(command)
                    .is_some_and(|(snapshot, command)| plan::shows(snapshot, command))
                {
                    return self.applied_override(steering);
                }
                self.call(Call::WithdrawOverride(self.name.id.clone(), steering.done.clone(), BRIEFLY));
            }
            (Reply::OverrideStored(_), Some(Err(error))) => return self.finish(Err(error)),
            (Reply::OverrideStored(result), Some(Ok(()))) => return self.steered(*steering, result.err()),
            _ => {}
        }
        State::Override(steering)
    }

    fn applied_override(&mut self, mut steering: Box<Steering>) -> State {
        steering.applied = Some(Ok(()));
        match steering.recorded {
            Some(Ok(())) => self.steered(*steering, None),
            _ => self.record_override(steering),
        }
    }

    /// The platform has been told.
    fn steered(
        &mut self,
        Steering { done, onward, command, phase, .. }: Steering,
        unrecorded: Option<StoreError>,
    ) -> State {
        let (verb, reverts) = (done.verb, done.revert);
        let mut summary = Summary::new(Outcome::Succeeded, format!("{}: {done}", self.name.name()));
        if phase == Phase::Paused && matches!(verb, Verb::Approve | Verb::Promote) {
            summary.hint =
                Some(format!("the rollout is paused; to go on, run: {}", self.name.command("resume")));
        }
        if let Some(error) = &unrecorded {
            if self.lacks_version() {
                let refusal = Error::unavailable(format!(
                    "{} is steered only by its record: {error}",
                    self.name.name()
                ));
                return self.finish(Err(refusal.hint("try again, or stop the command that gates it")));
            }
            if let Some(refusal) = needs_a_record(verb, command.is_some(), error) {
                return self.finish(Err(refusal));
            }
            if onward != Onward::Nothing {
                let later = if verb == Verb::Approve {
                    "; a gatekeeper records the approval once it can"
                } else {
                    ""
                };
                self.warn(format!("who did this and why is not recorded: {error}{later}"));
            }
            if self.target.capabilities.fails_by_pausing && matches!(verb, Verb::Abort | Verb::Reject) {
                summary.hint =
                    Some("without a record this is only a pause; run it again once Consul is back".into());
            }
            (summary.is_unrecorded, self.lacks_consul) = (true, !error.is_lasting());
        }
        // We go by it even if KV never had it, or has lost it.
        let index = if unrecorded.is_some() { u64::MAX } else { 0 };
        if self.overrides.0 <= index {
            self.overrides = (
                index,
                Ok(Overrides { rollout: self.name.id.clone(), known: vec![done], unknown: Vec::new() }),
            );
        }
        (self.steered, self.subject) = (Some(summary.clone()), Some(self.name.clone()));
        match verb {
            _ if onward == Onward::Nothing || self.lacks_consul && !reverts => self.finish(Ok(summary)),
            // Its first batch only replaces what was aborted, so the revert need not wait for a gate.
            _ if self.lacks_consul => self.revert_ungated(),
            Verb::Approve => {
                self.call(Call::Recall(BRIEFLY));
                State::Check
            }
            Verb::Abort | Verb::Reject if !reverts => {
                self.only_closes = true;
                self.lock(Claim::IfFree, IfTaken::Say(summary))
            }
            Verb::Abort | Verb::Resume | Verb::Promote => {
                self.leave_behind(
                    "the rollout is still held",
                    &format!("run: {}", self.name.command("gate")),
                );
                // A gatekeeper that has seen the failure already may be about to end.
                let follows = onward == Onward::Follow || matches!(phase, Phase::Failed(_));
                match self.session() {
                    Some(_) => self.prepare_afresh(),
                    None => {
                        self.lock(if follows { Claim::Follow } else { Claim::OutwaitDead }, IfTaken::HandOver)
                    }
                }
            }
            _ => self.finish(Ok(summary)),
        }
    }

    fn revert_ungated(&mut self) -> State {
        self.locker = None;
        self.ended = Some(self.name.id.clone());
        let (rollout, version) = (self.name.id.clone(), self.name.version);
        self.records.record =
            Record { rollout, version, failure: Some(Failure::default()), ..Record::default() };
        self.prepare()
    }

    /// After an approval, which moves nothing on by itself for long.
    pub(super) fn point_to_gate(&mut self, is_gated: bool) -> State {
        let hint =
            (!is_gated).then(|| format!("nobody is gating it; to go on, run: {}", self.name.command("gate")));
        let steered =
            self.steered.take().map(|steered| Summary { hint: steered.hint.clone().or(hint), ..steered });
        self.finish(steered.ok_or_else(|| Error::unavailable("the override was cut short")))
    }

    /// Another gatekeeper learns of a revert only from the record.
    pub(super) fn cannot_hand_over(&self, holder: &Holder) -> Option<Error> {
        let Goal::Override(asked, _) = &self.request.goal else { return None };
        if asked.verb != Verb::Abort || !self.steered.as_ref()?.is_unrecorded {
            return None;
        }
        let error = Error::unavailable(format!(
            "it is aborted, but not reverted, because this command cannot write the record that would tell {holder}"
        ));
        Some(error.hint(
            "use a Consul token that may write sluicegate's keys; `sluicegate doctor` prints the policy",
        ))
    }
}

fn goes_on(asked: &OverrideRequest) -> bool {
    matches!(asked.verb, Verb::Resume | Verb::Promote) || asked.revert
}

/// The refusal for an override that has no effect unless it is on record.
fn needs_a_record(verb: Verb, has_acted: bool, error: &StoreError) -> Option<Error> {
    match verb {
        Verb::Approve if !has_acted => Some(
            Error::unavailable(format!(
                "that is approved already, and only a record could exempt it: {error}"
            ))
            .hint("approve the current batch instead, which needs no record"),
        ),
        Verb::Promote if error.is_lasting() => {
            let error = Error::from(error.clone());
            Some(Error { message: format!("nothing is promoted without a record: {error}"), ..error })
        }
        Verb::Promote => Some(
            Error::unavailable(format!(
                "nothing is promoted without a record, and so not while Consul cannot be reached: {error}"
            ))
            .hint("try again once it is back, or bypass the gate with `nomad deployment promote`"),
        ),
        _ => None,
    }
}
