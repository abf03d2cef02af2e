//! `sluicegate/*` annotations and labels: settings, and the services that an instance should register.

use crate::model::{ExpectedService, Mark, Query, Scope, Settings, Source, Subject};

pub const SERVICES: &str = "sluicegate/services";
pub const SYNC_INTERVAL: &str = "sluicegate/sync-interval";

/// The settings among these annotations or labels. If a key occurs twice, the later value wins.
pub fn settings<'a>(tags: impl IntoIterator<Item = (&'a String, &'a String)>) -> Settings {
    let settings = tags.into_iter().filter(|(key, _)| *key != SERVICES && *key != SYNC_INTERVAL);
    settings.fold(Settings::default(), |all, (key, value)| all.with_tag(key, value))
}

pub fn names(list: &str) -> Vec<String> {
    let mut names: Vec<String> =
        list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
    names.sort();
    names.dedup();
    names
}

pub fn query(service: &str) -> Query {
    Query { subject: Subject::Service(service.into()), scope: Scope::default().into() }
}

/// A service that an instance should register, in an entry that `marks` identify. The checks cannot be known in
/// advance, so whichever checks the entry has are the ones that count.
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
