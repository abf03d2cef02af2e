//! `status` prints a command only when a person is needed, and each works in the state that printed it.

use crate::support::*;

fn verbs(case: &Case) -> Vec<String> {
    let commands = case.status(&[])["commands"].take();
    commands
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap().split(' ').nth(1).unwrap().into())
        .collect()
}

/// Waits until exactly these are printed, and returns the one with this verb as it is printed.
#[track_caller]
fn printed(case: &Case, all: &[&str], verb: &str) -> Sluicegate {
    eventually(&format!("{all:?}"), || verbs(case) == all);
    let status = case.command("status").exits(0).stdout;
    let mut commands = status.lines().filter_map(|line| Some(line.split_once(", run: sluicegate ")?.1));
    let words = shell_words::split(commands.find(|line| line.starts_with(verb)).unwrap()).unwrap();
    case.sluicegate(&Vec::from_iter(words.iter().map(String::as_str)))
}

#[test]
fn through_a_start_a_pause_a_relapsed_canary_and_a_promotion() {
    let case = Case::shared();
    let job = |version| case.job(version).count(2).update("Canary", 1);
    case.deploy(&job(1));
    let mut run = case.run(&job(2).sick().check("Interval", SECOND)).start();
    run.says("gating");
    printed(&case, &["approve", "abort"], "approve");

    case.command("pause").exits(0);
    printed(&case, &["resume", "abort"], "resume").exits(0);
    let canary = case.nth(1);
    canary.answer(200);
    printed(&case, &["promote", "abort"], "promote");
    canary.answer(503);
    let approve = printed(&case, &["promote", "approve", "abort"], "approve");
    approve.exits(0).said(canary.short());

    run.kill();
    case.expire_lock();
    let mut promote = printed(&case, &["promote", "abort"], "promote").start();
    promote.says("503");
    printed(&case, &["approve", "abort"], "approve").exits(0);
    promote.exits(0);
    assert_eq!(verbs(&case), [""; 0]);
    case.sluicegate(&["status"]).exits(0).said(&format!("waits for `sluicegate gate {}`", case.name));
}

#[test]
fn a_rollout_that_goes_by_itself_asks_for_nothing() {
    let case = Case::shared();
    let job = |version| case.job(version).count(2).update("Canary", 1).update("AutoPromote", true);
    case.deploy(&job(1));
    let (mut run, mut looks) = (case.run(&job(2)).start(), 0);
    run.says("gating");
    while run.is_running() {
        // On a crowded machine a start can be overdue, but nothing here waits for a person.
        assert!(verbs(&case).iter().all(|verb| verb == "approve" || verb == "abort"));
        looks += 1;
    }
    assert!(looks > 0);
    run.exits(0).never_said("to go on");
}

#[test]
fn without_a_gatekeeper_and_after_a_failure() {
    let case = Case::shared();
    case.run(&case.job(0).count(1).sick()).args(&["--detach"]).exits(0);
    printed(&case, &["gate", "abort"], "abort").exits(0).never_said("cannot be reverted");
    assert_eq!(verbs(&case), [""; 0], "there is nothing to go back to");
    case.run(&case.job(1).count(1)).args(&["--detach"]).exits(0);
    printed(&case, &["gate", "abort"], "gate").exits(0);
    case.run(&case.job(2).count(1).sick()).args(&["--detach"]).exits(0);
    printed(&case, &["gate", "abort"], "abort").exits(0).said("it was reverted");

    case.run(&case.job(3).count(1).crashing()).exits(1);
    let needing =
        || each(&case.sluicegate(&["status", "--output", "json"]).exits(0).document()["attention"], "target");
    assert!(needing().contains(&json!(case.name)));
    case.sluicegate(&["status"])
        .exits(0)
        .said(&format!("to go back, run: sluicegate rollback {}", case.name));
    printed(&case, &["rollback"], "rollback").exits(0);
    assert_eq!(case.running_version(), "1");
    assert!(!needing().contains(&json!(case.name)));

    let ended = case.lab.nomad.list(&format!("/v1/job/{}/allocations", case.name)).unwrap();
    let id = ended.iter().find(|it| it["ClientStatus"] == "failed").unwrap()["ID"].as_str().unwrap();
    let service = json!({"ID": format!("_nomad-task-{id}-group-g-{}-http", case.name), "Service": case.name});
    let node = json!({"Node": case.name, "Address": "127.0.0.9"});
    let mut entry = node.clone();
    entry["Service"] = service;
    case.lab.catalog.put("/v1/catalog/register", entry).unwrap();
    case.command("status").exits(0).said(&format!("{} has ended, but its entry", &id[..8]));
    printed(&case, &["audit"], "audit").start().ends().said("entries");
    case.lab.catalog.put("/v1/catalog/deregister", json!({"Node": node["Node"]})).unwrap();

    case.lab.nomad.delete(&format!("/v1/job/{}", case.name)).unwrap();
    case.command("status").exits(0).said("the job is stopped");
}

#[test]
fn a_failed_scaling_is_undone_by_a_revert_since_a_rollback_would_go_a_release_too_far() {
    let case = Case::shared();
    (1..=2).for_each(|version| drop(case.deploy(&case.job(version).count(1))));
    case.run(&case.job(2).count(2)).args(&["--detach"]).exits(0);
    case.command("abort").exits(0);
    printed(&case, &["abort"], "abort").exits(0);
    assert_eq!(case.stored()["TaskGroups"][0]["Count"], 1);
    assert_eq!(case.running_version(), "2");
}
