//! Scenarios and faults that are drawn from seeds.

use std::{collections::BTreeMap, env, ops::Range, sync::Mutex, thread};

use fastrand::Rng;

use super::{Undisturbed, oracle, scenario::Scenario, world::World};

/// As many seeds as fit in a minute on two cores, unoptimised.
const SEEDS: Range<u64> = 0..4000;
/// This many seeds in a row draw different faults for one scenario, and so share its undisturbed run.
const DRAWS: u64 = 4;

fn play_undisturbed(number: u64, is_traced: bool) -> Result<Undisturbed, String> {
    let is_maintenance = number % 4 == 3;
    let draw = if is_maintenance { Scenario::draw_maintenance } else { Scenario::draw };
    Undisturbed::play(&draw(&mut Rng::with_seed(number)), number, is_traced)
}

fn disturb(undisturbed: &Undisturbed, seed: u64) -> Result<World, String> {
    let mut scenario = Scenario::clone(&undisturbed.world.scenario);
    scenario.draw_faults(&mut Rng::with_seed(!seed), &undisturbed.world.requests);
    undisturbed.compare(scenario, seed)
}

/// People meddle, and for every other seed there are faults too.
fn meddle(undisturbed: &Undisturbed, seed: u64) -> Result<World, String> {
    let (mut scenario, mut rng) = (Scenario::clone(&undisturbed.world.scenario), Rng::with_seed(!seed));
    if !seed.is_multiple_of(2) {
        scenario.draw_faults(&mut rng, &undisturbed.world.requests);
    }
    scenario.draw_meddling(&mut rng, &undisturbed.world.requests);
    let mut world = World::new(scenario, seed, undisturbed.world.transcript.is_some());
    world.play_meddled().map_err(|why| world.explain(&why))?;
    Ok(world)
}

type Disturb = fn(&Undisturbed, u64) -> Result<World, String>;

fn replay(seed: u64, disturb: Disturb) -> Result<World, String> {
    disturb(&play_undisturbed(seed / DRAWS, true)?, seed)
}

fn assert_pass(seeds: &[u64], disturb: Disturb) {
    seeds.iter().for_each(|seed| assert_eq!(replay(*seed, disturb).err(), None, "seed {seed}"));
}

#[derive(Default)]
struct Tally {
    /// How often each rule had something to judge.
    judged: BTreeMap<&'static str, usize>,
    failed: Vec<u64>,
}

fn play_all(seeds: &Range<u64>, disturb: Disturb) -> Tally {
    // A long run goes on after a failure, to find more than one.
    let most_failures = (seeds.end - seeds.start).div_ceil(5000) as usize;
    let (numbers, tally) =
        (Mutex::new(seeds.start / DRAWS..seeds.end.div_ceil(DRAWS)), Mutex::new(Tally::default()));
    let next =
        || numbers.lock().unwrap().next().filter(|_| tally.lock().unwrap().failed.len() < most_failures);
    let work = || {
        while let Some(number) = next() {
            let undisturbed = play_undisturbed(number, false);
            for seed in (number * DRAWS..(number + 1) * DRAWS).filter(|seed| seeds.contains(seed)) {
                let world = undisturbed.as_ref().map_err(String::clone).and_then(|calm| disturb(calm, seed));
                let mut tally = tally.lock().unwrap();
                match world {
                    Ok(world) => {
                        for (rule, times) in world.oracle.judged {
                            *tally.judged.entry(rule).or_default() += times;
                        }
                    }
                    Err(why) => {
                        println!("seed {seed}: {}", why.lines().nth(1).unwrap());
                        tally.failed.push(seed);
                    }
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    tally.into_inner().unwrap()
}

pub fn chosen(usual: Range<u64>) -> Range<u64> {
    env::var("SIMULATION_SEEDS").map_or(usual, |text| {
        let (from, to) = text.split_once("..").expect("SIMULATION_SEEDS is a range, such as 0..100");
        from.parse().unwrap()..to.parse().unwrap()
    })
}

/// Returns how many rules had something to judge, if there were enough seeds to expect that of all.
fn assert_all_pass(usual: Range<u64>, disturb: Disturb) -> Option<usize> {
    let seeds = chosen(usual);
    let Tally { judged, failed } = play_all(&seeds, disturb);
    if let Some(&seed) = failed.iter().min() {
        let story = replay(seed, disturb).err().unwrap();
        panic!("{story}\nSIMULATION_SEEDS={seed}..{} replays this", seed + 1);
    }
    judged.iter().for_each(|(rule, times)| println!("{times:10}  {rule}"));
    (seeds.end - seeds.start >= SEEDS.end).then_some(judged.len())
}

#[test]
fn no_fault_breaks_a_rule_or_changes_the_end() {
    let judged = assert_all_pass(SEEDS, disturb);
    assert!(judged.is_none_or(|rules| rules == oracle::RULES), "each rule must have had something to judge");
}

#[test]
fn no_meddling_breaks_a_rule() {
    assert_all_pass(0..SEEDS.end / 2, meddle);
}

#[test]
fn an_unchanged_job_that_serves_again_exits_0_though_a_waived_instance_is_bad() {
    assert_pass(&[8913, 17784, 24795], disturb);
}

#[test]
fn a_repeated_drain_that_fails_names_the_extra_instances_of_the_first() {
    assert_pass(&[12909, 22061], disturb);
}

#[test]
fn a_restart_whose_record_is_lost_is_not_reverted_like_a_new_version() {
    assert_pass(&[27948], disturb);
}

#[test]
fn the_extra_instances_of_a_failure_keep_their_delay_and_their_service_through_what_follows() {
    assert_pass(&[4883, 8005, 12820, 14401], meddle);
}

#[test]
fn a_move_that_is_scaled_while_nomad_does_not_answer_is_neither_closed_nor_called_a_success() {
    assert_pass(&[29887], meddle);
}

#[test]
fn a_seed_replays_exactly() {
    let transcript = |seed| replay(seed, disturb).ok().unwrap().transcript.unwrap();
    (0..10).for_each(|seed| assert_eq!(transcript(seed), transcript(seed)));
    assert_ne!(transcript(0), transcript(1));
}
