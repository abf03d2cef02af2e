//! What can be said of a job before it is submitted: refusals and warnings.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{
    Deployment, Prepared,
    client::tidy,
    expect::Expectation,
    spec::{Group, Spec},
    wire::{Changes, Members},
};
use crate::{
    error::{Error, Result},
    gate::{ExpectedService, Policy, Query, Tolerance, span},
};

const PLAIN_RUN: &str = "submit it with `nomad job run`; nothing was submitted";

pub fn refuse_ungateable(job: &Spec) -> Result<()> {
    let unbatched = job.active_groups().find(|group| group.update.max_parallel == 0);
    let (why, hint) = match (job.kind(), unbatched) {
        _ if job.periodic.is_some() => ("it is periodic".into(), PLAIN_RUN),
        _ if job.parameterized_job.is_some() => ("it is parameterized".into(), PLAIN_RUN),
        (kind @ ("batch" | "sysbatch"), _) => (format!("it is a {kind} job"), PLAIN_RUN),
        _ if job.stop => ("it is marked as stopped".into(), "remove \"Stop\" from the file"),
        (_, Some(group)) => {
            (format!("group \"{}\" has max_parallel = 0", group.name), "set max_parallel to 1 or more")
        }
        _ if job.multiregion.is_some() => {
            return Err(Error::usage(format!("\"{}\" is a multiregion job, which cannot be gated", job.id))
                .hint(PLAIN_RUN));
        }
        _ => return Ok(()),
    };
    Err(no_deployment(job, &why).hint(hint))
}

pub fn refuse_old_system_job(job: &Spec, servers: &Members) -> Result<()> {
    match servers.oldest_release() {
        Some((major, minor)) if job.kind() == "system" && (major, minor) < (1, 11) => Err(no_deployment(
            job,
            &format!("it is a system job and Nomad {major}.{minor} is older than 1.11"),
        )
        .hint(PLAIN_RUN)),
        _ => Ok(()),
    }
}

fn no_deployment(job: &Spec, why: &str) -> Error {
    Error::usage(format!("job \"{}\" gets no deployment to gate, because {why}", job.id))
}

impl Spec {
    /// The catalog reads that gating it will take, as far as they are known in advance.
    pub fn queries(&self) -> Vec<Query> {
        let services = self.active_groups().flat_map(|group| Expectation::in_advance(self, group).services());
        let mut queries: Vec<Query> = services.filter_map(|service| service.query().cloned()).collect();
        queries.sort();
        queries.dedup();
        queries
    }
}

impl Prepared {
    pub fn queries(&self) -> Vec<Query> {
        self.own.spec.queries()
    }

    pub fn job_settings(&self) -> BTreeMap<String, String> {
        self.own.spec.settings()
    }

    /// Refuses a job that could never pass, and returns warnings about what the gate cannot protect.
    pub fn review(&self, policy: &Policy, require_checks: bool) -> Result<Vec<String>> {
        let mut warnings: Vec<String> = Vec::new();
        warnings.extend(
            Some(tidy(&self.plan.warnings))
                .filter(|text| !text.is_empty())
                .map(|text| format!("Nomad says: {text}")),
        );
        for group in self.own.spec.active_groups() {
            let services = Expectation::in_advance(&self.own.spec, group).services();
            let soak = policy.soak(group.update.timing(), &services);
            refuse_long_soak(group, soak)?;
            for gap in unchecked(group, &services) {
                if require_checks {
                    return Err(Error::usage(gap).hint("add a check, or leave out --require-checks"));
                }
                warnings.push(gap);
            }
            warnings.extend(slow_checks(&services, soak));
            warnings.extend(self.unprotected(group));
        }
        Ok(warnings)
    }

    /// For each group, how many old allocations the submission itself stops, and how many it wants.
    pub fn first_stops(&self) -> BTreeMap<String, (usize, usize)> {
        let stops = |group: &Group| {
            let changes = self.changes(group);
            (group.name.clone(), (changes.destructive_update + changes.stop, group.count()))
        };
        self.own.spec.active_groups().map(stops).collect()
    }

    /// The job as it runs now, to count what is serving.
    pub fn standing(&self) -> Option<Deployment> {
        Some(Deployment::standing(&self.nomad, &self.history, self.history.current()?))
    }

    pub(super) fn changes(&self, group: &Group) -> Changes {
        self.plan.annotations.groups.get(&group.name).copied().unwrap_or_default()
    }

    fn unprotected(&self, group: &Group) -> Vec<String> {
        let (name, update, changes) = (&group.name, &group.update, self.changes(group));
        let mut warnings = Vec::new();
        let is_whole = changes.ignore + changes.in_place_update == 0 && changes.canary == 0;
        if changes.destructive_update > 0 && is_whole {
            warnings.push(format!(
                "group \"{name}\" is replaced all at once (max_parallel {}, no canary), before the gate can hold anything; lower max_parallel or add a canary",
                update.max_parallel
            ));
        }
        let mut diffs = self.plan.diff["TaskGroups"].as_array().into_iter().flatten();
        if changes.in_place_update > 0 && diffs.any(|diff| diff["Name"] == **name && changes_a_service(diff))
        {
            warnings.push(format!(
                "the services or checks of group \"{name}\" change in place, in every allocation at once; change a task's env too to roll them out in batches"
            ));
        }
        if update.auto_promote && self.borrowed().is_none() {
            warnings.push(format!(
                "Nomad promotes group \"{name}\" by itself (auto_promote), and starts the next batch before the canaries have soaked in their new form"
            ));
        }
        if let Some(metrics) = self.plan.failed_groups.get(name) {
            warnings.push(format!("group \"{name}\" cannot be placed as things are: {}", metrics.explain()));
        }
        warnings
    }
}

fn refuse_long_soak(group: &Group, soak: Duration) -> Result<()> {
    let timing = group.update.timing();
    if soak < timing.healthy_deadline {
        return Ok(());
    }
    let (name, soak, deadline) = (&group.name, span(soak), span(timing.healthy_deadline));
    Err(Error::usage(format!("group \"{name}\" needs a soak of {soak}, which does not fit in its healthy deadline of {deadline}"))
        .hint("raise healthy_deadline, or let its checks start as critical: one that starts as passing needs time to fail"))
}

fn unchecked(group: &Group, services: &[ExpectedService]) -> Vec<String> {
    if services.is_empty() {
        return vec![format!(
            "group \"{}\" has no service, so it counts as good once it is running",
            group.name
        )];
    }
    let bare = services.iter().filter(|service| service.checks.is_empty());
    bare.map(|s| {
        format!("service \"{}\" has no check, so it counts as good once it is registered and running", s.name)
    })
    .collect()
}

fn slow_checks(services: &[ExpectedService], soak: Duration) -> Vec<String> {
    let checks = services.iter().flat_map(|service| service.checks.iter().map(move |check| (service, check)));
    let slow = checks.filter(|(_, check)| check.interval > soak && check.tolerance != Tolerance::Anything);
    let warning = slow.map(|(service, check)| {
        format!(
            "check \"{}\" of \"{}\" runs every {}, so one pass is enough for a soak of {}; raise min_healthy_time",
            check.name, service.name, span(check.interval), span(soak)
        )
    });
    warning.collect()
}

fn changes_a_service(diff: &Value) -> bool {
    let list = |key: &str| diff[key].as_array().into_iter().flatten();
    list("Objects").any(|object| object["Name"] == "Service" && object["Type"] != "None")
        || list("Tasks").any(changes_a_service)
}
