//! What the gate is told of what people have ordered.

use std::collections::BTreeSet;

use crate::{
    gate::Gate,
    lifecycle::case::Case,
    model::{Event, InstanceId, Override, Policy, Verb},
};

/// `heard` are the overrides that this gate has been told of so far.
pub fn hear(case: &mut Case, gate: &mut Gate, policy: &Policy, heard: &mut Vec<Override>) {
    gate.set_unfit(policy.unfit.clone().or_else(|| not_understood(case).filter(|_| !policy.ungated)));
    if heard == case.overrides() {
        return;
    }
    let all = case.overrides().to_vec();
    let last_word = Override::last_pause_or_resume(&all);
    // Numbers start again if KV loses the list, so they only tell what a predecessor has heard.
    let heard_before = if heard.is_empty() { case.change().overrides_seen } else { 0 };
    for done in all.iter().filter(|done| !heard.contains(done)) {
        let is_new = done.number > heard_before;
        match done.verb {
            Verb::Approve => gate.vouched_for(&done.instances),
            Verb::Promote => gate.allow_promotion(&done.instances),
            Verb::Pause if is_new && last_word == Some(done) => gate.paused_by(done.signature()),
            _ => {}
        }
        if is_new {
            case.tell(Event::Override(done.clone()));
        }
    }
    let approvals = all.iter().filter(|done| done.verb == Verb::Approve);
    let approved: BTreeSet<&InstanceId> = approvals.flat_map(|done| &done.instances).collect();
    gate.keep_vouched(|id| approved.contains(id));
    if case.target.capabilities.fails_by_pausing {
        gate.failed_on_record(Override::last_stop(&all).map(Override::to_string));
    }
    case.change_mut().overrides_seen = all.last().map_or(0, |last| last.number);
    *heard = all;
    case.records.list_overrides(case.now().time);
}

/// An override that we cannot read may be one that holds.
fn not_understood(case: &Case) -> Option<String> {
    match case.records.overrides()? {
            Ok(overrides) => overrides.not_understood(&case.name.id).map(|verb| {
                format!(
                    "the override \"{verb}\" is on record, which this sluicegate does not know; take the rollout over with a newer sluicegate, or go on with `{}`",
                    case.name.command("resume")
                )
            }),
            Err(error) => Some(format!("its overrides cannot be read, because {error}; take the rollout over with the newer sluicegate that wrote that key, or delete the key")),
        }
}
