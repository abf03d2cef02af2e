//! Jobs that are spread unevenly over three nodes, of which one may have no room.

use fastrand::Rng;

use super::{
    jobs::play_seeds,
    oracle::Rules,
    process::Role,
    scenario::{FaultKind, Scenario, pick_or},
    world::World,
};
use crate::{
    lifecycle::{Goal, Rebalance},
    model::{Purpose, Sequel},
};

const NODES: [&str; 3] = ["n0", "n1", "n2"];

impl World {
    fn counts_by_node(&self) -> [usize; 3] {
        NODES.map(|node| self.nomad.allocations.iter().filter(|it| it.is_live() && it.node == node).count())
    }

    /// Runs a rebalance as src/cli/rebalance.rs does. Returns whether it has exited 0.
    fn run_rebalance(&mut self) -> bool {
        let mut ask =
            Rebalance { by: Some("node.unique.name".into()), is_named: true, ..Rebalance::default() };
        loop {
            let (id, goal) = (self.processes.len(), Goal::Rebalance(ask.clone().into()));
            let request = self.request("rebalance", goal, true, false);
            self.spawn(Role::Pipeline, request, None);
            assert!(self.run_until(|world| world.processes[id].lifecycle.is_none()), "it never ends");
            let end = self.people.ends.iter().find(|(ended, _)| *ended == id).map(|(_, end)| end);
            match end.and_then(|end| end.sequel.as_deref()) {
                Some(Sequel::Rebalance(before)) => ask.unevenness_before = *before,
                _ => return end.is_some_and(|end| end.outcome.exit_code() == 0),
            }
        }
    }
}

/// Returns the world, and how many instances had to move.
fn play_out(scenario: Scenario, seed: u64, is_traced: bool) -> (World, usize) {
    let (mut world, rng) = (World::new(scenario.clone(), seed, is_traced), &mut Rng::with_seed(!seed));
    let full_node = pick_or(rng, 4, None, &[Some(NODES[2])]);
    (world.nomad.open_nodes, world.nomad.spreads, world.nomad.full_node) =
        (Some(NODES.into()), true, full_node);
    world.nomad.allocations.iter_mut().for_each(|it| it.node = NODES[rng.usize(..2)]);
    world.oracle.rules.insert(0, Rules { surges: false, delays: false, ..Rules::with_flags(&scenario) });
    world.oracle.starts_batches = true;
    let (fewest, most, before) = (scenario.count / 3, scenario.count.div_ceil(3), world.counts_by_node());
    let over: usize = before.iter().map(|count| count.saturating_sub(most)).sum();
    let needed = over.max(before.iter().map(|count| fewest.saturating_sub(*count)).sum());
    world.run_until(|world| world.now >= 10_000);
    let has_ended_well = (0..20).any(|_| {
        let (has_ended_well, again_at) = (world.run_rebalance(), world.now + 30_000);
        has_ended_well || !world.run_until(|world| world.now >= again_at)
    });

    let (after, moved) = (world.counts_by_node(), world.nomad.allocations.len() - scenario.count);
    let is_exact = world.struck.is_empty() && full_node.is_none();
    let is_lost = world.has_had(&[FaultKind::LostKv]);
    let rules = [
        ("a rebalance that is run again ends well", has_ended_well || is_lost),
        (
            "it ends balanced if there is room",
            full_node.is_some() || is_lost || after.iter().all(|count| (fewest..=most).contains(count)),
        ),
        ("as few move as are needed", !is_exact || moved == needed),
        (
            "it stops once moving does not help",
            !world.struck.is_empty() || moved <= needed + scenario.max_parallel,
        ),
        (
            "it leaves the job as it was",
            is_lost || world.nomad.latest().is_some_and(|it| it.job == it.job.plain()),
        ),
    ];
    rules.into_iter().for_each(|(rule, holds)| world.oracle.check(rule, holds));
    if let Some(rule) = world.oracle.violations.first() {
        let why = format!("it is not true that {rule}");
        panic!(
            "{}",
            if is_traced { world.explain(&format!("{why}: {before:?} became {after:?}")) } else { why }
        );
    }
    (world, needed)
}

fn play(seed: u64, is_traced: bool) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let mut scenario = Scenario {
        has_parent: true,
        maintenance: Some(Purpose::Rebalance),
        count: rng.usize(2..=7),
        max_parallel: rng.usize(1..=2),
        soak: rng.u64(500..=2000),
        flags: vec![
            ("surge", "false".into()),
            ("shutdown_delay", format!("{}ms", 1000 * rng.u8(..2) as u64)),
        ],
        ..Scenario::default()
    };
    let (calm, needed) = play_out(scenario.clone(), seed, is_traced);
    scenario.draw_faults(rng, &calm.requests);
    scenario.faults.retain(|fault| fault.kind != FaultKind::SecondGatekeeper);
    play_out(scenario, seed, is_traced);
    needed
}

#[test]
fn a_rebalance_moves_as_few_as_it_must_and_stops_where_there_is_no_room() {
    let needed = play_seeds(0..200, play);
    assert!(needed.len() < 200 || needed.iter().sum::<usize>() > 200);
}
