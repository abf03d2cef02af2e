//! Reads and watches catalog entries with all their checks. Consul's `?passing` filter is not used, because it would
//! drop entries with warnings and accept an entry whose checks are missing.

use std::sync::atomic::Ordering;

use futures::{StreamExt, stream};

use super::{
    Consul, Interest,
    wire::{Check, HealthEntry, NodeServices},
};
use crate::{
    http::{HttpError, Request, Update, Watch, join_latest},
    model::{self, Entry, NodeAgent, Query, Scope, Subject},
};

impl Consul {
    /// The entries that match the query, from a consistent read that does not block.
    pub async fn entries(&self, query: &Query) -> Result<Vec<Entry>, HttpError> {
        match self.read_entries(query).await {
            Err(error) if self.learns_edition(&query.scope, &error) => self.read_entries(query).await,
            result => result,
        }
    }

    /// The checks of a node itself, from a consistent read.
    pub async fn node_checks(&self, agent: &NodeAgent) -> Result<Vec<model::Check>, HttpError> {
        let scope = Scope { datacenter: agent.datacenter.clone(), ..Scope::default() };
        let checks: Vec<Check> = self.client.read(self.node(&agent.name, &scope).1).await?;
        Ok(checks.iter().map(Check::check).filter(|check| check.on_node).collect())
    }

    /// Watches the entries that match the query. When the watch of a service has begun, `interest` is called with the
    /// handle through which the caller says what it waits for.
    pub fn watch_entries(
        &self,
        query: &Query,
        interest: impl FnOnce(Interest) + Send + 'static,
    ) -> Watch<Vec<Entry>> {
        let (consul, query) = (self.clone(), query.clone());
        let watch = async move {
            if query.scope.namespace.is_some() {
                // Learns whether this Consul has namespaces. Any other error shows in the watch.
                let _ = Box::pin(consul.entries(&query)).await;
            }
            match &query.subject {
                Subject::Service(name) => consul.watch_service(name, &query.scope, interest),
                Subject::Node(name) => consul.watch_node(name, &query.scope),
            }
        };
        stream::once(watch).flatten().boxed()
    }

    async fn read_entries(&self, query: &Query) -> Result<Vec<Entry>, HttpError> {
        match &query.subject {
            Subject::Service(name) => {
                Ok(of_service(self.client.read(self.service(name, &query.scope)).await?))
            }
            Subject::Node(name) => {
                // In this order, so that the checks are no older than the services they are joined to.
                let (services, checks) = self.node(name, &query.scope);
                let services: Option<NodeServices> = self.client.read(services).await?;
                let checks: Vec<Check> = self.client.read(checks).await?;
                Ok(of_node(services.as_ref(), &checks))
            }
        }
    }

    fn watch_service(&self, name: &str, scope: &Scope, give: impl FnOnce(Interest)) -> Watch<Vec<Entry>> {
        let (subscription, interest) = self.subscribe(name, scope);
        give(interest.clone());
        // Asking for a sorted reply keeps the agent from answering out of its streamed copy, whose index can lag that
        // of a consistent read.
        let request = self.service(name, scope).with("near", Some("_agent"));
        let entries = move |Update { value, index, follows_gap }| {
            let entries = marked(of_service(value), follows_gap);
            interest.saw(&entries, index);
            entries
        };
        self.client
            .watch_with_feed(request, Box::new(subscription))
            .map(move |reply| reply.map(&entries))
            .boxed()
    }

    fn watch_node(&self, name: &str, scope: &Scope) -> Watch<Vec<Entry>> {
        let (services, checks) = self.node(name, scope);
        let join = |services: &Option<NodeServices>, checks: &Update<Vec<Check>>| {
            marked(of_node(services.as_ref(), &checks.value), checks.follows_gap)
        };
        join_latest(self.client.watch(services), self.client.watch_closely(checks), join).boxed()
    }

    fn service(&self, name: &str, scope: &Scope) -> Request {
        self.scoped(Request::get(&["health", "service", name]), scope)
    }

    fn node(&self, name: &str, scope: &Scope) -> (Request, Request) {
        let request = |api: &str| self.scoped(Request::get(&[api, "node", name]), scope);
        (request("catalog"), request("health"))
    }

    /// Whether the error shows that this Consul has no namespaces. If so, later requests leave the job's namespace out.
    fn learns_edition(&self, scope: &Scope, error: &HttpError) -> bool {
        let is_refused =
            scope.namespace.is_some() && error.status() == Some(400) && error.body().contains("Enterprise");
        self.lacks_namespaces.fetch_or(is_refused, Ordering::Relaxed);
        is_refused
    }
}

fn of_service(entries: Vec<HealthEntry>) -> Vec<Entry> {
    entries.iter().map(HealthEntry::entry).collect()
}

fn of_node(services: Option<&NodeServices>, checks: &[Check]) -> Vec<Entry> {
    services.map(|services| services.entries(checks)).unwrap_or_default()
}

fn marked(mut entries: Vec<Entry>, follows_gap: bool) -> Vec<Entry> {
    entries.iter_mut().flat_map(|entry| &mut entry.checks).for_each(|check| check.follows_gap = follows_gap);
    entries
}
