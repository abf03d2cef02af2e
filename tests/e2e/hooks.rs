//! `--before-release`, `--on-healthy` and `--on-finish`, as commands and as URLs.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use rustix::process::Signal;

use crate::support::*;

/// A command that keeps its event, and then some of its variables, in the file `log`.
const LOGGER: &str = r#"read -r event; printf '%s\n' "$event" >>log; echo "$SLUICEGATE_EVENT $SLUICEGATE_NODE$SLUICEGATE_OUTCOME $SLUICEGATE_TARGET" >>variables"#;

fn logged(case: &Case) -> Value {
    let log = fs::read_to_string(case.path("log")).unwrap_or_default();
    log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[test]
fn a_failing_smoke_test_holds_the_batch_and_is_tried_again() {
    let case = Case::shared();
    let hook = r#"echo "$SLUICEGATE_INSTANCES" >>tries; [ -e go ] || { echo "no smoke" >&2; exit 7; }"#;
    let mut run = case.run(&case.job(1).count(1)).args(&["--before-release", hook]).start();
    case.stays_held(run.says("the before-release hook failed: exit status 7: no smoke"), 0, 1);
    let id = case.nth(1).id;
    eventually("a second try", || fs::read_to_string(case.path("tries")).unwrap().matches(&id).count() > 1);
    case.write("go", "");
    run.exits(0);
}

#[test]
fn a_smoke_test_that_hangs_is_ended_and_fails_the_instance_at_its_deadline() {
    let case = Case::shared();
    let flags = ["--before-release", "echo $$ >>pids; exec /bin/sleep 500", "--hook-timeout", "1s"];
    let ended = case
        .run(&case.job(1).count(1).deadline(12))
        .args(&flags)
        .exits(1)
        .said("healthy deadline")
        .said("timed out after 1s");
    let row = ended.stdout.lines().find(|line| line.contains('✗')).unwrap();
    assert!(row.contains("the before-release hook failed"), "{row}");
    assert_eq!(case.approved(), 0);
    for pid in fs::read_to_string(case.path("pids")).unwrap().lines() {
        let command = || fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        eventually("the hook to end", || !command().contains("sleep"));
    }
}

#[test]
fn a_smoke_test_outlives_its_run_and_holds_until_a_gatekeeper_has_one() {
    let case = Case::shared();
    let mut supervisor = case.supervise().serving();
    let mut run = case.run(&case.job(1).count(1)).args(&["--before-release", "false"]).start();
    run.says("the before-release hook failed").signal(Signal::TERM).exits(143).said("with the same hooks");
    case.stays_held(supervisor.says("has a before-release hook, and its gatekeeper does not"), 0, 1);

    case.command("gate").args(&["--before-release", "@log", "--hook", &format!("log={LOGGER}")]).exits(0);
    assert_eq!(each(&logged(&case), "event"), ["before_release"]);
}

#[test]
fn skipping_a_smoke_test_takes_a_reason_and_is_recorded() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1)).args(&["--before-release", "false"]).start();
    run.says("the before-release hook failed").signal(Signal::TERM).exits(143);
    case.command("status").exits(0).said(&format!("sluicegate gate {} --before-release HOOK", case.name));
    let skip = || case.command("gate").by("ops").args(&["--skip-hook"]);
    skip().exits(64).said("--reason");
    assert_eq!(skip().args(&["--reason", "the test is wrong"]).exits(0).releases(), [1]);

    let done = &case.history("overrides")[0][0];
    assert_eq!(
        [&done["skips_hook"], &done["by"], &done["reason"]],
        [&json!(true), &json!("ops"), &json!("the test is wrong")]
    );
}

#[test]
fn on_healthy_follows_each_approval_and_on_finish_comes_last() {
    let case = Case::shared();
    let mut run =
        case.run(&case.job(1).count(2).sick()).args(&["--on-healthy", LOGGER, "--on-finish", LOGGER]).start();
    run.says("gating");
    case.nth(1).answer(200);
    case.stays_held(run.says("ready"), 0, 2);
    assert_eq!(logged(&case), json!([]), "ready is not approved");
    case.nth(2).answer(200);
    run.exits(0);

    let events = logged(&case);
    assert_eq!(each(&events, "event"), ["healthy", "healthy", "finished"]);
    events.as_array().unwrap().iter().for_each(|event| assert_follows("events", event));
    assert_ne!(events[0]["instance"]["id"], events[1]["instance"]["id"]);
    assert_eq!(events[0]["instance"]["services"][0]["address"], "127.0.0.1");
    let (variables, name) = (fs::read_to_string(case.path("variables")).unwrap(), &case.name);
    assert!(
        variables.ends_with(&format!("healthy node-a {name}\nfinished succeeded {name}\n")),
        "{variables}"
    );
}

#[test]
fn a_jobs_text_never_reaches_a_shell_and_a_failed_follow_up_only_warns() {
    let case = Case::shared();
    let id = format!("{};$(:>pwned)`:>pwned`", case.name);
    let hook = format!("{LOGGER}; exit 1");
    let run = case.run(&case.job(1).count(1).set("ID", id.clone())).args(&[
        "--on-healthy",
        &hook,
        "--on-finish",
        &hook,
    ]);
    run.exits(0).said("the on-healthy hook failed").said("the on-finish hook failed: exit status 1");
    assert_eq!(each(&logged(&case), "target"), [json!(id), json!(id)]);
    assert!(!fs::exists(case.path("pwned")).unwrap());
}

#[test]
fn urls_are_posted_each_event_and_never_shown() {
    let case = Case::shared();
    let calls = AtomicUsize::new(0);
    let server = Relay::start(move |request| {
        Some(if calls.fetch_add(1, SeqCst) == 0 {
            Reply::new(503, request.target.clone())
        } else {
            Reply::new(200, "")
        })
    })
    .unwrap();
    let url = format!("{}/hooks/s3cr3t", server.address);
    let run = case.run(&case.job(1).count(1)).args(&[
        "--before-release",
        &url,
        "--on-healthy",
        &url,
        "--on-finish",
        &url,
    ]);
    run.exits(0).said("answered 503").never_said("s3cr3t");

    let events: Value =
        server.requests().iter().map(|r| serde_json::from_slice::<Value>(&r.body).unwrap()).collect();
    assert_eq!(each(&events, "event"), ["before_release", "before_release", "healthy", "finished"]);
    assert_follows("events", &events[0]);
    assert!(!case.stored_key(&case.key("record")).to_string().contains("s3cr3t"));
}

#[test]
fn on_finish_tells_of_a_failure_and_wait_runs_on_healthy() {
    let case = Case::shared();
    let hooks = ["--on-healthy", LOGGER, "--on-finish", LOGGER];
    case.run(&case.job(1).count(1).crashing()).args(&hooks).exits(1);
    case.deploy(&case.job(2).count(1));
    case.command("wait").args(&hooks).exits(0);
    let events = logged(&case);
    assert_eq!(each(&events, "event"), ["finished", "healthy", "finished"]);
    assert_eq!(events[0]["outcome"], "failed");
}

#[test]
fn a_hook_gets_the_kv_prefix_and_does_not_outlast_the_timeout() {
    let case = Case::shared();
    let hook = "echo $SLUICEGATE_KV_PREFIX $SLUICEGATE_OUTCOME >told; /bin/sleep 9999";
    let flags = ["--kv-prefix", "team", "--timeout", "8s", "--hook-timeout", "1h", "--on-finish", hook];
    case.run(&case.job(1).count(1).sick())
        .args(&flags)
        .exits(4)
        .said("stopped before the hooks had finished");
    assert_eq!(std::fs::read_to_string(case.path("told")).unwrap(), "team timed_out\n");
}

#[test]
fn a_hook_dies_with_its_gatekeeper() {
    let case = Case::shared();
    let hook = "/bin/sleep 9999 & echo $! >sleeper; wait";
    let mut run = case.run(&case.job(1).count(1)).args(&["--before-release", hook]).start();
    let pid = || std::fs::read_to_string(case.path("sleeper")).unwrap_or_default();
    eventually("the hook", || pid().ends_with('\n'));
    run.kill();
    let is_running =
        || std::fs::read(format!("/proc/{}/cmdline", pid().trim())).is_ok_and(|line| !line.is_empty());
    eventually("its end", || !is_running());
}

#[test]
fn a_named_hook_goes_with_its_rollout_to_a_supervisor_that_has_it() {
    let case = Case::shared();
    let (passes, calls) = (case.path("passes"), case.path("calls"));
    let hook = format!("echo $SLUICEGATE_VERSION >>{calls}; test -e {passes}");
    let config = case.write("config.toml", format!("notify_after = '1h'\n[hook]\nsmoke = '{hook}'"));
    let run = || case.run(&case.job(1).count(1)).args(&["--before-release", "@smoke"]);
    case.command("gate").args(&["--before-release", "@-"]).exits(64).said("--skip-hook");
    run().exits(64).said("asks for the hook \"smoke\"").said("--config FILE");
    assert!(!case.exists());
    let mut run = run().args(&["--config", &config]).start();
    run.says("the before-release hook failed").signal(rustix::process::Signal::TERM).exits(143);
    case.command("status").exits(0).said(&format!("sluicegate gate {} --config FILE", case.name));

    let mut lacking = case.supervise().args(&["--before-release", "true"]).serving();
    case.stays_held(lacking.says("which no --hook defines here"), 0, 1);
    lacking.signal(rustix::process::Signal::TERM).exits(0);
    let mut supervisor = case.supervise().args(&["--config", &config]).serving();
    supervisor.says("the before-release hook failed");
    // A name without its definition is no reason to take over.
    case.command("pause").exits(0);
    case.command("resume").env("SLUICEGATE_BEFORE_RELEASE", "@smoke").exits(0).never_said("gating");
    case.write("passes", "");
    supervisor.says("is rolled out");

    let naming =
        |version, name: &str| case.job(version).count(1).manual().set("Meta/sluicegate_before_release", name);
    case.submit(&naming(2, &format!("touch {}", case.path("ran"))));
    supervisor.says("expected the name of a hook");
    case.submit(&naming(3, "smoke"));
    supervisor.says_times("is rolled out", 2);
    assert!(std::fs::read_to_string(&calls).unwrap().ends_with(&format!("{}\n", case.version())));
    assert!(!std::fs::exists(case.path("ran")).unwrap());
    assert!(!case.stored_key(&case.key("record")).to_string().contains("echo"));

    case.submit(&naming(4, "other"));
    supervisor.says("which no --hook defines here");
    case.command("gate").args(&["--skip-hook", "--reason", "it is gone"]).exits(0).said("hook skipped");
}
