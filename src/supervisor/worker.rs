//! Runs the lifecycle of one target. An error or a panic here affects no other target.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{
    RETRY, Supervisor,
    metrics::Meter,
    starts::Turn,
    targets::Task,
    tell::{HOLD_CHECK_INTERVAL, OwnNews},
};
use crate::{
    consul::store::TargetKeys,
    engine::{Executor, Gatekeeper},
    lifecycle::{Conduct, Goal},
    model::{Error, ErrorKind, Event, Key, Outcome, Result, RolloutName, Summary},
    platform::Locator,
    report::{Journal, hooks::Listener},
};

/// A rollout is woken at least this often, in case it has failed to ask for a wake-up. The simulation runs without this
/// limit, so that it finds such faults.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Everything that follows one gatekeeper's events.
struct Sinks {
    journal: Journal,
    meter: Meter,
    news: OwnNews,
    /// The gatekeeper's turn to start, which it keeps until its first reads have returned.
    turn: Option<Turn>,
}

impl Supervisor {
    pub(super) async fn work_on(self: Arc<Self>, task: Task) {
        let mut locked = self.targets().holds_lock(&task.key).then(|| self.keeper.store.keys(&task.key));
        let result = AssertUnwindSafe(self.attempt(&task, &mut locked)).catch_unwind().await;
        let result = result.unwrap_or_else(|_| {
            locked = Some(self.keeper.store.keys(&task.key));
            Err(Error::unavailable("a bug in sluicegate stopped its gatekeeper"))
        });
        while let Some(keys) = &locked
            && Box::pin(keys.unlock()).await.is_err()
        {
            sleep(RETRY).await;
        }
        let name = task.key.join("/");
        match result {
            // Someone else holds or has changed the target, or a server is unavailable. Try again later, without a
            // warning.
            Ok(Outcome::Superseded | Outcome::Unavailable) => {
                self.targets().put_back(task, None, Instant::now());
            }
            Ok(_) => {
                let key = task.key.clone();
                self.targets().settle(task);
                self.start_watcher(key.clone());
                // The gatekeeper may have closed a rollout that a command left open, without gating it. That end is
                // still unannounced.
                if self.notifier.has_channels() {
                    Box::pin(self.tell_ends(&key)).await;
                }
            }
            Err(error) => {
                if self.targets().put_back(task, Some(error.to_string()), Instant::now()) {
                    self.log.warn(format!("{name} is held, and will be tried again: {}", error.with_hint()));
                }
            }
        }
    }

    async fn attempt(self: &Arc<Self>, task: &Task, locked: &mut Option<TargetKeys>) -> Result<Outcome> {
        let turn = self.starts.turn().await;
        let locator = match Box::pin(self.locate(&task.key)).await {
            Err(error) if error.kind != ErrorKind::Unavailable => return Ok(Outcome::Unchanged),
            locator => locator?,
        };
        let sinks = Arc::new(Mutex::new(Sinks {
            journal: self.log.journal(RolloutName::of_key(&task.key)),
            meter: self.metrics.meter(),
            news: OwnNews::new(self.clone(), task.key.clone()),
            turn: Some(turn),
        }));
        let sink = sinks.clone();
        let sink = move |event: Event| sink.lock().unwrap_or_else(PoisonError::into_inner).hear(event);
        let listener = Listener::new(self.hooks.clone(), self.keeper.secrets.clone(), Arc::new(sink));
        let keeper = Gatekeeper {
            before_release: listener.before_release(),
            events: listener.events(),
            left_behind: Arc::default(),
            ..self.keeper.clone()
        };
        let mut executor = Executor::new(keeper, locator);
        let wanted_since = self.targets().wants.noticed(&task.key);
        let goal = Goal::Adopt { key: task.key.clone(), revert: task.revert.clone(), wanted_since };
        let conduct = Conduct {
            adopts_unheld: self.selection.adopts(&task.key),
            shows_time_every: if self.notifier.has_channels() { HOLD_CHECK_INTERVAL } else { LONGEST_SLEEP },
            ..Conduct::SUPERVISOR
        };
        let result = executor.run(goal, conduct).await;
        *locked = executor.locked.or(locked.take());
        let (summary, outcome) = result.map(|summary| (summary.clone(), summary.outcome))?;
        if self.targets().wants.looked(&task.key, &summary, Instant::now()) {
            self.log.warn(summary.message.clone());
        }
        // The hooks finish in their own task, so that the target's next rollout does not wait for them.
        if sinks.lock().unwrap_or_else(PoisonError::into_inner).finish(&summary) {
            tokio::spawn(async move { listener.finish(&summary).await });
        }
        Ok(outcome)
    }

    pub(super) async fn locate(&self, key: &Key) -> Result<Arc<dyn Locator>> {
        let platform = self.platforms.iter().find(|platform| platform.name() == key[0]);
        platform
            .ok_or_else(|| Error::conflict(format!("this supervisor does not gate {}", key[0])))?
            .locate(key)
            .await
    }
}

impl Sinks {
    fn hear(&mut self, event: Event) {
        self.turn.take_if(|_| matches!(&event, Event::Progress(view) if !view.is_reading));
        self.meter.hear(&event);
        self.news.hear(&event);
        self.journal.event(event);
    }

    /// Reports the end of the gatekeeper's work, and returns whether that work was a rollout. If it only gated
    /// instances outside a rollout, the end is logged but not announced.
    fn finish(&mut self, summary: &Summary) -> bool {
        let Some(chapter) = self.journal.chapters.first() else { return false };
        let is_rollout = !chapter.title.id.is_empty();
        if is_rollout {
            self.meter.clear();
            self.news.finish(summary, &self.journal.chapters);
        }
        self.journal.finish(summary);
        is_rollout
    }
}
