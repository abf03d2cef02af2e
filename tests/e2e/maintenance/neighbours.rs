//! What a drain owes to the other jobs of a node, and to the other nodes.

use super::*;

/// The jobs of these tests start on this node.
const FIRST: &str = "node-a";

fn on_two_nodes() -> Case {
    let case = Case::with_nodes(2);
    case.allow(&[0]);
    case
}

#[test]
fn the_next_node_waits_until_a_system_job_and_a_forced_job_are_good_again() {
    let case = Case::with_nodes(2);
    let (ingress, pair) = (case.named("ingress"), case.named("pair"));
    let apart = json!([{"Operand": "distinct_hosts", "RTarget": "true"}]);
    ingress.deploy(&ingress.job(1).count(1).set("Type", "system"));
    pair.deploy(&pair.job(1).count(2).set("Constraints", apart));
    let witnesses = [ingress.witness(), pair.witness()];
    let drain = || case.drain(&[FIRST, "node-b", "--force-job", "pair", "--on-drained", "true"]);
    drain().args(&["--min-healthy-time", "5s"]).start().says("node-a is back").kill();
    assert!(case.is_eligible(1));
    let ended = drain().exits(0).said("eligible again: node-a, node-b");
    assert_eq!(witnesses.map(|it| it.fewest()), [1, 1], "{}", ended.printed());
    assert_eq!([&ingress, &pair].map(|it| it.entries().len()), [2, 2]);
}

#[test]
fn jobs_are_counted_together_and_take_turns_where_they_could_compete_for_room() {
    let case = on_two_nodes();
    // A node has 100,000 MHz.
    let large = |case: &Case| case.job(1).count(1).group("Tasks/0/Resources/CPU", 40_000);
    let [a, b, resident] = ["a", "b", "resident"].map(|name| case.named(name));
    [&a, &b].into_iter().for_each(|job| drop(job.deploy(&large(job))));
    case.allow(&[1]);
    resident.deploy(&large(&resident));
    case.allow(&[0, 1]);
    for flags in [&[FIRST, "--dry-run"][..], &[FIRST]] {
        case.drain(flags)
            .exits(2)
            .said("need 80000 MHz and 64 MB together, and the other nodes have 60000 MHz");
    }
    assert!(case.is_eligible(0));

    case.lab.purge("resident").unwrap();
    case.drain(&[FIRST]).exits(0).said("they move one after another");
    assert_eq!([case.nodes_of("a"), case.nodes_of("b")], [["node-b"]; 2]);
}

#[test]
fn a_storage_plugin_goes_last_and_a_move_has_the_soak_of_its_migrate_block() {
    let case = on_two_nodes();
    let (database, storage) = (case.named("database"), case.named("storage"));
    let plugin =
        json!({"ID": "disks", "Type": "controller", "MountDir": "/csi", "HealthTimeout": 600 * SECOND});
    let migrate = json!({"MinHealthyTime": 3 * SECOND});
    database.deploy(
        &database.job(1).count(1).group("ShutdownDelay", 2 * SECOND).group("Migrate", migrate.clone()),
    );
    let job = storage.job(1).count(1).group("Services", Value::Null).group("Migrate", migrate);
    storage.deploy(&job.group("Tasks/0/CSIPluginConfig", plugin));
    let old = [database.nth(1).id, storage.nth(1).id];
    case.allow(&[0, 1]);
    case.sluicegate(&["drain", FIRST]).exits(0).said("must pass for 3s");
    let ends = old.map(|id| {
        let state = case.lab.nomad.get(&format!("/v1/allocation/{id}")).unwrap()["TaskStates"]["web"].clone();
        state["FinishedAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    });
    assert!(ends[0] < ends[1], "{ends:?}");
}

#[test]
fn a_disconnected_node_is_not_taken_for_empty() {
    let case = Case::with_nodes(2);
    case.allow(&[1]);
    case.deploy(
        &case.job(1).count(1).group("Disconnect", json!({"LostAfter": 3600 * SECOND, "Replace": false})),
    );
    case.allow(&[0, 1]);
    case.lab.workers[1].nomad.kill().unwrap();
    eventually("it to be unknown", || case.allocations()[0].stub["ClientStatus"] == "unknown");
    let drain = case.drain(&["node-b", "--on-drained", ": >rebooted"]);
    drain.exits(2).said("node-b is disconnected, and these may still be running there").said("--force-job");
    assert!(!std::fs::exists(case.path("rebooted")).unwrap());
}
