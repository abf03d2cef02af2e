//! How many connections one client may use. Nomad allows an address 100 by default, and Consul 200.

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

const BLOCKING: usize = 24;
/// Over HTTP/2 they share a connection, on which a proxy may allow as few as 100 requests, the other lanes' too.
const BLOCKING_ON_ONE_CONNECTION: usize = 64;
const POLLING: usize = 8;
const CALLS: usize = 12;
const URGENT_CALLS: usize = 12;
pub const IDLE_CONNECTIONS: usize = POLLING + CALLS + URGENT_CALLS;
const SHORTEST_POLL: Duration = Duration::from_millis(250);
/// Each watch that must poll slows all of them by this much, which caps their rate.
const POLL_COST: Duration = Duration::from_millis(4);

tokio::task_local! {
    static IS_URGENT: ();
}

pub struct Budget {
    blocking: Arc<Semaphore>,
    polling: Semaphore,
    calls: Semaphore,
    urgent_calls: Semaphore,
    watches: AtomicU32,
    has_one_connection: Once,
}

/// A request queues only behind others in its lane.
#[derive(Clone, Copy)]
pub enum Lane {
    Urgent,
    Call,
    Poll,
    /// The watch has a connection of its own.
    Blocking,
}

/// A watch's place in the budget.
pub struct Seat {
    budget: Arc<Budget>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            blocking: Arc::new(Semaphore::new(BLOCKING)),
            polling: Semaphore::new(POLLING),
            calls: Semaphore::new(CALLS),
            urgent_calls: Semaphore::new(URGENT_CALLS),
            watches: AtomicU32::new(0),
            has_one_connection: Once::new(),
        }
    }
}

impl Budget {
    pub fn share_one_connection(&self) {
        self.has_one_connection
            .call_once(|| self.blocking.add_permits(BLOCKING_ON_ONE_CONNECTION - BLOCKING));
    }

    /// For each of the watches that have a seat and may not block.
    pub fn poll_interval(&self) -> Duration {
        SHORTEST_POLL.max(POLL_COST * self.watches.load(Ordering::Relaxed))
    }

    pub async fn enter(&self, lane: Lane) -> Option<SemaphorePermit<'_>> {
        let slots = match lane {
            Lane::Urgent => &self.urgent_calls,
            Lane::Call => &self.calls,
            Lane::Poll => &self.polling,
            Lane::Blocking => return None,
        };
        slots.acquire().await.ok()
    }
}

impl Lane {
    pub fn for_a_call() -> Self {
        IS_URGENT.try_with(|()| Self::Urgent).unwrap_or(Self::Call)
    }
}

impl Seat {
    pub fn new(budget: &Arc<Budget>) -> Self {
        budget.watches.fetch_add(1, Ordering::Relaxed);
        Self { budget: budget.clone(), permit: budget.blocking.clone().try_acquire_owned().ok() }
    }

    /// A watch that has once been allowed to block keeps that right.
    pub fn may_block(&mut self) -> bool {
        self.permit = self.permit.take().or_else(|| self.budget.blocking.clone().try_acquire_owned().ok());
        self.permit.is_some()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.budget.watches.fetch_sub(1, Ordering::Relaxed);
    }
}

/// For verdicts and session renewals: the calls that `work` makes go ahead of all bookkeeping.
pub fn urgently<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    IS_URGENT.scope((), work)
}

/// For bulk reads, which would otherwise fill the queue ahead of locks and records.
pub async fn few_at_a_time<T, E>(reads: Vec<impl Future<Output = Result<T, E>>>) -> Result<Vec<T>, E> {
    stream::iter(reads).buffered(CALLS / 2).try_collect().await
}
