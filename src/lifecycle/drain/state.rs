//! What a drain has said so far, and its calls.

use std::{collections::BTreeMap, time::Duration};

use super::{
    messages::{Call, Command, Input, Reply, Request},
    select::is_named,
};
use crate::{
    lifecycle::routine::{Port, reply_of},
    model::{Error, Event, Key, LeftBehind, Lock, Moment, Node, NodeCommand, Result, StoreError, Summary},
};

/// How often a node is read, and a job that waits is tried, while nothing else is due.
pub const INTERVAL: Duration = Duration::from_secs(1);
/// A lock that outlasts its expiry by this has a live holder.
const MARGIN: Duration = Duration::from_secs(5);

/// An error is how the drain ends.
pub type Flow<T> = Result<T, Box<Summary>>;

pub struct Draining {
    pub port: Port<Input, Command>,
    pub request: Request,
    /// What was last said of each wait: a job's, or the node's.
    pub waits: BTreeMap<Option<Key>, String>,
    pub left_behind: Option<LeftBehind>,
}

impl From<Error> for Box<Summary> {
    fn from(error: Error) -> Self {
        Self::new(error.into())
    }
}

impl Draining {
    pub fn now(&self) -> Moment {
        self.port.now().moment
    }

    pub async fn ask<T>(&self, call: Call, value: fn(Reply) -> Option<T>) -> T {
        self.port.send(Command::Call(call));
        loop {
            if let Input::Reply(reply) = self.port.next().await
                && let Some(value) = value(reply)
            {
                return value;
            }
        }
    }

    pub async fn sleep(&self, time: Duration) {
        let until = self.now() + time;
        while !self.port.has_come(until) {
            self.port.next().await;
        }
    }

    pub async fn read(&self, node: &Node) -> Result<Node> {
        let mut node = self.ask(Call::Read(node.id.clone()), reply_of!(Reply::Read)).await?;
        // A job that may go down with its node need not be seen to end.
        for instance in node.instances.iter_mut().filter(|it| it.is_disconnected && self.is_forced(&it.job)) {
            instance.has_ended = true;
        }
        Ok(node)
    }

    pub async fn apply(&self, node: &Node, command: NodeCommand) -> Result<()> {
        self.ask(Call::Apply(node.id.clone(), command), reply_of!(Reply::Done)).await
    }

    /// Two drains must not run their hooks on one node, or put it back while the other reboots it. A lock can expire
    /// during a long drain, so each step that needs it takes it again first. The wait for it began at `since`.
    pub async fn lock(&mut self, node: &Node, since: Moment) -> Result<()> {
        let locked = |reply| if let Reply::Locked(result, ttl) = reply { Some((result, ttl)) } else { None };
        loop {
            match self.ask(Call::Lock(node.id.clone()), locked).await {
                (Err(StoreError::LockLost), ttl)
                    if self.now() - since < Lock::longest_expiry(ttl) + MARGIN =>
                {
                    self.hold(
                        None,
                        format!(
                            "another drain has locked {}; waiting to see whether that drain is still alive",
                            node.name
                        ),
                    );
                    self.sleep(INTERVAL).await;
                }
                (Err(StoreError::LockLost), _) => {
                    let changed = if self.left_behind.is_none() { "nothing was changed; " } else { "" };
                    let error = Error::conflict(format!("{} is locked by another drain", node.name));
                    return Err(error.hint(format!("{changed}wait for that drain to end")));
                }
                (result, _) => return Ok(result?),
            }
        }
    }

    pub fn tell(&self, job: Option<&Key>, event: Event) {
        self.port.send(Command::Tell(job.cloned(), event.into()));
    }

    pub fn note(&self, job: Option<&Key>, note: impl Into<String>) {
        self.tell(job, Event::Note(note.into()));
    }

    /// Says it once, however often it is found.
    pub fn hold(&mut self, job: Option<&Key>, why: String) {
        if self.waits.insert(job.cloned(), why.clone()).as_ref() != Some(&why) {
            self.note(job, format!("held: {why}"));
        }
    }

    pub fn leave_ineligible(&mut self, Node { id, name, .. }: &Node) {
        let left = LeftBehind {
            what: format!("{name} is left ineligible"),
            hint: Some(format!(
                "to go on, run the same command again; to put the node back, run `nomad node drain -disable {id}`, and `sluicegate status` shows any move that is unfinished"
            )),
        };
        self.port.send(Command::LeaveBehind(self.left_behind.insert(left).clone()));
    }

    pub fn is_forced(&self, job: &Key) -> bool {
        self.request.forced.iter().any(|name| is_named(job, name))
    }

    pub fn refuse_other_drain(&self, node: &Node) -> Result<()> {
        let is_ours = |job: &Key| !self.is_forced(job);
        if node.is_draining && node.instances.iter().any(|it| it.is_live && it.is_service && is_ours(&it.job))
        {
            return Err(Error::conflict(format!(
                "{} is being drained by Nomad, which moves its services without the gate",
                node.name
            ))
            .hint(format!("to stop that, run: nomad node drain -disable -keep-ineligible {}", node.id)));
        }
        Ok(())
    }
}
