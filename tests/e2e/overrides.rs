//! `approve`, `reject`, `pause`, `resume`, `promote` and `abort`.

use crate::support::*;

/// Version 2 of two instances, held at its first, sick one.
fn held(case: &Case) -> Running {
    case.deploy(&case.job(1).count(2));
    let mut run = case.run(&case.job(2).count(2).sick()).start();
    run.says("503");
    run
}

fn detached(case: &Case, job: impl Fn(u32) -> Job) {
    case.deploy(&job(1));
    case.run(&job(2)).args(&["--detach"]).exits(0);
    case.nth(1);
}

#[test]
fn approve_pushes_a_held_rollout_on_and_is_no_relapse() {
    let case = Case::shared();
    let mut run = held(&case);
    let first = case.nth(1);
    let approval =
        case.command("approve").by("ops").args(&[&first.id[..5], "--reason", "the probe is wrong"]);
    approval.exits(0).said(&format!("warning: clients still cannot find {}: check \"alive\"", first.short()));
    run.says(&format!("{} approved by ops: the probe is wrong", first.short()));
    case.nth(2).answer(200);
    run.exits(0).said("not handed back").never_said("someone else");

    let past = &case.status(&["--history"])["history"][0];
    let done = &past["overrides"][0];
    assert_eq!([&done["verb"], &done["by"], &done["reason"]], ["approve", "ops", "the probe is wrong"]);
    assert!(done["at"].as_str() > past["started_at"].as_str());
    assert_eq!(each(&past["instances"], "by_hand").iter().filter(|by_hand| **by_hand == true).count(), 1);
    case.command("status")
        .args(&["--history"])
        .exits(0)
        .said("succeeded with an instance that was approved by hand");
}

#[test]
fn an_override_that_makes_no_sense_changes_nothing() {
    let case = Case::shared();
    case.command("pause").exits(64).said("there is no job");
    let mut run = held(&case);
    case.command("approve").exits(64).said("--reason");
    let first = case.nth(1);
    case.command("approve")
        .args(&[first.short(), "zz", "--reason", "x"])
        .exits(64)
        .said("no instance")
        .said(first.short());
    case.command("promote").exits(64).said("no canaries");
    case.stays_held(&mut run, 0, 1);
    assert_eq!(case.status(&[])["overrides"], json!([]));

    case.command("abort").exits(0);
    run.exits(1);
    case.command("resume").exits(64).said("has failed already");
}

#[test]
fn reject_fails_the_rollout_whatever_the_catalog_says() {
    let case = Case::shared();
    let job = case.job(1).count(1).update("MinHealthyTime", 200 * SECOND);
    let mut run = case.run(&job).args(&["--on-failure", "pause", "--output", "json"]).start();
    run.says("soaking");
    case.command("reject").by("ops").args(&["--reason", "wrong \u{1b}[2Jbuild"]).exits(0);
    let ended = run.exits(1).said("rejected by ops: wrong build");
    assert_follows("events", &ended.events("override")[0]);
    assert_eq!(case.deployment()["Status"], "failed");
}

#[test]
fn a_pause_may_outlast_the_progress_deadline() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().deadline(10).update("ProgressDeadline", 11 * SECOND);
    let mut run = case.run(&job).start();
    run.says("gating");
    case.command("pause").by("ops").args(&["--reason", "lunch"]).exits(0);
    run.says("the rollout is paused: by ops: lunch");
    case.nth(1).answer(200);
    (0..5).for_each(|_| case.stays_held(&mut run, 0, 1));
    case.command("resume").exits(0);
    run.exits(0);
}

#[test]
fn with_no_gatekeeper_approve_and_pause_work_and_resume_gates() {
    let case = Case::shared();
    detached(&case, |version| case.job(version).count(2));
    case.command("approve").args(&["--reason", "looks fine"]).exits(0).said("nobody is gating it");
    case.nth(2);
    case.command("pause").exits(0);
    assert_eq!((case.approved(), &case.deployment()["Status"]), (1, &json!("paused")));
    assert_eq!(case.command("resume").exits(0).said("so this command does").releases(), [1]);
    assert_eq!(
        each(&case.status(&["--history"])["history"][0]["overrides"], "verb"),
        ["approve", "pause", "resume"]
    );
}

#[test]
fn promote_reaches_a_gatekeeper_and_waits_for_the_canaries() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let mut run = case.run(&case.job(2).count(1).sick().update("Canary", 1)).start();
    run.says("503");
    case.command("promote").exits(0).said("goes on with it");
    case.stays_held(run.says("promotion allowed"), 0, 1);
    assert_eq!(case.deployment()["TaskGroups"]["g"]["Promoted"], false);
    case.nth(1).answer(200);
    run.exits(0).said("promoted the canaries");
}

#[test]
fn promote_gates_when_nobody_else_does() {
    let case = Case::shared();
    let job = |version| case.job(version).count(2).update("Canary", 1);
    case.deploy(&job(1));
    case.run(&job(2)).args(&["--promote", "manual"]).exits(0);
    assert_eq!(case.command("promote").exits(0).said("promoted the canaries").releases(), [1]);
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

#[test]
fn promote_fails_if_it_cannot_tell_the_gatekeeper() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let mut run = case.run(&case.job(2).count(1).update("Canary", 1)).by("first").start();
    run.says("released");
    let consul = case.lab.catalog.address.clone();
    let read_only = Relay::start(move |request| {
        let is_to_kv = ["/v1/kv", "/v1/txn"].iter().any(|path| request.target.starts_with(path));
        match is_to_kv && request.method != "GET" {
            true => Some(Reply::new(403, "Permission denied")),
            false => request.forward(&consul),
        }
    });
    let promote = case.command("promote").env("CONSUL_HTTP_ADDR", &read_only.unwrap().address);
    promote.exits(69).said("nothing is promoted").said("key_prefix \"sluicegate/\"");
    assert!(!case.is_promoted());
}

/// Nomad's drainer waits for every allocation that has no verdict.
#[test]
fn a_node_can_be_drained_after_an_abort() {
    let case = Case::alone();
    detached(&case, |version| case.job(version).count(1));
    case.command("abort").exits(0);
    let node = format!("/v1/node/{}", case.lab.workers[0].node_id);
    case.lab.nomad.put(&format!("{node}/drain"), json!({"DrainSpec": {"Deadline": 3600 * SECOND}})).unwrap();
    eventually("the drain", || case.lab.nomad.get(&node).unwrap()["LastDrain"]["Status"] == "complete");
}

#[test]
fn abort_does_not_revert_unless_told_to() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let mut run = case.run(&case.job(2).count(1).sick().update("AutoRevert", true)).start();
    run.says("503");
    case.command("abort").by("ops").args(&["--reason", "keep the evidence"]).exits(0);
    run.exits(1).said("aborted by ops: keep the evidence");
    assert_eq!(case.running_version(), "2");

    assert_eq!(case.command("abort").args(&["--revert"]).exits(0).said("it was reverted").releases(), [1]);
    assert_eq!([case.running_version(), case.stored_update("HealthCheck")], ["1", "checks"]);
}

#[test]
fn abort_with_revert_is_carried_out_by_the_gatekeeper() {
    let case = Case::shared();
    let mut run = held(&case);
    case.command("abort").args(&["--revert"]).exits(0).said("goes on with it");
    run.exits(1).said("it was reverted");
    assert_eq!(case.running_version(), "1");
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 2);
}

#[test]
fn an_approval_while_consul_is_down_is_recorded_once_it_is_back() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let link = case.link_to_consul();
    let mut run =
        case.run(&case.job(2).count(2).sick()).env("CONSUL_HTTP_ADDR", link.address.to_string()).start();
    run.says("503");
    let first = case.nth(1);
    link.cut();
    run.says("cannot see");
    case.command("approve").without_consul().args(&["--reason", "urgent"]).exits(0).said("not recorded");
    case.nth(2).answer(200);
    case.stays_held(run.says("approved by someone else"), 1, 2);
    link.heal();
    run.exits(0);
    let done = &case.status(&["--history"])["history"][0]["overrides"][0];
    assert_eq!(
        [&done["verb"], &done["by"], &done["instances"]],
        [&json!("approve"), &Value::Null, &json!([first.id])]
    );
}

#[test]
fn abort_works_while_consul_is_down_and_its_revert_is_held() {
    let case = Case::shared();
    detached(&case, |version| case.job(version).count(2));
    case.command("abort").without_consul().exits(0).said("not recorded");
    assert_eq!(case.deployment()["Status"], "failed");

    case.command("abort").without_consul().args(&["--revert"]).exits(69).said("is submitted, and held");
    // The one that stayed can be marked by its own client, which was judging it for the version before.
    let replacement = case.nth(2).stub;
    assert_eq!(
        (case.running_version(), &replacement["DeploymentStatus"]["Healthy"]),
        (json!("1"), &Value::Null)
    );
    case.command("gate").exits(0);
}
