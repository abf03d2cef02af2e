//! Check: whether there is anything to do, and whether it can be done. Nothing has been changed yet.

use std::sync::Arc;

use super::{
    Call, Goal, State, Stored,
    context::{Context, PATIENTLY},
    lock::IfTaken,
    locker::Claim,
    recall::{Origin, recall},
};
use crate::model::{
    ErrorKind, Instances, Observation, Outcome, Result, RolloutName, StoreError, Summary, TargetState,
    Version,
};

impl Context {
    pub(super) fn look(&mut self) {
        let announced = self.records.record.next.as_ref().filter(|next| next.fingerprint.is_some());
        let awaits_rollout = !matches!(self.request.goal, Goal::Wait { .. });
        self.call(Call::Look { identify: announced.map(|next| next.version), awaits_rollout });
    }

    pub(super) fn check_target(&mut self, target: Result<Arc<TargetState>>) -> State {
        let target = match (target, &self.request.goal) {
            (Ok(target), _) => target,
            (Err(error), Goal::Submit(submit)) if error.kind == ErrorKind::Usage => {
                TargetState { name: submit.proposal.name.clone(), ..TargetState::default() }.into()
            }
            (Err(error), Goal::Maintain(ask)) if error.kind == ErrorKind::Usage && ask.purpose.is_drain() => {
                Arc::default()
            }
            (Err(error), Goal::Adopt { key, .. }) if error.kind == ErrorKind::Usage => {
                TargetState { name: RolloutName::of_key(key), ..TargetState::default() }.into()
            }
            (Err(error), Goal::Adopt { key, .. }) if error.kind == ErrorKind::Conflict => {
                self.name = RolloutName::of_key(key);
                return self.nothing_to_gate();
            }
            (Err(error), _) => return self.finish(Err(error)),
        };
        (self.name, self.target) = (target.name.clone(), target);
        self.choose_instances();
        match &self.request.goal {
            Goal::Submit(_) if self.reads_only_freezes() => return self.read_freezes(),
            Goal::Submit(_) => return self.check_proposal(),
            Goal::Maintain(_) => return self.check_maintainable(),
            Goal::Wait { .. } => return self.check_wait(),
            Goal::Override(..) => return self.look_for_maintenance(),
            Goal::OutsideRollout => {
                self.is_proven = true;
                return self.lock(Claim::IfFree, IfTaken::Leave);
            }
            Goal::Gate | Goal::Adopt { .. } => self.call(Call::Recall(PATIENTLY)),
        }
        State::Check
    }

    /// Instances outside a rollout have a key of their own. A command takes them on if there is no rollout.
    fn choose_instances(&mut self) {
        let Some(outside) = &self.target.outside_rollout else { return };
        let is_idle = self.target.current().is_none_or(|version| version.rollout.is_none());
        let lasts = match &self.request.goal {
            Goal::OutsideRollout => true,
            Goal::Adopt { key, .. } if *key == outside.key => false,
            Goal::Gate | Goal::Override(..) if is_idle && outside.is_waiting => false,
            _ => return,
        };
        (self.name.key, self.instances) = (outside.key.clone(), Instances::OutsideRollout { lasts });
    }

    pub(super) fn check_records(&mut self, stored: Box<Stored>) -> State {
        if self.reads_only_freezes() {
            return self.check_only_freezes(*stored);
        }
        let is_gated = !stored.control.as_ref().is_ok_and(|control| control.lock.is_none());
        let needs_records = |error: &StoreError| match &self.request.goal {
            Goal::Adopt { .. } => true,
            Goal::Submit(_) | Goal::Maintain(_) => !error.is_lasting() || !self.request.is_dry_run(),
            Goal::Gate => self.target.current().is_some_and(Version::is_rolling_out),
            _ => false,
        };
        let (error, is_needed) = (stored.error(), stored.error().is_some_and(|error| needs_records(&error)));
        self.peek(*stored);
        let is_gate = matches!(self.request.goal, Goal::Gate);
        match error {
            Some(error) if is_needed => return self.end_without_store(error),
            Some(error) if self.request.is_dry_run() => self.warn_of_denial(error),
            Some(error) if error.is_lasting() || !self.target.capabilities.takes_temporary_values => {}
            // It would tell of the last version's rollout, though a restart or a drain may have come since.
            Some(error) if is_gate && self.rollout_to_gate(true).is_some() => {
                return self.finish(Err(error.into()));
            }
            Some(error)
                if matches!(self.request.goal, Goal::Gate | Goal::Override(..)) && self.steered.is_none() =>
            {
                self.warn(format!("a restart or drain would not be seen: {error}"));
            }
            _ => {}
        }
        if let Some(refused) = self.refuse_frozen() {
            return refused;
        }
        if !matches!(self.request.goal, Goal::Submit(_) | Goal::Wait { .. }) {
            self.take_up_maintenance();
        }
        match &self.request.goal {
            Goal::Submit(_) => self.check_rerun(),
            Goal::Maintain(_) => self.check_maintenance(),
            Goal::Wait { .. } => self.begin_wait(),
            Goal::Override(..) if self.steered.is_none() => self.check_override(),
            Goal::Override(..) => self.point_to_gate(is_gated),
            _ => self.check_rollout(),
        }
    }

    /// For `gate` and the supervisor.
    fn check_rollout(&mut self) -> State {
        let (target, is_asked) = (self.target.clone(), matches!(self.request.goal, Goal::Gate));
        let is_wanted = if self.instances == Instances::OfRollout {
            self.subject = self.rollout_to_gate(is_asked);
            self.subject.is_some()
        } else {
            target.outside_rollout.as_ref().is_some_and(|outside| outside.is_waiting)
                && (is_asked || target.current().is_some_and(|version| !version.settings.opts_out()))
        };
        let refusal = target.current().and_then(|version| version.not_gateable.clone());
        match refusal.filter(|_| is_asked && !is_wanted) {
            Some(refusal) => self.finish(Err(refusal)),
            None if !is_wanted => self.nothing_to_gate(),
            None => {
                self.call(Call::Prove { queries: target.queries.clone(), writes: is_asked });
                State::Check
            }
        }
    }

    fn rollout_to_gate(&self, is_asked: bool) -> Option<RolloutName> {
        let (target, stored, progress) = (&self.target, &self.records.record, &self.records.progress);
        let latest = target.latest(stored);
        if let Some(version) = latest.filter(|version| is_asked || !version.settings.opts_out()) {
            let (record, _) = recall(target, stored, version);
            let is_gateable = version.is_held || version.not_gateable.is_none() && is_asked;
            let has_rollout = version.rollout.is_some() && target.hand_back_of(version, stored).is_none();
            let is_ours = is_gateable || record.reverts.is_some() || record.hands_back;
            if is_ours && self.is_unfinished(version) || is_asked && is_gateable && has_rollout {
                return Some(self.subject_of(version));
            }
        }
        // What is left is to close a rollout that the platform has moved on from.
        let is_left_open =
            progress.is_open() && latest.is_none_or(|version| version.rollout_id() != progress.rollout);
        let name =
            RolloutName { id: progress.rollout.clone(), version: progress.version, ..self.name.clone() };
        (is_left_open && (!is_asked || stored.hands_back)).then_some(name)
    }

    /// Whoever takes on a revert answers for the failure that it undoes.
    pub(super) fn subject_of(&self, version: &Version) -> RolloutName {
        match recall(&self.target, &self.records.record, version).0.reverts {
            Some(failed) => RolloutName { id: String::new(), version: failed, ..self.name.clone() },
            None => self.target.name_of(version),
        }
    }

    /// Whether a gatekeeper has anything left to do for the latest version.
    pub(super) fn is_unfinished(&self, version: &Version) -> bool {
        let (target, stored, progress) = (&self.target, &self.records.record, &self.records.progress);
        let (record, origin) = recall(target, stored, version);
        // A hand-back that is held would wait for good.
        let is_awaited =
            target.hand_back_of(version, stored).is_some_and(|own| own.is_held && own.is_rolling_out());
        if is_awaited || progress.is_open() && progress.rollout == version.rollout_id() {
            return true;
        }
        match origin {
            Origin::Recorded if record.outcome.is_some() => {
                self.is_revert_asked(&record) && target.revert_target(version).is_ok()
            }
            Origin::Recorded | Origin::Announced => true,
            // The record was read after the target, so it may have been announced without our asking for proof.
            _ if stored.next.as_ref().is_some_and(|next| next.version == version.number)
                && version.fingerprint.is_none() =>
            {
                true
            }
            _ if version.is_delay_step || version.is_stable && !version.temporary.is_empty() => {
                target.hand_back_of(version, stored).is_none()
            }
            _ => version.is_rolling_out() || self.request.reverts(version.rollout_id()),
        }
    }

    pub(super) fn check_rights(&mut self, proof: Result<()>) -> State {
        if let Err(error) = proof {
            return self.finish(Err(error));
        }
        self.is_proven = true;
        match self.request.goal {
            Goal::Gate => self.lock(Claim::OutwaitDead, IfTaken::Refuse),
            Goal::Adopt { .. } => self.lock(Claim::IfFree, IfTaken::Leave),
            _ => {
                self.call(Call::Recall(PATIENTLY));
                State::Check
            }
        }
    }

    pub(super) fn check_instances(&mut self, seen: &Observation) -> State {
        match self.request.goal {
            Goal::Override(..) => self.plan_override(seen),
            Goal::Maintain(_) => self.choose_maintenance(seen),
            _ => self.check_min_available(seen),
        }
    }

    pub(super) fn nothing_to_gate(&mut self) -> State {
        let message = format!("{} has no rollout to gate", self.name.target);
        self.finish(Ok(Summary::new(Outcome::Unchanged, message)))
    }
}
