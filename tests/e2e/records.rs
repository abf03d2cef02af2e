//! What is kept in Consul KV, and for how long.

use crate::support::*;

#[test]
fn a_record_of_an_unknown_format_is_reported_and_left_untouched() {
    let case = Case::shared();
    let future = json!({"format": 3, "rollout": ["anything"]});
    let keys = [
        case.key("record"),
        case.key("progress"),
        case.key("history") + "/later",
        case.key("control") + "/overrides",
    ];
    keys.iter().for_each(|key| drop(case.lab.catalog.put(key, future.clone()).unwrap()));

    let mut run = case.run(&case.job(1).count(1).sick()).start();
    run.says("has an unknown format, and is left untouched").says("503");
    case.command("status").args(&["--history"]).exits(0).said("/later has an unknown format");
    case.command("approve").args(&["--reason", "x"]).exits(0).said("not recorded");
    run.exits(0);
    keys.iter().for_each(|key| assert_eq!(case.stored_key(key), future, "{key}"));
}

#[test]
fn an_override_of_an_unknown_verb_holds_until_a_resume_and_spares_the_others() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let mut run = case.run(&case.job(2).count(1).update("Canary", 1)).start();
    run.says("released");
    let done = |number, verb| json!({"number": number, "verb": verb, "instances": [], "revert": false, "by": "ops", "at": "2026-01-01T00:00:00Z"});
    let (key, overrides) = (case.key("control") + "/overrides", [done(1, "promote"), done(2, "snooze")]);
    let list = json!({"format": 1, "rollout": case.deployment()["ID"], "overrides": overrides});
    case.lab.catalog.put(&key, list).unwrap();
    case.stays_held(run.says("promotion allowed by ops").says("\"snooze\" is on record"), 1, 1);
    assert!(!case.is_promoted());

    case.command("resume").exits(0);
    run.exits(0).said("promoted the canaries");
    assert_eq!(each(&case.stored_key(&key)["overrides"], "verb"), ["promote", "snooze", "resume"]);
}

#[test]
fn a_run_whose_keys_are_lost_still_holds_on_a_relapse_of_what_it_approved() {
    let case = Case::shared();
    let run = |job: Job| case.run(&job.count(2)).args(&["--kv-prefix", &case.name]);
    run(case.job(1)).exits(0);
    let mut run = run(case.job(2).sick()).start();
    run.says("503");
    let first = case.nth(1);
    first.answer(200);
    run.says("released");
    first.answer(503);
    eventually("the relapse", || Witness::reachable(&case.lab.catalog, &case.name) == 0);
    case.nth(2).answer(200);
    run.says("approved earlier");

    case.lab.catalog.delete(&format!("/v1/kv/{}/?recurse", case.name)).unwrap();
    case.stays_held(run.says("took the lock again"), 1, 2);
    first.answer(200);
    run.exits(0).never_said("someone else");
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

#[test]
fn the_history_is_bounded_and_outlives_the_job() {
    let case = Case::shared();
    for day in 1..=25 {
        let account = json!({"format": 1, "target": case.name, "rollout": "old", "version": 100 + day, "started_at": format!("2020-01-{day:02}T00:00:00Z")});
        case.lab
            .catalog
            .put(&format!("{}/202001{day:02}T000000.000Z-old", case.key("history")), account)
            .unwrap();
    }
    case.deploy(&case.job(1).count(1));
    case.lab.purge(&case.name).unwrap();
    let versions = each(&case.status(&["--history"])["history"], "version");
    assert_eq!(
        (versions.len(), &versions[0], &versions[1], &versions[19]),
        (20, &json!(0), &json!(125), &json!(107))
    );
}

#[test]
fn a_prefix_keeps_records_apart() {
    let case = Case::shared();
    case.run(&case.job(1).count(1)).args(&["--kv-prefix", "teams/blue"]).exits(0);
    assert_eq!(case.status(&["--history"])["history"], json!([]));
    assert_eq!(
        case.status(&["--history", "--kv-prefix", "teams/blue"])["history"][0]["outcome"],
        "succeeded"
    );
}
