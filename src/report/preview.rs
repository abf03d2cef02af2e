//! The lines of `--dry-run`.

use std::time::Duration;

use crate::{
    model::{PlannedBatch, counted, span},
    platform::nomad::Preview,
};

pub fn lines(preview: &Preview) -> Vec<String> {
    let mut lines = vec![match preview.modify_index {
        0 => format!("{} is a new job", preview.target),
        index => format!("{} has modify index {index}", preview.target),
    }];
    lines.extend(preview.changes.iter().map(|change| match (&change.old, &change.new) {
        (Some(old), Some(new)) => format!("  ~ {}: {old} => {new}", change.field),
        (None, new) => format!("  + {}: {}", change.field, new.as_deref().unwrap_or_default()),
        (Some(old), None) => format!("  - {}: {old}", change.field),
    }));
    lines.extend(course(preview));
    lines
}

/// The lines that describe how the rollout would go: each group's batches, the services that it awaits, and the steps.
pub fn course(preview: &Preview) -> Vec<String> {
    let mut lines = Vec::new();
    for group in &preview.groups {
        let mut sizes: Vec<String> = group.batches.iter().map(usize::to_string).collect();
        if let Some(first) = sizes.first_mut().filter(|_| group.canaries > 0) {
            *first += " (canaries)";
        }
        let batches =
            if sizes.is_empty() { "no batches".into() } else { format!("batches of {}", sizes.join(", ")) };
        lines.push(format!(
            "group {}: {batches}; soak {}",
            group.name,
            span(Duration::from_secs_f64(group.soak_seconds))
        ));
        lines.extend(group.on_the_way.iter().map(|counts| {
            format!(
                "  at most {} at a time, and at least {} serving",
                counted(counts.most_instances, "instance"),
                counts.fewest_instances
            )
        }));
        let course = group.on_the_way.iter().flat_map(|it| PlannedBatch::lines(&it.course));
        lines.extend(course.map(|line| format!("  {line}")));
        for service in &group.services {
            lines.push(format!("  awaits service \"{}\" in {}", service.name, service.registry));
            lines.extend(service.checks.iter().map(|check| format!("    and its check \"{check}\"")));
        }
    }
    lines.extend(preview.steps.iter().zip(1..).map(|(step, number)| format!("stage {number}: {step}")));
    lines
}
