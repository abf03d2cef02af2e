//! What people are told of a restart or a drain before it begins.

use crate::model::{Maintenance, Temporary};

pub const LOSSES_IN_PLACE: &str = "clients can lose requests: a restart in place stops instances that proxies still send to; see --zero-downtime";

/// What a dry run says.
pub fn outline(target: &str, maintenance: &Maintenance, temporary: &Temporary) -> String {
    let count = maintenance.instances.len();
    let what = match maintenance.in_place {
        _ if count == 0 => {
            return format!("the last move of {target} has failed, so its instances would be judged again");
        }
        _ if maintenance.purpose.is_drain() => "moved to another node",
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
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} instance{plural} of {target} would be {what}, {} at a time{given}", sizes.join(" and "))
}
