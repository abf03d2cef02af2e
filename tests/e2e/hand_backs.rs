//! The version that gives a job its own `update` values back, and what is said of it.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn no_deployment_outlives_a_run_so_the_job_can_be_scaled_at_once() {
    let case = Case::shared();
    // Left to Nomad, the hand-back's deployment would take this long.
    let job = case.job(1).count(1).update("MinHealthyTime", 200 * SECOND);
    case.run(&job).args(&["--min-healthy-time", "1s"]).exits(0);
    let deployment = case.deployment();
    assert_eq!([&deployment["JobVersion"], &deployment["Status"]], [&json!(1), &json!("successful")]);
    let scale = json!({"Count": 2, "Target": {"Group": "g"}});
    case.lab.nomad.put(&format!("/v1/job/{}/scale", case.name), scale).unwrap();
}

#[test]
fn the_released_version_is_the_one_that_the_job_is_left_at() {
    let case = Case::shared();
    let versions = |job: Job, flags: &[&str], code| {
        let ended = case.run(&job.count(1)).args(flags).args(&["--output", "json"]).exits(code);
        let finished = ended.events("finished").remove(0);
        assert_follows("events", &finished);
        json!({"gated": finished["version"], "released": finished["released_version"], "stored": case.version()})
    };
    assert_eq!(versions(case.job(1), &[], 0), json!({"gated": 0, "released": 1, "stored": 1}));
    assert_eq!(case.history("released_version"), [1]);
    assert_eq!(versions(case.job(2).crashing(), &[], 1), json!({"gated": 2, "released": null, "stored": 2}));
    assert_eq!(versions(case.job(3), &["--keep-gate"], 0), json!({"gated": 3, "released": 3, "stored": 3}));
}

#[test]
fn a_run_that_is_killed_just_after_its_hand_back_is_on_record_as_a_success() {
    let case = Case::shared();
    case.run_into(Trap::After(is_hand_back), &case.job(1).count(1), &[]).kill();
    case.expire_lock();
    let mut supervisor = case.supervise().serving();
    eventually("its end", || !case.history("outcome").is_empty());
    assert_eq!(case.history("outcome"), ["succeeded"]);
    supervisor.says("is rolled out, and handed back as version 1");
}

#[test]
fn a_run_that_was_frozen_while_a_supervisor_finished_wakes_to_a_success() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).sick()).start();
    run.says("503").signal(Signal::STOP);
    case.expire_lock();
    case.nth(1).answer(200);
    case.supervise().serving().says("is rolled out").signal(Signal::TERM).exits(0);

    run.signal(Signal::CONT).exits(0).never_said("not handed back").said("handed back as version 1");
    assert_eq!((case.version(), case.history("outcome")), (1, vec![json!("succeeded")]));
}

#[test]
fn a_file_that_bears_our_borrowed_values_gets_its_own_back_or_a_warning() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1).update("AutoRevert", true));
    let versions = case.lab.nomad.get(&format!("/v1/job/{}/versions", case.name)).unwrap();
    let held = Job(versions["Versions"][1].clone());
    let update = held.0["TaskGroups"][0]["Update"].clone();
    assert_eq!(update["HealthCheck"], "manual");

    case.deploy(&held.env("VERSION", "2")).said("the job's own values are taken from version 1");
    assert_eq!(
        [case.running_version(), case.stored_update("HealthCheck"), case.stored_update("AutoRevert")],
        [json!("2"), json!("checks"), json!(true)]
    );
    // Nothing says which version this block was copied from.
    case.run(&case.job(3).group("Update", update)).args(&["--detach"]).exits(0).said("they will stay");
}

#[test]
fn an_instance_in_place_that_nomad_calls_healthy_must_pass_before_the_rollout_succeeds() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let instance = case.nth(1);
    instance.answer(503);
    let mut run = case.run(&case.job(1).count(1).service("Tags", json!(["new"]))).start();
    run.says("is critical");
    // In place of a client's late verdict, which cannot be timed.
    case.steer("allocation-health", json!({"HealthyAllocationIDs": [instance.id]}));
    case.stays_held(run.says("still judging the previous version"), 1, 1);
    instance.answer(200);
    run.exits(0).never_said("not handed back");
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}
