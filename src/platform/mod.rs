//! Orchestrators, behind small traits: find targets, watch instances, apply verdicts.

mod conflict;
mod input;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod nomad;
mod rollout;
pub mod swarm;
mod tags;

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde_json::Value;

use crate::model::{Host, Inventory, Key, Observed, Query, Result, RolloutName};

pub use self::rollout::{Revert, Rollout, refuse_long_soak};

/// A whole cluster, as a supervisor or an audit sees it.
#[async_trait]
pub trait Platform: Send + Sync {
    /// The first part of its targets' keys.
    fn name(&self) -> &'static str;

    /// Yields the targets that may need a gatekeeper at once, and again after every change or error.
    fn watch(&self) -> BoxStream<'static, Observed<Vec<Candidate>>>;

    /// A usage error means that there is no such target, and a conflict that the key is another cluster's.
    async fn target(&self, key: &Key) -> Result<Box<dyn Target>>;

    /// As of now, from the platform's leader. A read that fails in part fails as a whole.
    async fn inventory(&self) -> Result<Inventory>;

    async fn remove_host(&self, host: &Host) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub key: Key,
    /// The ID of its latest rollout, or empty if a list does not tell.
    pub rollout: String,
    /// Changes whenever there is something new to gate.
    pub token: String,
}

/// A job, workload or service, as it was when it was read.
#[async_trait]
pub trait Target: Send + Sync {
    fn title(&self) -> RolloutName;

    /// The catalog reads that gating it will take, as far as they are known in advance.
    fn queries(&self) -> Vec<Query>;

    async fn prove_writable(&self) -> Result<()>;

    /// The current version's rollout, which may have ended. A usage error means that it cannot be held.
    async fn rollout(&self) -> Result<Option<Box<dyn Rollout>>>;

    /// Its rollout if that is under way or went wrong, else its instances as they run.
    async fn latest(&self) -> Result<Box<dyn Rollout>>;

    /// Its instances as they run, whatever rollout started them, to be watched and not steered.
    fn standing(&self) -> Result<Box<dyn Rollout>>;
}

/// A new version that is ready to be submitted. Nothing has been changed yet.
#[async_trait]
pub trait Change: Send + Sync {
    fn title(&self) -> RolloutName;

    /// Of what a submission would replace, or 0.
    fn modify_index(&self) -> u64;

    /// The version that a submission would make, and what it would borrow.
    fn next_version(&self) -> (u64, Option<Value>);

    /// As a new version even if it is unchanged. `None` if that takes no rollout.
    async fn submit(&self) -> Result<Option<Box<dyn Rollout>>>;

    /// The rollout of this same change, which was submitted earlier.
    async fn resume(&self) -> Result<Option<Box<dyn Rollout>>>;
}
