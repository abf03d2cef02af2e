//! `--allow-ungated`: a job that has no rollout to hold is submitted as it is. Only a batch job gets a lock and a record.

use super::{
    batch_job::run_batch_job,
    dry_run,
    submit_as_it_is::{begin_to_follow, said, same_version, send},
    wait::wait,
};
use crate::{
    lifecycle::{
        case::{Case, Flow},
        request::Submit,
    },
    model::{Afterwards, Capabilities, Summary, Ungated},
};

pub async fn submit_ungated(case: &mut Case, submit: &Submit, ungated: &Ungated) -> Flow<Summary> {
    let (proposal, chosen) = (&submit.proposal, case.settings_over(&submit.proposal.settings));
    // `--force` does without the catalog.
    let waits = ungated.afterwards == Afterwards::Serves && !submit.detach && !submit.force;
    let groups = if waits { &proposal.groups[..] } else { &[] };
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
    if ungated.afterwards == Afterwards::Finishes {
        return run_batch_job(case, submit, &resolved).await;
    }
    if waits {
        case.prove_readable(proposal.queries.clone()).await??;
    }
    let same = same_version(case, proposal).map(|current| current.number);
    if submit.dry_run {
        return Ok(dry_run::of_ungated(case, submit, same.is_some()));
    }
    if same.is_none() {
        send(case, proposal).await?.map_err(|not_sent| not_sent.error)?;
    }
    let said = said(case, submit, same.is_none());
    if !waits {
        return Ok(said);
    }
    begin_to_follow(case, said);
    wait(case, Some(same.unwrap_or(proposal.version))).await
}

fn unprotected(afterwards: Afterwards) -> &'static str {
    match afterwards {
        Afterwards::Serves => {
            "its instances are replaced without checking the catalog, a failure is not reverted by sluicegate, and \
             --min-available, --before-release, --analysis and --zero-downtime do not apply"
        }
        Afterwards::Finishes => "nothing holds it, and nothing undoes a failure",
        Afterwards::Nothing => "nothing that it starts or stops is held or watched",
    }
}
