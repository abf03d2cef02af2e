//! Carries out one removal, after a last look at what it would take away.

use futures::future::OptionFuture;
use serde_json::Value;

use super::Auditor;
use crate::{
    audit::{Action, Case, Item, Remedy, Removal},
    model::{Entry, Error, Host, Presence, Result, prose},
};

impl Auditor {
    /// Removes the entry or host of one case. `done` has this round's earlier removals, which the catalog may not show
    /// yet.
    pub(super) async fn remove(&self, case: &Case, done: &[Removal]) -> Removal {
        let (item, mut body) = (Item::new(case, &self.secrets), None);
        let result = match (&case.mismatch.remedy, &case.mismatch.entry) {
            (Remedy::RemoveHost(platform, host), _) => self.remove_host(platform, host, done).await,
            (_, Some(entry)) => self.remove_entry(entry, done, &mut body).await,
            _ => Err(Error::conflict("there is nothing to remove")),
        };
        let (action, detail) = match result {
            Ok(how) => (
                if self.rules.dry_run { Action::WouldRemove } else { Action::Removed },
                prose(&how, &self.secrets),
            ),
            Err(error) => (Action::Kept, prose(&error.with_hint(), &self.secrets)),
        };
        Removal { item, action, detail, entry: body }
    }

    async fn remove_entry(
        &self,
        entry: &Entry,
        done: &[Removal],
        logged: &mut Option<Value>,
    ) -> Result<String> {
        let (now, others): (Vec<_>, Vec<_>) = self
            .consul
            .restorable(&entry.name)
            .await?
            .into_iter()
            .partition(|(other, _)| (&other.node, &other.id) == (&entry.node, &entry.id));
        if now.is_empty() {
            return Ok("it was already gone".into());
        }
        let (now, body) = now
            .into_iter()
            .find(|(now, _)| now.modify_index == entry.modify_index)
            .ok_or_else(|| Error::conflict("it has changed since it was read"))?;
        if self
            .rules
            .protects(&now, others.iter().map(|(other, _)| other).filter(|other| !is_gone(other, done)))
        {
            return Err(Error::conflict(format!("it is the last passing entry of \"{}\"", entry.name))
                .hint("pass --remove-last to remove it all the same"));
        }
        let agents = self.census.as_ref().map(|census| &census.agents);
        let alive = agents
            .and_then(|agents| agents.get(&entry.node))
            .filter(|agent| agent.presence == Presence::Alive);
        let for_all = alive
            .zip(self.rules.agents.get("*"))
            .map(|(agent, url)| url.replace("{address}", &agent.address));
        let given = self.rules.agents.get(&entry.node).or(for_all.as_ref());
        let agent =
            OptionFuture::from(alive.map(|agent| self.consul.agent_of(&entry.node, &agent.address, given)))
                .await;
        let by_catalog = match &agent {
            Some(Err(error)) => format!(
                "through the catalog only, so its agent may put it back within minutes: {error}; pass --agent-addr {}=HOST:PORT",
                entry.node
            ),
            _ => "through the catalog".into(),
        };
        let agent = agent.and_then(Result::ok);
        let body = logged.insert(body);
        if self.rules.dry_run {
            return Ok(if agent.is_some() { "through its agent".into() } else { by_catalog });
        }
        self.prove_turn().await?;
        self.log.note(format!(
            "removing {} on {}; to put it back, PUT this to /v1/catalog/register: {body}",
            entry.id, entry.node
        ));
        if let Some(agent) = agent
            && agent.deregister(entry).await?
        {
            return Ok("through its agent".into());
        }
        // An agent that does not have the entry will not put it back.
        self.consul.delete_entry(entry).await.map(|()| by_catalog)
    }

    async fn remove_host(&self, platform: &str, host: &Host, done: &[Removal]) -> Result<String> {
        let (node, how) = (&host.consul_nodes[0], String::from("from the platform and from Consul"));
        if self.rules.dry_run {
            let mut entries = self.census.iter().flat_map(|census| census.entries.iter());
            let is_empty = !entries.any(|entry| entry.node == *node && !is_gone(entry, done));
            return is_empty.then_some(how).ok_or_else(|| {
                Error::conflict("removing it would also remove entries that are not proven stale")
            });
        }
        let index = self.consul.empty_node(node).await?;
        self.prove_turn().await?;
        self.log.note(format!(
            "removing node {node} ({platform} ID {}); it joins again if its agents are started",
            host.id
        ));
        for platform in self.platforms.iter().filter(|known| known.name() == platform) {
            platform.remove_host(host).await?;
        }
        self.consul.delete_node(node, index).await.map(|()| how).map_err(|error| {
            Error::unavailable(format!("it was removed from {platform}, but not from Consul: {error}"))
                .hint(format!("run: consul force-leave -prune {}", shell_words::quote(node)))
        })
    }

    /// Fails unless this process holds the audit's lock, if there is one. Of several supervisors, only its holder may
    /// remove anything.
    async fn prove_turn(&self) -> Result<()> {
        let Some(keys) = &self.lock else { return Ok(()) };
        Ok(keys.prove_locked(&self.store.session.known().await.unwrap_or_default()).await?)
    }
}

fn is_gone(entry: &Entry, done: &[Removal]) -> bool {
    done.iter().any(|removal| {
        removal.action != Action::Kept
            && removal.item.node == entry.node
            && removal.item.id.as_ref() == Some(&entry.id)
    })
}
