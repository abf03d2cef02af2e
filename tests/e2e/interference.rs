//! Ordinary commands beside a change, or after its failure.

use std::sync::Once;

use crate::support::*;

fn scale(case: &Case, count: u32) {
    let scale = json!({"Count": count, "Target": {"Group": "g"}});
    case.lab.nomad.put(&format!("/v1/job/{}/scale", case.name), scale).unwrap();
}

#[test]
fn a_revert_to_a_delay_step_is_gated() {
    let case = Case::shared();
    let job = |version| case.job(version).count(2).manual().sick();
    let pass = |run: Sluicegate| {
        let mut run = run.start();
        run.says("503");
        (1..=2).for_each(|number| case.nth(number).answer(200));
        run.exits(0)
    };
    pass(case.run(&job(1)));
    pass(case.run(&job(2)).args(&["--shutdown-delay", "1s"])).said("in place, as version 1");

    let revert = json!({"JobID": case.name, "JobVersion": 1});
    case.lab.nomad.put(&format!("/v1/job/{}/revert", case.name), revert).unwrap();
    let mut gate = case.command("gate").start();
    case.stays_held(gate.says("503"), 0, 1);
    (1..=2).for_each(|number| case.nth(number).answer(200));
    gate.exits(0);
    case.assert_is_its_file(&job(1));
}

#[test]
fn a_redeploy_keeps_the_extra_instance_that_alone_serves() {
    let case = Case::shared();
    let job = case.job(2).count(1).sick();
    let run = |flags: &[&str]| case.run(&job).args(flags).args(&["--on-failure", "fail"]);
    case.deploy(&case.job(1).count(1));
    let mut first = run(QUICKLY).start();
    first.says("503");
    case.nth(1).answer(200);
    let replacement = case.nth(2);
    case.command("abort").exits(0);
    first.exits(1);

    let witness = case.witness();
    for flags in [QUICKLY, &[]] {
        let mut again = run(flags).args(&["--redeploy"]).start();
        again.says("503");
        assert_eq!(case.stored_count(), 2);
        case.command("abort").exits(0);
        again.exits(1);
    }
    replacement.answer(200);
    run(&["--redeploy"]).exits(0);
    assert_eq!(witness.fewest(), 1);
    case.assert_has_its_counts(&job);
}

#[test]
fn a_version_that_was_aborted_stays_failed_when_it_is_scaled() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let job = case.job(2);
    let mut run = case.run(&job).args(&["--before-release", "false", "--on-failure", "fail"]).start();
    run.says("the before-release hook failed");
    case.command("abort").args(&["--reason", "it corrupts data"]).exits(0);
    run.exits(1);

    for count in [4, 3] {
        scale(&case, count);
        case.command("gate").exits(1).said("it corrupts data").said("sluicegate run --redeploy");
        assert_eq!((case.approved(), &case.deployment()["Status"]), (0, &json!("failed")));
    }
    case.run(&job).exits(1).said("--redeploy");
    case.run(&job).args(&["--redeploy"]).exits(0);
}

#[test]
fn a_revert_keeps_the_count_that_a_failed_version_was_scaled_to() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    case.run(&case.job(2).count(1).crashing()).args(&["--on-failure", "fail"]).exits(1);
    scale(&case, 2);
    case.command("abort").args(&["--revert"]).exits(0).said("it was reverted");
    case.assert_is_its_file(&case.job(1).count(2));
}

#[test]
fn a_scaling_before_the_hand_back_is_gated_and_its_count_handed_back() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let (nomad, path, is_first) =
        (case.lab.nomad.clone(), format!("/v1/job/{}/scale", case.name), Once::new());
    let relay = Relay::start(move |request| {
        if is_hand_back(request) {
            is_first
                .call_once(|| drop(nomad.put(&path, json!({"Count": 2, "Target": {"Group": "g"}})).unwrap()));
        }
        request.forward(&nomad.address)
    });
    let job = case.job(2).count(1);
    let ended = case.run(&job).env("NOMAD_ADDR", &relay.unwrap().address).exits(0).said("handed back");
    assert_eq!(ended.releases(), [1, 2]);
    case.assert_is_its_file(&job.count(2));
}

#[test]
fn a_restart_in_place_goes_on_after_a_scaling() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let mut restart = case.command("restart").args(&["--before-release", "test -e go"]).start();
    restart.says("the before-release hook failed");
    scale(&case, 3);
    restart.says("someone has changed the count");
    case.write("go", "");
    restart.exits(0);
    let mut restarts = case.restarts("web");
    restarts.sort_unstable();
    assert_eq!(restarts, [0, 1, 1]);
}

#[test]
fn a_restart_with_extra_instances_replaces_all_though_one_of_the_last_try_waits_to_be_rescheduled() {
    let case = Case::shared();
    let later = json!({"Delay": 3600 * SECOND, "DelayFunction": "constant", "Unlimited": true});
    let job = case.job(1).count(2).group("ReschedulePolicy", later);
    case.deploy(&job);
    let old = Vec::from_iter(case.allocations().into_iter().map(|allocation| allocation.id));
    let mut first = case.command("restart").args(&["--surge", "--before-release", "false"]).start();
    first.says("the before-release hook failed");
    case.allocations().into_iter().find(|extra| !old.contains(&extra.id)).unwrap().crash();
    first.exits(1);

    case.command("restart").args(&["--surge"]).exits(0);
    let all = case.lab.nomad.get(&format!("/v1/job/{}/allocations", case.name)).unwrap();
    let wanted = Vec::from_iter(all.as_array().unwrap().iter().filter(|it| it["DesiredStatus"] == "run"));
    assert!(wanted.len() == 2 && wanted.iter().all(|it| old.iter().all(|id| it["ID"] != *id)), "{wanted:?}");
    assert!(
        all.as_array().unwrap().iter().all(|it| it["ClientStatus"] != "failed" || it["NextAllocation"] != "")
    );
    case.assert_is_its_file(&job);
}

#[test]
fn the_same_command_follows_a_supervisor_that_has_taken_its_rollout_on() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick();
    case.run(&job).args(&["--detach"]).exits(0);
    let mut supervisor = case.sluicegate(&["supervise", "--job", &case.name]).start();
    supervisor.says("503");
    case.command("status")
        .exits(0)
        .said("submit the new version, gate (now), hand back, approve the in-place update");
    let mut again = case.run(&job).start();
    again.says("following until it is free");
    case.nth(1).answer(200);
    again.exits(0).said("handed back");
}

#[test]
fn a_revert_gets_the_time_for_a_soak_that_its_own_deadline_lacks() {
    let case = Case::shared();
    let old = case.job(1).count(1).deadline(8);
    case.deploy(&old);
    let flags = ["--min-healthy-time", "8s", "--on-failure", "revert"];
    case.run(&case.job(2).count(1).crashing()).args(&flags).exits(1).said("it was reverted");
    case.assert_is_its_file(&old);
}

#[test]
fn a_freeze_stops_a_command_that_was_waiting_for_the_lock() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let version = case.version();
    let session =
        case.lab.catalog.put("/v1/session/create", json!({"LockDelay": "0s", "Checks": []})).unwrap();
    let lock = format!("{}/lock?acquire={}", case.key("control"), session["ID"].as_str().unwrap());
    case.lab.catalog.put(&lock, json!({"format": 2, "who": "dead", "command": "gate"})).unwrap();

    let mut restart = case.command("restart").start();
    restart.says("waiting for its lock to expire");
    case.command("freeze").args(&["--reason", "incident"]).exits(0);
    case.expire_lock();
    restart.exits(5).said("nothing was changed");
    assert_eq!((case.version(), case.history("outcome").len()), (version, 1));
    case.command("unfreeze").exits(0);
}
