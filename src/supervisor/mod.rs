//! The supervisor: a service that gates every rollout that has opted in. Any number of replicas can run side by side.

mod api;
mod audit;
mod metrics;
mod notify;
mod progress_cache;
mod rehearsal;
mod starts;
mod targets;
mod tell;
#[cfg(test)]
mod tests;
mod wants;
mod watching;
mod without_consul;
mod worker;

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture, stream};
use jiff::Timestamp;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use self::{
    metrics::Metrics, progress_cache::ProgressCache, starts::Starts, targets::Targets, watching::Watchers,
};
use crate::{
    audit::Rules,
    consul::store::{ControlWatch, Marks, key_of},
    engine::Gatekeeper,
    lifecycle::Back,
    model::{Error, Key, Occasion, Progress, Result, RolloutName, Selection, Summary},
    platform::Platform,
    report::{Log, hooks::Hooks},
};

pub use self::{
    api::Server,
    notify::{Channel, Notifier},
    rehearsal::rehearse,
};

const CONSUL: &str = "consul";
const RETRY: Duration = Duration::from_secs(3);

/// A rollout may end while no supervisor runs. If its start was announced, a supervisor that starts within this time
/// still announces its end.
const STILL_NEWS: Duration = Duration::from_secs(3600);

/// Submits an earlier release of this target, as `rollback` would, and does not gate it.
pub type RollBack =
    Box<dyn Fn(RolloutName, Back, Occasion) -> BoxFuture<'static, Result<Summary>> + Send + Sync>;

pub struct Supervisor {
    /// The gatekeeper that is cloned for each rollout.
    keeper: Gatekeeper,
    platforms: Vec<Arc<dyn Platform>>,
    selection: Selection,
    started_at: Timestamp,
    roll_back: RollBack,
    hooks: Hooks,
    audit: Option<Rules>,
    notifier: Notifier,
    log: Log,
    metrics: Metrics,
    progress_cache: ProgressCache,
    control_watch: ControlWatch,
    targets: Mutex<Targets>,
    starts: Starts,
    watchers: Watchers,
    /// Wakes the main loop when `targets` has changed.
    wake: Notify,
}

pub struct Setup {
    pub platforms: Vec<Arc<dyn Platform>>,
    pub selection: Selection,
    pub roll_back: RollBack,
    pub hooks: Hooks,
    pub audit: Option<Rules>,
    pub notifier: Notifier,
    pub log: Log,
}

impl Supervisor {
    pub fn new(
        mut keeper: Gatekeeper,
        Setup { platforms, selection, roll_back, hooks, audit, notifier, log }: Setup,
    ) -> Arc<Self> {
        let control_watch = keeper.store.share_control_watch();
        let targets =
            Targets::new(selection.clone(), platforms.iter().map(|platform| platform.name()).chain([CONSUL]));
        Arc::new(Self {
            progress_cache: ProgressCache::new(&keeper.store, &control_watch, selection.clone()),
            selection,
            started_at: Timestamp::now(),
            roll_back,
            targets: Mutex::new(targets),
            metrics: Metrics::new(),
            starts: Starts::new(),
            watchers: Watchers::new(),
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

    /// Runs the supervisor's main loop and its background tasks. Dropping the future stops all gating at once.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let watches = self.platforms.iter().map(|platform| {
            let name = platform.name();
            platform.watch().map(move |sight| (name, sight))
        });
        let (mut sights, mut control_watch) = (stream::select_all(watches), self.control_watch.clone());
        let mut wants = stream::select_all(self.platforms.iter().map(|platform| platform.watch_wants()));
        let (mut tasks, mut sweep) = (JoinSet::new(), JoinSet::new());
        tasks.spawn(self.clone().keep_auditing());
        tasks.spawn(self.clone().keep_untagging());
        tasks.spawn(self.clone().keep_announcing());
        tasks.spawn(self.clone().bridge_outages());
        let mut followed = BTreeSet::new();
        loop {
            let (due, next) = self.targets().take_due(Instant::now());
            due.into_iter().for_each(|task| drop(tasks.spawn(self.clone().work_on(task))));
            tokio::select! {
                Some((name, sight)) = sights.next() => {
                    self.saw(name, sight.as_ref().err().map(|blind| blind.0.clone()));
                    sight.into_iter().for_each(|candidates| self.targets().set_active(name, candidates));
                }
                Some(wants) = wants.next() => {
                    let selected = wants.into_iter().filter(|(key, _)| self.selection.has(key));
                    self.targets().wants.set(selected, Instant::now());
                }
                Ok(()) = control_watch.changed() => {
                    let Some(sight) = control_watch.borrow_and_update().clone() else { continue };
                    let is_back = self.saw(CONSUL, sight.as_ref().err().map(ToString::to_string));
                    if let Ok(marks) = sight {
                        self.take_locks(&marks).await;
                        let commands = self.commands(&marks);
                        for (key, session) in commands.difference(&followed).cloned() {
                            tasks.spawn(self.clone().follow_command(key, session));
                        }
                        followed = commands;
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

    /// Records whether a server can be reached, and logs any change. Returns whether the server has just become
    /// reachable.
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

    /// Tells `targets` which locks are held, and whether by this supervisor. It acquires no lock.
    async fn take_locks(&self, marks: &Marks) {
        let ours = self.keeper.store.session.known().await;
        let locks = marks
            .iter()
            .filter_map(|(name, mark)| Some((key_of(name)?, ours.as_ref() == Some(mark.session.as_ref()?))));
        self.targets().set_locks(locks.collect());
    }

    /// The targets that commands have locked, each with the Consul session that holds the lock.
    fn commands(&self, marks: &Marks) -> BTreeSet<(Key, String)> {
        let locked = marks.iter().filter(|(_, mark)| mark.is_command);
        let locked = locked.filter_map(|(name, mark)| key_of(name).zip(mark.session.clone()));
        locked.filter(|(key, _)| self.selection.tells_of(key)).collect()
    }

    /// Catches up with the stored rollouts once Consul can be reached: queues the open ones, starts watchers, and
    /// announces recent ends. Gatekeepers may have come and gone while their locks could not be seen.
    async fn find_open_progresses(self: Arc<Self>) {
        loop {
            if let Ok(progresses) = self.keeper.store.progresses("progress").await {
                let (open, ended): (Vec<Progress>, Vec<Progress>) =
                    progresses.into_iter().flatten().partition(Progress::is_open);
                open.into_iter().for_each(|progress| self.targets().look_at(progress.key, None));
                let is_news = |it: &&Progress| {
                    let is_recent = it.ended_at >= Some(self.started_at - STILL_NEWS);
                    is_recent && !it.ended_by_supervisor && self.selection.tells_of(&it.key)
                };
                self.wake.notify_one();
                ended
                    .iter()
                    .filter(|it| self.needs_watch(it))
                    .for_each(|it| self.start_watcher(it.key.clone()));
                for progress in ended.iter().filter(is_news) {
                    self.tell_ends(&progress.key).await;
                }
                return;
            }
            sleep(RETRY).await;
        }
    }

    /// Keeps a key in Consul that says which targets this supervisor covers, for `lint` and `doctor` to read. The key
    /// lasts only as long as the supervisor's session, so it is written again whenever it disappears.
    async fn keep_announcing(self: Arc<Self>) {
        let mut control_watch = self.control_watch.clone();
        loop {
            // A failure is not logged: a token that may not write this key cannot take locks either, and that is
            // reported.
            let Ok(name) = self.keeper.store.announce_supervisor(&self.selection).await else {
                sleep(RETRY).await;
                continue;
            };
            sleep(RETRY).await;
            let is_gone = |marks: &Marks| !marks.contains_key(&name);
            drop(control_watch.wait_for(|sight| matches!(sight, Some(Ok(marks)) if is_gone(marks))).await);
        }
    }

    /// Submits a rollback in a task of its own, so that dropping the caller cannot leave it half done.
    async fn submit_rollback(&self, name: RolloutName, back: Back, occasion: Occasion) -> Result<Summary> {
        let submitted = tokio::spawn((self.roll_back)(name, back, occasion)).await;
        submitted.unwrap_or_else(|_| Err(Error::unavailable("the rollback was cut short")))
    }

    fn targets(&self) -> MutexGuard<'_, Targets> {
        self.targets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
