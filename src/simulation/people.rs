//! Who starts processes: a pipeline, supervisors, and a person who does what the scenario or a hold asks for.

use super::{
    adapter::{flags_of, key, rollout_id},
    nomad::{Check, Form, Job, NEW, Status, Task},
    oracle::{Oracle, Rules},
    process::{Process, Role},
    scenario::{FaultKind, Hook, Millis, Person, Scenario, Successor},
    world::World,
};
use crate::{
    lifecycle::{Back, Conduct, Goal, HookChoice, Onward, OverrideRequest, Past, Request, Submit},
    model::*,
};

/// How long people let a pause or a hold last.
pub const A_WHILE: Millis = 6000;

#[derive(Default)]
pub struct People {
    /// The name of each process.
    pub names: Vec<String>,
    /// The content of the file that the pipeline has now.
    pub file: u8,
    pub needs_a_command: bool,
    pub wants_second_gatekeeper: bool,
    pub wants_to_scale: bool,
    pub is_paused_by_failure: bool,
    /// A gatekeeper that was frozen has sent a pause, which may have been for a promotion that is over.
    pub may_have_a_stray_pause: bool,
    pub has_steered: bool,
    pub has_lost_an_override: bool,
    pub has_met_a_stranger: bool,
    /// A restart or a stop was lost, or arrived late. A lost restart uses up a retry all the same.
    pub has_lost_a_restart: bool,
    /// The summary of each process that lived to give one.
    pub ends: Vec<(usize, Summary)>,
    /// When the scenario's person first acted, and whether they are done.
    pub acted_at: Option<Millis>,
    pub is_done: bool,
    pub stuck_since: Option<Millis>,
    /// How often the pipeline was refused the lock, and when it tries again.
    refusals: u64,
    pub not_before: Millis,
    remedies: usize,
    is_told_to_gate: bool,
    /// A run was refused because it would stop all that serves, and is repeated with the flag that its hint names.
    accepts_an_outage: bool,
    supervisors: Vec<Supervisor>,
}

/// Decides when a supervisor looks at its target, as src/supervisor/targets.rs does.
#[derive(Clone, Default)]
struct Supervisor {
    is_due: bool,
    not_before: Millis,
    active: Option<usize>,
    saw_lock: bool,
    wants: super::wants::Noticed,
}

impl People {
    pub fn new(scenario: &Scenario) -> Self {
        let supervisors = vec![Supervisor::default(); scenario.supervisors];
        Self {
            file: NEW,
            needs_a_command: true,
            is_done: scenario.person == Person::Nothing,
            supervisors,
            ..Self::default()
        }
    }

    pub fn is_pausing(&self, scenario: &Scenario) -> bool {
        scenario.person == Person::Pauses && !self.is_done
    }

    pub fn resumed(&mut self, oracle: &mut Oracle, now: Millis) {
        self.is_paused_by_failure = false;
        if let Some((_, until @ None)) = &mut oracle.held_by_person {
            (*until, self.is_done) = (Some(now), true);
        }
    }
}

impl World {
    pub fn is_quiet(&self) -> bool {
        let people = &self.people;
        self.processes.iter().all(|process| process.lifecycle.is_none())
            && !people.needs_a_command
            && !people.supervisors.iter().any(|supervisor| supervisor.is_due)
            && self.consul.sessions.is_empty()
            && self.struck.iter().all(|(_, until)| *until <= self.now)
            && self.nomad.latest().is_some_and(|version| {
                !version.is_active()
                    || self.scenario.is_system && version.status == Status::Paused && self.may_stay_paused()
            })
    }

    /// A system job is left paused when it fails.
    fn may_stay_paused(&self) -> bool {
        self.consul.record.as_ref().is_none_or(|record| record.change.outcome.is_some())
    }

    pub fn running(&self, role: Role) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(move |process| process.role == role && process.lifecycle.is_some())
    }

    pub fn request(&mut self, name: &str, goal: Goal, has_flags: bool, has_hook: bool) -> Request {
        let pid = self.people.names.len() as u32;
        self.people.names.push(format!("{name}#{pid}"));
        let is_ours = self.people.file == NEW && !self.people.has_met_a_stranger;
        let mut flags = if has_flags && is_ours { flags_of(&self.scenario) } else { Settings::default() };
        if self.scenario.lacks_defaults() && matches!(goal, Goal::Submit(_) | Goal::Maintain(_)) {
            flags = flags.over(Settings::one("zero_downtime", "false"));
        }
        Request {
            goal,
            conduct: Conduct::COMMAND,
            identity: Holder { who: "ops".into(), command: name.into(), pid, ..Holder::default() },
            flags,
            before_release: if has_hook && is_ours && self.scenario.hook != Hook::None {
                HookChoice::Given
            } else {
                HookChoice::None
            },
            take_over: false,
            analyses: Default::default(),
            occasion: Default::default(),
            named_hooks: Default::default(),
            has_prometheus: true,
            ignores_freeze: None,
            secrets: Secrets::default(),
        }
    }

    pub fn start_run(&mut self, role: Role, submit: Submit) {
        let form = if self.scenario.is_native { Form::Manual } else { Form::Borrowed };
        let job = Job::new(self.people.file, self.scenario.count, form);
        let goal = Goal::Submit(Submit { proposal: self.adapter().proposal(job), ..submit }.into());
        let mut request = self.request("run", goal, !self.scenario.uses_meta, true);
        if self.people.accepts_an_outage {
            request.flags = request.flags.over(Settings::one("min_available", "0"));
        }
        self.spawn(role, request, Some(job));
    }

    /// Starts a rollback, without the scenario's flags. An error is the refusal with which the command ends at once.
    pub fn start_rollback(&mut self, back: &Back, flags: Settings) -> Result<()> {
        let past = |identify: Option<u64>| {
            let history = self.consul.history.values().rev().cloned().collect();
            let record = self.consul.record.clone().unwrap_or_default();
            self.adapter().target(identify).map(|target| Past { target, record, history })
        };
        let chosen = past(past(None)?.unidentified())?.choose(back)?;
        let count = match back {
            Back::Undo(before) => before.content.counts[0],
            _ => self.nomad.latest().unwrap().job.count,
        };
        let is_manual = chosen.own.is_none_or(|own| own.is_held());
        let content = self.nomad.versions[chosen.version as usize].job.content;
        let job = Job::new(content, count, if is_manual { Form::Manual } else { Form::Borrowed });
        let submit = Submit {
            proposal: self.adapter().proposal(job),
            rolls_back_to: Some(chosen.number),
            leaves_release: back.leaves_release(),
            follows: self.scenario.has_parent,
            ..Submit::default()
        };
        let mut rules = Rules::plain(&self.scenario);
        if content == NEW && self.scenario.uses_meta {
            rules = Rules { needs_hook: false, ..Rules::with_flags(&self.scenario) };
        }
        rules.may_promote |= flags.0.contains_key("promote");
        let request = self.request("rollback", Goal::Submit(submit.into()), false, false);
        self.spawn(Role::Pipeline, Request { flags, ..request }, Some(job));
        self.processes.last_mut().unwrap().rules = Some(rules);
        Ok(())
    }

    pub fn start_gate(&mut self, role: Role, has_hook: bool, edit: impl FnOnce(&mut Request)) {
        let mut request = self.request("gate", Goal::Gate, false, has_hook);
        edit(&mut request);
        self.spawn(role, request, None);
    }

    pub fn steer(&mut self, verb: Verb, revert: bool, instances: Vec<String>) {
        let onward = if verb == Verb::Resume || verb == Verb::Promote || revert {
            self.scenario.onward
        } else {
            Onward::IfAlone
        };
        let asked = OverrideRequest {
            verb,
            instances,
            revert,
            by: "ana".into(),
            reason: Some("why not".into()),
            rollout: Some(
                self.open_maintenance().unwrap_or_else(|| rollout_id(self.nomad.versions.len() - 1)),
            ),
        };
        let name = format!("{verb:?}").to_lowercase();
        let request = self.request(&name, Goal::Override(asked, onward), false, onward == Onward::TakeOver);
        self.people.has_steered = true;
        self.spawn(Role::Person, request, None);
    }

    /// Scales the job. The new version is a copy of the latest, whose count takes the place of any extra instances too.
    pub fn scale(&mut self, count: usize) {
        let version = self.nomad.versions.len() - 1;
        let (job, rules) = (self.nomad.versions[version].job, self.oracle.rules[&version].clone());
        let temporary = TemporaryValues { extra: 0, ..job.temporary };
        self.oracle.has_seen_a_scaling = true;
        self.register(Job { count, temporary, ..job }, version + 1, rules).unwrap();
    }

    pub fn people_look(&mut self) {
        if self.has(FaultKind::NomadDown) || self.scenario.is_scripted {
            return;
        }
        if self.scenario.has_marker() {
            return;
        }
        let live = self.processes.iter().filter(|process| process.lifecycle.is_some());
        let mut holds = live.flat_map(|it| &it.view.groups).filter_map(|group| group.hold.as_ref());
        if holds.any(|hold| matches!(hold, Hold::StepAwaitsPromotion(_)))
            && self.running(Role::Person).all(|it| it.has_started)
        {
            self.steer(Verb::Promote, false, Vec::new());
        }
        if self.scenario.is_adopted {
            return self.look_after_adopted_job();
        }
        if self.scenario.has_parent {
            return self.answer_holds_of_a_child();
        }
        if self.scenario.maintenance.is_some() {
            return self.maintainers_look();
        }
        if std::mem::take(&mut self.people.wants_second_gatekeeper) && self.is_submitted() {
            let flags = if self.people.file == NEW { flags_of(&self.scenario) } else { Settings::default() };
            self.start_gate(Role::Pipeline, true, |request| {
                (request.take_over, request.flags) = (true, flags)
            });
        }
        self.run_pipeline();
        let is_busy = self.running(Role::Person).any(|process| process.is_override && !process.has_started);
        if !is_busy && !self.nomad.versions.is_empty() {
            self.play_person();
            self.answer_holds();
        }
    }

    fn answer_holds_of_a_child(&mut self) {
        let is_busy = self.running(Role::Person).any(|process| process.is_override && !process.has_started);
        if !is_busy && !self.nomad.versions.is_empty() && self.scenario.maintenance.is_none() {
            self.answer_holds();
        }
    }

    fn is_submitted(&self) -> bool {
        self.nomad.versions.iter().any(|version| version.job.content == self.people.file)
    }

    /// Whether a deployment waits for verdicts while no process is left to give them. That happens when the records of
    /// a revert are lost, or when Nomad's own commands copy a version that waits for a gatekeeper.
    pub fn is_orphaned(&self) -> bool {
        self.has_had(&[FaultKind::LostKv, FaultKind::Scaling, FaultKind::NomadRevert])
            && self.nomad.latest().is_some_and(|it| it.status == Status::Running && it.job.form != Form::Own)
            && self.processes.iter().all(|process| process.lifecycle.is_none())
    }

    fn run_pipeline(&mut self) {
        let is_outdated =
            |process: &Process| process.job.is_none_or(|(job, _)| job.content != self.people.file);
        let may_start =
            self.running(Role::Pipeline).all(|process| is_outdated(process) && !self.is_submitted());
        if self.is_orphaned() && !self.people.needs_a_command {
            (self.people.needs_a_command, self.people.is_told_to_gate) = (true, true);
        }
        if !self.people.needs_a_command || !may_start || self.now < self.people.not_before {
            return;
        }
        self.people.needs_a_command = false;
        let has_announced = self.consul.record.as_ref().is_some_and(|record| record.next.is_some());
        if self.scenario.has_stranger
            && !self.is_submitted()
            && has_announced
            && self.people.file == NEW
            && self.consul.lock.is_none()
        {
            // The other person's job has a check that is critical for a while, and is gated without flags.
            let (job, over) = (Job::new(4, self.scenario.count, Form::Manual), self.nomad.versions.len());
            self.register(job, over, Rules::plain(&self.scenario)).unwrap();
            (self.people.file, self.people.has_met_a_stranger, self.people.is_done) = (4, true, true);
        }
        let is_scaled = self.nomad.latest().is_some_and(|version| version.job.count != self.scenario.count);
        let successor = match self.scenario.successor {
            _ if !self.is_submitted() => Successor::SameCommand,
            _ if std::mem::take(&mut self.people.is_told_to_gate) => Successor::Gate,
            Successor::SameCommand if self.people.has_met_a_stranger || is_scaled => Successor::Gate,
            successor => successor,
        };
        match successor {
            Successor::SameCommand => {
                let detach = self.scenario.detaches && !self.is_submitted();
                self.start_run(Role::Pipeline, Submit { detach, ..Submit::default() });
            }
            Successor::Gate | Successor::GateWithoutHook => {
                self.start_gate(Role::Pipeline, successor == Successor::Gate, |_| {})
            }
            Successor::Supervisor => {}
        }
    }

    fn play_person(&mut self) {
        let (scenario, now, version) = (self.scenario.clone(), self.now, self.nomad.versions.len() - 1);
        let latest = self.nomad.versions[version].clone();
        let stuck = self.nomad.members(version).find(|(_, member)| {
            member.has_the_trouble(&scenario)
                && member.task == Task::Running
                && member.check != Check::Unregistered
        });
        let Some((id, stuck)) = stuck.filter(|_| !self.people.is_done && latest.is_active()) else { return };
        let (id, is_approved, is_paused) =
            (format!("a{id}"), stuck.healthy.is_some(), latest.status == Status::Paused);
        let is_over = self.people.acted_at.is_some_and(|at| at + A_WHILE <= now);
        match scenario.person {
            // A second pass needs another approval.
            Person::Approves if is_approved => self.people.is_done = latest.job.temporary.marker.is_none(),
            Person::Approves => self.steer(Verb::Approve, false, vec![id]),
            // The person waits for the gatekeeper's own pause to end, since their pause could not be told from it.
            _ if is_paused
                && self.consul.record.as_ref().is_some_and(|record| record.change.failure.is_some()) => {}
            _ if is_paused
                && !scenario.is_system
                && self.people.acted_at.is_none()
                && self.oracle.held_by_person.is_none() => {}
            Person::Rejects => self.steer(Verb::Reject, false, vec![id]),
            Person::Aborts | Person::AbortsAndReverts => {
                let reverts = scenario.person == Person::AbortsAndReverts;
                self.oracle.rules.entry(version).and_modify(|rules| rules.may_revert = reverts);
                self.steer(Verb::Abort, reverts, Vec::new());
            }
            Person::Pauses if self.oracle.held_by_person.is_none() => {
                self.steer(Verb::Pause, false, Vec::new())
            }
            Person::UsesALaterRelease if self.people.acted_at.is_none() => {
                self.consul.edit_overrides(&rollout_id(version), |all, number| {
                    all.unknown.push((number, "snooze".into()))
                });
                (self.people.acted_at, self.people.has_steered) = (Some(now), true);
            }
            Person::UsesALaterRelease if is_over => {
                let is_lifted = |(_, all): &(u64, Overrides)| {
                    let last = all.unknown.last().map_or(0, |(number, _)| *number);
                    all.known.iter().any(|done| done.verb == Verb::Resume && done.number > last)
                };
                self.people.is_done = self.consul.overrides.as_ref().is_some_and(is_lifted);
                self.oracle.held_by_person = None;
                self.nomad.mend(&scenario, now);
                if !self.people.is_done {
                    self.steer(Verb::Resume, false, Vec::new());
                }
            }
            Person::Pauses if is_over => self.steer(Verb::Resume, false, Vec::new()),
            Person::Pauses | Person::UsesALaterRelease => {
                self.people.acted_at.get_or_insert(now);
                if scenario.person == Person::UsesALaterRelease
                    && !self.has_had(&[FaultKind::ControlStale, FaultKind::LostKv])
                {
                    self.oracle.held_by_person.get_or_insert((now, None));
                }
                self.nomad.mend(&scenario, now);
            }
            Person::RunsAFix => {
                (self.people.file, self.people.is_done) = (3, true);
                self.start_run(Role::Pipeline, Submit::default());
            }
            Person::Scales => {
                self.scale(latest.job.total() + 1);
                self.nomad.mend(&scenario, now);
                (self.people.is_done, self.people.needs_a_command) = (true, true);
            }
            Person::Nothing => {}
        }
    }

    /// Does what the gatekeepers say that they wait for.
    fn answer_holds(&mut self) {
        let (scenario, version) = (self.scenario.clone(), self.nomad.versions.len() - 1);
        let live = self.processes.iter().filter(|process| process.lifecycle.is_some());
        let holds: Vec<Hold> =
            live.flat_map(|process| &process.view.groups).filter_map(|group| group.hold.clone()).collect();
        let is_failed_for_good = scenario.is_system && scenario.flag("on_failure") != Some("pause");
        let is_for_a_failure = |hold: &Hold| match hold {
            Hold::Paused(Some(cause)) if !cause.contains("ana") => true,
            hold => matches!(hold, Hold::Paused(_)) && self.people.is_paused_by_failure,
        };
        if !is_failed_for_good && holds.iter().any(is_for_a_failure) {
            self.nomad.mend(&scenario, self.now);
            return self.steer(Verb::Resume, false, Vec::new());
        }
        let awaits_promotion = self.nomad.canaries_are_healthy(&scenario)
            && self.nomad.latest().is_some_and(|latest| !latest.is_promoted);
        if awaits_promotion && self.nomad.versions[version].job.form == Form::Own {
            self.nomad.promote(&scenario, self.now);
            return;
        }
        let is_orphaned = (self.has_had(&[FaultKind::LostKv]) || self.people.may_have_a_stray_pause)
            && holds.iter().any(|hold| matches!(hold, Hold::Paused(None)))
            && !(self.people.is_pausing(&scenario) && self.oracle.held_by_person.is_some());
        let is_barred = holds.iter().any(|hold| {
            matches!(hold, Hold::HookMissing) || matches!(hold, Hold::Unfit(why) if !why.contains("snooze"))
        });
        if !is_barred
            && !is_orphaned
            && (!awaits_promotion
                || self.oracle.rules[&version].may_promote
                    && !holds.contains(&Hold::AwaitingPromotion)
                    && !holds.is_empty())
        {
            self.people.stuck_since = None;
            return;
        }
        if *self.people.stuck_since.get_or_insert(self.now) + A_WHILE > self.now {
            return;
        }
        (self.people.stuck_since, self.people.remedies) = (None, self.people.remedies + 1);
        if is_barred && (!awaits_promotion || self.people.remedies.is_multiple_of(2)) {
            let is_unknown = holds.iter().any(|hold| hold.to_string().contains("not on record"));
            let flags =
                if is_unknown && self.people.file == NEW { flags_of(&scenario) } else { Settings::default() };
            let skips = scenario.hook == Hook::Passes
                && self.people.remedies <= 2
                && scenario.slot.is_multiple_of(2)
                && !is_unknown;
            if skips {
                self.oracle.rules.entry(version).and_modify(|rules| rules.needs_hook = false);
            }
            self.start_gate(Role::Person, true, |request| {
                (request.flags, request.take_over) = (flags, is_unknown);
                if skips {
                    request.before_release = HookChoice::Skipped("it is broken".into());
                }
            });
        } else if is_orphaned {
            self.steer(Verb::Resume, false, Vec::new());
        } else {
            self.oracle.rules.entry(version).and_modify(|rules| rules.may_promote = true);
            self.steer(Verb::Promote, false, Vec::new());
        }
    }

    /// Lets the supervisors react. Call it after everything that happens.
    pub fn supervise(&mut self) {
        if self.has(FaultKind::NomadDown) || self.has(FaultKind::ConsulDown) {
            return;
        }
        let active =
            self.nomad.latest().filter(|version| version.is_active()).map(|_| self.nomad.versions.len());
        for number in 0..self.people.supervisors.len() {
            let role = Role::Supervisor(number);
            let is_ours = |lock: &Lock| self.processes[lock.holder.pid as usize].role == role;
            let (is_locked, is_busy) = (
                self.consul.lock.as_ref().is_some_and(|lock| !is_ours(lock)),
                self.running(role).next().is_some(),
            );
            let supervisor = &mut self.people.supervisors[number];
            supervisor.is_due |= supervisor.active != active || supervisor.saw_lock && !is_locked;
            (supervisor.active, supervisor.saw_lock) = (active, is_locked);
            supervisor.is_due |= supervisor.wants.is_due(&self.nomad, self.now);
            let wanted_since = supervisor.wants.since;
            if supervisor.is_due
                && !is_busy
                && self.consul.lock.is_none()
                && supervisor.not_before <= self.now
            {
                supervisor.is_due = false;
                let mut request = self.request(
                    "supervise",
                    Goal::Adopt { key: key(), revert: None, wanted_since },
                    false,
                    false,
                );
                request.conduct = Conduct { adopts_unheld: self.scenario.is_adopted, ..Conduct::SUPERVISOR };
                if self.scenario.has_unfit_supervisor {
                    request.flags = Settings::one("healthy_deadline", "100ms");
                }
                self.spawn(role, request, None);
            }
        }
    }

    pub fn ended(&mut self, id: usize, summary: Option<Summary>) {
        let (role, was_disturbed) = (self.processes[id].role, self.processes[id].was_disturbed);
        let is_cut_short = summary.as_ref().is_none_or(|summary| {
            matches!(summary.outcome, Outcome::Superseded | Outcome::Unavailable | Outcome::Detached)
        });
        match role {
            Role::Supervisor(number) => {
                let supervisor = &mut self.people.supervisors[number];
                supervisor.is_due |= is_cut_short;
                supervisor.wants.looked(summary.as_ref(), self.now);
                supervisor.not_before = self.now + if is_cut_short { 1000 } else { 0 };
            }
            Role::Pipeline | Role::Person => self.people.needs_a_command |= is_cut_short || was_disturbed,
            Role::Watcher => {}
        }
        if let Some(summary) = summary {
            if role == Role::Pipeline
                && summary.hint.as_ref().is_some_and(|hint| hint.contains("if nobody gates that"))
            {
                (self.people.needs_a_command, self.people.is_told_to_gate) = (true, true);
            }
            // The command looked just before a dead run's submission arrived, and then counted what that had stopped.
            self.people.needs_a_command |=
                summary.message.contains("its first batch stops") && self.is_submitted();
            if summary.hint.as_ref().is_some_and(|hint| hint.contains("--min-available 0")) {
                (self.people.needs_a_command, self.people.accepts_an_outage) = (true, true);
            }
            if role == Role::Pipeline && summary.message.contains("is being gated by") {
                self.people.not_before = self.now + 1000 * self.people.refusals;
                self.people.refusals += 1;
            }
            self.judge_exit(id, &summary);
            self.judge_maintenance_exit(id, &summary);
            self.people.ends.push((id, summary));
        }
    }
}
