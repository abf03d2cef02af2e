//! Before anything changes: whether the batches that the user has chosen can be had, and how they would go.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    gate::order::{Rank, Ranking, Tally, course, how_many_serve, planned},
    lifecycle::case::{Case, Flow},
    model::{
        Batching, Blind, Error, Event, GroupForecast, GroupNeeds, Instance, Instances, Maintenance,
        Observation, PlannedBatch, PlatformCommand, Policy, Proposal, Snapshot, Temporary, span,
    },
};

/// A rollout that takes longer gets a hint.
const LONG: Duration = Duration::from_mins(5);
const SUGGESTED_STEPS: &str = "1,25%";

/// By group.
pub type Courses = BTreeMap<String, Vec<PlannedBatch>>;

/// `values` are those of the new version. A group in which nothing is replaced has no course.
pub async fn batches_of_deploy(
    case: &mut Case,
    proposal: &Proposal,
    policy: &Policy,
    values: &Temporary,
) -> Flow<Courses> {
    let replaced = proposal.first_batches.iter().filter(|it| it.wanted > 0 && it.present > 0);
    let replaced = Vec::from_iter(replaced.filter(|it| it.replaces || values.of(&it.group).marker.is_some()));
    if replaced.is_empty() || policy.ungated || case.target.capabilities.no_chosen_batches.is_some() {
        return Ok(Courses::new());
    }
    let times = |group: &GroupForecast| {
        let delay = group.shutdown_delays.1.unwrap_or_default().max(values.of(&group.group).shutdown_delay);
        (soak_of(&proposal.groups, &group.group, policy), delay)
    };
    if !policy.batching.is_chosen() {
        let hints =
            replaced.iter().filter_map(|it| hint_at_steps(it, policy, values.of(&it.group).extra, times(it)));
        hints.take(1).for_each(|hint| case.tell(Event::Hint(hint)));
        return Ok(Courses::new());
    }
    let seen = case.read(Instances::Running, Some(policy.clone())).await?;
    if let Some(Blind(why)) = seen.blindness() {
        return Err(Error::unavailable(format!("cannot tell which instances run: {why}"))
            .hint("try again")
            .into());
    }
    check(case, &seen, policy).await?;
    let each = |group: &&GroupForecast| {
        (
            group.group.clone(),
            course_of_deploy(case, &seen, policy, group, values.of(&group.group).extra, times(group)),
        )
    };
    Ok(replaced.iter().map(each).collect())
}

/// The same for a restart, all of whose batches we start.
pub async fn batches_of_restart(
    case: &mut Case,
    maintenance: &Maintenance,
    (seen, policy): (&Observation, &Policy),
    values: &Temporary,
) -> Flow<Courses> {
    if !policy.batching.is_chosen() || maintenance.purpose.is_move() {
        return Ok(Courses::new());
    }
    check(case, seen, policy).await?;
    let needs = case.target.current().map(|current| &current.groups[..]).unwrap_or_default();
    let mut courses = Courses::new();
    for (group, batches) in &maintenance.groups {
        let due = live_in(seen, group).filter(|it| maintenance.instances.contains(&it.id));
        let (ranks, values) = (in_order(seen, policy, due, &[]), values.of(group));
        let (count, extra, times) =
            (batches.count, values.extra, (soak_of(needs, group, policy), values.shutdown_delay));
        let tally = Tally {
            count,
            extra,
            done: count.saturating_sub(ranks.len()),
            serving: count.saturating_sub(ranks.len()) + how_many_serve(&ranks),
            batch_size: batches.size,
        };
        let first = (extra > 0).then(|| planned(policy, tally, extra, &[], times));
        let rest = course(policy, tally.after(extra, &[]), &ranks, times);
        courses.insert(group.clone(), first.into_iter().chain(rest).collect());
    }
    Ok(courses)
}

async fn check(case: &mut Case, seen: &Observation, policy: &Policy) -> Flow<()> {
    let live = Vec::from_iter(seen.snapshot().into_iter().flat_map(Snapshot::live));
    let Some(sample) = live.first() else { return Ok(()) };
    let (target, ranks) = (&case.name.target, in_order(seen, policy, live.iter().copied(), &[]));
    if let Some(attribute) =
        policy.batching.order_by.as_ref().filter(|_| ranks.iter().all(|it| it.zone.is_none()))
    {
        return Err(Error::usage(format!("no node that runs {target} has the attribute {attribute}"))
            .hint("`nomad node status -verbose NODE` lists those that a node has; nothing was changed")
            .into());
    }
    if let Some(tag) = policy.batching.last.as_ref().filter(|_| ranks.iter().all(|it| !it.is_last)) {
        case.warn(format!("no instance of {target} has the tag \"{tag}\" now; one that gets it goes last"));
    }
    Ok(case.apply(PlatformCommand::ProveMayStop(sample.id.clone())).await??)
}

/// The platform starts the first batch: the extra instances with any canaries before them, or else the lowest numbers.
fn course_of_deploy(
    case: &Case,
    seen: &Observation,
    policy: &Policy,
    group: &GroupForecast,
    extra: usize,
    times: (Duration, Duration),
) -> Vec<PlannedBatch> {
    let mut old = Vec::from_iter(live_in(seen, &group.group));
    old.sort_by_key(|instance| instance.number);
    old.truncate(group.wanted + extra);
    let added = (group.wanted + extra).saturating_sub(old.len());
    let stopped = if extra > 0 { 0 } else { group.canaries.max(group.batch_size.saturating_sub(added)) };
    let (first, rest) = old.split_at(stopped.min(old.len()));
    let first_ranks = in_order(seen, policy, first.iter().copied(), &[]);
    let ranking = Ranking::new(seen, policy, [].into_iter());
    for instance in first.iter().filter(|it| !rest.is_empty() && ranking.of(it).is_last) {
        case.warn(format!(
            "{} has the tag of --last, but Nomad chooses the first batch and replaces it first; to have it go last, pass --zero-downtime",
            instance.id
        ));
    }
    let later_ranks = in_order(seen, policy, rest.iter().copied(), first);
    let serving = how_many_serve(&first_ranks) + how_many_serve(&later_ranks);
    let mut tally = Tally { count: group.wanted, extra, done: 0, serving, batch_size: group.batch_size };
    let canaries = if extra > 0 { group.canaries.min(added) } else { 0 };
    let mut batches = Vec::new();
    for (size, stopped) in [(canaries, &[][..]), (added - canaries + first.len(), &first_ranks[..])] {
        batches.extend((size > 0).then(|| planned(policy, tally, size, stopped, times)));
        tally = tally.after(size, stopped);
    }
    batches.extend(course(policy, tally, &later_ranks, times));
    batches
}

fn hint_at_steps(
    group: &GroupForecast,
    policy: &Policy,
    extra: usize,
    times: (Duration, Duration),
) -> Option<String> {
    let (count, steps) = (group.wanted, SUGGESTED_STEPS.parse().ok());
    let stepped = Policy { batching: Batching { steps, ..Batching::default() }, ..policy.clone() };
    let time = |policy: &Policy, extra: usize| {
        let tally = Tally { count, extra, done: extra, serving: count + extra, batch_size: group.batch_size };
        let surge = if extra > 0 { times.0 } else { Duration::ZERO };
        surge + PlannedBatch::time_of(&course(policy, tally, &vec![Rank::plain(); count], times))
    };
    let stepped_extra =
        stepped.batching.steps.as_ref().filter(|_| extra > 0).map_or(0, |it| it.surge_size(count));
    // With extra instances, the first step is a canary, which soaks before its promotion and after it.
    let canary = if stepped_extra > 1 { 2 * times.0 } else { Duration::ZERO };
    let (plain, shorter) = (time(policy, extra), time(&stepped, stepped_extra) + canary);
    (plain > LONG && shorter < plain).then(|| {
        format!(
            "group \"{}\" takes at least {} in batches of {}; with --steps {SUGGESTED_STEPS} that would be {}",
            group.group,
            span(plain),
            group.batch_size,
            span(shorter)
        )
    })
}

fn live_in<'a>(seen: &'a Observation, group: &'a str) -> impl Iterator<Item = &'a Instance> {
    seen.snapshot().into_iter().flat_map(Snapshot::live).filter(move |instance| instance.group == group)
}

fn in_order<'a>(
    seen: &Observation,
    policy: &Policy,
    due: impl Iterator<Item = &'a Instance>,
    gone: &[&Instance],
) -> Vec<Rank> {
    let ranking = Ranking::new(seen, policy, gone.iter().copied());
    let mut ranks = Vec::from_iter(due.map(|instance| ranking.of(instance)));
    ranks.sort();
    ranks
}

fn soak_of(groups: &[GroupNeeds], name: &str, policy: &Policy) -> Duration {
    groups.iter().find(|it| it.name == name).map_or(Duration::ZERO, |it| policy.soak(it.timing, &it.services))
}
