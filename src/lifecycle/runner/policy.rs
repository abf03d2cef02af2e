//! The policy that a rollout is gated by, or why it can only be held.

use super::state::Runner;
use crate::{
    lifecycle::{adopt::Origin, case::Case, settings::Chosen, zero_downtime::disruptions},
    model::{Capabilities, GroupNeeds, Instances, OnFailure, Policy, Resolved, Result, Role, Version},
};

/// An error ends a command, and is a hold for a gatekeeper that stays.
pub fn resolve(
    Runner { case, task, .. }: &Runner<'_>,
    chosen: &Chosen,
    version: &Version,
    can: &Capabilities,
) -> Result<Resolved> {
    let (conduct, change) = (case.request.conduct, case.change());
    let (mut resolved, mut refusal) = match chosen.resolve() {
        Ok(resolved) => (resolved, None),
        Err(error) => (Resolved::default(), Some(error)),
    };
    let policy = &mut resolved.policy;
    (policy.stays, policy.ungated) = (conduct.stays, case.request.is_forced());
    let unknown = unknown_settings(case).filter(|_| !policy.ungated);
    // A job's `auto_revert` is about a change. A restart or a drain makes none, and a rollback undoes one.
    let goes_back = change.rolls_back_to.is_some();
    let cannot_revert = (case.lacks_version() || goes_back) && policy.on_failure == Some(OnFailure::Revert);
    let has_no_policy = (change.maintenance.is_some() || goes_back) && policy.on_failure.is_none();
    if refusal.is_some() || unknown.is_some() || cannot_revert || has_no_policy {
        policy.on_failure = Some(OnFailure::Fail);
    }
    // A version that only repeats the stable one is a restart, even if its record is lost.
    let is_change = !case.target.revert_target(version).is_ok_and(|stable| stable.content == version.content);
    if !is_change && !version.temporary.is_empty() && change.submission(Role::Adopted).is_some() {
        policy.on_failure.get_or_insert(OnFailure::Fail);
    }
    // Its two versions can run together, and a count that stays raised invites an autoscaler to go on with it.
    if version.temporary.has_spares() {
        policy.on_failure.get_or_insert(OnFailure::Revert);
    }
    let own = |group: &GroupNeeds| GroupNeeds {
        timing: change
            .borrowed
            .as_ref()
            .map_or(group.timing, |borrowed| borrowed.timing(&group.name, group.timing)),
        ..group.clone()
    };
    let groups = Vec::from_iter(version.groups.iter().map(own));
    // A revert has the soak of the version that failed, which its own deadlines were not chosen for.
    for group in groups.iter().filter(|_| change.revert.is_some()) {
        policy.make_time_for(group.timing, policy.soak(group.timing, &group.services));
    }
    refusal = refusal.or_else(|| chosen.refuse_unfit(policy, can, &groups).err());
    // Nothing can be released in a rollout that has ended, so bad settings need not keep it open.
    let is_moot = task.only_closes || case.is_following() || task.lacks_consul && !policy.ungated;
    match refusal {
        Some(error) if !conduct.stays && !is_moot => return Err(error),
        refusal => policy.unfit = unknown.or(refusal.map(|error| error.with_hint())),
    }
    Ok(resolved)
}

fn unknown_settings(case: &Case) -> Option<String> {
    let gate = case.name.command("gate");
    let why = match &case.records.unreadable {
            _ if !case.change().settings_unknown || case.instances != Instances::OfRollout => return None,
            Some(error) => format!("its settings cannot be read, because {error}; gate it with the newer sluicegate that wrote them"),
            None => "it was submitted by `sluicegate run`, and that command's settings are not on record; check --kv-prefix, run the same command again".into(),
        };
    Some(format!("{why}, or gate it by the target's own settings with `{gate} --take-over`"))
}

pub fn warn_of_limits(Runner { case, origin, .. }: &Runner<'_>, version: &Version, policy: &Policy) {
    let wanted = policy.zero_downtime;
    if policy.ignored_checks.pieces().next().is_some() && !policy.ungated && version.is_rolling_out() {
        case.warn(
            "Consul still counts an ignored check, so clients will not find a new instance that fails it",
        );
    }
    version.cautions.iter().for_each(|caution| case.warn(caution));
    version.disruption.iter().flat_map(|found| disruptions(wanted, found)).for_each(|cause| case.warn(cause));
    let is_past_us = !version.is_borrowed && *origin == Origin::New && case.request.submit().is_none();
    if is_past_us && wanted.is_asked_for() && case.target.capabilities.takes_temporary_values {
        case.warn(
                "only `sluicegate run` can add extra instances and a shutdown delay, and it did not submit this version",
            );
    }
    let change = case.change();
    let is_guess = *origin == Origin::New
        && !change.settings_unknown
        && case.request.submit().is_none()
        && !case.is_following();
    if is_guess
        && version.is_borrowed
        && case.target.capabilities.forgets_own_values
        && change.borrowed.is_none()
    {
        case.warn(
                "the job's own update settings are not on record, so it will not be reverted, promoted or handed back; \
                 check --kv-prefix, or use `sluicegate run` with its file",
            );
    } else if change.revert.is_some() && !change.controls(version) {
        case.warn("the platform judges this revert by itself, so it can only be watched");
    }
}

/// Gives a rollout's policy its analysis, or says why it cannot have it. What goes back to a version that has
/// served, or changes none, must not wait for traffic or for Prometheus.
pub fn add_analysis(case: &mut Case, resolved: &Resolved, version: &Version, policy: &mut Policy) {
    let change = case.change();
    let is_move = change.maintenance.as_ref().is_some_and(|it| it.purpose.is_move());
    let is_over = change.outcome.is_some() || change.hands_back() || case.target.is_second_pass(version);
    if is_move || change.goes_back() || is_over || policy.ungated || policy.watch_only {
        return;
    }
    let memory = &mut case.records.record.change.memory;
    // After a first version that failed, the next is a first version too.
    let is_first = !memory.unproven.is_empty() && !case.target.has_proven_version();
    if is_first && memory.baselines.is_empty() {
        memory.baselines.extend(version.groups.iter().map(|it| (it.name.clone(), Default::default())));
    }
    let gate = case.name.command("gate");
    policy.analyses_after_release = case.target.capabilities.withholds_requests;
    let mut groups =
        resolved.analysis.iter().flat_map(|it| &it.metrics).filter_map(|metric| metric.group.as_ref());
    let unknown = groups.find(|name| version.groups.iter().all(|group| group.name != **name));
    match (&resolved.analysis, &resolved.analysis_name) {
        (Some(_), _) if unknown.is_some() => {
            policy.cannot_analyse = unknown.map(|name| format!("the analysis is for group \"{name}\", which does not exist; run `{gate}` with a corrected --analysis FILE"));
        }
        (Some(analysis), _) if case.request.has_prometheus => policy.analysis = Some(analysis.clone()),
        (Some(_), _) => {
            policy.cannot_analyse = Some(format!(
                "this rollout has an analysis, and its gatekeeper has no Prometheus; run `{gate}` with --prometheus-addr"
            ));
        }
        (None, Some(name)) => {
            policy.cannot_analyse = Some(format!(
                "the target asks for the analysis \"{name}\", which its gatekeeper lacks; give a supervisor --analysis {name}=FILE, or run `{gate}` with --analysis FILE"
            ));
        }
        (None, None) => {}
    }
}
