//! A summary for a CI job page, with a timeline for each instance.

use super::{changes::Chapter, lines};
use crate::{
    clean::{plain, prose},
    gate::span,
    rollout::Summary,
    secrets::Secrets,
};

pub fn report(summary: &Summary, chapters: &[Chapter], remarks: &[String], secrets: &Secrets) -> String {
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
            for (elapsed, then) in chapter.timelines.get(&instance.id).into_iter().flatten() {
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
