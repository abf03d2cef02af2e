//! Orchestrators. Each says what it can do, shows its instances and carries out commands. It decides nothing.

mod conflict;
mod difference;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod mounts;
pub mod nomad;
pub mod swarm;
mod tags;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;

use crate::model::{
    Error, Forecast, Host, InstanceId, Instances, Inventory, JobFacts, Key, Node, NodeCommand, Observed,
    Output, PlatformCommand, Resources, Result, Snapshot, TargetState, Temporary, Version, Want,
};

/// A whole cluster, as a supervisor or an audit sees it.
#[async_trait]
pub trait Platform: Send + Sync {
    /// The first part of its targets' keys.
    fn name(&self) -> &'static str;

    /// Yields the targets that may need a gatekeeper at once, and again after every change or error.
    fn watch(&self) -> BoxStream<'static, Observed<Vec<Candidate>>>;

    /// Yields every instance that wants a restart, with its target, whenever that has changed.
    fn watch_wants(&self) -> BoxStream<'static, Vec<(Key, Want)>> {
        Box::pin(futures::stream::empty())
    }

    /// A conflict means that the key is another cluster's.
    async fn locate(&self, key: &Key) -> Result<Arc<dyn Locator>>;

    /// As of now, from the platform's leader. A read that fails in part fails as a whole.
    async fn inventory(&self) -> Result<Inventory>;

    /// The stopped targets that a tag of ours could keep from being collected, each with when it was stopped.
    async fn stopped(&self) -> Result<Vec<(Key, Timestamp)>> {
        Ok(Vec::new())
    }

    /// Of its running jobs that are chosen, for `lint`.
    async fn facts(&self, _is_chosen: &(dyn for<'a> Fn(&'a Key) -> bool + Sync)) -> Result<Vec<JobFacts>> {
        Ok(Vec::new())
    }

    async fn remove_host(&self, host: &Host) -> Result<()>;
}

/// The nodes of a platform whose drains we gate. Each is given by its ID.
#[async_trait]
pub trait Nodes: Send + Sync {
    /// It fails unless every instance on them can be seen.
    async fn list(&self) -> Result<Vec<Node>>;

    /// As of now, from the platform's leader.
    async fn node(&self, id: &str) -> Result<Node>;

    /// What each eligible node has left.
    async fn free_room(&self) -> Result<BTreeMap<String, Resources>>;

    /// Asks the node itself.
    async fn ping(&self, id: &str) -> Result<()>;

    async fn apply(&self, id: &str, command: &NodeCommand) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub key: Key,
    /// The ID of its latest rollout, or empty if a list does not tell.
    pub rollout: String,
    /// Changes whenever there is something new to gate.
    pub token: String,
    /// Some of its instances get no traffic for want of a verdict.
    pub withholds_instances: bool,
}

pub type Looked = (TargetState, Arc<dyn Target>);

/// A job, workload or service, by its name.
#[async_trait]
pub trait Locator: Send + Sync {
    /// As of now, from the platform's leader. See `Call::Look`. A usage error means that there is no such target.
    async fn look(&self, identify: Option<u64>, awaits_rollout: bool) -> Result<Looked>;
}

/// The same, as it was when it was read.
#[async_trait]
pub trait Target: Send + Sync {
    async fn observe(&self, instances: Instances) -> Result<Arc<dyn Rollout>>;

    /// It must not reach a later version.
    async fn apply(&self, command: &PlatformCommand) -> Result<()>;

    /// For a platform that takes temporary values. See `Call::Forecast`.
    async fn forecast(&self, _version: u64, _temporary: &Temporary) -> Result<Forecast> {
        Err(no_temporary_values())
    }

    /// The same. See `Call::ForecastMove`.
    async fn forecast_move(&self, _nodes: &[String], _temporary: &Temporary) -> Result<Forecast> {
        Err(no_temporary_values())
    }

    /// See `Call::Zones`.
    async fn zones(&self, _attribute: &str) -> Result<BTreeSet<String>> {
        Err(Error::usage("only Nomad jobs can be rebalanced"))
    }

    /// Those that a rollback can go back to, and that a look leaves out. The latest first.
    async fn earlier_versions(&self) -> Result<Vec<Version>> {
        Ok(Vec::new())
    }

    async fn prove_writable(&self) -> Result<()>;

    /// The end of a failed instance's error output, if it can be had.
    async fn stderr_tail(&self, instance: &InstanceId, lines: usize) -> Option<Output>;
}

/// Some of a target's instances.
#[async_trait]
pub trait Rollout: Send + Sync {
    /// Yields the current state at once, and again after every change or error, without end.
    fn watch(self: Arc<Self>) -> BoxStream<'static, Observed<Snapshot>>;

    /// As of now, from the platform's leader.
    async fn read(&self) -> Observed<Snapshot>;
}

/// A new version that is ready to be submitted.
#[async_trait]
pub trait Submitter: Send + Sync {
    /// As a new version even if it is unchanged. False if that can take no rollout.
    async fn submit(&self, temporary: &Temporary, follows_delay_step: bool) -> Result<bool>;

    /// As `Target::forecast`.
    async fn forecast(&self, _temporary: &Temporary) -> Result<Forecast> {
        Err(no_temporary_values())
    }
}

fn no_temporary_values() -> Error {
    Error::usage("this platform takes no temporary count or shutdown delay")
}
