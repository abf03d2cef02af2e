//! The clock, the network and the faults.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use fastrand::Rng;

use super::{
    consul::Consul,
    nomad::{Check, Form, Job, Nomad, Status, Task},
    oracle::{Oracle, Rules},
    people::People,
    process::{Lane, Process, WATCHES},
    scenario::{Fault, FaultKind, Millis, Person, Scenario},
    server::Request,
};
use crate::lifecycle::{Input, Reply};

/// Far beyond every deadline of a scenario.
pub const LONGEST_RUN: Millis = 4_000_000;
const PEOPLE_LOOK_EVERY: Millis = 700;

pub enum Happening {
    Request(Box<Request>),
    Input(usize, Lane, u32, Box<Input>),
    Thaw(usize),
    SessionEnds(String),
    /// A fault is over.
    Nothing,
    PeopleLook,
}

pub struct World {
    pub scenario: Arc<Scenario>,
    pub rng: Rng,
    pub now: Millis,
    pub nomad: Nomad,
    pub consul: Consul,
    pub oracle: Oracle,
    pub people: People,
    pub processes: Vec<Process>,
    /// The label of each request so far.
    pub requests: Vec<&'static str>,
    /// Each fault that has struck, with its end.
    pub struck: Vec<(FaultKind, Millis)>,
    /// No more faults strike.
    pub is_calm: bool,
    /// What each process has said and sent, if the run is traced.
    pub transcript: Option<Vec<(Millis, String)>>,
    queue: BinaryHeap<Reverse<(Millis, usize)>>,
    happenings: Vec<Option<Happening>>,
}

impl World {
    /// A world in which version 0 of the job is running, unless the scenario is about a first version.
    pub fn new(scenario: Scenario, seed: u64, is_traced: bool) -> Self {
        let mut world = Self {
            people: People::new(&scenario),
            scenario: scenario.into(),
            rng: Rng::with_seed(seed),
            now: 0,
            nomad: Nomad::default(),
            consul: Consul::default(),
            oracle: Oracle::default(),
            processes: Vec::new(),
            requests: Vec::new(),
            struck: Vec::new(),
            is_calm: false,
            transcript: is_traced.then(Vec::new),
            queue: BinaryHeap::new(),
            happenings: Vec::new(),
        };
        if !world.scenario.is_first_version {
            let form = if world.scenario.is_native { Form::Manual } else { Form::Own };
            world.register(Job::new(1, world.scenario.count, form), 0, Rules::default()).unwrap();
            (world.nomad.versions[0].status, world.nomad.versions[0].is_stable) = (Status::Successful, true);
            for id in 0..world.nomad.allocations.len() {
                world.nomad.set(id, Task::Running, Check::Passing, 0);
                (world.nomad.allocations[id].healthy, world.nomad.allocations[id].due) = (Some(true), None);
            }
        }
        world.at(10_000, Happening::PeopleLook);
        world
    }

    /// Runs the world until `is_done`. Returns false if that takes too long.
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> bool {
        while !is_done(self) {
            if self.now >= LONGEST_RUN {
                return false;
            }
            self.step();
        }
        true
    }

    /// When something happens next. People never cease to look, so something always does.
    pub fn next_time(&self) -> Millis {
        let Reverse((at, _)) = *self.queue.peek().unwrap();
        self.nomad.allocations.iter().filter_map(|it| it.due).fold(at, Millis::min)
    }

    pub fn step(&mut self) {
        self.now = self.next_time();
        match self.nomad.allocations.iter().position(|it| it.due == Some(self.now)) {
            Some(id) => self.nomad.step(id, &self.scenario, self.now),
            None => {
                let Reverse((_, number)) = self.queue.pop().unwrap();
                let happening = self.happenings[number].take().unwrap();
                self.happen(happening);
            }
        }
        self.serve_watches();
    }

    pub fn at(&mut self, time: Millis, happening: Happening) {
        self.queue.push(Reverse((time, self.happenings.len())));
        self.happenings.push(Some(happening));
    }

    pub fn latency(&mut self) -> Millis {
        if self.scenario.is_scripted { 10 } else { self.rng.u64(1..=40) }
    }

    pub fn has(&self, kind: FaultKind) -> bool {
        self.struck.iter().any(|(struck, until)| *struck == kind && self.now < *until)
    }

    pub fn has_had(&self, kinds: &[FaultKind]) -> bool {
        self.struck.iter().any(|(struck, _)| kinds.contains(struck))
    }

    pub fn has_lost_records(&self) -> bool {
        self.has_had(&[FaultKind::LostKv]) || self.people.has_lost_an_override || !self.scenario.may_write_kv
    }

    pub fn trace(&mut self, id: usize, line: impl FnOnce() -> String) {
        if let Some(transcript) = &mut self.transcript {
            transcript.push((self.now, format!("{} {}", self.people.names[id], line())));
        }
    }

    /// Begins the faults that wait for this request. Returns them, so that the caller can apply those that strike the
    /// process.
    pub fn strike(&mut self, id: usize, label: &str) -> Vec<Fault> {
        let is_due = |fault: &&Fault| {
            !self.is_calm
                && fault.at == label
                && self.requests.iter().filter(|sent| **sent == label).count() == fault.nth
        };
        let faults: Vec<Fault> = self.scenario.faults.iter().filter(is_due).cloned().collect();
        for &Fault { kind, lasts, .. } in &faults {
            self.trace(id, || format!("!! {kind:?}"));
            self.struck.push((kind, self.now + lasts));
            self.at(self.now + lasts, Happening::Nothing);
            self.processes[id].was_disturbed = true;
            match kind {
                FaultKind::LostKv => self.lose_kv(),
                FaultKind::LostSession => {
                    self.consul.sessions.clone().iter().for_each(|session| self.consul.end_session(session))
                }
                FaultKind::ConsulDown if lasts > 15_000 => {
                    for session in self.consul.sessions.clone() {
                        self.at(self.now + 15_000, Happening::SessionEnds(session));
                    }
                }
                FaultKind::SecondGatekeeper => self.people.wants_second_gatekeeper = true,
                FaultKind::Relapse | FaultKind::Deregistration | FaultKind::TaskRestart | FaultKind::Flap => {
                    self.break_an_instance(kind, lasts)
                }
                FaultKind::Scaling
                | FaultKind::NomadRevert
                | FaultKind::JobStop
                | FaultKind::GarbageCollection => self.meddle(kind),
                _ => {}
            }
        }
        self.let_autoscaler_try();
        faults
    }

    pub fn lose_kv(&mut self) {
        self.consul.lose_keys();
        // Only the record says which flags a job had that is `manual` by itself. A person also does not repeat a
        // promotion or an abort.
        for (version, rules) in &mut self.oracle.rules {
            // Only the record counts waivers.
            rules.may_waive *= 2;
            if self.nomad.versions.get(*version).is_none_or(|version| version.job.form == Form::Manual) {
                *rules = rules.or(&Rules::plain(&self.scenario));
            }
        }
        self.oracle.turns.values_mut().for_each(|(_, is_lost)| *is_lost = true);
        self.people.has_lost_an_override |= self.people.has_steered;
        // A pause also shows in Nomad, but a later release's override was only in KV.
        self.oracle.held_by_person.take_if(|_| self.scenario.person == Person::UsesALaterRelease);
    }

    fn break_an_instance(&mut self, kind: FaultKind, lasts: Millis) {
        let is_fit = |id: &usize| {
            self.nomad.allocations[*id].check == Check::Passing && self.nomad.allocations[*id].version > 0
        };
        let fit: Vec<usize> = (0..self.nomad.allocations.len()).filter(is_fit).collect();
        let Some(&id) = self.rng.choice(&fit) else { return };
        self.nomad.allocations[id].has_had_a_fault = true;
        if kind == FaultKind::TaskRestart {
            return self.nomad.restart(id, self.now);
        }
        let check = if kind == FaultKind::Deregistration { Check::Unregistered } else { Check::Critical };
        self.nomad.set(id, Task::Running, check, self.now);
        self.nomad.allocations[id].due =
            Some(self.now + if kind == FaultKind::Flap { 1 + lasts % 30 } else { lasts });
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Request(request) => self.serve(*request),
            Happening::Input(id, lane, generation, input) => {
                let process = &mut self.processes[id];
                if process.generations[lane as usize] != generation {
                    return;
                }
                if process.frozen_until > self.now {
                    let thaw = process.frozen_until;
                    return self.at(thaw, Happening::Input(id, lane, generation, input));
                }
                if let Input::Reply(Reply::Looked(Ok(target))) = &*input {
                    process.looked_at = target.name.version as usize;
                }
                if WATCHES.contains(&lane) {
                    process.watch(lane).is_busy = false;
                }
                self.deliver(id, *input);
            }
            Happening::Thaw(id) => {
                let pending = std::mem::take(&mut self.processes[id].pending);
                self.carry_out(id, pending);
                let generation = self.processes[id].generations[Lane::Timer as usize];
                self.at(self.now, Happening::Input(id, Lane::Timer, generation, Input::Time.into()));
            }
            Happening::SessionEnds(session) => self.consul.end_session(&session),
            Happening::Nothing => {}
            Happening::PeopleLook => {
                self.nomad.track_health(&self.scenario, self.now);
                self.people_look();
                self.at(self.now + PEOPLE_LOOK_EVERY, Happening::PeopleLook);
            }
        }
        self.supervise();
    }

    /// Answers the watches that have news. Changes that come while a reply is on its way are merged, as in a blocking
    /// query.
    fn serve_watches(&mut self) {
        for (id, lane) in (0..self.processes.len()).flat_map(|id| WATCHES.map(|lane| (id, lane))) {
            let watch = *self.processes[id].watch(lane);
            if let Some(input) = (watch.is_on && !watch.is_busy).then(|| self.show(id, lane)).flatten() {
                self.processes[id].watch(lane).is_busy = true;
                let (arrival, generation) =
                    (self.now + self.latency(), self.processes[id].generations[lane as usize]);
                self.at(arrival, Happening::Input(id, lane, generation, input.into()));
            }
        }
    }
}
