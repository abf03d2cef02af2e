//! The order of a stack's jobs.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Error, Result};

/// Each job with all that must come before it, however indirectly. A job follows those in the list. With `only`,
/// the others are left out, and the order among the rest stays.
pub fn order(
    after: &BTreeMap<String, Vec<String>>,
    only: &[String],
) -> Result<Vec<(String, BTreeSet<String>)>> {
    let known = || format!("its jobs are: {}", Vec::from_iter(after.keys().cloned()).join(", "));
    for (name, others) in after {
        if let Some(other) = others.iter().find(|other| !after.contains_key(*other)) {
            return Err(Error::usage(format!(
                "jobs.{name}.after names \"{other}\", which is not a job of the stack"
            ))
            .hint(known()));
        }
    }
    if let Some(name) = only.iter().find(|name| !after.contains_key(*name)) {
        return Err(
            Error::usage(format!("--only names \"{name}\", which is not a job of the stack")).hint(known())
        );
    }
    let (mut before, mut list): (BTreeMap<&String, BTreeSet<String>>, Vec<&String>) = Default::default();
    while list.len() < after.len() {
        let left = after.iter().filter(|(name, _)| !before.contains_key(name));
        let free: Vec<(&String, &Vec<String>)> =
            left.filter(|(_, others)| others.iter().all(|other| before.contains_key(other))).collect();
        if free.is_empty() {
            return Err(cycle(after, |name| !before.contains_key(name)));
        }
        for (name, others) in free {
            before.insert(
                name,
                others.iter().flat_map(|other| before[other].iter().chain([other])).cloned().collect(),
            );
            list.push(name);
        }
    }
    let is_chosen = |name: &&String| only.is_empty() || only.contains(name);
    let chosen = list.into_iter().filter(is_chosen);
    Ok(chosen.map(|name| (name.clone(), before[name].iter().filter(is_chosen).cloned().collect())).collect())
}

/// Each job that is stuck waits for another that is, so following them leads round.
fn cycle(after: &BTreeMap<String, Vec<String>>, is_stuck: impl Fn(&String) -> bool) -> Error {
    let (mut path, mut next): (Vec<&str>, Option<&String>) =
        (Vec::new(), after.keys().find(|name| is_stuck(name)));
    while let Some(name) = next {
        if let Some(start) = path.iter().position(|earlier| earlier == name) {
            path.drain(..start);
            path.push(name);
            break;
        }
        path.push(name);
        next = after[name].iter().find(|other| is_stuck(other));
    }
    let first = path.first().copied().unwrap_or_default();
    Error::usage(format!("jobs.{first}.after makes a cycle: {}", path.join(" after ")))
        .hint("remove one of these")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(jobs: &[(&str, &str)], only: &str) -> Result<String> {
        let names = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<String>>();
        let list = order(
            &jobs.iter().map(|(name, after)| (name.to_string(), names(after))).collect(),
            &names(only),
        )?;
        Ok(list.into_iter().map(|(name, before)| format!("{name}({})", String::from_iter(before))).collect())
    }

    #[test]
    fn a_part_of_a_stack_keeps_the_order_of_the_whole() {
        let jobs = [("a", "b"), ("b", "c"), ("c", ""), ("d", "")];
        assert_eq!(of(&jobs, "").unwrap(), "c()d()b(c)a(bc)");
        assert_eq!(of(&jobs, "a c").unwrap(), "c()a(c)");
    }

    #[test]
    fn a_cycle_is_named_without_what_only_leads_to_it() {
        let error = |jobs| of(jobs, "").unwrap_err().message;
        assert_eq!(
            error(&[("a", "b"), ("b", "c"), ("c", "b")]),
            "jobs.b.after makes a cycle: b after c after b"
        );
        assert_eq!(error(&[("a", "a")]), "jobs.a.after makes a cycle: a after a");
    }
}
