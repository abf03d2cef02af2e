//! The real drain against a model of nodes, through kills and faults. A job's move is one step here, since the rest
//! of the simulation plays those.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use crate::{
    lifecycle::{
        Maintain, Now, Turn,
        drain::{Call, Command, Drain, Input, Probe, Reply, Request, Selection},
    },
    model::*,
};

const SOAK: Duration = Duration::from_secs(2);
const JOBS: [&str; 5] = ["web", "api", "pinned", "logs", "backup"];

#[derive(Default)]
struct Fleet {
    nodes: Vec<Node>,
    /// Each node is away from the first time until the second.
    reboots: BTreeMap<usize, (Moment, Moment)>,
    record: DrainRecord,
    hooks: Vec<usize>,
    /// Instances that were asked to stop end at this time.
    ends: BTreeMap<InstanceId, Moment>,
    changes: usize,
    /// One in so many calls and moves goes wrong. 0 for none.
    odds: u32,
    now: Moment,
}

impl Fleet {
    fn draw(rng: &mut Rng) -> Self {
        let mut node = |number: usize| {
            let instance = |job: &str| NodeInstance {
                id: InstanceId(format!("{job}{number}").into()),
                job: ["nomad", "global", "default", job].map(String::from),
                is_service: !["logs", "backup"].contains(&job),
                is_live: true,
                has_ended: false,
            };
            let instances =
                JOBS.into_iter().filter(|job| rng.u8(..if *job == "pinned" { 6 } else { 2 }) == 0);
            let (id, agent) = (number.to_string(), Some(NodeAgent::default()));
            Node {
                name: format!("n{id}"),
                id,
                is_eligible: true,
                agent,
                instances: instances.map(instance).collect(),
                ..Node::default()
            }
        };
        Self { nodes: (0..4).map(&mut node).collect(), ..Self::default() }
    }

    /// Runs one command. `None` if it is killed, which is after that many inputs.
    fn run(&mut self, request: &Request, rng: &mut Rng, lifetime: usize) -> Option<Summary> {
        let (mut drain, mut inputs) = (Drain::new(request.clone()), vec![(self.now, Input::Time)]);
        for _ in 0..lifetime {
            let next = (0..inputs.len()).min_by_key(|index| inputs[*index].0).expect("it waits for nothing");
            let (time, input) = inputs.remove(next);
            self.pass_until(time);
            inputs.retain(|(_, input)| !matches!(input, Input::Time));
            let Turn { commands, wake } = drain.step(input, Now { moment: time, ..Now::default() });
            inputs.extend(wake.map(|wake| (wake, Input::Time)));
            for command in commands {
                let input = match command {
                    Command::Call(call) => Input::Reply(self.answer(call, request, rng)),
                    Command::MoveJob { key, ask, .. } => {
                        let is_running = |(_, input): &(Moment, Input)| matches!(input, Input::JobEnded(other, _) if *other == key);
                        assert!(!inputs.iter().any(is_running), "one job is moved twice at once");
                        Input::JobEnded(
                            key.clone(),
                            Summary::new(self.move_job(&key, &ask, rng), "it says why"),
                        )
                    }
                    Command::Finish(summary) => return Some(summary),
                    Command::Tell(..) | Command::LeaveBehind(_) => continue,
                };
                inputs.push((time + Duration::from_millis(rng.u64(1..300)), input));
            }
        }
        None
    }

    fn pass_until(&mut self, now: Moment) {
        self.now = now;
        for node in &mut self.nodes {
            node.instances
                .iter_mut()
                .for_each(|it| it.has_ended = self.ends.get(&it.id).is_some_and(|end| *end <= now));
            node.is_draining &= node.instances.iter().any(|it| !it.has_ended);
        }
    }

    fn goes_wrong(&self, rng: &mut Rng) -> bool {
        self.odds > 0 && rng.u32(..self.odds) == 0
    }

    fn stop(&mut self, node: usize, is_meant: impl Fn(&NodeInstance) -> bool) {
        assert!(!self.nodes[node].is_eligible, "an instance is stopped where it could be placed again");
        for instance in self.nodes[node].instances.iter_mut().filter(|it| it.is_live && is_meant(it)) {
            instance.is_live = false;
            self.ends.insert(instance.id.clone(), self.now + Duration::from_secs(1));
        }
    }

    fn move_job(&mut self, key: &Key, ask: &Maintain, rng: &mut Rng) -> Outcome {
        let Purpose::Drain { node_id, .. } = &ask.purpose else { panic!("it is no drain") };
        match () {
            () if key[3] == "pinned" => Outcome::Unplaced,
            () if ask.dry_run => Outcome::Planned,
            () if self.goes_wrong(rng) => {
                [Outcome::Superseded, Outcome::Unplaced, Outcome::Failed][rng.usize(..3)]
            }
            () => {
                self.stop(node_id.parse().unwrap(), |instance| instance.job == *key);
                Outcome::Succeeded
            }
        }
    }

    fn answer(&mut self, call: Call, request: &Request, rng: &mut Rng) -> Reply {
        let reply = if self.goes_wrong(rng) { Err(Error::unavailable("no answer")) } else { Ok(()) };
        let number = |id: &str| id.parse::<usize>().unwrap();
        match call {
            Call::List => Reply::Listed(reply.map(|()| self.nodes.clone())),
            Call::Read(id) => Reply::Read(reply.map(|()| self.nodes[number(&id)].clone())),
            Call::Lock(_) => Reply::Locked(reply.map_err(|_| StoreError::LockLost), Lock::USUAL_TTL),
            Call::Recall => Reply::Recalled(reply.map(|()| self.record.clone())),
            Call::RecallJobs => Reply::RecalledJobs(reply.map(|()| Vec::new())),
            // A write may arrive though its reply does not.
            Call::Store { .. } | Call::Apply(..) if reply.is_err() && rng.bool() => Reply::Done(reply),
            Call::Store { record, .. } => {
                self.record = record;
                Reply::Done(reply)
            }
            Call::Apply(id, command) => {
                self.apply(number(&id), command, request);
                Reply::Done(reply)
            }
            Call::RunHook(node) => {
                let (number, now) = (number(&node.id), self.now);
                let node = &self.nodes[number];
                assert!(
                    !node.is_eligible && node.instances.iter().all(|it| it.has_ended),
                    "a hook runs on a node in use"
                );
                assert!(!self.record.hooked.contains(&node.id), "a hook that is on record runs again");
                self.hooks.push(number);
                // The node goes down only after its hook has ended.
                self.reboots.insert(number, (now + SOAK / 2, now + SOAK + Duration::from_secs(rng.u64(..9))));
                Reply::HookEnded(reply.map_err(|error| error.message))
            }
            Call::Probe(id, _) => {
                let (from, until) = self.reboots[&number(&id)];
                let is_up = !(from..until).contains(&self.now);
                let is_nomad_late = until.as_secs().is_multiple_of(2);
                let answer =
                    (is_up || !is_nomad_late).then_some(()).ok_or_else(|| Error::unavailable("no answer"));
                let status =
                    if is_up || is_nomad_late { CheckStatus::Passing } else { CheckStatus::Critical };
                let checks = reply.map(|()| vec![Check { status, ..Check::default() }]);
                Reply::Probed(Probe { node: Ok(self.nodes[number(&id)].clone()), answer, checks }.into())
            }
        }
    }

    fn apply(&mut self, number: usize, command: NodeCommand, request: &Request) {
        self.changes += 1;
        match command {
            NodeCommand::SetEligible(is_eligible) => {
                let is_back = self.reboots.get(&number).is_some_and(|(_, until)| *until + SOAK <= self.now);
                assert!(!is_eligible || is_back, "a node is eligible before it has been back for a soak");
                self.nodes[number].is_eligible = is_eligible;
                let away = self.nodes.iter().filter(|node| !node.is_eligible).count();
                assert!(away <= 1 || !request.has_hook, "two nodes are away at once");
            }
            NodeCommand::Stop(ids) => {
                let is_forced = |id: &InstanceId| request.forced.iter().any(|job| id.0.starts_with(job));
                assert!(ids.iter().all(is_forced), "a job goes down that was not forced");
                self.stop(number, |instance| ids.contains(&instance.id));
            }
            NodeCommand::Drain(_) => {
                let node = &mut self.nodes[number];
                assert!(
                    node.instances.iter().all(|it| !it.is_service || it.has_ended),
                    "Nomad's drain meets a service"
                );
                node.is_draining = true;
                self.stop(number, |_| true);
            }
        }
    }
}

#[test]
fn a_drain_that_is_run_until_it_succeeds_takes_no_service_down_and_one_node_at_a_time() {
    let (mut refusals, mut reruns) = (0, 0);
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut fleet, count) = (Fleet::draw(rng), rng.usize(1..=3));
        let mut request = Request {
            selection: Selection {
                names: (0..count).map(|number| format!("n{number}")).collect(),
                ..Selection::default()
            },
            has_hook: rng.bool(),
            soak: SOAK,
            ..Request::default()
        };
        let dry_run = fleet.run(&Request { dry_run: true, ..request.clone() }, rng, usize::MAX).unwrap();
        let is_pinned =
            fleet.nodes[..count].iter().flat_map(|node| &node.instances).any(|it| it.job[3] == "pinned");
        assert_eq!(dry_run.outcome, if is_pinned { Outcome::Unplaced } else { Outcome::Planned }, "{seed}");
        if is_pinned {
            assert!(fleet.run(&request, rng, usize::MAX).unwrap().message.contains("pinned cannot leave"));
            request.forced.insert("pinned".into());
            refusals += 1;
        }
        assert_eq!(fleet.changes, 0, "{seed}");

        fleet.odds = 40;
        let mut runs = 0;
        let is_done = |fleet: &Fleet| {
            fleet.hooks.contains(&(count - 1))
                && fleet.record == DrainRecord::default()
                && fleet.nodes[count - 1].is_eligible
        };
        while !is_done(&fleet) {
            runs += 1;
            let lifetime = rng.usize(1..40 * runs);
            match fleet.run(&request, rng, lifetime) {
                Some(summary) if summary.outcome.exit_code() == 0 => break,
                _ => assert!(runs < 100, "seed {seed} never ends"),
            }
        }
        reruns += runs - 1;
        for (number, node) in fleet.nodes.iter().enumerate() {
            let is_chosen = number < count;
            assert!(node.instances.iter().all(|it| it.has_ended == is_chosen), "{seed}");
            assert_eq!(node.is_eligible, request.has_hook || !is_chosen, "{seed}");
            assert_eq!(fleet.hooks.contains(&number), request.has_hook && is_chosen, "{seed}");
        }
        assert!(fleet.hooks.is_sorted(), "{seed}");
    }
    assert!(refusals > 100 && reruns > 1000, "{refusals} {reruns}");
}

#[test]
fn the_lock_of_another_drain_is_waited_for_until_it_would_have_expired() {
    let gives_up = |ttl, seconds| {
        let selection = Selection { names: vec!["n0".into()], ..Selection::default() };
        let mut drain = Drain::new(Request { selection, has_hook: true, ..Request::default() });
        let nodes = Fleet::draw(&mut Rng::with_seed(0)).nodes;
        drain.step(Input::Reply(Reply::Listed(Ok(nodes))), Now { moment: Duration::ZERO, ..Now::default() });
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
    let rng = &mut Rng::with_seed(0);
    let mut fleet = Fleet::draw(rng);
    fleet.nodes[2].name = "n1".into();
    for (name, why) in [("n1", "could be more than one node: n1 (1), n1 (2)"), ("n9", "no node is named")] {
        let selection = Selection { names: vec!["n0".into(), name.into()], ..Selection::default() };
        let summary = fleet.run(&Request { selection, ..Request::default() }, rng, 9).unwrap();
        assert!(summary.outcome == Outcome::Invalid && summary.message.contains(why), "{summary:?}");
    }
    assert_eq!(fleet.changes, 0);
}
