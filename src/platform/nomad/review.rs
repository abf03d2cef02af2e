//! What can be said of a job before it is submitted: refusals and warnings.

use std::time::Duration;

use super::{
    Prepared,
    client::tidy,
    expect::Expectation,
    history::NO_FURTHER_DEPLOYMENT,
    spec::{Group, Spec},
    ungateable::no_deployment,
};
use crate::model::{
    Error, ExpectedService, GroupNeeds, Names, OnFailure, Pattern, Policy, Protection, Query, Result,
    Tolerance, ZeroDowntime, span,
};

impl Spec {
    /// The catalog reads that gating this job will need, as far as they are known in advance.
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
            Some(tidy(&self.nomad.http.secrets().hide(&self.plan.warnings)))
                .filter(|text| !text.is_empty())
                .map(|text| format!("Nomad says: {text}")),
        );
        if policy.ungated || self.ungated.is_some() {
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
            warnings.extend(self.unprotected(group, policy.zero_downtime));
            warnings.extend(self.overruled(group, &services));
        }
        Ok(warnings)
    }

    /// Warnings about settings that have no effect, such as ignoring a check that the job does not have.
    fn idle_settings(&self, policy: &Policy) -> Vec<String> {
        let (services, mut warnings) = (self.own.spec.services(), Vec::new());
        let checks = services.iter().flat_map(|service| &service.checks).map(|check| &check.name).collect();
        let tasks = self.own.spec.active_groups().flat_map(|group| &group.tasks);
        let tasks: Vec<Pattern> =
            tasks.filter(|task| task.may_linger()).map(|task| task.name.as_str().into()).collect();
        let lists: [(&str, &Names, Vec<&Pattern>); 3] = [
            ("poststart task", &policy.ignored_tasks, tasks.iter().collect()),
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
        warnings
    }

    /// Warnings about what Nomad does by itself if the job is not borrowed: promoting, reverting and enforcing a
    /// deadline.
    pub(super) fn left_to_nomad(&self, policy: &Policy) -> Vec<String> {
        let (is_native, mut warnings) = (self.borrowed().is_none() && !policy.ungated, Vec::new());
        for group in self.own.spec.active_groups().filter(|_| is_native) {
            let (name, timing) = (&group.name, group.update.timing());
            if group.update.auto_promote {
                warnings.push(format!(
                    "Nomad promotes group \"{name}\" by itself (auto_promote), and starts the next batch before the canaries have soaked as ordinary instances"
                ));
            }
            if group.update.auto_revert && policy.on_failure == Some(OnFailure::Fail) {
                warnings.push(format!(
                    "Nomad reverts group \"{name}\" by itself (auto_revert), whatever --on-failure says"
                ));
            }
            let ours = policy.timing(timing).progress_deadline;
            if !timing.progress_deadline.is_zero() && (ours.is_zero() || ours > timing.progress_deadline) {
                let theirs = span(timing.progress_deadline);
                warnings.push(format!("Nomad still enforces the progress_deadline of group \"{name}\", {theirs}, because the job itself says health_check = \"manual\""));
            }
        }
        warnings
    }

    /// A warning if the group says `task_states` and has checks. Nomad would not look at those checks, but the gate
    /// does.
    fn overruled(&self, group: &Group, services: &[ExpectedService]) -> Option<String> {
        let checks = services.iter().flat_map(|service| &service.checks);
        let names: Vec<String> = checks
            .filter(|check| check.tolerance != Tolerance::Anything)
            .map(|check| check.name.to_string())
            .collect();
        let is_lax = self.own.spec.group(&group.name)?.update.health_check == "task_states";
        (is_lax && !names.is_empty()).then(|| {
            format!(
                "group \"{}\" says health_check = \"task_states\", but its checks must pass too, since clients depend on them; to leave a check out, pass --ignore-check {}",
                group.name,
                shell_words::quote(&names.join(","))
            )
        })
    }

    fn unprotected(&self, group: &Group, wanted: ZeroDowntime) -> Vec<String> {
        let (planned, can_surge) = (self.planned(), !self.held.spec.is_system());
        let (name, changes) = (&group.name, planned.changes(group));
        let mut warnings = Vec::new();
        // With protection on, a change that could break a service needs no warning here. It is rolled out in batches,
        // or `lifecycle` says why not.
        let is_planned_for = wanted.protection != Protection::Off && planned.could_break_a_service(group);
        if changes.in_place_update > 0 && planned.changes_a_service(group) && !is_planned_for {
            warnings.push(format!(
                "the services or checks of group \"{name}\" change in place, in every allocation at once; change a task's env too to roll them out in batches"
            ));
        }
        if let Some(metrics) =
            self.plan.failed_groups.get(name).filter(|_| {
                changes.canary + changes.destructive_update == 0 || !(can_surge && wanted.surges())
            })
        {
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
