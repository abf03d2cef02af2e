//! What the latest version needs next, going only by the target and the record.

use super::{context::Context, recall::Origin, rerun::was_never_stable};
use crate::model::{
    Error, ErrorKind, Failure, Phase, PlatformCommand, Record, Result, Summary, Version, ZeroDowntime,
};

pub enum Next {
    Gate,
    /// Works out the temporary values of a revert to this version.
    Plan(ZeroDowntime, u64),
    Write(PlatformCommand),
    ApproveHandBack,
    Close(Summary),
    /// It stays open, for another gatekeeper.
    Leave(Summary),
    GiveUp(Error),
    Nothing,
}

impl Context {
    pub(super) fn next(&self, version: &Version) -> Next {
        let (target, record) = (&self.target, &self.records.record);
        let base = target.without_delay_steps(version);
        if let Some(own) = target.hand_back_of(version, record) {
            let is_ours = record.outcome.is_none() || record.hands_back || own.is_held;
            // A delay step has passed no gate, so its instances are only as proven as they were before it.
            let is_proven = !version.is_delay_step || own.is_held || base.is_some_and(|base| base.is_stable);
            let awaits_us = is_ours && is_proven && own.phase() == Some(&Phase::Running);
            return if awaits_us { Next::ApproveHandBack } else { self.close_as_it_is() };
        }
        // Without a record, it may be the step of a live command that cannot take the lock.
        if version.is_delay_step && (self.origin != Origin::New || !self.request.conduct.stays) {
            return self.send_once(PlatformCommand::HandBack(base.and_then(|base| base.own_values.clone())));
        }
        let is_gated = self.ended.as_deref() == Some(version.rollout_id()) || version.rollout.is_none();
        if !is_gated {
            let must_remove = record.reverts.or(record.rolls_back_to).is_some()
                && target.capabilities.revert_needs_removal
                && !self.is_following();
            return match self.result_of(&PlatformCommand::RemoveFailed) {
                None if must_remove => Next::Write(PlatformCommand::RemoveFailed),
                Some(Err(error)) => Next::GiveUp(error),
                _ => Next::Gate,
            };
        }
        match &record.failure {
            Some(failure) => self.after_failure(version, failure),
            None if version.rollout.is_some() => self.after_success(version),
            None if matches!(self.origin, Origin::Inherited | Origin::New)
                && self.request.submit().is_none() =>
            {
                Next::Nothing
            }
            None if was_never_stable(version, Some(record)) => self.after_failure(
                version,
                &Failure { cause: "it never became stable".into(), ..Failure::default() },
            ),
            None => self.after_success(version),
        }
    }

    fn after_success(&self, version: &Version) -> Next {
        let record = &self.records.record;
        // The platform's own health tracking could fail the very instance that was let through.
        let is_allowed = !self.target.capabilities.forgets_own_values
            || record.borrowed.as_ref().is_some_and(|own| !record.overridden || own.is_held());
        if !version.is_borrowed || !is_allowed && version.temporary.is_empty() {
            return self.close_as_it_is();
        }
        self.send_once(match version.temporary.has_marker() {
            true => PlatformCommand::RemoveMarker,
            false => PlatformCommand::HandBack(record.borrowed.clone().filter(|_| is_allowed)),
        })
    }

    fn send_once(&self, command: PlatformCommand) -> Next {
        match self.result_of(&command) {
            None => Next::Write(command),
            Some(Err(error)) if error.kind == ErrorKind::Unavailable => Next::GiveUp(error),
            Some(_) => self.close_as_it_is(),
        }
    }

    fn after_failure(&self, version: &Version, failure: &Failure) -> Next {
        let (target, record) = (&self.target, &self.records.record);
        let fail = PlatformCommand::Fail { failure: failure.clone(), undecided: Vec::new() };
        if target.capabilities.keeps_late_failures && version.is_rolling_out() {
            match self.result_of(&fail) {
                None => return Next::Write(fail),
                Some(Err(error)) => return Next::GiveUp(error),
                Some(Ok(())) => {}
            }
        }
        let mut summary = self.failed(failure);
        // A revert is never reverted by itself.
        let is_due = failure.revert && record.outcome.is_none() && record.reverts.is_none();
        if !is_due && !self.is_revert_asked(record) {
            return Next::Close(summary);
        }
        let stable = match target.revert_target(version) {
            Ok(stable) => stable,
            Err(why) => {
                summary.message += &format!("; it cannot be reverted: {why}");
                return Next::Close(summary);
            }
        };
        if self.only_closes {
            return Next::Leave(
                summary.hint(format!("to revert it as its settings ask, run: {}", self.name.command("gate"))),
            );
        }
        // A version that was never handed back has lost its own values. The failed one's are the best guess.
        let own = target.own_values_of(stable).or_else(|| record.borrowed.clone());
        let chosen = self.revert_values.clone().or_else(|| self.values_to_keep(version, stable));
        if let Some(wanted) = self.wanted_for_revert(version).filter(|_| chosen.is_none()) {
            return Next::Plan(wanted, stable.number);
        }
        let temporary = chosen.unwrap_or_default();
        let revert = PlatformCommand::Revert { to: stable.number, own, temporary };
        match self.result_of(&revert) {
            None => Next::Write(revert),
            Some(Err(error)) if error.kind == ErrorKind::Unavailable => Next::GiveUp(error),
            Some(result) => {
                let why = result.err().map_or_else(|| "nothing came of it".into(), |error| error.message);
                summary.message += &format!("; it could not be reverted: {why}");
                let again = format!("to try the revert again, run: {} --revert", self.name.command("abort"));
                Next::Close(summary.hint(self.target.left_over().unwrap_or(again)))
            }
        }
    }

    /// Whether a person has asked for a revert, which is made even if the failure has been dealt with.
    pub(super) fn is_revert_asked(&self, record: &Record) -> bool {
        let stop = self.overrides.1.as_ref().ok().and_then(|all| all.stop(&record.rollout));
        self.request.reverts(&record.rollout)
            || stop.is_some_and(|stop| stop.revert) && !record.revert_refused
    }

    pub(super) fn result_of(&self, command: &PlatformCommand) -> Option<Result<()>> {
        self.sent.iter().find(|(sent, _)| sent == command).map(|(_, result)| result.clone())
    }

    fn close_as_it_is(&self) -> Next {
        Next::Close(self.succeeded(&self.name))
    }
}
