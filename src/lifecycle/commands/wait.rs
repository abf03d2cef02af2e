//! `wait`: the gate without verdicts, and whether what is good is the version that was meant.

use crate::{
    lifecycle::{
        adopt::adopt,
        case::{Case, Flow, PATIENTLY},
        gating::{Gated, gate},
        request::Goal,
    },
    model::{
        Capabilities, Ending, Error, Event, Instances, Outcome, Phase, Policy, RolloutName, Summary, Version,
    },
};

/// With the version that the instances must run.
pub async fn wait(case: &mut Case, version: Option<u64>) -> Flow<Summary> {
    let (gated, _) = watch(case, version).await?;
    conclude(case, version, gated.ending).await
}

/// Watches the instances that run until all are good, or one has failed.
pub async fn watch(case: &mut Case, version: Option<u64>) -> Flow<(Gated, Policy)> {
    let target = case.target.clone();
    let refusal =
        target.not_running.clone().or(target.capabilities.no_versions.clone().filter(|_| version.is_some()));
    refusal.map_or(Ok(()), Err)?;
    (case.request.goal, case.instances) = (Goal::Wait { version }, Instances::Running);
    case.prove_readable(target.queries.clone()).await??;
    // The records only explain a revert, so it does without them if it must.
    case.peek(PATIENTLY).await?.ok();
    refuse_other_version(case, version)?;
    let current = target.current().cloned().unwrap_or_default();
    let chosen = case.settings_over(&current.settings);
    let policy = Policy { watch_only: true, ..chosen.resolve()?.policy };
    chosen.refuse_unfit(&policy, &Capabilities::default(), &current.groups)?;
    case.tell(Event::Started { title: case.name.clone(), is_revert: false });
    loop {
        if let Some(gated) = gate(case, policy.clone()).await? {
            return Ok((gated, policy));
        }
    }
}

pub async fn conclude(case: &mut Case, version: Option<u64>, ending: Ending) -> Flow<Summary> {
    let target = case.name.target.clone();
    match ending {
        Ending::Failed(failure) => {
            let cause = match failure.instances.is_empty() {
                true => recorded_cause(case).await?.unwrap_or_else(|| failure.cause.clone()),
                false => failure.cause.clone(),
            };
            let message = format!("{target} is not healthy: {cause}");
            return Ok(Summary { hint: failure.way_out.clone(), ..Summary::new(failure.outcome(), message) });
        }
        Ending::Superseded(why) => {
            return Ok(Summary::new(Outcome::Superseded, format!("stopped watching {target}: {why}")));
        }
        Ending::Blind(why) => return Ok(Summary::new(Outcome::Unavailable, why)),
        Ending::Succeeded | Ending::AwaitingPromotion => {}
    }
    // The instances that are good may be those of a revert that came meanwhile.
    case.peek(PATIENTLY).await?.ok();
    case.look_again().await??;
    refuse_other_version(case, version)?;
    Ok(match undone_version(case).filter(|_| version.is_none()) {
        Some(failed) => was_reverted(case, failed),
        None => Summary::new(Outcome::Succeeded, format!("every instance of {target} is good")),
    })
}

/// Why a gatekeeper has failed the current version. The platform only knows that it did.
async fn recorded_cause(case: &mut Case) -> Flow<Option<String>> {
    case.peek(PATIENTLY).await?.ok();
    let change = &case.records.record.change;
    let is_current = case.target.current().is_some_and(|current| current.number == change.version);
    Ok(change.failure.as_ref().filter(|_| is_current).map(|failure| failure.cause.clone()))
}

/// The version that failed, if its revert is the last thing that happened. A rollback, a scaling or a new run
/// since then is what a pipeline waits for.
fn undone_version(case: &Case) -> Option<u64> {
    let (target, record, progress) = (&case.target, &case.records.record, &case.records.progress);
    let latest = target.latest(record)?;
    if target.capabilities.no_versions.is_some() {
        return record
            .change
            .revert
            .as_ref()
            .filter(|it| it.digest == latest.content.digest)
            .map(|it| it.from);
    }
    let of_latest = adopt(target, record, latest).0.change;
    let is_asked_for = of_latest.rolls_back_to.is_some()
        || progress.version == latest.number && progress.occasion.is_known();
    let first_pass = latest.number - u64::from(target.is_second_pass(latest));
    // The platform can forget how a rollout ended, but not that its version never became stable.
    let is_undone = |failed: &&Version| {
        let is_way_back = |stable: &Version| stable.content.digest == latest.content.digest;
        let is_other = failed.content.digest != latest.content.digest && !failed.is_empty;
        is_other && !failed.is_stable && target.revert_target(failed).is_ok_and(is_way_back)
    };
    let before = target.before(first_pass).next().filter(|_| !target.capabilities.forgets_outcomes);
    let failed = target.reverted_failure(record).or(before.filter(is_undone));
    let unrecorded = failed.filter(|failed| !is_asked_for && failed.number + 1 == first_pass);
    of_latest.reverts().or(unrecorded.map(|failed| failed.number))
}

fn was_reverted(case: &Case, version: u64) -> Summary {
    let (target, name) = (&case.target, RolloutName { version, purpose: None, ..case.name.clone() });
    let revert = case.change().revert.as_ref().filter(|revert| revert.from == version);
    let cause = revert.map(|revert| format!(": {}", revert.failure.cause)).unwrap_or_default();
    let current = target.current().filter(|_| target.capabilities.no_versions.is_none());
    let ask = current.map(|it| {
        format!("; to wait for that version, run: {} --version {}", name.command("wait"), it.number)
    });
    Summary::new(Outcome::Reverted, format!("{} failed and was reverted{cause}", name.name())).hint(format!(
        "the instances that run are good, but are those of an earlier version{}",
        ask.unwrap_or_default()
    ))
}

/// Ends the command if `--version` names a job other than the current one. Its hand-back or scaling is no other.
fn refuse_other_version(case: &Case, version: Option<u64>) -> Flow<()> {
    let Some(number) = version else { return Ok(()) };
    let (target, name) = (&case.target, RolloutName { version: number, ..case.name.clone() });
    let history = format!("see `{} --history`", name.command("status"));
    let (Some(wanted), Some(current)) = (target.version(number), target.current()) else {
        return Err(Error::usage(format!(
            "{} has no version {number} among those that are kept",
            name.target
        ))
        .hint(history)
        .into());
    };
    let has_failed =
        matches!(wanted.phase(), Some(Phase::Failed(_))) || case.change().reverts() == Some(number);
    let (outcome, fate) =
        if has_failed { (Outcome::Failed, "failed") } else { (Outcome::Superseded, "was replaced") };
    let message = format!("{} {fate}, and the current version is {}", name.name(), current.number);
    // A scaling or a restart that was reverted has the content of the job that runs.

    match wanted.content.digest != current.content.digest || undone_version(case) == Some(number) {
        true => Err(Summary::new(outcome, message).hint(history).into()),
        false => Ok(()),
    }
}
