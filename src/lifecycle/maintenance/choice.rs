//! Which instances a restart or a drain takes, and in what batches.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    Batches, Error, Forecast, Group, GroupForecast, Instance, Maintenance, Observation, Outset, Policy,
    Purpose, Result, Round, Run, Shape, Snapshot, Temporary, Verdicts,
};
use crate::{
    gate::own_entries,
    lifecycle::{request::Maintain, zero_downtime::smaller_batch_or},
};

/// `None` if a drain has nothing to do. `round` is given for a restart that templates have asked for. `failed` is the
/// same drain, if it was the last and has failed.
pub fn select(
    Maintain { purpose, instances, .. }: &Maintain,
    round: Option<Round>,
    snapshot: &Snapshot,
    shape: &Shape,
    failed: Option<&Maintenance>,
    target: &str,
) -> Result<Option<Maintenance>> {
    let all = || snapshot.instances.iter().chain(&snapshot.old);
    let live: Vec<&Instance> = snapshot.live().collect();
    let chosen = match (purpose, &round) {
        (_, Some(round)) => live.iter().copied().filter(|it| round.wants.contains_key(&it.id)).collect(),
        (Purpose::Restart { groups, tasks, .. }, _) => to_restart(&live, snapshot, (groups, tasks), target)?,
        (Purpose::Rebalance, _) => live.iter().copied().filter(|it| instances.contains(&it.id)).collect(),
        (Purpose::Drain { node_id, .. }, _) => {
            let is_there = |it: &&Instance| it.placement.as_ref().is_some_and(|at| at.node_id == *node_id);
            live.iter().copied().filter(is_there).collect()
        }
    };
    let batches = |group: &Group| {
        let within = |instances: &[&Instance]| instances.iter().filter(|it| it.group == group.name).count();
        let has_failed =
            purpose.is_move() && failed.is_some_and(|failed| failed.groups.contains_key(&group.name));
        let has_crashed = || all().any(|it| it.group == group.name && matches!(it.run, Run::Crashed(_)));
        let (own_size, count) = match purpose.is_drain() {
            true => (group.drain_batch_size, group.desired),
            false if purpose.is_move() => (within(&chosen), group.desired),
            // What a bad value has crashed is replaced first.
            false if round.as_ref().is_some_and(|it| it.mends) && has_crashed() => {
                (group.batch_size, group.desired)
            }
            // A restart makes do with the instances that there are, since it may be the cure for the others.
            false => (group.batch_size, within(&live)),
        };
        let size = shape.batch_size(count).unwrap_or(own_size).min(within(&chosen)).max(1);
        (within(&chosen) > 0 || has_failed).then(|| (group.name.clone(), Batches { size, count }))
    };
    let groups: BTreeMap<String, Batches> = snapshot.groups.iter().filter_map(batches).collect();
    let newest = all().filter_map(|instance| Some(instance.placement.as_ref()?.created)).max().unwrap_or(0);
    Ok((!groups.is_empty()).then(|| Maintenance {
        purpose: purpose.clone(),
        instances: chosen.iter().map(|instance| instance.id.clone()).collect(),
        groups,
        in_place: false,
        verdicts: Some(Verdicts { newest, ..Verdicts::default() }),
        round,
    }))
}

pub fn outset(snapshot: &Snapshot, seen: &Observation, policy: &Policy) -> Outset {
    let entries =
        snapshot.live().flat_map(|instance| own_entries(instance, seen, policy).unwrap_or_default());
    let restarts =
        snapshot.live().filter_map(|it| Some((it.id.clone(), it.placement.as_ref()?.restarts.clone())));
    Outset {
        registered_at: entries.map(|entry| entry.create_index).max().unwrap_or(0),
        restarts: restarts.filter(|(_, tasks)| tasks.values().any(|times| *times > 0)).collect(),
        is_needed: false,
    }
}

fn to_restart<'a>(
    live: &[&'a Instance],
    snapshot: &Snapshot,
    (groups, tasks): (&BTreeSet<String>, &BTreeSet<String>),
    target: &str,
) -> Result<Vec<&'a Instance>> {
    let unknown = |what: &str, asked: &BTreeSet<String>, known: BTreeSet<&String>| {
        let Some(name) = asked.iter().find(|name| !known.contains(name)) else { return Ok(()) };
        let known: Vec<&str> = known.into_iter().map(String::as_str).collect();
        let place = if what == "task" && !groups.is_empty() { " in that group" } else { "" };
        Err(Error::usage(format!("{target} runs no {what} \"{name}\"{place}"))
            .hint(format!("nothing was changed; it runs: {}", known.join(", "))))
    };
    let tasks_of = |instance: &'a Instance| instance.placement.iter().flat_map(|at| at.restarts.keys());
    unknown("group", groups, snapshot.groups.iter().map(|group| &group.name).collect())?;
    let mut chosen = live.to_vec();
    chosen.retain(|instance| groups.is_empty() || groups.contains(&instance.group));
    if chosen.is_empty() {
        return Err(Error::usage(format!("{target} has no running instance to restart"))
            .hint("nothing was changed; `sluicegate run --redeploy` with its file starts it again"));
    }
    unknown("task", tasks, chosen.iter().flat_map(|instance| tasks_of(instance)).collect())?;
    chosen.retain(|instance| tasks.is_empty() || tasks_of(instance).any(|task| tasks.contains(task)));
    Ok(chosen)
}

impl Maintenance {
    /// `steps` as a version would have them that replaced these instances.
    pub(in crate::lifecycle) fn as_steps(&self, mut steps: Vec<GroupForecast>) -> Vec<GroupForecast> {
        for step in &mut steps {
            let size = self.groups.get(&step.group).map_or(0, |batches| batches.size);
            (step.replaces, step.batch_size, step.stopped) = (size > 0, size, size);
            (step.canaries, step.interrupted) = (0, 0);
        }
        steps
    }

    /// Even with every instance serving.
    pub(in crate::lifecycle) fn breaks_min_available(
        &self,
        policy: &Policy,
        temporary: &Temporary,
    ) -> Option<Error> {
        self.groups.iter().filter(|_| !self.instances.is_empty()).find_map(
            |(group, Batches { size, count })| {
                let most = count + temporary.of(group).extra;
                let least = policy.min_available_broken(*count, most, most, *size)?;
                let why = format!(
                    "group \"{group}\" has {most}, and a batch stops {size}, which leaves fewer than {least}"
                );
                Some(
                    Error::usage(why)
                        .hint(smaller_batch_or(*size, "lower --min-available; nothing was changed")),
                )
            },
        )
    }

    pub(in crate::lifecycle) fn nowhere_to_go(&self, forecast: &Forecast) -> Option<String> {
        let mut moved = forecast.first_batches.iter().filter(|step| self.groups.contains_key(&step.group));
        moved.find_map(|step| {
            Some(format!("group \"{}\" has no other node to go to: {}", step.group, step.unplaced.as_ref()?))
        })
    }
}
