//! Plan: the temporary values with which a submission or a revert loses no request.

mod choice;
mod cures;
mod renames;
mod room;
#[cfg(test)]
mod tests;
mod words;

use self::{
    choice::keep_extra_instances,
    cures::outages,
    renames::{obstacle, obstacle_in, without_heirs},
    words::{explain, outline},
};
pub use self::{
    choice::{Choice, Marking, choose, refuse_second_copy},
    cures::{disruptions, revival, smaller_batch_or},
    room::{Room, lacks_room, ways_to_room},
};
use super::{Call, Goal, State, context::Context};
use crate::model::{
    ErrorKind, FirstStep, Forecast, InstanceState, Outcome, Protection, Result, Steps, Summary, Temporary,
    TemporaryValues, Version, ZeroDowntime, span,
};

/// What a submission takes, beyond its job.
#[derive(Default)]
pub struct Plan {
    pub temporary: Temporary,
    /// For the version that runs, which gets these first. Empty if it takes no such step.
    pub delay_step: Temporary,
    pub steps: Option<Steps>,
}

pub struct Planning {
    wanted: ZeroDowntime,
    /// The version that a revert goes back to. `None` stands for the proposal.
    version: Option<u64>,
    awaits: Awaited,
    /// Of the version as it is.
    steps: Vec<FirstStep>,
    choice: Choice,
    room: Room,
}

/// The form whose forecast is on its way.
enum Awaited {
    AsItIs,
    DelayStep,
    Temporary,
}

impl Context {
    pub(super) fn begin_plan(&mut self, wanted: ZeroDowntime, version: Option<u64>) -> State {
        self.call(Call::Forecast(version, Temporary::default()));
        let (awaits, steps, choice) = (Awaited::AsItIs, Vec::new(), Choice::default());
        State::Plan(Box::new(Planning { wanted, version, awaits, steps, choice, room: Room::default() }))
    }

    /// What the failed version was given counts too, since its settings may be lost.
    pub(super) fn wanted_for_revert(&self, failed: &Version) -> Option<ZeroDowntime> {
        let set = self.choose(failed).resolve().unwrap_or_default().policy.zero_downtime;
        let (has_surged, delay) = (failed.temporary.extra() > 0, failed.temporary.shutdown_delay());
        let is_given = !set.is_on() && (has_surged || !delay.is_zero());
        let wanted = ZeroDowntime {
            protection: if has_surged { Protection::Full } else { set.protection },
            shutdown_delay: set.shutdown_delay.or(is_given.then_some(delay)),
            ..set
        };
        let needs_plan = wanted.is_asked_for() || self.target.is_second_pass(failed);
        (self.target.capabilities.takes_temporary_values && needs_plan).then_some(wanted)
    }

    /// Going back to the same job replaces nothing, so its extra instances stay until its own are good again.
    pub(super) fn values_to_keep(&self, failed: &Version, stable: &Version) -> Option<Temporary> {
        let mut own = self.records.progress.instances.iter().filter(|it| !it.extra);
        let is_short = own.any(|it| it.reason.is_some() && it.state != InstanceState::Gone);
        (is_short && failed.content == stable.content && failed.temporary.extra() > 0)
            .then(|| failed.temporary.without_marker())
    }

    pub(super) fn planned(&mut self, mut planning: Box<Planning>, forecast: Result<Forecast>) -> State {
        let forecast = match forecast {
            // Whatever is wrong with that version, the attempt to revert will say.
            Err(error) if error.kind == ErrorKind::Usage && planning.version.is_some() => {
                return self.revert_with(Temporary::default());
            }
            Err(error) if planning.version.is_some() => return self.give_up(error),
            Err(error) if error.kind == ErrorKind::Usage && matches!(planning.awaits, Awaited::DelayStep) => {
                self.skip_delay_step(&mut planning, &error.message);
                return self.forecast_temporary(planning);
            }
            Err(error) => return self.finish(Err(error)),
            Ok(forecast) => forecast,
        };
        match (&planning.awaits, planning.version) {
            (Awaited::AsItIs, None) => self.review_groups(planning, forecast.first_steps),
            // What a revert removes has failed.
            (Awaited::AsItIs, Some(_)) => {
                self.choose_for_revert(planning, without_heirs(forecast.first_steps))
            }
            (Awaited::DelayStep, _) => {
                if forecast.first_steps.iter().any(|step| step.replaces || step.stopped > 0) {
                    self.skip_delay_step(&mut planning, "the platform would replace some of them for it");
                }
                self.forecast_temporary(planning)
            }
            (Awaited::Temporary, None) => self.check_room(planning, forecast),
            (Awaited::Temporary, Some(_)) => self.check_room_for_revert(*planning, &forecast),
        }
    }

    /// Settles which of the groups that the version lacks are to be kept.
    fn review_groups(&mut self, planning: Box<Planning>, mut steps: Vec<FirstStep>) -> State {
        let (wanted, target) = (planning.wanted, self.target.clone());
        if wanted.protection == Protection::Off {
            return self.choose_for_proposal(planning, without_heirs(steps));
        }
        self.warn_of_lost_services(&steps);
        let all = steps.clone();
        match self
            .give_up_keeping(wanted, &mut steps, |old| obstacle(wanted, &target.capabilities, old, &all))
        {
            Ok(_) => self.choose_for_proposal(planning, steps),
            Err(refusal) => self.finish(Err(refusal)),
        }
    }

    fn choose_for_proposal(&mut self, mut planning: Box<Planning>, steps: Vec<FirstStep>) -> State {
        let (target, submit) = (self.target.clone(), self.submission());
        if let Some(why) = target.capabilities.no_surge.as_ref().filter(|_| planning.wanted.surges()) {
            self.warn(format!(
                "{why}, so it gets a shutdown delay only, and each batch stops before its replacement starts"
            ));
        }
        let marking = Marking { marker: Some(submit.proposal.version), replaces_dead: submit.redeploy };
        planning.choice = choose(planning.wanted, &target.capabilities, &steps, marking);
        let mut surged = steps.iter().filter(|step| planning.choice.new.of(&step.group).extra > 0);
        if let Some(refusal) = surged.find_map(|step| refuse_second_copy(planning.wanted, step)) {
            return self.finish(Err(refusal));
        }
        if let Some(current) = target.current() {
            keep_extra_instances(&mut planning.choice.new, &current.temporary, &steps);
        }
        planning.steps = steps;
        let Some(current) = target.current().filter(|_| !planning.choice.old.is_empty()) else {
            return self.forecast_temporary(planning);
        };
        if !target.bears_delay_step(current, &self.records.record) {
            self.skip_delay_step(&mut planning, "their own rollout has not finished");
            return self.forecast_temporary(planning);
        }
        // A delay step that an earlier run left behind may have served other groups.
        planning.choice.old = current.temporary.0.clone().into_iter().chain(planning.choice.old.0).collect();
        self.call(Call::Forecast(Some(current.number), planning.choice.old.clone()));
        planning.awaits = Awaited::DelayStep;
        State::Plan(planning)
    }

    fn skip_delay_step(&mut self, planning: &mut Planning, why: &str) {
        let delay = span(std::mem::take(&mut planning.choice.old).shutdown_delay());
        self.warn(format!(
            "the running instances cannot be given a shutdown delay of {delay}, because {why}; requests can be lost as they stop"
        ));
    }

    fn forecast_temporary(&mut self, mut planning: Box<Planning>) -> State {
        if planning.choice.new.is_empty() {
            return self.accept_plan(&planning, None);
        }
        self.call(Call::Forecast(planning.version, planning.choice.new.clone()));
        planning.awaits = Awaited::Temporary;
        State::Plan(planning)
    }

    pub(super) fn await_room(&mut self, mut planning: Box<Planning>) -> State {
        if self.may_look_for_room(&mut planning.room) {
            return self.forecast_temporary(planning);
        }
        State::Plan(planning)
    }

    fn check_room(&mut self, mut planning: Box<Planning>, forecast: Forecast) -> State {
        let Planning { wanted, steps, choice, .. } = &mut *planning;
        match self.give_up_keeping(*wanted, steps, |old| obstacle_in(&forecast, &choice.new, old)) {
            Ok(false) => {}
            Ok(true) => {
                let steps = std::mem::take(steps);
                return self.choose_for_proposal(planning, steps);
            }
            Err(refusal) => return self.finish(Err(refusal)),
        }
        let Some(why) = lacks_room(&planning.choice.new, &forecast) else {
            return self.accept_plan(&planning, Some(forecast));
        };
        if self.waits_for_room(&mut planning.room, &why, &forecast, &planning.choice.new) {
            return State::Plan(planning);
        }
        let left = self.target.current().filter(|current| current.temporary.extra() > 0).map(|_| {
            format!(
                "give back the extra instances of the last rollout with `{} --revert`, ",
                self.name.command("abort")
            )
        });
        let hint = format!(
            "{}{}; nothing was changed",
            left.unwrap_or_default(),
            ways_to_room(&planning.choice.new)
        );
        self.finish(Ok(Summary::new(Outcome::Unplaced, why).hint(hint)))
    }

    fn accept_plan(&mut self, planning: &Planning, forecast: Option<Forecast>) -> State {
        let Planning { wanted, steps, choice, .. } = planning;
        self.tell_choice(*wanted, steps, choice);
        if let Goal::Submit(submit) = &mut self.request.goal {
            let proposal = &mut submit.proposal;
            proposal.version += u64::from(!choice.old.is_empty());
            if let Some(Forecast { first_steps, fingerprint }) = forecast {
                (proposal.first_steps, proposal.fingerprint) = (first_steps, fingerprint);
                proposal.borrowed = proposal.borrowed.take().or(proposal.own_values.clone());
            }
        }
        let steps = Some(outline(steps, choice));
        self.plan = Plan { temporary: choice.new.clone(), delay_step: choice.old.clone(), steps };
        self.check_first_batch()
    }

    pub(super) fn tell_choice(&mut self, wanted: ZeroDowntime, steps: &[FirstStep], choice: &Choice) {
        let can = &self.target.clone().capabilities;
        explain(wanted, can, steps, choice).into_iter().for_each(|event| self.tell(event));
        outages(wanted, can, steps, &choice.new).into_iter().for_each(|outage| self.warn(outage));
    }

    fn choose_for_revert(&mut self, mut planning: Box<Planning>, steps: Vec<FirstStep>) -> State {
        // After any other failure, what a revert updates in place has its services already, or serves nobody.
        let failed = self.target.current().filter(|failed| self.target.is_second_pass(failed));
        let marking = Marking { marker: failed.map(|failed| failed.number + 1), replaces_dead: false };
        planning.choice = choose(planning.wanted, &self.target.capabilities, &steps, marking);
        let mut surged = steps.iter().filter(|step| planning.choice.new.of(&step.group).extra > 0);
        let refusal = surged.find_map(|step| refuse_second_copy(planning.wanted, step));
        planning.steps = steps;
        match refusal {
            Some(refusal) => self.revert_without_surge(*planning, &refusal.message),
            None if planning.choice.new.extra() == 0 => self.revert_with(planning.choice.new),
            None => self.forecast_temporary(planning),
        }
    }

    fn check_room_for_revert(&mut self, planning: Planning, forecast: &Forecast) -> State {
        match lacks_room(&planning.choice.new, forecast) {
            Some(why) => self.revert_without_surge(planning, &why),
            None => self.revert_with(planning.choice.new),
        }
    }

    /// A revert must go on. It keeps the extra instances that there are, which may be serving.
    fn revert_without_surge(&mut self, Planning { steps, choice, .. }: Planning, why: &str) -> State {
        self.warn(format!("{why}; the revert stops each batch before its replacement starts"));
        let kept = |step: &FirstStep| {
            let values = choice.new.of(&step.group);
            let extra = values.extra.min(step.present.saturating_sub(step.wanted));
            (step.group.clone(), TemporaryValues { extra, batch_size: None, ..values })
        };
        self.revert_with(steps.iter().map(kept).collect())
    }

    fn revert_with(&mut self, temporary: Temporary) -> State {
        self.revert_values = Some(temporary);
        self.go_on()
    }
}
