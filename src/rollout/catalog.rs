//! What the loop needs of the catalog. Consul provides it, and so does the simulation.

use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};

use crate::{
    consul::Consul,
    model::{Blind, Entry, Observed, Query},
};

#[async_trait]
pub trait Catalog: Send + Sync {
    /// As of now, from the leader.
    async fn read(&self, query: &Query) -> Observed<Vec<Entry>>;

    /// Yields at once, and again after every change or error. It may be stale.
    fn watch(&self, query: &Query) -> BoxStream<'static, Observed<Vec<Entry>>>;
}

#[async_trait]
impl Catalog for Consul {
    async fn read(&self, query: &Query) -> Observed<Vec<Entry>> {
        Ok(self.entries(query).await?)
    }

    fn watch(&self, query: &Query) -> BoxStream<'static, Observed<Vec<Entry>>> {
        self.watch_entries(query).map(|reply| reply.map_err(Blind::from)).boxed()
    }
}
