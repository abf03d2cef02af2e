//! The rollback of a version that has gone bad. It is an ordinary one, except that it displaces nothing.

use crate::{
    lifecycle::case::Case,
    model::{Error, Outcome, Result, Summary},
};

/// `release` is the one that the rollback is to leave. The submission itself fails if the target changes after this.
pub fn refuse_if_replaced(case: &Case, release: &str) -> Result<()> {
    let (progress, is_current) =
        (&case.records.progress, case.target.current().is_some_and(|it| it.release_digest() == release));
    let is_bad = progress.watch.as_ref().is_some_and(|it| it.release == release && it.trouble().is_some());
    match is_current && is_bad && !progress.is_open() && !case.target.is_stopped {
        true => Ok(()),
        false => Err(Error::conflict(format!("someone else has changed {} since", case.name.target))),
    }
}

/// Why a rollback that was to be left to a supervisor was not submitted, unless someone else has been quicker.
pub fn obstacle_in(rollback: &Summary) -> Option<String> {
    let is_in_hand = matches!(rollback.outcome, Outcome::Detached | Outcome::Succeeded | Outcome::Superseded);
    (!is_in_hand).then(|| rollback.message.clone())
}

/// However the rollback went, the version that called for it has failed.
pub fn after_rollback(gone_bad: &Summary, rollback: Summary) -> Summary {
    let (outcome, end) = match rollback.outcome {
        Outcome::Succeeded => (Outcome::Reverted, "it was rolled back".into()),
        _ => (Outcome::Failed, format!("this command has not rolled it back: {}", rollback.message)),
    };
    Summary { outcome, message: format!("{}; {end}", gone_bad.message), sequel: None, ..rollback }
}
