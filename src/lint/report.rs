//! The findings of each job, without those that it has silenced, and the jobs in the order of their risk.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use serde::Serialize;

use super::{
    batches, checks, coverage, delays,
    finding::{Finding, Rule, Severity},
    templates,
};
use crate::model::{GroupFacts, JobFacts, Key, LINT_IGNORE, Selection};

#[derive(Debug, Serialize)]
pub struct Report {
    /// The riskiest first.
    pub jobs: Vec<JobReport>,
}

#[derive(Debug, Serialize)]
pub struct JobReport {
    pub job: String,
    pub key: Key,
    /// The severity of the job's worst finding.
    pub risk: Option<Severity>,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// The names of the findings that it would have, and has silenced.
    pub silenced: BTreeSet<Rule>,
}

impl Report {
    /// Lints the jobs. `shutdown_delay` is the delay that clients need, if a flag gives one. `supervisors` are the
    /// selections of the running supervisors, if they are known.
    pub fn of(
        jobs: &[JobFacts],
        shutdown_delay: Option<Duration>,
        supervisors: Option<&[Selection]>,
    ) -> Self {
        let mut jobs: Vec<JobReport> =
            jobs.iter().map(|job| JobReport::of(job, shutdown_delay, supervisors)).collect();
        jobs.sort_by_cached_key(|job| {
            let count = |severity: Severity| job.findings.iter().filter(|it| it.severity == severity).count();
            (Reverse([Severity::High, Severity::Medium, Severity::Low].map(count)), job.key.clone())
        });
        Self { jobs }
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.jobs.iter().flat_map(|job| &job.findings)
    }
}

impl JobReport {
    fn of(job: &JobFacts, shutdown_delay: Option<Duration>, supervisors: Option<&[Selection]>) -> Self {
        let resolved = job.settings.resolve();
        let needed =
            shutdown_delay.or(resolved.as_ref().ok().and_then(|it| it.policy.zero_downtime.shutdown_delay));
        let of_group = |group: &GroupFacts| {
            let all = batches::findings(group)
                .into_iter()
                .chain(templates::findings(&job.name, group))
                .chain(checks::findings(group))
                .chain(delays::findings(group, needed));
            Vec::from_iter(all.map(|finding| Finding { group: Some(group.name.clone()), ..finding }))
        };
        let mut findings: Vec<Finding> = job.groups.iter().flat_map(of_group).collect();
        findings.extend(supervisors.and_then(|supervisors| coverage::finding(job, supervisors)));
        findings.extend(resolved.err().map(|error| {
            let harm = format!("sluicegate would refuse or hold its next rollout, because {error}.");
            Finding::new(
                Rule::BadSetting,
                harm,
                format!("In its meta, {}.", error.hint.unwrap_or_default()),
                &[],
            )
        }));

        let (ignored, slips) = ignored_rules(job);
        let silenced = findings.extract_if(.., |it| ignored.contains(&it.name)).map(|it| it.name).collect();
        findings.extend(slips);
        findings.sort_by_key(|finding| finding.name);
        let (risk, key) = (findings.first().map(|worst| worst.severity), job.name.key.clone());
        Self { job: job.name.target.clone(), key, risk, findings, silenced }
    }
}

/// The rules that the job silences, and a finding for each name in its list that is not a rule.
fn ignored_rules(job: &JobFacts) -> (Vec<Rule>, Vec<Finding>) {
    let list = job.settings.0.get(LINT_IGNORE).map_or("", String::as_str);
    let (mut rules, mut slips) = (Vec::new(), Vec::new());
    for name in list.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty()) {
        match Rule::ALL
            .into_iter()
            .find(|rule| rule.to_string().eq_ignore_ascii_case(&name.replace('_', "-")))
        {
            Some(rule) => rules.push(rule),
            None => slips.push(Finding::new(
                Rule::BadSetting,
                format!(
                    "sluicegate_{LINT_IGNORE} names \"{name}\", which is not the name of a finding, so it silences nothing."
                ),
                format!("The findings are {}.", Rule::ALL.map(|rule| rule.to_string()).join(", ")),
                &[],
            )),
        }
    }
    (rules, slips)
}
