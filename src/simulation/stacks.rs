//! The real stack against a model of its jobs, through kills, faults and a second `apply` at once. A job's rollout is
//! two steps here, its submission and its end, since the rest of the simulation plays those.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use crate::{
    lifecycle::{
        Now, Turn,
        stack::{Command, Input, Job, Request, Stack, Work, order},
    },
    model::*,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Absent,
    Old,
    Rolling,
    New,
    Failed,
    GoingBack,
    /// The old job once more.
    Back,
}

#[derive(Clone)]
struct Member {
    state: State,
    is_batch: bool,
    existed: bool,
    is_bad: bool,
    /// The platform no longer tells that it was taken back for a failure.
    is_forgotten: bool,
    submissions: usize,
    record: StackRecord,
    lock: Option<usize>,
}

enum Due {
    Input(Input),
    End(usize, Work),
}

struct Process {
    stack: Option<Stack>,
    lifetime: usize,
    running: usize,
    knows_a_failure: bool,
}

struct World {
    request: Request,
    members: Vec<Member>,
    processes: Vec<Process>,
    queue: Vec<(Moment, usize, Due)>,
    /// One in so many calls goes wrong. 0 for none.
    odds: u32,
    rng: Rng,
    now: Moment,
    waits: usize,
}

impl World {
    fn draw(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut names: Vec<String> = ('a'..='f').take(rng.usize(1..=6)).map(String::from).collect();
        rng.shuffle(&mut names);
        let before = |(index, name): (usize, &String)| {
            (name.clone(), names[..index].iter().filter(|_| rng.bool()).cloned().collect())
        };
        let after: BTreeMap<String, Vec<String>> = names.iter().enumerate().map(before).collect();
        let job = |(name, after): (String, _)| Job { key: [(); 4].map(|()| name.clone()), name, after };
        let jobs: Vec<Job> = order(&after, &[]).unwrap().into_iter().map(job).collect();
        let member = |_| {
            let (is_batch, existed) = (rng.u8(..4) == 0, rng.u8(..5) > 0);
            let state = if existed { State::Old } else { State::Absent };
            Member {
                state,
                is_batch,
                existed,
                is_bad: rng.u8(..6) == 0,
                is_forgotten: false,
                submissions: 0,
                record: StackRecord::default(),
                lock: None,
            }
        };
        let members = jobs.iter().map(member).collect();
        let request = Request { jobs, reverts: rng.bool(), ..Request::default() };
        Self {
            request,
            members,
            processes: Vec::new(),
            queue: Vec::new(),
            odds: 0,
            rng,
            now: Moment::ZERO,
            waits: 0,
        }
    }

    /// Starts a command for each lifetime, which is a number of inputs. Returns how those ended that were not killed.
    fn run(&mut self, lifetimes: &[usize]) -> Vec<Summary> {
        for &lifetime in lifetimes {
            let stack = Some(Stack::new(self.request.clone()));
            self.processes.push(Process { stack, lifetime, running: 0, knows_a_failure: false });
            self.later(self.processes.len() - 1, Due::Input(Input::Time));
        }
        let mut ends = Vec::new();
        while let Some(next) = (0..self.queue.len()).min_by_key(|index| self.queue[*index].0) {
            let (time, id, due) = self.queue.remove(next);
            self.now = time;
            assert!(time < Duration::from_secs(100_000), "it never ends");
            let input = match due {
                Due::Input(input) => input,
                Due::End(job, work) => Input::Ended(job, self.end(id, job, &work)),
            };
            self.queue.retain(|(_, of, due)| *of != id || !matches!(due, Due::Input(Input::Time)));
            let Turn { commands, wake } = self.processes[id]
                .stack
                .as_mut()
                .unwrap()
                .step(input, Now { moment: time, ..Now::default() });
            self.queue.extend(wake.map(|wake| (wake, id, Due::Input(Input::Time))));
            ends.extend(commands.into_iter().filter_map(|command| self.carry_out(id, command)));
            let process = &mut self.processes[id];
            process.lifetime -= 1;
            if process.lifetime == 0 || process.stack.is_none() {
                (process.stack, process.running) = (None, 0);
                self.queue.retain(|(_, of, _)| *of != id);
                self.members
                    .iter_mut()
                    .for_each(|member| member.lock = member.lock.filter(|holder| *holder != id));
            }
        }
        assert!(self.processes.iter().all(|process| process.stack.is_none()), "it waits for nothing");
        ends
    }

    fn later(&mut self, id: usize, due: Due) {
        let longest = if matches!(due, Due::End(..)) { 3000 } else { 100 };
        self.queue.push((self.now + Duration::from_millis(self.rng.u64(1..longest)), id, due));
    }

    fn goes_wrong(&mut self) -> bool {
        self.odds > 0 && self.rng.u32(..self.odds) == 0
    }

    fn carry_out(&mut self, id: usize, command: Command) -> Option<Summary> {
        let is_alone = self.processes.iter().filter(|process| process.stack.is_some()).count() == 1;
        if is_alone && self.goes_wrong() {
            self.members.iter_mut().for_each(|member| member.lock = None);
        }
        let input = match command {
            Command::Lock(job) | Command::Recall(job) if self.goes_wrong() => {
                Input::Recalled(job, Err(StoreError::silent()))
            }
            Command::Recall(job) => Input::Recalled(job, Ok(Ok(self.members[job].record.clone()))),
            Command::Lock(job) => {
                let is_ours = *self.members[job].lock.get_or_insert(id) == id;
                self.waits += usize::from(!is_ours);
                Input::Recalled(
                    job,
                    Ok(is_ours.then(|| self.members[job].record.clone()).ok_or_else(Holder::default)),
                )
            }
            Command::Store(job, _) if self.members[job].lock != Some(id) => {
                Input::Stored(job, Err(StoreError::LockLost))
            }
            Command::Store(job, record) => {
                if !self.goes_wrong() {
                    self.members[job].record = record.clone();
                }
                let is_answered = self.members[job].record == record && !self.goes_wrong();
                Input::Stored(job, is_answered.then_some(()).ok_or_else(StoreError::silent))
            }
            Command::Start(job, work) => {
                self.start(id, job, &work);
                self.later(id, Due::End(job, work));
                return None;
            }
            Command::Finish(summary) => {
                assert_eq!(self.processes[id].running, 0, "it ends while a job is under way");
                self.processes[id].stack = None;
                return Some(summary);
            }
            Command::Tell(..) | Command::LeaveBehind(_) => return None,
        };
        self.later(id, Due::Input(input));
        None
    }

    fn start(&mut self, id: usize, job: usize, work: &Work) {
        self.processes[id].running += 1;
        let is_alone = self.processes.iter().filter(|process| process.running > 0).count() == 1;
        assert!(is_alone, "two commands interleave");
        let (jobs, member) = (&self.request.jobs, self.members[job].clone());
        let others = || jobs.iter().zip(&self.members);
        match (work, member.state) {
            (Work::Release { .. }, State::Absent | State::Old | State::Back)
                if !self.has_failed_before(job) =>
            {
                let mut before = others().filter(|(other, _)| jobs[job].after.contains(&other.name));
                assert!(
                    before.all(|(_, other)| other.is_done()),
                    "a job starts before one that it comes after"
                );
                assert!(!self.processes[id].knows_a_failure, "a job starts after a failure");
                assert!(!member.is_batch || member.submissions == 0, "a batch job runs twice");
                assert!(member.record.is_begun, "a job is changed without a record");
                (self.members[job].state, self.members[job].submissions) =
                    (State::Rolling, member.submissions + 1);
            }
            (Work::Release { redeploy: true }, State::Rolling) => panic!("a job is stopped to run again"),
            (Work::Release { .. }, state) => assert_ne!(state, State::GoingBack, "a revert is undone"),
            (Work::TakeBack(_), state) => {
                assert!(self.request.reverts && member.existed && !member.is_batch);
                let mut later = others().filter(|(other, _)| other.after.contains(&jobs[job].name));
                assert!(
                    later.all(|(_, other)| !other.is_to_go_back()),
                    "a job goes back before one that comes after it"
                );
                self.members[job].state =
                    if matches!(state, State::Old | State::Back) { state } else { State::GoingBack };
            }
            (Work::Check { .. }, _) => {}
        }
    }

    /// As the platform tells it.
    fn has_failed_before(&self, job: usize) -> bool {
        let Member { state, is_bad, is_forgotten, .. } = self.members[job];
        state == State::Failed || state == State::Back && is_bad && !is_forgotten
    }

    fn end(&mut self, id: usize, job: usize, work: &Work) -> Summary {
        self.processes[id].running -= 1;
        if self.goes_wrong() {
            return Summary::new(Outcome::Unavailable, "no answer");
        }
        let (has_failed, member) = (self.has_failed_before(job), &mut self.members[job]);
        let outcome;
        (member.state, outcome) = match (work, member.state) {
            (Work::Check { .. }, state) => {
                let earlier_run = match state {
                    State::Rolling | State::New | State::Failed if member.is_batch => EarlierRun::Submitted,
                    _ if has_failed => EarlierRun::Failed,
                    State::Rolling => EarlierRun::UnderWay,
                    State::New => EarlierRun::Submitted,
                    _ => EarlierRun::None,
                };
                let standing = Standing {
                    earlier_run,
                    release: (member.existed && !member.is_batch).then(Before::default),
                    exists: state != State::Absent,
                    fingerprint: Some("its fingerprint".into()),
                    is_batch: member.is_batch,
                    frozen: None,
                    last_change: 0,
                };
                return Summary { standing: Some(standing.into()), ..Summary::new(Outcome::Unchanged, "") };
            }
            (Work::TakeBack(_), State::GoingBack) => (State::Back, Outcome::Succeeded),
            (Work::Release { .. }, state) if has_failed => (state, Outcome::Failed),
            (Work::Release { .. }, State::Rolling) if member.is_bad => (State::Failed, Outcome::Failed),
            (Work::Release { .. }, state) if state == State::Rolling || member.is_batch => {
                (State::New, Outcome::Succeeded)
            }
            (_, state) => (state, Outcome::Unchanged),
        };
        self.processes[id].knows_a_failure |= outcome == Outcome::Failed;
        Summary::new(outcome, "it says why")
    }

    /// Nomad does this some hours after the end of a batch job or a deployment.
    fn forget(&mut self) {
        for member in &mut self.members {
            member.is_forgotten = member.state == State::Back;
            if member.record.batch.as_ref().is_some_and(|run| run.started_at.is_none()) {
                member.state = State::Absent;
            }
        }
    }
}

impl Member {
    fn is_done(&self) -> bool {
        self.state == State::New
            || self.record.batch.as_ref().is_some_and(|run| run.started_at.is_none() && !run.has_failed)
    }

    fn is_to_go_back(&self) -> bool {
        self.existed && !self.is_batch && !matches!(self.state, State::Old | State::Back)
    }
}

#[test]
fn a_stack_keeps_its_order_and_ends_whole_or_taken_back_whatever_is_killed() {
    let (mut reverts, mut waits) = (0, 0);
    for seed in 0..2000 {
        println!("seed {seed}");
        let mut world = World::draw(seed);
        let is_bad = world.members.iter().any(|member| member.is_bad);
        world.request.dry_run = true;
        assert_eq!(world.run(&[usize::MAX])[0].outcome, Outcome::Planned);
        assert!(world.members.iter().all(|it| it.submissions == 0 && it.record == StackRecord::default()));

        (world.request.dry_run, world.odds) = (false, 60);
        for _ in 0..world.rng.usize(..6) {
            let lifetimes: Vec<usize> = (0..world.rng.usize(1..=2)).map(|_| world.rng.usize(1..60)).collect();
            let is_green = world.run(&lifetimes).iter().any(|end| end.outcome.exit_code() == 0);
            assert!(!is_green || !is_bad, "it turns green over a failure");
            if world.rng.u8(..4) == 0 {
                world.forget();
            }
        }
        world.odds = 0;
        for end in world.run(&[usize::MAX, usize::MAX]) {
            assert_eq!(end.outcome.exit_code(), u8::from(is_bad), "{end:?}");
        }
        for member in &world.members {
            assert!(!matches!(member.state, State::Rolling | State::GoingBack) && member.submissions <= 1);
            assert!(is_bad || member.is_done());
            let is_clean =
                StackRecord { batch: None, failed: None, ..member.record.clone() } == StackRecord::default();
            assert!(is_bad && !world.request.reverts || is_clean);
            assert!(!(is_bad && world.request.reverts && member.is_to_go_back()));
        }
        reverts += usize::from(world.members.iter().any(|member| member.state == State::Back));
        waits += usize::from(world.waits > 0);
    }
    assert!(reverts > 200 && waits > 1000, "{reverts} {waits}");
}

fn one_job(is_batch: bool, state: State) -> World {
    let mut world = (0..).map(World::draw).find(|world| world.members.len() == 1).unwrap();
    let member = &mut world.members[0];
    (member.is_batch, member.state, member.is_bad, member.existed) =
        (is_batch, state, false, state != State::Absent);
    world
}

#[test]
fn a_batch_job_whose_end_nobody_saw_is_not_run_again_once_it_is_forgotten() {
    let mut world = one_job(true, State::Absent);
    (1..).find(|lifetime| world.run(&[*lifetime]).is_empty() && world.members[0].submissions > 0);
    world.members[0].state = State::Absent;
    world.request.time += Duration::from_secs(86_400);
    assert!(world.run(&[usize::MAX])[0].message.contains("Nomad has forgotten how that ended"));
}

#[test]
fn a_batch_job_that_is_running_again_is_not_redeployed_a_second_time() {
    let mut world = one_job(true, State::Absent);
    let fingerprint = "its fingerprint".into();
    world.members[0].record.batch = Some(BatchRun { fingerprint, started_at: None, has_failed: true });
    world.request.redeploy = true;
    (1..).find(|lifetime| world.run(&[*lifetime]).is_empty() && world.members[0].submissions > 0);
    assert_eq!(world.run(&[usize::MAX])[0].outcome, Outcome::Succeeded);
}
