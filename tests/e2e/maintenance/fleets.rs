//! One node after another, each patched by a hook and put back.

use std::fs;

use super::*;
use crate::support::requests::*;

/// It ends once the test has taken the node down.
const PATCH: &str =
    "echo $SLUICEGATE_NODE >>patched; until [ -e $SLUICEGATE_NODE_ID ]; do /bin/sleep 0.1; done";

fn patched(case: &Case) -> Vec<String> {
    fs::read_to_string(case.path("patched")).unwrap_or_default().lines().map(String::from).collect()
}

#[test]
fn a_fleet_rolls_under_load_through_reboots_and_a_kill() {
    let Some((case, proxy)) = nodes_behind_traefik(3, OFTEN) else { return };
    let on_workers = json!({"LTarget": "${node.class}", "Operand": "=", "RTarget": "worker"});
    let job = case.job(1).count(2).group("Constraints/1", on_workers);
    case.deploy(&job);
    let flags =
        ["--node-class", "worker", "--zero-downtime", "--min-healthy-time", "1s", "--on-drained", PATCH];
    let requests = during(&case, &proxy, 2, || {
        let mut drain = case.drain(&flags).start();
        for (worker, name, other) in [(1, "node-b", "node-c"), (2, "node-c", "node-b")] {
            eventually("the hook", || patched(&case).len() == worker || !drain.is_running());
            assert_eq!(case.nodes_of(&case.name), [other; 2]);
            case.cut_power(worker);
            case.write(&case.lab.workers[worker].node_id, "");
            drain.says(&format!("{name} is not back"));
            if worker == 2 {
                drain.signal(rustix::process::Signal::TERM).exits(143).said("node-c is left ineligible");
                drain = case.drain(&flags).start();
                drain.says("resuming after node-b").says("node-c is not back");
            }
            assert!(!case.is_eligible(worker) && case.is_eligible(3 - worker));
            case.lab.start_agent(&format!("consul-{name}")).unwrap();
            case.lab.start_agent(&format!("nomad-{name}")).unwrap();
            drain.says(&format!("{name} is back"));
        }
        drain.exits(0);
    });
    println!("a fleet of two: sluicegate {requests}");
    assert!(requests.lost() == 0 && requests.sent > 20, "{requests:?}");
    assert_eq!(patched(&case), ["node-b", "node-c"]);
    assert!((0..3).all(|worker| case.is_eligible(worker)));
    case.assert_is_its_file(&job);

    let failing = case.drain(&["node-c", "--on-drained", "echo no mirror >&2; exit 3"]).exits(1);
    failing.said("the on-drained hook failed for node-c: exit status 3: no mirror").said("left ineligible");
    assert!(!case.is_eligible(2));
}

#[test]
fn a_drain_that_has_lost_its_lock_does_not_put_back_the_node_of_another() {
    let case = Case::with_nodes(2);
    let drain =
        |hook: &str| case.drain(&["node-b", "--min-healthy-time", "1s", "--on-drained", hook]).start();
    let mut first = drain("echo first >>patched; until [ -e first ]; do /bin/sleep 0.1; done");
    eventually("the first hook", || patched(&case).len() == 1);
    case.expire("/v1/kv/sluicegate/control/nomad.drain/?recurse");
    let mut second = drain("echo second >>patched; until [ -e second ]; do /bin/sleep 0.1; done");
    eventually("the second hook", || patched(&case).len() == 2);

    case.write("first", "");
    first.exits(3).said("node-b is locked by another drain");
    assert!(!case.is_eligible(1));
    case.write("second", "");
    second.exits(0);
    assert!(case.is_eligible(1));
}
