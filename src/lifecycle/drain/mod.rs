//! What happens next to the nodes of a drain. Each job on a node is moved by a lifecycle of its own.
//!
//! It goes by the node as it is read, so a second run repeats nothing. Only a hook leaves no trace there, and so
//! has a record.

mod check;
mod empty;
mod messages;
mod readmit;

use std::{collections::BTreeMap, time::Duration};

pub use self::messages::{Call, Command, Input, Probe, Reply, Request, Selection};
use super::Maintain;
use crate::model::{
    DrainRecord, Error, Event, Key, LeftBehind, Moment, Node, NodeAgent, Outcome, Purpose, Result, Summary,
};

/// How often a node is read, and a job that waits is tried, while nothing else is due.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct Drain {
    request: Request,
    now: Moment,
    commands: Vec<Command>,
    stage: Stage,
    /// In their order, without those that an earlier run has finished.
    nodes: Vec<Node>,
    /// The one in hand.
    position: usize,
    record: DrainRecord,
    /// The node's ID and the job of each move that an earlier drain has left failed or unfinished.
    earlier_moves: Vec<(String, Key)>,
    /// Those whose lifecycle runs, and with a time those that wait to be tried again.
    jobs: BTreeMap<Key, Option<Moment>>,
    /// Of the jobs that cannot move, or have failed to.
    refusals: Vec<Summary>,
    /// To be made once this time has come.
    delayed: Option<(Moment, Call)>,
    /// What was last said of each wait: a job's, or the node's.
    waits: BTreeMap<Option<Key>, String>,
    left_behind: Option<LeftBehind>,
}

enum Stage {
    Listing,
    Recalling,
    /// Asks of every job on every node whether it can move. Nothing has been changed.
    Checking,
    /// Since this time.
    Locking(Moment),
    Emptying(empty::Emptying),
    /// The node's lock is taken again, since this time. Then comes this stage, with this call.
    Relocking(Moment, Box<(Stage, Call)>),
    /// The node was empty, and is read once more under its lock.
    Confirming,
    /// With the agent that the node had.
    RunningHook(Option<NodeAgent>),
    /// The same, and since when the node has been healthy.
    Returning(Option<NodeAgent>, Option<Moment>),
    Admitting,
    StoringDone,
    ClearingRecord,
    Finished,
}

impl Drain {
    /// Its first input is `Input::Start`.
    pub fn new(request: Request) -> Self {
        Self {
            request,
            now: Moment::ZERO,
            commands: Vec::new(),
            stage: Stage::Listing,
            nodes: Vec::new(),
            position: 0,
            record: DrainRecord::default(),
            earlier_moves: Vec::new(),
            jobs: BTreeMap::new(),
            refusals: Vec::new(),
            delayed: None,
            waits: BTreeMap::new(),
            left_behind: None,
        }
    }

    /// Returns what to start, and when to give it `Input::Time` if nothing else has come.
    pub fn step(&mut self, input: Input, now: Moment) -> (Vec<Command>, Option<Moment>) {
        self.now = now;
        let result = match (input, &self.stage) {
            (Input::Time, _) | (_, Stage::Finished) => Ok(()),
            (Input::Start, _) => self.call(Call::List),
            (Input::Reply(reply), _) => self.replied(reply),
            (Input::JobEnded(key, summary), Stage::Checking) => self.job_checked(key, summary),
            (Input::JobEnded(key, summary), _) => self.job_ended(key, summary),
        };
        if let Err(error) = result {
            self.give_up(error.into());
        }
        if let Some((_, call)) = self.delayed.take_if(|(time, _)| *time <= now) {
            self.commands.push(Command::Call(call));
        }
        let due = self.jobs.iter().filter(|(_, retry)| retry.is_some_and(|time| time <= now));
        for key in due.map(|(key, _)| key.clone()).collect::<Vec<Key>>() {
            self.start_job(key, false);
        }
        let wake = self.jobs.values().flatten().chain(self.delayed.iter().map(|(time, _)| time)).min();
        (std::mem::take(&mut self.commands), wake.copied())
    }

    fn replied(&mut self, reply: Reply) -> Result<()> {
        match (reply, &self.stage) {
            (Reply::Listed(nodes), _) => self.listed(nodes?),
            (Reply::Recalled(record), _) => self.recalled(record?),
            (Reply::RecalledJobs(records), _) => self.recalled_jobs(records?),
            (Reply::Read(node), Stage::Checking) => self.check_node(node?),
            (Reply::Locked(result, ttl), &(Stage::Locking(since) | Stage::Relocking(since, _))) => {
                self.locked(result, ttl, since)
            }
            (Reply::Read(node), Stage::Confirming) => self.run_hook(node?),
            (Reply::Read(node), _) => self.empty(node?),
            (Reply::HookEnded(result), _) => self.hook_ended(result),
            (Reply::Probed(probe), _) => self.probed(&probe),
            (Reply::Done(result), Stage::Emptying(_)) => self.applied(result),
            (Reply::Done(result), Stage::Returning(..)) => result.and_then(|()| self.probe(Duration::ZERO)),
            (Reply::Done(result), Stage::Admitting) => result.and_then(|()| self.admitted()),
            (Reply::Done(result), Stage::StoringDone) => result.and_then(|()| self.next_node()),
            (Reply::Done(result), _) => result.and_then(|()| self.succeed()),
            (Reply::Locked(..), _) => Ok(()),
        }
    }

    fn node(&self) -> &Node {
        &self.nodes[self.position]
    }

    fn call(&mut self, call: Call) -> Result<()> {
        self.call_after(Duration::ZERO, call)
    }

    fn call_after(&mut self, delay: Duration, call: Call) -> Result<()> {
        self.delayed = Some((self.now + delay, call));
        Ok(())
    }

    /// A lock can expire during a long drain, so each step that needs it takes it again first.
    fn under_lock(&mut self, stage: Stage, call: Call) -> Result<()> {
        self.stage = Stage::Relocking(self.now, Box::new((stage, call)));
        self.call(Call::Lock(self.node().id.clone()))
    }

    fn read_node(&mut self) -> Result<()> {
        self.call(Call::Read(self.node().id.clone()))
    }

    fn start_job(&mut self, key: Key, dry_run: bool) {
        let Node { id, name, .. } = self.node();
        let purpose = Purpose::Drain { node: name.clone(), node_id: id.clone() };
        // Without a hook, none of the nodes comes back.
        let avoids = match dry_run && !self.request.has_hook {
            true => self.nodes.iter().map(|node| node.id.clone()).collect(),
            false => vec![id.clone()],
        };
        self.jobs.insert(key.clone(), None);
        let is_quiet = dry_run && !self.request.dry_run || self.waits.contains_key(&Some(key.clone()));
        self.commands.push(Command::MoveJob { key, ask: Maintain { purpose, avoids, dry_run }, is_quiet });
    }

    fn note(&mut self, job: Option<&Key>, note: String) {
        self.commands.push(Command::Tell(job.cloned(), Event::Note(note)));
    }

    /// Says it once, however often it is found.
    fn hold(&mut self, job: Option<&Key>, why: String) {
        if self.waits.insert(job.cloned(), why.clone()).as_ref() != Some(&why) {
            self.note(job, format!("held: {why}"));
        }
    }

    fn next_node(&mut self) -> Result<()> {
        self.left_behind = None;
        self.position += 1;
        self.begin_node()
    }

    fn succeed(&mut self) -> Result<()> {
        let names: Vec<&str> = self.nodes.iter().map(|node| node.name.as_str()).collect();
        let summary = match (&self.nodes[..], self.request.has_hook) {
            ([], _) => Summary::new(Outcome::Unchanged, "every node was done already"),
            (_, true) => {
                Summary::new(Outcome::Succeeded, format!("drained, and eligible again: {}", names.join(", ")))
            }
            (nodes, false) => {
                let id = if let [node] = nodes { &node.id } else { "ID" };
                Summary::new(
                    Outcome::Succeeded,
                    format!("drained, and left ineligible: {}", names.join(", ")),
                )
                .hint(format!("to put a node back, run: nomad node eligibility -enable {id}"))
            }
        };
        self.finish(summary);
        Ok(())
    }

    /// Adds what is left behind.
    fn give_up(&mut self, summary: Summary) {
        let Some(LeftBehind { what, hint }) = self.left_behind.take() else { return self.finish(summary) };
        let hint =
            summary.hint.iter().chain(&hint).cloned().reduce(|first, second| format!("{first}; {second}"));
        self.finish(Summary { message: format!("{}; {what}", summary.message), hint, ..summary });
    }

    fn finish(&mut self, summary: Summary) {
        (self.stage, self.delayed) = (Stage::Finished, None);
        self.jobs.clear();
        self.commands.push(Command::Finish(summary));
    }

    fn conflict(&self, what: &str) -> Error {
        Error::conflict(format!("{} {what}", self.node().name))
    }
}

/// As a person would name it.
pub fn job_name([_, _, namespace, id]: &Key) -> String {
    if namespace == "default" { id.clone() } else { format!("{namespace}/{id}") }
}
