//! What is known of a version: its settings, its hook and what it borrowed. A takeover never weakens the gate.

use crate::model::{
    Borrowed, Failure, Memory, Phase, Record, Revert, RolloutState, Settings, Submission, TargetState,
    Version,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The record is about it.
    Recorded,
    /// It was submitted as the record announced, or by the platform as a revert.
    Announced,
    /// It carries on where an unfinished rollout left off, as after scaling.
    Inherited,
    /// The record says nothing of it.
    New,
}

/// The record that this version has or should get, given the one that is stored.
pub fn recall(target: &TargetState, stored: &Record, version: &Version) -> (Record, Origin) {
    if stored.is_about(version) {
        return (stored.clone(), Origin::Recorded);
    }
    let blank = Record {
        rollout: version.rollout_id().into(),
        version: version.number,
        next: stored.next.clone().filter(|next| next.version > version.number && next.revert.is_none()),
        ..Record::default()
    };
    let announced = stored.submission_of(version);
    let earlier = announced.is_none().then(|| known_predecessor(target, stored, version)).flatten();
    let (known, origin) = match announced {
        Some(next) => (next.clone(), Origin::Announced),
        None => earlier
            .as_ref()
            .and_then(|(earlier, record)| from_earlier(target, earlier, record, version))
            .unwrap_or_else(|| (unannounced(target, stored, version), Origin::New)),
    };
    let earlier = earlier.filter(|_| origin == Origin::Inherited);
    let started_frozen = earlier.as_ref().is_some_and(|(_, record)| record.started_frozen);
    let failure = earlier
        .filter(|(earlier, _)| is_scaling_of(earlier, version))
        .and_then(|(earlier, record)| lasting_failure(target, earlier, record));
    let left = target.leftovers(stored);
    let record = Record {
        settings: known.settings,
        settings_unknown: known.settings_unknown,
        borrowed: known.borrowed.filter(|_| version.is_borrowed),
        had_hook: known.had_hook,
        started_frozen,
        failure,
        maintenance: known.maintenance.filter(|_| version.is_borrowed),
        reverts: known.revert.as_ref().map(|revert| revert.from),
        revert: known.revert,
        rolls_back_to: known.rolls_back_to,
        // Whoever gated it first would have replaced the record that we have.
        memory: Memory {
            is_partial: announced.is_none(),
            baselines: known.baselines,
            earlier_baselines: left.baselines,
            unproven: left.unproven,
            ..Memory::default()
        },
        ..blank
    };
    (record, origin)
}

/// A scaling that takes away an extra instance leaves the job's own counts as they were.
fn is_scaling_of(earlier: &Version, version: &Version) -> bool {
    let counts = |version: &Version| (version.content.counts.clone(), version.temporary.extra());
    earlier.content.digest == version.content.digest && counts(earlier) != counts(version)
}

/// A scaling makes a new version of a change that has failed, and the platform rolls that out afresh. It stays failed.
fn lasting_failure(target: &TargetState, failed: &Version, record: Record) -> Option<Failure> {
    let is_change = record.reverts.or(record.rolls_back_to).is_none() && record.maintenance.is_none();
    let failure = match (record.failure, failed.phase()) {
        (Some(failure), _) => failure,
        (None, Some(Phase::Failed(cause))) => Failure { cause: cause.clone(), ..Failure::default() },
        (None, _) => return None,
    };
    // A smaller count is a cure for a lack of room.
    (is_change && target.capabilities.takes_temporary_values && !failure.unplaced).then(|| Failure {
        instances: Vec::new(),
        revert: failure.revert && record.outcome.is_none(),
        way_out: Some(
            "this version only scales one that had failed; to try it again, use `sluicegate run --redeploy`"
                .into(),
        ),
        ..failure
    })
}

/// The version just before this one with its record, unless nothing is known of it.
fn known_predecessor<'a>(
    target: &'a TargetState,
    stored: &Record,
    version: &Version,
) -> Option<(&'a Version, Record)> {
    let earlier =
        target.before(version.number).next().filter(|earlier| earlier.number + 1 == version.number)?;
    let (record, origin) = recall(target, stored, earlier);
    (origin != Origin::New).then_some((earlier, record))
}

/// `record` is that of `earlier`.
fn from_earlier(
    target: &TargetState,
    earlier: &Version,
    record: &Record,
    version: &Version,
) -> Option<(Submission, Origin)> {
    if let Some(RolloutState { reverted_to: Some(to), phase: Phase::Failed(cause), .. }) = &earlier.rollout {
        let failure =
            record.failure.clone().unwrap_or_else(|| Failure { cause: cause.clone(), ..Failure::default() });
        let revert =
            Revert { from: earlier.number, failure, to: *to, digest: version.content.digest.clone() };
        return Some((for_revert(record, revert, target.own_values_of(version)), Origin::Announced));
    }
    if target.second_pass_of(earlier).is_some() {
        return Some((for_second_pass(record, earlier), Origin::Announced));
    }
    let is_same = |other: &Version| other.content.digest == version.content.digest;
    // It can only be a revert whose announcement was lost, or was never made because Consul was down.
    let goes_back =
        version.is_borrowed && record.outcome.is_none() && target.revert_target(earlier).is_ok_and(is_same);
    if !version.is_held || earlier.is_stable || !is_same(earlier) && !goes_back {
        return None;
    }
    let Record { settings, settings_unknown, borrowed, had_hook, rolls_back_to, memory, .. } = record.clone();
    let rolls_back_to = rolls_back_to.filter(|_| !goes_back);
    let borrowed = target.own_values_of(version).filter(|_| goes_back).or(borrowed);
    Some((
        Submission {
            settings,
            settings_unknown,
            borrowed,
            had_hook,
            rolls_back_to,
            baselines: memory.baselines,
            ..Submission::default()
        },
        Origin::Inherited,
    ))
}

/// A revert is gated as the version that failed was, and nobody is standing by to promote it.
pub fn for_revert(failed: &Record, revert: Revert, borrowed: Option<Borrowed>) -> Submission {
    Submission {
        version: revert.from + 1,
        settings: Settings::one("promote", "auto").over(failed.settings.clone()),
        borrowed,
        settings_unknown: failed.settings_unknown,
        had_hook: failed.had_hook,
        revert: Some(revert),
        ..Submission::default()
    }
}

pub fn for_second_pass(record: &Record, first: &Version) -> Submission {
    let Record { settings, settings_unknown, borrowed, had_hook, revert, rolls_back_to, .. } = record.clone();
    let (version, copy_of) = (first.number + 1, Some(first.content.digest.clone()));
    Submission {
        version,
        copy_of,
        settings,
        settings_unknown,
        borrowed,
        had_hook,
        revert,
        rolls_back_to,
        ..Submission::default()
    }
}

/// A version in our form was submitted by a `run`, which may have had flags and hooks.
fn unannounced(target: &TargetState, stored: &Record, version: &Version) -> Submission {
    // Scaling or reverting a borrowed job makes a later version, with the same values to hand back.
    let is_a_copy =
        target.before(version.number).any(|earlier| earlier.content.digest == version.content.digest);
    // A job's own values can happen to be the ones that we borrow.
    let only_looks_borrowed = stored.borrowed.is_none()
        && target.version(stored.version).is_some_and(|recorded| recorded.is_borrowed);
    let is_explained =
        *stored != Record::default() && !stored.settings_unknown && (is_a_copy || only_looks_borrowed);
    let settings_unknown = version.is_borrowed && target.capabilities.forgets_own_values && !is_explained;
    let borrowed = target.own_values_of(version).or_else(|| stored.borrowed.clone().filter(|_| is_a_copy));
    Submission { borrowed, settings_unknown, ..Submission::default() }
}
