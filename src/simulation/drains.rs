//! The real drain with the real move of each service, against a model of nodes, through kills and faults.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;

use super::{
    jobs::{Jobs, News, play_seeds},
    maintenance::drain,
    nomad::{Check as Health, Task},
    oracle::serving,
    process::Role,
    scenario::{Hook, Millis, Person, Scenario, Trouble, pick_or},
    world::World,
};
use crate::{
    lifecycle::{
        Now, Turn,
        drain::{Call, Command, Drain, Input, Probe, Reply, Request, Selection},
    },
    model::*,
};

const SOAK: Millis = 2000;
const NODES: [&str; 4] = ["n0", "n1", "n2", "n3"];
/// The services, each of which has a world of its own. The last is only in some fleets.
const SERVICES: [&str; 3] = ["web", "api", "pinned"];
/// Jobs that are not moved, but stopped by Nomad's own drain.
const OTHER_JOBS: [&str; 2] = ["logs", "backup"];

/// The resources of every instance of a service.
const SIZE: Resources = Resources { megahertz: 100, megabytes: 100 };

struct Fleet {
    /// The nodes, without the instances of the services. `Fleet::node` adds those.
    nodes: Vec<Node>,
    jobs: Jobs<Input>,
    /// Each node is away from the first time until the second.
    reboots: BTreeMap<usize, (Millis, Millis)>,
    record: DrainRecord,
    hooks: Vec<usize>,
    /// When each instance ends that Nomad's drain has stopped.
    ends: BTreeMap<InstanceId, Millis>,
    /// The nodes whose system job has gone down, and has not been seen to be good again.
    without_logs: BTreeSet<usize>,
    /// For how many more instances each node says that it has room. The services' models have room for any number.
    room: u64,
    changes: usize,
    /// One in so many of the drain's own calls goes wrong. 0 for none.
    odds: u32,
    rng: Rng,
}

fn key_of(job: &str) -> Key {
    ["nomad", "global", "default", job].map(String::from)
}

/// Draws a service whose move needs no person to steer it.
fn draw_service(rng: &mut Rng) -> Scenario {
    let mut scenario = Scenario {
        has_parent: true,
        maintenance: Some(drain()),
        person: Person::Nothing,
        healthy_deadline: 40_000,
        trouble: pick_or(rng, 5, Trouble::None, &[Trouble::Critical, Trouble::Unregistered]),
        hook: pick_or(rng, 3, Hook::None, &[Hook::Passes]),
        ..Scenario::draw_maintenance(rng)
    };
    scenario
        .flags
        .retain(|(name, _)| ["min_healthy_time", "advance", "bake", "shutdown_delay"].contains(name));
    scenario.flags.push(("zero_downtime", rng.bool().to_string()));
    scenario
}

impl Fleet {
    fn drawn(seed: u64, is_traced: bool) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut scenarios = vec![draw_service(rng), draw_service(rng)];
        let pinned = Scenario { is_pinned: true, count: 1, trouble: Trouble::None, ..draw_service(rng) };
        scenarios.extend((rng.u8(..4) == 0).then_some(pinned));
        Self::new(scenarios, seed, is_traced)
    }

    fn new(scenarios: Vec<Scenario>, seed: u64, is_traced: bool) -> Self {
        let (mut jobs, mut rng) = (Jobs::new(scenarios, seed, is_traced), Rng::with_seed(!seed));
        for world in &mut jobs.worlds {
            world.nomad.open_nodes = Some(NODES.into());
            world.nomad.allocations.iter_mut().for_each(|it| it.node = NODES[rng.usize(..NODES.len())]);
        }
        let node = |name: &str| {
            let instance = |job: &str| NodeInstance {
                id: InstanceId(format!("{job}-{name}").into()),
                job: key_of(job),
                is_system: job == "logs",
                is_live: true,
                ..NodeInstance::default()
            };
            let instances = OTHER_JOBS.into_iter().filter(|_| rng.bool()).map(instance).collect();
            let (id, name, agent) = (name.into(), name.into(), Some(NodeAgent::default()));
            Node { id, name, is_eligible: true, agent, instances, ..Node::default() }
        };
        let nodes = NODES.map(node).into();
        let ((reboots, record, hooks, ends, without_logs), room) =
            (Default::default(), pick_or(&mut rng, 2, 1000, &[30]));
        Self { nodes, jobs, reboots, record, hooks, ends, without_logs, room, changes: 0, odds: 0, rng }
    }

    /// A node as it is now, with all its instances.
    fn node(&self, number: usize) -> Node {
        let mut node = self.nodes[number].clone();
        let has_ended = |id: &InstanceId| self.ends.get(id).is_some_and(|end| *end <= self.jobs.now);
        node.instances.iter_mut().for_each(|it| it.has_ended = has_ended(&it.id));
        node.is_draining &= node.instances.iter().any(|it| !it.has_ended);
        for (job, world) in SERVICES.into_iter().zip(&self.jobs.worlds) {
            let here = world.nomad.allocations.iter().enumerate();
            let here = here.filter(|(_, it)| it.node == NODES[number] && !it.is_collected);
            node.instances.extend(here.map(|(id, it)| NodeInstance {
                id: InstanceId(format!("{job}-{id}").into()),
                job: key_of(job),
                is_service: true,
                is_live: it.is_live(),
                has_ended: !it.is_live(),
                size: SIZE,
                ..NodeInstance::default()
            }));
        }
        node
    }

    /// Runs one command, and kills it after `lifetime` inputs. `None` if it was killed.
    fn run(&mut self, request: &Request, lifetime: usize) -> Option<Summary> {
        let mut drain = Drain::new(request.clone());
        self.jobs.send(0, 1, Input::Time);
        let mut end = None;
        for _ in 0..lifetime {
            let input = match self.jobs.next().1 {
                News::Input(input) => input,
                News::JobEnded(job, summary) => Input::JobEnded(key_of(SERVICES[job]), *summary),
                News::Death => break,
            };
            let commands = self.jobs.deliver(0, &mut drain, input);
            end = commands.into_iter().find_map(|command| self.carry_out(command, request));
            if end.is_some() {
                break;
            }
        }
        self.jobs.trace(|| format!("the drain ends: {:?}", end.as_ref().map(|end| &end.message)));
        self.jobs.kill(0);
        end
    }

    fn carry_out(&mut self, command: Command, request: &Request) -> Option<Summary> {
        match command {
            Command::Call(call) => {
                let reply = Input::Reply(self.answer(call, request));
                self.jobs.send(0, self.rng.u64(1..300), reply);
            }
            Command::MoveJob { key, ask, .. } => {
                let job = SERVICES.iter().position(|name| *name == key[3]).unwrap();
                assert!(self.jobs.running().all(|(_, other)| other != job), "one job is moved twice at once");
                self.jobs.worlds[job].maintain(if ask.dry_run { Role::Watcher } else { Role::Pipeline }, ask);
                self.jobs.adopt(0, job);
            }
            Command::AwaitJob(key) => {
                let is_placed = |it: &NodeInstance| it.job == key && it.is_live;
                let nodes = &self.nodes;
                self.without_logs.retain(|number| !nodes[*number].instances.iter().any(is_placed));
                self.jobs.send(
                    0,
                    self.rng.u64(1..3000),
                    Input::JobEnded(key, Summary::new(Outcome::Succeeded, "")),
                );
                // A system job is placed a while after its node has become eligible.
                for number in
                    self.without_logs.iter().filter(|it| self.nodes[**it].is_eligible).collect::<Vec<_>>()
                {
                    let (id, job) = (InstanceId(format!("logs-again-{number}").into()), key_of("logs"));
                    let again =
                        NodeInstance { id, job, is_system: true, is_live: true, ..NodeInstance::default() };
                    self.nodes[*number].instances.push(again);
                }
            }
            Command::Finish(summary) => return Some(summary),
            Command::Tell(_, event) => {
                if let Event::Note(note) = *event {
                    self.jobs.trace(|| note);
                }
            }
            Command::LeaveBehind(_) => {}
        }
        None
    }

    fn goes_wrong(&mut self) -> bool {
        self.odds > 0 && self.rng.u32(..self.odds) == 0
    }

    /// Whether every service that can move has all its instances, and no version that waits for a verdict.
    fn is_whole(&self) -> bool {
        let is_whole = |world: &World| {
            let Scenario { count, groups, is_pinned, .. } = *world.scenario;
            is_pinned
                || serving(&world.nomad).len() >= count * groups && !world.nomad.latest().unwrap().is_active()
        };
        self.jobs.worlds.iter().all(is_whole)
    }

    fn answer(&mut self, call: Call, request: &Request) -> Reply {
        let reply = if self.goes_wrong() { Err(Error::unavailable("no answer")) } else { Ok(()) };
        let number = |id: &str| NODES.iter().position(|node| *node == id).unwrap();
        let record = |(job, world): (&str, &World)| Some((key_of(job), world.consul.record.clone()?));
        match call {
            Call::List => {
                Reply::Listed(reply.map(|()| (0..NODES.len()).map(|number| self.node(number)).collect()))
            }
            Call::Read(id) => Reply::Read(reply.map(|()| self.node(number(&id)))),
            Call::ReadRoom => {
                let free = Resources {
                    megahertz: self.room * SIZE.megahertz,
                    megabytes: self.room * SIZE.megabytes,
                };
                let open = self.nodes.iter().filter(|node| node.is_eligible);
                Reply::RoomRead(reply.map(|()| open.map(|node| (node.id.clone(), free)).collect()))
            }
            Call::Lock(_) => Reply::Locked(reply.map_err(|_| StoreError::LockLost), Lock::USUAL_TTL),
            Call::Recall => Reply::Recalled(reply.map(|()| self.record.clone())),
            Call::RecallJobs => Reply::RecalledJobs(
                reply.map(|()| SERVICES.into_iter().zip(&self.jobs.worlds).filter_map(record).collect()),
            ),
            // A write may arrive though its reply does not.
            Call::Store { .. } | Call::Apply(..) if reply.is_err() && self.rng.bool() => Reply::Done(reply),
            Call::Store { record, .. } => {
                self.record = record;
                Reply::Done(reply)
            }
            Call::Apply(id, command) => {
                self.apply(number(&id), command, request);
                Reply::Done(reply)
            }
            Call::RunHook(node) => {
                self.reboot(number(&node.id));
                Reply::HookEnded(reply.map_err(|error| error.message))
            }
            Call::Probe(id, _) => Reply::Probed(self.probe(number(&id), reply).into()),
        }
    }

    fn reboot(&mut self, number: usize) {
        let (node, now) = (self.node(number), self.jobs.now);
        assert!(
            !node.is_eligible && node.instances.iter().all(|it| it.has_ended),
            "a hook runs on a node in use"
        );
        assert!(!self.record.hooked.contains(&node.id), "a hook that is on record runs again");
        assert!(self.is_whole(), "a hook runs before every move has passed");
        self.hooks.push(number);
        // The node goes down only after its hook has ended.
        self.reboots.insert(number, (now + SOAK / 2, now + SOAK + self.rng.u64(..9000)));
    }

    fn probe(&self, number: usize, reply: Result<()>) -> Probe {
        let (from, until) = self.reboots[&number];
        let (is_up, is_nomad_late) = (!(from..until).contains(&self.jobs.now), until.is_multiple_of(2));
        let answer = (is_up || !is_nomad_late).then_some(()).ok_or_else(|| Error::unavailable("no answer"));
        let status = if is_up || is_nomad_late { CheckStatus::Passing } else { CheckStatus::Critical };
        Probe {
            node: Ok(self.node(number)),
            answer,
            checks: reply.map(|()| vec![Check { status, ..Check::default() }]),
        }
    }

    fn apply(&mut self, number: usize, command: NodeCommand, request: &Request) {
        let (node, now) = (self.node(number), self.jobs.now);
        self.changes += 1;
        let may_stop = !node.is_eligible || matches!(command, NodeCommand::SetEligible(_));
        assert!(may_stop, "an instance is stopped where it could be placed again");
        match command {
            NodeCommand::SetEligible(is_eligible) => {
                let is_back = self.reboots.get(&number).is_some_and(|(_, until)| *until + SOAK <= now);
                assert!(!is_eligible || is_back, "a node is eligible before it has been back for a soak");
                let is_whole = self.without_logs.iter().all(|other| *other == number);
                assert!(is_whole, "a node goes down before the system job of the one before it is back");
                self.nodes[number].is_eligible = is_eligible;
                let open = NODES.into_iter().zip(&self.nodes).filter(|(_, node)| node.is_eligible);
                let open: Vec<&str> = open.map(|(name, _)| name).collect();
                assert!(open.len() + 1 >= NODES.len() || !request.has_hook, "two nodes are away at once");
                self.jobs.worlds.iter_mut().for_each(|world| world.nomad.open_nodes = Some(open.clone()));
            }
            NodeCommand::Stop(ids) => {
                for (job, id) in ids.iter().filter_map(|id| id.0.split_once('-')) {
                    assert!(request.forced.contains(job), "a job goes down that was not forced");
                    let world = &mut self.jobs.worlds[SERVICES.iter().position(|it| *it == job).unwrap()];
                    world.nomad.set(id.parse().unwrap(), Task::Stopped, Health::Unregistered, now);
                }
            }
            NodeCommand::Drain(_) => {
                assert!(
                    node.instances.iter().all(|it| !it.is_service || it.has_ended),
                    "Nomad's drain meets a service"
                );
                self.nodes[number].is_draining = true;
                for instance in self.nodes[number].instances.iter_mut().filter(|it| it.is_live) {
                    instance.is_live = false;
                    self.without_logs.extend((instance.is_system && request.has_hook).then_some(number));
                    self.ends.insert(instance.id.clone(), now + 1000);
                }
            }
        }
    }

    /// Runs the command until it succeeds. After a failure, a person may mend the cause. Returns how many runs failed.
    fn drain(&mut self, request: &Request, is_killed: bool) -> usize {
        let (last, mut failures) = (request.selection.names.len() - 1, 0);
        for runs in 1..100 {
            let lifetime = if is_killed { self.rng.usize(1..40 * runs) } else { usize::MAX };
            let code = self.run(request, lifetime).map(|summary| summary.outcome.exit_code());
            let is_over = self.hooks.contains(&last) && self.record == DrainRecord::default();
            if code == Some(0) || is_over && self.nodes[last].is_eligible {
                assert!(self.is_whole(), "it turns green before every move has passed");
                return failures;
            }
            failures += usize::from(code == Some(1));
            self.jobs.wait(self.rng.u64(..20_000));
            for world in &mut self.jobs.worlds {
                if self.rng.u8(..4) == 0 {
                    world.nomad.collect_garbage();
                }
                if code == Some(1) && self.rng.bool() {
                    world.nomad.mend(&world.scenario, world.now);
                }
            }
        }
        panic!("it never succeeds");
    }
}

/// Returns whether a job had to be forced, and whether a run failed.
fn play(seed: u64, is_traced: bool) -> (bool, bool) {
    let (mut calm, rng) = (Fleet::drawn(seed, is_traced), &mut Rng::with_seed(seed + 1));
    let count = rng.usize(1..=3);
    let selection = Selection {
        names: NODES[..count].iter().map(|name| name.to_string()).collect(),
        ..Selection::default()
    };
    let mut request =
        Request { selection, has_hook: rng.bool(), soak: Duration::from_millis(SOAK), ..Request::default() };
    let is_pinned = (0..count).flat_map(|number| calm.node(number).instances).any(|it| it.job[3] == "pinned");
    let dry_run = calm.run(&Request { dry_run: true, ..request.clone() }, usize::MAX).unwrap();
    assert_eq!(dry_run.outcome, if is_pinned { Outcome::Unplaced } else { Outcome::Planned });
    if is_pinned {
        assert!(calm.run(&request, usize::MAX).unwrap().message.contains("pinned cannot leave"));
        request.forced.insert("pinned".into());
    }
    assert!(calm.changes == 0 && calm.jobs.worlds.iter().all(|world| world.consul.record.is_none()));
    calm.drain(&request, false);
    let scenarios = calm.jobs.with_faults(rng);
    drop(calm);

    let mut fleet = Fleet { odds: 40, ..Fleet::new(scenarios, seed, is_traced) };
    let failures = fleet.drain(&request, true);
    for number in 0..NODES.len() {
        let (node, is_chosen) = (fleet.node(number), number < count);
        let first = node.instances.iter().filter(|it| !it.id.0.contains("again"));
        let mut judged = first.filter(|it| !it.is_service || is_chosen && !request.has_hook);
        assert!(judged.all(|it| it.has_ended == is_chosen), "the wrong instances have ended");
        assert_eq!(node.is_eligible, request.has_hook || !is_chosen);
        assert_eq!(fleet.hooks.contains(&number), request.has_hook && is_chosen);
    }
    assert!(fleet.hooks.is_sorted() && fleet.without_logs.is_empty());
    (is_pinned, failures > 0)
}

#[test]
fn a_drain_that_is_run_until_it_succeeds_takes_no_service_down_and_one_node_at_a_time() {
    let (forced, failed): (Vec<bool>, Vec<bool>) = play_seeds(0..200, play).into_iter().unzip();
    let share = |all: &[bool]| 100 * all.iter().filter(|it| **it).count() / all.len();
    assert!(forced.len() < 200 || share(&forced) >= 5 && share(&failed) >= 5);
}

#[test]
fn the_lock_of_another_drain_is_waited_for_until_it_would_have_expired() {
    let gives_up = |ttl, seconds| {
        let selection = Selection { names: vec!["n0".into()], ..Selection::default() };
        let mut drain = Drain::new(Request { selection, has_hook: true, ..Request::default() });
        let nodes = Fleet::drawn(0, false).nodes;
        for reply in [Reply::Listed(Ok(nodes)), Reply::Recalled(Ok(Default::default()))] {
            drain.step(Input::Reply(reply), Now { moment: Duration::ZERO, ..Now::default() });
        }
        let taken = Reply::Locked(Err(StoreError::LockLost), Duration::from_secs(ttl));
        let Turn { commands, .. } =
            drain.step(Input::Reply(taken), Now { moment: Duration::from_secs(seconds), ..Now::default() });
        matches!(commands.last(), Some(Command::Finish(_)))
    };
    assert!(!gives_up(10, 24) && gives_up(10, 25));
    assert!(!gives_up(60, 124) && gives_up(60, 125));
}

#[test]
fn a_node_that_is_unknown_or_ambiguous_changes_nothing() {
    let mut fleet = Fleet::drawn(0, false);
    fleet.nodes[2].name = "n1".into();
    for (name, why) in [("n1", "could be more than one node: n1 (n1), n1 (n2)"), ("n9", "no node is named")] {
        let selection = Selection { names: vec!["n0".into(), name.into()], ..Selection::default() };
        let summary = fleet.run(&Request { selection, ..Request::default() }, 9).unwrap();
        assert!(summary.outcome == Outcome::Invalid && summary.message.contains(why), "{summary:?}");
    }
    assert_eq!(fleet.changes, 0);
}
