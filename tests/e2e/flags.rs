//! Flags that replace the job's own values, or turn parts of the gate off.

use crate::support::*;

#[test]
fn min_healthy_time_replaces_the_jobs_soak_in_both_directions() {
    let case = Case::shared();
    let slow = case.job(1).count(1).update("MinHealthyTime", 200 * SECOND);
    case.run(&slow).args(&["--min-healthy-time", "1s"]).exits(0).said("must pass for 1s");
    assert_eq!(case.stored_update("MinHealthyTime"), 200 * SECOND);

    let mut run = case.run(&case.job(2).count(1)).env("SLUICEGATE_MIN_HEALTHY_TIME", "2m").start();
    case.stays_held(run.says("must pass for 2m"), 0, 1);
}

#[test]
fn the_deadlines_replace_the_jobs() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).sick();
    case.run(&job(1)).args(&["--healthy-deadline", "3s"]).exits(1).said("healthy deadline of 3s");
    case.run(&job(2)).args(&["--progress-deadline", "3s"]).exits(1).said("no progress for 3s");
    case.run(&job(3)).args(&["--min-healthy-time", "1h"]).exits(64).said("does not fit");
    assert_eq!(case.running_version(), "2");
}

#[test]
fn max_parallel_sets_the_batches_and_is_handed_back() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(4));
    assert_eq!(case.run(&case.job(2).count(4)).args(&["--max-parallel", "50%"]).exits(0).releases(), [2, 2]);
    assert_eq!(case.run(&case.job(3).count(4)).args(&["--max-parallel", "3"]).exits(0).releases(), [3, 1]);
    assert_eq!(case.stored_update("MaxParallel"), 1);
}

#[test]
fn canary_adds_canaries_for_this_rollout_only() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let run = case.run(&case.job(2).count(2)).args(&["--canary", "1", "--promote", "auto"]);
    run.exits(0).said("canary: ").said("promoted the canaries");
    assert_eq!(case.stored_update("Canary"), 0);
}

#[test]
fn an_ignored_check_neither_holds_nor_hides_the_others() {
    let case = Case::shared();
    let mut broken = check("metrics");
    broken["Path"] = json!("/");
    broken["Protocol"] = json!("https");
    let job = case.job(1).count(1).sick().service("Checks/1", broken);
    let mut run = case.run(&job).args(&["--ignore-check", "metrics,typo"]).start();
    case.stays_held(run.says("no check \"typo\" to ignore").says("check \"alive\""), 0, 1);
    case.nth(1).answer(200);
    run.exits(0).never_said("check \"metrics\"").said("not handed back");
    assert_eq!(case.stored_update("HealthCheck"), "manual", "Nomad's own tracker would fail it");
    case.command("status").args(&["--history"]).exits(0).said("  gated with --ignore-check metrics,typo\n");
    assert_eq!(case.history("ignored")[0], json!([{"kind": "check", "names": "metrics,typo"}]));
}

#[test]
fn an_ignored_service_is_not_awaited() {
    let case = Case::shared();
    let (extra, mut broken) = (format!("{}-extra", case.name), check("metrics"));
    broken["Protocol"] = json!("https");
    let job = case
        .job(1)
        .count(1)
        .group("Services/1", json!({"Name": extra, "PortLabel": "http", "Checks": [broken]}));
    let mut run = case.run(&job).start();
    case.stays_held(run.says("check \"metrics\""), 0, 1);
    case.command("gate").args(&["--take-over", "--ignore-service", &extra]).exits(0);
}

#[test]
fn keep_gate_leaves_the_job_manual() {
    let case = Case::shared();
    assert_eq!(case.run(&case.job(1).count(1)).args(&["--keep-gate"]).exits(0).releases(), [1]);
    assert_eq!((case.version(), case.stored_update("HealthCheck")), (0, json!("manual")));
    assert_eq!(case.stored_update("ProgressDeadline"), 600 * SECOND);
}

#[test]
fn force_rolls_out_loudly_while_consul_is_down() {
    let case = Case::shared();
    let job = case.job(1).count(1);
    case.run(&job).without_consul().exits(69);
    let forced = case.run(&job).without_consul().args(&["--force"]).exits(0).said("without the gate");
    assert!(forced.stderr.contains("THE GATE IS OFF") && forced.stderr.contains("not recorded"));
    assert_eq!((&case.deployment()["Status"], case.version()), (&json!("successful"), 0));
}

#[test]
fn force_approves_a_manual_job_on_running_alone_and_is_recorded() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().update("HealthCheck", "manual");
    case.run(&job).by("ops").args(&["--force"]).exits(0);
    let overrides = &case.status(&["--history"])["history"][0]["overrides"];
    assert_eq!((each(overrides, "verb"), each(overrides, "by")), (vec![json!("force")], vec![json!("ops")]));
}
