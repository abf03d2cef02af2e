//! Deployments that Nomad judges by itself, and that a supervisor or `gate` adopts.

use std::process::{Child, Command, Stdio};

use crate::support::*;

/// Nomad calls each of its instances healthy, whatever the check says. Those of version 2 wait for `let_start`, so
/// that on a slow machine Nomad's verdict cannot come before the pause.
fn job(case: &Case, version: u32) -> Job {
    let job = case.job(version).update("HealthCheck", "task_states");
    let text = format!("{{{{ key \"{}/start\" }}}}", case.name);
    let template = json!([{"EmbeddedTmpl": text, "DestPath": "local/start", "ChangeMode": "noop"}]);
    if version == 2 { job.group("Tasks/0/Templates", template) } else { job }
}

/// Once its deployment is paused.
#[track_caller]
fn let_start(case: &Case) {
    case.becomes("paused");
    open_start(case);
}

fn open_start(case: &Case) {
    case.lab.catalog.put(&format!("/v1/kv/{}/start", case.name), json!(true)).unwrap();
}

/// A job that runs as version 0, and a supervisor that adopts its next deployments.
fn adopted(case: &Case, first: &Job) -> Supervisor {
    case.submit(first);
    case.becomes("successful");
    supervise(case)
}

fn supervise(case: &Case) -> Supervisor {
    let mut supervisor = case.supervise().args(&["--adopt", &case.name]).serving();
    supervisor.says("connected to nomad");
    supervisor
}

fn nomad_job_run(case: &Case, job: &Job) -> Child {
    let file = case.write("job.json", json!({"Job": job.0}).to_string());
    let mut command = Command::new(case.lab.programs().join("nomad"));
    command.env_clear().envs(case.lab.variables()).args(["job", "run", "-json", &file]);
    command.stdout(Stdio::null()).spawn().unwrap()
}

/// Nomad has called the first instance healthy, and would go on if it were not paused.
#[track_caller]
fn stays_at_first_batch(case: &Case, gatekeeper: &mut Running) {
    let_start(case);
    eventually("Nomad's own verdict", || case.approved() == 1);
    case.stays_held(gatekeeper, 1, 1);
}

#[track_caller]
fn stays_at_sick_batch(case: &Case, gatekeeper: &mut Running) {
    stays_at_first_batch(case, gatekeeper);
    gatekeeper.says("503");
}

#[test]
fn each_batch_waits_for_the_catalog_and_the_job_is_never_rewritten() {
    let case = Case::shared();
    let mut supervisor = adopted(&case, &job(&case, 1));
    let mut submitter = nomad_job_run(&case, &job(&case, 2).sick());
    stays_at_sick_batch(&case, &mut supervisor);
    case.command("status").exits(0).said("503");

    (1..=3).for_each(|count| case.nth(count).answer(200));
    supervisor.says("is rolled out");
    assert!(submitter.wait().unwrap().success());
    assert_eq!((case.version(), case.history("outcome")), (1, vec![json!("succeeded")]));
    assert_eq!(case.stored()["VersionTag"], Value::Null);
}

#[test]
fn a_missed_deadline_fails_it_for_its_submitter_too_and_the_revert_is_gated() {
    let case = Case::shared();
    let reverting = |version| job(&case, version).count(2).update("AutoRevert", true).deadline(5);
    let mut supervisor = adopted(&case, &reverting(1));
    let mut submitter = nomad_job_run(&case, &reverting(2).sick());
    let_start(&case);
    assert!(!submitter.wait().unwrap().success());
    supervisor.says("it was reverted to version 0");
    assert_eq!(
        (case.running_version(), case.stored_update("HealthCheck")),
        (json!("1"), json!("task_states"))
    );
}

#[test]
fn canaries_are_promoted_only_once_they_have_passed() {
    let case = Case::shared();
    let canaried = |version| job(&case, version).count(2).update("Canary", 1).update("AutoPromote", true);
    let mut supervisor = adopted(&case, &canaried(1));
    case.submit(&canaried(2).sick());
    stays_at_sick_batch(&case, &mut supervisor);
    assert!(!case.is_promoted());

    (1..=2).for_each(|count| case.nth(count).answer(200));
    supervisor.says("promoted the canaries").says("is rolled out");
    assert_eq!(case.version(), 1);
}

#[test]
fn it_stays_paused_when_its_supervisor_dies_and_another_goes_on() {
    let case = Case::shared();
    let mut first = adopted(&case, &job(&case, 1).count(2));
    case.submit(&job(&case, 2).count(2).sick());
    stays_at_sick_batch(&case, &mut first);
    first.kill();
    case.expire_lock();
    assert_eq!(case.deployment()["Status"], "paused");

    let mut second = supervise(&case);
    (1..=2).for_each(|count| case.nth(count).answer(200));
    second.says("is rolled out");
}

#[test]
fn overrides_steer_it_and_a_resumption_in_nomad_is_obeyed_and_recorded() {
    let case = Case::shared();
    let mut supervisor = adopted(&case, &job(&case, 1).count(4));
    case.submit(&job(&case, 2).count(4).sick());
    stays_at_sick_batch(&case, &mut supervisor);

    case.command("pause").by("ana").exits(0);
    case.nth(1).answer(200);
    case.stays_held(supervisor.says("paused by ana"), 1, 1);
    case.command("resume").exits(0);
    case.nth(2);
    assert_eq!(case.deployment()["Status"], "paused");
    case.command("approve").args(&["--reason", "the probe is wrong"]).exits(0);
    case.nth(3);

    case.steer("pause", json!({"Pause": false}));
    supervisor.says("someone has resumed its deployment in Nomad");
    case.becomes("successful");
    let status = case.command("status").exits(0).printed();
    assert_eq!(status.matches("in Nomad, past the gate").count(), 1, "{status}");
    case.command("status").args(&["--history"]).exits(0).said("in Nomad, past the gate");
}

#[test]
fn a_freeze_holds_it_after_its_first_batch() {
    let case = Case::shared();
    let mut supervisor = adopted(&case, &job(&case, 1).count(2));
    case.sluicegate(&["freeze", &case.name, "--reason", "an incident"]).exits(0);
    case.submit(&job(&case, 2).count(2));
    supervisor.shows("it was started while frozen");
    stays_at_first_batch(&case, &mut supervisor);
    case.command("unfreeze").exits(0);
    supervisor.says("is rolled out");
}

#[test]
fn a_job_opts_in_with_its_meta_and_a_scaling_is_left_to_nomad() {
    let case = Case::shared();
    let opted_in = |version| job(&case, version).count(2).set("Meta/sluicegate_supervise", "true");
    let mut supervisor = case.supervise().serving();
    case.submit(&opted_in(1));
    supervisor.says("version 0 is rolled out");
    case.submit(&opted_in(1).count(3));
    case.becomes("successful");
    case.submit(&opted_in(2).count(3).sick());
    stays_at_sick_batch(&case, &mut supervisor);
    assert!(!supervisor.printed().contains("version 1"));
    case.command("abort").args(&["--reason", "it is sick"]).exits(0);
    case.becomes("failed");
}

#[test]
fn gate_adopts_one_deployment() {
    let case = Case::shared();
    case.submit(&job(&case, 1).count(2));
    case.becomes("successful");
    case.submit(&job(&case, 2).count(2).sick());
    case.becomes("running");
    case.command("pause").exits(64).said(&format!("sluicegate gate {}", case.name));
    let mut gate = case.command("gate").start();
    stays_at_sick_batch(&case, &mut gate);
    (1..=2).for_each(|count| case.nth(count).answer(200));
    gate.exits(0).said("is rolled out");
}

#[test]
fn a_pause_that_comes_too_late_is_reported_as_a_slip() {
    let case = Case::shared();
    case.submit(&case.job(1));
    case.becomes("successful");
    // Nomad goes by this job's check, so it waits at the second instance.
    case.submit(&case.job(2).sick());
    case.nth(1).answer(200);
    case.nth(2);
    let mut supervisor = supervise(&case);
    supervisor.says("slip: the platform started");
    case.becomes("paused");
}

#[test]
fn a_scaling_does_not_revive_an_aborted_version_and_a_revert_is_adopted() {
    let case = Case::shared();
    let mut supervisor = adopted(&case, &job(&case, 1).count(4));
    case.submit(&job(&case, 2).count(4).sick());
    stays_at_sick_batch(&case, &mut supervisor);
    case.command("abort").args(&["--reason", "it is sick"]).exits(0);
    case.becomes("failed");

    let scaling = json!({"Count": 5, "Target": {"Group": "g"}});
    case.lab.nomad.put(&format!("/v1/job/{}/scale", case.name), scaling).unwrap();
    case.becomes("failed");
    supervisor.says("version 2 failed");

    let revert = json!({"JobID": case.name, "JobVersion": 0});
    case.lab.nomad.put(&format!("/v1/job/{}/revert", case.name), revert).unwrap();
    supervisor.says("version 3 is rolled out");
    assert_eq!((case.version(), case.running_version()), (3, json!("1")));
}

#[test]
fn a_dry_run_writes_nothing_and_reports_each_batch_that_it_would_have_held() {
    let case = Case::shared();
    case.submit(&job(&case, 1).count(2));
    case.becomes("successful");
    let consul = case.lab.catalog.address.clone();
    let consul = Relay::start(move |request| request.forward(&consul)).unwrap();
    let mut dry_run = case.supervise().args(&["--dry-run"]).env("CONSUL_HTTP_ADDR", &consul.address).start();
    dry_run.says("connected to nomad");

    case.submit(&job(&case, 2).count(2).sick());
    dry_run.says("version 1, which would be adopted");
    open_start(&case);
    case.becomes("successful");
    dry_run.says("but Nomad has started").says("but Nomad has called it successful");
    case.allocations().iter().for_each(|allocation| allocation.answer(200));
    dry_run.says("version 1 would have been held 2 times, and would have succeeded");
    assert!(consul.requests().iter().all(|request| request.method == "GET"));
    assert_eq!(case.version(), 1);

    case.deploy(&job(&case, 3).count(2));
    case.submit(&job(&case, 4).count(2));
    dry_run.says(&format!("version {}, which would be adopted", case.version()));
    assert_eq!(dry_run.printed().matches("which would be adopted").count(), 2, "a hand-back was followed");
}

#[test]
fn a_pause_that_a_person_has_made_in_nomad_is_obeyed_and_recorded() {
    let case = Case::shared();
    case.submit(&job(&case, 1).count(2));
    case.becomes("successful");
    case.submit(&job(&case, 2).count(2));
    case.becomes("running");
    case.steer("pause", json!({"Pause": true}));
    let mut supervisor = supervise(&case);
    supervisor.shows("paused");
    stays_at_first_batch(&case, &mut supervisor);
    case.command("status").exits(0).said("paused by someone else: in Nomad, past the gate");
    case.command("resume").exits(0);
    supervisor.says("is rolled out");
}

#[test]
fn its_groups_wait_for_the_hook_and_the_analysis_that_the_job_names_and_it_is_told_of() {
    let case = Case::alone();
    let Some(prometheus) = case.prometheus() else { return };
    case.lab.serve_metrics(&format!("{}-metrics", case.name), || "queue_depth 1\n".into()).unwrap();
    case.write("queue.toml", "[[metric]]\nname = 'queue'\ngroup = 'g'\nquery = 'max(queue_depth)'\nmax = 10");
    let grouped = |version| {
        let both = job(&case, version).count(2).with_group("h", job(&case, version).count(2));
        both.set("Meta", json!({"sluicegate_before_release": "smoke", "sluicegate_analysis": "queue"}))
    };
    case.submit(&grouped(1));
    case.becomes("successful");
    let webhook = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    let smoke = format!("smoke=/usr/bin/test -e {}", case.path("smoke"));
    let flags =
        ["--adopt", "*", "--hook", &smoke, "--analysis", "queue=queue.toml", "--notify", &webhook.address];
    let mut supervisor = case.supervise().asking(&prometheus).args(&flags).serving();
    supervisor.says("connected to nomad");

    case.submit(&grouped(2));
    let_start(&case);
    eventually("Nomad's own verdicts", || case.approved() == 2);
    case.stays_held(supervisor.says("the before-release hook failed"), 2, 2);
    case.lab.nomad.put("/v1/system/gc", json!({})).unwrap();
    case.write("smoke", "");
    supervisor.says("1 is within its limit").says("is rolled out");
    eventually("word of its start and its end", || webhook.requests().len() == 2);
}
