//! Whether the entries of an instance that was restarted in place describe it as it is since the restart.

use std::time::Duration;

use super::judge::own_entries;
use crate::model::{ExpectedService, Instance, Observation, Policy, Reason};

/// Why the soak of a restarted instance cannot start yet, although its entries pass. `running_for` counts from when it
/// was first seen to run again.
pub fn unproven(
    instance: &Instance,
    seen: &Observation,
    policy: &Policy,
    running_for: Duration,
) -> Option<Reason> {
    let restart = instance.restarted.as_ref()?;
    let entries = own_entries(instance, seen, policy).ok()?;
    let is_of_restarted_task = |service: &ExpectedService| {
        service.task.as_ref().is_some_and(|task| restart.tasks.is_empty() || restart.tasks.contains(task))
    };
    policy.awaited(&instance.services).find_map(|service| {
        let entry = entries.iter().find(|entry| service.owns(entry))?;
        let is_registered_anew = restart.tasks.is_empty() || is_of_restarted_task(service);
        if is_registered_anew && service.query().is_some() && entry.create_index <= restart.registered_at {
            return Some(Reason::FromBefore { service: entry.name.clone() });
        }
        // A task's own service is registered once the task runs. Any other may have been checked before the restart.
        let mut checks = policy.required(service).filter(|_| !is_of_restarted_task(service));
        let check = checks.find(|check| running_for < check.time_to_report())?;
        Some(Reason::NotChecked { check: check.name.to_string() })
    })
}
