//! Suggests the commands that a person can run next. A rollout that goes on by itself gets no suggestions.

use serde::{Deserialize, Serialize};

use super::{InstanceId, Outcome, Progress, command, plain};

/// The most instance IDs in one suggested command. More would not fit on a line, and later advice names the rest.
const MOST_NAMED: usize = 8;
const REVERT: &str = " --revert";

pub struct Advice {
    /// What the command achieves, such as "to go on".
    pub purpose: &'static str,
    pub command: String,
}

/// The command that undoes a rollout after it has failed. While the rollout is under way, `abort --revert` undoes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WayBack {
    Rollback,
    /// The rollout made no new release, so a rollback would go back one release too far.
    Revert,
}

impl Progress {
    /// The commands to suggest. `is_orphan` says that the platform waits for a gatekeeper, and the rollout has none.
    pub fn advice(&self, is_orphan: bool) -> Vec<Advice> {
        let mut all = Vec::new();
        let mut add = |purpose: &'static str, verb: &str, arguments: &[String], flags: &str| {
            let may_gate_alone = verb == "rollback"
                || (is_orphan || !self.is_open())
                    && (flags == REVERT || matches!(verb, "gate" | "resume" | "promote"));
            let config = if may_gate_alone && self.has_named_hook { " --config FILE" } else { "" };
            // A rollback is a new change, which the failed one's own hook does not bind.
            let needs_hook = may_gate_alone && self.has_given_hook && verb != "rollback";
            let hook = if needs_hook { " --before-release HOOK" } else { "" };
            all.push(Advice {
                purpose,
                command: plain((command(verb, arguments) + flags + config + hook).trim_end()),
            });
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
                add("to let it through anyway", "approve", &arguments, " --reason TEXT");
            }
            if next.is_some()
                || stuck.is_some()
                || matches!(self.hold.as_deref(), Some("settings" | "unplaced"))
            {
                match self.way_back {
                    Some(_) => add("to undo it", "abort", target, REVERT),
                    None => add("to end it", "abort", target, ""),
                }
            }
        } else if let Some(way) = self.way_back.filter(|_| self.has_failed()) {
            match way {
                WayBack::Rollback => add("to go back", "rollback", target, ""),
                WayBack::Revert => add("to undo it", "abort", target, REVERT),
            }
        }
        let has_gone_bad = self.watch.as_ref().is_some_and(|it| it.has_way_back && it.trouble().is_some());
        if has_gone_bad && !self.is_open() && !self.has_failed() {
            add("to go back", "rollback", target, "");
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
