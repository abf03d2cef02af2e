//! One source of wake-ups for many watches of a server, in place of a blocking query or a poll for each.
//!
//! A wake-up carries no data: it only tells a watch to read again. While the feed is not running, each watch makes its
//! own blocking queries or polls.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, timeout_at},
};

/// In case a wake-up is lost, each watch also reads unprompted, after this time multiplied by the number of watches.
const SWEEP: Duration = Duration::from_millis(1500);

/// Wakes the watches that have subscribed to it, by topic. `S` is what the feed knows of each watch.
pub struct Feed<S> {
    /// The feed starts when there are more watches than this, and stops when they have fallen to half this number.
    starts_above: u32,
    status: Arc<Status>,
    inner: Mutex<Inner<S>>,
}

#[derive(Default)]
struct Status {
    watches: AtomicU32,
    is_up: AtomicBool,
}

struct Inner<S> {
    by_topic: HashMap<String, Vec<Arc<Subscriber<S>>>>,
    /// The task that produces the wake-ups. The set is empty while the feed is not running.
    source: JoinSet<()>,
}

pub struct Subscriber<S> {
    pub wake: Wake,
    pub state: S,
}

/// A watch's membership in a feed. Dropping it unsubscribes the watch.
pub struct Subscription<S> {
    feed: Arc<Feed<S>>,
    topic: String,
    pub subscriber: Arc<Subscriber<S>>,
}

/// The signal by which a feed tells one watch to read again.
pub struct Wake {
    status: Arc<Status>,
    notify: Notify,
    is_due: AtomicBool,
    wants_every_change: AtomicBool,
}

impl<S> Feed<S> {
    pub fn new(starts_above: u32) -> Arc<Self> {
        let inner = Inner { by_topic: HashMap::new(), source: JoinSet::new() };
        Arc::new(Self { starts_above, status: Arc::default(), inner: Mutex::new(inner) })
    }

    /// Adds a watch. If that takes the count above `starts_above`, `source` is started as the task that produces the
    /// wake-ups. That task must call `set_up` to say whether it is working.
    pub fn subscribe<F>(
        self: &Arc<Self>,
        topic: String,
        state: S,
        source: impl FnOnce(Arc<Self>) -> F,
    ) -> Subscription<S>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (is_due, wants_every_change) = Default::default();
        let wake = Wake { status: self.status.clone(), notify: Notify::new(), is_due, wants_every_change };
        let (subscriber, mut inner) = (Arc::new(Subscriber { wake, state }), self.inner());
        inner.by_topic.entry(topic.clone()).or_insert_with(|| Vec::with_capacity(1)).push(subscriber.clone());
        if self.status.watches.fetch_add(1, Relaxed) >= self.starts_above && inner.source.is_empty() {
            inner.source.spawn(source(self.clone()));
        }
        Subscription { feed: self.clone(), topic, subscriber }
    }

    /// Records whether the feed is up. When it goes up or down, changes may have been missed, so every watch reads
    /// again.
    pub fn set_up(&self, is_up: bool) {
        if self.status.is_up.swap(is_up, Relaxed) != is_up {
            self.wake_where(|_, _| true);
        }
    }

    pub fn wake(&self, topic: &str) {
        self.wake_if(topic, |_| true);
    }

    /// Wakes those watches of one topic whose state satisfies `is_due`.
    pub fn wake_if(&self, topic: &str, is_due: impl Fn(&S) -> bool) {
        let inner = self.inner();
        let due = inner.by_topic.get(topic).into_iter().flatten().filter(|it| is_due(&it.state));
        due.for_each(|it| it.wake.read_again());
    }

    /// Wakes the watches whose topic and state satisfy `is_due`, and returns their number.
    pub fn wake_where(&self, is_due: impl Fn(&str, &S) -> bool) -> u32 {
        let inner = self.inner();
        let all = inner.by_topic.iter().flat_map(|(topic, all)| all.iter().map(move |it| (topic, it)));
        let due = all.filter(|(topic, it)| is_due(topic, &it.state));
        due.fold(0, |count, (_, it)| {
            it.wake.read_again();
            count + 1
        })
    }

    pub fn watches(&self) -> u32 {
        self.status.watches.load(Relaxed)
    }

    pub fn has_any(&self, fits: impl Fn(&S) -> bool) -> bool {
        self.inner().by_topic.values().flatten().any(|it| fits(&it.state))
    }

    fn inner(&self) -> MutexGuard<'_, Inner<S>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S> Drop for Subscription<S> {
    fn drop(&mut self) {
        let (feed, mut inner) = (&self.feed, self.feed.inner());
        let others = inner.by_topic.entry(self.topic.clone()).or_default();
        others.retain(|other| !Arc::ptr_eq(other, &self.subscriber));
        if others.is_empty() {
            inner.by_topic.remove(&self.topic);
        }
        if feed.status.watches.fetch_sub(1, Relaxed) <= feed.starts_above / 2 && !inner.source.is_empty() {
            inner.source = JoinSet::new();
            drop(inner);
            feed.set_up(false);
        }
    }
}

impl<S> AsRef<Wake> for Subscription<S> {
    fn as_ref(&self) -> &Wake {
        &self.subscriber.wake
    }
}

impl Wake {
    pub fn read_again(&self) {
        self.is_due.store(true, Relaxed);
        self.notify.notify_one();
    }

    /// Sets whether the watch must see every change, including those that the feed does not report.
    pub fn want_every_change(&self, is_wanted: bool) {
        self.wants_every_change.store(is_wanted, Relaxed);
        self.notify.notify_one();
    }

    /// Whether the watch has been told to read, and has not begun to.
    pub fn is_due(&self) -> bool {
        self.is_due.load(Relaxed)
    }

    pub(super) fn is_fed(&self) -> bool {
        self.status.is_up.load(Relaxed)
    }

    pub(super) fn wants_every_change(&self) -> bool {
        self.wants_every_change.load(Relaxed)
    }

    /// Forgets any pending wake-up. It is called just before a read, which will show all that has happened so far.
    pub(super) fn clear(&self) {
        self.is_due.store(false, Relaxed);
    }

    /// Waits for a wake-up or the next sweep, and returns whether to read. False means that something else may have
    /// changed, such as `wants_every_change`.
    pub(super) async fn wait(&self, last_read: Instant) -> bool {
        let sweep = last_read + SWEEP * self.status.watches.load(Relaxed);
        self.is_due() || timeout_at(sweep, self.notify.notified()).await.is_err() || self.is_due()
    }
}

#[tokio::test(start_paused = true)]
async fn a_feed_runs_only_for_many_watches_and_wakes_only_those_concerned() {
    let feed = Feed::new(2);
    let subscribe = |topic: &str| feed.subscribe(topic.into(), (), async |feed| feed.set_up(true));
    let mut all = vec![subscribe("a"), subscribe("b")];
    tokio::task::yield_now().await;
    assert!(!all[0].as_ref().is_fed());
    all.push(subscribe("c"));
    tokio::task::yield_now().await;
    assert!(all.iter().all(|it| it.as_ref().is_fed() && it.as_ref().is_due.swap(false, Relaxed)));

    let start = Instant::now();
    feed.wake("a");
    assert!(all[0].as_ref().wait(start).await && start.elapsed().is_zero());
    while !all[1].as_ref().wait(start).await {}
    assert_eq!(start.elapsed(), SWEEP * 3);
    all.truncate(1);
    drop(subscribe("d"));
    all.clear();
    assert!(!subscribe("a").as_ref().is_fed());
}
