//! When a check blocks, and what restarts a soak.

use crate::support::*;

/// Consul reads 429 as a warning.
fn warning(case: &Case, version: u32) -> Job {
    case.job(version).count(1).env("STATUS", "429")
}

#[test]
fn a_warning_blocks_unless_the_check_or_the_flag_allows_it() {
    let case = Case::shared();
    case.stays_held(case.run(&warning(&case, 1)).start().says("is warning").says("--allow-warning"), 0, 1);
    case.command("gate").args(&["--allow-warning"]).exits(0);
    case.deploy(&warning(&case, 2).check("OnUpdate", "ignore_warnings"));
    case.deploy(&warning(&case, 3).set("Meta/sluicegate_allow_warning", "true"));
}

#[test]
fn only_ignore_lets_a_critical_check_through_and_only_that_check() {
    let case = Case::shared();
    let sick = |version| case.job(version).count(1).sick();
    case.stays_held(case.run(&sick(1).check("OnUpdate", "ignore_warnings")).start().says("503"), 0, 1);
    let two = sick(2).check("OnUpdate", "ignore").service("Checks/1", check("strict"));
    case.stays_held(case.run(&two).start().says("check \"strict\" of").says("503"), 0, 1);
    case.deploy(&sick(3).check("OnUpdate", "ignore"));
}

#[test]
fn checks_of_one_name_each_keep_their_own_on_update() {
    let case = Case::shared();
    let ignored = json!({"Type": "tcp", "PortLabel": "other", "Interval": SECOND, "Timeout": SECOND, "OnUpdate": "ignore"});
    let job = case.job(1).count(1).group("Networks/0/DynamicPorts/1/Label", "other");
    case.deploy(&job.check("Name", "").service("Checks/1", ignored));
}

#[test]
fn a_check_that_passes_once_and_then_fails_starts_the_soak_again() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).update("MinHealthyTime", 10 * SECOND)).start();
    run.says("soaking");
    case.nth(1).answer(503);
    run.says("503");
    (0..3).for_each(|_| case.stays_held(&mut run, 0, 1));
    case.nth(1).answer(200);
    case.stays_held(run.says_times("soaking", 2), 0, 1);
    run.exits(0);
}

#[test]
fn a_check_that_starts_as_passing_is_given_time_to_fail() {
    let case = Case::shared();
    let dead = case.job(1).count(1).arguments(&["idle"]).check("InitialStatus", "passing");
    let slow = dead.check("Interval", 60 * SECOND).check("FailuresBeforeCritical", 3);
    let mut run = case.run(&slow).args(&["--output", "json"]).start();
    case.stays_held(run.says("\"soak_seconds\":185.0"), 0, 1);
    case.run(&slow.deadline(120)).exits(64).said("needs a soak of 3m5s").said("healthy deadline of 2m");
}

#[test]
fn a_restarted_sidecar_starts_the_soak_again_without_failing() {
    let case = Case::shared();
    let mut sidecar = task("proxy", &["idle"]);
    sidecar["Lifecycle"] = json!({"Hook": "prestart", "Sidecar": true});
    let job =
        case.job(1).count(1).restarting().group("Tasks/1", sidecar).update("MinHealthyTime", 8 * SECOND);
    let mut run = case.run(&job).start();
    run.says("soaking");
    let kill = json!({"Task": "proxy", "Signal": "SIGKILL"});
    case.lab.nomad.put(&format!("/v1/client/allocation/{}/signal", case.nth(1).id), kill).unwrap();
    case.stays_held(run.says("must pass for 8s (task \"proxy\" restarted"), 0, 1);
    run.exits(0);
}

#[test]
fn require_checks_refuses_what_is_otherwise_gated_on_running_alone() {
    let case = Case::shared();
    let (checkless, serviceless) =
        (case.job(1).service("Checks", json!([])), case.job(1).group("Services", json!([])));
    case.run(&checkless).args(&["--require-checks"]).exits(64).said("has no check");
    case.run(&serviceless).env("SLUICEGATE_REQUIRE_CHECKS", "true").exits(64).said("has no service");
    assert!(!case.exists());
    case.deploy(&serviceless.count(1)).said("warning: group \"g\" has no service");
}

#[test]
fn a_nomad_service_is_gated_on_nomads_own_checks() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).sick().service("Provider", "nomad")).start();
    case.stays_held(run.says("check \"alive\"").says("critical"), 0, 1);
    assert!(case.entries().is_empty());
    case.nth(1).answer(200);
    run.exits(0);
}

#[test]
fn an_entry_that_was_away_between_two_reads_starts_its_soak_again() {
    let case = Case::shared();
    let job = case.job(1).count(1).service("Checks", json!([])).update("MinHealthyTime", 200 * SECOND);
    let mut run = case.run(&job).start();
    run.says("soaking");
    let entry = case.entries().remove(0);
    let step =
        |verb| json!({"Service": {"Verb": verb, "Node": entry["Node"]["Node"], "Service": entry["Service"]}});
    case.lab.catalog.put("/v1/txn", json!([step("delete"), step("set")])).unwrap();
    run.says("was registered anew between two reads");
}
