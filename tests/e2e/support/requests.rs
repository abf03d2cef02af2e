//! Counts the requests that a change loses.

use std::time::Duration;

use sluicegate_lab::{
    Requests, Traefik,
    install::{Sources, did_not_run},
};

use super::{Case, eventually};

pub const OFTEN: Option<Duration> = Some(Duration::from_millis(250));

pub fn behind_traefik(refresh: Option<Duration>) -> Option<(Case, Traefik)> {
    nodes_behind_traefik(1, refresh)
}

pub fn nodes_behind_traefik(nodes: usize, refresh: Option<Duration>) -> Option<(Case, Traefik)> {
    Sources::default().traefik().inspect_err(did_not_run).ok()?;
    let case = Case::with_nodes(nodes);
    let proxy = case.lab.start_traefik(refresh).unwrap();
    Some((case, proxy))
}

/// The load lasts until the last instance that was stopped has ended, and the proxy sends to the others alone.
pub fn during(case: &Case, proxy: &Traefik, instances: usize, change: impl FnOnce()) -> Requests {
    let load = proxy.load(&case.name, instances).unwrap();
    change();
    eventually("the stopped instances to end", || {
        let all = case.lab.nomad.list(&format!("/v1/job/{}/allocations", case.name)).unwrap();
        all.iter().filter(|it| it["ClientStatus"] == "running" || it["ClientStatus"] == "pending").count()
            == instances
    });
    drop(proxy.load(&case.name, instances).unwrap());
    load.stop()
}

#[track_caller]
pub fn compare(change: &str, alone: &Requests, gated: &Requests) {
    println!("{change}: Nomad alone {alone}, sluicegate {gated}");
    assert!(alone.lost() > 0, "{alone:?}");
    assert!(gated.lost() == 0 && gated.sent > 20, "{gated:?}");
}
