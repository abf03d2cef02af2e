//! Scenarios and rules for deployments that someone submits without sluicegate, and that supervisors adopt.

use fastrand::Rng;

use super::{
    adapter::allocation_of,
    jobs::play_seeds,
    nomad::{Allocation, Check, Form, Job, NEW, Status, Task},
    oracle::{Decision, Rules},
    people::A_WHILE,
    scenario::{Fault, FaultKind, Millis, Scenario, Trouble, pick_or},
    world::World,
};
use crate::model::{Error, Hold, Outcome, PlatformCommand, Result, Verb};

fn draw(rng: &mut Rng) -> Scenario {
    let count = rng.usize(1..=5);
    Scenario {
        is_adopted: true,
        groups: pick_or(rng, 4, 1, &[2]),
        count,
        max_parallel: rng.usize(1..=2),
        canary: pick_or(rng, 3, 0, &[1, count]),
        auto_promote: rng.bool(),
        auto_revert: rng.bool(),
        soak: rng.u64(1000..=3000),
        trouble: pick_or(
            rng,
            2,
            Trouble::None,
            &[Trouble::Critical, Trouble::Unregistered, Trouble::CriticalOncePromoted],
        ),
        slot: rng.usize(..count),
        supervisors: rng.usize(1..=2),
        ..Scenario::default()
    }
}

impl World {
    /// Judges and applies a command to an adopted deployment. `None` if the command needs no special treatment there.
    pub fn pace(
        &mut self,
        process: usize,
        command: &PlatformCommand,
        version: usize,
        decision: Decision,
    ) -> Option<Result<()>> {
        let numbers = |ids: &[_]| Vec::from_iter(ids.iter().map(allocation_of));
        // Nomad does not check the lock, so a request from a process that froze while sending it arrives late.
        let is_late = self.processes[process].frozen_until > decision.sent_at;
        match command {
            PlatformCommand::Stop(ids) => {
                let live = Vec::from_iter(
                    numbers(ids).into_iter().filter(|id| self.nomad.allocations[*id].is_live()),
                );
                if !is_late && !live.is_empty() {
                    self.judge_paced_batch(version, &live, decision);
                }
                for id in live {
                    self.nomad.set(id, Task::Stopped, Check::Unregistered, self.now);
                    self.nomad.allocations[id].was_evicted =
                        self.nomad.versions[version].status == Status::Paused;
                }
            }
            PlatformCommand::Fail { .. } | PlatformCommand::Revert { .. } => return None,
            _ if !self.nomad.versions[version].is_active() => {
                return Some(Err(Error::unavailable("the deployment has ended")));
            }
            PlatformCommand::PauseToPace(_) => self.nomad.versions[version].status = Status::Paused,
            PlatformCommand::Resume => {
                let has_old = self.nomad.allocations.iter().any(|it| it.is_live() && it.version != version);
                self.oracle
                    .check("a paced deployment is resumed only once no old instance is left", !has_old);
                self.nomad.versions[version].status = Status::Running;
            }
            PlatformCommand::Approve(ids) => {
                for id in numbers(ids) {
                    let is_good = self.has_soaked(version, &self.nomad.allocations[id], decision);
                    self.oracle
                        .check("an instance of a paced deployment is approved only after a soak", is_good);
                    self.nomad.allocations[id].healthy = Some(true);
                }
            }
            PlatformCommand::Promote => {
                let is_good = self
                    .nomad
                    .members(version)
                    .all(|(_, it)| !it.is_canary || self.has_soaked(version, it, decision));
                self.oracle.check("a paced deployment is promoted only if its canaries are good", is_good);
                if !self.nomad.promote(&self.scenario, self.now) {
                    return Some(Err(Error::unavailable("there are no canaries to promote")));
                }
            }
            _ => self.oracle.check("an adopted job is written to only by a revert", false),
        }
        self.nomad.schedule(&self.scenario, self.now);
        Some(Ok(()))
    }

    fn has_soaked(&self, version: usize, allocation: &Allocation, decision: Decision) -> bool {
        let rules = &self.oracle.rules[&version];
        rules.good_since(allocation, rules.soak, decision).is_some()
    }

    fn judge_paced_batch(&mut self, version: usize, ids: &[usize], decision: Decision) {
        let (nomad, deployment) = (&self.nomad, &self.nomad.versions[version]);
        let batch_of = |group: usize| ids.iter().filter(|id| nomad.allocations[**id].group == group).count();
        let is_known =
            |it: &&Allocation| it.version == version && it.is_live() && it.log[0].0 < decision.confirmed_at;
        let mut earlier = nomad.allocations.iter().filter(is_known).filter(|it| batch_of(it.group) > 0);
        let rules = [
            (
                "a paced batch starts only once every new instance of its group has soaked",
                earlier.all(|it| self.has_soaked(version, it, decision)),
            ),
            (
                "a paced batch keeps its size",
                (0..self.scenario.groups).all(|group| batch_of(group) <= self.scenario.max_parallel),
            ),
            (
                "a paced batch stops only old instances",
                ids.iter().all(|id| nomad.allocations[*id].version < version),
            ),
            ("no paced batch starts before promotion", deployment.canaries == 0 || deployment.is_promoted),
        ];
        rules.into_iter().for_each(|(rule, holds)| self.oracle.check(rule, holds));
    }

    /// A person submits the job, promotes its canaries, and answers a pause that nobody has on record.
    pub fn look_after_adopted_job(&mut self) {
        if std::mem::take(&mut self.people.needs_a_command) && self.nomad.versions.len() == 1 {
            let (job, rules) = (Job::new(NEW, self.scenario.count, Form::Own), Rules::plain(&self.scenario));
            return self.register(job, 1, rules).unwrap();
        }
        let live = self.processes.iter().filter(|process| process.lifecycle.is_some());
        let holds: Vec<Hold> =
            live.flat_map(|it| &it.view.groups).filter_map(|group| group.hold.clone()).collect();
        let is_paused = holds.iter().any(|hold| matches!(hold, Hold::Paused(_)));
        let is_unheld = self.nomad.latest().is_some_and(|it| it.status == Status::Running && !it.is_promoted);
        let awaits_promotion = holds.contains(&Hold::AwaitingPromotion)
            || is_unheld && self.nomad.canaries_are_healthy(&self.scenario);
        if !is_paused && !awaits_promotion {
            self.people.stuck_since = None;
        } else if *self.people.stuck_since.get_or_insert(self.now) + A_WHILE <= self.now {
            self.people.stuck_since = None;
            match is_paused {
                true => self.steer(Verb::Resume, false, Vec::new()),
                false => drop(self.nomad.promote(&self.scenario, self.now)),
            }
        }
    }
}

fn play_out(scenario: Scenario, seed: u64, is_traced: bool) -> World {
    let mut world = World::new(scenario, seed, is_traced);
    let result = world.settle().and_then(|()| world.check_rules());
    result.unwrap_or_else(|why| panic!("{}", if is_traced { world.explain(&why) } else { why }));
    world
}

/// Returns whether the undisturbed deployment was failed while old instances were left, which Nomad alone would not do.
fn play(seed: u64, is_traced: bool) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let mut scenario = draw(rng);
    let calm = play_out(scenario.clone(), seed, is_traced);
    let is_bad = calm.nomad.allocations.iter().any(|it| {
        it.content == NEW
            && it
                .log
                .iter()
                .rfind(|state| state.1 == Task::Running)
                .is_some_and(|state| state.2 != Check::Passing)
    });
    let first = calm.consul.history.values().next().and_then(|past| past.outcome);
    let expected = if is_bad { Outcome::Failed } else { Outcome::Succeeded };
    assert!(first == Some(expected), "{}", calm.explain(&format!("it is on record as {first:?}")));
    assert!(is_bad || calm.nomad.versions.len() == 2, "a good job is rewritten");
    assert!(
        !is_bad || !scenario.auto_revert || calm.nomad.latest().unwrap().job.content == 1,
        "it is not reverted"
    );

    scenario.draw_faults(rng, &calm.requests);
    scenario.faults.retain(|fault| fault.kind != FaultKind::SecondGatekeeper);
    let world = play_out(scenario, seed, is_traced);
    assert!(
        is_bad || world.nomad.versions[1].status == Status::Successful,
        "{}",
        world.explain("a good version has failed")
    );
    calm.nomad.versions[1].status == Status::Failed
}

#[test]
fn a_pause_or_a_resumption_that_is_lost_is_sent_again_though_nothing_else_happens() {
    for at in ["pause", "resume"] {
        let faults = vec![Fault { at, nth: 1, kind: FaultKind::LostRequest, lasts: 0 }];
        let (soak, healthy_deadline) = (30_000, 100_000);
        let scenario = Scenario {
            is_adopted: true,
            supervisors: 1,
            count: 2,
            soak,
            healthy_deadline,
            faults,
            ..Scenario::default()
        };
        let world = play_out(scenario, 0, true);
        let sent = world.transcript.iter().flatten().filter(|(_, line)| line.ends_with(&format!("-> {at}")));
        let times: Vec<Millis> = sent.map(|(time, _)| *time).collect();
        assert!(times[1] - times[0] < 2500, "{}", world.explain("it was sent again late"));
    }
}

#[test]
fn an_adopted_deployment_goes_on_only_as_far_as_its_instances_are_good() {
    let held = play_seeds(0..600, play);
    assert!(held.len() < 600 || held.iter().filter(|it| **it).count() > 60);
}
