//! A rollout in which nothing goes wrong.

use rustix::process::Signal;

use crate::support::*;

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/web.nomad.hcl");

#[test]
fn a_typical_web_service_rolls_out_one_at_a_time() {
    let mut case = Case::shared();
    case.name = "web".into();
    let first = case.sluicegate(&["run", WEB]).exits(0);
    assert_eq!(first.releases(), [3]);

    let witness = Witness::watch(&case.lab.catalog, "web");
    let second = case.sluicegate(&["run", "--var", "version=2", WEB]).exits(0).said("batch 2 of 3");
    assert_eq!(second.releases(), [1, 1, 1]);
    assert_eq!(witness.fewest(), 2);
    assert_eq!(second.stderr, "");
}

#[test]
fn a_batch_waits_for_its_slowest_and_is_released_in_one_call() {
    let case = Case::shared();
    let nomad = case.lab.nomad.address.clone();
    let relay = Relay::start(move |request| request.forward(&nomad)).unwrap();
    let mut run = case.run(&case.job(1).count(2).sick()).env("NOMAD_ADDR", &relay.address).start();
    run.says("gating");
    case.nth(1).answer(200);
    case.stays_held(run.says("ready"), 0, 2);
    case.nth(2).answer(200);
    run.exits(0);

    // The hand-back's deployment gets verdicts of its own.
    let before_hand_back = relay.requests().into_iter().take_while(|request| !is_hand_back(request));
    let verdicts: Vec<_> = before_hand_back.filter(is_approval).collect();
    assert_eq!(verdicts.len(), 1);
    let verdict: Value = serde_json::from_slice(&verdicts[0].body).unwrap();
    assert_eq!(verdict["HealthyAllocationIDs"].as_array().unwrap().len(), 2);
}

#[test]
fn the_job_is_borrowed_and_handed_back_without_a_restart() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().update("AutoRevert", true).update("ProgressDeadline", 700 * SECOND);
    let update = || ["HealthCheck", "AutoRevert", "ProgressDeadline"].map(|field| case.stored_update(field));
    let mut run = case.run(&job).start();
    run.says("failing");
    assert_eq!(update(), [json!("manual"), json!(false), json!(7 * 24 * 3600 * SECOND)]);
    let allocation = case.nth(1);
    allocation.answer(200);
    run.exits(0);

    assert_eq!(update(), [json!("checks"), json!(true), json!(700 * SECOND)]);
    eventually("Nomad to finish by itself", || case.stored()["Stable"] == true);
    let after = case.nth(1);
    assert_eq!(after.id, allocation.id);
    assert_eq!(
        after.stub["TaskStates"]["web"]["StartedAt"],
        allocation.stub["TaskStates"]["web"]["StartedAt"]
    );
}

#[test]
fn a_job_that_says_manual_is_submitted_as_it_is() {
    let case = Case::shared();
    let job = case.job(1).count(1).update("HealthCheck", "manual").update("AutoRevert", true);
    case.run(&job).args(&["--output", "json"]).exits(0).said("\"expires\":\"20");
    assert_eq!((case.version(), case.stored_update("AutoRevert")), (0, json!(true)));
}

#[test]
fn groups_advance_independently_with_group_task_and_checkless_services() {
    let case = Case::shared();
    let of_task = case
        .job(1)
        .count(1)
        .group("Tasks/0/Services", json!([{"PortLabel": "http", "Checks": [check("own")]}]));
    let job = case.job(1).count(1).sick().with_group("h", of_task.service("Checks", json!([])));
    let mut run = case.run(&job).start();
    run.says(&format!("service \"{}-h\" has no check", case.name)).says("released");
    case.stays_held(&mut run, 1, 2);
    case.nth(1).answer(200);
    assert_eq!(run.exits(0).releases(), [1, 1]);
}

#[test]
fn a_fix_rolls_out_while_the_old_version_is_down_everywhere() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    eventually("the hand-back", || case.stored()["Stable"] == true);
    case.allocations().iter().for_each(|allocation| allocation.answer(503));
    eventually("the outage", || Witness::reachable(&case.lab.catalog, &case.name) == 0);
    let fix = case.run(&case.job(2).count(2)).args(&["--min-available", "2"]).exits(0);
    assert_eq!(fix.said("serving 0 of 2").releases(), [1, 1]);
}

#[test]
fn a_signal_leaves_the_rollout_held_and_the_printed_command_finishes_it() {
    let case = Case::shared();
    let resume = format!("to resume, run: sluicegate gate {}\n", case.name);
    let mut run = case.run(&case.job(1).count(1).sick().update("AutoRevert", true)).start();
    run.says("failing").signal(Signal::INT).exits(130).said("still held").said(&resume);
    case.command("gate").start().says("failing").signal(Signal::TERM).exits(143).said(&resume);
    assert_eq!((case.approved(), &case.deployment()["Status"]), (0, &json!("running")));

    case.nth(1).answer(200);
    case.command("gate").exits(0);
    assert_eq!(
        [case.stored_update("HealthCheck"), case.stored_update("AutoRevert")],
        [json!("checks"), json!(true)]
    );
    case.command("gate").exits(0).said("no rollout to gate");
}

#[test]
fn gate_takes_a_manual_deployment_that_someone_else_started() {
    let case = Case::shared();
    case.command("gate").exits(64).said("there is no job");
    case.submit(&case.job(1).count(1).sick());
    case.nth(1);
    case.submit(&case.job(2).count(1).update("HealthCheck", "manual"));
    case.command("gate").exits(0);
    assert_eq!(case.deployment()["Status"], "successful");
}

#[test]
fn nothing_is_submitted_unless_both_servers_answer() {
    let case = Case::shared();
    let closed = "127.0.0.1:1";
    case.run(&case.job(1))
        .env("CONSUL_HTTP_ADDR", closed)
        .exits(69)
        .said("cannot reach Consul")
        .said("CONSUL_HTTP_ADDR");
    case.run(&case.job(1)).env("NOMAD_ADDR", closed).exits(69).said("cannot reach Nomad").said("NOMAD_ADDR");
    case.run(&case.job(1)).env("CONSUL_HTTP_ADDR", &case.lab.nomad.address).exits(69);
    assert!(!case.exists());
}

#[test]
fn a_bad_job_file_is_named_with_its_line_and_cause() {
    let case = Case::shared();
    let refused = |name: &str, content: &str| {
        case.write(name, content);
        case.sluicegate(&["run", name]).exits(64)
    };
    case.sluicegate(&["run", "absent.hcl"])
        .exits(64)
        .said("absent.hcl: cannot read the job file: No such file");
    refused("empty.hcl", " \n").said("empty.hcl:1: the job file is empty");
    refused("bad.hcl", "job \"x\" {\n  group \"g\" {\n    cuont = 1\n  }\n}\n")
        .said("bad.hcl:3,")
        .said("cuont");
    refused("open.hcl", "job \"x\" {\n  type = \n").said("open.hcl:2,");
    refused("bad.json", "{\"Job\": {\n  \"ID\": \"x\",\n}}")
        .said("bad.json:3:1: invalid JSON: trailing comma");
    refused("type.json", r#"{"ID": "x", "TaskGroups": [{"Count": "3"}]}"#)
        .said("type.json: TaskGroups[0].Count should be");
    case.run(&case.job(1).group("Tasks/0/Driver", "")).exits(64).said("Missing task driver");
    assert!(!case.exists());
}
