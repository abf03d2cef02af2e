//! `wait`, which watches a job and gives no verdicts.

use crate::support::*;

#[test]
fn wait_changes_nothing_and_ends_once_every_allocation_is_good() {
    let case = Case::shared();
    case.submit(&case.job(1).count(2).sick().update("HealthCheck", "manual"));
    let mut wait = case.command("wait").start();
    case.nth(1).answer(200);
    case.nth(2);
    case.stays_held(wait.says("ready"), 0, 2);
    case.command("wait").args(&["--timeout", "2s"]).exits(4).said("nothing was changed");
    case.nth(2).answer(200);
    wait.exits(0).said("every instance");
    assert_eq!((case.approved(), case.version()), (0, 0));
}

#[test]
fn wait_is_not_fooled_by_a_deployment_that_nomad_called_successful() {
    let case = Case::shared();
    case.submit(&case.job(1).count(1).sick().update("HealthCheck", "task_states").deadline(8));
    eventually("success", || case.stored()["Stable"] == true);
    case.command("wait").exits(1).said("is not healthy").said("503");
    case.lab.nomad.delete(&format!("/v1/job/{}", case.name)).unwrap();
    case.command("wait").exits(64).said("is stopped");
}

#[test]
fn wait_keeps_its_deadlines_when_nothing_is_placed() {
    let case = Case::shared();
    case.submit(&case.job(1).on_node("nowhere").deadline(2));
    case.command("wait").exits(2).said("could not be placed").said("= nowhere");
}

#[test]
fn after_a_revert_wait_fails_unless_it_is_asked_for_the_version_that_runs() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).update("AutoRevert", true);
    let wait_for = |version| case.command("wait").args(&["--version", version]);
    case.deploy(&job(1));
    // Version 1 only hands version 0 back.
    wait_for("0").exits(0).never_said("reverted");

    case.run(&job(2).crashing()).exits(1).said("it was reverted");
    wait_for("2").exits(1).said("version 2 failed");
    wait_for("9").exits(64).said("has no version 9");
    case.command("wait")
        .exits(1)
        .said("version 2 failed and was reverted")
        .said(&format!("sluicegate wait {} --version 4", case.name));
    wait_for("4").exits(0);

    case.submit(&job(1).count(2));
    case.command("wait").exits(0);
}

#[test]
fn wait_fails_after_nomads_own_revert_and_not_after_a_rollback() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1);
    case.submit(&job(1));
    eventually("success", || case.stored()["Stable"] == true);
    case.submit(&job(2).crashing().update("AutoRevert", true).update("ProgressDeadline", 0));
    eventually("the revert", || case.version() == 2 && case.stored()["Stable"] == true);
    case.command("wait").exits(1).said("version 1 failed and was reverted");

    case.run(&job(3).crashing()).exits(1);
    case.command("rollback").exits(0);
    case.command("wait").exits(0);

    let running = Job(case.stored());
    case.lab.nomad.delete(&format!("/v1/job/{}", case.name)).unwrap();
    case.submit(&running);
    case.command("wait").exits(0);
}
