//! One sluicegate process: a lifecycle, and the executor's part played over a network that can fail.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    adapter::key,
    nomad::Job,
    oracle::Rules,
    scenario::{FaultKind, Millis},
    world::{Happening, World},
};
use crate::{
    gate::Pulse,
    lifecycle::{Call, Command, Goal, Input, Lifecycle, LockWrite, Now, Request, Write},
    model::*,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Pipeline,
    Person,
    Supervisor(usize),
    Watcher,
}

/// A kind of work that a process has under way. New work replaces the old in its lane, whose replies are then dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Call,
    Write,
    Hook,
    Timer,
    Control,
    Platform,
    Catalog,
}

pub const WATCHES: [Lane; 3] = [Lane::Control, Lane::Platform, Lane::Catalog];

#[derive(Clone, Copy, Default)]
pub struct Watch {
    pub is_on: bool,
    pub is_busy: bool,
    /// The index that the watch last showed. `None` makes the next read a fresh one.
    pub seen: Option<u64>,
}

pub struct Process {
    pub role: Role,
    pub lifecycle: Option<Lifecycle>,
    pub key: Key,
    pub job: Option<(Job, usize)>,
    /// The rules for the version that this process submits, where that is not the pipeline's file.
    pub rules: Option<Rules>,
    pub is_override: bool,
    pub is_ungated: bool,
    pub session: Option<String>,
    pub generations: [u32; 7],
    pub watches: [Watch; 3],
    pub queries: Vec<Query>,
    /// The version that was current at its last look.
    pub looked_at: usize,
    /// The version whose instances it watches, and which of them.
    pub watched: (usize, Instances),
    pub confirmed_at: Millis,
    pub frozen_until: Millis,
    pulse: Pulse,
    next_beat: Moment,
    /// The frozen time that its lifecycle has been told of.
    told_frozen: Duration,
    /// What it had yet to do when it was frozen.
    pub pending: Vec<(Command, Millis)>,
    pub view: Arc<View>,
    pub left_behind: LeftBehind,
    pub has_started: bool,
    /// The ID of the rollout that it last began to gate.
    pub rollout: String,
    /// The purpose of that rollout, if it is a restart or a move.
    pub purpose: Option<Arc<Purpose>>,
    /// How long after it was due each release came, as the process itself reported.
    pub lags: Vec<Duration>,
    /// Something has gone wrong for it, or it has met another gatekeeper.
    pub was_disturbed: bool,
}

impl World {
    pub fn spawn(&mut self, role: Role, request: Request, job: Option<Job>) {
        self.processes.push(Process {
            role,
            job: job.map(|job| (job, self.nomad.versions.len())),
            rules: None,
            is_override: matches!(request.goal, Goal::Override(..)),
            is_ungated: matches!(&request.goal, Goal::Submit(submit) if submit.proposal.ungated.is_some()),
            lifecycle: Some(Lifecycle::new(request)),
            key: Key::default(),
            session: None,
            generations: [0; 7],
            watches: Default::default(),
            queries: Vec::new(),
            looked_at: 0,
            watched: (0, Instances::OfRollout),
            confirmed_at: 0,
            frozen_until: 0,
            pulse: Pulse::since(Duration::from_millis(self.now)),
            next_beat: Duration::from_millis(self.now),
            told_frozen: Duration::ZERO,
            pending: Vec::new(),
            view: Arc::default(),
            left_behind: LeftBehind::default(),
            has_started: false,
            rollout: String::new(),
            purpose: None,
            lags: Vec::new(),
            was_disturbed: false,
        });
        self.deliver(self.processes.len() - 1, Input::Time);
    }

    pub fn deliver(&mut self, id: usize, input: Input) {
        let now = Now {
            moment: Duration::from_millis(self.now),
            time: Timestamp::from_millisecond(self.now as i64).unwrap(),
            frozen: self.processes[id].take_frozen_time(Duration::from_millis(self.now)),
        };
        let Some(lifecycle) = &mut self.processes[id].lifecycle else { return };
        let step = lifecycle.step(input, now);
        let generation = self.replace(id, Lane::Timer);
        if let Some(wake) = step.wake {
            assert!(wake > now.moment, "the lifecycle would spin");
            let at = u64::try_from(wake.as_nanos().div_ceil(1_000_000)).unwrap();
            self.at(at, Happening::Input(id, Lane::Timer, generation, Input::Time.into()));
        }
        self.carry_out(id, step.commands.into_iter().map(|command| (command, self.now)).collect());
    }

    /// Carries out a process's commands. Each comes with the time at which it was given.
    pub fn carry_out(&mut self, id: usize, commands: Vec<(Command, Millis)>) {
        for (command, given_at) in commands {
            let process = &mut self.processes[id];
            match command {
                _ if process.lifecycle.is_none() => return,
                _ if process.frozen_until > self.now => process.pending.push((command, given_at)),
                Command::Call(_) | Command::Lock(_) | Command::Write(..) | Command::RunHook(..) => {
                    self.send(id, command, given_at)
                }
                Command::WatchControl => self.set_watch(id, Lane::Control, true),
                Command::Watch(instances) => {
                    process.watched = (process.looked_at, instances);
                    self.set_watch(id, Lane::Platform, true);
                    self.set_watch(id, Lane::Catalog, false);
                }
                Command::WatchAgain => {
                    self.set_watch(id, Lane::Platform, true);
                    self.set_watch(id, Lane::Catalog, false);
                }
                Command::WatchCatalog(queries) => {
                    process.queries = Vec::from_iter(queries);
                    let is_on = !process.queries.is_empty();
                    self.set_watch(id, Lane::Catalog, is_on);
                }
                Command::Await(_) => {}
                Command::UseKey(used) => process.key = used,
                Command::StopWatching => {
                    process.view = Arc::default();
                    self.set_watch(id, Lane::Platform, false);
                    self.set_watch(id, Lane::Catalog, false);
                    self.replace(id, Lane::Hook);
                }
                Command::Measure(queries) => {
                    let generation = process.generations[Lane::Hook as usize];
                    let readings = Input::Measured(self.measure(&queries));
                    self.at(self.now + 20, Happening::Input(id, Lane::Hook, generation, readings.into()));
                }
                Command::GateOutsideRollout(_) => self.trace(id, || "gates outside the rollout too".into()),
                Command::Explain(_) => self.trace(id, || "says on instances why they are held".into()),
                Command::Tell(event) => self.hear(id, event),
                Command::LeaveBehind(left) => process.left_behind = left,
                Command::Finish(result) => self.end(id, Some(result.unwrap_or_else(Summary::from)), true),
            }
        }
    }

    fn send(&mut self, id: usize, command: Command, given_at: Millis) {
        if matches!(command, Command::Lock(_) | Command::Write(..)) {
            assert_eq!(self.processes[id].key[1..], key()[1..], "it would write another target's keys");
        }
        let label = label(&command);
        self.trace(id, || format!("-> {label}"));
        self.requests.push(label);
        let faults = self.strike(id, label);
        let has = |kind: FaultKind| faults.iter().find(|fault| fault.kind == kind).map(|fault| fault.lasts);
        if has(FaultKind::KillBefore).or(has(FaultKind::StopBefore)).is_some() {
            return self.end(id, None, has(FaultKind::KillBefore).is_none());
        }
        if let Some(time) = has(FaultKind::FreezeBefore) {
            self.freeze(id, time);
            return self.processes[id].pending.push((command, given_at));
        }
        let lane = match command {
            Command::Call(_) => Lane::Call,
            Command::RunHook(..) => Lane::Hook,
            _ => Lane::Write,
        };
        let generation = if lane == Lane::Call {
            self.replace(id, lane)
        } else {
            self.processes[id].generations[lane as usize]
        };
        if label == "confirm" {
            self.processes[id].confirmed_at = given_at;
        }
        let loss =
            [FaultKind::LostRequest, FaultKind::LostReply].into_iter().find(|kind| has(*kind).is_some());
        let delay = has(FaultKind::SlowReply).map_or(0, |time| time.min(5000));
        let version = self.processes[id].looked_at;
        let request =
            super::server::Request { process: id, lane, generation, command, version, given_at, loss, delay };
        let arrival = self.now + self.latency();
        self.at(arrival, Happening::Request(request.into()));
        if has(FaultKind::KillAfter).or(has(FaultKind::StopAfter)).is_some() {
            self.end(id, None, has(FaultKind::KillAfter).is_none());
        } else if let Some(time) = has(FaultKind::FreezeAfter) {
            self.freeze(id, time);
        }
    }

    fn freeze(&mut self, id: usize, time: Millis) {
        let (until, expiry) = (self.now + time, self.now + self.rng.u64(10_000..20_000));
        let process = &mut self.processes[id];
        process.beat_until(Duration::from_millis(self.now));
        process.frozen_until = until;
        process.next_beat = process.next_beat.max(Duration::from_millis(until));
        self.at(until, Happening::Thaw(id));
        if let Some(session) = self.processes[id].session.clone().filter(|_| expiry < until) {
            self.at(expiry, Happening::SessionEnds(session));
        }
    }

    /// Ends a process. Without a summary, it was killed or stopped.
    pub fn end(&mut self, id: usize, summary: Option<Summary>, gives_up_lock: bool) {
        let stopped = self.processes[id].left_behind.summary(Outcome::Terminated, "stopped");
        self.trace(id, || match summary.as_ref().or(gives_up_lock.then_some(&stopped)) {
            Some(Summary { outcome, message, hint, .. }) => format!(
                "{outcome}: {message}{}",
                hint.as_ref().map(|hint| format!(" [{hint}]")).unwrap_or_default()
            ),
            None => "dies".into(),
        });
        let process = &mut self.processes[id];
        (process.lifecycle, process.watches) = (None, Default::default());
        if let Some(session) = process.session.clone() {
            // What it has sent still arrives.
            let expiry = self.now + if gives_up_lock { self.latency() } else { self.rng.u64(10_000..20_000) };
            self.at(expiry, Happening::SessionEnds(session));
        }
        self.ended(id, summary);
    }

    fn hear(&mut self, id: usize, event: Event) {
        let process = &mut self.processes[id];
        if let Event::Started { title, .. } = &event {
            (process.has_started, process.rollout) = (true, title.id.clone());
            process.purpose.clone_from(&title.purpose);
        }
        match event {
            Event::Progress(view) => {
                let before = std::mem::replace(&mut process.view, view.clone());
                let is_new =
                    |hold: &&Hold| before.groups.iter().all(|group| group.hold.as_ref() != Some(hold));
                for hold in view.groups.iter().filter_map(|group| group.hold.as_ref()).filter(is_new) {
                    self.trace(id, || format!("holds: {hold}"));
                }
            }
            Event::Note(text) => self.trace(id, || text),
            Event::Hint(text) => self.trace(id, || format!("hint: {text}")),
            Event::Warning(text) => self.trace(id, || format!("warning: {text}")),
            Event::Override(done) => self.trace(id, || done.to_string()),
            Event::Started { title, is_revert } => self.trace(id, || {
                format!("gating {}{}", title.name(), if is_revert { ", a revert" } else { "" })
            }),
            Event::Released(ids, lag) => {
                process.lags.push(lag);
                let names: Vec<&str> = ids.iter().map(InstanceId::short).collect();
                self.trace(id, || format!("released {}", names.join(", ")));
            }
            Event::Output(instance, _) => self.trace(id, || format!("stderr of {instance}")),
            Event::Job(_) => unreachable!("only a stack tells that"),
            Event::GoneBad(name, gone_bad) => self.trace(id, || gone_bad.sentence(&name.target)),
            Event::Recovered(..) => self.trace(id, || "it is good again".into()),
            Event::Slip(_) => self.trace(id, || "slip".into()),
        }
    }

    fn set_watch(&mut self, id: usize, lane: Lane, is_on: bool) {
        self.replace(id, lane);
        *self.processes[id].watch(lane) = Watch { is_on, ..Watch::default() };
    }

    fn replace(&mut self, id: usize, lane: Lane) -> u32 {
        let generation = &mut self.processes[id].generations[lane as usize];
        *generation += 1;
        *generation
    }
}

impl Process {
    /// Plays the beats of its pulse that were due before `now`.
    fn beat_until(&mut self, now: Moment) {
        while self.next_beat < now {
            self.pulse.beat(self.next_beat);
            self.next_beat += Pulse::INTERVAL;
        }
    }

    fn take_frozen_time(&mut self, now: Moment) -> Duration {
        self.beat_until(now);
        let total = self.pulse.frozen_until(now);
        total - std::mem::replace(&mut self.told_frozen, total)
    }

    pub fn watch(&mut self, lane: Lane) -> &mut Watch {
        &mut self.watches[lane as usize - Lane::Control as usize]
    }
}

pub fn label(command: &Command) -> &'static str {
    match command {
        Command::Call(Call::Look { .. }) => "look",
        Command::Call(Call::Prove { .. }) => "prove",
        Command::Call(Call::Recall(_)) => "recall",
        Command::Call(Call::Read(..)) => "read",
        Command::Call(Call::Confirm(..)) => "confirm",
        Command::Call(Call::Forecast(..) | Call::ForecastMove(..) | Call::Zones(_)) => "plan",
        Command::Call(Call::Submit { .. }) => "submit",
        Command::Call(Call::Tails(..)) => "tails",
        Command::Call(Call::AddOverride(..)) | Command::Write(Write::Override(..), _) => "add override",
        Command::Call(Call::SwapWatch(..)) => "swap watch",
        Command::Call(Call::WithdrawOverride(..)) => "withdraw override",
        Command::Call(Call::Apply(command)) => match command {
            PlatformCommand::Approve(_) => "approve",
            PlatformCommand::Pause | PlatformCommand::PauseToPace(_) => "pause",
            PlatformCommand::Resume => "resume",
            PlatformCommand::Promote => "promote",
            PlatformCommand::Restart(_) => "restart",
            PlatformCommand::RestartTasks(..) | PlatformCommand::Stop(_) => "start batch",
            PlatformCommand::ProveMayStop(_) => "prove",
            PlatformCommand::ReplaceCrashed => "replace crashed",
            PlatformCommand::Surge(_) => "surge",
            PlatformCommand::Fail { .. } => "fail",
            PlatformCommand::Delay(_) => "delay step",
            PlatformCommand::RemoveMarker => "remove marker",
            PlatformCommand::HandBack(_) => "hand back",
            PlatformCommand::Revert { .. } => "revert",
            PlatformCommand::RemoveFailed { goes_back: true } => "remove failed",
            PlatformCommand::RemoveFailed { goes_back: false } => "remove abandoned",
            PlatformCommand::Explain(_) => "explain",
            PlatformCommand::Tidy => "tidy",
            PlatformCommand::Tag { .. } => "tag",
        },
        Command::Lock(LockWrite::Take { .. }) => "take lock",
        Command::Lock(LockWrite::Rewrite(..)) => "rewrite lock",
        Command::Lock(LockWrite::Knock(_)) => "knock",
        Command::Write(Write::Record(_) | Write::Nothing, _) => "store record",
        Command::Write(Write::Progress(progress), _) if progress.outcome.is_some() => "store end",
        Command::Write(Write::Progress(_), _) => "store progress",
        Command::Write(Write::History(_) | Write::MissingHistory(_), _) => "store history",
        _ => "hook",
    }
}
