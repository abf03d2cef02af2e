//! Predicts what a Nomad client makes of `${…}` in a service block.

use std::collections::BTreeMap;

use super::{
    spec::{Group, Spec, Task},
    wire::{Allocation, Node},
};
use crate::model::{NodeAttributes, Pattern};

/// The longest meta value that is predicted. Without a limit, values that each quote the one before twice would use up
/// all memory.
const LONGEST_META: usize = 4096;

/// An allocation and the node that it runs on. Before the job is submitted, neither is known.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub allocation: Option<&'a Allocation>,
    pub node: Option<&'a Node>,
}

/// The variables that one service block sees. Any other is left unknown.
pub struct Variables<'a> {
    job: &'a Spec,
    group: &'a Group,
    task: Option<&'a Task>,
    place: Place<'a>,
    /// Those from the job's meta and the task's environment. Nomad's own are looked up when they are used.
    declared: BTreeMap<String, Pattern>,
}

impl NodeAttributes for Node {
    fn get(&self, attribute: &str) -> Option<&str> {
        let value = match attribute.split_once('.')? {
            ("attr", key) => self.attributes.get(key)?,
            ("meta", key) => self.meta.get(key)?,
            ("node", "datacenter") => &self.datacenter,
            ("node", "unique.name") => &self.name,
            ("node", "unique.id") => &self.id,
            ("node", "class") => &self.node_class,
            ("node", "pool") => &self.node_pool,
            _ => return None,
        };
        Some(value.as_str()).filter(|value| !value.is_empty())
    }
}

impl<'a> Variables<'a> {
    pub fn new(job: &'a Spec, group: &'a Group, task: Option<&'a Task>, place: Place<'a>) -> Self {
        let mut known = Self { job, group, task, place, declared: BTreeMap::new() };
        let meta = [Some(&job.meta), Some(&group.meta), task.map(|task| &task.meta)];
        for (key, value) in meta.into_iter().flatten().flatten() {
            let (key, value) =
                (key.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_"), known.expand(value));
            let value = if value.to_string().len() > LONGEST_META { Pattern::unknown() } else { value };
            known.declared.insert(format!("NOMAD_META_{}", key.to_uppercase()), value.clone());
            known.declared.insert(format!("NOMAD_META_{key}"), value);
        }
        if let Some(task) = task {
            known.add_environment(task);
        }
        known
    }

    pub fn expand(&self, text: &str) -> Pattern {
        let (mut pattern, mut rest) = (Pattern::default(), text);
        while let Some((before, after)) = rest.split_once("${") {
            let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
            (pattern, rest) =
                match after.split_once('}').filter(|(name, _)| !name.is_empty() && name.chars().all(is_name))
                {
                    Some((name, after)) => (pattern.then(before).then(self.get(name)), after),
                    None => (pattern.then(before).then("${"), after),
                };
        }
        pattern.then(rest)
    }

    fn get(&self, name: &str) -> Pattern {
        let built_in =
            || self.of_job(name).or_else(|| self.of_allocation(name)).or_else(|| self.of_node(name));
        self.declared.get(name).cloned().or_else(built_in).unwrap_or_else(Pattern::unknown)
    }

    fn of_job(&self, name: &str) -> Option<Pattern> {
        let Self { job, group, task, .. } = self;
        // The server fills in JOB, TASKGROUP, TASK and BASE, so only a file still has them.
        Some(match name {
            "NOMAD_JOB_ID" => job.id.as_str().into(),
            "NOMAD_JOB_NAME" | "JOB" => job.name().into(),
            "NOMAD_GROUP_NAME" | "TASKGROUP" => group.name.as_str().into(),
            "NOMAD_TASK_NAME" | "TASK" => (*task)?.name.as_str().into(),
            "BASE" => {
                let parts = [job.name(), &group.name].into_iter().chain(task.map(|task| task.name.as_str()));
                Vec::from_iter(parts).join("-").as_str().into()
            }
            "NOMAD_NAMESPACE" => job.namespace.as_deref()?.into(),
            "NOMAD_REGION" | "node.region" => job.region.as_deref()?.into(),
            _ => return None,
        })
    }

    fn of_allocation(&self, name: &str) -> Option<Pattern> {
        let allocation = self.place.allocation?;
        Some(match name {
            "NOMAD_ALLOC_ID" => allocation.id.as_str().into(),
            "NOMAD_SHORT_ALLOC_ID" => allocation.id.get(..8).unwrap_or_default().into(),
            "NOMAD_ALLOC_NAME" => allocation.name.as_str().into(),
            "NOMAD_ALLOC_INDEX" => allocation.index().to_string().as_str().into(),
            _ => return None,
        })
    }

    fn of_node(&self, name: &str) -> Option<Pattern> {
        let node = self.place.node?;
        // A node's attributes and meta can change, but an allocation keeps the values that it started with, even
        // through an update. So they are known only if the node has not changed since.
        let is_unchanged = self.place.allocation.is_none_or(|it| node.modify_index < it.create_index);
        let value = match (name, name.split_once('.')) {
            ("NOMAD_DC" | "node.datacenter", _) => &node.datacenter,
            ("node.unique.id", _) => &node.id,
            ("node.unique.name", _) => &node.name,
            ("node.class", _) => &node.node_class,
            ("node.pool", _) => &node.node_pool,
            (_, Some(("attr", key))) if is_unchanged => node.attributes.get(key)?,
            (_, Some(("meta", key))) if is_unchanged => node.meta.get(key)?,
            _ => return None,
        };
        Some(value.as_str().into())
    }

    fn add_environment(&mut self, task: &Task) {
        // Nomad expands these in no fixed order, so one that uses another stays unknown.
        let values: Vec<(String, Pattern)> =
            task.env.iter().map(|(k, v)| (k.clone(), self.expand(v))).collect();
        for (name, value) in values {
            // The variable stays unknown if a template could overwrite it, under a name that the template spells out or
            // computes.
            let mut templates =
                task.templates.iter().filter(|template| template.envvars).map(|t| &t.embedded_tmpl);
            if !templates.any(|text| text.is_empty() || text.contains(&name) || text.contains("}}=")) {
                self.declared.insert(name, value);
            }
        }
    }
}

/// Whether a service could take a value from its node's attributes or meta.
pub fn uses_node_values(job: &Spec) -> bool {
    job.task_groups.iter().any(|group| {
        let tasks = group.tasks.iter().flat_map(|task| task.env.values().chain(task.meta.values()));
        let services = group.lasting_services().flat_map(|(_, service)| {
            let checks = service.checks.iter().map(|check| &check.name);
            let meta = service.meta.iter().chain(&service.canary_meta).flat_map(|(key, value)| [key, value]);
            [&service.name, &service.port_label]
                .into_iter()
                .chain(&service.tags)
                .chain(&service.canary_tags)
                .chain(meta)
                .chain(checks)
        });
        let mut texts = job.meta.values().chain(group.meta.values()).chain(tasks).chain(services);
        texts.any(|text| text.contains("${attr.") || text.contains("${meta."))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use regex::{Captures, Regex};

    use super::*;
    use crate::fuzz;

    fn as_nomad_would(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
        static REFERENCE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{([a-zA-Z0-9_\-\.]+)\}").unwrap());
        REFERENCE.replace_all(text, |found: &Captures| value(&found[1]).unwrap_or(found[0].into())).into()
    }

    #[test]
    fn fuzz_a_prediction_fits_whatever_the_unknown_variables_turn_out_to_be() {
        let text =
            || fuzz::text(&["${", "}", "$", "{", "known", "other", "${known}", "${other}", "-", "a", " "]);
        fuzz::check((text(), text(), text()), |(template, known, other)| {
            let (job, group) = Default::default();
            let declared = [("known".into(), known.as_str().into())].into();
            let pattern = Variables { declared, ..Variables::new(&job, &group, None, Place::default()) }
                .expand(&template);
            let value = |name: &str| {
                [("known", &known), ("other", &other)]
                    .iter()
                    .find(|(key, _)| *key == name)
                    .map(|(_, value)| value.to_string())
            };
            let actual = as_nomad_would(&template, value);
            assert!(pattern.matches(&actual), "{pattern} against {actual}");
            assert_eq!(
                pattern.exact().is_some(),
                as_nomad_would(&template, |name| (name != "known").then(String::new)) == template
            );
        });
    }

    #[test]
    fn a_nodes_attributes_and_meta_are_known_only_while_it_is_as_the_allocation_found_it() {
        let (job, group) = Default::default();
        let one = |key: &str, value: &str| [(key.into(), value.into())].into();
        let (attributes, meta) = (one("cpu.arch", "amd64"), one("rack", "r1"));
        let node = Node { name: "n".into(), attributes, meta, modify_index: 5, ..Node::default() };
        for (create_index, expected) in [(6, "n amd64 r1 *"), (4, "n * * *")] {
            let allocation = Allocation { create_index, ..Allocation::default() };
            let place = Place { allocation: Some(&allocation), node: Some(&node) };
            let text = "${node.unique.name} ${attr.cpu.arch} ${meta.rack} ${meta.other}";
            assert_eq!(Variables::new(&job, &group, None, place).expand(text).to_string(), expected);
        }
    }

    #[test]
    fn meta_that_doubles_itself_over_and_over_stays_unknown() {
        let doubled =
            |step: usize| (format!("m{:02}", step + 1), format!("${{NOMAD_META_m{step:02}}}").repeat(2));
        let meta = (0..60).map(doubled).chain([("m00".into(), "x".into())]).collect();
        let (job, group) = (Spec { meta, ..Spec::default() }, Group::default());
        let variables = Variables::new(&job, &group, None, Place::default());
        assert_eq!(variables.expand("${NOMAD_META_m02}").exact(), Some("xxxx"));
        assert_eq!(variables.expand("${NOMAD_META_m60}").exact(), None);
    }
}
