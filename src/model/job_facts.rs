//! What `lint` needs to know of a service job, as its owner has written it.

use std::time::Duration;

use super::{RolloutName, Settings};

#[derive(Clone, Debug, Default)]
pub struct JobFacts {
    pub name: RolloutName,
    pub settings: Settings,
    /// Its deployments wait for a gatekeeper's verdicts.
    pub is_manual: bool,
    /// The groups that run an instance and have a service. Other groups are left out, since nothing is known of their
    /// clients.
    pub groups: Vec<GroupFacts>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupFacts {
    pub name: String,
    /// `None` in a system job, which has an instance on every node.
    pub count: Option<usize>,
    /// How many instances are replaced together. Zero means all at once.
    pub batch_size: usize,
    pub canaries: usize,
    /// The platform calls an instance healthy once its tasks run.
    pub ignores_checks: bool,
    /// Why a second copy of one of its instances may do harm.
    pub harm_of_second_copy: Option<String>,
    pub has_static_port: bool,
    pub has_traefik_tags: bool,
    pub services: Vec<ServiceFacts>,
    /// The templates that restart their task whenever a value that they read from a server changes.
    pub restarting_templates: Vec<TemplateFacts>,
}

#[derive(Clone, Debug, Default)]
pub struct ServiceFacts {
    pub name: String,
    /// `None` for a service of the group.
    pub task: Option<String>,
    /// For how long the service goes on answering once it has left the catalog.
    pub shutdown_delay: Duration,
    /// The service leaves the catalog only after other tasks have stopped.
    pub leaves_late: bool,
    pub has_check: bool,
    /// The names of its checks that pass before they have run.
    pub presumed_checks: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct TemplateFacts {
    pub task: String,
    pub destination: String,
}
