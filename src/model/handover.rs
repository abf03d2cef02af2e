//! How long an old instance goes on serving once its replacement is approved, for a platform that ends it by itself.

use std::time::Duration;

/// The time allowed for the registrar's own work, and for clients to read the catalog again.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Handover {
    /// The time between two writes of a registrar that writes only now and then. Zero if no such delay needs to be
    /// allowed for.
    pub sync_interval: Duration,
    /// The time from the approval until the old instance is told to stop.
    pub stop_after: Duration,
    /// For how long an old instance keeps serving once it is told to stop, taking the quickest of them. `new_lingers`
    /// is the same for a new instance.
    pub old_lingers: Duration,
    pub new_lingers: Duration,
    /// What the user should change if these times are too short, in the platform's terms.
    pub cure: String,
}

impl Handover {
    /// For how long an instance must outlast a change that the catalog has yet to show.
    pub fn time_needed(sync_interval: Duration) -> Duration {
        if sync_interval.is_zero() { sync_interval } else { sync_interval.saturating_add(MARGIN) }
    }

    /// Whether old instances serve for long enough that the catalog can catch up.
    ///
    /// Only an instance that lingers loses no request, since its entry is removed as late as the new one is added. The
    /// instances that already run cannot be changed, so a later stop is accepted for them, as long as their
    /// replacements linger.
    pub fn outlasts_sync(&self) -> bool {
        let needed = Self::time_needed(self.sync_interval);
        self.old_lingers >= needed
            || self.stop_after.saturating_add(self.old_lingers) >= needed && self.new_lingers >= needed
    }
}
