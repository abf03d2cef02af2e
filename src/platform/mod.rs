//! Orchestrators, each behind one small trait: watch instances, apply verdicts.

pub mod nomad;

use std::collections::BTreeMap;

use futures::stream::BoxStream;
use serde_json::Value;

use crate::{
    error::Result,
    gate::{Action, InstanceId, Policy, Quantity, Sight, Snapshot},
};

/// One rollout on one platform.
pub trait Rollout: Sized + Send + Sync {
    fn title(&self) -> Title;

    /// The settings that the job itself carries, by their names in `Settings`.
    fn job_settings(&self) -> BTreeMap<String, String>;

    /// What we changed in order to hold the rollout, for whoever has to change it back.
    fn borrowed(&self) -> Option<Value>;

    /// Takes over what an earlier gatekeeper borrowed.
    fn with_borrowed(self, borrowed: Option<&Value>) -> Self;

    /// Whether a gatekeeper borrowed something, and we do not know what to hand back.
    fn is_orphaned(&self) -> bool;

    /// Refuses a policy under which no instance could ever pass.
    fn refuse_unfit(&self, policy: &Policy) -> Result<()>;

    /// Whether the platform waits for our verdicts.
    fn is_held(&self) -> bool;

    /// Yields the current state at once, and again after every change or error, without end.
    fn watch(&self) -> BoxStream<'static, Sight<Snapshot>>;

    /// The state as of now, from the platform's leader.
    fn read(&self) -> impl Future<Output = Sight<Snapshot>> + Send;

    /// Doing an action twice must be harmless, since a reply can be lost.
    fn apply(&self, action: &Action) -> impl Future<Output = Result<()>> + Send;

    /// The end of a failed instance's error output, if it can be had.
    fn last_words(&self, instance: &InstanceId, lines: usize) -> impl Future<Output = Option<Output>> + Send;

    /// Undoes `borrowed`.
    fn hand_back(&self) -> impl Future<Output = Result<()>> + Send;

    /// After a failure: follows a revert that the platform began, or begins one if it is `wanted`.
    fn revert(&self, wanted: bool) -> impl Future<Output = Result<Revert<Self>>> + Send;
}

/// What a rollout is called.
#[derive(Clone, Debug, Default)]
pub struct Title {
    /// As the user names it on the command line.
    pub target: String,
    /// Tells this target from every other that shares a Consul.
    pub key: Vec<String>,
    pub id: String,
    pub version: u64,
    /// The arguments that select this target in a later command.
    pub arguments: Vec<String>,
}

impl Title {
    pub fn name(&self) -> String {
        format!("{} version {}", self.target, self.version)
    }

    /// A command for a person to copy.
    pub fn command(&self, verb: &str) -> String {
        command(verb, &self.arguments)
    }
}

pub fn command(verb: &str, arguments: &[String]) -> String {
    format!("sluicegate {verb} {}", shell_words::join(arguments))
}

/// How the user wants a rollout shaped, where that differs from its job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub max_parallel: Option<Quantity>,
    pub canary: Option<usize>,
    pub keep_gate: bool,
}

pub struct Output {
    /// The task or container that wrote it.
    pub source: String,
    pub lines: Vec<String>,
}

pub enum Revert<R> {
    NotWanted,
    Impossible(String),
    /// `rollout` is `None` when going back took no rollout.
    Begun {
        to_version: u64,
        rollout: Option<R>,
    },
}
