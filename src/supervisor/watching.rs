//! Runs a watcher for each version whose rollout has recently succeeded, and submits a rollback when a watcher calls
//! for one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use jiff::Timestamp;
use tokio::{task::JoinSet, time::sleep};

use super::{RETRY, Supervisor, starts::Starts};
use crate::{
    engine::{Executor, Gatekeeper},
    http::Backoff,
    lifecycle::{Back, Conduct, Goal, obstacle_in},
    model::{ErrorKind, Event, Key, Occasion, Progress, Result, RolloutName, Sequel, Summary, Watch},
    report::News,
};

pub struct Watchers {
    /// The watcher of each target. Each set holds one task, so that dropping the set ends the task.
    tasks: Mutex<BTreeMap<Key, JoinSet<()>>>,
    /// Watchers take turns separately from gatekeepers, so that a rollout never waits for a watcher to start.
    starts: Starts,
}

impl Watchers {
    pub fn new() -> Self {
        Self { tasks: Mutex::default(), starts: Starts::new() }
    }
}

impl Supervisor {
    pub(super) fn needs_watch(&self, progress: &Progress) -> bool {
        let usual = self.keeper.settings.resolve().ok().and_then(|flags| flags.watch);
        self.selection.has(&progress.key)
            && progress.needs_supervisors_watch(usual.unwrap_or(Watch::USUAL), Timestamp::now())
    }

    /// Starts a watcher for this target, replacing any earlier one. The watcher ends at once if there is nothing to
    /// watch.
    pub(super) fn start_watcher(self: &Arc<Self>, key: Key) {
        let (supervisor, mut task, own_key) = (self.clone(), JoinSet::new(), key.clone());
        task.spawn(async move {
            Box::pin(supervisor.keep_watching(&own_key)).await;
            supervisor.watchers.tasks.lock().unwrap_or_else(PoisonError::into_inner).remove(&own_key);
        });
        self.watchers.tasks.lock().unwrap_or_else(PoisonError::into_inner).insert(key, task);
    }

    async fn keep_watching(self: &Arc<Self>, key: &Key) {
        let (mut obstacle, mut trouble, mut backoff) = (None, None, Backoff::default());
        loop {
            match self.watch(key, obstacle.clone()).await {
                Ok(Some(Summary { sequel: Some(sequel), message, .. })) => {
                    let Sequel::RollBack { name, release } = *sequel else { return };
                    let rollback = self.roll_back_gone_bad(&name, release, &message).await;
                    if obstacle.as_ref() != Some(&rollback.message) {
                        self.log
                            .journal(name)
                            .event(Event::Note(format!("its rollback: {}", rollback.message)));
                    }
                    obstacle = obstacle_in(&rollback);
                }
                Ok(_) => return,
                Err(error) => {
                    if trouble.replace(error.to_string()) != trouble {
                        self.log.warn(format!("{} is not watched: {}", key.join("/"), error.with_hint()));
                    }
                    if error.kind != ErrorKind::Unavailable {
                        return;
                    }
                    sleep(backoff.next_delay().max(RETRY)).await;
                }
            }
        }
    }

    /// Watches the target's version and returns how the watch ended, or `None` if there is nothing to watch.
    async fn watch(self: &Arc<Self>, key: &Key, obstacle: Option<String>) -> Result<Option<Summary>> {
        let turn = self.watchers.starts.turn().await;
        let progress = self.keeper.store.keys(key).progress().await;
        let progress =
            if progress.as_ref().is_err_and(|error| error.is_lasting()) { None } else { progress? };
        let Some(name) = progress.filter(|progress| self.needs_watch(progress)).map(|it| it.name()) else {
            return Ok(None);
        };
        let locator = match Box::pin(self.locate(key)).await {
            Err(error) if error.kind != ErrorKind::Unavailable => return Ok(None),
            locator => locator?,
        };
        let (supervisor, state) = (self.clone(), Mutex::new((self.log.journal(name), Some(turn))));
        let events = Arc::new(move |event: Event| {
            if let Event::GoneBad(name, gone_bad) | Event::Recovered(name, gone_bad) = &event {
                tokio::spawn(
                    supervisor.clone().tell_unless_told(name.key.clone(), News::watched(name, gone_bad)),
                );
            }
            let (journal, turn) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
            *turn = None;
            journal.event(event);
        });
        let keeper = Gatekeeper { events, left_behind: Arc::default(), ..self.keeper.clone() };
        let goal = Goal::Watch { key: key.clone(), obstacle };
        Executor::new(keeper, locator).run(goal, Conduct::SUPERVISOR).await.map(Some)
    }

    async fn roll_back_gone_bad(&self, name: &RolloutName, release: String, evidence: &str) -> Summary {
        let occasion = Occasion::new(&self.keeper.identity.who, Some(evidence));
        self.submit_rollback(name.clone(), Back::FromBad(release), occasion)
            .await
            .unwrap_or_else(Summary::from)
    }
}
