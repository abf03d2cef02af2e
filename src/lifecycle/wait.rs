//! `wait`: the gate without verdicts, and whether what is good is the version that was meant.

use super::{Call, Goal, State, choose_settings, context::Context, recall::recall};
use crate::model::{
    Capabilities, Ending, Error, Event, Instances, Outcome, Phase, Policy, Result, RolloutName, Settings,
    Summary, Version,
};

impl Context {
    pub(super) fn check_wait(&mut self) -> State {
        let target = self.target.clone();
        let is_versioned = matches!(self.request.goal, Goal::Wait { version: Some(_) });
        if let Some(refusal) =
            target.not_running.clone().or(target.capabilities.no_versions.clone().filter(|_| is_versioned))
        {
            return self.finish(Err(refusal));
        }
        self.instances = Instances::Running;
        self.call(Call::Prove { queries: target.queries.clone(), writes: false });
        State::Check
    }

    pub(super) fn begin_wait(&mut self) -> State {
        if let Some(result) = self.other_version() {
            return self.finish(result);
        }
        let (target, absent) = (self.target.clone(), Version::default());
        let version = target.current().unwrap_or(&absent);
        let chosen = choose_settings(
            self.request.conduct,
            &self.request.flags,
            &Settings::default(),
            &version.settings,
        );
        let policy = chosen.resolve().map(|resolved| Policy { watch_only: true, ..resolved.policy });
        match policy.and_then(|policy| {
            chosen.refuse_unfit(&policy, &Capabilities::default(), &version.groups).map(|()| policy)
        }) {
            Ok(policy) => {
                self.tell(Event::Started { title: self.name.clone(), is_revert: false });
                self.watch(policy, 0)
            }
            Err(error) => self.finish(Err(error)),
        }
    }

    pub(super) fn wait_ended(&mut self, ending: Ending) -> State {
        let target = &self.name.target;
        let summary = match ending {
            Ending::Failed(failure) => {
                let message = format!("{target} is not healthy: {}", failure.cause);
                Summary { hint: failure.way_out.clone(), ..Summary::new(failure.outcome(), message) }
            }
            Ending::Superseded(why) => {
                Summary::new(Outcome::Superseded, format!("stopped watching {target}: {why}"))
            }
            Ending::Blind(why) => Summary::new(Outcome::Unavailable, why),
            // The instances that are good may be those of a revert that came meanwhile.
            Ending::Succeeded | Ending::AwaitingPromotion => return self.prepare_afresh(),
        };
        self.finish(Ok(summary))
    }

    pub(super) fn end_wait(&mut self) -> State {
        if let Some(result) = self.other_version() {
            return self.finish(result);
        }
        if let (Some(failed), Goal::Wait { version: None }) = (self.undone_version(), &self.request.goal) {
            return self.finish(Ok(self.was_reverted(failed)));
        }
        self.finish(Ok(Summary::new(
            Outcome::Succeeded,
            format!("every instance of {} is good", self.name.target),
        )))
    }

    /// The version that failed, if its revert is the last thing that happened. A rollback, a scaling or a new run
    /// since then is what a pipeline waits for.
    fn undone_version(&self) -> Option<u64> {
        let (target, record, progress) = (&self.target, &self.records.record, &self.records.progress);
        let latest = target.latest(record)?;
        if target.capabilities.no_versions.is_some() {
            return record.revert.as_ref().filter(|it| it.digest == latest.content.digest).map(|it| it.from);
        }
        let of_latest = recall(target, record, latest).0;
        let is_asked_for = of_latest.rolls_back_to.is_some()
            || progress.version == latest.number && progress.occasion.is_known();
        let first_pass = latest.number - u64::from(target.is_second_pass(latest));
        // The platform can forget how a rollout ended, but not that its version never became stable.
        let is_undone = |failed: &&Version| {
            let is_way_back = |stable: &Version| stable.content.digest == latest.content.digest;
            let is_other = failed.content.digest != latest.content.digest && !failed.is_empty;
            is_other && !failed.is_stable && target.revert_target(failed).is_ok_and(is_way_back)
        };
        let before = target.before(first_pass).next().filter(|_| !target.capabilities.forgets_outcomes);
        let failed = target.reverted_failure(record).or(before.filter(is_undone));
        let unrecorded = failed.filter(|failed| !is_asked_for && failed.number + 1 == first_pass);
        of_latest.reverts.or(unrecorded.map(|failed| failed.number))
    }

    fn was_reverted(&self, version: u64) -> Summary {
        let (target, name) = (&self.target, RolloutName { version, purpose: None, ..self.name.clone() });
        let revert = self.records.record.revert.as_ref().filter(|revert| revert.from == version);
        let cause = revert.map(|revert| format!(": {}", revert.failure.cause)).unwrap_or_default();
        let current = target.current().filter(|_| target.capabilities.no_versions.is_none());
        let ask = current
            .map(|it| format!("; to wait for those, run: {} --version {}", name.command("wait"), it.number));
        Summary::new(Outcome::Reverted, format!("{} failed and was reverted{cause}", name.name())).hint(
            format!(
                "the instances that run are good, but are those of an earlier version{}",
                ask.unwrap_or_default()
            ),
        )
    }

    /// How to end if `--version` names a job other than the current one. Its hand-back or scaling is no other.
    fn other_version(&self) -> Option<Result<Summary>> {
        let Goal::Wait { version: Some(number) } = self.request.goal else { return None };
        let (target, name) = (&self.target, RolloutName { version: number, ..self.name.clone() });
        let history = format!("see `{} --history`", name.command("status"));
        let (Some(wanted), Some(current)) = (target.version(number), target.current()) else {
            return Some(Err(Error::usage(format!(
                "{} has no version {number} among those that are kept",
                name.target
            ))
            .hint(history)));
        };
        let has_failed =
            matches!(wanted.phase(), Some(Phase::Failed(_))) || self.records.record.reverts == Some(number);
        let (outcome, fate) =
            if has_failed { (Outcome::Failed, "failed") } else { (Outcome::Superseded, "was replaced") };
        let message = format!("{} {fate}, and the job is now at version {}", name.name(), current.number);
        // A scaling or a restart that was reverted has the content of the job that runs.
        (wanted.content.digest != current.content.digest || self.undone_version() == Some(number))
            .then(|| Ok(Summary::new(outcome, message).hint(history)))
    }
}
