//! System jobs, which have a scheduler of their own.

use crate::support::*;

fn job(case: &Case, version: u32) -> Job {
    case.job(version).count(1).set("Type", "system")
}

#[test]
fn a_failure_takes_no_further_node_down_and_its_fix_or_revert_is_gated() {
    let case = Case::with_nodes(2);
    case.deploy(&job(&case, 1));
    let plan = case
        .run(&job(&case, 2))
        .args(&["--dry-run", "--output=json", "--min-available=1"])
        .exits(0)
        .never_said("all at once");
    assert_eq!(plan.events("plan")[0]["groups"][0]["batches"], json!([1, 1]));

    case.run(&job(&case, 2).sick().deadline(6)).exits(1).said("missed its healthy deadline");
    case.becomes("paused");
    assert_eq!((case.allocations().len(), Witness::reachable(&case.lab.catalog, &case.name)), (1, 1));
    case.run(&job(&case, 2).sick().deadline(6)).exits(1).said("failed before");
    assert_eq!(case.deploy(&job(&case, 3)).releases(), [1, 1]);

    let mut run = case.run(&job(&case, 4).sick()).start();
    run.says("failing");
    case.command("abort").args(&["--revert"]).exits(0);
    run.exits(1).said("it was reverted").said("released");
    assert_eq!(case.running_version(), "3");
}

#[test]
fn after_nomad_has_failed_a_deployment_no_version_is_let_through_unawares() {
    let case = Case::shared();
    case.run(&job(&case, 1).sick()).args(&["--detach"]).exits(0);
    case.steer("fail", json!({}));
    case.run(&job(&case, 2)).exits(64).said("while its last one is failed").said("--force");
    case.run(&job(&case, 2)).args(&["--force"]).exits(0);
    assert_eq!(
        (case.version(), &case.deployment()["JobVersion"]),
        (1, &json!(0)),
        "Nomad has made a deployment after all"
    );
}

#[test]
fn what_would_go_ungated_is_refused() {
    let case = Case::shared();
    case.run(&job(&case, 1).update("Canary", 50)).exits(64).said("canaries of a system job");
    case.run(&job(&case, 1)).args(&["--max-parallel=50%"]).exits(64).said("give a count");

    // A relay stands in for a client that has not been upgraded yet.
    let nomad = case.lab.nomad.address.clone();
    let relay = Relay::start(move |request| match request.target.starts_with("/v1/nodes") {
        true => Some(Reply::new(
            200,
            json!([{"Name": "old", "Status": "ready", "Version": "1.10.5"}]).to_string(),
        )),
        false => request.forward(&nomad),
    });
    case.run(&job(&case, 1)).env("NOMAD_ADDR", &relay.unwrap().address).exits(64).said("Nomad 1.10 is older");
    assert!(!case.exists());
}
