//! Which targets need a gatekeeper, which have one, and which are due next.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::wants::Wants;
use crate::{
    http::Backoff,
    model::{Key, Selection},
    platform::Candidate,
};

pub struct Targets {
    selection: Selection,
    /// Why each server cannot be seen, if it cannot.
    pub sights: BTreeMap<&'static str, Option<String>>,
    /// The selected targets that their platform lists as having something to gate.
    active: BTreeMap<Key, Candidate>,
    /// Targets to look at even if the platform shows nothing new, since a gatekeeper may have left something undone.
    /// The value is the ID of a rollout to revert, if that was asked for.
    loose: BTreeMap<Key, Option<String>>,
    /// Targets whose lock someone else holds.
    locked: BTreeSet<Key>,
    /// Targets whose lock this supervisor holds, as far as the shared watch on Consul has shown.
    held: BTreeSet<Key>,
    /// Targets for which a task is running.
    busy: BTreeSet<Key>,
    /// Active targets that need nothing more, each with its `Candidate::token`. A new token makes the target due again.
    settled: BTreeMap<Key, String>,
    /// Targets that are waiting to be tried again.
    resting: BTreeMap<Key, Rest>,
    /// Targets to which something has happened since they were last found not to be due. `take_due` considers only
    /// these.
    changed: BTreeSet<Key>,
    pub wants: Wants,
}

#[derive(Default)]
struct Rest {
    until: Option<Instant>,
    backoff: Backoff,
    trouble: Option<String>,
}

/// One run of a gatekeeper for a target.
pub struct Task {
    pub key: Key,
    /// The target's `Candidate::token`, or `None` if the platform shows nothing new under way.
    pub token: Option<String>,
    /// The ID of a rollout that is to be reverted, even if its failure has been dealt with.
    pub revert: Option<String>,
}

impl Targets {
    pub fn new(selection: Selection, servers: impl Iterator<Item = &'static str>) -> Self {
        Self {
            selection,
            sights: servers.map(|server| (server, Some("no answer yet".into()))).collect(),
            active: BTreeMap::new(),
            loose: BTreeMap::new(),
            locked: BTreeSet::new(),
            held: BTreeSet::new(),
            busy: BTreeSet::new(),
            settled: BTreeMap::new(),
            resting: BTreeMap::new(),
            changed: BTreeSet::new(),
            wants: Wants::default(),
        }
    }

    /// Records why a server cannot be reached, or `None` if it can. Returns the previous value.
    pub fn set_sight(&mut self, server: &'static str, trouble: Option<String>) -> Option<String> {
        self.sights.insert(server, trouble).flatten()
    }

    pub fn set_active(&mut self, platform: &str, candidates: Vec<Candidate>) {
        let selected = candidates.into_iter().filter(|candidate| self.selection.has(&candidate.key));
        let mut active: BTreeMap<Key, Candidate> =
            selected.map(|candidate| (candidate.key.clone(), candidate)).collect();
        let new = active.values().filter(|now| self.active.get(&now.key) != Some(now));
        self.changed.extend(new.map(|now| now.key.clone()));
        for (key, earlier) in std::mem::take(&mut self.active) {
            if key[0] != platform {
                active.insert(key, earlier);
            } else if !active.contains_key(&key) {
                self.settled.remove(&key);
                self.look_at(key, None);
            }
        }
        self.active = active;
    }

    /// Records the locks that are held, each with whether this supervisor holds it. A target gets another look if
    /// someone else has given up its lock, or if this supervisor holds the lock without a task and so must give it up.
    pub fn set_locks(&mut self, mut locks: BTreeMap<Key, bool>) {
        let held: BTreeSet<Key> = locks.extract_if(.., |_, is_ours| *is_ours).map(|(key, _)| key).collect();
        let theirs: BTreeSet<Key> = locks.into_keys().collect();
        let freed: Vec<Key> =
            self.locked.difference(&theirs).chain(held.difference(&self.busy)).cloned().collect();
        (self.locked, self.held) = (theirs, held);
        for key in freed {
            self.resting.remove(&key);
            self.look_at(key, None);
        }
    }

    /// Queues a target for a gatekeeper, even if its platform shows nothing new. `revert` is the ID of a rollout to
    /// revert.
    pub fn look_at(&mut self, key: Key, revert: Option<String>) {
        if self.selection.has(&key) {
            self.changed.insert(key.clone());
            let wanted = self.loose.entry(key).or_default();
            *wanted = revert.or(wanted.take());
        }
    }

    /// The tasks to start now, and when to ask again.
    pub fn take_due(&mut self, now: Instant) -> (Vec<Task>, Option<Instant>) {
        let (wanting, next_look) = self.wants.take_due(now);
        wanting.into_iter().for_each(|key| self.look_at(key, None));
        self.changed.retain(|key| {
            let is_unsettled =
                self.active.get(key).is_some_and(|it| self.settled.get(key) != Some(&it.token));
            (is_unsettled || self.loose.contains_key(key))
                && !self.busy.contains(key)
                && !self.locked.contains(key)
        });
        let free = self.changed.iter().filter(|key| self.sees(&key[0]) && self.sees(super::CONSUL));
        let until =
            |key: &Key| self.resting.get(key).and_then(|rest| rest.until).filter(|until| *until > now);
        let (due, later): (BTreeSet<Key>, BTreeSet<Key>) =
            free.cloned().partition(|key| until(key).is_none());
        let next = later.iter().filter_map(until).chain(next_look).min();
        let tasks = due.into_iter().map(|key| {
            self.busy.insert(key.clone());
            let token = self.token(&key).filter(|token| self.settled.get(&key) != Some(token));
            Task { token, revert: self.loose.remove(&key).flatten(), key }
        });
        (tasks.collect(), next)
    }

    /// Ends a task that has left nothing to do.
    pub fn settle(&mut self, Task { key, token, .. }: Task) {
        self.busy.remove(&key);
        self.resting.remove(&key);
        self.changed.insert(key.clone());
        if let Some(token) = token.filter(|_| self.active.contains_key(&key)) {
            self.settled.insert(key, token);
        }
    }

    /// Ends a task, and schedules another try after a backoff. Returns whether `trouble` differs from that of the last
    /// try.
    pub fn put_back(
        &mut self,
        Task { key, revert, .. }: Task,
        trouble: Option<String>,
        now: Instant,
    ) -> bool {
        self.busy.remove(&key);
        let rest = self.resting.entry(key.clone()).or_default();
        rest.until = Some(now + rest.backoff.next_delay());
        let is_news = std::mem::replace(&mut rest.trouble, trouble) != rest.trouble;
        self.look_at(key, revert);
        is_news
    }

    /// The targets with instances that get no traffic because they still wait for a verdict.
    pub fn with_withheld_instances(&self) -> Vec<Key> {
        self.active.values().filter(|it| it.withholds_instances).map(|it| it.key.clone()).collect()
    }

    pub fn holds_lock(&self, key: &Key) -> bool {
        self.held.contains(key)
    }

    pub fn sees(&self, server: &str) -> bool {
        self.sights.get(server).is_some_and(Option::is_none)
    }

    fn token(&self, key: &Key) -> Option<String> {
        self.active.get(key).map(|active| active.token.clone())
    }

    /// Finds the target of an active rollout. It uses only what the platform has listed, so it works while Consul is
    /// down.
    pub fn key_of_rollout(&self, id: &str) -> Option<Key> {
        self.active.values().find(|active| active.rollout == id).map(|active| active.key.clone())
    }
}
