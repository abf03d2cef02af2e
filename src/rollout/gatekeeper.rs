//! Who gates, with what settings, and how to go on if they are stopped.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Clearance, Event, Events, Settings, Summary};
use crate::{
    secrets::Secrets,
    store::{Holder, Outcome, Store},
};

#[derive(Clone)]
pub struct Gatekeeper {
    pub store: Store,
    /// What others are told of us.
    pub identity: Holder,
    /// From flags and variables. They beat the job's and the recorded ones.
    pub settings: Settings,
    pub clearance: Option<Clearance>,
    pub events: Events,
    pub secrets: Secrets,
    /// How to go on, once there is a held rollout to go on with.
    pub resume: Arc<Mutex<Option<String>>>,
}

impl Gatekeeper {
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
        *self.resume.lock().unwrap_or_else(PoisonError::into_inner) = Some(how);
    }

    /// The summary for a command that stops before its rollout has ended.
    pub fn stopped(&self, outcome: Outcome, why: &str) -> Summary {
        match &*self.resume.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(resume) => Summary::new(outcome, format!("{why}; the rollout is still held"))
                .hint(format!("to resume, {resume}")),
            None => Summary::new(outcome, format!("{why}; nothing was changed")),
        }
    }
}
