//! An override with `--wait`, `--timeout` or a hook, beside another gatekeeper.

use crate::support::*;

/// A first version, which its `run` holds and a person has paused.
fn paused(case: &Case) -> Running {
    let mut run = case.run(&case.job(1).count(1).sick()).by("first").start();
    run.says("503");
    case.command("pause").exits(0);
    run.says("the rollout is paused");
    run
}

#[test]
fn promote_with_a_timeout_ends_only_when_the_supervisor_has_finished() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let mut supervisor = case.supervise().serving();
    case.run(&case.job(2).count(2).sick().update("Canary", 1)).args(&["--detach"]).exits(0);
    case.nth(1).answer(200);
    supervisor.says("released");

    let mut promote = case.command("promote").args(&["--timeout", "10m"]).start();
    let second = case.nth(2);
    case.stays_held(&mut promote, 1, 2);
    second.answer(200);
    promote.exits(0).said("following").said("is rolled out");
    assert_eq!([&case.stored_update("HealthCheck"), &case.deployment()["Status"]], ["checks", "successful"]);
    assert_eq!(supervisor.metric("release_lag_seconds_count"), 2.0);
}

#[test]
fn resume_with_wait_exits_with_the_rollouts_code() {
    let case = Case::shared();
    let mut run = paused(&case);
    let mut resume = case.command("resume").args(&["--wait"]).start();
    resume.says("following");
    case.nth(1).crash();
    run.exits(1);
    resume.exits(1).said("crashed");
}

#[test]
fn resume_with_a_hook_takes_the_rollout_over() {
    let case = Case::shared();
    let mut run = paused(&case);
    let mut resume = case.command("resume").args(&["--before-release", ":>smoked"]).start();
    run.exits(3).said("has taken over");
    case.nth(1).answer(200);
    assert_eq!(resume.exits(0).said("took over from first").releases(), [1]);
    assert!(std::fs::exists(case.path("smoked")).unwrap());
}
