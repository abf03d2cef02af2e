//! Job IDs and catalog entries that are valid, and that a URL, a command line or a type could take amiss.

use std::process::Command;

use crate::support::*;

#[test]
fn any_job_id_is_gated_and_the_command_that_is_suggested_for_it_works() {
    let case = Case::alone();
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_sluicegate"));
    let ids = [".", "..", "a/../b", "x\ty", "xy", "-x", "k8s:x", "swarm:x", "nomad:-x", "nomad:x", "100%?#"];
    let job =
        |id: &str| case.job(1).count(1).set("ID", id).set("Name", "odd").group("Tasks/0/Resources/CPU", 1);
    let hints = ids.map(|id| {
        case.run(&job(id)).args(&["--detach", "--output=json"]).exits(0).events("finished").remove(0)
    });
    assert_eq!(
        case.sluicegate(&["status", "--output=json"]).exits(0).document()["rollouts"]
            .as_array()
            .unwrap()
            .len(),
        ids.len()
    );
    let gates = hints.map(|finished| {
        let command = finished["hint"].as_str().unwrap().split_once("run: ").unwrap().1;
        let mut shell = Command::new("/bin/bash");
        shell.args(["-c", &format!("{command} --output=json")]).env_clear().envs(case.lab.variables());
        shell.env("PATH", program.parent().unwrap());
        Sluicegate(shell).start()
    });
    for (id, mut gate) in ids.into_iter().zip(gates) {
        let finished = gate.exits(0).events("finished").remove(0);
        assert_eq!([&finished["target"], &finished["outcome"]], [id, "succeeded"]);
    }

    let mut supervisor = case.sluicegate(&["supervise"]).serving();
    for id in [".", "x\ty"] {
        case.submit(&job(id).env("VERSION", "2").manual());
    }
    supervisor.says_times("is rolled out", 2);
}

#[test]
fn a_port_that_is_no_port_stops_neither_an_audit_nor_a_rollout() {
    let case = Case::alone();
    for port in [70_000, -1, 0] {
        let service = json!({"ID": format!("odd{port}"), "Service": case.name, "Port": port});
        let entry = json!({"Node": "odd", "Address": "127.0.0.1", "Service": service});
        case.lab.catalog.put("/v1/catalog/register", entry).unwrap();
    }
    let job = case.job(1).count(1).service("PortLabel", "").service("Checks", Value::Null);
    case.run(&job).args(&["--on-healthy", "echo $SLUICEGATE_PORT >port"]).exits(0);
    assert_eq!(std::fs::read_to_string(case.path("port")).unwrap(), "0\n");
    case.sluicegate(&["audit", "--strangers"]).exits(0).said("odd70000");
}

/// A relay stands in for Consul 1.21.5, which the lab cannot run, and refuses the paths that it refuses.
#[test]
fn odd_names_and_globs_are_locked_recorded_and_frozen_where_consul_refuses_them_in_a_path() {
    let mut case = Case::shared();
    let (catalog, prefix) = (case.lab.catalog.address.clone(), case.name.clone());
    let strict = Relay::start(move |request| {
        let key = request.target.split('?').next()?.strip_prefix("/v1/kv/").unwrap_or_default();
        match key.chars().all(|c| c.is_ascii_alphanumeric() || ",_./-".contains(c)) {
            true => request.forward(&catalog),
            false => Some(Reply::new(500, "invalid key name")),
        }
    })
    .unwrap();
    let jobs = [case.job(1).sick(), case.job(2)];
    case.name += ":a+b";
    let [sick, good] = jobs.map(|job| job.count(1).set("ID", case.name.as_str()));
    let ours = |command: Sluicegate| command.env("SLUICEGATE_KV_PREFIX", &prefix);
    let strictly = |command| ours(command).env("CONSUL_HTTP_ADDR", &strict.address);

    let mut run = strictly(case.run(&sick)).by("ana").start();
    run.says("503");
    let keys = case.lab.catalog.list(&format!("/v1/kv/{prefix}/control/?keys")).unwrap();
    assert_eq!(keys, [format!("{prefix}/control/nomad/global/default/{prefix}%3Aa%2Bb/lock")]);
    strictly(case.command("gate")).exits(3).said("being gated by ana");
    strictly(case.command("approve")).by("bo").args(&["--reason", "it is fine"]).exits(0);
    run.exits(0).said("approved by bo");
    strictly(case.command("status")).args(&["--history"]).exits(0).said("approved by bo");

    for target in [case.name.as_str(), "job*", "--all"] {
        strictly(case.sluicegate(&["freeze", target, "--reason", "an incident"])).exits(0);
        strictly(case.run(&good)).exits(5);
        strictly(case.sluicegate(&["unfreeze", target])).exits(0).said("lifted");
    }
    strictly(case.run(&good)).args(&["--dry-run"]).exits(0).never_said("frozen");
}
