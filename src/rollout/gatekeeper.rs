//! Who gates, with what settings, and how to go on if they are stopped.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Clearance, catalog::Catalog};
use crate::{
    consul::store::Store,
    model::{Event, Events, Holder, Outcome, Secrets, Settings, Summary},
};

/// What being stopped would leave behind, and how to go on from there.
type Resume = (String, Option<String>);

#[derive(Clone)]
pub struct Gatekeeper {
    pub store: Store,
    pub catalog: Arc<dyn Catalog>,
    /// What others are told of us.
    pub identity: Holder,
    /// From flags and variables. They beat the job's, and a command's beat the recorded ones too.
    pub settings: Settings,
    /// It waits out any outage, holds a job whose settings are bad, and never gates without the lock.
    pub is_supervisor: bool,
    pub clearance: Option<Clearance>,
    pub events: Events,
    pub secrets: Secrets,
    pub resume: Arc<Mutex<Option<Resume>>>,
}

impl Gatekeeper {
    /// One that has no name, settings, hooks or sinks yet.
    pub fn new(store: Store, secrets: Secrets) -> Self {
        Self {
            catalog: Arc::new(store.consul.clone()),
            store,
            identity: Holder::default(),
            settings: Settings::default(),
            is_supervisor: false,
            clearance: None,
            events: Arc::new(|_| {}),
            secrets,
            resume: Arc::default(),
        }
    }

    pub fn tell(&self, event: Event) {
        (self.events)(event);
    }

    pub fn warn(&self, warning: impl Into<String>) {
        self.tell(Event::Warning(warning.into()));
    }

    pub fn note(&self, note: impl Into<String>) {
        self.tell(Event::Note(note.into()));
    }

    /// From here on, being stopped may leave a rollout held.
    pub fn set_resume(&self, how: String) {
        *self.resume.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(("the rollout is still held".into(), Some(format!("to resume, {how}"))));
    }

    /// For a command that changes something other than a rollout.
    pub fn set_left_behind(&self, what: &str) {
        *self.resume.lock().unwrap_or_else(PoisonError::into_inner) = Some((what.into(), None));
    }

    /// The summary for a command that stops before its rollout has ended.
    pub fn stopped(&self, outcome: Outcome, why: &str) -> Summary {
        match &*self.resume.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((what, hint)) => Summary { outcome, message: format!("{why}; {what}"), hint: hint.clone() },
            None => Summary::new(outcome, format!("{why}; nothing was changed")),
        }
    }
}
