//! What to go by when the record that was read differs from the one that we have changed. KV can lose a record, and
//! another gatekeeper can make one without knowledge of ours.

use crate::model::{Change, Maintenance, Memory, Record};

/// Whether the stored change has come after ours.
pub fn is_later(stored: &Change, ours: &Change, lack_versions: bool) -> bool {
    let position = |change: &Change| (change.version, !change.rollout.is_empty());
    // Changes that made no version have only their times to tell which came later.
    position(stored) > position(ours)
        || lack_versions && stored.rollout != ours.rollout && stored.made_at > ours.made_at
}

/// Ours, with whatever a stored record of the same rollout adds to it.
pub fn merge(ours: Record, stored: Option<Record>) -> Record {
    let is_same = |stored: &Record| {
        (&stored.change.rollout, stored.change.version) == (&ours.change.rollout, ours.change.version)
    };
    let Some(stored) = stored.filter(is_same) else {
        return Record { change: restored(ours.change), ..ours };
    };
    let is_older = stored.change.made_at.is_some() && stored.change.made_at <= ours.change.made_at;
    let (mut record, other) = if ours.change.settings_unknown || is_older && !stored.change.settings_unknown {
        (stored, ours)
    } else {
        let memory = Memory { promoting: stored.change.memory.promoting, ..ours.change.memory };
        let change = restored(Change { outcome: stored.change.outcome, memory, ..ours.change });
        (Record { change, ..ours }, stored)
    };
    record.next = record.next.or(other.next);
    add(&mut record.change, other.change);
    record
}

/// Another gatekeeper may have released more since we had it, and heard what we have not acted on.
fn restored(mut ours: Change) -> Change {
    if let Some(outset) = ours.maintenance.as_deref_mut().and_then(Maintenance::outset_mut) {
        outset.is_needed = true;
    }
    ours.memory.is_partial |= !ours.rollout.is_empty();
    Change { overrides_seen: 0, ..ours }
}

fn add(change: &mut Change, other: Change) {
    let has_sent_more =
        |change: &Change| change.hands_back() || change.due().is_some_and(|due| due.version.is_some());
    if has_sent_more(&other) && !has_sent_more(change) {
        (change.steps, change.at) = (other.steps, other.at);
    }
    if change.undo.is_empty() {
        change.undo = other.undo;
    }
    if change.made_at != other.made_at {
        change.had_hook |= other.had_hook;
        change.started_frozen |= other.started_frozen;
        change.settings = change.settings.over(other.settings);
    }
    change.memory.add(other.memory);
    change.failure = change.failure.take().or(other.failure);
    change.rolls_back_to = change.rolls_back_to.or(other.rolls_back_to);
    change.maintenance = change.maintenance.take().or(other.maintenance);
    change.pacing = change.pacing.take().or(other.pacing);
    change.overridden |= other.overridden;
}
