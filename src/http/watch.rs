//! Blocking queries as an endless stream. An error is an item like any other.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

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
    feed::Wake,
};

/// How long the server may hold a blocking query. Even with the server's jitter this stays below the request timeout,
/// which bounds how long a dead connection can be mistaken for a quiet one.
const WAIT: &str = "10s";
/// A token bucket limits each watch's rate: a request takes this long to earn, and `BURST` of that time can be saved
/// up.
const COST: Duration = Duration::from_millis(100);
const BURST: Duration = Duration::from_secs(2);
/// The cost of a reply whose index has not changed. It is higher, to slow a watch down if the server does not block.
const COST_WITHOUT_NEWS: Duration = Duration::from_millis(500);

/// The longest time between reads in which no failure can be missed, since Nomad runs a check at most once a second.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub type Watch<T> = BoxStream<'static, Result<T, HttpError>>;

pub struct Update<T> {
    pub value: T,
    pub index: u64,
    /// The watch was not looking for a while, so other values may have come and gone before this one.
    pub follows_gap: bool,
}

type Subscribed = Box<dyn AsRef<Wake> + Send + Sync>;

struct Watcher {
    client: Client,
    request: Request,
    /// `None` while a feed wakes this watch, which then needs no place in the budget.
    seat: Option<Seat>,
    subscription: Option<Subscribed>,
    /// The index of the last reply. `None` makes the next read a consistent one that does not block.
    index: Option<u64>,
    /// A hash of the last reply, so that a long reply that has not changed is not decoded again.
    digest: Option<u64>,
    backoff: Backoff,
    not_before: Instant,
    /// When the token bucket will have earned the cost of all requests so far.
    paid_at: Instant,
    answered_at: Instant,
    follows_gap: bool,
}

impl Client {
    /// Yields the current value at once, and again whenever it may have changed.
    pub fn watch<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Watch<T> {
        self.watch_closely(request).map(|reply| Ok(reply?.value)).boxed()
    }

    /// Like `watch`, but each value comes with its index, and says whether earlier values may have been missed.
    pub fn watch_closely<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Watch<Update<T>> {
        self.start_watch(request, None)
    }

    /// Like `watch_closely`, but while the subscription's feed runs, the watch reads when the feed wakes it.
    pub fn watch_with_feed<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
        subscription: Subscribed,
    ) -> Watch<Update<T>> {
        self.start_watch(request, Some(subscription))
    }

    fn start_watch<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
        subscription: Option<Subscribed>,
    ) -> Watch<Update<T>> {
        let (client, now) = (self.clone(), Instant::now());
        let watcher = Watcher {
            seat: subscription.is_none().then(|| Seat::new(&self.budget)),
            subscription,
            client,
            request,
            index: None,
            digest: None,
            backoff: Backoff::default(),
            not_before: now,
            paid_at: now,
            answered_at: now,
            follows_gap: false,
        };
        let next = |mut watcher: Box<Watcher>| async {
            loop {
                if let Some(reply) = watcher.next().await.transpose() {
                    return Some((reply, watcher));
                }
            }
        };
        stream::unfold(Box::new(watcher), next).boxed()
    }
}

impl Watcher {
    async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Update<T>>, HttpError> {
        if self.not_before > Instant::now() {
            sleep_until(self.not_before).await;
        }
        let previous = self.index.take();
        let result = self.read(previous).await;
        let now = Instant::now();
        self.paid_at = self.paid_at.max(now) + if self.index == previous { COST_WITHOUT_NEWS } else { COST };
        self.not_before = self.paid_at.checked_sub(BURST).unwrap_or(now);
        match &result {
            // The backoff is reset only by a follow-up read, since a first read can succeed while blocking reads fail.
            Ok(_) if previous.is_some() => self.backoff.reset(),
            Ok(_) => {}
            Err(_) => self.not_before = self.not_before.max(now + self.backoff.next_delay()),
        }
        result
    }

    async fn read<T: DeserializeOwned>(
        &mut self,
        previous: Option<u64>,
    ) -> Result<Option<Update<T>>, HttpError> {
        let mut reply = match previous {
            None => self.afresh().await?,
            Some(index) => self.change_since(index).await?,
        };
        // A lower index means a restored snapshot or a stale server, so what happened in between is unknown.
        if previous.is_some_and(|previous| reply.index.max(1) < previous) {
            if !self.request.index_may_fall {
                return Err(self.client.error(Problem::IndexWentBack));
            }
            reply = self.afresh().await?;
        }
        self.answered_at = Instant::now();
        let bytes = u32::try_from(reply.body.len()).unwrap_or(u32::MAX);
        self.paid_at = self.paid_at.max(self.answered_at) + (self.request.cost_per_byte * bytes).min(BURST);
        let digest = self
            .subscription
            .as_ref()
            .map(|_| BuildHasherDefault::<DefaultHasher>::default().hash_one(&reply.body));
        let is_same = std::mem::replace(&mut self.digest, digest).is_some_and(|last| Some(last) == digest);
        // An index of 0 would never block.
        let (index, follows_gap) = (reply.index.max(1), self.follows_gap);
        let value = (!is_same || previous != Some(index)).then(|| self.client.decode(&reply)).transpose()?;
        self.index = Some(index);
        Ok(value.map(|value| Update { value, index, follows_gap }))
    }

    async fn afresh(&self) -> Result<Reply, HttpError> {
        self.send(Lane::Poll, self.client.consistently(self.request.clone())).await
    }

    /// Gets the next reply that may hold a change. It waits for a wake-up if the feed runs. Otherwise it makes a
    /// blocking query if the budget has a slot for one, and polls if not.
    async fn change_since(&mut self, index: u64) -> Result<Reply, HttpError> {
        loop {
            if let Some(wake) =
                self.subscription.as_deref().map(AsRef::as_ref).filter(|wake| self.relies_on(wake))
            {
                self.seat = None;
                if wake.wait(self.answered_at).await {
                    self.follows_gap = true;
                    return self.send(Lane::Poll, self.request.clone()).await;
                }
            } else if self.seat.get_or_insert_with(|| Seat::new(&self.client.budget)).may_block() {
                self.follows_gap = self.answered_at.elapsed() > LONGEST_GAP;
                let request = self.request.clone().with("index", Some(index)).with("wait", Some(WAIT));
                return self.send(Lane::Blocking, request).await;
            } else {
                sleep(self.client.budget.poll_interval()).await;
                let reply = self.send(Lane::Poll, self.request.clone()).await?;
                self.follows_gap =
                    std::mem::replace(&mut self.answered_at, Instant::now()).elapsed() > LONGEST_GAP;
                if reply.index.max(1) != index {
                    return Ok(reply);
                }
            }
        }
    }

    /// Whether to wait for the feed. A watch that wants every change reads for itself instead, unless its polls would
    /// be so far apart that they would show no more than the feed does.
    fn relies_on(&self, wake: &Wake) -> bool {
        let can_keep_up = self.seat.is_some() || self.client.budget.poll_interval() < LONGEST_GAP / 2;
        wake.is_fed() && !(wake.wants_every_change() && can_keep_up)
    }

    async fn send(&self, lane: Lane, request: Request) -> Result<Reply, HttpError> {
        self.subscription.iter().for_each(|subscription| (**subscription).as_ref().clear());
        // Boxed, so that the many watches that are only waiting take little memory.
        Box::pin(self.client.send_in(lane, request)).await
    }
}
