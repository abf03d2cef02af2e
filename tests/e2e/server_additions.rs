//! What Nomad adds to a job that it stores. These need Nomad 1.9 or later.

use crate::support::*;

/// Nomad adds a constraint for a named identity each time that the job is submitted.
fn with_identity(case: &Case, version: u32) -> Job {
    case.job(version).count(1).group("Tasks/0/Identities", json!([{"Name": "other", "Audience": ["other"]}]))
}

#[test]
fn a_job_with_a_named_identity_is_no_change_when_run_again() {
    let case = Case::shared();
    case.deploy(&with_identity(&case, 1));
    case.deploy(&with_identity(&case, 1)).said("no change");
    assert_eq!(case.version(), 1);
}

#[test]
fn a_job_with_a_named_identity_that_was_reverted_fails_again() {
    let case = Case::shared();
    case.submit(&with_identity(&case, 1));
    eventually("a stable version", || case.stored()["Stable"] == true);
    let broken = with_identity(&case, 2).crashing().update("AutoRevert", true);
    case.run(&broken).exits(1).said("it was reverted");
    let version = case.version();
    case.run(&broken).exits(1).said("--redeploy");
    assert_eq!((case.version(), case.running_version()), (version, json!("1")));
}

#[test]
fn a_revert_to_a_tagged_version_leaves_the_tag_where_it_is() {
    let case = Case::shared();
    let versions = format!("/v1/job/{}/versions", case.name);
    case.deploy(&case.job(1).count(1));
    eventually("the hand-back", || case.stored()["Stable"] == true);
    case.lab.nomad.put(&format!("{versions}/golden/tag"), json!({"Version": 1})).unwrap();
    case.run(&case.job(2).count(1)).args(&["--detach"]).exits(0);
    case.command("abort").args(&["--revert"]).exits(0).said("reverted to version 1");

    let mut tagged = case.lab.nomad.get(&versions).unwrap()["Versions"].take();
    tagged.as_array_mut().unwrap().retain(|version| !version["VersionTag"].is_null());
    assert_eq!(each(&tagged, "Version"), [1]);
}
