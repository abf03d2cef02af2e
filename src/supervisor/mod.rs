//! Gates every rollout that has opted in, for as long as it runs, beside any number of others.

mod api;
mod audit;
mod memory;
mod metrics;
mod notify;
mod progress_cache;
mod starts;
mod targets;
#[cfg(test)]
mod tests;
mod worker;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use self::{metrics::Metrics, progress_cache::ProgressCache, starts::Starts, targets::Targets};
use crate::{
    audit::Rules,
    consul::store::{ControlWatch, Marks, key_of},
    engine::Gatekeeper,
    platform::Platform,
    report::{Log, hooks::Hooks},
};

pub use self::{
    api::Server,
    notify::{Channel, Notifier},
    targets::Selection,
};

const CONSUL: &str = "consul";
const RETRY: Duration = Duration::from_secs(3);

pub struct Supervisor {
    /// The pattern for each rollout's gatekeeper.
    keeper: Gatekeeper,
    platforms: Vec<Arc<dyn Platform>>,
    hooks: Hooks,
    audit: Option<Rules>,
    notifier: Notifier,
    log: Log,
    metrics: Metrics,
    progress_cache: ProgressCache,
    control_watch: ControlWatch,
    targets: Mutex<Targets>,
    starts: Starts,
    /// The targets have changed.
    wake: Notify,
}

pub struct Setup {
    pub platforms: Vec<Arc<dyn Platform>>,
    pub selection: Selection,
    pub hooks: Hooks,
    pub audit: Option<Rules>,
    pub notifier: Notifier,
    pub log: Log,
}

impl Supervisor {
    pub fn new(
        mut keeper: Gatekeeper,
        Setup { platforms, selection, hooks, audit, notifier, log }: Setup,
    ) -> Arc<Self> {
        let control_watch = keeper.store.share_control_watch();
        let targets =
            Targets::new(selection.clone(), platforms.iter().map(|platform| platform.name()).chain([CONSUL]));
        Arc::new(Self {
            progress_cache: ProgressCache::new(&keeper.store, &control_watch, selection),
            targets: Mutex::new(targets),
            metrics: Metrics::new(),
            starts: Starts::new(),
            wake: Notify::new(),
            keeper,
            platforms,
            hooks,
            audit,
            notifier,
            log,
            control_watch,
        })
    }

    /// Dropping it stops all gating at once.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let watches = self.platforms.iter().map(|platform| {
            let name = platform.name();
            platform.watch().map(move |sight| (name, sight))
        });
        let (mut sights, mut control_watch) = (stream::select_all(watches), self.control_watch.clone());
        let (mut tasks, mut sweep) = (JoinSet::new(), JoinSet::new());
        tasks.spawn(self.clone().keep_auditing());
        let supervisor = self.clone();
        tasks.spawn(memory::keep_returning(move || supervisor.targets().load()));
        loop {
            let (due, next) = self.targets().take_due(Instant::now());
            due.into_iter().for_each(|task| drop(tasks.spawn(self.clone().work_on(task))));
            tokio::select! {
                Some((name, sight)) = sights.next() => {
                    self.saw(name, sight.as_ref().err().map(|blind| blind.0.clone()));
                    sight.into_iter().for_each(|candidates| self.targets().set_active(name, candidates));
                }
                Ok(()) = control_watch.changed() => {
                    let Some(sight) = control_watch.borrow_and_update().clone() else { continue };
                    let is_back = self.saw(CONSUL, sight.as_ref().err().map(ToString::to_string));
                    if let Ok(marks) = sight {
                        self.take_locks(&marks).await;
                    }
                    if is_back {
                        sweep = JoinSet::new();
                        sweep.spawn(self.clone().find_open_progresses());
                    }
                }
                Some(_) = tasks.join_next() => {}
                Some(_) = sweep.join_next() => {}
                () = self.wake.notified() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// Returns whether this server has just come into sight.
    fn saw(&self, server: &'static str, trouble: Option<String>) -> bool {
        let before = self.targets().set_sight(server, trouble.clone());
        match (&before, &trouble) {
            (Some(_), None) => self.log.note(format!("connected to {server}")),
            (_, Some(why)) if before != trouble => {
                self.log.warn(format!("every rollout that needs {server} is held: {why}"))
            }
            _ => {}
        }
        before.is_some() && trouble.is_none()
    }

    async fn take_locks(&self, marks: &Marks) {
        let ours = self.keeper.store.session.known().await;
        let locks = marks
            .iter()
            .filter_map(|(name, mark)| Some((key_of(name)?, ours.as_ref() == Some(mark.session.as_ref()?))));
        self.targets().set_locks(locks.collect());
    }

    /// Gatekeepers may have come and gone while we could not see their locks.
    async fn find_open_progresses(self: Arc<Self>) {
        loop {
            if let Ok(progresses) = self.keeper.store.progresses("progress").await {
                let open = progresses.into_iter().flatten().filter(|progress| progress.is_open());
                return open.for_each(|progress| self.targets().look_at(progress.key, None));
            }
            sleep(RETRY).await;
        }
    }

    fn targets(&self) -> MutexGuard<'_, Targets> {
        self.targets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
