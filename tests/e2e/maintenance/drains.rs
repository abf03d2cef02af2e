//! The drain of one node.

use super::*;
use crate::support::requests::*;

const A: &str = "node-a";
const B: &str = "node-b";
const C: &str = "node-c";

/// Three nodes, with the job on `node-b`, and `node-c` as the only other place for it.
fn on_node_b(job: impl Fn(&Case) -> Job) -> Case {
    let case = Case::with_nodes(3);
    case.allow(&[1]);
    case.deploy(&job(&case));
    case.allow(&[1, 2]);
    case
}

#[test]
fn a_drain_with_zero_downtime_loses_no_request() {
    let Some((case, proxy)) = nodes_behind_traefik(2, OFTEN) else { return };
    let job = case.job(1).count(1);
    case.allow(&[0]);
    case.deploy(&job);
    case.allow(&[0, 1]);
    let alone = during(&case, &proxy, 1, || {
        let path = format!("/v1/node/{}/drain", case.lab.workers[0].node_id);
        case.lab.nomad.put(&path, json!({"DrainSpec": {"Deadline": 600 * SECOND}})).unwrap();
        eventually("Nomad's drain", || case.nodes_of(&case.name) == [B] && case.node(0)["Drain"] == false);
    });
    case.allow(&[0, 1]);
    let gated = during(&case, &proxy, 1, || drop(case.drain(&[B, "--zero-downtime"]).exits(0)));
    compare("a drain", &alone, &gated);
    assert_eq!((case.nodes_of(&case.name), case.is_eligible(1)), (vec![A.into()], false));
    case.assert_is_its_file(&job);
}

#[test]
fn a_drain_without_flags_gives_each_instance_the_delay() {
    let case = on_node_b(|case| case.job(1).count(2));
    let (old, witness) = (case.nth(1).id, case.witness());
    case.drain(&[B]).with_defaults().exits(0).never_said("extra");
    let old = case.lab.nomad.get(&format!("/v1/allocation/{old}")).unwrap();
    assert!(old["TaskStates"].to_string().contains("shutdown_delay of 5s"), "{}", old["TaskStates"]);
    assert_eq!((case.nodes_of(&case.name), witness.fewest()), (vec![C.into(); 2], 1));
    case.assert_is_its_file(&case.job(1).count(2));
}

#[test]
fn a_drain_that_is_killed_is_resumed_and_repeats_nothing() {
    let case = on_node_b(|case| case.job(1));
    let (version, witness) = (case.version(), case.witness());
    let mut drain = case.drain(&[B]).args(UNTIL_GO).start();
    drain.says(IS_HELD);
    case.sluicegate(&["status"]).exits(0).said("drain of node-b  batch 1 of 3");
    drain.signal(rustix::process::Signal::TERM).exits(143).said("node-b is left ineligible").said("-disable");
    assert_eq!((case.nodes_of(&case.name), case.is_eligible(1)), ([B, B, C].map(String::from).into(), false));

    case.write("go", "");
    case.drain(&[B]).args(UNTIL_GO).start().says("released").kill();
    case.expire_lock();
    let ended = case.drain(&[B, "--output=json"]).args(UNTIL_GO).exits(0).said("has begun already; resuming");
    let events = ["started", "instance", "finished"].into_iter().flat_map(|kind| ended.events(kind));
    events.for_each(|event| assert_follows("events", &event));
    let ever = case.lab.nomad.list(&format!("/v1/job/{}/allocations", case.name)).unwrap();
    assert_eq!((case.nodes_of(&case.name), ever.len()), (vec![C.into(); 3], 6));
    assert_eq!((witness.fewest(), case.version()), (2, version));
    assert_eq!(case.history("outcome"), ["succeeded"; 2]);
    case.drain(&[B]).exits(0).never_said("gating");
}

#[test]
fn a_node_that_dies_while_it_is_drained_has_its_instances_gated_elsewhere() {
    let case = on_node_b(|case| case.job(1).count(2));
    let mut drain = case.drain(&[B]).args(UNTIL_GO).start();
    drain.says(IS_HELD);
    case.cut_power(1);
    eventually("the node to be down", || case.node(1)["Status"] == "down");
    eventually("both replacements", || case.nodes_of(&case.name) == [C, C]);
    assert!(drain.is_running());
    case.write("go", "");
    assert_eq!(drain.exits(0).said("node-b is drained").releases().iter().sum::<usize>(), 2);
}

#[test]
fn nothing_more_moves_while_what_has_moved_cannot_be_found() {
    let case = on_node_b(|case| case.job(1).count(2));
    let mut drain = case.drain(&[B]).args(UNTIL_GO).start();
    drain.says(IS_HELD);
    let witness = case.witness();
    case.allow(&[0]);
    case.cut_power(2);
    eventually("the catalog to miss the node", || Witness::reachable(&case.lab.catalog, &case.name) == 1);
    case.write("go", "");
    eventually("a second replacement", || case.nodes_of(&case.name).contains(&A.into()));
    assert!(case.nodes_of(&case.name).contains(&B.into()));
    drain.exits(0);
    assert_eq!((case.nodes_of(&case.name), witness.fewest()), (vec![A.into(); 2], 1));
}

#[test]
fn a_job_that_cannot_move_is_named_before_anything_stops() {
    let case = on_node_b(|case| case.job(1).count(1));
    let other = |name: &str| Job::new(name, 1).count(1).on_node(B);
    case.lab.nomad.put("/v1/namespace/team", json!({"Name": "team"})).unwrap();
    case.deploy(&other("pinned").set("Namespace", "team"));
    case.submit(&other("agent").set("Type", "system").group("Update", Value::Null));
    eventually("the system job", || case.nodes_of("agent") == [B]);

    let listed =
        case.drain(&[B, "--dry-run"]).with_defaults().exits(2).said("would be moved to another node");
    listed
        .said("goes down completely")
        .said("left to Nomad's own drain")
        .said("team/pinned cannot leave node-b");
    case.drain(&[B]).exits(2).said("team/pinned cannot leave").said("excludes").said("--force-job");
    case.drain(&["node-x"]).exits(64).said("no node is named").said(C);
    case.drain(&["--node-class", "gpu"]).exits(64).said("no ready node is in class \"gpu\"");
    assert_eq!((case.nodes_of(&case.name), case.is_eligible(1)), (vec![B.into()], true));

    let id = &case.lab.workers[1].node_id[..8];
    case.drain(&[id, "--force-job", "team/pinned"]).exits(0).said("without the gate").said("left ineligible");
    assert_eq!((case.nodes_of(&case.name), case.nodes_of("agent").len()), (vec![C.into()], 0));
    let left = case.lab.nomad.list(&format!("/v1/node/{}/allocations", case.lab.workers[1].node_id)).unwrap();
    assert_eq!(each(&left.into(), "ClientStatus"), ["complete"; 3]);
}

#[test]
fn a_drain_waits_for_a_rollout_and_two_drains_take_down_no_more_than_one() {
    let case = Case::with_nodes(3);
    let job = |version, count| case.job(version).count(count);
    case.allow(&[0]);
    case.deploy(&job(1, 2));
    case.allow(&[1]);
    let mut run = case.run(&job(1, 4)).args(UNTIL_GO).start();
    run.says(IS_HELD);
    case.allow(&[0, 1, 2]);
    let mut drains = [A, B].map(|node| case.drain(&[node]).start());
    drains.iter_mut().for_each(|drain| _ = drain.says("has a rollout under way"));
    assert_eq!(case.nodes_of(&case.name), [A, A, B, B]);

    let witness = case.witness();
    case.write("go", "");
    run.exits(0);
    drains.iter_mut().for_each(|drain| drop(drain.exits(0)));
    assert_eq!((case.nodes_of(&case.name), witness.fewest()), (vec![C.into(); 4], 3));
}

#[test]
fn a_failed_move_is_still_judged_once_nomad_has_collected_the_old_instance() {
    let case = on_node_b(|case| case.job(1).count(1));
    let old = case.nth(1).id;
    let drain = || case.drain(&[B, "--healthy-deadline", "6s"]);
    let mut first = case.drain(&[B, "--min-healthy-time", "100s"]).start();
    first.says("must pass for");
    case.command("abort").exits(0);
    first.exits(1);
    eventually("the collection", || {
        case.lab.nomad.put("/v1/system/gc", json!({})).unwrap();
        case.allocations().iter().all(|it| it.id != old)
    });
    case.nth(1).answer(503);
    drain().exits(1).said("503");
    case.lab.purge(&case.name).unwrap();
    case.drain(&[B]).exits(0);
}
