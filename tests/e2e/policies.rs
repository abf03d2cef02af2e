//! What follows a failure: `--on-failure`, `--max-failures` and `--retries`.

use crate::support::*;

#[test]
fn fail_overrules_auto_revert_and_revert_needs_none() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1);
    case.deploy(&job(1));
    let crashing = job(2).crashing().update("AutoRevert", true);
    case.run(&crashing).args(&["--on-failure", "fail"]).exits(1).never_said("reverting");
    assert_eq!(case.running_version(), "2");

    case.run(&job(3).crashing()).args(&["--on-failure", "revert"]).exits(1).said("it was reverted");
    assert_eq!(case.running_version(), "1");
}

#[test]
fn pause_waits_for_a_person_and_resume_gives_a_new_deadline() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().deadline(10);
    let mut run = case.run(&job).args(&["--on-failure", "pause"]).start();
    run.says("paused (--on-failure pause)").says(&format!("sluicegate resume {}", case.name));
    assert_eq!(case.deployment()["Status"], "paused");
    eventually("the cause", || {
        case.command("status").exits(0).stdout.contains("missed its healthy deadline")
    });

    case.nth(1).answer(200);
    case.stays_held(run.says("ready"), 0, 1);
    case.command("resume").exits(0);
    run.exits(0);
}

#[test]
fn continue_needs_a_limit() {
    let case = Case::shared();
    case.run(&case.job(1)).args(&["--on-failure", "continue"]).exits(64).said("--max-failures");
    assert!(!case.exists());
}

#[test]
fn continue_waives_up_to_the_limit_and_a_waiver_holds_no_later_batch() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let flags = ["--on-failure", "continue", "--max-failures", "34%", "--output", "json"];
    let mut run = case.run(&case.job(2).sick().deadline(10)).args(&flags).start();
    run.says("going on (--on-failure continue)");
    case.nth(2).answer(200);
    let ended = run.exits(1).said("--max-failures allows only 1");
    let finished = ended.events("finished").remove(0);
    assert_follows("events", &finished);
    let mut states = each(&finished["instances"], "state");
    states.sort_by_key(Value::to_string);
    assert_eq!(states, ["approved", "failed", "waived"], "one's error hides no other's state");
}

#[test]
fn continue_gates_the_replacement_of_a_crashed_instance() {
    let case = Case::shared();
    let quick = json!({"Delay": 5 * SECOND, "DelayFunction": "constant", "Unlimited": true});
    let job = case.job(1).count(1).sick().group("ReschedulePolicy", quick);
    let mut run = case.run(&job).args(&["--on-failure", "continue", "--max-failures", "1"]).start();
    run.says("503");
    case.nth(1).crash();
    run.says("crashed");
    let replacement = case.nth(2);
    case.stays_held(&mut run, 0, 2);
    replacement.answer(200);
    assert_eq!(run.exits(0).releases(), [1]);
}

#[test]
fn retries_restart_in_place_and_take_no_old_instance_down() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let witness = Witness::watch(&case.lab.catalog, &case.name);
    let failed = case.run(&case.job(2).sick().deadline(6)).args(&["--retries", "2"]).exits(1);
    assert_eq!(failed.stderr.matches("restarted in place").count(), 2, "{}", failed.stderr);
    let allocations = case.allocations();
    assert_eq!((allocations.len(), &allocations[0].stub["TaskStates"]["web"]["Restarts"]), (1, &json!(2)));
    assert_eq!(witness.fewest(), 2);
}

#[test]
fn an_instance_that_a_restart_mends_is_approved() {
    let case = Case::shared();
    let script = "[ -e local/tried ] || export STATUS=503; : >local/tried; exec sample-service";
    let job = case
        .job(1)
        .count(1)
        .deadline(10)
        .group("Tasks/0/Config", json!({"command": "/bin/sh", "args": ["-c", script]}));
    case.run(&job).args(&["--retries", "1"]).exits(0).said("restarted in place");
}
