//! A gatekeeper's identity, settings and connections, from which each lifecycle's request is made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use futures::future::BoxFuture;

use crate::{
    consul::store::Store,
    lifecycle::{Conduct, Goal, HookChoice, Request},
    model::{Event, Events, Holder, HookBatch, LeftBehind, Occasion, Outcome, Secrets, Settings, Summary},
    prometheus::Prometheus,
};

type RunHooks = dyn Fn(HookBatch, Option<String>) -> BoxFuture<'static, Result<(), String>> + Send + Sync;

#[derive(Clone)]
pub struct BeforeReleaseHooks {
    /// Whether there is an unnamed hook, which runs for every rollout.
    pub has_own: bool,
    /// The names of the hooks that a rollout can pick.
    pub names: Arc<BTreeSet<String>>,
    /// Runs the unnamed hook, and then the named one if a name is given. An error says why the batch may not be
    /// released.
    pub run: Arc<RunHooks>,
}

#[derive(Clone)]
pub struct Gatekeeper {
    pub store: Store,
    /// How this process describes itself in the locks that it holds.
    pub identity: Holder,
    pub occasion: Arc<Occasion>,
    /// The settings from flags and environment variables.
    pub settings: Settings,
    pub before_release: Option<BeforeReleaseHooks>,
    /// If set, a rollout goes on without the before-release hook that it had. The text is the reason.
    pub skips_hook: Option<String>,
    /// The analyses that a job can pick by name. See `Request::analyses`.
    pub analyses: Arc<BTreeMap<String, String>>,
    pub prometheus: Option<Prometheus>,
    pub take_over: bool,
    /// If set, freezes are ignored. The text is the reason.
    pub ignores_freeze: Option<String>,
    pub events: Events,
    pub secrets: Secrets,
    /// What would be left unfinished if the command were stopped now.
    pub left_behind: Arc<Mutex<LeftBehind>>,
}

impl Gatekeeper {
    /// A gatekeeper that has no identity, settings, hooks or listener yet.
    pub fn new(store: Store, secrets: Secrets) -> Self {
        Self {
            store,
            identity: Holder::default(),
            occasion: Arc::default(),
            settings: Settings::default(),
            before_release: None,
            skips_hook: None,
            analyses: Arc::default(),
            prometheus: None,
            take_over: false,
            ignores_freeze: None,
            events: Arc::new(|_| {}),
            secrets,
            left_behind: Arc::default(),
        }
    }

    pub fn request(&self, goal: Goal, conduct: Conduct) -> Request {
        let before_release = match (&self.before_release, &self.skips_hook) {
            (Some(hooks), _) if hooks.has_own => HookChoice::Given,
            (_, Some(reason)) => HookChoice::Skipped(reason.clone()),
            (_, None) => HookChoice::None,
        };
        Request {
            goal,
            conduct,
            identity: self.identity.clone(),
            occasion: self.occasion.clone(),
            flags: self.settings.clone(),
            before_release,
            named_hooks: self.before_release.as_ref().map(|hooks| hooks.names.clone()).unwrap_or_default(),
            analyses: self.analyses.clone(),
            has_prometheus: self.prometheus.is_some(),
            take_over: self.take_over,
            ignores_freeze: self.ignores_freeze.clone(),
            secrets: self.secrets.clone(),
        }
    }

    pub fn warn(&self, warning: impl Into<String>) {
        (self.events)(Event::Warning(warning.into()));
    }

    pub fn note(&self, note: impl Into<String>) {
        (self.events)(Event::Note(note.into()));
    }

    pub fn leave_behind(&self, what: LeftBehind) {
        *self.left_behind.lock().unwrap_or_else(PoisonError::into_inner) = what;
    }

    /// The summary for a command that is stopped before it has ended.
    pub fn stopped(&self, outcome: Outcome, why: &str) -> Summary {
        self.left_behind.lock().unwrap_or_else(PoisonError::into_inner).summary(outcome, why)
    }
}
