//! A group whose service moves to another group serves until that one has passed.

use crate::support::*;

fn job(case: &Case, version: u32, group: &str) -> Job {
    case.job(version).count(2).group("Name", group).set("Meta/release", version.to_string())
}

#[test]
fn the_old_group_outlasts_a_new_one_that_fails_and_stops_once_one_has_passed() {
    let case = Case::shared();
    case.deploy(&job(&case, 1, "g"));
    let (witness, first) = (case.witness(), case.nth(1).id);
    let run = |job: &Job| case.run(job).with_defaults().args(&["--shutdown-delay", "3s"]);

    let bad = job(&case, 2, "renamed").sick().deadline(4);
    run(&bad)
        .exits(1)
        .never_said("may still be running")
        .said("group \"g\" is kept until group \"renamed\" has passed")
        .said("it was reverted");
    case.assert_is_its_file(&job(&case, 1, "g"));
    run(&bad).exits(1).said("which failed");
    run(&bad)
        .args(&["--redeploy", "--on-failure", "fail"])
        .exits(1)
        .said("still has 2 instances of an old group");

    let good = job(&case, 3, "renamed");
    run(&good).exits(0);
    case.assert_is_its_file(&good);
    run(&good).exits(0).said("no change");
    eventually("the old group to stop with the delay", || {
        let old = case.lab.nomad.get(&format!("/v1/allocation/{first}")).unwrap();
        old["TaskStates"].to_string().contains("shutdown_delay of 3s")
    });
    assert_eq!(witness.fewest(), 2);
}

#[test]
fn a_switch_by_counts_keeps_the_old_group_too_and_any_gatekeeper_stops_it() {
    let case = Case::shared();
    let job = |blue, green| {
        let job = case.job(1).count(blue).with_group("green", case.job(2).count(green));
        job.set("TaskGroups/1/Services/0/Name", &*case.name)
    };
    case.deploy(&job(1, 0));
    let witness = case.witness();
    case.run(&job(0, 1)).args(QUICKLY).args(&["--detach"]).exits(0).said("is kept until");
    assert_eq!(case.stored_count(), 1);
    case.command("gate").exits(0);
    case.assert_is_its_file(&job(0, 1));
    assert_eq!(witness.fewest(), 1);
}

#[test]
fn a_group_that_cannot_be_kept_is_warned_of_and_refused_under_zero_downtime() {
    let case = Case::shared();
    let sticky = |job: Job| job.group("EphemeralDisk/Sticky", true);
    case.deploy(&sticky(job(&case, 1, "g")));
    let (version, renamed) = (case.version(), || job(&case, 2, "renamed"));
    for (job, why) in [
        (sticky(renamed()), "it keeps state"),
        (renamed().set("Meta/another", "key"), "would replace its instances"),
        (renamed().on_node("nowhere"), "no room for both groups"),
    ] {
        case.run(&job).with_defaults().args(&["--dry-run"]).exits(0).said("cannot be kept").said(why);
        case.run(&job).args(&["--zero-downtime"]).exits(64).said(why);
    }
    let other = renamed().service("Name", "another");
    let plan = case.run(&other).with_defaults().args(&["--dry-run"]).exits(0);
    plan.said("no other group has its services").said("- g: all of it");
    assert_eq!(case.version(), version);
}
