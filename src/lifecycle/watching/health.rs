//! Whether enough instances of a version are good at this moment, and whose fault it is if not.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    gate::{is_serving, judge},
    model::{Group, Instance, InstanceId, Moment, Observation, Policy, Reason, Run},
};

/// The worst comes last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Good,
    /// It cannot be seen, is on its way, or lacks a working node.
    Unsure,
    /// It runs, and clients cannot find it. That may be the fault of Consul, which no rollback would mend.
    Unlisted(String),
    /// Its checks fail, or it does not stay up.
    Faulty(String),
    /// A limit of its analysis has been broken for long enough.
    BeyondLimit(String),
}

#[derive(Default)]
pub struct Examiner {
    /// They have been good. Any other has its healthy deadline to become so, as after a scaling.
    pub proven: BTreeSet<InstanceId>,
    /// See `Watch::excused`.
    pub excused: BTreeSet<InstanceId>,
    /// The version has gone bad already, so no instance gets time to start.
    pub is_suspect: bool,
    /// At the last examination. Otherwise an entry may be on its way into the catalog.
    pub found_all_good: bool,
    /// When the deadline of each instance that is not proven passes.
    deadlines: BTreeMap<InstanceId, Moment>,
    /// An instance that keeps restarting is out of the catalog for a moment each time, through its own fault.
    faulty: BTreeSet<InstanceId>,
}

impl Examiner {
    /// Of the worst group.
    pub fn examine(&mut self, seen: &Observation, policy: &Policy, now: Moment) -> Health {
        let Some(snapshot) = seen.snapshot() else { return Health::Unsure };
        self.found_all_good = true;
        let mut of_group = |group: &Group| {
            let mut slots: BTreeMap<&str, Vec<&Instance>> = BTreeMap::new();
            for it in snapshot.instances.iter().chain(&snapshot.old).filter(|it| it.group == group.name) {
                slots.entry(if it.slot.is_empty() { &it.id.0 } else { &it.slot }).or_default().push(it);
            }
            let deadline = now + policy.timing(group.timing).healthy_deadline;
            let all = slots.values().filter_map(|slot| self.of_slot(slot, seen, policy, (now, deadline)));
            let all = Vec::from_iter(all);
            self.found_all_good &= all.iter().all(|health| *health == Health::Good);
            sum_up(group, &all, policy)
        };
        snapshot.groups.iter().map(&mut of_group).max().unwrap_or(Health::Good)
    }

    /// When time alone can change the result.
    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        self.deadlines.values().copied().filter(|deadline| *deadline > now).min()
    }

    /// A slot is an instance with those that it has replaced. `None` if it is no longer wanted.
    fn of_slot(
        &mut self,
        slot: &[&Instance],
        seen: &Observation,
        policy: &Policy,
        (now, deadline): (Moment, Moment),
    ) -> Option<Health> {
        let ended = slot.iter().filter(|it| !it.is_live());
        let last_ended = ended.max_by_key(|it| it.placement.as_ref().map(|at| at.created));
        let crash = last_ended.filter(|it| !self.excused.contains(&it.id)).and_then(|it| match &it.run {
            Run::Crashed(words) => Some(Health::Faulty(format!("{} crashed: {words}", it.id))),
            _ => None,
        });
        let of_live = |instance: &&Instance| {
            let health = self.of_instance(instance, seen, policy);
            if health == Health::Good || self.proven.contains(&instance.id) {
                self.proven.insert(instance.id.clone());
                self.deadlines.remove(&instance.id);
                return health;
            }
            let is_late = *self.deadlines.entry(instance.id.clone()).or_insert(deadline) <= now;
            crash.clone().unwrap_or(if is_late || self.is_suspect { health } else { Health::Unsure })
        };
        slot.iter().filter(|it| it.is_live()).map(of_live).min().or(crash)
    }

    fn of_instance(&mut self, instance: &Instance, seen: &Observation, policy: &Policy) -> Health {
        let (id, was_faulty) = (&instance.id, self.faulty.remove(&instance.id));
        let reason = match judge(instance, seen, policy) {
            _ if is_serving(instance, seen, policy) => return Health::Good,
            Err(reason) if !self.excused.contains(id) && !instance.node.is_empty() => reason,
            _ => return Health::Unsure,
        };
        match reason {
            Reason::NotRegistered { .. } | Reason::OldForm { .. } | Reason::CheckMissing { .. }
                if !was_faulty =>
            {
                Health::Unlisted(format!("{id}: {reason}"))
            }
            Reason::Unseen(_)
            | Reason::NodeCheckFailing { .. }
            | Reason::NodeMaintenance { .. }
            | Reason::ServiceMaintenance { .. } => Health::Unsure,
            reason => {
                self.faulty.insert(id.clone());
                Health::Faulty(format!("{id}: {reason}"))
            }
        }
    }
}

/// A group is bad only if it would be so even if every instance that we are unsure of were good.
fn sum_up(group: &Group, slots: &[Health], policy: &Policy) -> Health {
    // A job that runs on every node has no count.
    let size = group.own_count().max(slots.len());
    let asked = policy.min_available.map_or(0, |floor| floor.at_least(size).min(size));
    let floor = asked.max(size.div_ceil(2));
    let count = |fits: fn(&Health) -> bool| slots.iter().filter(|it| fits(it)).count();
    let good = count(|it| *it == Health::Good);
    let faulty = count(|it| matches!(it, Health::Faulty(_)));
    let unlisted = count(|it| matches!(it, Health::Unlisted(_)));
    let evidence = |example: &str| format!("group \"{}\" has {good} of {size} good; {example}", group.name);
    match slots.iter().max() {
        _ if good >= floor => Health::Good,
        Some(Health::Faulty(example)) if size - faulty < floor => Health::Faulty(evidence(example)),
        Some(Health::Faulty(example) | Health::Unlisted(example)) if size - faulty - unlisted < floor => {
            Health::Unlisted(evidence(example))
        }
        _ => Health::Unsure,
    }
}
