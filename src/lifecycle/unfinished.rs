//! Whether a gatekeeper has anything left to do for a target.

use super::{
    adopt::{Origin, adopt},
    case::Case,
    maintenance::without_version,
    request::Goal,
};
use crate::model::{Change, Error, RolloutName, Submission, Version};

/// The latest version, with the change that it belongs to.
pub fn latest_change(case: &Case) -> Option<(&Version, Change)> {
    let latest = case.target.latest(&case.records.record)?;
    Some((latest, adopt(&case.target, &case.records.record, latest).0.change))
}

/// Whoever takes on a revert answers for the failure that it undoes.
pub fn subject_of(case: &Case, version: &Version) -> RolloutName {
    match adopt(&case.target, &case.records.record, version).0.change.reverts() {
        Some(failed) => RolloutName { id: String::new(), version: failed, ..case.name.clone() },
        None => case.target.name_of(version),
    }
}

/// Whether a gatekeeper has anything left to do for the latest version.
pub fn is_unfinished(case: &Case, version: &Version) -> bool {
    let (target, stored, progress) = (&case.target, &case.records.record, &case.records.progress);
    let (record, origin) = adopt(target, stored, version);
    // A hand-back that is held would wait for good.
    let is_awaited =
        target.hand_back_of(version, stored).is_some_and(|own| own.is_held && own.is_rolling_out());
    if is_awaited || progress.is_open_for(version) {
        return true;
    }
    let may_have_made_it = |next: &Submission| {
        let lacks_proof = next.copy_of.is_none() && version.fingerprint.is_none();
        next.version == Some(version.number) && version.is_held && lacks_proof
    };
    match origin {
        Origin::Recorded if record.change.outcome.is_some() => {
            case.is_revert_asked(&record.change) && target.revert_target(version).is_ok()
        }
        Origin::Recorded | Origin::Announced | Origin::Scaled => true,
        // The record was read after the target, so it may have been announced without our asking for proof.
        _ if stored.announced().is_some_and(may_have_made_it) => true,
        _ if version.is_delay_step || version.is_stable && !version.temporary.is_empty() => {
            target.hand_back_of(version, stored).is_none()
        }
        _ => version.is_rolling_out() || case.request.reverts(version.rollout_id()),
    }
}

/// The refusal while something else is being done to the job.
pub fn under_way(case: &Case) -> Option<Error> {
    let (latest, change) = latest_change(case)?;
    if !is_unfinished(case, latest) && !case.target.current()?.is_rolling_out() {
        return None;
    }
    let what = change.maintenance.map_or_else(|| "rollout".into(), |other| other.purpose.to_string());
    let (status, gate) = (case.name.command("status"), case.name.command("gate"));
    let error = Error::conflict(format!("{} has a {what} under way", case.name.target));
    Some(error.hint(format!("see `{status}`; if nobody is gating it, `{gate}` finishes it")))
}

/// From here on, a restart or drain that is open and made no version is the target's rollout. `gate` also says how the
/// last one ended.
pub fn take_up_maintenance(case: &mut Case) {
    let (nested, progress) = (case.records.record.without_version.as_ref(), &case.records.progress);
    let is_half_closed = progress.is_open() && nested.is_some_and(|it| it.rollout == progress.rollout);
    let or_ended = is_half_closed || matches!(case.request.goal, Goal::Gate) && !progress.is_open();
    if let Some((target, change)) = without_version(&case.target, &case.records.record, or_ended) {
        case.records.nest(change);
        case.target = target.into();
    }
}
