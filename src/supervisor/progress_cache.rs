//! Every rollout's progress, as the API shows it. It comes from Consul KV, so any replica can answer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use super::metrics::{Trouble, TroubleKind};
use crate::{
    consul::store::{ControlWatch, Store, key_of},
    http::few_at_a_time,
    model::{Key, Progress, Selection, StoreError},
    report::json,
};

/// How long the result of a read from Consul is reused for other requests.
pub const FRESH: Duration = Duration::from_millis(250);
const HISTORY: usize = 50;
/// The shortest prefix by which a rollout can be found, which is the length of an ID as it is printed.
const SHORTEST_PREFIX: usize = 8;

pub struct ProgressCache {
    store: Store,
    control_watch: ControlWatch,
    selection: Selection,
    latest: Mutex<Option<(Instant, Arc<[Progress]>)>>,
}

impl ProgressCache {
    pub fn new(store: &Store, control_watch: &ControlWatch, selection: Selection) -> Self {
        Self {
            store: store.clone(),
            control_watch: control_watch.clone(),
            selection,
            latest: Mutex::default(),
        }
    }

    /// Each target's latest rollout: those under way first, then the newest.
    pub async fn latest(&self) -> Result<Arc<[Progress]>, StoreError> {
        let mut cache = self.latest.lock().await;
        if let Some((_, progresses)) = cache.as_ref().filter(|(read_at, _)| read_at.elapsed() < FRESH) {
            return Ok(progresses.clone());
        }
        let stored = self.store.progresses("progress").await?.into_iter().flatten();
        let mut progresses: Vec<Progress> =
            stored.filter(|progress| self.selection.has(&progress.key)).collect();
        progresses
            .sort_by_key(|progress| (progress.outcome.is_some(), std::cmp::Reverse(progress.started_at)));
        Ok(cache.insert((Instant::now(), progresses.into())).1.clone())
    }

    pub async fn history(&self) -> Result<Vec<Progress>, StoreError> {
        let keys = self.history_keys().await?;
        let progresses =
            few_at_a_time(keys.iter().take(HISTORY).map(|key| skip_unknown(self.store.read(key))).collect())
                .await?;
        Ok(progresses.into_iter().flatten().collect())
    }

    /// Finds a rollout by its ID, or by at least the first 8 characters of the ID.
    pub async fn find(&self, id: &str) -> Result<Option<Progress>, StoreError> {
        let fits = |whole: &str| whole == id || id.len() >= SHORTEST_PREFIX && whole.starts_with(id);
        if let Some(progress) = self.latest().await?.iter().find(|progress| fits(&progress.rollout)) {
            return Ok(Some(progress.clone()));
        }
        let has_id = |key: &&String| {
            key.rsplit('/').next().and_then(|leaf| leaf.split_once('-')).is_some_and(|(_, whole)| fits(whole))
        };
        match self.history_keys().await?.iter().find(has_id) {
            Some(key) => skip_unknown(self.store.read(key)).await,
            None => Ok(None),
        }
    }

    /// A stream that yields the progress of each rollout under way, and after that every progress that changes.
    pub fn changes(&self) -> BoxStream<'static, Result<Progress, StoreError>> {
        let (selection, mut known): (Selection, Option<BTreeMap<Key, Progress>>) =
            (self.selection.clone(), None);
        let changes = self.store.watch_progresses().flat_map(move |sight| {
            let news = sight.map(|progresses| {
                let selected = progresses.into_iter().filter(|progress| selection.has(&progress.key));
                let now: BTreeMap<Key, Progress> =
                    selected.map(|progress| (progress.key.clone(), progress)).collect();
                let is_news = |progress: &&Progress| {
                    known.as_ref().map_or(progress.outcome.is_none(), |known| {
                        known.get(&progress.key) != Some(progress)
                    })
                };
                let news: Vec<Result<Progress, StoreError>> =
                    now.values().filter(is_news).cloned().map(Ok).collect();
                known = Some(now);
                news
            });
            stream::iter(news.unwrap_or_else(|error| vec![Err(error)]))
        });
        changes.boxed()
    }

    /// The latest rollout of each target with this name. There can be several, in different namespaces.
    pub async fn named(&self, target: &str) -> Result<Vec<Progress>, StoreError> {
        Ok(self.latest().await?.iter().filter(|progress| progress.target == target).cloned().collect())
    }

    pub async fn troubles(&self) -> Result<Vec<Trouble>, StoreError> {
        let trouble = |progress: &Progress, kind: TroubleKind, since: Timestamp| Trouble {
            target: progress.target.clone(),
            namespace: progress.key[2].clone(),
            kind,
            since,
        };
        let gone_bad = |it: &Progress| Some(trouble(it, TroubleKind::GoneBad, it.gone_bad()?.since));
        let held = |progress: &Progress| {
            let changes =
                progress.instances.iter().filter_map(|instance| Some(instance.timeline.last()?.since));
            let (reason, since) = match self.is_free(progress) {
                true => (
                    "no_gatekeeper".into(),
                    progress.held_since.or(changes.max()).unwrap_or(progress.started_at),
                ),
                false => progress.hold.clone().zip(progress.held_since)?,
            };
            Some(trouble(progress, TroubleKind::Held(reason), since))
        };
        let latest = self.latest().await?;
        let held = latest.iter().filter(|progress| progress.is_open()).filter_map(held);
        Ok(held.chain(latest.iter().filter_map(gone_bad)).collect())
    }

    /// Whether it is known that nobody holds the lock of this rollout's target.
    fn is_free(&self, progress: &Progress) -> bool {
        let name = self.store.keys(&progress.key).name;
        matches!(&*self.control_watch.borrow(), Some(Ok(marks)) if marks.get(&name).is_none_or(|mark| mark.session.is_none()))
    }

    pub fn document(&self, progress: &Progress) -> Value {
        let is_free = self.is_free(progress);
        let is_orphan = is_free && progress.outcome.is_none();
        let more = json!({
            "id": progress.rollout,
            "instance_count": progress.instances.len(),
            "gatekeeper": progress.gatekeeper.as_ref().filter(|_| !is_free),
            "reason": if is_orphan { Some("nobody is gating it".into()) } else { progress.why() },
        });
        let more = if is_orphan {
            json::with(more, json!({"deadline": progress.platform_deadline()}))
        } else {
            more
        };
        json::with(json::progress_with_advice(progress, is_orphan), more)
    }

    async fn history_keys(&self) -> Result<Vec<String>, StoreError> {
        let (mut keys, folder) =
            (self.store.history_keys().await?, format!("{}/history/", self.store.prefix));
        let target = |key: &str| key_of(key.strip_prefix(&folder)?.rsplit_once('/')?.0);
        keys.retain(|key| target(key).is_some_and(|target| self.selection.has(&target)));
        Ok(keys)
    }
}

/// Treats a record whose format cannot be read as missing.
async fn skip_unknown(
    read: impl Future<Output = Result<Option<Progress>, StoreError>>,
) -> Result<Option<Progress>, StoreError> {
    match read.await {
        Err(StoreError::Format(_)) => Ok(None),
        result => result,
    }
}
