//! Whether an instance goes on answering until its clients know that it has left the catalog.

use std::{collections::BTreeSet, time::Duration};

use super::{
    batches::must_go_down,
    finding::{Finding, Rule},
};
use crate::model::{GroupFacts, ServiceFacts, span, usual_delay};

/// `needed` is the delay that a flag or the job asks for.
pub fn findings(group: &GroupFacts, needed: Option<Duration>) -> Vec<Finding> {
    // If clients have nowhere else to go, a delay only makes their outage longer.
    if must_go_down(group) {
        return Vec::new();
    }
    let least = needed.unwrap_or(usual_delay(group.has_traefik_tags));
    let who = if needed.is_none() && group.has_traefik_tags { "Traefik" } else { "a proxy" };
    // One `shutdown_delay` line fixes all the services of a task, or of the group, so each of those gets one finding.
    let mut owners = BTreeSet::new();
    let short = group
        .services
        .iter()
        .filter(|service| service.shutdown_delay < least && owners.insert(&service.task));
    let late = group.services.iter().filter(|service| service.leaves_late).map(leaves_late);
    short.map(|service| too_short(group, service, least, who)).chain(late).collect()
}

fn too_short(group: &GroupFacts, service: &ServiceFacts, least: Duration, who: &str) -> Finding {
    let (rule, when) = match service.shutdown_delay {
        Duration::ZERO => (Rule::NoShutdownDelay, "as".into()),
        delay => (Rule::ShortShutdownDelay, format!("{} after", span(delay))),
    };
    let harm = format!(
        "An instance stops {when} service \"{}\" leaves the catalog, and {who} can send it requests for {}.",
        service.name,
        span(least)
    );
    let place = service
        .task
        .as_ref()
        .map_or_else(|| format!("group \"{}\"", group.name), |task| format!("task \"{task}\""));
    let line = format!("shutdown_delay = \"{}s\"", least.as_secs_f64());
    Finding::new(rule, harm, format!("Set in {place}:"), &[&line])
}

fn leaves_late(service: &ServiceFacts) -> Finding {
    let harm = format!(
        "Service \"{}\" leaves the catalog only after other tasks of its group have stopped, so it gets requests that it may not be able to answer.",
        service.name
    );
    let task = service.task.as_deref().unwrap_or_default();
    Finding::new(
        Rule::ServiceLeavesLate,
        harm,
        format!("Move its service block out of task \"{task}\" and into the group."),
        &[],
    )
}
