//! What an override tells the platform, or why it makes no sense now.

use crate::{
    lifecycle::{case::Case, endings, gating::command_to_fail, request::OverrideRequest},
    model::{
        Error, Failure, Instance, InstanceId, Instances, Phase, PlatformCommand, Result, RolloutName,
        Snapshot, Verb, Verdict,
    },
};

/// What to tell the platform, and the instances concerned.
type Plan = (Option<PlatformCommand>, Vec<InstanceId>);

pub fn plan(case: &Case, asked: &OverrideRequest, snapshot: &Snapshot) -> Result<Plan> {
    let name = &case.name;
    let fail = |instances| {
        command_to_fail(
            &case.target.capabilities,
            Failure { instances, ..Failure::default() },
            Some(snapshot),
        )
    };
    let refuse = |why: &str| {
        Error::usage(format!("{} {why}", name.name())).hint(format!("see `{}`", name.command("status")))
    };
    let is_open = case.target.capabilities.withholds_requests && case.instances == Instances::OfRollout;
    let command = match (asked.verb, &snapshot.phase) {
        (verb, _) if verb != Verb::Approve && case.instances != Instances::OfRollout => {
            let idle =
                format!("{} has no rollout under way, only pods that are judged on their own", name.target);
            return Err(Error::usage(idle).hint("approve such a pod, or delete it"));
        }
        (Verb::Abort, Phase::Failed(_)) if asked.revert => None,
        (_, Phase::Failed(_)) => {
            let refusal = refuse("has failed already");
            return Err(Error { hint: endings::way_to_retry(case).or(refusal.hint), ..refusal });
        }
        // Its last instances have only just got requests, so their analysis may still hold it.
        (Verb::Approve, Phase::Succeeded) if is_open => {
            let named = choose(asked, name, snapshot)?;
            let chosen = if named.is_empty() { snapshot.instances.iter().collect() } else { named };
            return Ok((None, chosen.iter().map(|instance| instance.id.clone()).collect()));
        }
        (Verb::Abort, Phase::Succeeded) if is_open => Some(fail(Vec::new())),
        (_, Phase::Succeeded) if name.purpose.is_some() => return Err(refuse("has ended already")),
        (_, Phase::Succeeded) => return Err(refuse("is rolled out already")),
        (_, Phase::Superseded(_)) => return Err(refuse("was cancelled")),
        (Verb::Approve | Verb::Reject, _) => {
            let chosen = choose(asked, name, snapshot)?;
            let ids: Vec<InstanceId> = chosen.iter().map(|instance| instance.id.clone()).collect();
            let command = match asked.verb {
                _ if ids.is_empty() => return Err(refuse("has no instance that awaits a verdict")),
                Verb::Approve => approve(&chosen)?,
                _ => Some(fail(ids.clone())),
            };
            return Ok((command, ids));
        }
        (Verb::Pause, _) => {
            Some(case.target.capabilities.no_pause.clone().map_or(Ok(PlatformCommand::Pause), Err)?)
        }
        (Verb::Resume, Phase::Paused) => Some(PlatformCommand::Resume),
        (Verb::Abort, _) => Some(fail(Vec::new())),
        (Verb::Promote, _) if has_steps(case) => {
            let started = snapshot.instances.iter().filter(|instance| instance.is_live());
            return Ok((None, started.map(|instance| instance.id.clone()).collect()));
        }
        (Verb::Promote, _) if snapshot.groups.iter().all(|group| group.canaries == 0) => {
            return Err(refuse("has no canaries to promote"));
        }
        _ => None,
    };
    Ok((command, Vec::new()))
}

fn has_steps(case: &Case) -> bool {
    let resolved = case.target.current().and_then(|current| case.settings_for(current).resolve().ok());
    resolved.is_some_and(|resolved| resolved.policy.batching.steps.is_some())
}

/// Whether the platform is as this command would leave it.
pub fn shows(snapshot: &Snapshot, command: &PlatformCommand) -> bool {
    let is_approved = |id: &InstanceId| {
        snapshot.instances.iter().any(|i| i.id == *id && i.verdict == Some(Verdict::Healthy))
    };
    match command {
        PlatformCommand::Approve(ids) => ids.iter().all(is_approved),
        PlatformCommand::Pause => snapshot.phase == Phase::Paused,
        PlatformCommand::Resume => snapshot.phase == Phase::Running,
        _ => matches!(snapshot.phase, Phase::Failed(_)),
    }
}

fn choose<'a>(
    asked: &OverrideRequest,
    title: &RolloutName,
    snapshot: &'a Snapshot,
) -> Result<Vec<&'a Instance>> {
    if asked.instances.is_empty() {
        return Ok(snapshot.instances.iter().filter(|i| i.awaits_verdict()).collect());
    }
    let mut chosen: Vec<&Instance> = Vec::new();
    for prefix in &asked.instances {
        let wanted = prefix.to_lowercase();
        let begins = |instance: &&Instance| {
            !wanted.is_empty()
                && (instance.id.0.starts_with(&wanted) || instance.id.0.contains(&format!("/{wanted}")))
        };
        let mut found: Vec<&Instance> = snapshot.instances.iter().filter(begins).collect();
        // A whole name is not the beginning of a longer one.
        if found.iter().any(|instance| instance.id.0.starts_with(&format!("{wanted}/"))) {
            found.retain(|instance| instance.id.short() == wanted);
        }
        let what = match found[..] {
            [one] => {
                chosen.retain(|other| other.id != one.id);
                chosen.push(one);
                continue;
            }
            [] => "no instance",
            _ => "more than one instance",
        };
        let ids: Vec<&str> = snapshot.instances.iter().map(|instance| instance.id.short()).take(20).collect();
        return Err(Error::usage(format!(
            "{what} of {} has an ID that begins with \"{prefix}\"",
            title.name()
        ))
        .hint(format!("nothing was changed; its instances are {}", ids.join(", "))));
    }
    Ok(chosen)
}

/// Approving an instance again needs no verdict: it only stops it from holding later batches.
fn approve(chosen: &[&Instance]) -> Result<Option<PlatformCommand>> {
    let open: Vec<&&Instance> =
        chosen.iter().filter(|instance| instance.verdict != Some(Verdict::Healthy)).collect();
    if let Some(lost) = open.iter().find(|instance| !instance.awaits_verdict()) {
        return Err(Error::usage(format!(
            "{} has ended or failed for good, so it cannot be approved",
            lost.id
        ))
        .hint("nothing was changed; wait for its replacement"));
    }
    let batch: Vec<InstanceId> = open.iter().map(|instance| instance.id.clone()).collect();
    Ok((!batch.is_empty()).then_some(PlatformCommand::Approve(batch)))
}
