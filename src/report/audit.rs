//! The table of `audit`.

use console::style;

use crate::{
    audit::{Action, Item, Report},
    model::plain,
};

pub fn lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for (heading, items) in [
        ("Findings", &report.findings),
        ("Within their grace period", &report.pending),
        ("Strangers", &report.strangers),
    ] {
        if !items.is_empty() {
            lines.push(style(heading).bold().to_string());
            lines.extend(table(items));
            lines.push(String::new());
        }
    }
    for removal in &report.removals {
        let action = match removal.action {
            Action::Removed => "removed",
            Action::WouldRemove => "would remove",
            Action::Kept => "kept",
            Action::CameBack => "could not remove",
        };
        lines.push(plain(&format!(
            "{action} {} ({}): {}",
            removal.item.name(),
            removal.item.class,
            removal.detail
        )));
    }
    lines.extend(report.refusal.clone());
    lines.extend(report.untagged.iter().map(|job| plain(&job.to_string())));
    let count =
        |count: usize, one: &str, many: &str| format!("{count} {}", if count == 1 { one } else { many });
    let strangers = match report.stranger_count {
        0 => String::new(),
        some if report.strangers.is_empty() => {
            format!("; {}, which --strangers lists", count(some, "stranger", "strangers"))
        }
        some => format!("; {}", count(some, "stranger", "strangers")),
    };
    lines.push(format!(
        "{} among the platform's {}{strangers}",
        count(report.findings.len(), "finding", "findings"),
        count(report.entries, "entry", "entries")
    ));
    lines
}

fn table(items: &[Item]) -> Vec<String> {
    let cells = |item: &Item| {
        [
            item.class.to_string(),
            plain(&item.node),
            plain(item.service.as_deref().unwrap_or("-")),
            plain(&item.evidence),
        ]
    };
    let rows: Vec<[String; 4]> = [["CLASS", "NODE", "SERVICE", "EVIDENCE"].map(String::from)]
        .into_iter()
        .chain(items.iter().map(cells))
        .collect();
    let [a, b, c] =
        [0, 1, 2].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let steps = [None].into_iter().chain(
        items.iter().map(|item| Some(format!("  {:1$}next: {2}", "", a + b + c + 6, plain(&item.next_step)))),
    );
    let rows = rows
        .iter()
        .map(|[class, node, service, evidence]| format!("  {class:a$}  {node:b$}  {service:c$}  {evidence}"));
    rows.zip(steps).flat_map(|(row, step)| [Some(row), step]).flatten().collect()
}
