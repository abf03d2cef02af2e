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

/// How many blocking queries may be open at once.
const BLOCKING: usize = 24;
/// The limit on blocking queries over HTTP/2, where all requests share one connection. A proxy may allow as few as 100
/// requests on that connection, and the other lanes need some of them.
const BLOCKING_ON_ONE_CONNECTION: usize = 64;
const POLLING: usize = 8;
const CALLS: usize = 12;
const URGENT_CALLS: usize = 12;
pub const IDLE_CONNECTIONS: usize = POLLING + CALLS + URGENT_CALLS;
const SHORTEST_POLL: Duration = Duration::from_millis(250);
/// Each watch with a seat adds this much to the interval between polls, which caps the total rate of polls.
const POLL_COST: Duration = Duration::from_millis(4);

tokio::task_local! {
    static IS_URGENT: ();
}

/// The free slots of each lane, shared by all clones of a client.
pub struct Budget {
    blocking: Arc<Semaphore>,
    polling: Semaphore,
    calls: Semaphore,
    urgent_calls: Semaphore,
    watches: AtomicU32,
    has_one_connection: Once,
}

/// A class of requests with its own slots. A request queues only behind others in its lane.
#[derive(Clone, Copy)]
pub enum Lane {
    Urgent,
    Call,
    Poll,
    /// A blocking query. It never queues, because the watch's `Seat` already holds a slot for it.
    Blocking,
}

/// A watch's place in the budget. It counts the watch, and holds a slot for blocking queries if one was free.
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

    /// How long a watch that has no slot for blocking queries waits between polls.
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

    /// Whether the watch may make a blocking query. It takes a slot if one is free, and keeps it until the seat is
    /// dropped.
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

/// Runs `work` with its calls in the urgent lane, so that verdicts and session renewals do not queue behind
/// bookkeeping.
pub fn urgently<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    IS_URGENT.scope((), work)
}

/// Runs many reads, only a few at once, so that they do not fill the queue ahead of calls for locks and records.
pub async fn few_at_a_time<T, E>(reads: Vec<impl Future<Output = Result<T, E>>>) -> Result<Vec<T>, E> {
    stream::iter(reads).buffered(CALLS / 2).try_collect().await
}
