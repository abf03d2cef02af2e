//! Submits a job that has no rollout to hold.

use crate::{
    lifecycle::{
        case::{Case, Flow},
        messages::{Call, Command, Reply},
        request::Submit,
        routine::reply_of,
    },
    model::{Error, ErrorKind, Outcome, Proposal, Summary, Temporary, Version},
};

const HOW_TO_FOLLOW: &str = "to see how it ends, run the same command again";

/// Why a job is not known to have been submitted.
pub struct NotSent {
    pub error: Error,
    /// The platform has refused it, or has been seen without it.
    pub is_certain: bool,
}

/// The current version, if it is this same job.
pub fn same_version<'a>(case: &'a Case, proposal: &Proposal) -> Option<&'a Version> {
    case.target.current().filter(|current| Some(&current.content) == proposal.same_as.as_ref())
}

/// Once the job has arrived, the target is as it is then.
pub async fn send(case: &mut Case, proposal: &Proposal) -> Flow<Result<(), NotSent>> {
    case.leave_behind("it may have been submitted", HOW_TO_FOLLOW);
    let call = Call::Submit { temporary: Temporary::default(), follows_delay_step: false };
    let error = match case.ask(call, reply_of!(Reply::Submitted)).await? {
        Err(error) if error.kind == ErrorKind::Usage => return Ok(Err(NotSent { error, is_certain: true })),
        // If it is an error, only the reply may have been lost.
        result => result.err(),
    };
    let target = case.look_for(error.is_some().then_some(proposal.version), false).await?;
    let has_arrived = target.as_ref().is_ok_and(|target| {
        let stored = target.version(proposal.version).and_then(|version| version.fingerprint.as_ref());
        stored.is_some() && stored == proposal.fingerprint.as_ref()
    });

    if let Some(error) = error.filter(|_| !has_arrived) {
        let is_certain = !target.is_err_and(|error| error.kind != ErrorKind::Usage);
        return Ok(Err(NotSent { error, is_certain }));
    }
    let target = target.map_err(|error| {
        let message = format!("{} is submitted, and cannot be followed: {error}", case.name.target);
        Error { message, kind: ErrorKind::Unavailable, ..error }
    })?;
    (case.name, case.target) = (target.name.clone(), target);
    case.port.send(Command::UseKey(case.name.key.clone()));
    Ok(Ok(()))
}

/// How the command ends if it does not wait. `was_sent` is false for a job that was there already.
pub fn said(case: &Case, submit: &Submit, was_sent: bool) -> Summary {
    let (target, version) = (&case.name.target, submit.proposal.version);
    let outcome = if submit.detach { Outcome::Detached } else { Outcome::Succeeded };
    match was_sent {
        true => Summary::new(outcome, format!("submitted {target} version {version}, without the gate")),
        false => Summary::new(Outcome::Unchanged, format!("no change to {target}")),
    }
}

pub fn begin_to_follow(case: &mut Case, said: Summary) {
    case.note(said.message);
    case.leave_behind("it is submitted, and goes on by itself", HOW_TO_FOLLOW);
}
