//! What an allocation must register, worked out from its job.

use std::time::Duration;

use super::{
    check_id::check_ids,
    interpolate::{Place, Variables},
    spec::{Check, Group, Service, Spec, Task},
};
use crate::model::{
    Blind, CheckStatus, Entry, ExpectedCheck, ExpectedService, Form, Mark, Observed, Pattern, Query, Scope,
    Source, Subject, Tolerance,
};

/// What the ID of each service that Nomad registers begins with. The allocation's ID follows it.
pub const ENTRY_PREFIX: &str = "_nomad-task-";
const PROXY_SUFFIX: &str = "-sidecar-proxy";

pub struct Expectation<'a> {
    pub job: &'a Spec,
    pub group: &'a Group,
    pub place: Place<'a>,
    /// Versions that the allocation may have run before it was updated in place.
    pub earlier: &'a [&'a Spec],
    /// What Nomad's own registry holds for the allocation, if it was read.
    pub registry: Option<&'a Observed<Vec<Entry>>>,
}

impl<'a> Expectation<'a> {
    /// The expectation for a job that has no allocations yet. Values that depend on an allocation or its node stay
    /// unknown.
    pub fn in_advance(job: &'a Spec, group: &'a Group) -> Self {
        Self { job, group, place: Place::default(), earlier: &[], registry: None }
    }

    pub fn services(&self) -> Vec<ExpectedService> {
        let mut services = self.predicted();
        let outdated = self.outdated_checks(&services);
        for service in &mut services {
            service.form.iter_mut().for_each(|form| form.outdated_checks.clone_from(&outdated));
            // Check IDs are needed only to tell apart checks with different tolerances. Otherwise they are dropped, to
            // save a supervisor's memory.
            if service.checks.iter().all(|check| check.tolerance == Tolerance::Passing) {
                service.checks.iter_mut().for_each(|check| check.ids = Vec::new());
            }
        }
        services
    }

    fn predicted(&self) -> Vec<ExpectedService> {
        let mut services = Vec::new();
        for (task, service) in self.group.lasting_services() {
            let expected = self.service(task, service);
            let proxy = service.connect.sidecar_service.as_ref();
            let proxy =
                proxy.map(|sidecar| self.proxy(task, service, &expected, !sidecar.disable_default_tcp_check));
            services.extend([Some(expected), proxy].into_iter().flatten());
        }
        services
    }

    fn service(&self, task: Option<&Task>, service: &Service) -> ExpectedService {
        let variables = Variables::new(self.job, self.group, task, self.place);
        let name = variables.expand(if service.name.is_empty() { "${BASE}" } else { &service.name });
        let owner = task.map_or_else(|| format!("group-{}", self.group.name), |task| task.name.clone());
        let id = Pattern::from(ENTRY_PREFIX)
            .then(variables.expand("${NOMAD_ALLOC_ID}-"))
            .then(&*owner)
            .then("-")
            .then(name.clone());
        let id = id.then("-").then(variables.expand(&service.port_label));
        let source = if service.is_in_consul() {
            self.catalog(task, service, &name)
        } else {
            Source::Platform(self.registry.cloned().unwrap_or(Ok(Vec::new())))
        };
        let checks =
            service.checks.iter().map(|check| expected_check(check, service, (&id, &name), &variables));
        ExpectedService {
            source,
            form: self.form(service, &variables),
            checks: checks.collect(),
            marks: vec![Mark::id(id)],
            task: task.map(|task| task.name.clone()),
            name,
        }
    }

    fn proxy(
        &self,
        task: Option<&Task>,
        service: &Service,
        of: &ExpectedService,
        listens: bool,
    ) -> ExpectedService {
        let name = of.name.clone().then(PROXY_SUFFIX);
        let id = of.marks.first().map(|mark| mark.id.clone()).unwrap_or_default();
        let aliasing = Some(Pattern::from("Connect Sidecar Aliasing ").then(id.clone()));
        let checks = [aliasing, listens.then(|| "Connect Sidecar Listening".into())].into_iter().flatten();
        ExpectedService {
            source: self.catalog(task, service, &name),
            marks: vec![Mark::id(id.then(PROXY_SUFFIX))],
            name,
            task: of.task.clone(),
            form: None,
            checks: checks.map(|name| ExpectedCheck { name, ..ExpectedCheck::default() }).collect(),
        }
    }

    fn catalog(&self, task: Option<&Task>, service: &Service, name: &Pattern) -> Source {
        let attribute = |key: &str| self.place.node.and_then(|node| node.attributes.get(key)).cloned();
        let subject = match (name.exact(), attribute("unique.consul.name")) {
            (Some(name), _) => Subject::Service(name.into()),
            (None, Some(node)) => Subject::Node(node),
            (None, None) if self.place.allocation.is_none() => Subject::Node(String::new()),
            (None, None) => {
                return Source::Platform(Err(Blind(format!(
                    "\"{name}\" cannot be looked up: its node has no Consul agent"
                ))));
            }
        };
        let namespaces = [
            task.map(|task| &task.consul.namespace),
            Some(&self.group.consul.namespace),
            Some(&self.job.consul_namespace),
        ];
        let namespace = namespaces.into_iter().flatten().find(|namespace| !namespace.is_empty());
        let namespace = namespace.filter(|namespace| *namespace != "default").cloned();
        let blocks = || task.map(|task| &task.consul).into_iter().chain([&self.group.consul]);
        let partition = blocks().map(|block| &block.partition).find(|name| !name.is_empty()).cloned();
        // The server fills in "default" wherever a job names no cluster.
        let mut clusters = [&service.cluster].into_iter().chain(blocks().map(|block| &block.cluster));
        let cluster = clusters.find(|name| !["", "default"].contains(&name.as_str())).cloned();
        let scope = Scope { datacenter: attribute("consul.datacenter"), namespace, partition, cluster };
        Source::Catalog(Query { subject, scope: scope.into() })
    }

    /// The tags and meta that tell the service's current registration from an earlier one.
    ///
    /// `None` unless the allocation was updated in place or the service has canary tags or meta. In other cases there
    /// is no earlier registration, and a wrong prediction could only do harm.
    fn form(&self, service: &Service, variables: &Variables) -> Option<Form> {
        let has_canary_form = !service.canary_tags.is_empty() || !service.canary_meta.is_empty();
        if self.earlier.is_empty() && !has_canary_form {
            return None;
        }
        let is_canary = self.place.allocation.is_some_and(|allocation| allocation.deployment_status.canary);
        let tags =
            if is_canary && !service.canary_tags.is_empty() { &service.canary_tags } else { &service.tags };
        let meta =
            if is_canary && !service.canary_meta.is_empty() { &service.canary_meta } else { &service.meta };
        let meta = meta.iter().filter(|(key, _)| *key != "external-source");
        let meta = meta.map(|(key, value)| (variables.expand(key), variables.expand(value)));
        Some(Form {
            tags: (!service.enable_tag_override)
                .then(|| tags.iter().map(|tag| variables.expand(tag)).collect()),
            meta: service
                .is_in_consul()
                .then(|| meta.chain([("external-source".into(), "nomad".into())]).collect()),
            outdated_checks: Vec::new(),
        })
    }

    fn outdated_checks(&self, current: &[ExpectedService]) -> Vec<String> {
        let ids = |services: &[ExpectedService]| -> Vec<String> {
            services.iter().flat_map(|service| &service.checks).flat_map(|check| check.ids.clone()).collect()
        };
        let current = ids(current);
        let earlier = self.earlier.iter().filter_map(|job| {
            Some(Expectation { job, group: job.group(&self.group.name)?, earlier: &[], ..*self }.predicted())
        });
        earlier.flat_map(|services| ids(&services)).filter(|id| !current.contains(id)).collect()
    }
}

fn expected_check(
    check: &Check,
    service: &Service,
    (id, name): (&Pattern, &Pattern),
    variables: &Variables,
) -> ExpectedCheck {
    let on_update = if check.on_update.is_empty() { &service.on_update } else { &check.on_update };
    ExpectedCheck {
        name: match check.name.as_str() {
            "" => Pattern::from("service: \"").then(name.clone()).then("\" check"),
            given => variables.expand(given),
        },
        ids: id.exact().map(|id| check_ids(id, check, variables)).unwrap_or_default(),
        tolerance: match on_update.as_str() {
            "ignore" => Tolerance::Anything,
            "ignore_warnings" => Tolerance::Warning,
            _ => Tolerance::Passing,
        },
        initial: match check.initial_status.as_str() {
            "passing" => CheckStatus::Passing,
            "warning" => CheckStatus::Warning,
            _ => CheckStatus::Critical,
        },
        interval: Duration::from_nanos(check.interval),
        timeout: Duration::from_nanos(check.timeout),
        failures_needed: check.failures_before_critical,
    }
}
