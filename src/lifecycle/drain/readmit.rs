//! From a drained node's hook until it is eligible again.

use std::time::Duration;

use super::{Call, Drain, INTERVAL, Probe, Stage};
use crate::model::{CheckStatus, Node, NodeAgent, NodeCommand, Outcome, Result, Summary, span};

impl Drain {
    pub(super) fn drained(&mut self, node: Node) -> Result<()> {
        if !self.request.has_hook {
            self.note(None, format!("{} is drained", node.name));
            return self.next_node();
        }
        self.under_lock(Stage::Confirming, Call::Read(node.id))
    }

    /// Another drain may have put the node back while our lock was gone.
    pub(super) fn run_hook(&mut self, node: Node) -> Result<()> {
        if node.is_eligible || node.instances.iter().any(|instance| instance.is_service && instance.is_live) {
            self.left_behind.take_if(|_| node.is_eligible);
            return Err(self
                .conflict("was put back by someone else")
                .hint("to drain it after all, run the same command again"));
        }
        self.note(None, format!("{} is drained; running the on-drained hook", node.name));
        self.stage = Stage::RunningHook(node.agent.clone());
        self.call(Call::RunHook(node.into()))
    }

    pub(super) fn hook_ended(&mut self, result: Result<(), String>) -> Result<()> {
        let Stage::RunningHook(agent) = &self.stage else { return Ok(()) };
        if let Err(why) = result {
            let message = format!("the on-drained hook failed for {}: {why}", self.node().name);
            self.give_up(Summary::new(Outcome::Failed, message));
            return Ok(());
        }
        let returning = Stage::Returning(agent.clone(), None);
        self.record.hooked.insert(self.node().id.clone());
        self.under_lock(returning, self.store_call())
    }

    fn store_call(&self) -> Call {
        Call::Store { record: self.record.clone(), under_lock_of: Some(self.node().id.clone()) }
    }

    pub(super) fn probe(&mut self, delay: Duration) -> Result<()> {
        let (Stage::Returning(agent, _), node) = (&self.stage, self.node()) else { return Ok(()) };
        let agent = agent.clone().unwrap_or_else(|| NodeAgent { name: node.name.clone(), datacenter: None });
        self.call_after(delay, Call::Probe(node.id.clone(), agent))
    }

    pub(super) fn probed(&mut self, probe: &Probe) -> Result<()> {
        let (name, soak, now) = (self.node().name.clone(), self.request.soak, self.now);
        let Stage::Returning(agent, since) = &mut self.stage else { return Ok(()) };
        // A run that resumes while the node is away may not have known its agent.
        if let Some(known) = probe.node.as_ref().ok().and_then(|node| node.agent.clone()) {
            *agent = Some(known);
        }
        let trouble = trouble(probe);
        *since = trouble.is_none().then(|| since.unwrap_or(now));
        if since.is_some_and(|since| now - since >= soak) {
            let admit = Call::Apply(self.node().id.clone(), NodeCommand::SetEligible(true));
            return self.under_lock(Stage::Admitting, admit);
        }
        self.hold(
            None,
            match trouble {
                Some(why) => format!("{name} is not back: {why}"),
                None => format!("{name} is healthy, and must stay so for {}", span(soak)),
            },
        );
        self.probe(INTERVAL / 2)
    }

    pub(super) fn admitted(&mut self) -> Result<()> {
        self.note(None, format!("{} is back, and eligible again", self.node().name));
        (self.stage, self.left_behind) = (Stage::StoringDone, None);
        self.record.done.insert(self.node().id.clone());
        self.call(self.store_call())
    }
}

/// The server that we ask may be the very node, so an error is only a reason to wait.
fn trouble(Probe { node, answer, checks }: &Probe) -> Option<String> {
    let node = match node {
        Ok(node) => node,
        Err(error) => return Some(format!("cannot see: {error}")),
    };
    match (&node.trouble, answer, checks) {
        (Some(status), ..) => Some(format!("Nomad says that it is {status}")),
        (_, Err(_), _) => Some("its Nomad client does not answer".into()),
        (_, _, Err(error)) => Some(format!("cannot see: {error}")),
        _ if node.agent.is_none() => Some("Nomad finds no Consul agent on it".into()),
        (_, _, Ok(checks)) if checks.is_empty() => Some("it is not in the catalog".into()),
        (_, _, Ok(checks)) => {
            let check = checks.iter().find(|check| check.status != CheckStatus::Passing)?;
            Some(format!("its check \"{}\" is {}", check.name, check.status))
        }
    }
}
