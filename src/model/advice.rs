//! The commands that a rollout needs from a person. One that goes on by itself has none.

use super::{InstanceId, Outcome, Progress, command, plain};

/// More IDs would not fit on a line. The next look names the rest.
const MOST_NAMED: usize = 8;

pub struct Advice {
    /// As in "to go on".
    pub purpose: &'static str,
    pub command: String,
}

impl Progress {
    /// `is_orphan`: the platform waits for a gatekeeper, and it has none.
    pub fn advice(&self, is_orphan: bool) -> Vec<Advice> {
        let mut all = Vec::new();
        let mut add = |purpose: &'static str, verb: &str, arguments: &[String], flags: &str| {
            all.push(Advice { purpose, command: plain((command(verb, arguments) + flags).trim_end()) });
        };
        let target = &self.arguments;
        if self.is_open() {
            let remedy = self.groups.iter().find_map(|group| group.remedy.as_deref());
            let next = remedy.or(is_orphan.then_some("gate"));
            let stuck = self.stuck.as_ref().filter(|_| !is_orphan && !self.paused);
            if let Some(verb) = next {
                add("to go on", verb, target, "");
            }
            if let Some(ids) = stuck {
                let named = ids.iter().take(MOST_NAMED).map(InstanceId::short).map(String::from);
                let arguments = Vec::from_iter(target.iter().cloned().chain(named));
                add("to push it on", "approve", &arguments, " --reason TEXT");
            }
            if next.is_some()
                || stuck.is_some()
                || matches!(self.hold.as_deref(), Some("settings" | "unplaced"))
            {
                match self.can_go_back {
                    true => add("to undo it", "abort", target, " --revert"),
                    false => add("to end it", "abort", target, ""),
                }
            }
        } else if self.has_failed() && self.can_go_back {
            match self.purpose.is_none() && self.rolls_back_to.is_none() {
                true => add("to go back", "rollback", target, ""),
                false => add("to undo it", "abort", target, " --revert"),
            }
        }
        if !self.stale_entries.is_empty() {
            let platform = Some(&self.key[0]).filter(|name| *name != "nomad");
            let platform = platform.into_iter().flat_map(|name| ["--platform".into(), name.clone()]);
            let arguments = Vec::from_iter(platform.chain(target.iter().skip(1).cloned()));
            add("to find stale entries", "audit", &arguments, "");
        }
        all
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Failed | Outcome::Unplaced))
    }
}
