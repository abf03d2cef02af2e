//! `audit` and nodes whose agents have been killed.

use crate::support::*;

/// Two nodes, with two instances on the second.
fn spread() -> Case {
    let case = Case::with_nodes(2);
    case.deploy(&case.job(1).count(2).on_node("node-b"));
    case
}

fn kill_nomad(case: &Case) {
    let worker = &case.lab.workers[1];
    worker.nomad.kill().unwrap();
    eventually("a node that is down", || {
        case.lab.nomad.get(&format!("/v1/node/{}", worker.node_id)).unwrap()["Status"] == "down"
    });
    eventually("lost allocations", || {
        case.allocations().iter().all(|allocation| allocation.stub["ClientStatus"] == "lost")
    });
}

fn kill_consul(case: &Case) {
    case.lab.workers[1].consul.kill().unwrap();
    eventually("a failed member", || member(case)["Status"] == 4);
}

fn member(case: &Case) -> Value {
    case.lab
        .catalog
        .list("/v1/agent/members")
        .unwrap()
        .into_iter()
        .find(|member| member["Name"] == "node-b")
        .unwrap_or_default()
}

const EVERYTHING: [&str; 3] = ["--fix", "--remove-nodes", "--remove-last"];

#[test]
fn lost_instances_stay_until_both_views_call_their_node_dead() {
    let case = spread();
    kill_nomad(&case);
    case.audit(&["--node-down-after", "1h"]).exits(0).said("Within their grace period");
    case.audit(&[&EVERYTHING[..], &["--node-down-after", "0s"]].concat()).exits(1).said("may still serve");
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 2);

    kill_consul(&case);
    let stranger = json!({"Node": "node-b", "SkipNodeUpdate": true, "Address": "127.0.0.1", "Service": {"Service": "db"}});
    case.lab.catalog.put("/v1/catalog/register", stranger).unwrap();
    assert_eq!(each(&case.audit(&[]).reports(1)["findings"], "class"), ["node_down", "node_down"]);
    case.audit(&EVERYTHING)
        .exits(1)
        .said("through the catalog")
        .said("kept node node-b")
        .said("not proven stale");
    assert!(case.entries().is_empty() && case.has_entry("db", "db"));

    case.audit(&["--fix", "--remove-stranger", "db"]).exits(0);
    assert_eq!(case.lab.nomad.list("/v1/nodes").unwrap().len(), 2);
    case.audit(&EVERYTHING).exits(0).said("removed node node-b");
    assert_eq!(case.lab.nomad.list("/v1/nodes").unwrap().len(), 1);
    assert_eq!(
        [member(&case), case.lab.catalog.get("/v1/catalog/node/node-b").unwrap()],
        [Value::Null, Value::Null]
    );
}

#[test]
fn a_dead_consul_agent_beside_live_instances_is_found_and_nothing_is_removed() {
    let case = spread();
    kill_consul(&case);
    case.audit(&EVERYTHING).exits(1).said("up in nomad, and its Consul agent is dead");
    assert_eq!(case.entries().len(), 2);

    case.lab.catalog.put("/v1/agent/force-leave/node-b?prune=1", json!({})).unwrap();
    eventually("the member to be gone", || member(&case).is_null() && case.entries().is_empty());
    let report = case.audit(&[]).reports(1);
    assert_eq!(each(&report["findings"], "class"), ["join_failure"; 3]);
    assert!(report["findings"][0]["evidence"].as_str().unwrap().contains("is not a member"), "{report}");
}
