//! A restart, or one job's part in a drain, up to where it is a rollout like any other.
//!
//! With temporary values it is the rollout of a version that changes nothing else. Without, it makes no version, and
//! its record stands in for the platform's rollout.

mod choice;
mod recast;
mod words;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

pub use self::recast::{recast, without_version};
use self::{
    choice::{outset, select},
    words::{losses_in_place, outline, refuse_fixed_environment},
};
use super::{
    Call, Goal, HookChoice, Maintain, State,
    analysis::Start,
    choose_settings,
    context::Context,
    lock::IfTaken,
    locker::Claim,
    recall::recall,
    zero_downtime::{Choice, Marking, Room, choose, lacks_room, refuse_second_copy, ways_to_room},
};
use crate::model::{
    Error, Event, FirstStep, Forecast, Instances, Maintenance, Memory, Observation, Outcome, PlatformCommand,
    Policy, Protection, Purpose, Record, Resolved, Result, Settings, Submission, Summary, Temporary, Version,
    ZeroDowntime,
};

/// What has been worked out so far.
pub struct Choosing {
    maintenance: Maintenance,
    wanted: ZeroDowntime,
    policy: Policy,
    /// The groups that get no rollout with their own `update` values.
    without_batches: Vec<String>,
    /// Of the job as it is, once they are known.
    steps: Option<Vec<FirstStep>>,
    choice: Choice,
    room: Room,
}

/// What is to begin once the lock is taken.
#[derive(Clone)]
pub struct Planned {
    maintenance: Maintenance,
    version: u64,
}

impl Context {
    /// Only called for `Goal::Maintain`.
    fn ask(&self) -> Maintain {
        let Goal::Maintain(ask) = &self.request.goal else { unreachable!("it is no restart or drain") };
        Maintain::clone(ask)
    }

    pub(super) fn check_maintainable(&mut self) -> State {
        let target = self.target.clone();
        match (&target.not_running, self.ask().purpose) {
            (None, _) if !target.versions.is_empty() => {
                self.call(Call::Prove { queries: target.queries.clone(), writes: false });
                State::Check
            }
            (Some(refusal), Purpose::Restart { .. }) => {
                let message = refusal.message.replace("wait for", "restart");
                self.finish(Err(Error { message, ..refusal.clone() }))
            }
            _ => self.nothing_to_move(),
        }
    }

    fn nothing_to_move(&mut self) -> State {
        let message = format!("{} has no instance there", self.name.target);
        self.finish(Ok(Summary::new(Outcome::Unchanged, message)))
    }

    /// From here on, a restart or drain that is open and made no version is the target's rollout. `gate` also says
    /// how the last one ended.
    pub(super) fn take_up_maintenance(&mut self) {
        let (nested, progress) = (self.records.record.without_version.as_ref(), &self.records.progress);
        let is_half_closed = progress.is_open() && nested.is_some_and(|it| it.rollout == progress.rollout);
        let or_ended = is_half_closed || matches!(self.request.goal, Goal::Gate) && !progress.is_open();
        if let Some((target, record)) = without_version(&self.target, &self.records.record, or_ended) {
            self.records.nest(record);
            self.target = target.into();
        }
    }

    /// The record that the latest version has or should get.
    fn latest_record(&self) -> Option<(&Version, Record)> {
        let latest = self.target.latest(&self.records.record)?;
        Some((latest, recall(&self.target, &self.records.record, latest).0))
    }

    pub(super) fn check_maintenance(&mut self) -> State {
        let ask = self.ask();
        let ours = self.latest_record().filter(|(latest, record)| {
            let is_same = record.maintenance.as_ref().is_some_and(|begun| begun.purpose == ask.purpose);
            is_same && self.is_unfinished(latest)
        });
        let Some(subject) = ours.map(|(latest, _)| self.target.name_of(latest)) else {
            let policy = self.target.current().and_then(|current| self.resolve_for(current).ok());
            self.call(Call::Read(
                Instances::OfJob,
                policy.map(|it| it.policy).filter(|_| !ask.purpose.is_drain()),
            ));
            return State::Check;
        };
        if ask.dry_run {
            return self.dry_run(&format!("this {} has begun, and would be resumed", ask.purpose));
        }
        self.note(format!("this {} has begun already; resuming", ask.purpose));
        self.subject = Some(subject);
        self.leave_behind("the rollout is still held", "run the same command again");
        self.lock(Claim::OutwaitDead, IfTaken::Refuse)
    }

    /// The refusal while something else is being done to the job.
    fn under_way(&self) -> Option<Error> {
        let (latest, record) = self.latest_record()?;
        if !self.is_unfinished(latest) && !self.target.current()?.is_rolling_out() {
            return None;
        }
        let what = record.maintenance.map_or_else(|| "rollout".into(), |other| other.purpose.to_string());
        let (status, gate) = (self.name.command("status"), self.name.command("gate"));
        let error = Error::conflict(format!("{} has a {what} under way", self.name.target));
        Some(error.hint(format!("see `{status}`; if nobody is gating it, `{gate}` finishes it")))
    }

    /// A replacement would run a version that has failed.
    fn unsettled(&self) -> Option<Error> {
        let (target, current) = (&self.target, self.target.current()?);
        let is_a_copy = !current.temporary.is_empty()
            && target.revert_target(current).is_ok_and(|stable| stable.content == current.content);
        (!is_a_copy && !target.is_settled(current, &self.records.record)).then(|| {
            Error::usage(format!("the rollout of {} has failed, and was not reverted", self.name.name()))
                .hint(format!("roll out a fix first, or run: {} --revert", self.name.command("abort")))
        })
    }

    fn resolve_for(&self, current: &Version) -> Result<Resolved> {
        let request = &self.request;
        let chosen =
            choose_settings(request.conduct, &request.flags, &Settings::default(), &current.settings);
        let resolved = chosen.resolve()?;
        chosen.refuse_unfit(&resolved.policy, &self.target.capabilities, &current.groups).map(|()| resolved)
    }

    pub(super) fn choose_maintenance(&mut self, seen: &Observation) -> State {
        match self.choose_instances_for(seen) {
            Ok(Some(choosing)) => self.forecast_maintenance(choosing),
            Ok(None) => self.nothing_to_move(),
            Err(error) => self.finish(Err(error)),
        }
    }

    fn choose_instances_for(&mut self, seen: &Observation) -> Result<Option<Box<Choosing>>> {
        let (target, purpose) = (self.target.clone(), self.ask().purpose);
        let (Some(snapshot), None, Some(current)) = (seen.snapshot(), seen.blindness(), target.current())
        else {
            let why = seen.blindness().map(|blind| blind.0.clone()).unwrap_or_default();
            return Err(Error::unavailable(why).hint("nothing was changed; try again"));
        };
        // A drain must not turn green over a replacement that has failed, though nothing may be left to move.
        let stored = &self.records.record;
        let failed = stored.without_version.as_deref().unwrap_or(stored);
        let failed = failed.maintenance.as_deref().filter(|earlier| {
            failed.failure.is_some() && failed.version == current.number && earlier.purpose == purpose
        });
        let resolved = self.resolve_for(current);
        let size = resolved.as_ref().ok().and_then(|resolved| resolved.shape.max_parallel);
        let Some(mut maintenance) = select(&purpose, snapshot, size, failed, &self.name.target)? else {
            return Ok(None);
        };
        self.under_way().or_else(|| self.unsettled()).map_or(Ok(()), Err)?;
        let policy = resolved?.policy;
        let mut wanted = policy.zero_downtime;
        if let Some(why) = &target.capabilities.no_surge {
            if wanted.is_asked_for() {
                self.warn(format!("{why}, so it is restarted in place, and clients can lose requests"));
            }
            wanted = ZeroDowntime::OFF;
        }
        // A replacement loses the instance's disk, so a restart makes none unasked.
        maintenance.in_place = !purpose.is_drain() && !wanted.is_asked_for();
        if maintenance.in_place {
            let all = snapshot.instances.iter().chain(&snapshot.old);
            let chosen = all.filter(|instance| maintenance.instances.contains(&instance.id));
            let placements = Vec::from_iter(chosen.filter_map(|instance| instance.placement.as_deref()));
            refuse_fixed_environment(&placements, &purpose, &target.capabilities).map_or(Ok(()), Err)?;
            maintenance.verdicts.iter_mut().for_each(|it| it.outset = Some(outset(snapshot, seen, &policy)));
            if wanted.protection == Protection::Default && !target.queries.is_empty() {
                self.tell(Event::Hint(losses_in_place(&placements)));
            }
        }
        let without_batches = snapshot.groups.iter().filter(|group| group.batch_size == 0);
        Ok(Some(Box::new(Choosing {
            maintenance,
            wanted,
            policy,
            without_batches: without_batches.map(|group| group.name.clone()).collect(),
            steps: None,
            choice: Choice::default(),
            room: Room::default(),
        })))
    }

    fn forecast_maintenance(&mut self, choosing: Box<Choosing>) -> State {
        if choosing.maintenance.in_place || choosing.maintenance.instances.is_empty() {
            return self.accept_maintenance(*choosing);
        }
        self.call(Call::ForecastMove(self.ask().avoids, choosing.choice.new.clone()));
        State::Choose(choosing)
    }

    pub(super) fn await_room_for_maintenance(&mut self, mut choosing: Box<Choosing>) -> State {
        if self.may_look_for_room(&mut choosing.room) {
            return self.forecast_maintenance(choosing);
        }
        State::Choose(choosing)
    }

    pub(super) fn forecast_came(&mut self, mut choosing: Box<Choosing>, forecast: Result<Forecast>) -> State {
        let forecast = match forecast {
            Ok(forecast) => forecast,
            Err(error) => return self.finish(Err(error)),
        };
        let (target, is_drain) = (self.target.clone(), choosing.maintenance.purpose.is_drain());
        let (lack, way_out) = match choosing.steps {
            None if is_drain => {
                (choosing.maintenance.nowhere_to_go(&forecast), "give it another place".into())
            }
            None => (None, String::new()),
            Some(_) => (lacks_room(&choosing.choice.new, &forecast), ways_to_room(&choosing.choice.new)),
        };
        if let Some(why) = lack {
            if self.waits_for_room(&mut choosing.room, &why, &forecast, &choosing.choice.new) {
                return State::Choose(choosing);
            }
            return self.finish(Ok(Summary::new(Outcome::Unplaced, why).hint(way_out)));
        }
        if choosing.steps.is_some() {
            return self.accept_maintenance(*choosing);
        }
        let steps = choosing.maintenance.as_steps(forecast.first_steps);
        choosing.choice = choose(choosing.wanted, &target.capabilities, &steps, Marking::default());
        let new = &mut choosing.choice.new;
        let mut surged = steps.iter().filter(|step| new.of(&step.group).extra > 0);
        if let Some(refusal) = surged.find_map(|step| refuse_second_copy(choosing.wanted, step)) {
            return self.finish(Err(refusal));
        }
        choosing.steps = Some(steps);
        if new.is_empty() {
            return self.accept_maintenance(*choosing);
        }
        for group in &choosing.without_batches {
            new.0.entry(group.clone()).or_default().batch_size = Some(1);
        }
        choosing.maintenance.verdicts = None;
        self.forecast_maintenance(choosing)
    }

    fn accept_maintenance(&mut self, choosing: Choosing) -> State {
        let Choosing { maintenance, wanted, policy, steps, choice, .. } = choosing;
        if let Some(refusal) = maintenance.breaks_min_available(&policy, &choice.new) {
            return self.finish(Err(refusal));
        }
        self.tell_choice(wanted, &steps.unwrap_or_default(), &choice);
        let start = match self.ask().dry_run {
            true => Start::DryRun(outline(&self.name.target, &maintenance, &choice.new)),
            false => Start::Lock(Claim::OutwaitDead),
        };
        self.planned = Some(Box::new(Planned { maintenance, version: self.name.version }));
        self.plan.temporary = choice.new;
        let current = self.target.current().cloned().unwrap_or_default();
        self.survey_and_start(self.resolve_for(&current).unwrap_or_default(), &current.groups, start)
    }

    /// With the lock, and the target and the record as they are now.
    pub(super) fn begin_maintenance(&mut self, Planned { maintenance, version }: Planned) -> State {
        let (target, surge) = (self.target.clone(), PlatformCommand::Surge(self.plan.temporary.clone()));
        let changed = Error::changed_meanwhile(&self.name.target);
        let made = target.version(version + 1).filter(|made| {
            recall(&target, &self.records.record, made).0.maintenance.as_deref() == Some(&maintenance)
        });
        if let Some(made) = made {
            self.subject = Some(target.name_of(made));
            return self.go_on();
        }
        if let Some(result) = self.result_of(&surge) {
            return self.refused_submission(result.err().unwrap_or(changed));
        }
        self.take_up_maintenance();
        let Some(current) = target.current().filter(|current| current.number == version) else {
            return self.finish(Err(changed));
        };
        if let Some(refusal) = self.under_way() {
            return self.finish(Err(refusal));
        }
        if let Some(refused) = self.refuse_frozen() {
            return refused;
        }
        if maintenance.verdicts.is_some() {
            return self.begin_without_version(maintenance, version);
        }
        let request = &self.request;
        self.records.record.next = Some(Submission {
            version: version + 1,
            copy_of: Some(current.content.digest.clone()),
            settings: request.flags.over(current.settings.clone()),
            borrowed: target.own_values_of(current),
            had_hook: request.before_release == HookChoice::Given,
            maintenance: Some(maintenance.into()),
            baselines: self.baselines.clone(),
            ..Submission::default()
        });
        self.leave_behind("the rollout is still held", "run the same command again");
        self.write(current, surge)
    }

    fn begin_without_version(&mut self, maintenance: Maintenance, version: u64) -> State {
        let (mut id, who) = (DefaultHasher::new(), &self.request.identity);
        (self.now.time, &who.who, who.pid, &self.name.key).hash(&mut id);
        let record = Record {
            rollout: format!("{:016x}", id.finish()),
            version,
            made_at: Some(self.now.time),
            maintenance: Some(maintenance.into()),
            memory: Memory { baselines: self.baselines.clone(), ..Memory::default() },
            ..Record::default()
        };
        self.target = Arc::new(self.target.with_rollout_of(&record));
        self.subject = self.target.current().map(|current| self.target.name_of(current));
        self.records.nest(record);
        self.records.save_record();
        self.plan.temporary = Temporary::default();
        self.go_on()
    }
}
