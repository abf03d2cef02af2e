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
    /// The platform's name, which is the first part of its targets' keys.
    fn name(&self) -> &'static str;

    /// Yields the targets that may need a gatekeeper: once at the start, and again after every change or error.
    fn watch(&self) -> BoxStream<'static, Observed<Vec<Candidate>>>;

    /// Yields every instance that wants a restart, with its target, whenever that has changed.
    fn watch_wants(&self) -> BoxStream<'static, Vec<(Key, Want)>> {
        Box::pin(futures::stream::empty())
    }

    /// The locator of the target with this key. A conflict error means that the key belongs to another cluster.
    async fn locate(&self, key: &Key) -> Result<Arc<dyn Locator>>;

    /// Every instance and host, read now from the platform's leader. If any part of the read fails, the whole fails.
    async fn inventory(&self) -> Result<Inventory>;

    /// The stopped targets that a version tag of sluicegate's could keep from being collected, each with when it was
    /// stopped.
    async fn stopped(&self) -> Result<Vec<(Key, Timestamp)>> {
        Ok(Vec::new())
    }

    /// The facts that `lint` needs about each running job that is chosen.
    async fn facts(&self, _is_chosen: &(dyn for<'a> Fn(&'a Key) -> bool + Sync)) -> Result<Vec<JobFacts>> {
        Ok(Vec::new())
    }

    async fn remove_host(&self, host: &Host) -> Result<()>;
}

/// The nodes of a platform whose drains we gate. Each is given by its ID.
#[async_trait]
pub trait Nodes: Send + Sync {
    /// Every node. It fails unless every instance on the nodes can be seen.
    async fn list(&self) -> Result<Vec<Node>>;

    /// One node, read now from the platform's leader.
    async fn node(&self, id: &str) -> Result<Node>;

    /// The resources that each eligible node has left.
    async fn free_room(&self) -> Result<BTreeMap<String, Resources>>;

    /// Checks that the node itself answers, whatever the servers say of it.
    async fn ping(&self, id: &str) -> Result<()>;

    async fn apply(&self, id: &str, command: &NodeCommand) -> Result<()>;
}

/// A target that may need a gatekeeper.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub key: Key,
    /// The ID of the target's latest rollout, or empty if the platform's list does not give it.
    pub rollout: String,
    /// An opaque value that changes whenever there is something new to gate.
    pub token: String,
    /// Some of the target's instances get no traffic until they have a verdict.
    pub withholds_instances: bool,
}

/// What `Locator::look` finds: the target's state, and a handle for acting on it.
pub type Looked = (TargetState, Arc<dyn Target>);

/// A job, workload or service, by its name.
#[async_trait]
pub trait Locator: Send + Sync {
    /// Reads the target now, from the platform's leader. See `Call::Look`. A usage error means that there is no such
    /// target.
    async fn look(&self, identify: Option<u64>, awaits_rollout: bool) -> Result<Looked>;
}

/// A job, workload or service, as it was when a `Locator` read it.
#[async_trait]
pub trait Target: Send + Sync {
    async fn observe(&self, instances: Instances) -> Result<Arc<dyn Rollout>>;

    /// Carries out the command. The command must not affect a later version than the one that was read.
    async fn apply(&self, command: &PlatformCommand) -> Result<()>;

    /// What submitting this stored version with these temporary values would do. See `Call::Forecast`.
    async fn forecast(&self, _version: u64, _temporary: &Temporary) -> Result<Forecast> {
        Err(no_temporary_values())
    }

    /// What moving the instances off these nodes with these temporary values would do. See `Call::ForecastMove`.
    async fn forecast_move(&self, _nodes: &[String], _temporary: &Temporary) -> Result<Forecast> {
        Err(no_temporary_values())
    }

    /// The values of this attribute on the eligible nodes that the target may run on. See `Call::Zones`.
    async fn zones(&self, _attribute: &str) -> Result<BTreeSet<String>> {
        Err(Error::usage("only Nomad jobs can be rebalanced"))
    }

    /// The versions that a rollback can go back to and that `Locator::look` leaves out, the latest first.
    async fn earlier_versions(&self) -> Result<Vec<Version>> {
        Ok(Vec::new())
    }

    async fn prove_writable(&self) -> Result<()>;

    /// The end of a failed instance's error output, if it can be had.
    async fn stderr_tail(&self, instance: &InstanceId, lines: usize) -> Option<Output>;
}

/// The instances of a target that `Target::observe` has chosen, to be read or watched.
#[async_trait]
pub trait Rollout: Send + Sync {
    /// Yields the current state at once, and again after every change or error, without end.
    fn watch(self: Arc<Self>) -> BoxStream<'static, Observed<Snapshot>>;

    /// Reads the instances now, from the platform's leader.
    async fn read(&self) -> Observed<Snapshot>;
}

/// A new version that is ready to be submitted.
#[async_trait]
pub trait Submitter: Send + Sync {
    /// Submits a new version, even if nothing has changed. Returns false if the submission starts no rollout to gate.
    async fn submit(&self, temporary: &Temporary, follows_delay_step: bool) -> Result<bool>;

    /// What submitting this version with these temporary values would do.
    async fn forecast(&self, _temporary: &Temporary) -> Result<Forecast> {
        Err(no_temporary_values())
    }
}

fn no_temporary_values() -> Error {
    Error::usage("this platform takes no temporary count or shutdown delay")
}
