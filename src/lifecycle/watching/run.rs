//! Watches one version to the end. Blocking queries only say when to look, and all evidence comes from fresh reads.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    health::{Examiner, Health},
    limits::Limits,
    next::{Next, PATIENCE, Spells, awaits_rollback, next},
};
use crate::{
    lifecycle::{
        case::{Case, Flow, Halt, PATIENTLY, Writes},
        endings::fit_cause,
        gating::Sight,
        messages::{Call, Command, Input, Reply},
        routine::reply_of,
    },
    model::{
        Awaited, Error, Event, GoneBad, InstanceState, Instances, Moment, Observation, Outcome, Phase,
        Policy, Readings, Result, RolloutName, Sequel, Summary, Watch, span,
    },
};

const READ_INTERVAL: Duration = Duration::from_secs(4);
const SHORT_PAUSE: Duration = Duration::from_secs(1);
const MEASURE_INTERVAL: Duration = Duration::from_secs(10);

struct Watcher<'a> {
    case: &'a mut Case,
    /// As it was last read or written.
    watch: Watch,
    lasts: Duration,
    ends_at: Moment,
    policy: Policy,
    examiner: Examiner,
    limits: Option<Limits>,
    spells: Spells,
    /// The start of the last trouble that was told.
    told: Option<Timestamp>,
    has_begun: bool,
    lacks_metrics: bool,
}

/// `obstacle` is why the rollback that an earlier watch called for was not submitted.
pub async fn watch(case: &mut Case, obstacle: Option<String>) -> Flow<Summary> {
    case.instances = Instances::Watched;
    case.peek(PATIENTLY).await?.map_err(Error::from)?;
    let Some(mut watcher) = Watcher::start(case)?.map(Box::new) else {
        return Ok(Summary::new(Outcome::Unchanged, ""));
    };
    let what = format!("{} is rolled out, and this command no longer watches it", watcher.name().name());
    watcher.case.leave_behind(what, "to go on watching, run the same command again");
    let obstacle = obstacle.map(|why| fit_cause(watcher.case, &why));
    if watcher.is_current().await? {
        match watcher.watch.trouble().cloned() {
            None => watcher.rest().await?,
            Some(gone_bad) if obstacle.is_some() && obstacle != gone_bad.obstacle => {
                watcher.store(GoneBad { obstacle, ..gone_bad }).await?;
            }
            Some(_) => {}
        }
    }
    loop {
        let blindness = watcher.step().await?;
        if let Some(why) = blindness.filter(|_| watcher.case.now().moment >= watcher.ends_at + PATIENCE) {
            let message =
                format!("{} could not be seen at the end of its watch: {why}", watcher.name().name());
            return Err(Error::unavailable(message).hint("run `sluicegate doctor`").into());
        }
    }
}

impl<'a> Watcher<'a> {
    /// `None` if there is nothing to watch.
    fn start(case: &'a mut Case) -> Result<Option<Self>> {
        let (progress, now) = (&case.records.progress, case.now());
        let Some(watch) = progress.watch.as_deref().cloned() else { return Ok(None) };
        let resolved = case.settings_for(&case.target.current().cloned().unwrap_or_default()).resolve()?;
        let lasts = match case.request.conduct.stays {
            true => watch.lasts.or(case.request.flags.resolve()?.watch).unwrap_or(Watch::USUAL),
            false => resolved.watch.unwrap_or_default(),
        };
        let left: Option<Duration> =
            progress.watch_ends(lasts).and_then(|end| end.duration_since(now.time).try_into().ok());
        if left.is_none() && watch.trouble().is_none() {
            return Ok(None);
        }
        let passed = progress.instances.iter().filter(|it| it.state == InstanceState::Approved);
        let mut examiner = Examiner::default();
        (examiner.proven, examiner.excused) =
            (passed.map(|it| it.id.clone()).collect(), watch.excused.clone());
        let is_analysed = case.request.has_prometheus && !case.change().goes_back();
        Ok(Some(Self {
            limits: resolved.analysis.as_deref().filter(|_| is_analysed).and_then(Limits::of),
            ends_at: now.moment + left.unwrap_or_default(),
            policy: resolved.policy,
            spells: Spells::default(),
            told: None,
            has_begun: false,
            lacks_metrics: false,
            case,
            watch,
            lasts,
            examiner,
        }))
    }

    fn name(&self) -> RolloutName {
        let progress = &self.case.records.progress;
        RolloutName { id: progress.rollout.clone(), version: self.watch.version, ..self.case.name.clone() }
    }

    /// Reads everything afresh, and does the one thing that follows. Returns why it cannot see, if that is all that
    /// keeps the watch from ending.
    async fn step(&mut self) -> Flow<Option<String>> {
        let (health, blindness) = self.read().await?;
        let (now, is_marked) = (self.case.now(), self.watch.trouble().is_some());
        self.spells.note(&health, now.moment);
        let is_over = now.moment >= self.ends_at;
        let may_roll_back = blindness.is_some() && self.awaits_rollback();
        match self.next(&health) {
            Next::MarkBad(evidence) => {
                let (evidence, name) = (fit_cause(self.case, &evidence), self.name());
                let since = now.time.checked_sub(PATIENCE).unwrap_or(now.time);
                let (version, rollout) = (name.version, name.id);
                self.store(GoneBad { version, rollout, since, evidence, ..GoneBad::default() }).await?;
            }
            Next::MarkRecovered => {
                if let Some(gone_bad) = self.end_trouble(false).await? {
                    self.case.tell(Event::Recovered(self.name(), gone_bad));
                }
            }
            Next::RollBack => {
                let sequel = Sequel::RollBack { name: self.name(), release: self.watch.release.clone() };
                return Err(Summary { sequel: Some(sequel.into()), ..self.failure() }.into());
            }
            Next::Rest if is_marked && !self.case.request.conduct.stays && !may_roll_back => {
                return Err(self.failure().into());
            }
            Next::Rest if !is_marked && is_over && blindness.is_none() => {
                let message = format!("its watch of {} is over", span(self.lasts));
                return Err(Summary::new(Outcome::Succeeded, message).into());
            }
            Next::Rest if blindness.is_none() && !self.case.records.progress.is_open() => {
                self.case.sleep(SHORT_PAUSE).await?;
                self.rest().await?;
            }
            Next::Rest | Next::ReadAgain => self.case.sleep(READ_INTERVAL).await?,
        }
        Ok(blindness.filter(|_| !is_marked))
    }

    fn next(&self, health: &Health) -> Next {
        next(health, &self.spells, self.watch.trouble().is_some(), self.awaits_rollback())
    }

    fn awaits_rollback(&self) -> bool {
        awaits_rollback(&self.case.records.progress, self.lasts, self.case.now().time)
    }

    /// With why something cannot be seen.
    async fn read(&mut self) -> Flow<(Health, Option<String>)> {
        let looked = self.case.look_again().await?;
        if let Err(error) = looked.and(self.case.peek(PATIENTLY).await?.map_err(Error::from)) {
            return Ok((Health::Unsure, Some(error.message)));
        }
        if !self.is_current().await? {
            return Ok((Health::Unsure, None));
        }
        let seen = self.case.read(Instances::Watched, Some(self.policy.clone())).await?;
        if let Some(queries) = self.limits.as_ref().map(Limits::queries) {
            let readings = self.case.measure(queries).await?;
            self.take_readings(&readings, &seen);
        }
        // Its instances are being replaced, and the next look will say by what.
        let health = if is_outdated(&seen) { Health::Unsure } else { self.examine(&seen) };
        Ok((health, seen.blindness().map(|blind| blind.0.clone())))
    }

    /// Takes in what was just read, and ends the watch if another release has come. False during a restart or a
    /// move, whose gate judges the instances.
    async fn is_current(&mut self) -> Flow<bool> {
        let (target, progress) = (self.case.target.clone(), &self.case.records.progress);
        let (is_open, has_failed) = (progress.is_open(), progress.has_failed());
        let stored = progress.watch.as_deref().filter(|stored| stored.release == self.watch.release).cloned();
        let is_on_record = stored.is_some();
        self.watch = stored.unwrap_or_else(|| self.watch.clone());
        self.tell_of_trouble();
        let is_same = target.current().is_some_and(|it| it.release_digest() == self.watch.release);
        if !is_same || !is_on_record || target.is_stopped {
            let end = self.stopped("it has been replaced or stopped");
            if is_on_record && !is_open {
                self.end_trouble(true).await?;
            }
            return Err(end);
        }
        if has_failed && self.watch.trouble().is_none() {
            return Err(self.stopped("a later rollout of it has failed"));
        }
        // A supervisor watches again once that rollout has ended.
        if is_open && self.case.request.conduct.stays {
            return Err(self.stopped("a rollout is under way"));
        }
        Ok(!is_open)
    }

    fn examine(&mut self, seen: &Observation) -> Health {
        self.examiner.is_suspect = self.watch.trouble().is_some();
        let of_instances = self.examiner.examine(seen, &self.policy, self.case.now().moment);
        self.limits.iter().map(|limits| limits.health.clone()).fold(of_instances, Health::max)
    }

    fn take_readings(&mut self, readings: &Result<Readings>, seen: &Observation) {
        if let (false, Err(error)) = (std::mem::replace(&mut self.lacks_metrics, readings.is_err()), readings)
        {
            self.case.warn(format!("the limits of {} are not watched for now: {error}", self.name().name()));
        }
        let now = self.case.now().moment;
        self.limits.iter_mut().for_each(|limits| limits.take(readings, seen, &self.policy, now));
    }

    /// Until the watches show something that matters, or the time is up.
    async fn rest(&mut self) -> Flow<()> {
        let port = self.case.port.clone();
        let (mut sight, mut measures_at, mut awaited) = (Sight::default(), Some(Moment::ZERO), None);
        port.send(Command::Watch(Instances::Watched));
        while self.watch.trouble().is_some() || !port.has_come(self.ends_at) {
            if sight.seen.is_whole(&self.policy) {
                self.tell_of_beginning();
                let health = self.examine(&sight.seen);
                if is_outdated(&sight.seen) || self.next(&health) != Next::Rest {
                    break;
                }
                let wanted = Awaited { entry: !self.examiner.found_all_good, every_change: false };
                if awaited.replace(wanted) != Some(wanted) {
                    port.send(Command::Await(wanted));
                }
                self.examiner.next_deadline(port.now().moment).map(|deadline| port.has_come(deadline));
                if let Some(limits) = &self.limits
                    && measures_at.take_if(|time| port.has_come(*time)).is_some()
                {
                    port.send(Command::Measure(limits.queries()));
                }
            }
            match self.case.next_input(Writes::Held).await? {
                Some(Input::Platform(seen)) => sight.saw_platform(self.case, &self.policy, seen),
                Some(Input::Catalog(query, seen)) => sight.saw_catalog(query, seen),
                Some(Input::Measured(readings)) => {
                    self.take_readings(&readings, &sight.seen);
                    measures_at = Some(port.now().moment + MEASURE_INTERVAL);
                }
                _ => {}
            }
        }
        port.send(Command::StopWatching);
        // The gatekeeper of a new version goes first, since it may have to pause that.
        if is_outdated(&sight.seen) { self.case.sleep(SHORT_PAUSE).await } else { Ok(()) }
    }

    /// Returns whether it was stored. If not, the next step reads what is there instead.
    async fn store(&mut self, gone_bad: GoneBad) -> Flow<bool> {
        let new = Watch { gone_bad: Some(gone_bad), ..self.watch.clone() };
        let call = Call::SwapWatch(self.case.records.progress.clone().into(), new.clone().into());
        let result = self.case.ask(call, reply_of!(Reply::WatchSwapped)).await?;
        let is_stored = matches!(result, Ok(true));
        match result {
            Ok(true) => {
                self.case.records.progress.watch = Some(new.clone().into());
                self.watch = new;
                self.tell_of_trouble();
            }
            Err(error) if error.is_lasting() => return Err(Error::from(error).into()),
            _ => self.case.sleep(SHORT_PAUSE).await?,
        }
        Ok(is_stored)
    }

    /// Returns the trouble, if this watcher has ended it.
    async fn end_trouble(&mut self, was_replaced: bool) -> Flow<Option<GoneBad>> {
        let Some(gone_bad) = self.watch.trouble().cloned() else { return Ok(None) };
        let ended = GoneBad { until: Some(self.case.now().time), was_replaced, ..gone_bad };
        Ok(self.store(ended.clone()).await?.then_some(ended))
    }

    fn tell_of_beginning(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) && self.watch.trouble().is_none() {
            let left = self.ends_at.saturating_sub(self.case.now().moment).as_secs_f64().ceil();
            self.case.note(format!(
                "watching {} for {}",
                self.name().name(),
                span(Duration::from_secs_f64(left))
            ));
        }
    }

    /// Whoever has found it.
    fn tell_of_trouble(&mut self) {
        let Some(gone_bad) = self.watch.trouble() else { return };
        if self.told.replace(gone_bad.since) != Some(gone_bad.since) {
            self.case.tell(Event::GoneBad(self.name(), gone_bad.clone()));
        }
    }

    fn failure(&self) -> Summary {
        let name = &self.case.name;
        let message = self.watch.gone_bad.as_ref().map(|gone_bad| gone_bad.sentence(&name.target));
        let hint = match self.watch.has_way_back {
            true => format!("to go back, run: {}", name.command("rollback")),
            false => format!("see: {}", name.command("status")),
        };
        Summary::new(Outcome::Failed, message.unwrap_or_default()).hint(hint)
    }

    /// Another watcher may have found it bad, and have rolled it back already.
    fn stopped(&self, why: &str) -> Halt {
        let status = format!("see: {}", self.case.name.command("status"));
        let summary = match self.watch.lasting_trouble().is_some() {
            true => Summary::new(Outcome::Failed, format!("{}; {why}", self.failure().message)),
            false => {
                Summary::new(Outcome::Superseded, format!("stopped watching {}: {why}", self.name().name()))
            }
        };
        summary.hint(status).into()
    }
}

fn is_outdated(seen: &Observation) -> bool {
    seen.snapshot().is_some_and(|snapshot| matches!(snapshot.phase, Phase::Superseded(_)))
}
