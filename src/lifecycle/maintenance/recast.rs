//! A restart or a drain as a rollout: its old instances, its new ones, their verdicts and its phase.

use std::{collections::BTreeSet, sync::Arc};

use crate::model::{
    Begun, Capabilities, Change, Instance, InstanceId, Maintenance, Outcome, Override, Phase, Record,
    Restarted, RolloutState, Run, Snapshot, TargetState, Temporary, Verdict, Verdicts, Version,
};

/// The open restart or drain of the current version that made no version, and the target with that as its rollout.
pub fn without_version(
    target: &TargetState,
    stored: &Record,
    or_ended: bool,
) -> Option<(TargetState, Change)> {
    let change = stored.without_version.as_deref()?;
    // One that was cut short has no verdict to repeat.
    let is_wanted = change.outcome.is_none_or(|outcome| or_ended && outcome != Outcome::Superseded);
    let is_meant = is_wanted && target.is_only_scaled_since(change.version);
    is_meant.then(|| (target.with_rollout_of(change), change.clone()))
}

impl TargetState {
    /// As it is, if another job has come since. A scaling is no other, and the change keeps its version's number.
    pub(in crate::lifecycle) fn with_rollout_of(&self, change: &Change) -> Self {
        let Some(current) = self.current().filter(|_| self.is_only_scaled_since(change.version)) else {
            return self.clone();
        };
        let version = Version {
            number: change.version,
            rollout: Some(RolloutState {
                id: change.rollout.clone(),
                phase: Phase::Running,
                reverted_to: None,
            }),
            is_held: true,
            not_gateable: None,
            is_borrowed: false,
            is_delay_step: false,
            temporary: Temporary::default(),
            ..current.clone()
        };
        let mut target = Self { versions: vec![version], ..self.clone() };
        target.name.purpose = change.maintenance.as_ref().map(|it| Arc::new(it.purpose.clone()));
        target.capabilities = Capabilities {
            no_revert: Some("it did not create a version".into()),
            left_by_failure: self.left_over(),
            ..Capabilities::default()
        };
        target
    }
}

/// Leaves any other rollout as it is. `sent` are the instances that this gatekeeper has restarted or stopped.
pub fn recast(snapshot: &mut Snapshot, change: &Change, overrides: &[Override], sent: &BTreeSet<InstanceId>) {
    let Some(maintenance) = change.maintenance.as_deref().filter(|it| !it.groups.is_empty()) else { return };
    let new = std::mem::take(&mut snapshot.instances).into_iter().map(|instance| (instance, true));
    let old = std::mem::take(&mut snapshot.old).into_iter().map(|instance| (instance, false));
    for (mut instance, mut is_new) in new.chain(old) {
        let is_listed = maintenance.instances.contains(&instance.id);
        if let Some(verdicts) = &maintenance.verdicts {
            instance.verdict = verdicts.is_approved(&instance.id, overrides).then_some(Verdict::Healthy);
            let is_scaled_away = matches!(instance.run, Run::Stopped(_))
                && snapshot
                    .groups
                    .iter()
                    .any(|it| it.name == instance.group && instance.number as usize >= it.desired);
            if is_scaled_away {
                continue;
            }
            // The rest of its group must be good too, as it must for a version that updates that in place.
            let is_later = instance.placement.as_ref().is_some_and(|at| at.created > verdicts.newest);
            is_new = maintenance.groups.contains_key(&instance.group)
                && (is_listed || is_later || instance.is_live());
        }
        if is_listed && !(is_new && instance.verdict == Some(Verdict::Healthy)) {
            let lost = maintenance.before_lost_turn(&instance.id).filter(|_| instance.is_live());
            let begun = change.memory.begun.get(&instance.id).or(lost.as_ref());
            is_new = maintenance.has_had_its_turn(&mut instance, begun, sent);
            instance.is_due = !is_new && instance.is_live();
        }
        if is_new { &mut snapshot.instances } else { &mut snapshot.old }.push(instance);
    }
    snapshot
        .groups
        .retain(|group| maintenance.verdicts.is_none() || maintenance.groups.contains_key(&group.name));
    for group in &mut snapshot.groups {
        // That is about a change, and this makes none.
        group.auto_revert = false;
        let Some(batches) = maintenance.groups.get(&group.name) else { continue };
        group.batch_size = batches.size;
        if let Some((soak, deadline)) = group.drain_timing.filter(|_| maintenance.purpose.is_move()) {
            group.timing = group.timing.at_least(soak, deadline);
        }
        // The job may have been scaled down since.
        if maintenance.verdicts.is_some() {
            group.desired = group.desired.min(batches.count);
        }
    }
    let is_due = snapshot.old.iter().any(|old| old.is_due);
    // A drain finds by itself what is left on its node, and moves it again.
    let is_passed_over = |instance: &Instance| {
        !maintenance.purpose.is_drain() && maintenance.was_passed_over(instance, overrides)
    };
    snapshot.phase = match (&maintenance.verdicts, &snapshot.phase) {
        (None, Phase::Succeeded) if is_due || snapshot.instances.iter().any(is_passed_over) => {
            Phase::Failed("an instance was approved outside sluicegate, before it was replaced".into())
        }
        (None, phase) | (_, phase @ Phase::Superseded(_)) => phase.clone(),
        (Some(verdicts), _) => verdicts.phase(change, overrides, !is_due && is_whole(snapshot)),
    };
}

fn is_whole(snapshot: &Snapshot) -> bool {
    let approved = snapshot.instances.iter().filter(|it| it.is_live() && it.verdict.is_some());
    snapshot
        .groups
        .iter()
        .all(|group| approved.clone().filter(|it| it.group == group.name).count() >= group.desired)
}

impl Maintenance {
    /// Whether an instance that was to be replaced still runs, although no person has let it through. Nomad's late
    /// verdict on the version before can approve an instance before its turn.
    fn was_passed_over(&self, instance: &Instance, overrides: &[Override]) -> bool {
        self.instances.contains(&instance.id)
            && instance.is_live()
            && !overrides.iter().any(|done| done.approves(&instance.id))
    }

    /// Says on the instance how far its turn has come.
    fn has_had_its_turn(
        &self,
        instance: &mut Instance,
        begun: Option<&Begun>,
        sent: &BTreeSet<InstanceId>,
    ) -> bool {
        let (Some(begun), tasks) = (begun, self.tasks_of(&instance.id)) else { return false };
        let has_restarted = instance.placement.as_ref().is_some_and(|now| {
            let mut asked = now.restarts.iter().filter(|(task, _)| tasks.is_empty() || tasks.contains(*task));
            asked.all(|(task, times)| times > begun.restarts.get(task).unwrap_or(&0))
        });
        if !instance.is_live() {
            // One that fails as it is being stopped is replaced all the same.
            return self.in_place || !matches!(instance.run, Run::Crashed(_));
        }
        if self.in_place && has_restarted {
            instance.restarted = Some(Restarted { registered_at: begun.registered_at, tasks }.into());
            return true;
        }
        let is_sent = sent.contains(&instance.id);
        if is_sent {
            let words = if self.in_place { "it is being restarted" } else { "it is being stopped" };
            (instance.run, instance.lingering_tasks) = (Run::Starting(words.into()), Box::default());
        }
        is_sent
    }
}

impl Verdicts {
    fn phase(&self, change: &Change, overrides: &[Override], is_done: bool) -> Phase {
        match (Override::last_stop(overrides), change.outcome.and(change.failure.as_ref())) {
            (Some(stop), _) => Phase::Failed(stop.to_string()),
            (_, Some(failure)) => Phase::Failed(failure.cause.clone()),
            _ if is_done || change.outcome.is_some() => Phase::Succeeded,
            _ if self.is_paused(overrides) => Phase::Paused,
            _ => Phase::Running,
        }
    }
}
