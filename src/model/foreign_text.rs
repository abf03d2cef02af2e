//! Hides secrets in those parts of an observation that are the words of a task, a check or a scheduler.

use std::sync::Arc;

use super::{Entry, Instance, Observation, Run, Secrets, Snapshot, Source};

impl Observation {
    pub fn hide_secrets(&mut self, secrets: &Secrets) {
        self.platform.iter_mut().flatten().for_each(|snapshot| snapshot.hide_secrets(secrets));
        self.catalog.values_mut().flatten().for_each(|entries| entries.hide_secrets(secrets));
    }
}

impl Snapshot {
    pub fn hide_secrets(&mut self, secrets: &Secrets) {
        self.groups.iter_mut().flat_map(|group| &mut group.unplaced).for_each(|why| *why = secrets.hide(why));
        self.instances.iter_mut().chain(&mut self.old).for_each(|instance| instance.hide_secrets(secrets));
    }
}

impl Instance {
    fn hide_secrets(&mut self, secrets: &Secrets) {
        if let Run::Starting(why) | Run::Crashed(why) | Run::Stopping(why) | Run::Stopped(why) = &mut self.run
        {
            *why = secrets.hide(why);
        }
        self.last_restart = self.last_restart.as_ref().map(|why| secrets.hide(why));
        // Most services have their entries in the catalog, and their list is shared.
        if self.services.iter().any(|service| matches!(service.source, Source::Platform(_))) {
            for service in Arc::make_mut(&mut self.services) {
                if let Source::Platform(Ok(entries)) = &mut service.source {
                    entries.iter_mut().for_each(|entry| entry.hide_secrets(secrets));
                }
            }
        }
    }
}

impl Entry {
    pub(super) fn hide_secrets(&mut self, secrets: &Secrets) {
        self.checks.iter_mut().for_each(|check| check.output = secrets.hide(&check.output));
    }
}
