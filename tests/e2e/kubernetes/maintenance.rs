//! `sluicegate restart`, and `kubectl drain` beside a PodDisruptionBudget.

use super::*;

#[test]
fn a_restart_is_held_while_the_catalog_lags_and_is_resumed() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    let names =
        || each(&web.pods("v1").into(), "metadata").iter().map(|it| it["name"].clone()).collect::<Vec<_>>();
    let before = names();
    web.command("restart").args(&["--dry-run"]).exits(0).said("3 pods would be replaced");
    web.command("restart").args(&["--task", "web"]).exits(64).said("for Nomad jobs");
    assert_eq!(names(), before);

    web.stand_ins.script().registrar = Registrar::Lagging;
    let mut restart = web.command("restart").start();
    restart.says("is not in the catalog");
    web.stays("v1", (3, 4));
    web.command("status").exits(0).said("restart  batch 1 of 3");
    restart.signal(rustix::process::Signal::TERM).exits(143);
    web.stand_ins.script().registrar = Registrar::Inject;
    assert_eq!(web.command("restart").exits(0).said("resuming").said("is restarted").releases(), [1, 1, 1]);
    assert!(names().iter().all(|name| !before.contains(name)));
    assert_eq!(web.command("restart").exits(0).releases(), [1, 1, 1]);
}

#[test]
fn the_documented_budget_holds_a_drain_until_each_replacement_is_in_the_catalog() {
    let Some(web) = Workload::new("Deployment") else { return };
    let _supervisor = web.supervise();
    web.apply(&web.manifest("v1"));
    eventually("the first version", || web.count("v1") == (3, 3));
    let manual = include_str!("../../../docs/maintenance.md");
    let budget = manual.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    web.kubectl(&["apply", "--validate=false", "-f", &web.write("budget.yaml", budget)]);
    web.stand_ins.script().registrar = Registrar::Lagging;

    // The nodes are shared with other tests, so it makes only the calls that `kubectl drain` makes for each pod.
    let evict = || {
        let name = web.name_of("v1", true);
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        web.kube.api.post(&format!("/api/v1/namespaces/{}/pods/{name}/eviction", web.name), eviction)
    };
    eventually("the first eviction", || evict().is_ok());
    web.stays("v1", (2, 3));
    assert!(evict().unwrap_err().to_string().contains("disruption budget"));
    web.stand_ins.script().registrar = Registrar::Inject;
    eventually("the second eviction", || evict().is_ok());
}
