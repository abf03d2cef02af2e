//! Whether some instance of a group serves throughout a deploy.

use super::finding::{Finding, Rule};
use crate::model::GroupFacts;

const ONE_AT_A_TIME: &[&str] = &["update {", "  max_parallel = 1", "}"];
const A_CANARY: &[&str] =
    &["update {", "  max_parallel = 1", "  canary       = 1", "  auto_promote = true", "}"];
const SILENCED: &[&str] = &["meta {", "  sluicegate_lint_ignore = \"whole-group-down\"", "}"];

pub fn findings(group: &GroupFacts) -> Option<Finding> {
    let takes_all = group.canaries == 0 && group.count.is_some_and(|count| group.batch_size >= count);
    // Without a batch size there is no deployment, and so no canary either.
    (group.batch_size == 0 || takes_all).then(|| whole_group_down(group))
}

/// Whether no change to the job file could keep the group serving: it has one instance, and a second copy may do harm.
pub fn must_go_down(group: &GroupFacts) -> bool {
    group.count == Some(1) && group.harm_of_second_copy.is_some() && findings(group).is_some()
}

fn whole_group_down(group: &GroupFacts) -> Finding {
    let harm =
        format!("Every deploy stops all of group \"{}\" before a new instance has started.", group.name);
    let (advice, lines) = match (&group.harm_of_second_copy, group.count) {
        (Some(why), Some(1)) => (
            format!("Do not give it a second copy, because {why}. Deploy it when it may be down, and set in the job:"),
            SILENCED,
        ),
        (None, Some(1)) if group.has_static_port => (
            "Start the new instance first, which needs a second node since it has a static port. Set in the group:".into(),
            A_CANARY,
        ),
        (None, Some(1)) => ("Start the new instance first. Set in the group:".into(), A_CANARY),
        _ => ("Set in the group:".into(), ONE_AT_A_TIME),
    };
    Finding::new(Rule::WholeGroupDown, harm, advice, lines)
}
