//! A job that has succeeded before and is submitted again as it is. "No change" exits 0 only if it runs and serves.

use super::{Call, Goal, State, context::Context, zero_downtime::revival};
use crate::{
    gate::is_serving,
    model::{Blind, EarlierRun, Error, Group, Instances, Observation, Outcome, Policy, Snapshot, Summary},
};

impl Context {
    pub(super) fn check_unchanged(&mut self, policy: Policy) -> State {
        self.call(Call::Read(Instances::Running, Some(policy)));
        State::Unchanged
    }

    pub(super) fn unchanged_seen(&mut self, seen: &Observation) -> State {
        let (submit, name) = (self.submission(), self.name.target.clone());
        let (Some(snapshot), None) = (seen.snapshot(), seen.blindness()) else {
            let why = seen.blindness().map(|Blind(why)| why.as_str()).unwrap_or_default();
            let error =
                Error::unavailable(format!("{name} is unchanged, but cannot be seen to serve: {why}"));
            return self.finish(Err(error.hint("try again; nothing was submitted")));
        };
        if let Some(dead) = self.dead_instances(snapshot) {
            let (message, hint) =
                (format!("{name} is unchanged, but {dead}"), revival(&submit.proposal.first_steps));
            if !submit.dry_run {
                return self.finish(Ok(Summary::new(Outcome::Failed, message).hint(hint)));
            }
            let mut summary = self.dry_run_summary(Outcome::Planned, &message).hint(hint);
            summary.standing.iter_mut().for_each(|standing| standing.earlier_run = EarlierRun::Failed);
            return self.finish(Ok(summary));
        }
        let is_down = self.warn_of_short_groups(seen, &self.policy_of(&submit).unwrap_or_default());
        match (submit.dry_run, is_down) {
            (true, _) => self.finish(Ok(self.dry_run_summary(Outcome::Unchanged, "no change"))),
            (false, false) => {
                self.finish(Ok(Summary::new(Outcome::Unchanged, format!("no change to {name}"))))
            }
            // It may be on its way back, as after a release of what it depends on.
            (false, true) => {
                self.note(format!("no change to {name}; waiting for it to serve"));
                let has_versions = self.target.capabilities.no_versions.is_none();
                self.request.goal = Goal::Wait { version: has_versions.then_some(self.name.version) };
                self.awaits_unchanged = true;
                self.check_wait()
            }
        }
    }

    /// Returns whether a group serves nobody.
    fn warn_of_short_groups(&mut self, seen: &Observation, policy: &Policy) -> bool {
        let mut is_down = false;
        for Group { name, desired, .. } in seen.snapshot().into_iter().flat_map(|snapshot| &snapshot.groups) {
            let serving = count_serving(name, seen, policy);
            if serving < *desired {
                self.warn(format!("group \"{name}\" is serving {serving} of {desired}"));
                is_down |= serving == 0;
            }
        }
        is_down
    }

    /// A wait fails over one bad instance. If all run and each group serves again, it ends as a new run would.
    pub(super) fn serves_again(&mut self, seen: &Observation, policy: &Policy) -> Option<Summary> {
        let snapshot = seen.snapshot().filter(|_| self.awaits_unchanged && seen.blindness().is_none())?;
        let is_back = |group: &Group| {
            let instances = snapshot.instances.iter().chain(&snapshot.old);
            let live = instances.filter(|it| it.group == group.name && it.is_live()).count();
            group.desired == 0 || count_serving(&group.name, seen, policy) > 0 && live >= group.desired
        };
        if !snapshot.groups.iter().all(is_back) {
            return None;
        }
        self.warn_of_short_groups(seen, policy);
        Some(Summary::new(Outcome::Unchanged, format!("no change to {}", self.name.target)))
    }

    /// How the command ends, given how its wait has.
    pub(super) fn after_waiting(&self, wait: Summary) -> Summary {
        match wait.outcome {
            Outcome::Succeeded => Summary { outcome: Outcome::Unchanged, ..wait },
            Outcome::Failed if wait.hint.is_none() => {
                wait.hint(format!("if a restart would mend it, run: {}", self.name.command("restart")))
            }
            _ => wait,
        }
    }

    /// In words, if there are any that waiting would not bring back soon.
    fn dead_instances(&self, snapshot: &Snapshot) -> Option<String> {
        let steps = self.submission().proposal.first_steps;
        let live = || snapshot.instances.iter().chain(&snapshot.old).filter(|instance| instance.is_live());
        let is_empty = |group: &&Group| group.desired > 0 && live().all(|it| it.group != group.name);
        steps.iter().find_map(|step| step.dead_in_words()).or_else(|| {
            let Group { name, unplaced, .. } = snapshot.groups.iter().find(is_empty)?;
            let why = unplaced.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            Some(format!("no instance of group \"{name}\" runs{why}"))
        })
    }
}

pub(super) fn count_serving(group: &str, seen: &Observation, policy: &Policy) -> usize {
    let instances =
        seen.snapshot().into_iter().flat_map(|snapshot| snapshot.instances.iter().chain(&snapshot.old));
    instances.filter(|instance| instance.group == group && is_serving(instance, seen, policy)).count()
}
