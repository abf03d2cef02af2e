//! Follows Nomad's event stream, to learn when to read a job's lists again without a blocking query for each list.
//!
//! A stream that is asked to resume can silently skip events. So after a break a new stream is opened, and every list
//! is read again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use super::Nomad;
use crate::{
    http::{Backoff, Feed, HttpError, Lines, Watch, or_default},
    model::{Error, Result},
};

/// The most lists that are followed by blocking queries. Up to this number, those cost less than the events of a whole
/// cluster.
const MOST_BLOCKING: u32 = 18;
/// How long to wait before asking again for a stream that was refused. The token can be given the right later.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);
/// How long a stream must last to count as working. Getting events proves nothing, since a new stream replays old ones.
const SOUND_AFTER: Duration = Duration::from_secs(30);
/// Each event topic, with the list of a job that such an event changes. `Job` is here because a purge removes
/// deployments without a `Deployment` event.
const TOPICS: [(&str, &str); 4] = [
    ("Allocation", "allocations"),
    ("Deployment", "deployments"),
    ("Evaluation", "evaluations"),
    ("Job", "deployments"),
];

/// The feed of wake-ups for each region.
pub type Feeds = Mutex<BTreeMap<Option<String>, Arc<Feed<()>>>>;

pub struct EventStream {
    lines: Lines,
    namespaces: Watch<Vec<Namespace>>,
    known: Option<Vec<Namespace>>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "PascalCase")]
struct Namespace {
    name: String,
}

/// One line of the stream. A heartbeat is a line without events.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Frame<T> {
    events: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    topic: String,
    key: String,
    namespace: String,
    /// The first is the job's ID.
    #[serde(deserialize_with = "or_default")]
    filter_keys: Vec<String>,
}

impl Nomad {
    /// Follows one list of a job. `list` is one of the lists in `TOPICS`.
    pub(super) fn watch_list<T: DeserializeOwned + Send + 'static>(&self, job: &str, list: &str) -> Watch<T> {
        let mut feeds = self.feeds.lock().unwrap_or_else(PoisonError::into_inner);
        let feed = feeds.entry(self.region.clone()).or_insert_with(|| Feed::new(MOST_BLOCKING));
        let subscription =
            feed.subscribe(topic(self.namespace(), job, list), (), |feed| self.clone().follow_events(feed));
        let watch = self.http.watch_with_feed(self.get(&["job", job, list]), Box::new(subscription));
        watch.map(|reply| Ok(reply?.value)).boxed()
    }

    pub async fn prove_may_stream(&self) -> Result<()> {
        self.events(&TOPICS.map(|(topic, _)| topic)).await.map(drop).map_err(|error| {
            let what = Error::unavailable(format!(
                "cannot read Nomad's event stream, so sluicegate has to poll when it follows more than six rollouts at once: {error}"
            ));
            match error.is_denied() {
                true => {
                    what.hint("add to the token's policy: namespace \"*\" { capabilities = [\"read-job\"] }")
                }
                false => what.hint("check enable_event_broker, and that no proxy buffers replies"),
            }
        })
    }

    async fn events(&self, topics: &[&str]) -> Result<Lines, HttpError> {
        let request = self.in_namespace("*").get(&["event", "stream"]).tentative();
        self.http
            .lines(topics.iter().fold(request, |request, topic| request.with("topic", Some(topic))))
            .await
    }

    async fn follow_events(self, feed: Arc<Feed<()>>) {
        let mut backoff = Backoff::default();
        loop {
            let opened_at = Instant::now();
            let result = self.pass_on_events(&feed).await;
            feed.set_up(false);
            if opened_at.elapsed() >= SOUND_AFTER {
                backoff.reset();
            }
            let is_refused = result.is_err_and(|error| !error.is_transient());
            sleep(if is_refused { AFTER_A_REFUSAL } else { backoff.next_delay() }).await;
        }
    }

    async fn pass_on_events(&self, feed: &Feed<()>) -> Result<(), HttpError> {
        let mut stream = self.open_events(&TOPICS.map(|(topic, _)| topic)).await?;
        feed.set_up(true);
        while let Some(events) = stream.next::<Event>().await? {
            events.iter().for_each(|event| event.wake(feed));
        }
        Ok(())
    }

    pub(super) async fn open_events(&self, topics: &[&str]) -> Result<EventStream, HttpError> {
        let mut namespaces = self.http.watch::<Vec<Namespace>>(self.get(&["namespaces"]).shrinking());
        let known = namespaces.try_next().await?;
        Ok(EventStream { lines: self.events(topics).await?, namespaces, known })
    }
}

impl EventStream {
    /// The next events, or `None` once the set of namespaces has changed. The stream must then be opened again, since
    /// it covers only the namespaces that existed when it was opened.
    ///
    /// Watching the namespaces also shows when the servers lose their leader, which leaves a stream open and silent.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>, HttpError> {
        let changes = async {
            while self.namespaces.try_next().await? == self.known {}
            Ok(None)
        };
        tokio::select! {
            result = changes => result,
            frame = self.lines.next::<Frame<T>>() => Ok(Some(frame?.events.unwrap_or_default())),
        }
    }
}

impl Event {
    fn wake(&self, feed: &Feed<()>) {
        let job = self.filter_keys.first().filter(|_| self.topic != "Job").unwrap_or(&self.key);
        let lists = TOPICS.iter().filter(|(topic, _)| *topic == self.topic);
        lists.for_each(|(_, list)| feed.wake(&topic(&self.namespace, job, list)));
    }
}

fn topic(namespace: &str, job: &str, list: &str) -> String {
    format!("{list}/{namespace}/{job}")
}
