//! The Consul client: catalog reads and watches, proof of rights, sessions and KV.

mod catalog;
mod kv;
mod rights;
mod session;
mod wire;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

pub use self::{
    kv::{Committed, Operation, Pair},
    session::Session,
};
use crate::{
    error::Result,
    gate::Scope,
    http::{CONSUL, Client, Connection, Request},
};

#[derive(Clone)]
pub struct Consul {
    client: Client,
    namespace: Option<String>,
    partition: Option<String>,
    /// Consul's community edition refuses a namespace that Nomad's accepts in a job, and ignores.
    lacks_namespaces: Arc<AtomicBool>,
}

impl Consul {
    pub fn new(
        connection: &Connection,
        namespace: Option<String>,
        partition: Option<String>,
    ) -> Result<Self> {
        Ok(Self {
            client: Client::new(&CONSUL, connection)?,
            namespace,
            partition,
            lacks_namespaces: Arc::default(),
        })
    }

    pub fn address(&self) -> &str {
        self.client.address()
    }

    fn scoped(&self, request: Request, scope: &Scope) -> Request {
        let from_job = scope.namespace.as_ref().filter(|_| !self.lacks_namespaces.load(Ordering::Relaxed));
        request
            .with("dc", scope.datacenter.as_ref())
            .with("ns", from_job.or(self.namespace.as_ref()))
            .with("partition", self.partition.as_ref())
    }
}
