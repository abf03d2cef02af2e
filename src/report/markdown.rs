//! A summary for a CI job page, with a timeline for each instance.

use std::{collections::BTreeMap, time::Duration};

use super::{
    changes::{Change, Chapter},
    lines,
};
use crate::model::{InstanceId, InstanceView, Secrets, Summary, plain, prose, span};

/// An instance that keeps flapping loses the middle of its timeline.
const LONGEST_TIMELINE: usize = 64;

/// Each instance of each version as it was at each of its changes, and when.
#[derive(Default)]
pub struct Timelines(BTreeMap<(u64, InstanceId), Vec<(Duration, InstanceView)>>);

impl Timelines {
    pub fn extend(&mut self, chapter: &Chapter, changes: &[Change], elapsed: Duration) {
        for change in changes {
            let Change::Instance(instance) = change else { continue };
            let timeline = self.0.entry((chapter.title.version, instance.id.clone())).or_default();
            if timeline.len() == LONGEST_TIMELINE {
                timeline.remove(LONGEST_TIMELINE / 2);
            }
            timeline.push((elapsed, InstanceView::clone(instance)));
        }
    }
}

pub fn report(
    summary: &Summary,
    chapters: &[Chapter],
    timelines: &Timelines,
    remarks: &[String],
    secrets: &Secrets,
) -> String {
    let words = |text: &str| code(&prose(text, secrets));
    let outcome = summary.outcome;
    let mut page = vec![format!("## sluicegate: {outcome}\n\n{}\n", words(&summary.message))];
    page.extend(summary.hint.iter().map(|hint| format!("Next: {}\n", words(hint))));
    for chapter in chapters {
        let (what, title) = (if chapter.is_revert { "Revert" } else { "Rollout" }, &chapter.title);
        page.push(format!("### {what} of {}, version {}\n", code(&plain(&title.target)), title.version));
        page.push("| Instance | ID | Node | Time | State | Detail |\n|---|---|---|--:|---|---|".into());
        for instance in &chapter.view.instances {
            let names = [
                format!("{} {}", instance.group, instance.number),
                instance.id.to_string(),
                instance.node.clone(),
            ];
            let mut head = names.map(|name| code(&plain(&name))).join(" | ");
            for (elapsed, then) in
                timelines.0.get(&(title.version, instance.id.clone())).into_iter().flatten()
            {
                let row = format!(
                    "| {head} | {} | {} | {} |",
                    span(*elapsed),
                    then.state,
                    words(&lines::detail(then, false))
                );
                page.push(row);
                head = " |  | ".into();
            }
        }
        page.push(String::new());
    }
    if !remarks.is_empty() {
        page.push("### Warnings and logs\n".into());
        page.extend(remarks.iter().map(|remark| format!("- {}", words(remark))));
    }
    page.join("\n") + "\n"
}

/// A code span is the one place where no renderer makes links, mentions or HTML of text. A pipe would
/// still end a table cell, so it becomes a broken bar.
fn code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", text.replace('|', "¦"))
}

#[test]
fn text_cannot_leave_its_code_span_or_cell() {
    assert_eq!(code("<img> [a](b)"), "`<img> [a](b)`");
    assert_eq!(code("a`` | @b`"), "``` a`` ¦ @b` ```");
}
