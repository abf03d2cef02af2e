//! How a rollout fails, and what it says.

use crate::support::*;

#[test]
fn the_healthy_deadline_fails_the_deployment_and_names_the_check() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let failed = case.run(&case.job(2).count(2).sick().deadline(10)).exits(1);
    failed
        .said("missed its healthy deadline of 10s")
        .said("check \"alive\"")
        .said("503")
        .said("not handed back");
    assert_eq!((&case.deployment()["Status"], case.allocations().len()), (&json!("failed"), 1));
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 1);
}

#[test]
fn a_crash_fails_the_deployment_and_shows_the_last_lines_of_stderr() {
    let case = Case::shared();
    let crashing = |version| case.run(&case.job(version).count(1).crashing());
    crashing(1)
        .exits(1)
        .said("crashed: task \"web\" failed: Exit Code: 3")
        .said("  | first line\n  | last words\n");
    assert_eq!(case.deployment()["Status"], "failed");
    crashing(2).args(&["--log-lines", "1"]).exits(1).said("| last words").never_said("first line");
    crashing(3).args(&["--log-lines", "0"]).exits(1).never_said("last words");
}

#[test]
fn a_task_that_check_restart_keeps_restarting_is_never_approved() {
    let case = Case::shared();
    let mut check = check("deaf");
    check["CheckRestart"] = json!({"Limit": 2, "Grace": SECOND});
    let mut worker = task("worker", &["idle"]);
    worker["Services"] = json!([{"Name": "${JOB}-worker", "PortLabel": "other", "Checks": [check]}]);
    let job =
        case.job(1).count(1).restarting().deadline(20).group("Networks/0/DynamicPorts/1/Label", "other");
    let failed = case.run(&job.group("Tasks/1", worker)).exits(1);
    let error = failed.stderr.lines().find(|line| line.starts_with("error:")).unwrap();
    assert!(
        error.contains("deadline") && error.contains("task \"worker\"") && error.contains("\"deaf\""),
        "{error}"
    );
    assert!(failed.releases().is_empty());
}

#[test]
fn an_unplaceable_group_names_the_constraint_or_resource_and_exits_2() {
    let case = Case::shared();
    case.run(&case.job(1).on_node("nowhere").deadline(2))
        .exits(2)
        .said("could not be placed: constraint")
        .said("= nowhere");
    let greedy = case.job(2).group("Tasks/0/Resources/MemoryMB", 9_000_000).deadline(2);
    case.run(&greedy).exits(2).said("held: cannot place: memory is exhausted on 1 node");
}

#[test]
fn a_newer_deployment_ends_ours_with_3_and_gets_no_verdict() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).sick()).start();
    run.says("failing");
    case.submit(&case.job(2).count(2).update("HealthCheck", "manual"));
    let ended = run.exits(3);
    ended.said(&format!("deployment {} of version 1", &case.deployment()["ID"].as_str().unwrap()[..8]));
    assert_eq!(case.approved(), 0);
}

#[test]
fn a_stopped_job_ends_with_3() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick();
    let mut run = case.run(&job).start();
    run.says("failing");
    case.lab.nomad.delete(&format!("/v1/job/{}", case.name)).unwrap();
    run.exits(3).said("stopped");
    case.run(&job).start().says("gating");
}

#[test]
fn a_deployment_that_is_failed_from_outside_ends_with_1() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).sick()).start();
    run.says("failing");
    case.steer("fail", json!({}));
    run.exits(1).said("marked as failed");
}

#[test]
fn a_pause_from_outside_holds_and_outlasts_both_deadlines() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().deadline(8).update("ProgressDeadline", 9 * SECOND);
    let mut run = case.run(&job).start();
    run.says("gating");
    case.steer("pause", json!({"Pause": true}));
    run.says("the rollout is paused").says("failing");
    (0..3).for_each(|_| case.stays_held(&mut run, 0, 1));
    case.nth(1).answer(200);
    case.stays_held(run.says("ready"), 0, 1);
    case.steer("pause", json!({"Pause": false}));
    run.exits(0);
}
