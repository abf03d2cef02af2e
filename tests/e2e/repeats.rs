//! Running the same file again goes by how its rollout ended.

use crate::support::*;

#[test]
fn after_a_success_there_is_no_change_even_with_no_deployment_on_record() {
    let case = Case::alone();
    let job = case.job(1).count(1);
    case.deploy(&job);
    case.deploy(&job).said("no change");
    eventually("the hand-back", || case.stored()["Stable"] == true);
    case.deploy(&job).said("no change");
    forget_deployments(&case);
    case.deploy(&job).said("no change");
    assert_eq!(case.version(), 1);

    let broken = case.job(2).count(1).sick().deadline(3);
    case.run(&broken).exits(1);
    // Nomad keeps a deployment while its allocations are around, so a relay forgets it instead.
    let nomad = case.lab.nomad.address.clone();
    let forgetful = Relay::start(move |request| match request.target.contains("/deployments") {
        true => Some(Reply::new(200, "[]")),
        false => request.forward(&nomad),
    })
    .unwrap();
    let again = || case.run(&broken).env("NOMAD_ADDR", &forgetful.address).exits(1);
    again().said("missed its healthy deadline");
    case.lab.catalog.delete(&case.key("record")).unwrap();
    again().said("never became stable");
}

fn forget_deployments(case: &Case) {
    eventually("Nomad to collect the deployments", || {
        let allocation = case.nth(1);
        if allocation.stub["DeploymentStatus"]["Healthy"] == true {
            // The replacement belongs to no deployment.
            case.lab.nomad.put(&format!("/v1/allocation/{}/stop", allocation.id), json!({})).unwrap();
        }
        case.lab.nomad.put("/v1/system/gc", json!({})).unwrap();
        case.deployment().is_null()
    });
}

#[test]
fn after_a_failure_it_fails_again_until_it_is_redeployed() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().deadline(8);
    case.run(&job).exits(1);
    case.run(&job).exits(1).said("which failed").said("--redeploy");
    assert_eq!(case.version(), 0);

    case.nth(1).answer(200);
    case.run(&job).args(&["--redeploy"]).exits(0).said("is rolled out");
    case.deploy(&job).said("no change");
}

#[test]
fn the_last_instance_that_a_failure_has_left_is_not_stopped() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let broken = case.job(2).count(2).sick().deadline(4);
    case.run(&broken).exits(1);
    let (witness, version) = (case.witness(), case.version());
    let redeploy = || case.run(&broken).args(&["--redeploy"]);
    // With only a longer deadline, Nomad would keep the failed instance and replace the other.
    let mut patient = case.run(&case.job(2).count(2).sick().deadline(60)).args(&["--dry-run"]).start();
    redeploy().exits(64).said("has only 1 serving").said("--zero-downtime");
    patient.says("waiting up to 15s for the rest to serve");
    patient.exits(64).said("has only 1 serving");
    redeploy().args(&["--min-available", "1"]).exits(64).said("could leave fewer than 1");
    redeploy().args(&["--min-available", "0", "--dry-run"]).exits(0).never_said("no batches");
    // The old file and a new one both begin with the failed instance.
    for version in [1, 3] {
        let plan = case.run(&case.job(version).count(2)).args(&["--dry-run", "--steps", "1"]).exits(0);
        plan.said("batch 1: 1 instance, at least 1 serving").never_said("has only");
    }
    assert_eq!(case.version(), version);
    redeploy().args(QUICKLY).args(&["--on-failure", "fail"]).exits(1);
    assert_eq!(witness.fewest(), 1);
}

#[test]
fn after_being_killed_it_resumes() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick();
    case.run(&job).start().says("failing").kill();
    let mut again = case.run(&job).start();
    again.says("resuming").says("failing");
    assert_eq!(case.version(), 0);
    case.nth(1).answer(200);
    again.exits(0);
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

#[test]
fn after_being_killed_just_before_the_hand_back_it_hands_back() {
    let case = Case::shared();
    let job = case.job(1).count(1);
    case.run_into(Trap::Before(is_hand_back), &job, &[]).kill();
    case.expire_lock();
    assert_eq!(case.stored_update("HealthCheck"), "manual");
    case.deploy(&job).said("is rolled out");
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

#[test]
fn a_job_that_nomad_is_rolling_out_ungated_is_taken_over() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick();
    case.submit(&job);
    case.nth(1);
    case.stays_held(case.run(&job).start().says("failing"), 0, 1);
    assert_eq!(case.stored_update("HealthCheck"), "manual");
}

#[test]
fn an_unchanged_job_with_dead_instances_fails_and_the_command_that_it_names_brings_them_back() {
    let case = Case::shared();
    let job = case.job(1).count(2).group("ReschedulePolicy", json!({"Attempts": 0, "Unlimited": false}));
    let crash = |number: usize| {
        case.nth(number).crash();
        eventually("its death", || case.allocations()[number - 1].stub["ClientStatus"] == "failed");
    };
    case.deploy(&job);
    crash(2);
    let witness = case.witness();
    case.run(&job).exits(1).said("1 of the 2 instances").said("with --redeploy --zero-downtime;");
    case.run(&job).args(&["--dry-run", "--detailed-exitcode"]).exits(6).said("is dead");
    case.run(&job).args(&["--redeploy"]).args(QUICKLY).exits(0);
    assert_eq!(witness.fewest(), 1);
    case.assert_is_its_file(&job);

    let live = case.allocations().into_iter().enumerate().filter(|(_, it)| it.stub["DesiredStatus"] == "run");
    live.for_each(|(index, _)| crash(index + 1));
    case.write("job.json", job.0.to_string());
    let apply =
        || case.sluicegate(&["apply", &case.write("stack.toml", "[jobs.web]\nfile = \"job.json\"\n")]);
    apply().exits(1).said("2 of the 2 instances").said("with --redeploy;");
    apply().args(&["--redeploy"]).exits(0);
    case.assert_is_its_file(&job);
    case.deploy(&job).said("no change");
}
