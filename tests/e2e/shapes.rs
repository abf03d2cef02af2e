//! Deployments of every shape, and jobs that can have none.

use crate::support::*;

#[test]
fn scaling_up_and_down_is_gated_and_handed_back() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    assert_eq!(case.deploy(&case.job(1).count(3)).never_said("slip").releases(), [3]);
    assert_eq!(case.deploy(&case.job(1).count(2)).releases(), [2]);
    case.deploy(&case.job(1).count(0)).said("nothing to roll out");
    assert_eq!(case.stored_update("HealthCheck"), "checks");
    case.deploy(&case.job(1).count(0)).said("no change");
}

#[test]
fn each_group_goes_by_its_own_update_block_and_an_empty_one_is_skipped() {
    let case = Case::shared();
    let job = |version| {
        let inherits = case.job(version).count(2).group("Update", Value::Null);
        let job = case
            .job(version)
            .count(2)
            .with_group("wide", inherits)
            .with_group("none", case.job(version).count(0));
        job.set("Update", json!({"MaxParallel": 2, "MinHealthyTime": 2 * SECOND}))
    };
    case.deploy(&job(1));
    let plan = case.run(&job(2)).with_defaults().args(&["--dry-run"]).exits(0);
    plan.said("group \"wide\" goes down completely").never_said("group \"g\" goes down");
    let ended = case
        .deploy(&job(2))
        .said("/g  version 2  batch 2 of 2")
        .said("/wide  version 2  batch 1 of 1")
        .said("must pass for 2s");
    assert_eq!(ended.never_said("/none").releases().iter().sum::<usize>(), 4);
}

#[test]
fn a_system_job_is_gated_where_nomad_gives_it_a_deployment() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).set("Type", "system");
    let build = case.lab.nomad.get("/v1/agent/members").unwrap()["Members"][0]["Tags"]["build"].clone();
    let minor: u32 = build.as_str().unwrap().split('.').nth(1).unwrap().parse().unwrap();
    if build.as_str().unwrap().starts_with("1.") && minor < 11 {
        case.run(&job(1)).exits(64).said("older than 1.11");
        return;
    }
    case.deploy(&job(1));
    let mut run = case.run(&job(2).sick()).start();
    case.stays_held(run.says("failing"), 0, 1);
    case.nth(1).answer(200);
    run.exits(0);
}

#[test]
fn a_job_that_can_have_no_deployment_is_refused_with_the_reason() {
    let case = Case::shared();
    let batch = case.job(1).set("Type", "batch");
    case.run(&batch).exits(64).said("it is a batch job");
    case.sluicegate(&["doctor", &case.write("batch", batch.0.to_string())])
        .exits(64)
        .said("it is a batch job");
    case.run(&batch.set("Periodic", json!({"Spec": "@daily"}))).exits(64).said("it is periodic");
    case.run(&case.job(1).update("MaxParallel", 0)).exits(64).said("max_parallel = 0");
    assert!(!case.exists());
}

#[test]
fn a_soak_shorter_than_a_checks_interval_is_warned_about_before_submitting() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).check("Interval", 30 * SECOND)).start();
    run.says("runs every 30s, so one pass is enough for a soak of 1s");
}

#[test]
fn a_bad_setting_in_the_jobs_meta_is_refused() {
    let case = Case::shared();
    case.run(&case.job(1).set("Meta/sluicegate_bake", "soon"))
        .exits(64)
        .said("sluicegate_bake to \"soon\": expected a duration");
    case.run(&case.job(1).set("Meta/sluicegate_baek", "1s")).exits(64).said("not a setting");
    assert!(!case.exists());
}

#[test]
fn a_job_for_another_partition_or_cluster_of_consul_is_refused_before_it_is_submitted() {
    let case = Case::shared();
    // Only Nomad Enterprise takes such a job, so a relay keeps the names from this one.
    let nomad = case.lab.nomad.address.clone();
    let enterprise = Relay::start(move |request| {
        let body = String::from_utf8_lossy(&request.body).replace("\"east\"", "\"\"").into();
        Request { body, ..request.clone() }.forward(&nomad)
    })
    .unwrap();
    let run = |job: &Job| case.run(job).env("NOMAD_ADDR", &enterprise.address);
    run(&case.job(1).group("Consul/Partition", "east")).exits(64).said("--consul-partition east");
    for job in [case.job(1).group("Consul/Cluster", "east"), case.job(1).service("Cluster", "east")] {
        run(&job).exits(64).said("--consul-cluster east");
        run(&job).args(&["--consul-cluster", "east", "--dry-run"]).exits(0);
    }
    assert!(!case.exists());
}
