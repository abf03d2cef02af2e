//! The words for how a change has ended.

use super::{case::Case, reconcile::NoRevert, request::Goal};
use crate::model::{Failure, Outcome, Phase, RolloutName, Summary, Version, prose, shorten};

const LONGEST_CAUSE: usize = 800;
const OLD_VALUE_STAYS: &str = "; the instances that were not restarted still run the old value, and any of them would get the new one if it restarted";

/// How the rollout of a version that has had its gate ended, since its hand-back can still fail.
pub fn succeeded(case: &Case, name: &RolloutName) -> Summary {
    let (target, record) = (&case.target, &case.records.record);
    let held = target.version(name.version);
    let own = held.and_then(|held| target.hand_back_of(held, record));
    if let Some(step) = held.filter(|held| held.is_delay_step) {
        let (given, end) =
            (step.temporary.in_words(), if own.is_some() { "; that has been removed again" } else { "" });
        let message = format!("{} only added {given} for a job that was never submitted{end}", name.name());
        return Summary::new(Outcome::Unchanged, message);
    }
    // Only a drain sees to it that the node stays ineligible, and waits until the old instances have ended.
    let is_mere_move = name.purpose.as_ref().is_some_and(|purpose| purpose.is_drain())
        && !matches!(case.request.goal, Goal::Maintain(_));
    let done = if is_mere_move { format!("{} has passed the gate", name.name()) } else { name.done() };
    let how = if case.request.is_forced() { ", without the gate" } else { "" };
    let mut summary = match (own, own.and_then(Version::phase)) {
        (Some(own), Some(Phase::Failed(cause))) if record.change.outcome != Some(Outcome::Succeeded) => {
            let message =
                format!("{}, but version {}, which hands it back, failed: {cause}", done, own.number);
            return Summary::new(Outcome::Failed, message).hint(format!("see: {}", name.command("status")));
        }
        _ if name.id.is_empty() => nothing_to_roll_out(case),
        (Some(own), _) if own.is_borrowed => {
            let given = held.map(|held| held.temporary.in_words()).unwrap_or_default();
            let message = format!("{}, and version {} removes {given}", done, own.number);
            Summary::new(Outcome::Succeeded, message)
        }
        (Some(own), _) => Summary::new(
            Outcome::Succeeded,
            format!(
                "{}, and {}handed back as version {}",
                done,
                if is_mere_move {
                    "the job is "
                } else if name.purpose.is_some() {
                    "is "
                } else {
                    ""
                },
                own.number
            ),
        ),
        (None, _) => Summary::new(Outcome::Succeeded, format!("{}{how}", done)),
    };
    summary.released_version = Some(own.map_or(name.version, |own| own.number));
    summary
}

pub fn nothing_to_roll_out(case: &Case) -> Summary {
    let target = &case.name.target;
    match case.request.is_forced() {
        true => Summary::new(
            Outcome::Detached,
            format!("submitted {target}, for the platform to roll out by itself"),
        ),
        false => {
            Summary::new(Outcome::Succeeded, format!("submitted {target}, which has nothing to roll out"))
        }
    }
}

pub fn nothing_to_gate(case: &Case) -> Summary {
    Summary::new(Outcome::Unchanged, format!("{} has no rollout to gate", case.name.target))
}

/// How a rollout ended that the platform has moved on from.
pub fn past_end(case: &Case, name: &RolloutName) -> Option<Summary> {
    let change = case.change();
    if let Some(revert) = change.revert.as_ref().filter(|revert| revert.from == name.version) {
        return Some(failure_of(name, &revert.failure));
    }
    let is_named = |id: &str| name.id.is_empty() || id == name.id;
    let change = Some(change).filter(|change| change.version == name.version && is_named(&change.rollout));
    if let Some(failure) = change.and_then(|change| change.failure.as_ref()) {
        return Some(failure_of(name, failure));
    }
    let version = case.target.version(name.version).filter(|version| is_named(version.rollout_id()));
    let id =
        version.map(Version::rollout_id).or(change.map(|change| change.rollout.as_str())).unwrap_or(&name.id);
    let name = RolloutName { id: id.into(), ..name.clone() };
    match version.and_then(Version::phase) {
        _ if change.is_some_and(|change| change.hands_back()) => Some(succeeded(case, &name)),
        Some(Phase::Succeeded) => Some(succeeded(case, &name)),
        Some(Phase::Failed(cause)) => {
            Some(failure_of(&name, &Failure { cause: cause.clone(), ..Failure::default() }))
        }
        Some(Phase::Superseded(why)) => {
            Some(Summary::new(Outcome::Superseded, format!("{} ended: {why}", name.name())))
        }
        _ => None,
    }
}

/// For the rollout in hand, with what it leaves behind and the ways on.
pub fn failed(case: &Case, failure: &Failure) -> Summary {
    let is_borrowed = case.change().borrowed.is_some() && !case.lacks_version();
    let borrowed = is_borrowed.then(|| still_borrowed(&case.name));
    let left = case.target.left_over().or(borrowed).or(case.target.capabilities.left_by_failure.clone());
    let hints = failure.way_out.iter().cloned().chain(left).chain(way_to_retry(case)).chain(way_back(case));
    Summary {
        hint: hints.reduce(|first, second| format!("{first}; {second}")),
        ..failure_of(&case.name, failure)
    }
}

pub fn not_reverted(case: &Case, failure: &Failure, why: NoRevert) -> Summary {
    let summary = failed(case, failure);
    match why {
        NoRevert::NotWanted => summary,
        NoRevert::Impossible(why) => {
            Summary { message: format!("{}; it cannot be reverted: {why}", summary.message), ..summary }
        }
        NoRevert::Refused(error) => {
            let why = error.map_or_else(|| "the attempt had no effect".into(), |error| error.message);
            let again = format!("to try the revert again, run: {} --revert", case.name.command("abort"));
            Summary { message: format!("{}; it could not be reverted: {why}", summary.message), ..summary }
                .hint(case.target.left_over().unwrap_or(again))
        }
    }
}

pub fn way_to_retry(case: &Case) -> Option<String> {
    let hint = || format!("to try again once the cause is fixed, run: {}", case.name.command("restart"));
    case.target.capabilities.retries_by_restart.then(hint)
}

/// For a change that has failed, and is still the current version.
pub fn way_back(case: &Case) -> Option<String> {
    let (target, record) = (&case.target, &case.records.record);
    let (failed, releases) = (target.latest(record)?, target.releases(&[]));
    // A rollback passes over a release that went bad.
    let known = std::slice::from_ref(&case.records.progress);
    let last =
        releases.iter().find(|it| !std::ptr::eq(it.version, failed) && it.gone_bad(known).is_none())?;
    // Without the history, such a platform cannot say which version that is.
    let to = match target.capabilities.forgets_outcomes {
        true => "the last good version".into(),
        false => format!("version {}", last.number),
    };
    let is_change =
        last.version.release_digest() != failed.release_digest() && target.capabilities.no_revert.is_none();
    let rollback = case.name.command("rollback");
    let goes_back = record.change.is_about(failed) && record.change.goes_back();
    match goes_back {
        true => Some(format!(
            "`{} --history` has the versions for `{rollback} --to`",
            case.name.command("status")
        )),
        false => is_change.then(|| format!("to go back to {to}, run: {rollback}")),
    }
}

/// What is said as the revert in hand begins.
pub fn reverting(case: &Case) -> Option<String> {
    let revert = case.change().revert.as_ref()?;
    let failed = RolloutName { version: revert.from, ..case.name.clone() };
    Some(format!("{}; reverting to version {}", failure_of(&failed, &revert.failure).message, revert.to?))
}

/// However a revert went, the rollout that called for it has failed. `subject` is what the command answers for.
pub fn conclude(case: &Case, subject: Option<&RolloutName>, summary: Summary) -> Summary {
    let change = case.change();
    // To a run of the job that was gone back to, a revert is its own rollout.
    let is_own =
        case.request.submit().is_some() && subject.is_some_and(|ours| ours.version == change.version);
    let Some(revert) = change.revert.as_ref().filter(|_| change.version == case.name.version && !is_own)
    else {
        return summary;
    };
    let name = RolloutName { version: revert.from, ..case.name.clone() };
    let (failed, to) = match revert.to {
        Some(to) => (failure_of(&name, &revert.failure), format!(" to version {to}")),
        None => (Summary::new(Outcome::Failed, format!("{} failed", name.name())), String::new()),
    };
    if summary.outcome != Outcome::Succeeded {
        let message =
            format!("{}; the revert{to} did not finish either: {}", failed.message, summary.message);
        return Summary { message, hint: summary.hint, ..failed };
    }
    let outcome = match (&case.request.goal, failed.outcome) {
        // A revert is what was asked for.
        (Goal::Override(asked, _), _) if asked.revert => Outcome::Succeeded,
        (_, Outcome::Unplaced) => Outcome::Unplaced,
        _ => Outcome::Reverted,
    };
    let hint = summary.hint.or(failed.hint);
    Summary { outcome, message: format!("{}; it was reverted{to}", failed.message), hint, ..summary }
}

pub fn failure_of(name: &RolloutName, failure: &Failure) -> Summary {
    let summary = Summary::new(failure.outcome(), format!("{} failed: {}", name.name(), failure.cause));
    Summary { hint: failure.way_out.clone(), ..summary }
}

pub fn still_borrowed(name: &RolloutName) -> String {
    format!(
        "the job was not handed back: until a new version is submitted, a `nomad job revert` or `nomad job scale` of it waits for `{}`",
        name.command("gate")
    )
}

/// A cause is stored where many can read it, and can quote a hook or a check.
pub fn fit_to_store(case: &Case, failure: &Failure) -> Failure {
    let failure = Failure { cause: fit_cause(case, &failure.cause), ..failure.clone() };
    if !case.name.purpose.as_ref().is_some_and(|purpose| purpose.is_wanted()) {
        return failure;
    }
    let cause = failure.cause.strip_suffix(OLD_VALUE_STAYS).unwrap_or(&failure.cause);
    Failure {
        cause: format!("{cause}{OLD_VALUE_STAYS}"),
        // Nobody stands by to give back the extra instances.
        revert: !case.lacks_version(),
        way_out: if failure.unplaced { failure.way_out } else { Some(after_bad_value(&case.name)) },
        ..failure
    }
}

pub fn after_bad_value(name: &RolloutName) -> String {
    format!(
        "correct the value; a supervisor then goes on by itself, or run: {} --wanted",
        name.command("restart")
    )
}

pub fn fit_cause(case: &Case, cause: &str) -> String {
    shorten(&prose(cause, &case.request.secrets), LONGEST_CAUSE)
}
