//! `wait`: the gate without verdicts, and whether what is good is the version that was meant.

use super::{Call, Goal, State, choose_settings, context::Context};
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
        let reverted = self.target.reverted_failure(&self.records.record).map(|failed| failed.number);
        if let (Some(failed), Goal::Wait { version: None }) = (reverted, &self.request.goal) {
            self.warn(format!(
                "version {failed} failed and was reverted, so these are the instances of an earlier job; `--version {failed}` would exit 1"
            ));
        }
        self.finish(Ok(Summary::new(
            Outcome::Succeeded,
            format!("every instance of {} is good", self.name.target),
        )))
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
        (wanted.content.digest != current.content.digest)
            .then(|| Ok(Summary::new(outcome, message).hint(history)))
    }
}
