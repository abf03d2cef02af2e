//! The order of a release, its failures, and kills.

use std::fs;

use super::*;

#[test]
fn a_migration_that_fails_starts_nothing_and_one_that_has_run_is_not_run_again() {
    let shop = Shop::new("stop");
    shop.write("migrate", shop.migration(1, &["exit", "3", "no such table"]));
    shop.apply().exits(1).said("| no such table").said("not started: api, web");
    shop.apply().exits(1).said("--redeploy");
    assert!(!shop.api.exists() && shop.migrate.version() == 0);
    shop.apply().args(&["--redeploy"]).exits(1);
    assert_eq!(shop.migrate.version(), 2);

    shop.write_version(1);
    let first = shop
        .apply()
        .args(&["--output=json", "--on-finish", "/bin/cat >>finished"])
        .exits(0)
        .never_said("warning");
    let order = [
        "migrate under_way",
        "migrate succeeded",
        "api under_way",
        "api succeeded",
        "web under_way",
        "web succeeded",
    ];
    assert_eq!(story(&first), order);
    assert_eq!(each(&first.events("released").into(), "job"), ["api", "web"]);
    let finished: Value =
        serde_json::from_str(&fs::read_to_string(shop.case.path("finished")).unwrap()).unwrap();
    assert_eq!(each(&finished["jobs"], "state"), ["succeeded"; 3]);
    // As Nomad's garbage collection does.
    shop.case.lab.purge(&shop.migrate.name).unwrap();
    shop.apply().exits(0).said("no change to the stack");
    assert!(!shop.migrate.exists());

    shop.write_version(2);
    shop.case.sluicegate(&["freeze", &shop.web.name, "--reason", "a sale"]).exits(0);
    shop.apply().exits(5).said("web: ").said("a sale");
    assert!(!shop.migrate.exists());
    shop.apply().args(&["--only", "api,migrate"]).exits(0);
    assert_eq!(shop.versions(), ["2", "2", "1"]);
}

#[test]
fn a_late_job_that_fails_takes_the_earlier_ones_back_in_reverse_order() {
    let shop = Shop::new("revert");
    shop.apply().exits(0);
    shop.write_version(2);
    shop.write("api", shop.api.job(2).count(2));
    shop.write("web", shop.web.job(2).count(1).crashing());
    let failed =
        shop.apply().args(&["--output=json", "--report", "report.md"]).exits(1).said("reverted: api, web");
    assert_eq!(
        story(&failed)[5..],
        ["web failed", "web taking_back", "web taken_back", "api taking_back", "api taken_back"]
    );
    assert_eq!(
        (shop.versions(), &failed.events("finished")[0]["outcome"]),
        (["2", "1", "1"].map(Value::from), &json!("reverted"))
    );
    shop.api.assert_is_its_file(&shop.api.job(1).count(1));
    let report = fs::read_to_string(shop.case.path("report.md")).unwrap();
    assert!(report.contains("| `api` | reverted |") && report.contains("### Rollout of `web`"), "{report}");

    let version = shop.api.version();
    shop.apply().exits(1).said("--redeploy");
    assert_eq!(shop.api.version(), version, "a retried pipeline changes nothing");
}

#[test]
fn killed_in_each_phase_the_same_command_finishes_the_release_or_its_revert() {
    let shop = Shop::new("revert");
    shop.apply().exits(0);
    shop.write_version(2);
    shop.write("migrate", shop.migration(2, &[]));
    shop.write("web", shop.web.job(2).count(1).sick());
    let apply =
        || shop.apply().args(&["--before-release", "[ -e $SLUICEGATE_TARGET-$SLUICEGATE_VERSION ]"]).start();
    let allow = |case: &Case| shop.case.write(&format!("{}-{}", case.name, case.version()), "");
    let is_held = |job: &str| format!("[{job}]  {}-{job}  version", shop.case.name);
    const HOOK: &str = "the before-release hook failed";

    shop.kill(apply().says("is running"));
    let mut second = apply();
    second.says("is running");
    shop.migrate.nth(1).exit(0);
    shop.kill(second.says(HOOK));
    allow(&shop.api);
    let mut third = apply();
    shop.kill(third.says("resuming").says(&is_held("web")));

    // It fails while nothing of ours runs.
    shop.web.command("abort").exits(0);
    shop.kill(apply().says("[web]  reverting").says(HOOK));
    assert_eq!(shop.versions(), ["2", "2", "1"]);
    allow(&shop.web);
    shop.case
        .sluicegate(&["freeze", &format!("{}*", shop.case.name), "--reason", "a revert goes on"])
        .exits(0);
    let mut fifth = apply();
    fifth.says("is being reverted; resuming").says("[api]  reverting").says(HOOK);
    shop.kill(&mut fifth);
    allow(&shop.api);
    apply().exits(1).said("reverted: api");
    assert_eq!((shop.versions(), shop.migrate.version()), (["2", "1", "1"].map(Value::from), 1));
    shop.api.assert_is_its_file(&shop.api.job(1).count(1));
}

#[test]
fn a_second_apply_waits_for_the_first_and_follows_a_supervisor_that_took_over() {
    let shop = Shop::new("stop");
    let mut supervisor = shop.case.supervise().serving();
    shop.write("api", shop.api.job(1).count(1).sick());
    let mut first = shop.apply().by("ana").start();
    first.says("is critical");
    let mut second = shop.apply().args(&["--only", "api,web"]).start();
    second.says("waiting for ana").signal(rustix::process::Signal::STOP);
    shop.kill(&mut first);
    supervisor.says("is critical");
    second.signal(rustix::process::Signal::CONT).says("holds the lock; following");
    assert!(!shop.web.exists());
    shop.api.nth(1).answer(200);
    second.exits(0).said("the stack is rolled out: api, web");
}

/// A relay stands in for Nomad 2.0.3, which the lab cannot run, and describes the allocation as that would.
#[test]
fn a_migration_that_is_killed_at_its_time_limit_has_failed_though_nomad_calls_it_complete() {
    let shop = Shop::new("stop");
    let nomad = shop.case.lab.nomad.address.clone();
    let relay = Relay::start(move |request| {
        let mut reply = request.forward(&nomad)?;
        let text = String::from_utf8_lossy(&reply.body);
        reply.body = text.replace("All tasks have completed", "allocation exceeded max_run_duration").into();
        Some(reply)
    })
    .unwrap();
    let apply = || shop.apply().env("NOMAD_ADDR", &relay.address).exits(1);
    apply().said("it ran for longer than its max_run_duration");
    apply().said("--redeploy");
    assert!(!shop.api.exists());
}

#[test]
fn a_job_that_is_rolled_back_midway_spoils_the_release_and_one_that_is_scaled_does_not() {
    let shop = Shop::new("revert");
    shop.apply().exits(0);
    let release = |version: u32, meanwhile: &dyn Fn()| {
        shop.write_version(version);
        shop.write("web", shop.web.job(version).count(1).sick());
        let mut apply = shop.apply().start();
        apply.says("503");
        eventually("the new front end", || shop.web.running_version() == json!(version.to_string()));
        meanwhile();
        shop.web.nth(1).answer(200);
        apply
    };
    let scale = json!({"Count": 2, "Target": {"Group": "g"}});
    let scale =
        || drop(shop.api.lab.nomad.put(&format!("/v1/job/{}/scale", shop.api.name), scale.clone()).unwrap());
    release(2, &|| drop(shop.api.command("rollback").exits(0))).exits(3).said("api: someone else changed it");
    assert_eq!(shop.versions(), ["2", "1", "2"].map(Value::from));
    release(3, &scale).exits(0);
}
