//! Versions that go bad after their rollout has succeeded.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use sluicegate_lab::{Browser, install::did_not_run};

use crate::support::*;

fn reverting(case: &Case, version: u32) -> Job {
    case.job(version).count(2).update("AutoRevert", true)
}

fn answer_all(case: &Case, status: u16) {
    case.allocations().iter().filter(|it| it.stub["DesiredStatus"] == "run").for_each(|it| it.answer(status));
}

#[test]
fn supervisors_roll_it_back_once_even_after_a_restart_and_a_scaling_and_the_same_job_is_then_refused() {
    let case = Case::shared();
    let webhook = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    let supervise = || case.supervise().args(&["--notify", &webhook.address]).serving();
    case.deploy(&reverting(&case, 1));
    let mut first = supervise();
    case.deploy(&reverting(&case, 2).count(3));
    first.says(&format!("watching {} version 2 for", case.name)).kill();
    case.lab
        .nomad
        .put(&format!("/v1/job/{}/scale", case.name), json!({"Count": 2, "Target": {"Group": "g"}}))
        .unwrap();
    case.becomes("successful");

    answer_all(&case, 503);
    let supervisors = [supervise(), supervise()];
    eventually("the rollback", || case.history("outcome").get(2).is_some());
    let history = case.status(&["--history"])["history"].clone();
    assert_eq!((&history[0]["outcome"], &history[0]["rolls_back_to"]), (&json!("succeeded"), &json!(0)));
    for evidence in [&history[0]["started_for"], &history[1]["gone_bad"]["evidence"]] {
        assert!(evidence.as_str().unwrap().contains("has 0 of 2 good"), "{history}");
    }
    assert_eq!((case.running_version(), case.version()), (json!("1"), 6));
    assert_eq!(supervisors.iter().map(|it| it.metric("versions_gone_bad_total")).sum::<f64>(), 1.0);
    let events = webhook.requests().into_iter().map(|it| serde_json::from_slice::<Value>(&it.body).unwrap());
    let told = Vec::from_iter(events.filter(|event| event["event"] == "gone_bad"));
    assert_eq!(each(&json!(told), "version"), [2]);
    assert_follows("events", &told[0]);

    case.run(&reverting(&case, 2).count(3))
        .exits(1)
        .said("it went bad, and was rolled back")
        .said("--redeploy");
    assert_eq!(case.version(), 6);
}

#[test]
fn without_a_revert_it_is_named_until_it_recovers() -> anyhow::Result<()> {
    let case = Case::shared();
    (1..=2).for_each(|version| drop(case.deploy(&case.job(version).count(1))));
    let mut supervisor = case.supervise().serving();
    supervisor.says("watching");
    answer_all(&case, 503);
    supervisor.says("version 2 has gone bad: group \"g\" has 0 of 1 good");

    case.command("status")
        .exits(0)
        .said("version 2 went bad at")
        .said("to go back, run: sluicegate rollback");
    let all = case.sluicegate(&["status", "--output=json"]).start().ends().document();
    assert!(each(&all["attention"], "target").contains(&json!(case.name)), "{all}");
    let series = format!("gone_bad_seconds{{target=\"{}\",namespace=\"default\"}}", case.name);
    eventually("the metric", || supervisor.metric(&series) >= 20.0);
    if let Ok(mut browser) = Browser::start().inspect_err(did_not_run) {
        browser.call("Page.navigate", json!({"url": supervisor.url}))?;
        browser.shows(&format!("{} Version 2 went bad at", case.name))?;
    }

    answer_all(&case, 200);
    supervisor.says("version 2 is good again");
    eventually("the metric's end", || supervisor.metric(&series) == 0.0);
    case.command("status").exits(0).said("and recovered at").never_said("to go back");
    assert_eq!(case.version(), 3);
    Ok(())
}

#[test]
fn a_command_stays_and_exits_1_once_it_has_rolled_back() {
    let case = Case::shared();
    case.run(&reverting(&case, 1)).args(&["--watch", "2s"]).exits(0).said("its watch of 2s is over");
    let mut run = case.run(&reverting(&case, 2)).args(&["--watch", "10m", "--output=json"]).start();
    run.says("watching");
    answer_all(&case, 503);
    let ended = run.exits(1).said("version 2 has gone bad").said("it was rolled back");
    let end = ended.events("finished").remove(0);
    assert_eq!(json!([end["outcome"], end["version"], end["revert"]["version"]]), json!(["reverted", 2, 4]));
    assert_follows("events", &ended.events("gone_bad")[0]);
    assert_eq!(case.running_version(), "1");
    let status = case.command("status").exits(0).said("; it was rolled back to version 0\n").stdout;
    assert!(status.starts_with(&format!("{} version 2 went bad: ", case.name)), "{status}");
    case.command("status")
        .args(&["--history"])
        .exits(0)
        .said("there is no earlier good version to go back to")
        .said("version 2  went bad after its rollout")
        .never_said("  available for rollback");
}

#[test]
fn a_command_leaves_alone_what_someone_submits_meanwhile() {
    let case = Case::shared();
    case.deploy(&reverting(&case, 1));
    let mut run = case.run(&reverting(&case, 2)).args(&["--watch", "10m"]).start();
    run.says("watching");
    case.submit(&reverting(&case, 3));
    run.exits(3).said("it has been replaced");
    assert_eq!(case.running_version(), "3");
}

#[test]
fn a_limit_of_the_analysis_is_watched_too() {
    let case = Case::shared();
    let Some(prometheus) = case.prometheus() else { return };
    let depth = Arc::new(AtomicU32::new(1));
    let shown = depth.clone();
    let page = move || format!("queue_depth {}\n", shown.load(SeqCst));
    case.lab.serve_metrics(&format!("{}-metrics", case.name), page).unwrap();
    prometheus.has_series("queue_depth").unwrap();
    case.write("errors.toml", "[[metric]]\nname = 'queue'\nquery = 'max(queue_depth)'\nmax = 10");
    let mut run = case.run(&case.job(1).count(1)).analysed(&prometheus).args(&["--watch", "10m"]).start();
    run.says("watching");
    depth.store(50, SeqCst);
    run.exits(1).said("has gone bad").said("50 is above its limit of 10");
}
