//! A restart, or one job's part in a drain, in place of a new version: its scenarios, its people and its rules.

use fastrand::Rng;

use super::{
    adapter::flags_of,
    nomad::{Allocation, Check, DRAINED, Form, Status, Task},
    oracle::{Decision, Rules},
    people::A_WHILE,
    process::Role,
    scenario::{FaultKind, Hook, Person, Scenario, Successor, Trouble, pick_or},
    world::World,
};
use crate::{
    lifecycle::{Goal, Maintain},
    model::{Change, Hold, Outcome, Purpose, Summary, Verb},
};

pub fn restart() -> Purpose {
    Purpose::restart(false)
}

pub fn drain() -> Purpose {
    Purpose::Drain { node: DRAINED.into(), node_id: DRAINED.into() }
}

fn spares(purpose: &Purpose, allocation: &Allocation) -> bool {
    matches!(purpose, Purpose::Drain { node_id, .. } if node_id != allocation.node)
}

impl Scenario {
    pub fn draw_maintenance(rng: &mut Rng) -> Self {
        use {Person::*, Trouble::*};
        let (count, is_drain) = (rng.usize(1..=5), rng.bool());
        let person = pick_or(rng, 3, Nothing, &[Approves, Rejects, Aborts, Pauses]);
        let supervisors = pick_or(rng, 2, 0, &[1, 2]);
        let mut scenario = Self {
            maintenance: Some(if is_drain { drain() } else { restart() }),
            groups: pick_or(rng, 5, 1, &[2]),
            count,
            max_parallel: rng.usize(1..=2),
            auto_revert: rng.bool(),
            soak: rng.u64(500..=2000),
            healthy_deadline: if person == Nothing { 40_000 } else { 400_000 },
            hook: pick_or(rng, 3, Hook::None, &[Hook::Passes, Hook::FailsAtFirst]),
            trouble: match person {
                Nothing => pick_or(rng, 2, None, &[Critical, Unregistered, Crashes, MendedByRestart, Stale]),
                _ => Critical,
            },
            slot: rng.usize(..count) & !usize::from(is_drain),
            person,
            successor: pick_or(
                rng,
                2,
                Successor::SameCommand,
                &[Successor::Gate, Successor::GateWithoutHook],
            ),
            supervisors,
            ..Self::default()
        };
        scenario.draw_flags(rng);
        let is_drawn = |name: &str, value: &str| match name {
            "on_failure" => value == "fail" || value == "pause",
            name => !["promote", "max_failures", "ignore_check", "ignore_service"].contains(&name),
        };
        scenario.flags.retain(|(name, value)| is_drawn(name, value));
        scenario
    }
}

impl World {
    fn maintenance_record(&self) -> Option<&Change> {
        let stored = self.consul.record.as_ref()?;
        Some(stored.without_version.as_deref().unwrap_or(&stored.change))
            .filter(|record| record.maintenance.is_some())
    }

    /// The rollout ID of the restart or move that is under way, if there is one.
    pub fn open_maintenance(&self) -> Option<String> {
        self.maintenance_record()
            .filter(|record| record.outcome.is_none())
            .map(|record| record.rollout.clone())
    }

    pub fn start_maintenance(&mut self, role: Role, dry_run: bool) {
        let purpose = self.scenario.maintenance.clone().unwrap();
        self.maintain(role, Maintain::new(purpose, dry_run));
    }

    pub fn maintain(&mut self, role: Role, ask: Maintain) {
        let name = if ask.purpose.is_drain() { "drain" } else { "restart" };
        let request = self.request(name, Goal::Maintain(ask.into()), true, true);
        self.oracle
            .rules
            .insert(0, Rules { surges: false, delays: false, ..Rules::with_flags(&self.scenario) });
        self.oracle.starts_batches = true;
        self.spawn(role, request, None);
    }

    pub fn maintainers_look(&mut self) {
        let flags = flags_of(&self.scenario);
        let has_begun =
            self.open_maintenance().is_some() || self.nomad.latest().is_some_and(|it| it.is_active());
        if std::mem::take(&mut self.people.wants_second_gatekeeper) && has_begun {
            self.start_gate(Role::Pipeline, true, |request| {
                (request.take_over, request.flags) = (true, flags)
            });
            return;
        }
        let is_idle = self.running(Role::Pipeline).next().is_none() && self.people.not_before <= self.now;
        // A record that is lost with its holder leaves nothing to say that there was a restart.
        let is_forgotten =
            self.consul.record.is_none() && self.processes.iter().all(|it| it.lifecycle.is_none());
        if is_idle && (std::mem::take(&mut self.people.needs_a_command) || is_forgotten && has_begun) {
            let has_ended = self.maintenance_record().is_some_and(|record| record.outcome.is_some());
            // With the move's record lost, `gate` has taken on the job's last rollout, which no drain closes.
            let has_gated_another = self.consul.record.is_some()
                && self.consul.progress.as_ref().is_some_and(|it| it.is_open() && it.purpose.is_none());
            match self.scenario.successor {
                // The same command would restart the job once more.
                Successor::SameCommand
                    if !has_ended && self.nomad.versions.len() < 3 && !self.has_had(&[FaultKind::LostKv]) =>
                {
                    self.start_maintenance(Role::Pipeline, false)
                }
                _ if self.maintenance_record().is_none()
                    && self.nomad.versions.len() == 1
                    && !has_gated_another =>
                {
                    self.start_maintenance(Role::Pipeline, false)
                }
                successor => self.start_gate(Role::Pipeline, successor != Successor::GateWithoutHook, |_| {}),
            }
        }
        if !self.oracle.meddled_at.is_empty() && self.is_orphaned() {
            self.start_gate(Role::Pipeline, true, |_| {});
        }
        if !self.running(Role::Person).any(|process| process.is_override && !process.has_started) {
            self.steer_maintenance();
        }
    }

    fn steer_maintenance(&mut self) {
        let (scenario, now) = (self.scenario.clone(), self.now);
        let live = self.processes.iter().filter(|process| process.lifecycle.is_some());
        let holds: Vec<Hold> =
            live.flat_map(|it| &it.view.groups).filter_map(|group| group.hold.clone()).collect();
        let is_paused = holds.iter().any(|hold| matches!(hold, Hold::Paused(_)));
        let is_barred = holds.iter().any(|hold| matches!(hold, Hold::HookMissing | Hold::Unfit(_)));
        if !is_paused && !is_barred {
            self.people.stuck_since = None;
        } else if *self.people.stuck_since.get_or_insert(now) + A_WHILE <= now {
            self.people.stuck_since = None;
            if is_barred {
                let flags = flags_of(&scenario);
                return self.start_gate(Role::Person, true, |request| {
                    (request.take_over, request.flags) = (true, flags)
                });
            }
            self.nomad.mend(&scenario, now);
            self.people.resumed(&mut self.oracle, now);
            return self.steer(Verb::Resume, false, Vec::new());
        }
        let is_stuck = |it: &Allocation| {
            it.has_the_trouble(&scenario) && (it.task, it.check) == (Task::Running, Check::Critical)
        };
        let stuck = self.nomad.allocations.iter().position(is_stuck).filter(|_| !self.nomad.is_mended);
        let Some(id) = stuck.filter(|_| self.open_maintenance().is_some()) else { return };
        let version = self.nomad.versions.len() - 1;
        let done = self
            .consul
            .overrides
            .iter()
            .flat_map(|(_, all)| all.of(&self.maintenance_record().unwrap().rollout));
        // A command that died after it recorded its override has not applied that to the deployment.
        let (latest, healthy) = (&self.nomad.versions[version], self.nomad.allocations[id].healthy);
        let is_unheard = |verb: Verb| match verb {
            _ if !latest.is_active() => false,
            Verb::Approve => healthy.is_none(),
            Verb::Pause => latest.status != Status::Paused,
            _ => true,
        };
        let has_said = |verb: Verb| done.clone().any(|done| done.verb == verb) && !is_unheard(verb);
        match scenario.person {
            Person::Approves if !has_said(Verb::Approve) => {
                self.oracle.by_hand.insert((version, id));
                self.steer(Verb::Approve, false, vec![format!("a{id}")]);
            }
            Person::Rejects if !has_said(Verb::Reject) => {
                self.steer(Verb::Reject, false, vec![format!("a{id}")])
            }
            Person::Aborts if !has_said(Verb::Abort) => self.steer(Verb::Abort, false, Vec::new()),
            Person::Pauses if !has_said(Verb::Pause) => self.steer(Verb::Pause, false, Vec::new()),
            Person::Pauses => {
                if version == 0 {
                    self.oracle.held_by_person = Some((now, None));
                }
                self.nomad.mend(&scenario, now);
            }
            _ => {}
        }
    }

    pub fn start_batch(&mut self, process: usize, ids: &[usize], stops: bool, decision: Decision) {
        // Nomad does not check the lock, so a request from a process that froze while sending it arrives late.
        if self.processes[process].frozen_until > decision.sent_at {
            self.people.has_lost_a_restart = true;
        } else if !self.people.has_lost_a_restart {
            self.judge_start(process, ids, decision);
        }
        for &id in ids.iter().filter(|id| self.nomad.allocations[**id].is_live()).collect::<Vec<&usize>>() {
            match stops {
                true => self.nomad.set(id, Task::Stopped, Check::Unregistered, self.now),
                false => self.nomad.restart_in_a_batch(id, &self.scenario, self.now),
            }
        }
    }

    fn judge_start(&mut self, process: usize, ids: &[usize], decision: Decision) {
        let (version, scenario) = (self.nomad.versions.len() - 1, self.scenario.clone());
        let rollout = self.processes[process].rollout.clone();
        if rollout != self.oracle.round.0 {
            self.oracle.round = (rollout, self.now);
        }
        let (rules, began) = (self.oracle.rules[&version].clone(), self.oracle.round.1);
        let all = self.nomad.allocations.clone();
        // The same command after a success begins another restart, with the instances of the first.
        if self.consul.history.is_empty() {
            self.judge_choice(ids, |it| it.renewed_at() == 0);
        }
        for (id, allocation) in ids.iter().map(|id| (*id, &all[*id])).filter(|(_, it)| it.is_live()) {
            // Another gatekeeper only knows from the record that an instance has had its turn.
            let earlier = self.oracle.turns.insert(id, (process, false));
            if !earlier.is_some_and(|(by, is_lost)| is_lost && by != process) {
                self.oracle.check("no instance has its turn twice", allocation.renewed_at() < began);
            }
            if scenario.maintenance.as_ref().is_some_and(Purpose::is_drain) {
                let is_spared =
                    self.processes[process].purpose.as_ref().is_some_and(|it| spares(it, allocation));
                let is_on_its_node = !is_spared && self.nomad.is_drained(allocation.node);
                self.oracle.check("a drain stops only what is on its node", is_on_its_node);
            }
            let is_open = |(id, other): &(usize, &Allocation)| {
                let is_proven = self.has_passed(*id, &rules, decision) || self.is_by_hand(*id);
                other.group == allocation.group
                    && other.is_live()
                    && other.renewed_at() >= began
                    && !is_proven
                    && !(other.log[0].0 >= decision.confirmed_at
                        && self.oracle.meddled_at.contains(&other.log[0].0))
            };
            let (open, batch) = (
                all.iter().enumerate().filter(is_open).count(),
                ids.iter().filter(|id| all[**id].group == allocation.group),
            );
            let fits = (open + batch.count() <= scenario.max_parallel || scenario.flag("steps").is_some())
                && (open == 0 || !rules.whole_batches);
            self.oracle.check("a batch starts only once the one before it has passed the gate", fits);
        }
        if let Some((from, until)) = self.oracle.held_by_person.filter(|_| !self.has_lost_records()) {
            let is_held = from < decision.confirmed_at && until.is_none_or(|until| decision.sent_at < until);
            self.oracle.check("no batch starts while a person holds it", !is_held);
        }
    }

    fn is_by_hand(&self, id: usize) -> bool {
        self.oracle.by_hand.iter().any(|(_, other)| *other == id)
    }

    /// Whether this allocation has soaked and, if a hook is needed, has passed one since it was placed or restarted.
    fn has_passed(&self, id: usize, rules: &Rules, decision: Decision) -> bool {
        let allocation = &self.nomad.allocations[id];
        let has_hook =
            self.oracle.hook_passes.iter().any(|(of, at)| *of == id && *at >= allocation.renewed_at());
        rules.good_since(allocation, rules.soak, decision).is_some() && (has_hook || !rules.needs_hook)
    }

    pub fn judge_maintenance_exit(&mut self, id: usize, summary: &Summary) {
        let (Some(purpose), process) = (&self.scenario.maintenance, &self.processes[id]) else { return };
        // The same command after a success begins another restart.
        let is_only_one = self.consul.history.len() <= 1 && !self.has_lost_records();
        if summary.outcome != Outcome::Succeeded
            || purpose.is_wanted()
            || *purpose == Purpose::Rebalance
            || !process.has_started
            || process.purpose.is_none() && !self.oracle.meddled_at.is_empty()
            || !is_only_one
            || self.people.has_lost_a_restart
        {
            return;
        }
        let rules = Rules::with_flags(&self.scenario);
        let is_done = |(id, it): (usize, &Allocation)| {
            let is_spared = spares(process.purpose.as_deref().unwrap_or(purpose), it) && it.renewed_at() == 0;
            let is_spared = is_spared || self.oracle.meddled_at.first().is_some_and(|at| it.log[0].0 >= *at);
            let ends = it.log.iter().map(|(at, ..)| *at).chain([self.now]);
            let has_soaked = ends.map(|at| Decision { confirmed_at: at, sent_at: at }).any(|decision| {
                rules.good_since(it, rules.soak, decision).is_some_and(|since| since > it.renewed_at())
            });
            !it.is_live() || is_spared || it.renewed_at() > 0 && (has_soaked || self.is_by_hand(id))
        };
        let is_done = self.nomad.allocations.iter().enumerate().all(is_done);
        self.oracle.check("a success has renewed every instance, and each has soaked", is_done);
    }

    /// How the first restart or move ended, once nothing more happens.
    pub fn maintenance_end(&mut self) -> Option<Outcome> {
        let (last, outcome) =
            (self.nomad.latest().unwrap().clone(), self.consul.history.values().next()?.outcome);
        let is_as_it_was = last.job == self.nomad.versions[0].job
            || last.job.form == Form::Borrowed && last.job == last.job.plain();
        let may_differ = last.status == Status::Failed || self.has_an_extra_to_keep();
        self.oracle.check("only a failure leaves the job changed", is_as_it_was || may_differ);
        if !self.scenario.surges() && !self.scenario.delays() {
            self.oracle.check("without temporary values it makes no version", self.nomad.versions.len() == 1);
        }
        outcome
    }
}
