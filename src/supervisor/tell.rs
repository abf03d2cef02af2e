//! Announces what happens to every rollout on record, once across all replicas. News of a rollout that this supervisor
//! gates comes from its events, and news of one that a command gates comes from its stored progress.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{RETRY, Supervisor};
use crate::{
    consul::store::{Marks, TargetKeys},
    model::{Event, Key, Progress, StoreError, Summary, Told, View},
    report::{Chapter, Count, News},
};

/// How long to wait for Consul to say whether something was already announced. The wait is short, since the news may be
/// that Consul is down.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often to check whether a hold has lasted long enough to be announced.
pub const HOLD_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Turns the events of one of this supervisor's gatekeepers into announcements.
pub struct OwnNews {
    supervisor: Arc<Supervisor>,
    key: Key,
    is_revert: bool,
    progress: Progress,
    view: Arc<View>,
    /// The name of the last hold that was announced, so that it is not repeated.
    last_hold: Option<String>,
    /// The queue that keeps the announcements in order. It and its task are created on first use.
    queue: Option<mpsc::UnboundedSender<News>>,
}

impl OwnNews {
    pub fn new(supervisor: Arc<Supervisor>, key: Key) -> Self {
        let (progress, view) = (Progress::default(), Arc::default());
        Self { supervisor, key, is_revert: false, progress, view, last_hold: None, queue: None }
    }

    pub fn hear(&mut self, event: &Event) {
        let (now, notifier) = (Timestamp::now(), &self.supervisor.notifier);
        let news = match event {
            Event::Started { title, is_revert } => {
                self.progress = Progress { started_at: now, ..Progress::new(title) };
                (self.is_revert, self.last_hold) = (*is_revert, None);
                Some(News::started(title, *is_revert))
            }
            Event::Override(done) => Some(News::overridden(&self.progress.name(), self.is_revert, done)),
            Event::Progress(view)
                if notifier.has_channels() && (!view.is_reading || view.blind.is_some()) =>
            {
                let earlier = std::mem::replace(&mut self.view, view.clone());
                if !view.only_advances(&earlier) {
                    self.progress.absorb(view, now, &self.supervisor.keeper.secrets);
                }
                let held = News::held(&self.progress, self.is_revert, notifier.held_after, now);
                held.filter(|held| self.last_hold.replace(held.name.clone()).as_ref() != Some(&held.name))
            }
            _ => None,
        };
        self.tell(news);
    }

    pub fn finish(&mut self, summary: &Summary, chapters: &[Chapter]) {
        self.tell(
            News::finished(summary, chapters, &self.supervisor.keeper.secrets)
                .filter(|_| !summary.is_displaced),
        );
    }

    fn tell(&mut self, news: Option<News>) {
        let Some(news) = news.filter(|news| !news.rollout.is_empty()) else { return };
        // Without webhooks only the metrics matter. Only one gatekeeper sees a rollout end, so an end can be counted
        // without a record in Consul. An override still needs one.
        if !self.supervisor.notifier.has_channels() && !matches!(news.count, Some(Count::Override(_))) {
            return self.supervisor.send(&self.key, &news);
        }
        let queue = self.queue.get_or_insert_with(|| {
            let (sender, queue) = mpsc::unbounded_channel();
            tokio::spawn(self.supervisor.clone().tell_own(self.key.clone(), queue));
            sender
        });
        // The send cannot fail, since the receiving task ends only after this sender is dropped.
        let _ = queue.send(news);
    }
}

impl Supervisor {
    async fn tell_own(self: Arc<Self>, key: Key, mut queue: mpsc::UnboundedReceiver<News>) {
        while let Some(news) = queue.recv().await {
            self.clone().tell_unless_told(key.clone(), news).await;
        }
    }

    /// Sends an announcement unless Consul records that it was already sent. If Consul does not answer, it is sent
    /// anyway.
    pub(super) async fn tell_unless_told(self: Arc<Self>, key: Key, news: News) {
        let keys = self.keeper.store.keys(&key);
        let is_first = timeout(PATIENCE, keys.edit_told(|told| told.add(&news.rollout, &news.name))).await;
        if !matches!(is_first, Ok(Ok(false))) {
            self.send(&key, &news);
        }
    }

    /// Announces the news of the rollouts that a command gates while `session` holds the lock, and afterwards their
    /// ends.
    pub(super) async fn follow_command(self: Arc<Self>, key: Key, session: String) {
        let (keys, mut control_watch) = (self.keeper.store.keys(&key), self.control_watch.clone());
        let has_left =
            |marks: &Marks| marks.get(&keys.name).is_none_or(|it| it.session.as_ref() != Some(&session));
        let leaves = control_watch.wait_for(|sight| matches!(sight, Some(Ok(marks)) if has_left(marks)));
        tokio::select! {
            () = async { drop(leaves.await) } => {}
            () = self.tell_while_open(&key, &keys), if self.notifier.has_channels() => {}
        }
        self.tell_ends(&key).await;
    }

    async fn tell_while_open(&self, key: &Key, keys: &TargetKeys) {
        let (mut watch, mut progress, mut told) = (keys.watch_progress(), None, Told::default());
        loop {
            if let Ok(Some(Ok(now))) = timeout(HOLD_CHECK_INTERVAL, watch.next()).await {
                progress = now.filter(Progress::is_open);
            }
            let Some(progress) = &progress else { continue };
            let (mut news, mut then) =
                (News::so_far(progress, self.notifier.held_after, Timestamp::now()), told.clone());
            news.retain(|news| then.add(&news.rollout, &news.name));
            if !news.is_empty() && self.tell_once(key, |_| news.clone()).await.is_ok() {
                told = then;
            }
        }
    }

    /// Announces the ends of the target's rollouts that commands have gated, retrying while Consul is unavailable. It
    /// covers those that ended after this supervisor started, and those whose start was announced.
    pub(super) async fn tell_ends(&self, key: &Key) {
        while self.try_to_tell_ends(key).await.is_err_and(|error| matches!(error, StoreError::Unavailable(_)))
        {
            sleep(RETRY).await;
        }
    }

    async fn try_to_tell_ends(&self, key: &Key) -> Result<(), StoreError> {
        let keys = self.keeper.store.keys(key);
        // The history is read before the open progress, so that a failure is never seen without the revert that
        // followed it.
        let mut all: Vec<Progress> = keys.history().await?.into_iter().flatten().collect();
        all.extend(keys.progress().await?.filter(Progress::is_open));
        let news = |told: &Told| {
            let is_due = |it: &&Progress| {
                !it.ended_by_supervisor
                    && it.ended_at.is_some_and(|time| time >= self.started_at || told.knows(&it.rollout))
            };
            let of = |progress: &Progress| {
                let failed = all
                    .iter()
                    .rfind(|failed| progress.reverts == Some(failed.version) && failed.has_failed());
                let is_reverted = all.iter().any(|revert| {
                    revert.reverts == Some(progress.version) && revert.started_at >= progress.started_at
                });
                let end = News::finished_on_record(progress, failed).filter(|_| !is_reverted);
                News::so_far(progress, Duration::MAX, Timestamp::now()).into_iter().chain(end)
            };
            all.iter().filter(is_due).flat_map(of).collect()
        };
        self.tell_once(key, news).await
    }

    async fn tell_once(&self, key: &Key, news: impl Fn(&Told) -> Vec<News>) -> Result<(), StoreError> {
        let untold = |told: &mut Told| {
            let mut all = news(told);
            all.retain(|news| told.add(&news.rollout, &news.name));
            all
        };
        self.keeper.store.keys(key).edit_told(untold).await?.iter().for_each(|news| self.send(key, news));
        Ok(())
    }

    fn send(&self, key: &Key, news: &News) {
        news.count.into_iter().for_each(|count| self.metrics.count(count));
        self.notifier.send(key, news, self.selection.has(key));
    }
}
