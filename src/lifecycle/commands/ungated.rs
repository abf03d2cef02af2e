//! `--allow-ungated`: a job that has no rollout to hold is submitted as it is. It takes no lock and keeps no record.

use super::{batch_job::await_batch_job, dry_run, wait::wait};
use crate::{
    lifecycle::{
        case::{Case, Flow, reply_of},
        messages::{Call, Command},
        request::Submit,
    },
    model::{Afterwards, Capabilities, Error, ErrorKind, Outcome, Proposal, Summary, Temporary, Ungated},
};

const HOW_TO_FOLLOW: &str = "to see how it ends, run the same command again";

pub async fn submit_ungated(case: &mut Case, submit: &Submit, ungated: &Ungated) -> Flow<Summary> {
    let (proposal, chosen) = (&submit.proposal, case.settings_over(&submit.proposal.settings));
    // `--force` does without the catalog.
    let awaited = match ungated.afterwards {
        _ if submit.detach => Afterwards::Nothing,
        Afterwards::Serves if submit.force => Afterwards::Nothing,
        kind => kind,
    };
    let groups = if awaited == Afterwards::Serves { &proposal.groups[..] } else { &[] };
    let resolved = chosen.resolve()?;
    chosen.refuse_unfit(&resolved.policy, &Capabilities::default(), groups)?;
    if !ungated.is_expected {
        case.warn(format!(
            "{}, so it is submitted as it is: {}",
            ungated.refusal,
            unprotected(ungated.afterwards)
        ));
    }
    proposal.warnings.iter().for_each(|warning| case.warn(warning));
    if awaited == Afterwards::Serves {
        case.prove_readable(proposal.queries.clone()).await??;
    }

    let runs_again = submit.redeploy && ungated.afterwards == Afterwards::Finishes;
    let same = case
        .target
        .current()
        .filter(|current| Some(&current.content) == proposal.same_as.as_ref() && !runs_again);
    let (version, said) = match same.map(|current| current.number) {
        Some(_) if submit.dry_run => {
            return Ok(dry_run::of_job(case, submit, Outcome::Unchanged, "no change"));
        }
        None if submit.dry_run => {
            return Ok(dry_run::of_job(case, submit, Outcome::Planned, "nothing was submitted"));
        }
        Some(version) => {
            (version, Summary::new(Outcome::Unchanged, format!("no change to {}", case.name.target)))
        }
        None => {
            send(case, proposal).await?;
            let outcome = if submit.detach { Outcome::Detached } else { Outcome::Succeeded };
            let message =
                format!("submitted {} version {}, without the gate", case.name.target, proposal.version);
            (proposal.version, Summary::new(outcome, message))
        }
    };
    if awaited == Afterwards::Nothing {
        return Ok(said);
    }
    case.note(said.message);
    case.leave_behind("it is submitted, and goes on by itself", HOW_TO_FOLLOW);
    match awaited {
        Afterwards::Finishes => await_batch_job(case, &resolved, version).await,
        _ => wait(case, Some(version)).await,
    }
}

/// Returns once the job is known to have arrived, with the target as it is then.
async fn send(case: &mut Case, proposal: &Proposal) -> Flow<()> {
    case.leave_behind("it may have been submitted", HOW_TO_FOLLOW);
    let call = Call::Submit { temporary: Temporary::default(), follows_delay_step: false };
    let error = match case.ask(call, reply_of!(Submitted)).await? {
        Err(error) if error.kind == ErrorKind::Usage => return Err(error.into()),
        // If it is an error, only the reply may have been lost.
        result => result.err(),
    };
    let target = case.look_for(error.is_some().then_some(proposal.version), false).await?;
    let has_arrived = target.as_ref().is_ok_and(|target| {
        let stored = target.version(proposal.version).and_then(|version| version.fingerprint.as_ref());
        stored.is_some() && stored == proposal.fingerprint.as_ref()
    });

    error.filter(|_| !has_arrived).map_or(Ok(()), Err)?;
    let target = target.map_err(|error| {
        let message = format!("{} is submitted, and cannot be followed: {error}", case.name.target);
        Error { message, kind: ErrorKind::Unavailable, ..error }
    })?;
    (case.name, case.target) = (target.name.clone(), target);
    case.port.send(Command::UseKey(case.name.key.clone()));
    Ok(())
}

fn unprotected(afterwards: Afterwards) -> &'static str {
    match afterwards {
        Afterwards::Serves => {
            "its instances are replaced without a look at the catalog, a failure is not reverted by sluicegate, and \
             --min-available, --before-release, --analysis and --zero-downtime do not apply"
        }
        Afterwards::Finishes => "nothing holds it, and nothing undoes a failure",
        Afterwards::Nothing => "nothing that it starts or stops is held or watched",
    }
}
