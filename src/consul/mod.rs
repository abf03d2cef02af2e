//! The Consul client: catalog reads and watches, proof of rights, sessions and KV.

mod catalog;
mod census;
mod changes;
mod kv;
mod removal;
mod rights;
mod session;
pub mod store;
mod wire;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::Value;

use crate::{
    http::{CONSUL, Client, Connection, Request},
    model::{Error, Result, Scope},
};

pub use self::{
    changes::Interest,
    kv::{Operation, Pair},
    session::Session,
};

#[derive(Clone)]
pub struct Consul {
    pub client: Client,
    /// The connection's settings, kept for connecting to other agents in the same way.
    connection: Arc<Connection>,
    refuses_partial: bool,
    namespace: Option<String>,
    partition: Option<String>,
    /// The name of this Consul cluster in Nomad's configuration.
    cluster: Option<String>,
    /// Set once Consul has refused a namespace. Consul's community edition does that, although Nomad's accepts a Consul
    /// namespace in a job and ignores it.
    lacks_namespaces: Arc<AtomicBool>,
    feeds: Arc<changes::Feeds>,
}

impl Consul {
    pub fn new(
        connection: &Connection,
        namespace: Option<String>,
        partition: Option<String>,
    ) -> Result<Self> {
        Ok(Self {
            client: Client::new(&CONSUL, connection)?,
            connection: Arc::new(connection.clone()),
            refuses_partial: false,
            namespace,
            partition,
            cluster: None,
            lacks_namespaces: Arc::default(),
            feeds: Arc::default(),
        })
    }

    pub fn known_to_nomad_as(self, cluster: Option<String>) -> Self {
        Self { cluster, ..self }
    }

    /// Fails if the job registers its services in another partition or cluster than this client reads. The rollout
    /// would be judged by a catalog that never shows its entries.
    fn refuse_other_catalog(&self, scope: &Scope) -> Result<()> {
        for (what, theirs, ours) in
            [("partition", &scope.partition, &self.partition), ("cluster", &scope.cluster, &self.cluster)]
        {
            let ours = ours.as_deref().unwrap_or("default");
            if let Some(theirs) = theirs.as_ref().filter(|theirs| *theirs != ours) {
                let refusal = format!(
                    "the job registers a service in Consul {what} \"{theirs}\", and this command reads \"{ours}\""
                );
                let flag = format!("--consul-{what} {}", shell_words::quote(theirs));
                return Err(
                    Error::usage(refusal).hint(format!("pass {flag}, with an address and a token for it"))
                );
            }
        }
        Ok(())
    }

    pub fn address(&self) -> &str {
        self.client.address()
    }

    /// A client for which a reply that ACLs have filtered is an error. Consul marks such replies from version 1.11.
    pub fn strict(&self) -> Self {
        Self { refuses_partial: true, ..self.clone() }
    }

    /// Adds the namespace and partition to an object of a transaction, since a transaction ignores those in the URL.
    fn placed(&self, mut object: Value) -> Value {
        for (field, value) in [("Namespace", &self.namespace), ("Partition", &self.partition)] {
            value.iter().for_each(|value| object[field] = value.as_str().into());
        }
        object
    }

    fn scoped(&self, request: Request, scope: &Scope) -> Request {
        let from_job = scope.namespace.as_ref().filter(|_| !self.lacks_namespaces.load(Ordering::Relaxed));
        let request = if self.refuses_partial { request.whole() } else { request };
        request
            .with("dc", scope.datacenter.as_ref())
            .with("ns", from_job.or(self.namespace.as_ref()))
            .with("partition", self.partition.as_ref())
    }
}
