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

/// With the server's jitter this stays below the request timeout, which bounds how long a dead
/// connection can pass for a quiet one.
const WAIT: &str = "10s";
/// The token bucket: each request takes this long to earn, and `BURST` of that time can be saved up.
const COST: Duration = Duration::from_millis(100);
const BURST: Duration = Duration::from_secs(2);
/// A reply without news costs more, which slows us down against a server that does not block.
const COST_WITHOUT_NEWS: Duration = Duration::from_millis(500);

/// Nomad runs a check at most once a second, so a failure outlasts a shorter gap.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub type Watch<T> = BoxStream<'static, Result<T, HttpError>>;

pub struct Update<T> {
    pub value: T,
    pub index: u64,
    /// Other values may have come and gone unseen before it.
    pub follows_gap: bool,
}

type Subscribed = Box<dyn AsRef<Wake> + Send + Sync>;

struct Watcher {
    client: Client,
    request: Request,
    /// `None` while its feed wakes it.
    seat: Option<Seat>,
    subscription: Option<Subscribed>,
    /// `None` makes the next read a consistent one that does not block.
    index: Option<u64>,
    /// Of the last reply, so that a long one that has not changed is not worked through again.
    digest: Option<u64>,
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
        self.watch_closely(request).map(|reply| Ok(reply?.value)).boxed()
    }

    pub fn watch_closely<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Watch<Update<T>> {
        self.start_watch(request, None)
    }

    /// The same, but while the feed runs it reads only when that says so.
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
            // Only a blocking read proves that the whole cycle works.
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
        // A restored snapshot or a stale server: what happened in between is unknown.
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

    /// Waits for its feed if that runs. Otherwise it blocks if a connection can be spared for that, and else polls.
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

    /// Polls that are too far apart would show no more than the feed does.
    fn relies_on(&self, wake: &Wake) -> bool {
        let can_keep_up = self.seat.is_some() || self.client.budget.poll_interval() < LONGEST_GAP / 2;
        wake.is_fed() && !(wake.wants_every_change() && can_keep_up)
    }

    async fn send(&self, lane: Lane, request: Request) -> Result<Reply, HttpError> {
        self.subscription.iter().for_each(|subscription| (**subscription).as_ref().clear());
        // Boxed, since most watches only wait.
        Box::pin(self.client.send_in(lane, request)).await
    }
}
