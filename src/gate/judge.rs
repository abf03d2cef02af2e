//! Whether one instance is good at this moment.

use super::matching::{pair, pair_off};
use crate::model::{
    Blind, Check, Entry, ExpectedCheck, ExpectedService, Form, Instance, Observation, Pattern, Policy,
    Reason, Run, Source, Tolerance,
};

/// Returns the checks that show an instance to be good, or the reason why it is not good.
pub fn judge<'a>(
    instance: &'a Instance,
    seen: &'a Observation,
    policy: &Policy,
) -> Result<Vec<&'a Check>, Reason> {
    match &instance.run {
        Run::Running => {}
        _ if instance.runs_under(policy) => {}
        Run::Starting(words) | Run::Crashed(words) | Run::Stopping(words) | Run::Stopped(words) => {
            return Err(Reason::NotRunning(words.clone()));
        }
    }
    let services: Vec<&ExpectedService> = policy.awaited(&instance.services).collect();
    let entries = own_entries(instance, seen, policy)?;
    let fits = |service: usize, entry: usize| misfit(services[service], entries[entry], policy).is_none();
    let pairs = pair(services.len(), entries.len(), fits);
    if let Some(unpaired) = pairs.iter().position(Option::is_none) {
        let service = services[unpaired];
        let mut spare = (0..entries.len()).filter(|entry| !pairs.contains(&Some(*entry))).map(|i| entries[i]);
        let near_miss =
            spare.find(|entry| service.owns(entry)).and_then(|entry| misfit(service, entry, policy));
        return Err(near_miss.unwrap_or_else(|| Reason::NotRegistered { service: service.name.to_string() }));
    }
    let mut evidence = Vec::new();
    for (service, entry) in services.iter().zip(pairs.into_iter().flatten()) {
        evidence.extend(healthy(service, entries[entry], instance.echoes, policy)?);
    }
    Ok(evidence)
}

pub fn is_serving(instance: &Instance, seen: &Observation, policy: &Policy) -> bool {
    !instance.is_withheld
        && judge(instance, seen, policy).is_ok()
        && unconfirmed(instance, seen, policy).is_none()
}

/// Why the catalog does not show yet that this instance has been approved.
pub fn unconfirmed(instance: &Instance, seen: &Observation, policy: &Policy) -> Option<Reason> {
    if instance.echoes.is_empty() {
        return None;
    }
    own_entries(instance, seen, policy).ok()?.into_iter().find_map(|entry| {
        let mut echoes = entry
            .checks
            .iter()
            .filter(|check| instance.echoes.contains(&check.name.as_str()) && !policy.ignores(entry, check));
        let check = echoes.find(|check| !policy.tolerance().accepts(check.status))?;
        Some(Reason::CheckFailing {
            service: entry.name.clone(),
            check: check.name.clone(),
            status: check.status,
            output: check.output.clone(),
        })
    })
}

/// The entries that carry one of this instance's IDs, each once.
pub fn own_entries<'a>(
    instance: &'a Instance,
    seen: &'a Observation,
    policy: &Policy,
) -> Result<Vec<&'a Entry>, Reason> {
    let mut own: Vec<&Entry> = Vec::new();
    for service in policy.awaited(&instance.services) {
        let consider = |entry: &'a Entry| {
            if service.owns(entry)
                && own.iter().all(|known| (&known.node, &known.id) != (&entry.node, &entry.id))
            {
                own.push(entry);
            }
        };
        let unseen = |blind: &Blind| Reason::Unseen(Some(blind.0.clone()));
        match &service.source {
            Source::Catalog(query) => {
                let entries =
                    seen.catalog.get(query).ok_or(Reason::Unseen(None))?.as_ref().map_err(unseen)?;
                service.marks.iter().flat_map(|mark| entries.candidates(mark)).for_each(consider);
            }
            Source::Platform(sight) => sight.as_ref().map_err(unseen)?.iter().for_each(consider),
        }
    }
    Ok(own)
}

/// Why this entry is not the whole registration of this service.
fn misfit(expected: &ExpectedService, entry: &Entry, policy: &Policy) -> Option<Reason> {
    let service = || entry.name.clone();
    if !expected.owns(entry) || !expected.name.matches(&entry.name) {
        return Some(Reason::NotRegistered { service: expected.name.to_string() });
    }
    if expected.form.as_ref().is_some_and(|form| !has_form(entry, form)) {
        return Some(Reason::OldForm { service: service() });
    }
    let found: Vec<&Check> =
        entry.checks.iter().filter(|check| !check.on_node && !check.maintenance).collect();
    let required: Vec<&ExpectedCheck> = policy.required(expected).collect();
    let pairs = pair(required.len(), found.len(), |a, b| required[a].name.matches(&found[b].name));
    let missing = required[pairs.iter().position(Option::is_none)?];
    Some(Reason::CheckMissing { service: service(), check: missing.name.to_string() })
}

fn has_form(entry: &Entry, form: &Form) -> bool {
    let meta: Vec<(&String, &String)> = entry.meta.iter().collect();
    let same_pair = |a: &(Pattern, Pattern), b: &(&String, &String)| a.0.matches(b.0) && a.1.matches(b.1);
    form.tags.as_ref().is_none_or(|tags| pair_off(tags, &entry.tags, |a, b| a.matches(b)))
        && form.meta.as_ref().is_none_or(|pairs| pair_off(pairs, &meta, same_pair))
        && entry.checks.iter().all(|check| !form.outdated_checks.contains(&check.id))
}

/// Returns the checks that show an entry to be healthy, or why it is not. Checks that nobody expected count too, since
/// they keep the entry from clients all the same.
fn healthy<'a>(
    expected: &ExpectedService,
    entry: &'a Entry,
    echoes: &[&str],
    policy: &Policy,
) -> Result<Vec<&'a Check>, Reason> {
    let (service, node) = (|| entry.name.clone(), || entry.node.clone());
    let mut checks: Vec<&Check> = entry.checks.iter().collect();
    // The widest cause is the one to report.
    checks.sort_by_key(|check| (!check.maintenance, !check.on_node));
    let mut evidence = Vec::new();
    for check in checks {
        let is_ignored = policy.ignores(entry, check) || echoes.contains(&check.name.as_str());
        let tolerance = if is_ignored { Tolerance::Anything } else { tolerance(expected, check) };
        let tolerance = tolerance.max(policy.tolerance());
        if check.maintenance || !tolerance.accepts(check.status) {
            let (name, status, output) = (check.name.clone(), check.status, check.output.clone());
            return Err(match (check.maintenance, check.on_node) {
                (true, true) => Reason::NodeMaintenance { node: node() },
                (true, false) => Reason::ServiceMaintenance { service: service() },
                (false, true) => Reason::NodeCheckFailing { node: node(), check: name, status, output },
                (false, false) => Reason::CheckFailing { service: service(), check: name, status, output },
            });
        }
        if tolerance != Tolerance::Anything {
            evidence.push(check);
        }
    }
    Ok(evidence)
}

/// Which statuses are accepted for this check. If it matches several expected checks, the strictest decides.
fn tolerance(service: &ExpectedService, check: &Check) -> Tolerance {
    let by_id = service.checks.iter().find(|expected| expected.ids.contains(&check.id));
    let by_name =
        service.checks.iter().filter(|expected| !check.on_node && expected.name.matches(&check.name));
    by_id
        .or(by_name.min_by_key(|expected| expected.tolerance))
        .map(|found| found.tolerance)
        .unwrap_or_default()
}
