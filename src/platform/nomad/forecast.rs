//! What Nomad's plan for a job means for each of its groups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Nomad,
    expect::Expectation,
    history::History,
    placement::NODE_ID,
    spec::{Group, Job, Service, list},
    temporary::{DISTINCT_HOSTS, static_port},
    wire::{Allocation, Changes, Metrics, Plan},
};
use crate::{
    http::patiently,
    model::{GroupForecast, Result},
    platform::tags::is_for_traefik,
};

const INDEX_VARIABLE: &str = "NOMAD_ALLOC_INDEX";

pub struct Planned<'a> {
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub history: &'a History,
    pub allocations: &'a Ending,
}

/// The job's failed and stopping allocations, which Nomad's plan says nothing of.
#[derive(Default)]
pub struct Ending {
    /// By group, how many have failed and have not been replaced.
    left_dead: BTreeMap<String, usize>,
    /// The groups that have an allocation that is being stopped. Such an allocation takes up room until it has ended.
    stopping: BTreeSet<String>,
}

impl Nomad {
    pub(super) async fn first_batches(&self, job: &Job, history: &History) -> Result<Vec<GroupForecast>> {
        // Nomad plans nothing for an unchanged job.
        let is_same = history.current().is_some_and(|current| current.has_staggers_of(job));
        let job = if is_same { job.nudged() } else { job.clone() };
        // The allocations are read before the plan, so that one that ends in between still explains a lack of room.
        let allocations = &self.ending_allocations(&job.spec.id).await?;
        let mut plan = self.plan(&job).await?;
        // Nomad places only the canaries at first. A second plan without them shows whether there is room for what
        // follows.
        if job.spec.has_notes()
            && plan.failed_groups.is_empty()
            && plan.annotations.groups.values().any(|it| it.canary > 0)
        {
            let rolling = job.with_updates(|_, update| (update.canary, update.auto_promote) = (0, false));
            plan.failed_groups = self.plan(&rolling).await?.failed_groups;
        }
        Ok(Planned { job: &job, plan: &plan, history, allocations }.first_batches())
    }

    pub(super) async fn ending_allocations(&self, job: &str) -> Result<Ending> {
        let read =
            patiently(|| self.http.read::<Vec<Allocation>>(self.get(&["job", job, "allocations"]))).await;
        let allocations = read.map_err(|error| self.lacks(error, "read-job"))?;
        let live: BTreeSet<&String> =
            allocations.iter().filter(|a| a.is_wanted() && !a.has_ended()).map(|a| &a.name).collect();
        let dead = allocations
            .iter()
            .filter(|a| a.is_wanted() && a.client_status == "failed" && !live.contains(&a.name));
        let mut counts = BTreeMap::new();
        for (group, _) in dead.map(|a| (&a.task_group, &a.name)).collect::<BTreeSet<(&String, &String)>>() {
            *counts.entry(group.clone()).or_default() += 1;
        }
        let stopping = allocations.iter().filter(|a| !a.is_wanted() && !a.has_ended());
        Ok(Ending { left_dead: counts, stopping: stopping.map(|a| a.task_group.clone()).collect() })
    }
}

impl Job {
    /// The job with constraints that keep it off these nodes, and with batches so large that everything moves at once.
    /// It is only ever planned, never submitted.
    pub(super) fn off_nodes(self, ids: &[String]) -> Self {
        if ids.is_empty() {
            return self;
        }
        let most = self.spec.task_groups.iter().map(Group::count).max().unwrap_or(0).max(1);
        let mut job = self.with_updates(|_, update| (update.max_parallel, update.canary) = (most, 0));
        let rules = ids.iter().map(|id| json!({"LTarget": NODE_ID, "Operand": "!=", "RTarget": id}));
        job.raw["Constraints"] = list(&job.raw["Constraints"]).cloned().chain(rules).collect();
        job
    }
}

impl Planned<'_> {
    pub fn first_batches(&self) -> Vec<GroupForecast> {
        let steps = self.job.spec.active_groups().map(|group| self.first_step(group));
        let current = self.history.current().filter(|current| !current.spec.stop);
        let current = current.into_iter().flat_map(|job| &job.spec.task_groups).filter(|old| old.count() > 0);
        let removed = current.filter(|old| self.job.spec.active_groups().all(|new| new.name != old.name));
        steps.chain(removed.map(|old| self.last_step(old))).collect()
    }

    /// The forecast for a group that the new job removes or scales to zero.
    fn last_step(&self, old: &Group) -> GroupForecast {
        let names = |group: &Group| -> BTreeSet<String> {
            let services = Expectation::in_advance(&self.job.spec, group).services();
            services.iter().map(|service| service.name.to_string()).collect()
        };
        let heir = self.job.spec.active_groups().find(|new| !names(new).is_disjoint(&names(old)));
        let changes = self.changes(old);
        GroupForecast {
            group: old.name.clone(),
            present: old.count(),
            stopped: changes.stop + changes.destructive_update + changes.canary,
            shutdown_delays: (old.shutdown_delay(), None),
            has_traefik_tags: has_traefik_tags(old),
            state: old.state(),
            reads_its_number: self.history.current().and_then(|current| index_variable(current, old)),
            heir: heir.map(|heir| heir.name.clone()),
            ..GroupForecast::default()
        }
    }

    fn first_step(&self, group: &Group) -> GroupForecast {
        let (changes, is_system) = (self.changes(group), self.job.spec.is_system());
        let running =
            self.history.current().filter(|job| !job.spec.stop).and_then(|job| job.spec.group(&group.name));
        let kept = changes.destructive_update + changes.in_place_update + changes.ignore;
        let dead = self.allocations.left_dead.get(&group.name).copied().unwrap_or(0).min(changes.ignore);
        let begins_to_replace = changes.destructive_update + changes.canary > 0;
        let raw = self.job.raw_group(&group.name);
        let breaks_a_service =
            self.diff_of(group).is_some_and(could_break_a_service) || self.has_other_services(group);
        GroupForecast {
            group: group.name.clone(),
            wanted: if is_system { kept + changes.place } else { group.own_count() },
            present: if is_system { kept } else { running.map_or(0, Group::count) },
            batch_size: group.update.max_parallel,
            canaries: group.update.canary,
            // A new version updates in place whatever it can, and ignores only what has to wait for its batch.
            replaces: begins_to_replace
                || changes.ignore > dead && !self.plan.changes_nothing()
                || changes.stop > 0 && changes.place > 0,
            stopped: changes.destructive_update + changes.stop,
            // An unfinished rollout has replaced the lowest numbers. If their tasks fit this job too, they stay.
            lowest_replaced: match self.diff_of(group).is_some_and(needs_new_allocations) {
                true => 0,
                false => changes.in_place_update,
            },
            interrupted: if breaks_a_service { changes.in_place_update } else { 0 },
            dead,
            left_dead: if begins_to_replace { 0 } else { dead },
            unplaced: self
                .plan
                .failed_groups
                .get(&group.name)
                .map(|metrics| why_unplaced(metrics, group, raw)),
            is_stopping: self.allocations.stopping.contains(&group.name),
            meets_port_conflict: self
                .plan
                .failed_groups
                .get(&group.name)
                .is_some_and(Metrics::has_port_conflict),
            shutdown_delays: (running.and_then(Group::shutdown_delay), group.shutdown_delay()),
            has_traefik_tags: running.into_iter().chain([group]).any(has_traefik_tags),
            leaves_late: group.service_that_leaves_late().map(String::from),
            state: group.state(),
            reads_its_number: index_variable(self.job, group),
            heir: None,
        }
    }

    pub fn changes(&self, group: &Group) -> Changes {
        let changes = self.plan.annotations.groups.get(&group.name).copied().unwrap_or_default();
        if !self.job.spec.is_system() {
            return changes;
        }
        // The system scheduler counts every update before it applies `max_parallel`, and every node as a placement.
        let first = changes.destructive_update.min(group.update.max_parallel);
        Changes {
            destructive_update: first,
            ignore: changes.ignore + changes.destructive_update - first,
            place: changes
                .place
                .saturating_sub(changes.destructive_update + changes.in_place_update + changes.ignore),
            ..changes
        }
    }

    pub fn changes_a_service(&self, group: &Group) -> bool {
        self.diff_of(group).is_some_and(|diff| !changed_services(diff).is_empty())
    }

    pub fn could_break_a_service(&self, group: &Group) -> bool {
        self.diff_of(group).is_some_and(could_break_a_service)
    }

    /// Whether the current version is an unfinished rollout whose services differ from those of the last stable
    /// version. The plan compares the job only with the current version, but allocations may still run the stable one.
    fn has_other_services(&self, group: &Group) -> bool {
        fn services<'a>(job: &'a Job, group: &str) -> Vec<&'a Service> {
            job.spec
                .group(group)
                .into_iter()
                .flat_map(Group::lasting_services)
                .map(|(_, service)| service)
                .collect()
        }
        let current =
            self.history.current().filter(|current| current.spec.has_notes() && !current.spec.stable);
        let stable = self.history.versions.iter().find(|job| job.spec.stable);
        current
            .zip(stable)
            .is_some_and(|(current, stable)| services(current, &group.name) != services(stable, &group.name))
    }

    fn diff_of(&self, group: &Group) -> Option<&Value> {
        changed(&self.plan.diff, "TaskGroups").find(|diff| diff["Name"] == *group.name)
    }
}

/// Why the group cannot be placed. If sluicegate has added `distinct_hosts` because of a static port, the reason names
/// the port in place of that constraint.
fn why_unplaced(metrics: &Metrics, group: &Group, raw: &Value) -> String {
    match static_port(raw).filter(|_| group.note.as_ref().is_some_and(|note| note.distinct_hosts)) {
        Some(port) => metrics
            .explain()
            .replace(&format!("constraint \"{DISTINCT_HOSTS}\""), &format!("static port {port}")),
        None => metrics.explain(),
    }
}

/// The variable with an allocation's index, if the group reads it.
pub(super) fn index_variable(job: &Job, group: &Group) -> Option<String> {
    let parts = [job.raw_group(&group.name), &job.raw["Meta"]];
    parts.iter().any(|part| part.to_string().contains(INDEX_VARIABLE)).then(|| INDEX_VARIABLE.into())
}

pub(super) fn has_traefik_tags(group: &Group) -> bool {
    group.lasting_services().any(|(_, service)| service.tags.iter().any(|tag| is_for_traefik(tag)))
}

/// The items of one list in a diff that are changed.
pub fn changed<'a>(diff: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    list(&diff[key]).filter(|item| item["Type"] != "None")
}

/// Whether this diff of a group changes a task or a network in a way that Nomad cannot apply in place.
fn needs_new_allocations(group: &Value) -> bool {
    let is_destructive = |task: &Value| list(&task["Annotations"]).any(|it| it != "forces in-place update");
    changed(group, "Tasks").any(is_destructive) || changed(group, "Objects").any(|it| it["Name"] == "Network")
}

fn changed_services(group: &Value) -> Vec<&Value> {
    let owners = [group].into_iter().chain(changed(group, "Tasks"));
    owners.flat_map(|owner| changed(owner, "Objects")).filter(|object| object["Name"] == "Service").collect()
}

/// Whether this diff of a group changes a service in a way that could take instances away from its clients. A new
/// service, other tags or meta, and the removal of a check cannot.
fn could_break_a_service(group: &Value) -> bool {
    let is_label = |item: &Value| {
        let name = item["Name"].as_str().unwrap_or_default().trim_start_matches("Canary");
        name == "Tags" || name.starts_with("Meta[") || name == "Check" && item["Type"] == "Deleted"
    };
    let mut kept = changed_services(group).into_iter().filter(|service| service["Type"] != "Added");
    kept.any(|service| !changed(service, "Fields").chain(changed(service, "Objects")).all(is_label))
}
