//! The steps of a revert. Its values depend on which instances still serve, so they are chosen once it is due. A
//! revert is never refused for them: without room, it does without extra instances.

use std::collections::BTreeMap;

use super::{room::lacks_room, steps};
use crate::{
    lifecycle::{
        case::{Case, Flow},
        zero_downtime::{Marking, choose, keep_extra_instances, refuse_second_copies, without_heirs},
    },
    model::{
        ErrorKind, GroupForecast, InstanceState, Instances, Observation, Protection, Result, Run, Step,
        Temporary, TemporaryValues, Version, ZeroDowntime,
    },
};

/// For a revert of `failed` to the version with this number.
pub async fn undo(case: &mut Case, failed: &Version, to: u64) -> Flow<Result<Vec<Step>>> {
    let target = case.target.clone();
    let stable = target.before(failed.number).find(|stable| stable.number == to).unwrap_or(failed);
    let values = match (values_to_keep(case, failed, stable).await?, wanted(case, failed)) {
        (None, Some(wanted)) => choose_values(case, wanted, failed, stable).await?,
        (kept, _) => Ok(kept.unwrap_or_default()),
    };
    let temporary = match values {
        // Whatever is wrong with that version, the attempt to revert will say.
        Err(error) if error.kind == ErrorKind::Usage => Ok(Temporary::default()),
        values => values,
    };
    // A version that was never handed back has lost its own values. The failed one's are the best guess.
    let own = target.own_values_of(stable).or_else(|| case.change().borrowed.clone());
    Ok(temporary.map(|temporary| steps::undo(&target, failed, stable, own, temporary)))
}

/// What the failed version was given counts too, since its settings may be lost.
fn wanted(case: &Case, failed: &Version) -> Option<ZeroDowntime> {
    let set = case.settings_for(failed).resolve().unwrap_or_default().policy.zero_downtime;
    let (has_surged, delay) = (failed.temporary.extra() > 0, failed.temporary.shutdown_delay());
    let is_given = !set.is_on() && (has_surged || !delay.is_zero());
    let wanted = ZeroDowntime {
        protection: if has_surged { Protection::Full } else { set.protection },
        shutdown_delay: set.shutdown_delay.or(is_given.then_some(delay)),
        ..set
    };
    let needs_plan = wanted.is_asked_for() || case.target.follows_first_pass(failed);
    (case.target.capabilities.takes_temporary_values && needs_plan).then_some(wanted)
}

/// Going back to the same job replaces nothing, so its extra instances stay until its own are good again. They also stay
/// while one of them has crashed, since Nomad would stop a good instance in place of that.
async fn values_to_keep(case: &mut Case, failed: &Version, stable: &Version) -> Flow<Option<Temporary>> {
    let is_same_job = failed.content == stable.content && failed.temporary.extra() > 0;
    let keeps =
        is_same_job && (is_short(case) || may_have_crashed(&case.read(Instances::OfJob, None).await?));
    Ok(keeps.then(|| failed.temporary.without_marker()))
}

/// Whether an instance that is no extra one did not serve when the rollout failed.
fn is_short(case: &Case) -> bool {
    let mut own = case.records.progress.instances.iter().filter(|it| !it.extra);
    own.any(|it| it.reason.is_some() && it.state != InstanceState::Gone)
}

/// With nothing in its place.
fn may_have_crashed(seen: &Observation) -> bool {
    seen.snapshot().is_none_or(|snapshot| {
        let mut crashed =
            snapshot.instances.iter().chain(&snapshot.old).filter(|it| matches!(it.run, Run::Crashed(_)));
        crashed.any(|crashed| snapshot.live().all(|it| it.slot != crashed.slot))
    })
}

/// Whether an instance of the failed version may serve. After a first pass they all did, whatever an abort has marked
/// them as.
fn may_serve(case: &Case, failed: &Version) -> bool {
    case.target.follows_first_pass(failed)
        || case.records.progress.instances.iter().any(|it| it.reason.is_none())
}

async fn choose_values(
    case: &mut Case,
    wanted: ZeroDowntime,
    failed: &Version,
    stable: &Version,
) -> Flow<Result<Temporary>> {
    let (to, scaled) = (stable.number, case.target.scaled_counts(failed, stable));
    let mut groups = match case.forecast(Some(to), &Temporary::default()).await? {
        // What a revert removes has failed, so no group is kept.
        Ok(forecast) => without_heirs(forecast.first_batches),
        Err(error) => return Ok(Err(error)),
    };
    for group in &mut groups {
        group.wanted = scaled.get(&group.group).copied().unwrap_or(group.wanted);
    }
    // A marker keeps a service from changing in all instances at once. That matters only if some of them serve.
    let marker = may_serve(case, failed).then_some(failed.number + 1);
    let mut values =
        choose(wanted, &case.target.capabilities, &groups, Marking { marker, replaces_dead: false }).new;
    if is_short(case) {
        keep_extra_instances(&mut values, &failed.temporary, &groups);
    }
    let obstacle = match refuse_second_copies(wanted, &groups, &values) {
        Err(refusal) => Some(refusal.message),
        Ok(()) if values.extra() == 0 => None,
        Ok(()) => match case.forecast(Some(to), &with_counts(&values, stable, &scaled)).await? {
            Ok(forecast) => lacks_room(&values, &forecast),
            Err(error) => return Ok(Err(error)),
        },
    };
    let Some(why) = obstacle else { return Ok(Ok(values)) };
    case.warn(format!("{why}; the revert stops each batch before its replacement starts"));
    // It keeps the extra instances that there are, which may be serving.
    let kept = |group: &GroupForecast| {
        let values = values.of(&group.group);
        let extra = values.extra.min(group.present.saturating_sub(group.wanted));
        (group.group.clone(), TemporaryValues { extra, batch_size: None, ..values })
    };
    Ok(Ok(groups.iter().map(kept).collect()))
}

/// The values with which a forecast of `stable` has as many instances as its revert will have.
fn with_counts(values: &Temporary, stable: &Version, scaled: &BTreeMap<String, usize>) -> Temporary {
    let mut values = values.clone();
    for (group, values) in &mut values.0 {
        if let Some((scaled, own)) = scaled.get(group).zip(stable.counts.get(group)) {
            values.extra = (values.extra + scaled).saturating_sub(*own);
        }
    }
    values
}
