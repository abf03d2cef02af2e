//! What was borrowed is given back after a failure, a kill or a newer submission.

use crate::support::*;

fn job(case: &Case, version: u32) -> Job {
    case.job(version).count(1)
}

fn is_delay_step(request: &Request) -> bool {
    is_submission(request) && request.body_has("is_delay_step\\\":true")
}

#[test]
fn a_failure_says_what_it_leaves_and_the_command_that_it_names_gives_that_back() {
    let case = Case::shared();
    case.deploy(&job(&case, 1));
    let witness = case.witness();
    let (bad, way_back) = (job(&case, 2).crashing(), format!("sluicegate abort {} --revert", case.name));
    for _ in 0..2 {
        case.run(&bad)
            .args(QUICKLY)
            .args(&["--on-failure", "fail"])
            .exits(1)
            .said("still has 1 extra instance and a shutdown delay of 1s")
            .said(&way_back);
    }
    case.command("abort").args(&["--revert"]).exits(0);
    assert_eq!(witness.fewest(), 1);
    case.assert_is_its_file(&job(&case, 1));
}

#[test]
fn a_surge_that_fails_is_reverted_though_the_job_does_not_ask_for_that() {
    let case = Case::shared();
    case.deploy(&job(&case, 1));
    case.run(&job(&case, 2).crashing()).args(QUICKLY).exits(1).said("it was reverted");
    case.assert_is_its_file(&job(&case, 1));
}

#[test]
fn a_newer_submission_neither_keeps_the_borrowed_count_nor_stops_what_serves() {
    let case = Case::shared();
    case.deploy(&job(&case, 1));
    let witness = case.witness();
    case.run(&job(&case, 2).sick()).args(QUICKLY).args(&["--detach"]).exits(0).said("with 1 extra instance");
    assert_eq!(case.stored_count(), 2);
    let status = case.status(&[]);
    assert_eq!([&status["groups"][0]["desired"], &status["groups"][0]["extra"]], [1, 1]);

    let inspected = case.write("inspected.json", json!({"Job": case.stored()}).to_string());
    case.sluicegate(&["run", &inspected, "--dry-run"]).exits(0).said("would be resumed");
    case.run(&job(&case, 3).count(7)).args(QUICKLY).args(&["--preserve-counts"]).exits(0);
    assert_eq!(witness.fewest(), 1);
    case.assert_is_its_file(&job(&case, 3));
}

#[test]
fn a_supervisor_sees_a_detached_rollout_through_its_second_pass() {
    let case = Case::shared();
    case.deploy(&job(&case, 1));
    let (witness, new) = (case.witness(), job(&case, 1).check("Path", "/other"));
    let mut supervisor = case.supervise().serving();
    case.run(&new).args(QUICKLY).args(&["--detach"]).exits(0);
    supervisor.says("to remove the temporary meta key").says("handed back as version 5");
    assert_eq!(witness.fewest(), 1);
    case.assert_is_its_file(&new);
}

#[test]
fn a_kill_after_the_delay_step_is_undone_by_gate_or_finished_by_the_same_command() {
    let case = Case::shared();
    case.deploy(&job(&case, 1));
    let kill = || {
        case.run_into(Trap::After(is_delay_step), &job(&case, 2), QUICKLY).kill();
        case.expire_lock();
    };
    kill();
    case.command("gate").exits(0).said("for a job that was never submitted; that has been removed again");
    case.assert_is_its_file(&job(&case, 1));
    case.deploy(&job(&case, 1)).said("no change");

    kill();
    case.run(&job(&case, 2)).args(QUICKLY).exits(0).never_said("giving the running instances");
    case.assert_is_its_file(&job(&case, 2));
}

#[test]
fn the_count_is_given_back_after_a_kill_even_if_the_record_is_lost() {
    let case = Case::shared();
    case.deploy(&job(&case, 1));
    case.run_into(Trap::Before(is_hand_back), &job(&case, 2), QUICKLY).kill();
    case.expire_lock();
    case.lab.catalog.delete(&case.key("record")).unwrap();
    assert_eq!(case.stored_count(), 2);
    case.deploy(&job(&case, 2)).said("handed back");
    case.assert_is_its_file(&job(&case, 2));
}

#[test]
fn an_approval_by_hand_leaves_the_job_held_but_not_its_count_changed() {
    let case = Case::shared();
    case.deploy(&job(&case, 1));
    let mut run = case.run(&job(&case, 2)).args(QUICKLY).args(&["--min-healthy-time", "200s"]).start();
    for times in [1, 2] {
        run.says_times("must pass for", times);
        case.command("approve").args(&["--reason", "seen to work"]).exits(0);
    }
    run.exits(0).said("removes 1 extra instance").said("was not handed back");
    case.assert_is_its_file(&job(&case, 2).manual().update("ProgressDeadline", 7 * 24 * 3600 * SECOND));
}
