//! Changes one job, for a command that changes several.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::context::Context;
use crate::{
    engine::{Executor, Gatekeeper},
    lifecycle::{Conduct, Goal},
    model::{Event, Key, Summary},
    platform::Platform,
    report::hooks::{Hooks, Listener},
};

impl Context {
    /// Runs `goal` for one job, and then gives up the job's lock. With `is_quiet`, nothing is printed until a rollout
    /// starts.
    pub(super) async fn change_job(&self, key: Key, goal: Goal, hooks: &Hooks, is_quiet: bool) -> Summary {
        let (printer, job, is_quiet) = (self.printer.clone(), key.clone(), AtomicBool::new(is_quiet));
        let sink = move |event: Event| {
            is_quiet.fetch_and(!matches!(event, Event::Started { .. }), Ordering::Relaxed);
            if !is_quiet.load(Ordering::Relaxed) {
                printer.event_of_job(&job, event);
            }
        };
        let listener = Listener::new(hooks.clone(), self.gatekeeper.secrets.clone(), Arc::new(sink));
        let keeper = Gatekeeper {
            before_release: listener.before_release(),
            events: listener.events(),
            left_behind: Arc::default(),
            ..self.gatekeeper.clone()
        };
        let mut executor = match self.nomad.locate(&key).await {
            Ok(locator) => Executor::new(keeper, locator),
            Err(error) => return error.into(),
        };
        let summary = executor.run(goal, Conduct::COMMAND).await.unwrap_or_else(Summary::from);
        executor.unlock().await;
        listener.finish(&summary).await;
        summary
    }
}
