//! Whether a change of a value, with no deploy, can take a group down.

use super::finding::{Finding, Rule};
use crate::model::{GroupFacts, RESTART_MARKER, RolloutName, TemplateFacts};

pub fn findings(job: &RolloutName, group: &GroupFacts) -> Vec<Finding> {
    let finding = |TemplateFacts { task, destination }: &TemplateFacts| {
        let harm = format!(
            "A new value in template \"{destination}\" of task \"{task}\" restarts every instance within seconds, and a bad one takes them all down."
        );
        let advice = format!(
            "Have the template ask for a gated restart instead, which a supervisor or `{} --wanted` makes. Set in the template:",
            job.command("restart")
        );
        let args = format!("  args    = [\"{RESTART_MARKER}\"]");
        let lines = ["change_mode = \"script\"", "change_script {", "  command = \"/bin/true\"", &args, "}"];
        Finding::new(Rule::TemplateRestartsAll, harm, advice, &lines)
    };
    group.restarting_templates.iter().map(finding).collect()
}
