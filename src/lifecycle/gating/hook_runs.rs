//! Runs the before-release hook for each batch that waits for it.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    gate::Gate,
    lifecycle::{case::Case, messages::Command},
    model::{HookBatch, InstanceId, Moment, Policy},
};

/// How long after its failure the hook runs again.
const RETRY: Duration = Duration::from_secs(2);

/// By group, so that one's refusal does not hold another.
#[derive(Default)]
pub struct HookRuns(BTreeMap<String, HookRun>);

enum HookRun {
    Running { batch: Vec<InstanceId>, since: Moment },
    Resting { until: Moment },
}

impl HookRuns {
    pub fn start(&mut self, case: &Case, gate: &Gate, policy: &Policy) {
        let now = case.now().moment;
        for (group, batch) in gate.awaiting_hook() {
            let has_rested =
                |run: &HookRun| matches!(run, HookRun::Resting { until } if case.port.has_come(*until));
            if self.0.get(group).is_none_or(has_rested) {
                self.0.insert(group.clone(), HookRun::Running { batch: batch.clone(), since: now });
                let views = gate.view().instances.into_iter().filter(|view| batch.contains(&view.id));
                let told = HookBatch { ready: views.collect(), next: gate.next_to_go(group) };
                case.port.send(Command::RunHook(group.clone(), told, policy.named_hook.clone()));
            }
        }
    }

    pub fn ended(&mut self, gate: &mut Gate, group: String, result: &Result<(), String>, now: Moment) {
        let until = if result.is_ok() { now } else { now + RETRY };
        if let Some(HookRun::Running { batch, since }) = self.0.insert(group, HookRun::Resting { until }) {
            gate.hook_ended(&batch, since, result);
        }
    }
}
