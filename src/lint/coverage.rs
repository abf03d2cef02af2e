//! Whether a job's deployments are gated when something other than sluicegate submits them.

use super::finding::{Finding, Rule};
use crate::model::{JobFacts, Selection};

/// Reports a job that no supervisor covers. If no supervisor runs at all, only a job that relies on one is reported.
pub fn finding(job: &JobFacts, supervisors: &[Selection]) -> Option<Finding> {
    let (key, asks) = (&job.name.key, job.is_manual || job.settings.opts_in());
    let is_selected = supervisors.iter().any(|supervisor| supervisor.has(key));
    let is_covered = asks && is_selected || supervisors.iter().any(|supervisor| supervisor.adopts(key));
    // A system job cannot be adopted.
    let may_be_adopted = job.groups.iter().any(|group| group.count.is_some());
    if is_covered || job.settings.opts_out() || !asks && (supervisors.is_empty() || !may_be_adopted) {
        return None;
    }
    let harm = match job.is_manual {
        true => {
            "No supervisor covers it, so a deployment that sluicegate does not submit gets no verdict, and waits until it fails."
        }
        false => {
            "No supervisor covers it, so a deployment that sluicegate does not submit bypasses the gate and any freeze."
        }
    };
    let (advice, lines) = match (is_selected, asks) {
        (true, _) => ("Set in the job:", &["meta {", "  sluicegate_supervise = \"true\"", "}"][..]),
        (false, true) => ("Run a supervisor whose --namespace and --job include it.", &[][..]),
        (false, false) => ("Run a supervisor whose --namespace, --job and --adopt include it.", &[][..]),
    };
    Some(Finding::new(Rule::NotSupervised, harm.into(), advice.into(), lines))
}
