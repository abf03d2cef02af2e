//! The real `lifecycle` and `gate` against models of Nomad and Consul, through seeded faults.
//!
//! A scenario is played undisturbed, and then with faults at some of its requests. The oracle judges both
//! throughout, and the two must end alike.
//!
//! The models are fakes, since real servers cannot be failed at a chosen request. A seed draws a job, its settings,
//! what is wrong with it, a hook, what a person does, up to two supervisors and up to seven faults. One seed in four
//! draws a restart or a move. The test fails if a rule had nothing to judge. About a fifth of the seeds need not end
//! alike, for the reasons in `World::may_end_otherwise`. `meddling` adds people who use Nomad's own commands, and
//! `scripts` steers the same world by hand, for corners that seeds do not draw. `stacks`, `drains`, `adoptions`,
//! `rebalances`, `steps`, `watches` and `wants` draw scenarios of their own. docs/testing.md lists what is not checked
//! once Consul has lost its keys.
//!
//! ```sh
//! SIMULATION_SEEDS=0..40000 cargo test --release --lib seeds   # the default is 4,000; 17..18 replays one
//! cargo mutants -f 'src/gate/**' -f 'src/lifecycle/**' --shard 7/9 --sharding round-robin --cargo-arg=--lib
//! ```

mod adapter;
mod adoptions;
mod batch_job;
mod consul;
mod drains;
mod ending;
mod jobs;
mod maintenance;
mod meddling;
mod nomad;
mod oracle;
mod people;
mod process;
mod prometheus;
mod rebalances;
mod scenario;
mod scripts;
mod seeds;
mod server;
mod stacks;
mod steps;
mod wants;
mod watches;
mod world;

use self::{
    ending::Ending,
    scenario::{FaultKind, Person, Scenario},
    world::World,
};

/// A scenario that has been played without its faults.
struct Undisturbed {
    world: World,
    ending: Ending,
}

impl Undisturbed {
    fn play(scenario: &Scenario, seed: u64, is_traced: bool) -> Result<Self, String> {
        let mut world = World::new(Scenario { faults: Vec::new(), ..scenario.clone() }, seed, is_traced);
        let ending = world.play().map_err(|why| world.explain(&format!("undisturbed, {why}")))?;
        Ok(Self { world, ending })
    }

    /// Plays the scenario with its faults, and compares the ends. An error has the run's story and what went wrong.
    fn compare(&self, scenario: Scenario, seed: u64) -> Result<World, String> {
        let mut world = World::new(scenario, seed, self.world.transcript.is_some());
        let (expected, ending) = (&self.ending, world.play().map_err(|why| world.explain(&why))?);
        if world.may_end_otherwise() {
            return Ok(world);
        }
        let is_lost = world.has_had(&[FaultKind::LostKv]);
        let is_alike = if is_lost { ending.versions == expected.versions } else { ending == *expected };
        world.oracle.check("it ends as an undisturbed run does", is_alike);
        let usual = self.world.outcomes().pop().filter(|_| world.scenario.person != Person::RunsAFix);
        if let Some((usual, _)) = usual {
            for (outcome, was_disturbed) in world.outcomes() {
                // A command that lost sight of its revert has still failed.
                let may_know_less = was_disturbed || world.processes.len() > 3;
                let is_alike = outcome == usual || may_know_less && outcome.exit_code() == usual.exit_code();
                world.oracle.check("a command ends as an undisturbed one does", is_alike);
            }
        }
        match world.oracle.violations.first() {
            Some(rule) => Err(world.explain(&format!(
                "it is not true that {rule}\nundisturbed: {expected:?}\n  disturbed: {ending:?}"
            ))),
            None => Ok(world),
        }
    }
}

impl World {
    fn explain(&self, why: &str) -> String {
        let lines = self.transcript.iter().flatten().take(3000).map(|(at, line)| format!("{at:7} {line}\n"));
        format!("{}{:?}\n{why}", lines.collect::<String>(), self.scenario)
    }
}
