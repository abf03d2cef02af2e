//! What can be said of a job before it is submitted: refusals and warnings.

use std::time::Duration;

use serde_json::Value;

use super::{
    Nomad, Prepared,
    client::{release_of, tidy},
    expect::Expectation,
    history::NO_FURTHER_DEPLOYMENT,
    spec::{Group, Job, Spec},
    wire::{Changes, Members, Node},
};
use crate::{
    http::patiently,
    model::{
        Error, ExpectedService, FirstStep, GroupNeeds, Names, OnFailure, Pattern, Policy, Quantity, Query,
        Result, Shape, Tolerance, span,
    },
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

impl Nomad {
    pub(super) async fn refuse_unfit_system_job(
        &self,
        job: &Job,
        shape: Shape,
        servers: &Members,
    ) -> Result<()> {
        let spec = job.shaped(shape).spec;
        if !spec.is_system() {
            return Ok(());
        }
        // One old client is enough for the scheduler to make no deployment.
        let nodes: Vec<Node> = patiently(|| self.http.read(self.get(&["nodes"]))).await?;
        let clients =
            nodes.iter().filter(|node| node.status == "ready").filter_map(|node| release_of(&node.version));
        if let Some((major, minor)) =
            clients.chain(servers.oldest_release()).min().filter(|oldest| *oldest < (1, 11))
        {
            let why = format!("it is a system job and Nomad {major}.{minor} is older than 1.11");
            return Err(no_deployment(&spec, &why).hint(PLAIN_RUN));
        }
        if spec.active_groups().any(|group| group.update.canary > 0) {
            return Err(Error::usage(
                "the canaries of a system job cannot be gated, because a pause does not hold their promotion",
            )
            .hint("pass --canary 0; each batch is gated anyway. Nothing was submitted"));
        }
        if matches!(shape.max_parallel, Some(Quantity::Percent(_))) {
            return Err(Error::usage(
                "a system job has no count that --max-parallel could be a percentage of",
            )
            .hint("give a count; nothing was submitted"));
        }
        Ok(())
    }
}

fn no_deployment(job: &Spec, why: &str) -> Error {
    Error::usage(format!("job \"{}\" gets no deployment to gate, because {why}", job.id))
}

impl Spec {
    /// The catalog reads that gating it will take, as far as they are known in advance.
    pub fn queries(&self, policy: &Policy) -> Vec<Query> {
        let mut queries: Vec<Query> =
            policy.awaited(&self.services()).filter_map(|s| s.query().cloned()).collect();
        queries.sort();
        queries.dedup();
        queries
    }

    fn services(&self) -> Vec<ExpectedService> {
        self.active_groups().flat_map(|group| Expectation::in_advance(self, group).services()).collect()
    }

    pub fn needs(&self) -> Vec<GroupNeeds> {
        let needs = |group: &Group| GroupNeeds {
            name: group.name.clone(),
            timing: group.update.timing(),
            services: Expectation::in_advance(self, group).services(),
        };
        self.active_groups().map(needs).collect()
    }
}

impl Prepared {
    pub(super) fn refusal(&self, policy: &Policy) -> Option<Error> {
        (self.history.bars_deployments() && !policy.ungated).then(|| {
            no_deployment(&self.own.spec, NO_FURTHER_DEPLOYMENT).hint(
                "roll it out with --force; once that deployment's allocations have ended, `nomad system gc` removes it",
            )
        })
    }

    /// Returns warnings about what the gate cannot protect.
    pub(super) fn review(&self, policy: &Policy, require_checks: bool) -> Result<Vec<String>> {
        let mut warnings = Vec::from_iter(self.leftover.clone());
        warnings.extend(
            Some(tidy(&self.plan.warnings))
                .filter(|text| !text.is_empty())
                .map(|text| format!("Nomad says: {text}")),
        );
        if policy.ungated {
            return Ok(warnings);
        }
        warnings.extend(self.idle_settings(policy));
        for group in self.held.spec.active_groups() {
            let services = awaited(&self.held.spec, group, policy);
            let soak = policy.soak(group.update.timing(), &services);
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

    pub(super) fn first_steps(&self) -> Vec<FirstStep> {
        let step = |group: &Group| {
            let changes = self.changes(group);
            let on_every_node =
                changes.place + changes.destructive_update + changes.in_place_update + changes.ignore;
            FirstStep {
                group: group.name.clone(),
                wanted: if self.own.spec.is_system() { on_every_node } else { group.count() },
                stopped: changes.destructive_update + changes.stop,
                left_dead: self
                    .left_dead
                    .get(&group.name)
                    .copied()
                    .filter(|_| changes.destructive_update + changes.canary == 0)
                    .unwrap_or(0)
                    .min(changes.ignore),
            }
        };
        self.own.spec.active_groups().map(step).collect()
    }

    pub(super) fn changes(&self, group: &Group) -> Changes {
        let changes = self.plan.annotations.groups.get(&group.name).copied().unwrap_or_default();
        if !self.held.spec.is_system() {
            return changes;
        }
        // That scheduler counts every update before it applies the limit, and every node as a placement.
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

    /// Settings that will not do what their user expects.
    fn idle_settings(&self, policy: &Policy) -> Vec<String> {
        let (services, mut warnings) = (self.own.spec.services(), Vec::new());
        let checks = services.iter().flat_map(|service| &service.checks).map(|check| &check.name).collect();
        let lists: [(&str, &Names, Vec<&Pattern>); 2] = [
            ("service", &policy.ignored_services, services.iter().map(|service| &service.name).collect()),
            ("check", &policy.ignored_checks, checks),
        ];
        for (what, ignored, known) in lists {
            let is_known = |name: &&str| {
                known.iter().any(|known| known.matches(name) || Names(known.to_string()).contains(name))
            };
            warnings.extend(
                ignored
                    .pieces()
                    .filter(|name| !is_known(name))
                    .map(|name| format!("the job has no {what} \"{name}\" to ignore")),
            );
        }
        if policy.max_failures.is_some() && policy.on_failure != Some(OnFailure::Continue) {
            warnings.push("--max-failures has no effect without --on-failure continue".into());
        }
        for group in self.own.spec.active_groups().filter(|_| self.borrowed().is_none()) {
            let (name, timing) = (&group.name, group.update.timing());
            if group.update.auto_revert && policy.on_failure == Some(OnFailure::Fail) {
                warnings.push(format!(
                    "Nomad reverts group \"{name}\" by itself (auto_revert), whatever --on-failure says"
                ));
            }
            let ours = policy.timing(timing).progress_deadline;
            if !timing.progress_deadline.is_zero() && (ours.is_zero() || ours > timing.progress_deadline) {
                let theirs = span(timing.progress_deadline);
                warnings.push(format!("Nomad still enforces the progress_deadline of group \"{name}\", {theirs}, since the job says manual"));
            }
        }
        warnings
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

/// The services and checks of this group that the policy does not ignore.
pub(super) fn awaited(job: &Spec, group: &Group, policy: &Policy) -> Vec<ExpectedService> {
    let narrowed = |service: &ExpectedService| ExpectedService {
        checks: policy.required(service).cloned().collect(),
        ..service.clone()
    };
    policy.awaited(&Expectation::in_advance(job, group).services()).map(narrowed).collect()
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
