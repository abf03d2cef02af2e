//! `rebalance`: one batch of the moves that spread a job as it asks. Its caller repeats it while it has a sequel.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    dry_run,
    maintain::{failed_before, maintain},
};
use crate::{
    lifecycle::{
        balance::Balance,
        case::{Case, Flow, PATIENTLY},
        drain::in_one_sentence,
        messages::{Call, Reply},
        request::{Goal, Maintain, Rebalance},
        routine::reply_of,
    },
    model::{Error, Group, InstanceId, Instances, Outcome, Purpose, Sequel, Snapshot, Spread, Summary},
};

pub async fn rebalance(case: &mut Case, ask: Rebalance, began_at: Timestamp) -> Flow<Summary> {
    if case.target.not_running.is_some() || case.target.capabilities.no_surge.is_some() {
        return Err(left_alone(case, &ask, "is not a running service job").into());
    }
    case.peek(PATIENTLY).await?.map_err(|error| case.without_store(error))?;
    let progress = &case.records.progress;
    let (instances, unevenness) = match progress.is_open() && progress.purpose == Some(Purpose::Rebalance) {
        true => (BTreeSet::new(), None),
        false => choose(case, &ask).await.map(|(batch, unevenness)| (batch, Some(unevenness)))?,
    };
    let batch = Maintain { instances, ..Maintain::new(Purpose::Rebalance, ask.dry_run) };
    case.request.goal = Goal::Maintain(batch.clone().into());
    let end = maintain(case, batch, began_at).await?;
    let sequel = (end.outcome == Outcome::Succeeded).then(|| Sequel::Rebalance(unevenness).into());
    Ok(Summary { sequel, ..end })
}

/// The next batch, and how uneven the job is before it. It ends the command if nothing is to move.
async fn choose(case: &mut Case, ask: &Rebalance) -> Flow<(BTreeSet<InstanceId>, usize)> {
    let snapshot = case.read(Instances::OfJob, None).await?.platform.transpose();
    let snapshot = snapshot.map_err(|blind| Error::unavailable(blind.0))?.unwrap_or_default();
    let balances = balances(case, ask, &snapshot).await?;
    if balances.is_empty() {
        return Err(left_alone(case, ask, "has no spread block, and --by names no attribute").into());
    }
    let (target, unevenness) = (&case.name.target, balances.iter().map(|(_, it)| it.unevenness()).sum());
    let shape = case.settings_over(&case.target.current().map(|it| it.settings.clone()).unwrap_or_default());
    let (shape, mut batch, mut now, mut plans) =
        (shape.resolve()?.shape, BTreeSet::new(), Vec::new(), Vec::new());
    for (group, balance) in &balances {
        let (moves, after) = balance.moves();
        let size =
            shape.max_parallel.map_or(group.drain_batch_size, |size| size.at_most(group.desired)).max(1);
        now.push(format!("group \"{}\" has {}", group.name, balance.in_words()));
        plans.extend((!moves.is_empty()).then(|| {
            let (name, count) = (&group.name, moves.len());
            format!(
                "group \"{name}\" has {}; moving {count} should give it {}",
                balance.in_words(),
                after.in_words()
            )
        }));
        // Nothing stands in for an instance that moves, so one always stays.
        let live = snapshot.live().filter(|instance| instance.group == group.name).count();
        batch.extend(moves.into_iter().take(size.min(live.saturating_sub(1))));
    }
    let (now, plans) = (now.join("; "), plans.join("; "));
    let keeps_state = snapshot.live().filter_map(|it| it.placement.as_ref()).any(|it| it.keeps_state);
    let has_failed =
        case.target.current().is_some_and(|it| failed_before(case, &Purpose::Rebalance, it).is_some());
    let end = match ask.unevenness_before {
        _ if batch.is_empty() && has_failed && !ask.dry_run => {
            case.note(format!(
                "the last move of {target} has failed, so its instances must pass the gate first"
            ));
            return Ok((batch, usize::MAX));
        }
        _ if plans.is_empty() => Summary::new(Outcome::Unchanged, format!("{target} is balanced: {now}")),
        _ if batch.is_empty() => Summary::new(
            Outcome::Unchanged,
            format!("{target} is left as it is, because a group's only instance is never moved: {now}"),
        ),
        Some(before) if unevenness >= before => Summary::new(
            Outcome::Unchanged,
            format!("{target} is left as it is, because the last move did not improve its balance: {now}"),
        )
        .hint("Nomad chooses the nodes; a constraint, an affinity or a lack of room can keep an instance out of a zone"),
        _ if keeps_state && !ask.is_named => {
            let message = format!("{target} keeps state, so it is moved only if it is named: {now}");
            Summary::new(Outcome::Unchanged, message)
        }
        _ if ask.dry_run => dry_run::summary(Outcome::Planned, &plans),
        _ => {
            case.note(plans);
            return Ok((batch, unevenness));
        }
    };
    Err(end.into())
}

/// Of each group that has a spread.
async fn balances<'a>(
    case: &mut Case,
    ask: &Rebalance,
    snapshot: &'a Snapshot,
) -> Flow<Vec<(&'a Group, Balance)>> {
    let (even, mut balances) =
        (ask.by.clone().map(|attribute| Spread { attribute, ..Spread::default() }), Vec::new());
    for group in &snapshot.groups {
        let Some(spread) = group.spread.as_deref().or(even.as_ref()) else { continue };
        let open = case.ask(Call::Zones(spread.attribute.clone()), reply_of!(Reply::Zones)).await??;
        if open.is_empty() {
            let why = format!("can run on no eligible node that has the attribute {}", spread.attribute);
            return Err(left_alone(case, ask, &why).into());
        }
        let live = snapshot.live().filter(|instance| instance.group == group.name);
        balances.push((group, Balance::of(spread, &open, live.collect())));
    }
    Ok(balances)
}

/// That is worth a word only to someone who has named the job.
fn left_alone(case: &Case, ask: &Rebalance, why: &str) -> Summary {
    match ask.is_named {
        true => {
            Summary::new(Outcome::Invalid, format!("{} {why}", case.name.target)).hint("it was not changed")
        }
        false => Summary::new(Outcome::Unchanged, ""),
    }
}

/// How the command ends, given how each job's last lifecycle did, and how many batches were moved.
pub fn after_rebalancing(ends: Vec<Summary>, batches: usize) -> Summary {
    let is_planned = ends.iter().any(|end| end.outcome == Outcome::Planned);
    let refusals = ends.into_iter().filter(|end| end.outcome.exit_code() != 0).collect();
    in_one_sentence(refusals).unwrap_or_else(|| match batches {
        _ if is_planned => dry_run::summary(Outcome::Planned, "nothing was moved"),
        0 => Summary::new(Outcome::Unchanged, "nothing was moved"),
        1 => Summary::new(Outcome::Succeeded, "moved 1 batch"),
        _ => Summary::new(Outcome::Succeeded, format!("moved {batches} batches")),
    })
}
