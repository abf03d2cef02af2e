//! The lines of `lint`: every finding with its advice, or a table of the jobs at risk.

use console::style;

use crate::{
    lifecycle::drain::job_name,
    lint::{Finding, JobReport, Report, Severity},
    model::{Secrets, counted, plain, prose},
};

/// The width of a severity, and of the space after it.
const INDENT: usize = 8;

pub fn details(report: &Report, secrets: &Secrets) -> Vec<String> {
    let mut lines = Vec::new();
    for job in report.jobs.iter().filter(|job| !job.findings.is_empty()) {
        lines.push(style(plain(&job_name(&job.key))).bold().to_string());
        lines.extend(job.findings.iter().flat_map(|it| finding(it, secrets)));
    }
    lines.push(total(report));
    if report.findings().next().is_some() {
        lines.push(
            "to silence a finding, name it in the job's meta: sluicegate_lint_ignore = \"NAME, NAME\"".into(),
        );
    }
    lines
}

fn finding(Finding { name, severity, harm, advice, lines, .. }: &Finding, secrets: &Secrets) -> Vec<String> {
    let heading = format!("  {}  {}", mark(*severity), style(name).bold());
    let sentences = [harm, advice].map(|text| format!("  {:INDENT$}{}", "", prose(text, secrets)));
    let code = lines.iter().map(|line| format!("  {:INDENT$}  {line}", ""));
    [heading].into_iter().chain(sentences).chain(code).chain([String::new()]).collect()
}

pub fn table(report: &Report) -> Vec<String> {
    let at_risk = report.jobs.iter().filter_map(|job| Some((job.risk?, plain(&job_name(&job.key)), job)));
    let at_risk: Vec<(Severity, String, &JobReport)> = at_risk.collect();
    let Some(width) = at_risk.iter().map(|(_, name, _)| name.chars().count().max("JOB".len())).max() else {
        return vec![total(report)];
    };
    let row = |(risk, name, job): &(Severity, String, &JobReport)| {
        let mut names: Vec<String> = job.findings.iter().map(|finding| finding.name.to_string()).collect();
        names.dedup();
        format!("{}  {name:width$}  {}", mark(*risk), names.join(", "))
    };
    let heading = style(format!("{:INDENT$}{:width$}  FINDINGS", "RISK", "JOB")).bold().to_string();
    let end = [String::new(), total(report), "for the lines to add, run: sluicegate lint JOB".into()];
    [heading].into_iter().chain(at_risk.iter().map(row)).chain(end).collect()
}

fn mark(severity: Severity) -> String {
    let word = style(format!("{severity:6}"));
    match severity {
        Severity::High => word.red(),
        Severity::Medium => word.yellow(),
        Severity::Low => word,
    }
    .to_string()
}

fn total(Report { jobs }: &Report) -> String {
    let findings: usize = jobs.iter().map(|job| job.findings.len()).sum();
    let at_risk = jobs.iter().filter(|job| job.risk.is_some()).count();
    let found = match findings {
        0 => format!("no finding in {}", counted(jobs.len(), "job")),
        _ if at_risk == jobs.len() => {
            format!("{} in {}", counted(findings, "finding"), counted(at_risk, "job"))
        }
        _ => format!("{} in {at_risk} of {}", counted(findings, "finding"), counted(jobs.len(), "job")),
    };
    match jobs.iter().map(|job| job.silenced.len()).sum::<usize>() {
        0 => found,
        silenced => format!("{found}; {silenced} silenced"),
    }
}
