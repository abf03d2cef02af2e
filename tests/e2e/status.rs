//! `status`, now and of the past.

use crate::support::*;

#[test]
fn status_says_why_each_instance_is_held_and_who_gates_it() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(2).sick()).by("ci").start();
    run.says("gating");
    let (good, bad) = (case.nth(1), case.nth(2));
    good.answer(200);
    let line =
        |ended: &Ended, id: &str| ended.stdout.lines().find(|line| line.contains(id)).unwrap().to_owned();
    eventually("a ready instance", || line(&case.command("status").exits(0), good.short()).contains("ready"));

    let status = case.command("status").exits(0).said("serving 1 of 2").said("gated by ci (sluicegate run");
    assert!(
        line(&status, bad.short()).contains("node-a  failing       check \"alive\""),
        "{}",
        status.stdout
    );
    run.says("the healthy deadline is in");
    eventually("the deadline", || case.status(&[])["deadline"]["name"] == "healthy");
    case.command("status").exits(0).said("the healthy deadline is in 4m").said("then the rollout fails\n");
    let all = case.sluicegate(&["status", "--output", "json"]).exits(0).document();
    assert_follows("status", &all);
    assert!(each(&all["rollouts"], "target").contains(&json!(case.name)));

    run.signal(rustix::process::Signal::TERM).exits(143);
    case.command("status")
        .exits(0)
        .said("nobody is gating it")
        .said("is not being counted")
        .never_said("deadline is in");
    let blind = case
        .command("status")
        .without_consul()
        .exits(69)
        .said("cannot reach Consul")
        .never_said(", run: sluicegate");
    assert!(line(&blind, good.short()).contains("node-a  unknown"), "{}", blind.stdout);
    blind.said("serving an unknown number of 2");
}

#[test]
fn watch_follows_a_rollout_to_its_end() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).sick()).start();
    run.says("503");
    let mut watch = case.command("status").args(&["--watch"]).start();
    watch.says("failing");
    case.nth(1).answer(200);
    watch.exits(0).said("serving 1 of 1").said("rollout succeeded");
    run.exits(0);
}

#[test]
fn history_has_each_instances_state_error_and_times() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    case.run(&case.job(2).count(1).crashing().update("AutoRevert", true)).exits(1);

    let history = case.status(&["--history"])["history"].clone();
    assert_eq!(each(&history, "outcome"), ["succeeded", "failed", "succeeded"]);
    assert_eq!(history[0]["reverts"], history[1]["version"]);
    let (crashed, approved) = (&history[1]["instances"][0], &history[2]["instances"][0]);
    assert_eq!(crashed["state"], "failed");
    assert!(crashed["error"].as_str().unwrap().contains("Exit Code: 3"), "{crashed}");
    assert!(each(&approved["timeline"], "state").contains(&json!("soaking")), "{approved}");
    let status = case.command("status").exits(0).said("the last revert succeeded").stdout;
    let first = status.lines().next().unwrap();
    assert!(first.starts_with(&format!("{} version 2 failed: ", case.name)), "{status}");
    assert!(first.contains("Exit Code: 3") && first.contains("; it was reverted to version "), "{status}");
    case.command("status")
        .args(&["--history"])
        .exits(0)
        .said("no rollout is under way")
        .said("approved +")
        .said("last error: ");
}
