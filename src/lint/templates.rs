//! Whether a change of a value, with no deploy, can take a group down.

use super::finding::{Finding, Rule};
use crate::model::{GroupFacts, RolloutName, TemplateFacts};

pub fn findings(job: &RolloutName, group: &GroupFacts) -> Vec<Finding> {
    let finding = |TemplateFacts { task, destination, is_environment }: &TemplateFacts| {
        let harm = format!(
            "A new value in template \"{destination}\" of task \"{task}\" restarts every instance within seconds, and a bad one takes them all down."
        );
        let restart = job.command("restart");
        let (advice, lines) = match is_environment {
            false => (
                format!(
                    "Have the task reload the file on a signal, or run `{restart}` after each change. For the latter, set in the template:"
                ),
                &["change_mode = \"noop\""][..],
            ),
            true => (
                format!("Run `{restart}` after each change instead, and set in the task:"),
                &[
                    "template {",
                    "  change_mode = \"noop\"",
                    "}",
                    "restart {",
                    "  render_templates = true",
                    "}",
                ][..],
            ),
        };
        Finding::new(Rule::TemplateRestartsAll, harm, advice, lines)
    };
    group.restarting_templates.iter().map(finding).collect()
}
