//! What a drain is started with, what goes into it, and what comes out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    lifecycle::request::Maintain,
    model::{
        Check, DrainRecord, Event, Key, LeftBehind, Node, NodeAgent, NodeCommand, Record, Resources, Result,
        StoreError, Summary,
    },
};

#[derive(Clone, Default)]
pub struct Request {
    pub selection: Selection,
    /// The jobs that may go down, each by its ID or as `NAMESPACE/ID`.
    pub forced: BTreeSet<String>,
    pub dry_run: bool,
    pub has_hook: bool,
    /// What is on record of an earlier run does not count.
    pub starts_over: bool,
    /// For how long a node must be healthy after its hook.
    pub soak: Duration,
    /// Of the platform's own drain.
    pub deadline: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Names, or IDs or their beginnings.
    pub names: Vec<String>,
    pub class: Option<String>,
    pub pool: Option<String>,
}

#[derive(Debug, Default)]
pub enum Input {
    #[default]
    Time,
    Reply(Reply),
    JobEnded(Key, Summary),
}

#[derive(Debug)]
pub enum Command {
    /// Gives `Input::Reply`. There is one at a time.
    Call(Call),
    /// Runs a lifecycle, which gives `Input::JobEnded`. A quiet one says nothing until its rollout starts.
    MoveJob {
        key: Key,
        ask: Maintain,
        is_quiet: bool,
    },
    /// Waits until every instance of the job is good, and gives `Input::JobEnded`. See `Goal::WaitIfRunning`.
    AwaitJob(Key),
    /// About this job, or the drain as a whole.
    Tell(Option<Key>, Box<Event>),
    LeaveBehind(LeftBehind),
    Finish(Summary),
}

/// Each node is given by its ID.
#[derive(Debug)]
pub enum Call {
    /// Also proves that no instance is hidden from us.
    List,
    Read(String),
    /// What each eligible node has left.
    ReadRoom,
    Apply(String, NodeCommand),
    /// Succeeds if the lock is free or ours. It is kept until the process ends.
    Lock(String),
    Recall,
    /// The record of every job.
    RecallJobs,
    Store {
        record: DrainRecord,
        /// The write goes through only while this node's lock is ours.
        under_lock_of: Option<String>,
    },
    RunHook(Box<Node>),
    Probe(String, NodeAgent),
}

#[derive(Debug)]
pub enum Reply {
    Listed(Result<Vec<Node>>),
    Read(Result<Node>),
    RoomRead(Result<BTreeMap<String, Resources>>),
    /// `LockLost` means that someone else has it. With the TTL of a lock.
    Locked(Result<(), StoreError>, Duration),
    Recalled(Result<DrainRecord>),
    RecalledJobs(Result<Vec<(Key, Record)>>),
    HookEnded(Result<(), String>),
    Probed(Box<Probe>),
    Done(Result<()>),
}

#[derive(Debug)]
pub struct Probe {
    pub node: Result<Node>,
    /// Whether the node itself answers, since it stays ready for a while after it has gone.
    pub answer: Result<()>,
    /// The catalog's checks of the node itself.
    pub checks: Result<Vec<Check>>,
}
