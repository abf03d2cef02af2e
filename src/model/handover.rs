//! How long an old instance goes on serving once its replacement is approved, for a platform that ends it by itself.

use std::time::Duration;

/// For the registrar's own work, and for clients to read the catalog again.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Handover {
    /// Between two writes of a registrar that writes only now and then. Zero if it need not be allowed for.
    pub sync_interval: Duration,
    /// From the approval until the old instance is told to stop.
    pub stop_after: Duration,
    /// For how long an instance goes on once it is told to stop: the quickest of the old ones, and a new one.
    pub old_lingers: Duration,
    pub new_lingers: Duration,
    /// What to change if that is too short, in the platform's words.
    pub cure: String,
}

impl Handover {
    /// For how long an instance must outlast a change that the catalog has yet to show.
    pub fn time_needed(sync_interval: Duration) -> Duration {
        if sync_interval.is_zero() { sync_interval } else { sync_interval.saturating_add(MARGIN) }
    }

    /// Only an old instance that lingers loses no request, since its entry is as late as the new one's. Those that run
    /// cannot be changed any more, so a later stop will do for them, as long as their replacements linger.
    pub fn outlasts_sync(&self) -> bool {
        let needed = Self::time_needed(self.sync_interval);
        self.old_lingers >= needed
            || self.stop_after.saturating_add(self.old_lingers) >= needed && self.new_lingers >= needed
    }
}
