//! `auto_revert`: the revert is gated too, once, and the command still fails.

use crate::support::*;

#[test]
fn a_borrowed_job_is_reverted_gated_and_handed_back() {
    let case = Case::shared();
    let job = |version| case.job(version).count(2).update("AutoRevert", true);
    case.deploy(&job(1));
    let failed = case.run(&job(2).crashing()).exits(1).said("it was reverted to version").said("(revert ");
    assert_eq!(failed.releases().iter().sum::<usize>(), 2, "{}", failed.printed());
    assert_eq!([case.running_version(), case.stored_update("HealthCheck")], ["1", "checks"]);
    assert_eq!(case.stored_update("AutoRevert"), true);

    let version = case.version();
    case.run(&job(2).crashing()).exits(1).said("was reverted").said("--redeploy");
    assert_eq!(case.version(), version);
    case.deploy(&job(3));
}

#[test]
fn a_revert_during_a_cut_is_gated_once_and_never_loops() {
    let case = Case::alone();
    let job = |version| case.job(version).update("AutoRevert", true).deadline(12);
    case.deploy(&job(1));
    case.lab.valve.cut();
    let before = case.version();
    let failed = case.run(&job(2)).exits(1).said("did not finish either").said("is not in the catalog");
    assert!(failed.releases().is_empty());
    case.command("gate").exits(1);
    assert_eq!((case.version(), case.running_version()), (before + 2, json!("1")));
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 2);
}

#[test]
fn a_first_version_has_nothing_to_revert_to() {
    let case = Case::shared();
    case.run(&case.job(1).count(1).crashing().update("AutoRevert", true))
        .exits(1)
        .said("no earlier version was ever stable");
}

#[test]
fn the_servers_revert_of_a_manual_job_is_gated() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).update("HealthCheck", "manual").update("AutoRevert", true);
    case.deploy(&job(1));
    assert_eq!(case.run(&job(2).crashing()).exits(1).said("reverted to version 0").releases(), [1]);
    assert_eq!((case.version(), &case.deployment()["Status"]), (2, &json!("successful")));
}

#[test]
fn the_servers_revert_to_a_version_that_it_judges_itself_is_watched() {
    let case = Case::shared();
    case.submit(&case.job(1).count(1));
    eventually("a stable version", || case.stored()["Stable"] == true);
    let manual = case.job(2).count(1).crashing().update("HealthCheck", "manual").update("AutoRevert", true);
    let failed = case.run(&manual).exits(1).said("can only be watched").said("reverted to version 0");
    assert!(failed.releases().is_empty());
}

/// The same command again ends as an undisturbed one does.
fn a_rerun_finishes_the_revert(trap: Trap) {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).update("AutoRevert", true);
    case.deploy(&job(1));
    case.run_into(trap, &job(2).crashing(), &[]).kill();
    case.expire_lock();

    case.run(&job(2).crashing()).exits(1).said("crashed").said("it was reverted to version 1");
    assert_eq!([case.running_version(), case.stored_update("HealthCheck")], ["1", "checks"]);
    assert_eq!((case.version(), &case.deployment()["Status"]), (4, &json!("successful")));
    assert_eq!(case.history("outcome"), ["succeeded", "failed", "succeeded"]);
}

#[test]
fn a_run_that_is_killed_before_its_revert_makes_it_when_run_again() {
    a_rerun_finishes_the_revert(Trap::Before(|request| {
        is_submission(request) && request.body_has(r#""VERSION":"1""#)
    }));
}

#[test]
fn a_run_that_is_killed_during_its_revert_finishes_it_when_run_again() {
    a_rerun_finishes_the_revert(Trap::Before(is_approval));
}
