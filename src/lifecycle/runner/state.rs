//! What the runner keeps while it carries a change out.

use crate::{
    lifecycle::{
        adopt::{Origin, adopt},
        case::Case,
        endings,
        reconcile::Attempt,
    },
    model::{Change, Error, RolloutName, Summary, TargetState},
};

/// What a command hands to the runner.
#[derive(Default)]
pub struct Task {
    /// The version that the command answers for, with its revert if it has one.
    pub subject: Option<RolloutName>,
    /// Until there is one: the change that is to make it.
    pub planned: Option<Box<Change>>,
    /// An override that has taken effect, and is why the command gates.
    pub steered: Option<Box<Summary>>,
    /// It only closes the rollout that it has aborted.
    pub only_closes: bool,
    /// Consul is known to be out of reach, so nothing is read from it and nothing is gated.
    pub lacks_consul: bool,
    /// Its right to read the catalog has yet to be proven.
    pub is_unproven: bool,
}

pub struct Runner<'a> {
    pub case: &'a mut Case,
    pub task: Task,
    /// These two are of the version in hand.
    pub origin: Origin,
    pub attempt: Attempt,
    /// The ID of the rollout whose start was last told.
    pub started: Option<String>,
    /// The error of a submission that may have arrived all the same.
    pub submit_error: Option<Error>,
}

/// What must be read again before the next decision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reread {
    Nothing,
    Target,
    RecordsAndTarget,
}

impl Task {
    pub fn resume(subject: RolloutName) -> Self {
        Self { subject: Some(subject), ..Self::default() }
    }

    pub fn begin(planned: Change) -> Self {
        Self { planned: Some(planned.into()), ..Self::default() }
    }
}

impl<'a> Runner<'a> {
    pub fn new(case: &'a mut Case, task: Task) -> Self {
        // Without Consul, all that can follow an override is the revert of what it has failed.
        let attempt = Attempt { has_gated: task.lacks_consul, ..Attempt::default() };
        Self { case, task, origin: Origin::New, attempt, started: None, submit_error: None }
    }

    pub fn has_started(&self, rollout: &str) -> bool {
        self.started.as_deref() == Some(rollout)
    }

    pub fn conclude(&self, summary: Summary) -> Summary {
        endings::conclude(self.case, self.task.subject.as_ref(), summary)
    }
}

/// Whoever answers for a version answers for its second pass, and for a scaling in the middle of its change.
pub fn moved_on(case: &Case, target: &TargetState, subject: &RolloutName) -> RolloutName {
    let (record, is_supervisor) = (&case.records.record, case.request.conduct.stays);
    let scaled = target.latest(record).filter(|latest| {
        latest.number > subject.version
            && !(is_supervisor && latest.settings.opts_out())
            && adopt(target, record, latest).0.change.was_scaled_since(subject.version)
    });
    let second_pass = || target.second_pass_of(target.version(subject.version)?);
    scaled.or_else(second_pass).map_or_else(|| subject.clone(), |version| target.name_of(version))
}
