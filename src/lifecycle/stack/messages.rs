//! What a stack is started with, what goes into it, and what comes out. A job is given by its place in the request.

use std::collections::BTreeSet;

use crate::model::{
    Before, Event, Holder, Key, LeftBehind, Secrets, Settings, StackRecord, StoreError, Summary,
};

#[derive(Clone, Default)]
pub struct Request {
    /// As `order` gives them.
    pub jobs: Vec<Job>,
    /// A failure takes the release back.
    pub reverts: bool,
    pub dry_run: bool,
    /// A job that has failed as it is gets another try.
    pub redeploy: bool,
    /// When the command began.
    pub time: jiff::Timestamp,
    pub secrets: Secrets,
}

#[derive(Clone, Default)]
pub struct Job {
    pub name: String,
    pub key: Key,
    /// All that must come before it.
    pub after: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub enum Input {
    #[default]
    Time,
    /// Its record, or whoever has its lock.
    Recalled(usize, Result<Result<StackRecord, Holder>, StoreError>),
    Stored(usize, Result<(), StoreError>),
    Ended(usize, Summary),
}

#[derive(Debug)]
pub enum Command {
    /// Takes the job's stack lock if it is free or ours, and keeps it until the process ends. Gives `Input::Recalled`.
    Lock(usize),
    /// Gives the same, without the lock.
    Recall(usize),
    /// It must go through only while we have the lock. Gives `Input::Stored`.
    Store(usize, StackRecord),
    /// Runs a lifecycle, which gives `Input::Ended`.
    Start(usize, Work),
    Tell(Option<usize>, Event),
    LeaveBehind(LeftBehind),
    Finish(Summary),
}

#[derive(Clone, Debug)]
pub enum Work {
    /// A dry run, whose summary has the job's standing.
    Check {
        redeploy: bool,
    },
    Release {
        redeploy: bool,
    },
    TakeBack(Before),
}

impl Work {
    /// They beat all others. Nobody is standing by for a job that is taken back, and it must not come forward again.
    pub fn settings(&self) -> Settings {
        let given = [("promote", "auto"), ("on_failure", "fail"), ("bake", "0s")];
        let given = given.into_iter().filter(|_| matches!(self, Self::TakeBack(_)));
        Settings(given.map(|(name, value)| (name.into(), value.into())).collect())
    }
}
