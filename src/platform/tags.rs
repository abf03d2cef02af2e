//! `sluicegate/*` annotations and labels: settings, and the services that an instance should register.

use crate::model::{ExpectedService, Mark, Query, Scope, Settings, Source, Subject};

const PREFIX: &str = "sluicegate/";
pub const SERVICES: &str = "sluicegate/services";

/// By their names in `Settings`. Dashes and underscores are the same.
pub fn settings<'a>(tags: impl IntoIterator<Item = (&'a String, &'a String)>) -> Settings {
    let settings = tags.into_iter().filter(|(key, _)| *key != SERVICES);
    let named =
        |(key, value): (&String, &String)| Some((key.strip_prefix(PREFIX)?.replace('-', "_"), value.clone()));
    Settings(settings.filter_map(named).collect())
}

pub fn names(list: &str) -> Vec<String> {
    let mut names: Vec<String> =
        list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
    names.sort();
    names.dedup();
    names
}

pub fn query(service: &str) -> Query {
    Query { subject: Subject::Service(service.into()), scope: Scope::default() }
}

/// Its checks cannot be known in advance, so those that its entry has are the ones that count.
pub fn expected(service: &str, marks: &[Mark]) -> ExpectedService {
    ExpectedService {
        task: None,
        source: Source::Catalog(query(service)),
        marks: marks.to_vec(),
        name: service.into(),
        form: None,
        checks: Vec::new(),
    }
}

/// Whether a service's tag has Traefik route to it.
pub fn is_for_traefik(tag: &str) -> bool {
    let tag = tag.replace(' ', "").to_ascii_lowercase();
    tag.starts_with("traefik.") && tag != "traefik.enable=false"
}
