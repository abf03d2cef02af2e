//! Whether a version that does not work would be noticed.

use super::finding::{Finding, Rule};
use crate::model::{GroupFacts, ServiceFacts};

const A_CHECK: [&str; 6] = [
    "check {",
    "  type     = \"http\"",
    "  path     = \"/health\"",
    "  interval = \"5s\"",
    "  timeout  = \"2s\"",
    "}",
];

pub fn findings(group: &GroupFacts) -> Vec<Finding> {
    let has_a_check = group.services.iter().any(|service| service.has_check);
    let ignored = (group.ignores_checks && has_a_check).then(|| checks_ignored(group));
    let unchecked = group.services.iter().filter(|service| !service.has_check).map(no_check);
    let presumed = group
        .services
        .iter()
        .flat_map(|service| service.presumed_checks.iter().map(move |check| starts_passing(service, check)));
    unchecked.chain(presumed).chain(ignored).collect()
}

fn no_check(ServiceFacts { name, .. }: &ServiceFacts) -> Finding {
    Finding::new(
        Rule::NoCheck,
        format!(
            "Service \"{name}\" has no check, so it gets requests before it can answer, and a version that never answers still counts as good."
        ),
        "Add a check to the service, such as:".into(),
        &A_CHECK,
    )
}

fn starts_passing(ServiceFacts { name, .. }: &ServiceFacts, check: &str) -> Finding {
    Finding::new(
        Rule::CheckStartsPassing,
        format!(
            "Check \"{check}\" of service \"{name}\" does not fail until it has run, so a new instance gets requests before it can answer."
        ),
        "Set in the check:".into(),
        &["initial_status = \"critical\""],
    )
}

fn checks_ignored(GroupFacts { name, .. }: &GroupFacts) -> Finding {
    Finding::new(
        Rule::ChecksIgnored,
        format!(
            "Nomad does not look at the checks of group \"{name}\", so a version that fails them replaces every instance."
        ),
        "Set in the group:".into(),
        &["update {", "  health_check = \"checks\"", "}"],
    )
}
