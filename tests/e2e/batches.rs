//! What holds one batch because of the others.

use crate::support::*;

/// Starts a rollout of two allocations, and approves the first. The second is failing.
fn halfway(case: &Case, job: Job, flags: &[&str]) -> Running {
    case.deploy(&case.job(1).count(2));
    let mut run = case.run(&job.count(2).sick()).args(flags).start();
    run.says("failing");
    case.nth(1).answer(200);
    run.says("released");
    case.nth(2);
    run
}

#[test]
fn an_approved_allocation_that_relapses_holds_the_next_release() {
    let case = Case::shared();
    let mut run = halfway(&case, case.job(2), &[]);
    let first = case.nth(1);
    let maintenance = |enable| {
        let id = format!("_nomad-task-{}-group-g-{}-http", first.id, case.name);
        case.lab.workers[0]
            .agent
            .put(&format!("/v1/agent/service/maintenance/{id}?enable={enable}"), json!({}))
            .unwrap();
    };
    maintenance(true);
    run.says("is in maintenance");
    case.nth(2).answer(200);
    case.stays_held(run.says(&format!("{}, approved earlier", first.short())), 1, 2);
    maintenance(false);
    run.exits(0);
}

#[test]
fn an_approved_allocation_that_stays_bad_fails_the_rollout() {
    let case = Case::shared();
    let mut run = halfway(&case, case.job(2).deadline(15), &[]);
    let first = case.nth(1);
    first.answer(500);
    run.says("500 Sample");
    case.nth(2).answer(200);
    run.exits(1).said(&format!("{} was approved, then bad for 15s", first.short()));
}

#[test]
fn an_approved_allocation_that_dies_needs_a_ready_replacement() {
    let case = Case::shared();
    let reschedule = json!({"Delay": 5 * SECOND, "DelayFunction": "constant", "Unlimited": true});
    let mut run = halfway(&case, case.job(2).group("ReschedulePolicy", reschedule), &[]);
    case.nth(1).crash();
    run.says("Exit Code: 1");
    case.nth(2).answer(200);
    let replacement = case.nth(3);
    case.stays_held(run.says("ready"), 0, 3);
    replacement.answer(200);
    assert_eq!(run.exits(0).releases(), [1, 2]);
}

#[test]
fn min_available_refuses_a_first_batch_and_holds_a_later_one() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    eventually("the hand-back", || case.stored()["Stable"] == true);
    let (old, version) = (case.allocations(), case.version());
    case.run(&case.job(2)).args(&["--min-available", "100%"]).exits(64).said("fewer than 3");
    assert_eq!(case.version(), version);

    let mut run = case.run(&case.job(2).sick()).args(&["--min-available", "2"]).start();
    run.says("failing");
    let survivor = old.iter().find(|old| old.stub["Name"] != case.nth(1).stub["Name"]).unwrap();
    survivor.answer(503);
    run.says("serving 1 of 3");
    case.nth(1).answer(200);
    case.stays_held(run.says("could leave fewer than 2"), 0, 1);
    survivor.answer(200);
    run.says("released");
}

#[test]
fn advance_instance_slides_the_window_past_a_slow_allocation() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let mut run =
        case.run(&case.job(2).sick().update("MaxParallel", 2)).args(&["--advance", "instance"]).start();
    run.says("failing");
    case.nth(1).answer(200);
    case.nth(3).answer(200);
    case.stays_held(run.says_times("released", 2), 2, 3);
    case.nth(2).answer(200);
    assert_eq!(run.exits(0).never_said("slip").releases(), [1, 1, 1]);
}

#[test]
fn bake_delays_only_the_last_release() {
    let case = Case::shared();
    let mut run = halfway(&case, case.job(2), &["--bake", "1h"]);
    case.nth(2).answer(200);
    case.stays_held(run.says("(--bake)"), 1, 2);
    run.kill();
    // The recorded hour would apply, if the flag did not beat it.
    case.command("gate").args(&["--bake", "2s"]).exits(0).said("for 2s (--bake)");
}

#[test]
fn a_drained_allocation_is_gone_its_replacement_is_gated_and_the_slip_is_reported() {
    let case = Case::with_nodes(2);
    let eligibility = |node: usize, value: &str| {
        let path = format!("/v1/node/{}/eligibility", case.lab.workers[node].node_id);
        case.lab.nomad.put(&path, json!({"Eligibility": value})).unwrap();
    };
    eligibility(1, "ineligible");
    case.deploy(&case.job(1));
    eventually("the hand-back", || case.stored()["Stable"] == true);
    let prefers_b =
        json!([{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": "node-b", "Weight": 100}]);
    eligibility(1, "eligible");
    let mut run = case.run(&case.job(2).sick().group("Affinities", prefers_b)).start();
    run.says("failing");
    let drained = case.nth(1);
    assert_eq!(drained.stub["NodeName"], "node-b");

    let drain = format!("/v1/node/{}/drain", case.lab.workers[1].node_id);
    case.lab.nomad.put(&drain, json!({"DrainSpec": {"Deadline": -1}})).unwrap();
    run.says("gone").says("slip: ");
    case.nth(3);
    case.stays_held(&mut run, 0, 3);
    (2..=4).for_each(|count| case.nth(count).answer(200));
    run.exits(0).never_said("failed");
}

#[test]
fn an_old_allocation_whose_node_is_offline_is_listed_at_the_finish() {
    let case = Case::with_nodes(2);
    case.deploy(&case.job(1).count(1).on_node("node-b"));
    let old = case.nth(1);
    case.lab.workers[1].nomad.kill().unwrap();
    let ended =
        case.deploy(&case.job(2).count(1).on_node("node-a").update("Canary", 1).update("AutoPromote", true));
    ended.said(&format!("{} on node-b may still be running", old.short()));
}
