//! Canaries, blue-green and promotion.

use rustix::process::Signal;

use crate::support::*;

fn canaried(case: &Case, version: u32) -> Job {
    let job = case.job(version).count(2).update("Canary", 1);
    job.service("Tags", json!(["live"])).service("CanaryTags", json!(["canary"]))
}

#[test]
fn promoted_canaries_soak_in_their_new_form_before_the_next_batch() {
    let case = Case::alone();
    case.deploy(&canaried(&case, 1));
    let manual = case.run(&canaried(&case, 2)).args(&["--promote", "manual"]).exits(0);
    manual.said("are approved").said(&format!("sluicegate promote {}", case.name));
    assert_eq!(case.deployment()["TaskGroups"]["g"]["Promoted"], false);

    case.lab.valve.cut();
    let mut gate = case.command("gate").args(&["--promote", "auto"]).start();
    case.stays_held(gate.says("promoted the canaries").says("only as it was before this change"), 1, 1);
    assert_eq!(case.deployment()["Status"], "paused");
    case.lab.valve.heal();
    gate.exits(0).said("resumed");
    assert!(case.entries().iter().all(|entry| entry["Service"]["Tags"] == json!(["live"])));
}

#[test]
fn auto_promote_is_carried_out_and_handed_back() {
    let case = Case::shared();
    case.deploy(&canaried(&case, 1));
    let ended = case.deploy(&canaried(&case, 2).update("AutoPromote", true)).said("canary: ").said("resumed");
    assert_eq!(ended.releases(), [1, 1]);
    assert_eq!(case.stored_update("AutoPromote"), true);
}

#[test]
fn the_pause_for_a_promotion_is_ended_by_whoever_gates_next() {
    let case = Case::shared();
    case.deploy(&canaried(&case, 1));
    let at_resume = Trap::Before(|request| request.body_has(r#""Pause":false"#));
    let mut run = case.run_into(at_resume, &canaried(&case, 2).update("AutoPromote", true), &[]);
    run.signal(Signal::TERM).exits(143);
    assert_eq!((case.is_promoted(), &case.deployment()["Status"]), (true, &json!("paused")));
    assert_eq!(case.command("gate").exits(0).said("resumed").releases(), [1]);
}

#[test]
fn blue_green_ends_only_when_the_promoted_allocations_are_good() {
    let case = Case::shared();
    let job = |version| canaried(&case, version).update("Canary", 2).update("AutoPromote", true);
    case.deploy(&job(1));
    assert_eq!(case.deploy(&job(2)).said("promoted the canaries").releases(), [2]);
    let live = case.entries().into_iter().filter(|entry| entry["Service"]["Tags"] == json!(["canary"]));
    assert_eq!(live.count(), 0);
}

#[test]
fn a_fast_group_waits_for_a_late_promotion_without_failing() {
    let case = Case::shared();
    let fast =
        |version| canaried(&case, version).count(1).deadline(10).update("ProgressDeadline", 11 * SECOND);
    case.deploy(&fast(1).with_group("slow", canaried(&case, 1).count(1)));
    let mut run = case.run(&fast(2).with_group("slow", canaried(&case, 2).count(1).sick())).start();
    run.says("await promotion");
    (0..4).for_each(|_| case.stays_held(&mut run, 1, 2));
    case.nth(2).answer(200);
    run.says_times("released", 2);
    case.stays_held(&mut run, 2, 2);
    case.steer("promote", json!({"All": true}));
    run.exits(0);
}

#[test]
fn a_canary_that_cannot_start_fails_with_the_drivers_message() {
    let case = Case::shared();
    case.deploy(&canaried(&case, 1));
    let broken = canaried(&case, 2).group("Tasks/0/Config/command", "no-such-program");
    case.run(&broken)
        .exits(1)
        .said("crashed: task \"web\" failed")
        .said("no-such-program")
        .never_said("deadline");
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 2);
}

#[test]
fn nomad_promotes_a_manual_job_itself_which_is_warned_about() {
    let case = Case::shared();
    let job = |version| canaried(&case, version).update("HealthCheck", "manual").update("AutoPromote", true);
    case.deploy(&job(1));
    case.deploy(&job(2)).said("by itself (auto_promote)").never_said("promoted the canaries");
}
