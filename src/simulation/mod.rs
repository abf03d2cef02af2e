//! The real `lifecycle` and `gate` against models of Nomad and Consul, through seeded faults.
//!
//! Each seed draws a scenario and plays it twice: undisturbed, and with faults at some of its requests. The oracle
//! judges both throughout, and the two must end alike. docs/testing.md says how to run more seeds, or replay one.

mod adapter;
mod cases;
mod consul;
mod ending;
mod nomad;
mod oracle;
mod people;
mod process;
mod scenario;
mod server;
mod world;

use std::{
    collections::BTreeMap,
    env,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use fastrand::Rng;

use self::{
    ending::Ending,
    scenario::{FaultKind, Scenario},
    world::World,
};

/// What fits in a minute on two cores, unoptimised.
const SEEDS: &str = "0..1500";

/// Plays the scenario without its faults and with them, and returns the second world.
fn compare(scenario: &Scenario, seed: u64, is_traced: bool, draw_faults: bool) -> Result<World, String> {
    let calm = Scenario { faults: Vec::new(), ..scenario.clone() };
    let mut undisturbed = World::new(calm, seed, is_traced);
    let expected = undisturbed.play().map_err(|why| undisturbed.explain(&format!("undisturbed, {why}")))?;
    let mut scenario = scenario.clone();
    if draw_faults {
        scenario.draw_faults(&mut Rng::with_seed(!seed), &undisturbed.requests);
    }
    let mut world = World::new(scenario, seed, is_traced);
    let ending = world.play().map_err(|why| world.explain(&why))?;
    if world.may_end_otherwise() {
        return Ok(world);
    }
    let is_lost = world.has_had(&[FaultKind::LostKv]);
    let is_alike = if is_lost { ending.versions == expected.versions } else { ending == expected };
    world.oracle.check("it ends as an undisturbed run does", is_alike);
    // A command that lost sight of its revert has still failed.
    if let Some((usual, _)) =
        undisturbed.outcomes().last().filter(|_| world.scenario.person != scenario::Person::RunsAFix)
    {
        for (outcome, was_disturbed) in world.outcomes() {
            let is_alike = outcome == *usual
                || outcome.exit_code() == usual.exit_code() && (was_disturbed || world.processes.len() > 3);
            world.oracle.check("a command ends as an undisturbed one does", is_alike);
        }
    }
    match world.oracle.violations.first() {
        Some(violation) => Err(world.explain(&describe(violation, &expected, &ending))),
        None => Ok(world),
    }
}

fn describe(violation: &str, expected: &Ending, ending: &Ending) -> String {
    format!("it is not true that {violation}\nundisturbed: {expected:?}\n  disturbed: {ending:?}")
}

impl World {
    fn explain(&self, why: &str) -> String {
        let lines = self.transcript.iter().flatten().take(400).map(|(at, line)| format!("{at:7} {line}\n"));
        format!("{}{:?}\n{why}", lines.collect::<String>(), self.scenario)
    }
}

fn simulate(seed: u64, is_traced: bool) -> Result<World, String> {
    compare(&Scenario::draw(&mut Rng::with_seed(seed)), seed, is_traced, true)
}

#[test]
fn no_fault_breaks_a_rule_or_changes_the_end() {
    let seeds = env::var("SIMULATION_SEEDS").unwrap_or(SEEDS.into());
    let (from, to): (u64, u64) =
        seeds.split_once("..").map(|(from, to)| (from.parse().unwrap(), to.parse().unwrap())).unwrap();
    let next = AtomicU64::new(from);
    let work = || {
        let mut judged = Vec::new();
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= to {
                return judged;
            }
            let Ok(world) = simulate(seed, false) else {
                next.store(to, Ordering::Relaxed);
                panic!(
                    "{}\nSIMULATION_SEEDS={seed}..{} replays this",
                    simulate(seed, true).err().unwrap(),
                    seed + 1
                );
            };
            judged = tally(judged.into_iter().chain(world.oracle.judged));
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let judged = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        tally(workers.into_iter().flat_map(|worker| worker.join().unwrap()))
    });
    judged.iter().for_each(|(rule, times)| println!("{times:10}  {rule}"));
    assert!(
        to - from < 1000 || judged.len() == oracle::RULES,
        "only {} rules had anything to judge",
        judged.len()
    );
}

fn tally(counts: impl Iterator<Item = (&'static str, usize)>) -> Vec<(&'static str, usize)> {
    let mut sums = BTreeMap::new();
    counts.for_each(|(rule, times)| *sums.entry(rule).or_default() += times);
    sums.into_iter().collect()
}

#[test]
fn a_seed_replays_exactly() {
    let transcript = |seed| simulate(seed, true).ok().unwrap().transcript.unwrap();
    (0..10).for_each(|seed| assert_eq!(transcript(seed), transcript(seed)));
    assert_ne!(transcript(0), transcript(1));
}

#[test]
fn survey() {
    let Ok(seeds) = env::var("SURVEY") else { return };
    let (from, to): (u64, u64) =
        seeds.split_once("..").map(|(from, to)| (from.parse().unwrap(), to.parse().unwrap())).unwrap();
    let mut kinds: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for seed in from..to {
        if let Err(why) =
            std::panic::catch_unwind(|| simulate(seed, false).map(drop)).unwrap_or(Err("\npanic".into()))
        {
            kinds.entry(why.lines().nth(1).unwrap().into()).or_default().push(seed);
        }
    }
    kinds
        .iter()
        .for_each(|(kind, seeds)| println!("{} {kind} {:?}", seeds.len(), &seeds[..seeds.len().min(8)]));
}
