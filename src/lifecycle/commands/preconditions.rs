//! What must hold before a command starts anything.

use std::time::Duration;

use crate::{
    lifecycle::{
        case::{Case, Claim, Flow, PATIENTLY},
        freeze,
        request::{HookChoice, Submit},
        unfinished::latest_change,
    },
    model::{Error, Policy, Query, Result, StoreError},
};

/// A forced command waits no longer for Consul.
const GLANCE: Duration = Duration::from_secs(1);

/// The first batch starts on submission, so the catalog must be known to be readable before that. Then it reads the
/// records, and obeys a freeze.
pub async fn may_start(case: &mut Case, queries: Vec<Query>) -> Flow<()> {
    case.prove_readable(queries).await??;
    match case.peek(PATIENTLY).await? {
        Err(error) if error.is_lasting() && case.request.is_dry_run() => warn_of_denial(case, error),
        result => result.map_err(|error| case.without_store(error))?,
    }
    freeze::obey(case)
}

/// The same for a submission that needs no records, since it is forced or cannot be gated.
pub async fn obey_freezes(case: &mut Case) -> Flow<()> {
    let is_forced = case.request.is_forced();
    let stored = *case.recall(if is_forced { GLANCE } else { PATIENTLY }).await?;
    // Its record is all that a dry run can know of a batch job that the platform has forgotten.
    if let (Ok(Some(record)), true) = (stored.record, case.request.is_dry_run() && !is_forced) {
        case.records.record = record;
    }
    match stored.freezes {
        Ok(freezes) => case.records.freezes = freezes,
        Err(error) if is_forced => case.warn(format!("cannot tell whether a freeze applies: {error}")),
        Err(error) if case.request.is_dry_run() => warn_of_denial(case, error),
        Err(error) => return Err(case.without_store(error).into()),
    }
    freeze::obey(case)
}

/// A dry run changes nothing, so it goes on with a token that a real one would not.
fn warn_of_denial(case: &Case, error: StoreError) {
    case.warn(format!("without --dry-run this would be refused: {}", Error::from(error).with_hint()));
}

/// A command that is run again leaves its change to a supervisor that has taken it on, and stays to see the end. One
/// that has new flags or a new hook cannot, since the supervisor would go on without them.
pub fn claim_to_resume(case: &Case) -> Claim {
    let change = latest_change(case).map(|(_, change)| change).unwrap_or_default();
    // A revert is promoted whatever was asked for.
    let is_on_record = |(name, text): (&String, &String)| {
        change.settings.0.get(name) == Some(text) || name == "promote" && change.revert.is_some()
    };
    let has_new_hook = case.request.before_release != HookChoice::None && !change.had_hook;
    let is_same = case.request.flags.0.iter().all(is_on_record) && !has_new_hook;
    if is_same { Claim::FollowSupervisor } else { Claim::OutwaitDead }
}

pub fn policy_of(case: &Case, Submit { proposal, force, .. }: &Submit) -> Result<Policy> {
    let chosen = case.settings_over(&proposal.settings);
    let policy = Policy { ungated: *force, ..chosen.resolve()?.policy };
    chosen.refuse_unfit(&policy, &case.target.capabilities, &proposal.groups).map(|()| policy)
}
