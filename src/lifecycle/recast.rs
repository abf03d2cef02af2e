//! Shows the gate a rollout whose batches we start ourselves as it would see any other.

use std::collections::BTreeSet;

use super::{maintenance, pacing};
use crate::model::{Change, InstanceId, Override, Snapshot};

/// `sent` are the instances that this gatekeeper has restarted or stopped.
pub fn recast(snapshot: &mut Snapshot, change: &Change, overrides: &[Override], sent: &BTreeSet<InstanceId>) {
    maintenance::recast(snapshot, change, overrides, sent);
    pacing::recast(snapshot, change, overrides, sent);
}
