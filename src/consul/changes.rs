//! The feed that tells a process which follows many services which of them to read again.
//!
//! It watches Consul's lists of critical checks and of warning checks, which are short and name their services. A new
//! entry whose checks pass appears in neither list, and only moves the catalog's index. So when that index moves, every
//! watch that waits for an entry reads again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::OptionFuture};
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::Consul;
use crate::{
    http::{Feed, Request, Subscriber, Subscription, Update, Watch, join_latest, or_default},
    model::{Awaited, CheckStatus, Entry, Scope},
};

/// Up to this many services, a blocking query for each costs less than the feed's three queries for all.
const MOST_BLOCKING: u32 = 12;
/// When the catalog's index moves, each service that is woken delays the next read of the index by this much.
const READ_COST: Duration = Duration::from_millis(4);
/// After a change, all services are compared with the lists of checks. Each service delays that by this much.
const COMPARISON_COST: Duration = Duration::from_micros(50);
/// The time between two reads of the catalog's index. It grows from the first to the second while the index stands still.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A filter that no node matches. With it, the list of services is empty and still has the catalog's index. Without it,
/// Consul goes through every entry to answer, which takes 0.15 s of a core for 100,000 of them.
const NO_NODE: &str = "sluicegate-no-such-key:none";

pub type Feeds = Mutex<BTreeMap<Scope, Arc<Feed<Followed>>>>;

/// What the feed knows of one watch.
#[derive(Default)]
pub struct Followed {
    awaits_entry: AtomicBool,
    read: Mutex<Read>,
}

/// A service as it was last read.
#[derive(Default)]
struct Read {
    index: u64,
    /// The sum of the digests of its checks that do not pass, its nodes' included.
    trouble: u64,
    /// The digests of the names of the nodes that the service has entries on.
    nodes: Box<[u64]>,
    /// The index of the latest lists of checks, and their sum for this service, if they arrived after this read.
    listed: Option<(u64, u64)>,
}

/// One list of checks that do not pass, as sums of digests that can be compared with `Read::trouble`.
#[derive(Clone, Default)]
struct Trouble {
    index: u64,
    by_service: HashMap<String, u64>,
    by_node: HashMap<u64, u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedCheck {
    node: String,
    #[serde(rename = "CheckID")]
    id: String,
    service_name: String,
    modify_index: u64,
}

#[derive(Deserialize)]
struct Checks(#[serde(deserialize_with = "or_default")] Vec<ListedCheck>);

/// A handle through which the feed learns what one watch waits for, and what it has last read.
#[derive(Clone)]
pub struct Interest(Arc<Subscriber<Followed>>);

impl Interest {
    pub fn set(&self, awaited: Awaited) {
        let Subscriber { wake, state } = &*self.0;
        wake.want_every_change(awaited.every_change);
        if !state.awaits_entry.swap(awaited.entry, Relaxed) && awaited.entry {
            wake.read_again();
        }
    }

    pub(super) fn saw(&self, entries: &[Entry], index: u64) {
        let checks = entries.iter().flat_map(|entry| entry.checks.iter().map(move |check| (entry, check)));
        let troubled = checks.filter(|(_, check)| check.status != CheckStatus::Passing);
        // A set, so that a node's check counts once even if several entries are on that node.
        let digests = BTreeSet::from_iter(
            troubled.map(|(entry, check)| digest((&entry.node, &check.id, check.modify_index))),
        );
        let nodes = BTreeSet::from_iter(entries.iter().map(|entry| digest(&entry.node)));
        let read = Read { index, trouble: sum(digests), nodes: nodes.into_iter().collect(), listed: None };
        let mut known = self.0.state.read();
        // Newer lists may have arrived while this read was in flight.
        if known.listed.is_some_and(|listed| read.is_outdated_by(listed)) {
            self.0.wake.read_again();
        }
        *known = read;
    }
}

impl Followed {
    fn read(&self) -> MutexGuard<'_, Read> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_behind(&self, service: &str, lists: &Trouble) -> bool {
        let mut read = self.read();
        let nodes = read.nodes.iter().filter(|_| !lists.by_node.is_empty());
        let digests = nodes.filter_map(|node| lists.by_node.get(node)).chain(lists.by_service.get(service));
        let listed = (lists.index, sum(digests.copied()));
        read.listed = Some(listed);
        read.is_outdated_by(listed)
    }
}

impl Read {
    fn is_outdated_by(&self, (index, trouble): (u64, u64)) -> bool {
        index > self.index && trouble != self.trouble
    }
}

impl Consul {
    pub(super) fn subscribe(&self, service: &str, scope: &Scope) -> (Subscription<Followed>, Interest) {
        let mut feeds = self.feeds.lock().unwrap_or_else(PoisonError::into_inner);
        let feed = feeds.entry(scope.clone()).or_insert_with(|| Feed::new(MOST_BLOCKING));
        let subscription = feed.subscribe(service.into(), Followed::default(), |feed| {
            // The feed's watches are made here, before other watches take the remaining slots for blocking queries.
            let list = |path: &[&str]| self.scoped(Request::get(path), scope);
            let checks = |state: &str| {
                let request = list(&["health", "state", state]).shrinking().pressing();
                self.client.watch_closely::<Checks>(request).map(|reply| reply.map(Trouble::from)).boxed()
            };
            let (lists, client) = ([checks("critical"), checks("warning")], self.client.clone());
            let catalog = list(&["catalog", "services"]).with("node-meta", Some(NO_NODE));
            async move {
                let index = || client.send(catalog.clone()).map(|reply| Some(reply.ok()?.index));
                tokio::join!(follow_checks(&feed, lists), follow_entries(&feed, index));
            }
        });
        let interest = Interest(subscription.subscriber.clone());
        (subscription, interest)
    }
}

/// Polls the catalog's index while any watch awaits an entry. A blocking query would not do, since one that leaves out
/// every node is not woken by a new entry.
async fn follow_entries<F: Future<Output = Option<u64>>>(feed: &Feed<Followed>, read_index: impl Fn() -> F) {
    let awaits_entry = |followed: &Followed| followed.awaits_entry.load(Relaxed);
    let (mut known, mut pause) = (None, SHORTEST_PAUSE);
    loop {
        sleep(pause).await;
        if !feed.has_any(awaits_entry) {
            pause = SHORTEST_PAUSE;
            continue;
        }
        let index = read_index().await;
        pause = if index.is_some() && index == known {
            LONGEST_PAUSE.min(pause * 2)
        } else {
            // After a read that has failed, the watches find out for themselves.
            let woken = feed.wake_where(|_, followed| awaits_entry(followed));
            (READ_COST * woken).max(if index.is_some() { SHORTEST_PAUSE } else { LONGEST_PAUSE })
        };
        known = index;
    }
}

/// Compares the services that differ between two lists at once. A little later it compares all. A node's checks
/// can concern any service, and a service's own read can have seen a failure that came and went between two lists.
async fn follow_checks(feed: &Feed<Followed>, [critical, warning]: [Watch<Trouble>; 2]) {
    let mut rounds = join_latest(critical, warning, Trouble::with).boxed();
    let (mut lists, mut compares_all_at) = (Trouble::default(), None);
    loop {
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(compares_all_at.map(sleep_until)) => {
                compares_all_at = None;
                feed.wake_where(|service, followed| followed.is_behind(service, &lists));
            }
            Some(round) = rounds.next() => {
                feed.set_up(round.is_ok());
                let Ok(next) = round else { continue };
                for service in next.services_that_differ_from(&lists) {
                    feed.wake_if(service, |followed| followed.is_behind(service, &next));
                }
                compares_all_at.get_or_insert(Instant::now() + COMPARISON_COST * feed.watches());
                lists = next;
            }
            else => return,
        }
    }
}

impl Trouble {
    /// Both lists as one.
    fn with(&self, other: &Self) -> Self {
        let mut both = Self { index: self.index.max(other.index), ..self.clone() };
        for (service, digest) in &other.by_service {
            add(both.by_service.entry(service.clone()).or_default(), *digest);
        }
        for (node, digest) in &other.by_node {
            add(both.by_node.entry(*node).or_default(), *digest);
        }
        both
    }

    fn services_that_differ_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let differs = |service: &&String| self.by_service.get(*service) != other.by_service.get(*service);
        self.by_service.keys().chain(other.by_service.keys()).filter(differs)
    }
}

impl From<Update<Checks>> for Trouble {
    fn from(Update { value: Checks(checks), index, .. }: Update<Checks>) -> Self {
        let mut all = Self { index, ..Self::default() };
        for ListedCheck { node, id, service_name, modify_index } in checks {
            let total = match service_name.is_empty() {
                true => all.by_node.entry(digest(&node)).or_default(),
                false => all.by_service.entry(service_name).or_default(),
            };
            add(total, digest((&node, &id, modify_index)));
        }
        all
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn sum(digests: impl IntoIterator<Item = u64>) -> u64 {
    digests.into_iter().fold(0, u64::wrapping_add)
}

fn add(sum: &mut u64, digest: u64) {
    *sum = sum.wrapping_add(digest);
}

#[tokio::test(start_paused = true)]
async fn a_service_is_woken_at_once_if_the_lists_name_it_and_soon_if_only_its_own_read_saw_a_failure() {
    use futures::stream;
    let feed = Feed::new(u32::MAX);
    feed.set_up(true);
    let subscribe = |service: &str, trouble: u64| {
        let read = Mutex::new(Read { index: 1, trouble, ..Read::default() });
        feed.subscribe(service.into(), Followed { read, ..Followed::default() }, async |_| ())
    };
    let all = [subscribe("listed", 0), subscribe("recovered", 7), subscribe("untouched", 0)];
    let woken = || all.each_ref().map(|it| it.as_ref().is_due());
    let list = |by_service: HashMap<String, u64>| {
        stream::iter([Ok(Trouble { index: 2, by_service, ..Trouble::default() })])
            .chain(stream::pending())
            .boxed()
    };
    let mut following = follow_checks(&feed, [list([("listed".into(), 5)].into()), list([].into())]).boxed();
    (&mut following).now_or_never();
    assert_eq!(woken(), [true, false, false]);
    tokio::time::timeout(Duration::from_secs(1), following).await.unwrap_err();
    assert_eq!(woken(), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn the_catalogs_index_is_read_only_while_an_entry_is_awaited_and_wakes_only_when_it_moves() {
    use std::cell::Cell;
    let (feed, index, reads) = (Feed::new(u32::MAX), Cell::new(1), Cell::new(0));
    let subscribe = |awaits: bool| {
        let followed = Followed { awaits_entry: awaits.into(), ..Followed::default() };
        feed.subscribe("web".into(), followed, async |_| ())
    };
    let mut following = std::pin::pin!(follow_entries(&feed, || {
        reads.set(reads.get() + 1);
        std::future::ready(Some(index.get()))
    }));
    let mut pass = async |time: Duration| tokio::time::timeout(time, &mut following).await.unwrap_err();
    let (other, minute) = (subscribe(false), Duration::from_secs(60));
    pass(minute).await;
    assert_eq!(reads.get(), 0);

    let _first = subscribe(true);
    pass(LONGEST_PAUSE).await;
    let waiting = subscribe(true);
    pass(minute).await;
    assert!(!waiting.as_ref().is_due() && (120..125).contains(&reads.get()), "{reads:?}");
    index.set(2);
    pass(LONGEST_PAUSE).await;
    assert!(waiting.as_ref().is_due() && !other.as_ref().is_due());
}
