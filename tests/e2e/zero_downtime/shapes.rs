//! Each shape of job keeps its count on the way, and ends as its file.

use crate::support::*;

#[test]
fn several_groups_with_larger_batches_and_changed_counts() {
    let case = Case::shared();
    let job = |version, (first, second)| {
        let other = case.job(version).count(second).update("MaxParallel", 9);
        let job = case.job(version).count(first).update("MaxParallel", 2);
        job.with_group("h", other).with_group("same", case.job(1).count(1))
    };
    case.deploy(&job(1, (3, 1)));
    let plan = case.run(&job(2, (2, 2))).args(QUICKLY).args(&["--dry-run", "--output=json"]).exits(0);
    let plan = plan.events("plan").remove(0);
    assert_follows("events", &plan);
    let of_groups = ["batches", "most_instances", "fewest_instances"].map(|key| each(&plan["groups"], key));
    assert_eq!(json!(of_groups), json!([[[2, 2, 1], [2, 1], [1]], [5, 3, 1], [2, 1, 1]]));
    assert_eq!((plan["steps"].as_array().unwrap().len(), case.version()), (3, 1));

    let witnesses =
        ["", "-h", "-same"].map(|group| Witness::watch(&case.lab.catalog, &(case.name.clone() + group)));
    case.run(&job(2, (2, 2))).args(QUICKLY).exits(0).never_said("all at once").never_said("\"same\" surges");
    assert!(witnesses.map(Witness::fewest).into_iter().zip([2, 1, 1]).all(|(fewest, least)| fewest >= least));
    case.assert_is_its_file(&job(2, (2, 2)));
}

#[test]
fn canaries_are_promoted_before_any_old_instance_stops() {
    let case = Case::shared();
    let job = |version, canaries| {
        let job = case.job(version).count(2).update("Canary", canaries).update("AutoPromote", true);
        job.service("CanaryTags", json!(["canary"]))
    };
    case.deploy(&job(1, 1));
    let witness = case.witness();
    for (version, canaries) in [(2, 1), (3, 2)] {
        let ended = case.run(&job(version, canaries)).args(QUICKLY).exits(0).said("promoted the canaries");
        assert_eq!(ended.printed().contains("blue-green"), canaries == 2);
        case.assert_is_its_file(&job(version, canaries));
    }
    assert_eq!(witness.fewest(), 2);
}

#[test]
fn a_scaling_policy_at_its_maximum_is_raised_and_put_back() {
    let case = Case::shared();
    let job =
        |version| case.job(version).count(1).group("Scaling", json!({"Min": 1, "Max": 1, "Enabled": true}));
    case.deploy(&job(1));
    let witness = case.witness();
    case.run(&job(2)).args(QUICKLY).exits(0);
    assert_eq!((witness.fewest(), &case.stored()["TaskGroups"][0]["Scaling"]["Max"]), (1, &json!(1)));
    case.assert_has_its_counts(&job(2));
    case.run(&job(2)).exits(0).said("no change");
}

#[test]
fn a_revert_surges_too() {
    let case = Case::shared();
    let job = |version| case.job(version).count(2).update("AutoRevert", true);
    case.deploy(&job(1));
    let witness = case.witness();
    let mut run = case.run(&job(2)).args(QUICKLY).args(&["--min-healthy-time", "3s"]).start();
    run.says_times("released", 2);
    case.command("abort").args(&["--revert"]).exits(0);
    run.exits(1).said("it was reverted").said("of 4 (2 wanted + 2 extra)");
    assert_eq!(witness.fewest(), 2);
    case.assert_is_its_file(&job(1));
}

#[test]
fn a_job_that_is_manual_by_itself_takes_its_settings_from_its_meta() {
    let case = Case::shared();
    let meta = json!({"sluicegate_surge": "true", "sluicegate_shutdown_delay": "1s"});
    let job = |version| case.job(version).count(1).manual().set("Meta", meta.clone());
    case.deploy(&job(1));
    assert_eq!(case.version(), 0, "a first version takes no step");
    let witness = case.witness();
    case.deploy(&job(2)).said("surges to 2");
    assert_eq!(witness.fewest(), 1);
    case.assert_is_its_file(&job(2));

    case.submit(&job(3));
    case.command("gate").exits(0).said("only `sluicegate run` can add extra instances");
}

#[test]
fn a_system_job_gets_the_delay_only() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).set("Type", "system");
    case.deploy(&job(1));
    let old = case.nth(1).id;
    let ended = case.run(&job(2)).args(QUICKLY).exits(0).said("so it gets a shutdown delay only");
    assert_eq!(ended.releases(), [1]);
    let old = case.lab.nomad.get(&format!("/v1/allocation/{old}")).unwrap();
    assert!(
        old["TaskStates"].to_string().contains("Waiting for shutdown_delay of 1s"),
        "{}",
        old["TaskStates"]
    );
    case.assert_is_its_file(&job(2));
}

#[test]
fn a_change_that_stops_nothing_takes_no_step_and_one_that_only_stops_gets_the_delay() {
    let case = Case::shared();
    let job = case.job(1).count(1);
    for (job, version) in [(job.clone(), 1), (job.clone().count(2).set("Priority", 60), 3)] {
        case.run(&job).args(QUICKLY).exits(0).never_said("shutdown delay").never_said("extra");
        assert_eq!(case.version(), version);
    }
    case.run(&job)
        .args(QUICKLY)
        .exits(0)
        .said("giving the running instances a shutdown delay")
        .never_said("extra");
    case.assert_is_its_file(&job);
}
