//! Faults in the cluster during which Nomad alone reports success over an outage.

use crate::support::*;

/// Rolls `job` out during a fault, and checks that it holds at the first batch until the fault is lifted.
fn holds_through(
    case: &Case,
    job: impl Fn(u32) -> Job,
    fault: impl Fn(bool),
    reason: &str,
    fewest: usize,
) -> Ended {
    case.deploy(&job(1));
    fault(true);
    let witness = Witness::watch(&case.lab.catalog, &case.name);
    let mut run = case.run(&job(2)).start();
    case.stays_held(run.says(reason).says("hint:"), 0, 1);
    assert_eq!(witness.fewest(), fewest);
    fault(false);
    let ended = run.exits(0);
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 3);
    ended
}

fn cut(case: &Case) -> impl Fn(bool) {
    |is_on| {
        if is_on {
            return case.lab.valve.cut();
        }
        case.lab.valve.heal();
        // By itself the agent can take minutes to try again.
        case.lab.workers[0].sync().unwrap();
    }
}

#[test]
fn the_witness_does_not_count_an_entry_whose_port_another_allocation_has() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let mut entry = case.lab.catalog.list(&format!("/v1/health/service/{}", case.name)).unwrap().remove(0);
    assert!(Witness::answers(&entry));
    entry["Service"]["ID"] = json!("_nomad-task-00000000-0000-0000-0000-000000000000-group-g-web-http");
    assert!(!Witness::answers(&entry));
}

#[test]
fn a_service_that_reaches_the_catalog_late_is_held_and_soaks_from_then() {
    let case = Case::alone();
    let job = |version| case.job(version).update("MinHealthyTime", 2 * SECOND);
    let ended = holds_through(&case, job, cut(&case), "is not in the catalog", 2).said("serving 2 of 3");
    let time_of = |text| -> f64 {
        let line = ended.stdout.lines().find(|line| line.contains(text)).unwrap();
        line.split_once('s').unwrap().0.trim().parse().unwrap()
    };
    // The log rounds to tenths of a second.
    assert!(time_of("released") - time_of("soaking") >= 1.85, "{}", ended.stdout);
}

#[test]
fn a_service_without_checks_is_held_until_it_is_registered() {
    let case = Case::alone();
    let job = |version| case.job(version).service("Checks", json!([]));
    holds_through(&case, job, cut(&case), "is not in the catalog", 2);
}

#[test]
fn a_node_in_maintenance_holds_the_rollout() {
    let case = Case::alone();
    holds_through(
        &case,
        |version| case.job(version),
        |on| case.node_maintenance(on),
        "node-a is in maintenance",
        0,
    );
}

#[test]
fn a_dead_nodes_passing_service_checks_do_not_count() {
    let case = Case::alone();
    let mut run = case.run(&case.job(1).count(2).sick()).start();
    run.says("gating");
    case.nth(1).answer(200);
    case.nth(2);
    run.says("ready");
    case.lab.workers[0].consul.kill().unwrap();
    case.stays_held(run.says_times("\"Serf Health Status\" of node node-a is critical", 2), 0, 2);
    let checks = case.entries().into_iter().flat_map(|entry| entry["Checks"].as_array().unwrap().clone());
    assert_eq!(checks.filter(|check| check["Name"] == "alive" && check["Status"] == "passing").count(), 1);
}

#[test]
fn an_update_in_place_is_held_until_the_catalog_has_its_new_tags_and_checks() {
    let case = Case::alone();
    let job = case.job(1).count(1).with_group("h", case.job(1).count(1));
    case.deploy(&job);
    case.lab.valve.cut();
    let changed = job.service("Tags", json!(["new"])).set("TaskGroups/1/Services/0/Checks/0/Path", "/other");
    let mut run = case.run(&changed).start();
    run.says("change in place").says_times("only as it was before this change", 2);
    case.stays_held(&mut run, 0, 2);
    case.lab.valve.heal();
    run.exits(0);
}
