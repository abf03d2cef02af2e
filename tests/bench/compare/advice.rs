//! The files that come of following what `sluicegate lint` prints for the plain one.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use sluicegate_lab::Lab;

use crate::{job_file::JobFile, program};

#[derive(Debug, Deserialize)]
struct Finding {
    name: String,
    advice: String,
    lines: Vec<String>,
}

impl Finding {
    /// With this one's lines, Nomad alone would never apply a new value, whether good or bad.
    fn needs_sluicegate(&self) -> bool {
        self.name == "template-restarts-all"
    }
}

/// Follows all the advice that Nomad alone can act on, and fails if any such finding remains.
pub fn for_nomad(lab: &Lab, plain: &JobFile) -> Result<JobFile> {
    let mut file = plain.clone();
    for finding in lint(lab, plain)?.into_iter().filter(|it| !it.needs_sluicegate()) {
        let is_for_group =
            ["in the group:", "in group \"web\":"].iter().any(|it| finding.advice.ends_with(it));
        ensure!(is_for_group, "the job file has no place for the lines of {finding:?}");
        file.group_lines.extend(finding.lines);
    }
    ensure!(!file.group_lines.is_empty(), "lint has no advice for the plain file");
    let left = lint(lab, &file)?;
    ensure!(left.iter().all(Finding::needs_sluicegate), "the advised file still has findings: {left:?}");
    Ok(file)
}

/// Adds only the lines by which a template asks for a gated restart.
pub fn for_sluicegate(lab: &Lab, plain: &JobFile) -> Result<JobFile> {
    let findings = lint(lab, plain)?.into_iter().filter(Finding::needs_sluicegate);
    Ok(JobFile { template_lines: findings.flat_map(|it| it.lines).collect(), ..plain.clone() })
}

fn lint(lab: &Lab, file: &JobFile) -> Result<Vec<Finding>> {
    let output = program::sluicegate(lab, "lint --output json").arg(program::write(lab, file)?).output()?;
    let mut report: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("lint has failed: {}", String::from_utf8_lossy(&output.stderr)))?;
    Ok(serde_json::from_value(report["jobs"][0]["findings"].take())?)
}
