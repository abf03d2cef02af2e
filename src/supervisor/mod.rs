//! Gates every rollout that has opted in, for as long as it runs, beside any number of others.

mod api;
mod audit;
mod board;
mod memory;
mod metrics;
mod notify;
mod roster;
mod starts;
mod tend;
#[cfg(test)]
mod tests;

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

pub use self::{
    api::Server,
    notify::{Channel, Notifier},
    roster::Selection,
};
use self::{board::Board, metrics::Metrics, roster::Roster, starts::Starts};
use crate::{
    audit::Rules,
    hooks::Hooks,
    platform::Platform,
    report::Log,
    rollout::Gatekeeper,
    store::{Lookout, Marks, key_of},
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
    board: Board,
    lookout: Lookout,
    roster: Mutex<Roster>,
    starts: Starts,
    /// The roster has changed.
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
        keeper.is_supervisor = true;
        let lookout = keeper.store.post_lookout();
        let roster =
            Roster::new(selection.clone(), platforms.iter().map(|platform| platform.name()).chain([CONSUL]));
        Arc::new(Self {
            board: Board::new(&keeper.store, &lookout, selection),
            roster: Mutex::new(roster),
            metrics: Metrics::new(),
            starts: Starts::new(),
            wake: Notify::new(),
            keeper,
            platforms,
            hooks,
            audit,
            notifier,
            log,
            lookout,
        })
    }

    /// Dropping it stops all gating at once.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let watches = self.platforms.iter().map(|platform| {
            let name = platform.name();
            platform.watch().map(move |sight| (name, sight))
        });
        let (mut sights, mut lookout) = (stream::select_all(watches), self.lookout.clone());
        let (mut tasks, mut sweep) = (JoinSet::new(), JoinSet::new());
        tasks.spawn(self.clone().keep_auditing());
        let supervisor = self.clone();
        tasks.spawn(memory::keep_returning(move || supervisor.roster().load()));
        loop {
            let (due, next) = self.roster().take_due(Instant::now());
            due.into_iter().for_each(|task| drop(tasks.spawn(self.clone().tend(task))));
            tokio::select! {
                Some((name, sight)) = sights.next() => {
                    self.saw(name, sight.as_ref().err().map(|blind| blind.0.clone()));
                    sight.into_iter().for_each(|candidates| self.roster().set_active(name, candidates));
                }
                Ok(()) = lookout.changed() => {
                    let Some(sight) = lookout.borrow_and_update().clone() else { continue };
                    let is_back = self.saw(CONSUL, sight.as_ref().err().map(ToString::to_string));
                    if let Ok(marks) = sight {
                        self.take_locks(&marks).await;
                    }
                    if is_back {
                        sweep = JoinSet::new();
                        sweep.spawn(self.clone().find_open_accounts());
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
        let before = self.roster().set_sight(server, trouble.clone());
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
        self.roster().set_locks(locks.collect());
    }

    /// Gatekeepers may have come and gone while we could not see their locks.
    async fn find_open_accounts(self: Arc<Self>) {
        loop {
            if let Ok(accounts) = self.keeper.store.accounts("progress").await {
                let open = accounts.into_iter().flatten().filter(|account| account.outcome.is_none());
                return open.for_each(|account| self.roster().look_at(account.key, None));
            }
            sleep(RETRY).await;
        }
    }

    fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
