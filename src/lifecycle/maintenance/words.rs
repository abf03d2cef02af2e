//! What people are told of a restart or a drain before it begins.

use crate::model::{Capabilities, Error, Maintenance, Placement, Purpose, Temporary, counted};

/// The flags with which a restart replaces these instances.
fn to_replace(instances: &[&Placement]) -> &'static str {
    if instances.iter().any(|it| it.keeps_state) { "--shutdown-delay 5s" } else { "--zero-downtime" }
}

pub fn losses_in_place(instances: &[&Placement]) -> String {
    format!(
        "clients can lose requests, since a restart in place stops instances that proxies still send to; {} replaces them instead",
        to_replace(instances)
    )
}

/// People restart a task to give it a rotated secret, so a restart that keeps the old one must not succeed.
pub fn refuse_fixed_environment(
    instances: &[&Placement],
    purpose: &Purpose,
    can: &Capabilities,
) -> Option<Error> {
    // A template that asks for a restart has renewed the environment already.
    let Purpose::Restart { tasks: asked, wanted: false, .. } = purpose else { return None };
    let mut restarted = instances
        .iter()
        .flat_map(|it| it.fixed_environments.iter().filter(|task| it.restarts.contains_key(*task)));
    let task = restarted.find(|task| asked.is_empty() || asked.contains(*task))?;
    let replace = can
        .no_surge
        .is_none()
        .then(|| format!("pass {} to replace the instances, or ", to_replace(instances)));
    let refusal = Error::usage(format!(
        "task \"{task}\" would keep its old environment, because a restart in place does not read a template with change_mode = \"noop\" again"
    ));
    Some(refusal.hint(format!(
        "{}set render_templates = true in the job's restart block; nothing was changed",
        replace.unwrap_or_default()
    )))
}

/// What a dry run says. With `has_course`, each batch has been listed already.
pub fn outline(target: &str, maintenance: &Maintenance, temporary: &Temporary, has_course: bool) -> String {
    let count = maintenance.instances.len();
    let what = match maintenance.in_place {
        _ if count == 0 => {
            return format!("the last move of {target} has failed, so its instances would be judged again");
        }
        _ if maintenance.purpose.is_move() => "moved to another node",
        true => "restarted in place",
        false => "replaced",
    };
    let size = |(group, size): (&String, usize)| match maintenance.groups.len() {
        1 => size.to_string(),
        _ => format!("{size} of group \"{group}\""),
    };
    let sizes: Vec<String> = maintenance.groups.iter().map(|(group, it)| size((group, it.size))).collect();
    let given = match temporary.is_empty() {
        true => String::new(),
        false => format!(", in a version with {}", temporary.in_words()),
    };
    let pace = if has_course { String::new() } else { format!(", {} at a time", sizes.join(" and ")) };
    format!("{} of {target} would be {what}{pace}{given}", counted(count, "instance"))
}
