//! The user's hooks, driven by the events of one rollout.

mod hook;
mod webhook;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::FutureExt;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet};

use crate::{
    engine::BeforeReleaseHooks,
    model::{Event, Events, HookBatch, InstanceId, InstanceView, Outcome, Secrets, Summary},
    report::{Chapter, jobs::Jobs, json},
};

pub use self::hook::{Failure, Hook};

/// How many `--on-healthy` hooks run at once. A large batch must not start a process for each of its instances
/// together.
const CONCURRENT: usize = 8;

#[derive(Clone, Default)]
pub struct Hooks {
    pub before_release: Option<Hook>,
    /// The hooks that `--hook` defines. A rollout can pick one by name, to run before each release.
    pub named: Arc<BTreeMap<String, Hook>>,
    pub on_healthy: Option<Hook>,
    pub on_finish: Option<Hook>,
    pub timeout: Duration,
}

impl Hooks {
    pub fn has_any(&self) -> bool {
        self.before_release.is_some() || self.on_healthy.is_some() || self.on_finish.is_some()
    }
}

/// Follows a gatekeeper's events, and runs the hooks that they call for.
pub struct Listener {
    hooks: Hooks,
    secrets: Secrets,
    /// Receives every event after the listener has seen it, and a warning for each hook that fails.
    sink: Events,
    slots: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    jobs: Jobs,
    /// Whether any job of a stack has been started.
    has_begun_a_job: bool,
    chapters: Vec<Chapter>,
    /// The instances that were seen before their approval. Only these get `--on-healthy`, since an instance that an
    /// earlier gatekeeper approved has already had its hook.
    unapproved: BTreeSet<InstanceId>,
    running: JoinSet<()>,
}

impl Listener {
    pub fn new(hooks: Hooks, secrets: Secrets, sink: Events) -> Arc<Self> {
        Arc::new(Self { hooks, secrets, sink, slots: Semaphore::new(CONCURRENT), state: Mutex::default() })
    }

    /// The callback to which the gatekeeper sends its events.
    pub fn events(self: &Arc<Self>) -> Events {
        let listener = self.clone();
        Arc::new(move |event| {
            listener.hear(&event);
            (listener.sink)(event);
        })
    }

    pub fn before_release(self: &Arc<Self>) -> Option<BeforeReleaseHooks> {
        let (listener, has_own) = (self.clone(), self.hooks.before_release.is_some());
        let run = move |batch: HookBatch, name: Option<String>| {
            let instances: Vec<Value> =
                batch.ready.iter().map(|view| json::instance(view, &listener.secrets)).collect();
            let event = listener.state().event("before_release", json!({"instances": instances, "next": Vec::from_iter(batch.next.iter().map(json::whereabouts))}));
            let hooks = listener.hooks.clone();
            let each = async move {
                for hook in hooks.before_release.iter().chain(name.map(|name| &hooks.named[&name])) {
                    hook.call(&event, hooks.timeout).await?;
                }
                Ok(())
            };
            each.boxed()
        };
        let names: BTreeSet<String> = self.hooks.named.keys().cloned().collect();
        (has_own || !names.is_empty()).then(|| BeforeReleaseHooks {
            has_own,
            names: names.into(),
            run: Arc::new(run),
        })
    }

    /// Waits for the hooks that are still running, and then runs `--on-finish`. Does nothing if no rollout began, or if
    /// the command has detached from it.
    pub async fn finish(self: &Arc<Self>, summary: &Summary) {
        let (running, finished) = {
            let mut state = self.state();
            if state.chapters.is_empty() && !state.has_begun_a_job || summary.outcome == Outcome::Detached {
                return;
            }
            // `wait` approves nothing, so `--on-healthy` runs for all its instances when it succeeds.
            let watched = state.chapters.first().filter(|chapter| chapter.title.id.is_empty());
            if let Some(chapter) = watched.filter(|_| summary.outcome == Outcome::Succeeded) {
                chapter.view.instances.clone().iter().for_each(|instance| self.healthy(&mut state, instance));
            }
            (
                std::mem::take(&mut state.running),
                json::stamped(state.jobs.finished(summary, &state.chapters, &self.secrets)),
            )
        };
        running.join_all().await;
        if let Some(hook) = &self.hooks.on_finish
            && let Err(why) = hook.call(&finished, self.hooks.timeout).await
        {
            (self.sink)(Event::Warning(format!("the on-finish hook failed: {why}")));
        }
    }

    fn hear(self: &Arc<Self>, event: &Event) {
        let mut state = self.state();
        match event {
            Event::Started { title, is_revert } => {
                Chapter::new(title.clone(), *is_revert).add_to(&mut state.chapters)
            }
            Event::Job(status) => {
                state.has_begun_a_job |= status.state.is_active();
                state.jobs.update(status);
            }
            Event::Progress(view) => {
                for instance in view.instances.iter().filter(|_| self.hooks.on_healthy.is_some()) {
                    if !instance.is_approved {
                        state.unapproved.insert(instance.id.clone());
                    } else if state.unapproved.remove(&instance.id) && instance.is_proven {
                        self.healthy(&mut state, instance);
                    }
                }
                state.chapters.last_mut().into_iter().for_each(|chapter| chapter.view = view.clone());
            }
            _ => {}
        }
    }

    fn healthy(self: &Arc<Self>, state: &mut State, instance: &InstanceView) {
        let Some(hook) = self.hooks.on_healthy.clone() else { return };
        let event = state.event("healthy", json!({"instance": json::instance(instance, &self.secrets)}));
        let (listener, id) = (self.clone(), instance.id.clone());
        state.running.spawn(async move {
            let _slot = listener.slots.acquire().await;
            if let Err(why) = hook.call(&event, listener.hooks.timeout).await {
                (listener.sink)(Event::Warning(format!("the on-healthy hook failed for {id}: {why}")));
            }
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn event(&self, kind: &str, details: Value) -> Value {
        let rollout = self.chapters.last().map(|chapter| json::rollout(&chapter.title, chapter.is_revert));
        json::stamped(json::with(json::with(json!({"event": kind}), rollout.into()), details))
    }
}
