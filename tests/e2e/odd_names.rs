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
