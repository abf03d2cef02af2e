//! What a rollout that has succeeded leaves for whoever watches its version.

use crate::{
    lifecycle::{case::Case, request::Goal},
    model::{InstanceState, OnFailure, Outcome, Resolved, Sequel, Summary, Verb, Version, Watch, WayBack},
};

/// For the progress in hand, which has just ended with a success.
pub fn after_success(case: &Case) -> Option<Box<Watch>> {
    let (target, progress) = (&case.target, &case.records.progress);
    // On a platform that keeps no versions, the number of the current one moves on.
    let has_moved_on = target.capabilities.no_versions.is_some() && progress.rollout == case.name.id;
    let version = target.version(progress.version).or(target.current().filter(|_| has_moved_on))?;
    let resolved = case.settings_for(version).resolve().ok()?;
    let earlier = progress.watch.as_deref().filter(|earlier| earlier.release == version.release_digest());
    let has_way_back = progress.way_back == Some(WayBack::Rollback);
    let left_behind = progress.left_behind().filter(|_| progress.rolls_back_to.is_some());
    let mut watch = earlier.cloned().unwrap_or_else(|| Watch {
        version: progress.version,
        release: version.release_digest().into(),
        since: case.now().time,
        has_way_back,
        rolls_back: has_way_back && wants_rollback(case, version, &resolved),
        left_behind: left_behind.map(|(release, gone_bad)| (release.into(), gone_bad.clone())),
        ..Watch::default()
    });
    let let_through = progress.instances.iter().filter(|it| it.by_hand || it.state == InstanceState::Waived);
    watch.excused.retain(|id| progress.instance(id).is_none());
    watch.excused.extend(let_through.map(|instance| instance.id.clone()));
    Some(Watch { lasts: resolved.watch, ..watch }.into())
}

/// What a person has forced past the gate is never rolled back.
fn wants_rollback(case: &Case, version: &Version, resolved: &Resolved) -> bool {
    let progress = &case.records.progress;
    let own = case.change().borrowed.as_ref().or(version.own_values.as_ref());
    let job_does = own.is_some_and(|own| own.0.values().any(|group| group.auto_revert));
    let is_wanted = match resolved.policy.on_failure {
        None => job_does || version.temporary.has_spares(),
        Some(choice) => choice == OnFailure::Revert,
    };
    let is_forced = progress.overrides.iter().any(|done| done.verb == Verb::Force);
    is_wanted && !is_forced
}

/// A command stays if its flags or its job say so. One that is run again takes the watch up where it is.
pub fn sequel_of_command(case: &Case, summary: &Summary) -> Option<Sequel> {
    let (request, progress) = (&case.request, &case.records.progress);
    let gates = matches!(
        request.goal,
        Goal::Submit(_) | Goal::Maintain(_) | Goal::RestartWanted(_) | Goal::Gate | Goal::Override(..)
    );
    let is_done = matches!(summary.outcome, Outcome::Succeeded | Outcome::Unchanged) && !progress.is_open();
    let current = case.target.current().filter(|_| gates && is_done && !request.is_dry_run())?;
    let lasts = case.settings_over(&current.settings).resolve().ok()?.watch?;
    let is_on_record = progress.watch.as_ref().is_some_and(|watch| watch.release == current.release_digest());
    (is_on_record && !lasts.is_zero()).then(|| Sequel::Watch(case.name.clone()))
}
