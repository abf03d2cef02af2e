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
pub struct Variables(BTreeMap<String, Pattern>);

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

impl Variables {
    pub fn new(job: &Spec, group: &Group, task: Option<&Task>, place: Place) -> Self {
        let mut known = Self(BTreeMap::new());
        known.add_job(job, group, task);
        if let Some(allocation) = place.allocation {
            known.set("NOMAD_ALLOC_ID", &allocation.id);
            known.set("NOMAD_SHORT_ALLOC_ID", allocation.id.get(..8).unwrap_or_default());
            known.set("NOMAD_ALLOC_NAME", &allocation.name);
            known.set("NOMAD_ALLOC_INDEX", &allocation.index().to_string());
        }
        if let Some(node) = place.node {
            known.add_node(node);
            // A node's attributes and meta can change, but an allocation keeps the values that it started with, even
            // through an update. So they are known only if the node has not changed since.
            if place.allocation.is_none_or(|allocation| node.modify_index < allocation.create_index) {
                node.attributes.iter().for_each(|(key, value)| known.set(&format!("attr.{key}"), value));
                node.meta.iter().for_each(|(key, value)| known.set(&format!("meta.{key}"), value));
            }
        }
        let meta = [Some(&job.meta), Some(&group.meta), task.map(|task| &task.meta)];
        for (key, value) in meta.into_iter().flatten().flatten() {
            let (key, value) =
                (key.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_"), known.expand(value));
            let value = if value.to_string().len() > LONGEST_META { Pattern::unknown() } else { value };
            known.0.insert(format!("NOMAD_META_{}", key.to_uppercase()), value.clone());
            known.0.insert(format!("NOMAD_META_{key}"), value);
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
                    Some((name, after)) => (
                        pattern.then(before).then(self.0.get(name).cloned().unwrap_or_else(Pattern::unknown)),
                        after,
                    ),
                    None => (pattern.then(before).then("${"), after),
                };
        }
        pattern.then(rest)
    }

    fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    fn add_job(&mut self, job: &Spec, group: &Group, task: Option<&Task>) {
        self.set("NOMAD_JOB_ID", &job.id);
        self.set("NOMAD_JOB_NAME", job.name());
        self.set("NOMAD_GROUP_NAME", &group.name);
        // The server fills in JOB, TASKGROUP, TASK and BASE, so only a file still has them.
        self.set("JOB", job.name());
        self.set("TASKGROUP", &group.name);
        self.set("BASE", &format!("{}-{}", job.name(), group.name));
        if let Some(task) = task {
            self.set("NOMAD_TASK_NAME", &task.name);
            self.set("TASK", &task.name);
            self.set("BASE", &format!("{}-{}-{}", job.name(), group.name, task.name));
        }
        for (name, value) in [("NOMAD_NAMESPACE", &job.namespace), ("NOMAD_REGION", &job.region)] {
            value.iter().for_each(|value| self.set(name, value));
        }
        job.region.iter().for_each(|region| self.set("node.region", region));
    }

    fn add_node(&mut self, node: &Node) {
        self.set("NOMAD_DC", &node.datacenter);
        self.set("node.datacenter", &node.datacenter);
        self.set("node.unique.id", &node.id);
        self.set("node.unique.name", &node.name);
        self.set("node.class", &node.node_class);
        self.set("node.pool", &node.node_pool);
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
                self.0.insert(name, value);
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
            let pattern = Variables([("known".into(), known.as_str().into())].into()).expand(&template);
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
    fn meta_that_doubles_itself_over_and_over_stays_unknown() {
        let doubled =
            |step: usize| (format!("m{:02}", step + 1), format!("${{NOMAD_META_m{step:02}}}").repeat(2));
        let meta = (0..60).map(doubled).chain([("m00".into(), "x".into())]).collect();
        let variables =
            Variables::new(&Spec { meta, ..Spec::default() }, &Group::default(), None, Place::default());
        assert_eq!(variables.expand("${NOMAD_META_m02}").exact(), Some("xxxx"));
        assert_eq!(variables.expand("${NOMAD_META_m60}").exact(), None);
    }
}
