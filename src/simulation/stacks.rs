//! The real stack with the real change of each of its jobs, through kills, faults and a second `apply` at once.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;

use super::{
    jobs::{Jobs, News, play_seeds},
    nomad::{NEW, Status},
    process::Role,
    scenario::{Fault, FaultKind, Hook, Person, Scenario, Trouble, pick_or},
    world::World,
};
use crate::{
    lifecycle::{
        Back, Submit,
        stack::{Command, Input, Job, Request, Stack, Work, order},
    },
    model::*,
};

struct Release {
    request: Request,
    jobs: Jobs<Input>,
    /// One for each job, as in `locks`.
    records: Vec<StackRecord>,
    locks: Vec<Option<usize>>,
    commands: Vec<Apply>,
    /// One in so many of the stack's own calls goes wrong. 0 for none.
    odds: u32,
    rng: Rng,
    has_waited: bool,
}

struct Apply {
    stack: Option<Stack>,
    /// The command is killed after this many inputs.
    lifetime: usize,
    knows_a_failure: bool,
}

/// A job that is either good or fails by itself, so that nobody has to steer it.
fn draw_job(rng: &mut Rng) -> Scenario {
    let trouble = pick_or(rng, 6, Trouble::None, &[Trouble::Critical, Trouble::Crashes]);
    if rng.u8(..4) == 0 {
        return Scenario { trouble, ..batch_job() };
    }
    let mut scenario = Scenario {
        has_parent: true,
        trouble,
        slot: 0,
        person: Person::Nothing,
        healthy_deadline: 40_000,
        auto_promote: true,
        is_system: false,
        hook: pick_or(rng, 3, Hook::None, &[Hook::Passes]),
        ..Scenario::draw(rng)
    };
    let kept =
        ["min_healthy_time", "advance", "bake", "log_lines", "zero_downtime", "surge", "shutdown_delay"];
    scenario.flags.retain(|(name, value)| kept.contains(name) || *name == "on_failure" && value == "revert");
    scenario
}

fn batch_job() -> Scenario {
    let job = Scenario { count: 1, slot: 0, is_native: true, is_first_version: true, ..Scenario::default() };
    Scenario { has_parent: true, is_batch: true, ..job }
}

fn draw_request(rng: &mut Rng) -> Request {
    let mut names: Vec<String> = ('a'..='d').take(rng.usize(1..=4)).map(String::from).collect();
    rng.shuffle(&mut names);
    let before = |(index, name): (usize, &String)| {
        (name.clone(), names[..index].iter().filter(|_| rng.bool()).cloned().collect())
    };
    let after: BTreeMap<String, Vec<String>> = names.iter().enumerate().map(before).collect();
    let job = |(name, after): (String, _)| Job { key: [(); 4].map(|()| name.clone()), name, after };
    let jobs = order(&after, &[]).unwrap().into_iter().map(job).collect();
    Request { jobs, reverts: rng.bool(), ..Request::default() }
}

/// How a job really stands, whatever the stack believes.
impl World {
    fn has_been_submitted(&self) -> bool {
        self.nomad.runs > 0 || self.nomad.versions.iter().any(|version| version.job.content == NEW)
    }

    fn is_released(&self) -> bool {
        match self.scenario.is_batch {
            true => {
                let has_ended = self.nomad.runs > 0 && !self.nomad.allocations.iter().any(|it| it.is_live());
                has_ended && self.scenario.trouble == Trouble::None
            }
            false => self.has_rolled_out(NEW),
        }
    }

    fn has_rolled_out(&self, content: u8) -> bool {
        self.nomad.latest().is_some_and(|it| it.job.content == content && it.status == Status::Successful)
    }

    fn is_to_go_back(&self) -> bool {
        !self.scenario.is_first_version && self.has_been_submitted() && !self.has_rolled_out(1)
    }
}

impl Release {
    fn new(request: Request, scenarios: Vec<Scenario>, seed: u64, is_traced: bool) -> Self {
        Self {
            request,
            records: vec![StackRecord::default(); scenarios.len()],
            locks: vec![None; scenarios.len()],
            jobs: Jobs::new(scenarios, seed, is_traced),
            commands: Vec::new(),
            odds: 0,
            rng: Rng::with_seed(seed),
            has_waited: false,
        }
    }

    /// Starts a command for each lifetime. Returns how those ended that were not killed.
    fn run(&mut self, lifetimes: &[usize]) -> Vec<Summary> {
        for &lifetime in lifetimes {
            let stack = Some(Stack::new(Request { time: self.jobs.time(), ..self.request.clone() }));
            self.commands.push(Apply { stack, lifetime, knows_a_failure: false });
            self.reply(self.commands.len() - 1, Input::Time);
        }
        let mut ends = Vec::new();
        while self.commands.iter().any(|apply| apply.stack.is_some()) {
            let (id, news) = self.jobs.next();
            let apply = &mut self.commands[id];
            let input = match news {
                News::Input(input) => Some(input),
                News::JobEnded(job, summary) => {
                    apply.knows_a_failure |= summary.outcome.exit_code() == 1;
                    Some(Input::Ended(job, *summary))
                }
                News::Death => None,
            };
            apply.lifetime = if input.is_some() { apply.lifetime - 1 } else { 0 };
            let commands = input.map(|input| self.jobs.deliver(id, apply.stack.as_mut().unwrap(), input));
            ends.extend(commands.into_iter().flatten().filter_map(|command| self.carry_out(id, command)));
            if self.commands[id].lifetime == 0 {
                self.jobs.trace(|| format!("apply#{id} is gone"));
                self.jobs.kill(id);
                self.commands[id].stack = None;
                self.locks.iter_mut().for_each(|lock| *lock = lock.filter(|holder| *holder != id));
            }
        }
        ends
    }

    fn reply(&mut self, id: usize, input: Input) {
        self.jobs.send(id, self.rng.u64(1..100), input);
    }

    fn goes_wrong(&mut self) -> bool {
        self.odds > 0 && self.rng.u32(..self.odds) == 0
    }

    fn is_silent(&mut self, job: usize) -> bool {
        self.goes_wrong() || self.jobs.worlds[job].has(FaultKind::ConsulDown)
    }

    fn carry_out(&mut self, id: usize, command: Command) -> Option<Summary> {
        let is_alone = self.commands.iter().filter(|apply| apply.stack.is_some()).count() == 1;
        if is_alone && self.goes_wrong() {
            self.locks.fill(None);
        }
        let input = match command {
            Command::Lock(job) | Command::Recall(job) if self.is_silent(job) => {
                Input::Recalled(job, Err(StoreError::silent()))
            }
            Command::Recall(job) => Input::Recalled(job, Ok(Ok(self.records[job].clone()))),
            Command::Lock(job) => {
                let is_ours = *self.locks[job].get_or_insert(id) == id;
                self.has_waited |= !is_ours;
                Input::Recalled(
                    job,
                    Ok(is_ours.then(|| self.records[job].clone()).ok_or_else(Holder::default)),
                )
            }
            Command::Store(job, _) if self.locks[job] != Some(id) => {
                Input::Stored(job, Err(StoreError::LockLost))
            }
            Command::Store(job, record) => {
                if !self.is_silent(job) {
                    self.records[job] = record.clone();
                }
                let is_answered = self.records[job] == record && !self.goes_wrong();
                Input::Stored(job, is_answered.then_some(()).ok_or_else(StoreError::silent))
            }
            Command::Start(job, work) => {
                self.jobs.trace(|| format!("apply#{id} starts {work:?} for job {job}"));
                self.judge_start(id, job, &work);
                Input::Ended(job, self.start(id, job, &work).err()?.into())
            }
            Command::Finish(summary) => {
                self.jobs.trace(|| format!("apply#{id} {}: {}", summary.outcome, summary.message));
                assert!(self.jobs.running().all(|(of, _)| of != id), "it ends while a job is under way");
                let is_released = self.jobs.worlds.iter().all(World::is_released);
                assert!(
                    summary.outcome.exit_code() != 0 || is_released || self.request.dry_run,
                    "it turns green too soon"
                );
                self.commands[id].lifetime = 0;
                return Some(summary);
            }
            Command::Tell(..) | Command::LeaveBehind(_) => return None,
        };
        self.reply(id, input);
        None
    }

    fn start(&mut self, id: usize, job: usize, work: &Work) -> Result<()> {
        let (world, submit) = (&mut self.jobs.worlds[job], Submit { follows: true, ..Submit::default() });
        match *work {
            Work::Check { redeploy } => {
                world.start_run(Role::Watcher, Submit { dry_run: true, redeploy, ..submit })
            }
            Work::Release { redeploy } => world.start_run(Role::Pipeline, Submit { redeploy, ..submit }),
            Work::TakeBack(ref before) => {
                world.start_rollback(&Back::Undo(before.clone()), work.settings())?
            }
        }
        self.jobs.adopt(id, job);
        Ok(())
    }

    fn judge_start(&self, id: usize, job: usize, work: &Work) {
        assert!(self.jobs.running().all(|(of, _)| of == id), "two commands interleave");
        let (jobs, world) = (&self.request.jobs, &self.jobs.worlds[job]);
        let others = || jobs.iter().zip(&self.jobs.worlds);
        match work {
            Work::Release { .. } if !world.has_been_submitted() => {
                let mut before = others().filter(|(other, _)| jobs[job].after.contains(&other.name));
                assert!(
                    before.all(|(_, other)| other.is_released()),
                    "a job starts before one that it comes after"
                );
                assert!(!self.commands[id].knows_a_failure, "a job starts after a failure");
                assert!(self.records[job].is_begun, "a job is changed without a record");
            }
            Work::TakeBack(_) => {
                assert!(self.request.reverts && !world.scenario.is_first_version);
                let mut later = others().filter(|(other, _)| other.after.contains(&jobs[job].name));
                assert!(
                    later.all(|(_, other)| !other.is_to_go_back()),
                    "a job goes back before one that comes after it"
                );
            }
            _ => {}
        }
    }

    /// Collects batch jobs, as Nomad does hours later. One whose end nobody has seen has a test of its own.
    fn collect_garbage(&mut self) {
        for world in &mut self.jobs.worlds {
            let has_result =
                world.consul.record.as_ref().is_some_and(|record| record.change.outcome.is_some());
            let is_idle = world.processes.iter().all(|process| process.lifecycle.is_none());
            match world.scenario.is_batch {
                true if has_result && is_idle => world.nomad.forget_batch_job(),
                true => {}
                false => world.nomad.collect_garbage(),
            }
        }
    }

    /// Starts the batch jobs that are in doubt, as a person would. A command leaves one so if it dies between its
    /// record and its request.
    fn start_what_was_never_sent(&mut self) {
        let is_in_doubt = |world: &&mut World| {
            world.scenario.is_batch
                && world.nomad.runs == 0
                && world.consul.record.as_ref().is_some_and(|it| it.change.made_at.is_some())
        };
        let world = self.jobs.worlds.iter_mut().find(is_in_doubt).expect("a batch job is held without cause");
        world.start_run(Role::Person, Submit { redeploy: true, ..Submit::default() });
        self.jobs.wait(60_000);
    }

    /// Runs two commands at once. Both must tell the truth, and leave the stack whole or taken back.
    fn finish(&mut self) {
        let is_bad = self.jobs.worlds.iter().any(|world| world.scenario.trouble != Trouble::None);
        let mut ends = self.run(&[usize::MAX, usize::MAX]);
        while ends.iter().any(|end| end.message.contains("never got it")) {
            self.start_what_was_never_sent();
            ends = self.run(&[usize::MAX, usize::MAX]);
        }
        assert!(ends.iter().all(|end| end.outcome.exit_code() == u8::from(is_bad)), "it ends with {ends:?}");
        for (world, record) in self.jobs.worlds.iter().zip(&self.records) {
            assert!(world.nomad.runs <= 1, "a batch job runs twice");
            assert!(world.nomad.latest().is_none_or(|it| !it.is_active()), "a rollout is left under way");
            let is_clean =
                StackRecord { batch: None, failed: None, ..record.clone() } == StackRecord::default();
            assert!(is_bad && !self.request.reverts || is_clean, "a record is left behind");
            assert!(!(is_bad && self.request.reverts && world.is_to_go_back()), "a job is not taken back");
        }
    }
}

/// Returns whether a job was taken back, and whether one command waited for another.
fn play(seed: u64, is_traced: bool) -> (bool, bool) {
    let rng = &mut Rng::with_seed(seed);
    let request = draw_request(rng);
    let scenarios = request.jobs.iter().map(|_| draw_job(rng)).collect();
    let mut calm = Release::new(Request { dry_run: true, ..request.clone() }, scenarios, seed, is_traced);
    assert_eq!(calm.run(&[usize::MAX])[0].outcome, Outcome::Planned);
    assert!(!calm.jobs.worlds.iter().any(World::has_been_submitted), "a dry run submits");
    assert!(calm.records.iter().all(|record| *record == StackRecord::default()), "a dry run stores");
    calm.request.dry_run = false;
    calm.finish();
    let scenarios = calm.jobs.with_faults(rng);
    drop(calm);

    let mut release = Release { odds: 60, ..Release::new(request, scenarios, seed, is_traced) };
    for _ in 0..rng.usize(..6) {
        release.run(&Vec::from_iter((0..rng.usize(1..=2)).map(|_| rng.usize(1..60))));
        release.jobs.wait(rng.u64(..20_000));
        if rng.u8(..4) == 0 {
            release.collect_garbage();
        }
    }
    release.odds = 0;
    release.jobs.calm_down();
    release.finish();
    let is_taken_back = |world: &World| world.has_been_submitted() && world.has_rolled_out(1);
    (release.request.reverts && release.jobs.worlds.iter().any(is_taken_back), release.has_waited)
}

#[test]
fn a_stack_keeps_its_order_and_ends_whole_or_taken_back_whatever_is_killed() {
    let (reverts, waits): (Vec<bool>, Vec<bool>) = play_seeds(0..300, play).into_iter().unzip();
    let share = |all: &[bool]| 100 * all.iter().filter(|it| **it).count() / all.len();
    assert!(reverts.len() < 300 || share(&reverts) >= 5 && share(&waits) >= 50);
}

/// A stack of one batch job, whose command is killed once the job has been submitted.
fn batch_job_without_a_command(edit: impl FnOnce(&mut Release)) -> Release {
    let request = Request { jobs: vec![Job::default()], ..Request::default() };
    let mut release = Release::new(request, vec![batch_job()], 0, true);
    edit(&mut release);
    let (runs, world) = (release.jobs.worlds[0].nomad.runs, &mut release.jobs.worlds[0]);
    let nth = world.requests.iter().filter(|label| **label == "submit").count() + 1;
    let fault = Fault { at: "submit", nth, kind: FaultKind::KillAfter, lasts: 1 };
    Arc::make_mut(&mut world.scenario).faults = vec![fault];
    assert!(release.run(&[usize::MAX]).is_empty());
    release.jobs.wait(100);
    assert_eq!(release.jobs.worlds[0].nomad.runs, runs + 1);
    release
}

#[test]
fn a_batch_job_whose_end_nobody_saw_is_not_run_again_once_it_is_forgotten() {
    let mut release = batch_job_without_a_command(|_| {});
    release.jobs.wait(60_000);
    release.jobs.worlds[0].nomad.forget_batch_job();
    assert!(release.run(&[usize::MAX])[0].message.contains("Nomad has forgotten how that ended"));
    assert_eq!(release.jobs.worlds[0].nomad.runs, 1);
}

#[test]
fn a_batch_job_that_is_running_again_is_not_redeployed_a_second_time() {
    let set_trouble = |release: &mut Release, trouble| {
        Arc::make_mut(&mut release.jobs.worlds[0].scenario).trouble = trouble
    };
    let mut release = batch_job_without_a_command(|release| {
        set_trouble(release, Trouble::Crashes);
        assert_eq!(release.run(&[usize::MAX])[0].outcome, Outcome::Failed);
        set_trouble(release, Trouble::None);
        release.request.redeploy = true;
    });
    assert_eq!(release.run(&[usize::MAX])[0].outcome, Outcome::Succeeded);
    assert_eq!(release.jobs.worlds[0].nomad.runs, 2);
}

#[test]
fn a_single_job_is_not_checked_again_at_the_end() {
    let service = Scenario { has_parent: true, ..Scenario::default() };
    let mut release = Release::new(
        Request { jobs: vec![Job { name: "web".into(), ..Job::default() }], ..Request::default() },
        vec![service],
        0,
        true,
    );
    assert_eq!(release.run(&[usize::MAX])[0].outcome, Outcome::Succeeded);
    assert_eq!(release.jobs.worlds[0].people.names, ["run#0", "run#1"]);
}

#[test]
fn a_revert_says_what_it_has_taken_back_and_what_it_has_left() {
    let job = |name: &str, after: &[&str]| Job {
        name: name.into(),
        key: [(); 4].map(|()| name.into()),
        after: after.iter().map(|name| name.to_string()).collect(),
    };
    let jobs = vec![job("migrate", &[]), job("api", &["migrate"]), job("web", &["migrate", "api"])];
    let service = |trouble| Scenario { has_parent: true, trouble, ..Scenario::default() };
    let scenarios = vec![batch_job(), service(Trouble::Critical), service(Trouble::None)];
    let mut release = Release::new(Request { jobs, reverts: true, ..Request::default() }, scenarios, 0, true);
    let message = release.run(&[usize::MAX]).remove(0).message;
    assert!(
        message
            .ends_with("; reverted: api; left as they are, because they are new or are batch jobs: migrate"),
        "{message}"
    );
}
