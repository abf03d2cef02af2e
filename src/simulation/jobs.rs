//! The jobs of a stack or a drain, each in a world of its own, on one clock.
//!
//! Each job's change is a real lifecycle, with its own faults and its own oracle. It runs in the process of its parent,
//! which is the stack or the drain, so the death of one is the death of all.

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{self, RefUnwindSafe},
    thread,
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    scenario::{FaultKind, Millis, Scenario},
    seeds::chosen,
    world::{LONGEST_RUN, World},
};
use crate::{
    lifecycle::{Now, Routine},
    model::Summary,
};

/// When the clock starts. The instances that are already running have long passed their checks by then.
const START: Millis = 10_000;

/// The worlds of several jobs, and the parents that change them. Parents are known by number, and take inputs of type
/// `I`.
pub struct Jobs<I> {
    pub worlds: Vec<World>,
    pub now: Millis,
    children: Vec<Child>,
    inputs: Vec<(Millis, usize, I)>,
    wakes: BTreeMap<usize, Millis>,
    /// A log of what the parents have done, if the run is traced.
    story: Option<Vec<(Millis, String)>>,
}

struct Child {
    parent: usize,
    job: usize,
    process: usize,
}

pub enum News<I> {
    Input(I),
    JobEnded(usize, Box<Summary>),
    Death,
}

impl<I: Default> Jobs<I> {
    pub fn new(scenarios: Vec<Scenario>, seed: u64, is_traced: bool) -> Self {
        let worlds = scenarios.into_iter().map(|scenario| World::new(scenario, seed, is_traced)).collect();
        let (children, inputs, wakes) = Default::default();
        let mut jobs = Self { worlds, now: 0, children, inputs, wakes, story: is_traced.then(Vec::new) };
        jobs.wait(START);
        jobs
    }

    /// The same jobs from the start, with faults at some of the requests that these have made.
    pub fn with_faults(&self, rng: &mut Rng) -> Vec<Scenario> {
        let disturb = |world: &World| {
            let mut scenario = Scenario::clone(&world.scenario);
            if !world.requests.is_empty() {
                scenario.draw_faults(rng, &world.requests);
            }
            // A lost KV would take the records by which a parent is judged.
            scenario
                .faults
                .retain(|fault| ![FaultKind::LostKv, FaultKind::SecondGatekeeper].contains(&fault.kind));
            scenario
        };
        self.worlds.iter().map(disturb).collect()
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_millisecond(self.now as i64).unwrap()
    }

    pub fn trace(&mut self, line: impl FnOnce() -> String) {
        if let Some(story) = &mut self.story {
            story.push((self.now, line()));
        }
    }

    /// Gives an input to a parent, and returns the parent's commands.
    pub fn deliver<C>(&mut self, parent: usize, routine: &mut Routine<I, C>, input: I) -> Vec<C> {
        let turn = routine.step(
            input,
            Now { moment: Duration::from_millis(self.now), time: self.time(), ..Now::default() },
        );
        self.wakes.remove(&parent);
        self.wakes.extend(turn.wake.map(|wake| (parent, wake.as_millis() as Millis)));
        turn.commands
    }

    pub fn send(&mut self, parent: usize, delay: Millis, input: I) {
        self.inputs.push((self.now + delay, parent, input));
    }

    /// Makes the process that was last started in this job's world a child of `parent`.
    pub fn adopt(&mut self, parent: usize, job: usize) {
        self.children.push(Child { parent, job, process: self.worlds[job].processes.len() - 1 });
    }

    /// The jobs that each parent is at work on.
    pub fn running(&self) -> impl Iterator<Item = (usize, usize)> {
        self.children.iter().map(|child| (child.parent, child.job))
    }

    pub fn kill(&mut self, parent: usize) {
        self.wakes.remove(&parent);
        self.inputs.retain(|(_, of, _)| *of != parent);
        for Child { job, process, .. } in self.children.extract_if(.., |child| child.parent == parent) {
            if self.worlds[job].processes[process].lifecycle.is_some() {
                self.worlds[job].end(process, None, false);
            }
        }
    }

    /// Runs the worlds until there is news for a parent.
    pub fn next(&mut self) -> (usize, News<I>) {
        loop {
            let has_ended = |it: &Child| self.worlds[it.job].processes[it.process].lifecycle.is_none();
            if let Some(at) = self.children.iter().position(has_ended) {
                let Child { parent, job, process } = self.children.remove(at);
                let end = self.worlds[job].people.ends.iter().find(|(id, _)| *id == process);
                return (
                    parent,
                    end.map_or(News::Death, |(_, summary)| News::JobEnded(job, summary.clone().into())),
                );
            }
            if let Some(at) = self.inputs.iter().position(|(time, ..)| *time <= self.now) {
                let (_, parent, input) = self.inputs.remove(at);
                return (parent, News::Input(input));
            }
            if let Some((parent, _)) = self.wakes.extract_if(.., |_, time| *time <= self.now).next() {
                return (parent, News::Input(I::default()));
            }
            let due = self.inputs.iter().map(|(time, ..)| *time).chain(self.wakes.values().copied()).min();
            assert!(due.is_some() || !self.children.is_empty(), "it waits for nothing");
            self.step(due.unwrap_or(Millis::MAX));
        }
    }

    pub fn wait(&mut self, time: Millis) {
        let until = self.now + time;
        while self.now < until {
            self.step(until);
        }
    }

    /// From here on no fault strikes, and those that have struck are over.
    pub fn calm_down(&mut self) {
        self.worlds.iter_mut().for_each(|world| world.is_calm = true);
        let ends = self.worlds.iter().flat_map(|world| &world.struck).map(|(_, until)| *until);
        self.wait(ends.max().unwrap_or(0).saturating_sub(self.now));
    }

    /// Lets one thing happen, unless nothing does before the limit.
    fn step(&mut self, limit: Millis) {
        let times = self.worlds.iter().map(World::next_time).enumerate();
        let next = times.min_by_key(|(_, time)| *time).filter(|(_, time)| *time <= limit);
        self.now = next.map_or(limit, |(_, time)| time);
        assert!(self.now < LONGEST_RUN, "it never ends");
        self.worlds.iter_mut().for_each(|world| world.now = self.now);
        if let Some((job, _)) = next {
            self.worlds[job].step();
            let broken = self.worlds[job].oracle.violations.first();
            assert!(broken.is_none(), "it is not true of job {job} that {}", broken.unwrap());
        }
    }
}

impl<I> Drop for Jobs<I> {
    fn drop(&mut self) {
        let Some(mut story) = self.story.take().filter(|_| thread::panicking()) else { return };
        for (job, world) in self.worlds.iter().enumerate() {
            story.extend(
                world.transcript.iter().flatten().map(|(at, line)| (*at, format!("job {job}: {line}"))),
            );
        }
        story.sort_by_key(|(at, _)| *at);
        story.iter().take(5000).for_each(|(at, line)| println!("{at:7} {line}"));
        self.worlds.iter().for_each(|world| println!("{:?}", world.scenario));
    }
}

/// Calls `play` with each seed, and whether to trace the run. Returns its result for each seed.
pub fn play_seeds<T>(usual: Range<u64>, play: impl Fn(u64, bool) -> T + RefUnwindSafe) -> Vec<T> {
    let (mut results, mut failed) = (Vec::new(), Vec::new());
    for seed in chosen(usual) {
        match panic::catch_unwind(|| play(seed, false)) {
            Ok(result) => results.push(result),
            Err(why) => {
                let why = why.downcast_ref::<String>().map(String::as_str).or(why.downcast_ref().copied());
                println!("seed {seed}: {}", why.unwrap_or_default());
                failed.push(seed);
            }
        }
    }
    if let Some(&seed) = failed.first() {
        println!("SIMULATION_SEEDS={seed}..{} replays this", seed + 1);
        play(seed, true);
    }
    assert!(failed.is_empty(), "seeds {failed:?} fail");
    results
}
