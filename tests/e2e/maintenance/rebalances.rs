//! Spreading jobs again, by itself and after a fleet has been rolled.

use super::*;
use crate::support::requests::*;

fn spread(job: Job) -> Job {
    job.set("Spreads", json!([{"Attribute": "${node.unique.name}", "Weight": 100}]))
        .group("Migrate", json!({"MinHealthyTime": SECOND}))
}

#[test]
fn a_fleet_that_is_rolled_and_killed_on_the_way_ends_balanced_with_no_request_lost() {
    let Some((case, proxy)) = nodes_behind_traefik(3, OFTEN) else { return };
    let [ingress, pair, web] = ["ingress", "pair", "web"].map(|name| case.named(name));
    let delayed = |case: &Case, count| case.job(1).count(count).group("ShutdownDelay", 2 * SECOND);
    ingress.deploy(&delayed(&ingress, 1).set("Type", "system"));
    pair.deploy(
        &delayed(&pair, 2).set("Constraints", json!([{"Operand": "distinct_hosts", "RTarget": "true"}])),
    );
    web.deploy(&spread(delayed(&web, 3)));
    let loads =
        [("ingress", 3), ("pair", 2), ("web", 3)].map(|(name, count)| proxy.load(name, count).unwrap());

    let drain = || case.drain(&["node-a", "node-b", "node-c", "--on-drained", "true", "--rebalance"]);
    drain().start().says("node-b is drained").kill();
    case.lab.catalog.list("/v1/session/list").unwrap().iter().for_each(|session| {
        let path = format!("/v1/session/destroy/{}", session["ID"].as_str().unwrap());
        case.lab.catalog.put(&path, Value::Null).unwrap();
    });
    drain().exits(0).said("resuming after node-a").said("web is balanced").said("moved 1 batch");
    assert_eq!(case.nodes_of("web"), ["node-a", "node-b", "node-c"]);
    for requests in loads.map(|load| load.stop()) {
        assert!(requests.lost() == 0 && requests.sent > 100, "{requests:?}");
    }
}

#[test]
fn it_obeys_a_freeze_spares_state_unless_named_and_stops_when_a_move_does_not_help() {
    let case = Case::with_nodes(2);
    let [database, pinned, plain] = ["database", "pinned", "plain"].map(|name| case.named(name));
    case.allow(&[0]);
    database.deploy(&spread(database.job(1).count(2).group("EphemeralDisk/Migrate", true)));
    pinned.deploy(&spread(pinned.job(1).count(2).on_node("node-a")));
    plain.deploy(&plain.job(1).count(2).group("Migrate", json!({"MinHealthyTime": SECOND})));
    case.allow(&[0, 1]);
    let rebalance = |arguments: &[&str]| case.sluicegate(&["rebalance"]).args(arguments);

    rebalance(&["--all", "--dry-run"])
        .exits(0)
        .said("has 2 in node-a, 0 in node-b; moving 1 should give it 1 in node-a, 1 in node-b")
        .said("database keeps state, so it is moved only if it is named")
        .never_said("plain");
    rebalance(&["plain"]).exits(64).said("has no spread block");
    rebalance(&["plain", "--by", "meta.zone"]).exits(64).said("that has the attribute meta.zone");
    rebalance(&["plane"]).exits(64).said("no job");
    plain.command("freeze").args(&["--reason", "an incident"]).exits(0);
    rebalance(&["plain", "--by", "node.unique.name"]).exits(5).said("an incident");
    assert_eq!(case.nodes_of("plain"), ["node-a"; 2]);
    plain.command("unfreeze").exits(0);

    let ended = rebalance(&["plain", "pinned", "--by", "node.unique.name", "--output=json"]).exits(0);
    let ended = ended.said("pinned is left as it is, because the last move did not improve its balance");
    ended.events("started").iter().for_each(|event| assert_follows("events", event));
    assert_eq!(
        (ended.events("released").len(), pinned.history("purpose")[0]["kind"].as_str()),
        (4, Some("rebalance"))
    );
    assert_eq!([case.nodes_of("plain"), case.nodes_of("database")], [["node-a", "node-b"], ["node-a"; 2]]);
}

#[test]
fn an_only_instance_stays_and_a_move_that_has_failed_is_judged_again() {
    let case = Case::with_nodes(2);
    let [single, web] = ["single", "web"].map(|name| case.named(name));
    case.allow(&[0]);
    let elsewhere = json!([{"Value": "node-a", "Percent": 0}, {"Value": "node-b", "Percent": 100}]);
    let wishes = json!([{"Attribute": "${node.unique.name}", "Weight": 100, "SpreadTarget": elsewhere}]);
    single.deploy(&single.job(1).count(1).set("Spreads", wishes));
    web.deploy(&spread(web.job(1).count(2)));
    case.allow(&[0, 1]);
    single.command("rebalance").exits(0).said("only instance is never moved");

    let rebalance = || web.command("rebalance").args(&["--zero-downtime=false"]);
    let mut first = rebalance().args(&["--min-healthy-time", "10s"]).start();
    web.nth(3).answer(503);
    web.command("abort").exits(0);
    first.exits(1);
    rebalance().args(&["--healthy-deadline", "6s"]).exits(1).said("503");
    web.nth(3).answer(200);
    rebalance().exits(0).said("web is balanced");
}
