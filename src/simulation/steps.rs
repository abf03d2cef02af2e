//! Deploys and restarts whose batches the user has chosen: their scenarios and their rules.

use fastrand::Rng;

use super::{
    jobs::play_seeds,
    maintenance::restart,
    nomad::{Allocation, Check, NEW, Status, Task},
    oracle::{Decision, serving},
    scenario::{FaultKind, Scenario, Trouble, pick_or},
    world::World,
};
use crate::model::NodeAttributes;

/// Values of `--steps`, each with the sizes of its batches in a group of eight, which are worked out by hand.
const STEPS: [(&str, [usize; 3]); 5] = [
    ("1,25%", [1, 2, 2]),
    ("1,2,50%", [1, 2, 4]),
    ("1:4s,100%", [1, 8, 8]),
    ("1,2:promote,3", [1, 2, 3]),
    ("2", [2, 2, 2]),
];
const COUNT: usize = 8;

#[derive(Debug)]
pub struct Zone(usize, &'static str);

impl Zone {
    pub fn of(allocation: &Allocation) -> Self {
        Self((allocation.slot + 1) % 3, allocation.node)
    }
}

impl NodeAttributes for Zone {
    fn get(&self, attribute: &str) -> Option<&str> {
        Some(if attribute == "node.unique.name" { self.1 } else { ["a", "b", "c"][self.0] })
    }
}

fn draw(rng: &mut Rng) -> Scenario {
    let ((steps, sizes), surges) = (STEPS[rng.usize(..STEPS.len())], rng.u8(..3) == 0);
    let maintenance = (rng.u8(..4) == 0).then(restart);
    let flags = [
        (1, "steps", steps.to_owned()),
        (2, "order_by", "meta.zone".into()),
        (3, "last", "leader".into()),
        (2, "min_available", rng.usize(2..=5).to_string()),
        (
            if maintenance.is_some() { u8::MAX } else { 2 },
            "on_failure",
            if maintenance.is_some() { "fail" } else { "revert" }.into(),
        ),
        (1, "zero_downtime", surges.to_string()),
    ];
    let flags = flags
        .into_iter()
        .filter(|(odds, ..)| rng.u8(..*odds) == 0)
        .map(|(_, name, value)| (name, value))
        .collect();
    Scenario {
        groups: pick_or(rng, 5, 1, &[2]),
        count: COUNT,
        // The model has one shape for all versions, so it is given the one that the steps lead to.
        max_parallel: sizes[0],
        canary: usize::from(surges && sizes[1] > sizes[0] && maintenance.is_none()),
        maintenance,
        soak: rng.u64(500..=2000),
        trouble: pick_or(
            rng,
            2,
            Trouble::None,
            &[Trouble::Critical, Trouble::Unregistered, Trouble::Crashes],
        ),
        slot: rng.usize(..COUNT),
        supervisors: pick_or(rng, 2, 0, &[1]),
        flags,
        ..Scenario::default()
    }
}

impl World {
    /// Judges and stops a batch that the gatekeeper has chosen, in a deployment that it keeps paused.
    pub fn start_chosen_batch(&mut self, process: usize, ids: &[usize], version: usize, decision: Decision) {
        let live = Vec::from_iter(ids.iter().copied().filter(|id| self.nomad.allocations[*id].is_live()));
        // Nomad does not check the lock, so a request from a process that froze while sending it arrives late.
        if self.processes[process].frozen_until > decision.sent_at {
            self.people.has_lost_a_restart = true;
        } else if !live.is_empty() && !self.people.has_lost_a_restart {
            let is_open = |it: &Allocation| it.version == version && it.is_live() && it.healthy.is_none();
            let has_batch =
                |it: &&Allocation| live.iter().any(|id| self.nomad.allocations[*id].group == it.group);
            let has_passed = !self.nomad.allocations.iter().filter(has_batch).any(is_open);
            self.oracle.check("a chosen batch follows the release of the one before it", has_passed);
            self.oracle.advancing(&self.nomad, version, decision);
            self.judge_choice(&live, |it| it.version != version);
        }
        for id in live {
            self.nomad.set(id, Task::Stopped, Check::Unregistered, self.now);
            self.nomad.allocations[id].was_evicted = self.nomad.versions[version].status == Status::Paused;
        }
    }

    /// Judges the choice of a batch, before `ids` are stopped or restarted. `is_old` tells the instances that have not
    /// had their turn.
    pub fn judge_choice(&mut self, ids: &[usize], is_old: impl Fn(&Allocation) -> bool) {
        let (scenario, all) = (self.scenario.clone(), self.nomad.allocations.clone());
        let Some((text, sizes)) = STEPS.into_iter().find(|(text, _)| scenario.flag("steps") == Some(text))
        else {
            return;
        };
        let job = self.nomad.latest().unwrap().job;
        let is_revert = job.content != NEW && scenario.maintenance.is_none();
        // A fault can change what serves while the request is on its way.
        let is_steady = all.iter().all(|it| !it.has_had_a_fault) && !self.has_had(&[FaultKind::LostKv]);
        let asked = scenario.flag("min_available").map_or(6, |floor| floor.parse().unwrap());
        let floor = if job.temporary.extra > 0 { COUNT } else { asked };
        for group in 0..scenario.groups {
            let batch = Vec::from_iter(ids.iter().copied().filter(|id| all[*id].group == group));
            let members = || all.iter().enumerate().filter(|(_, it)| it.group == group && it.is_live());
            let serving =
                Vec::from_iter(serving(&self.nomad).into_iter().filter(|it| it.0 == group).map(|it| it.1));
            let (lost, kept): (Vec<usize>, Vec<usize>) = serving.iter().partition(|id| batch.contains(id));
            let (old, done): (Vec<_>, Vec<_>) = members().partition(|(_, it)| is_old(it));
            if batch.is_empty() || !is_steady {
                continue;
            }
            let ends = [sizes[0], sizes[0] + sizes[1], done.len() + sizes[2]];
            let room = ends.into_iter().find(|end| *end > done.len()).unwrap() - done.len();
            let zones = Vec::from_iter(lost.iter().map(|id| Zone::of(&all[*id]).0));
            let is_leader = |id: usize| id == COUNT - 1 && scenario.flag("last").is_some();
            let is_begun = |zone: usize| {
                let in_zone = |id: &usize| {
                    all[*id].group == group && all[*id].log[0].0 == 0 && Zone::of(&all[*id]).0 == zone
                };
                let (left, gone): (Vec<usize>, Vec<usize>) = (0..all.len())
                    .filter(in_zone)
                    .filter(|id| !is_leader(*id))
                    .partition(|id| old.iter().any(|it| it.0 == *id));
                !left.is_empty() && !gone.is_empty()
            };
            let is_ordered = scenario.flag("order_by").is_some() && !is_revert;
            let overrides = self.consul.overrides.iter().flat_map(|(_, all)| &all.known);
            let rules = [
                ("a chosen batch keeps --min-available", kept.len() >= floor || lost.is_empty()),
                (
                    "a batch fits in its step",
                    is_revert
                        || batch.len()
                            <= room.max(if text.matches(',').count() < 2 && done.len() >= sizes[0] {
                                sizes[2]
                            } else {
                                0
                            }),
                ),
                ("a batch stays in one zone", !is_ordered || zones.iter().all(|zone| *zone == zones[0])),
                (
                    "a zone is finished before the next",
                    !is_ordered || zones.first().is_none_or(|zone| is_begun(*zone) || !(0..3).any(is_begun)),
                ),
                ("the leader goes last and alone", !batch.iter().any(|id| is_leader(*id)) || old.len() == 1),
                (
                    "a step that waits for a person is not passed without one",
                    is_revert || !text.contains("promote") || done.len() < 3 || overrides.count() > 0,
                ),
            ];
            rules.into_iter().for_each(|(rule, holds)| self.oracle.check(rule, holds));
        }
    }
}

fn play_out(scenario: Scenario, seed: u64, is_traced: bool) -> World {
    let mut world = World::new(scenario, seed, is_traced);
    let result = world.settle().and_then(|()| world.check_rules());
    result.unwrap_or_else(|why| panic!("{}", if is_traced { world.explain(&why) } else { why }));
    world
}

/// Returns how many batches were judged.
fn play(seed: u64, is_traced: bool) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let mut scenario = draw(rng);
    let calm = play_out(scenario.clone(), seed, is_traced);
    scenario.draw_faults(rng, &calm.requests);
    let world = play_out(scenario.clone(), seed, is_traced);
    for world in
        [&calm, &world].into_iter().filter(|it| scenario.trouble == Trouble::None && !it.may_end_otherwise())
    {
        let is_renewed = world.nomad.allocations.iter().all(|it| !it.is_live() || it.renewed_at() > 0);
        let is_given_back = world
            .nomad
            .latest()
            .is_some_and(|it| it.job == it.job.plain() && it.status == Status::Successful);
        assert!(is_renewed && is_given_back, "{}", world.explain("a good change has not been finished"));
    }
    calm.oracle.judged.get("a batch fits in its step").copied().unwrap_or(0)
}

#[test]
fn every_batch_fits_its_step_its_zone_and_min_available() {
    let judged = play_seeds(0..200, play);
    assert!(judged.len() < 200 || judged.iter().sum::<usize>() > 400);
}
