//! Blocking queries as an endless stream. An error is an item like any other.

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Backoff, Client, HttpError, Request,
    budget::{Lane, Seat},
    client::Reply,
    error::Problem,
};

/// With the server's jitter this stays below the request timeout, which bounds how long a dead
/// connection can pass for a quiet one.
const WAIT: &str = "10s";
/// The token bucket: each request takes this long to earn, and `BURST` of that time can be saved up.
const COST: Duration = Duration::from_millis(100);
const BURST: Duration = Duration::from_secs(2);
/// A reply without news costs more, which slows us down against a server that does not block.
const COST_WITHOUT_NEWS: Duration = Duration::from_millis(500);

/// What each byte of a bulky reply adds, which makes a megabyte a second.
const COST_PER_BYTE: Duration = Duration::from_micros(1);
/// Nomad runs a check at most once a second, so a failure outlasts a shorter gap.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub type Watch<T> = BoxStream<'static, Result<T, HttpError>>;

struct Watcher {
    client: Client,
    request: Request,
    seat: Seat,
    /// `None` makes the next read a consistent one that does not block.
    index: Option<u64>,
    backoff: Backoff,
    not_before: Instant,
    /// When the requests made so far will have been paid for.
    paid_at: Instant,
    answered_at: Instant,
    follows_gap: bool,
}

impl Client {
    /// Yields the current value at once, and again whenever it may have changed.
    pub fn watch<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Watch<T> {
        self.watch_closely(request).map(|reply| Ok(reply?.0)).boxed()
    }

    /// Like `watch`, and tells of each value whether others may have come and gone unseen before it.
    pub fn watch_closely<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Watch<(T, bool)> {
        let (client, now) = (self.clone(), Instant::now());
        let watcher = Watcher {
            seat: Seat::new(&self.budget),
            client,
            request,
            index: None,
            backoff: Backoff::default(),
            not_before: now,
            paid_at: now,
            answered_at: now,
            follows_gap: false,
        };
        let next = |mut watcher: Watcher| async {
            let reply = watcher.next().await.map(|value| (value, watcher.follows_gap));
            Some((reply, watcher))
        };
        stream::unfold(watcher, next).boxed()
    }
}

impl Watcher {
    async fn next<T: DeserializeOwned>(&mut self) -> Result<T, HttpError> {
        if self.not_before > Instant::now() {
            sleep_until(self.not_before).await;
        }
        let previous = self.index.take();
        let result = self.read(previous).await;
        let now = Instant::now();
        self.paid_at = self.paid_at.max(now) + if self.index == previous { COST_WITHOUT_NEWS } else { COST };
        self.not_before = self.paid_at.checked_sub(BURST).unwrap_or(now);
        match &result {
            // Only a blocking read proves that the whole cycle works.
            Ok(_) if previous.is_some() => self.backoff.reset(),
            Ok(_) => {}
            Err(_) => self.not_before = self.not_before.max(now + self.backoff.next_delay()),
        }
        result
    }

    async fn read<T: DeserializeOwned>(&mut self, previous: Option<u64>) -> Result<T, HttpError> {
        let mut reply = match previous {
            None => self.afresh().await?,
            Some(index) => self.change_since(index).await?,
        };
        // A restored snapshot or a stale server: what happened in between is unknown.
        if previous.is_some_and(|previous| reply.index.max(1) < previous) {
            if !self.request.index_may_fall {
                return Err(self.client.error(Problem::IndexWentBack));
            }
            reply = self.afresh().await?;
        }
        self.answered_at = Instant::now();
        if self.request.is_bulky {
            let bytes = u32::try_from(reply.body.len()).unwrap_or(u32::MAX);
            self.paid_at = self.paid_at.max(self.answered_at) + (COST_PER_BYTE * bytes).min(BURST);
        }
        let value = self.client.decode(&reply)?;
        // An index of 0 would never block.
        self.index = Some(reply.index.max(1));
        Ok(value)
    }

    fn afresh(&self) -> impl Future<Output = Result<Reply, HttpError>> {
        self.client.send_in(Lane::Poll, self.client.consistently(self.request.clone()))
    }

    /// Blocks if a connection can be spared for that, and else polls.
    async fn change_since(&mut self, index: u64) -> Result<Reply, HttpError> {
        while !self.seat.may_block() {
            sleep(self.seat.poll_interval()).await;
            let reply = self.client.send_in(Lane::Poll, self.request.clone()).await?;
            self.follows_gap =
                std::mem::replace(&mut self.answered_at, Instant::now()).elapsed() > LONGEST_GAP;
            if reply.index.max(1) != index {
                return Ok(reply);
            }
        }
        self.follows_gap = self.answered_at.elapsed() > LONGEST_GAP;
        let request = self.request.clone().with("index", Some(index)).with("wait", Some(WAIT));
        self.client.send_in(Lane::Blocking, request).await
    }
}
