//! The real Docker Engine in swarm mode, and a real Consul. A small registrar stands in for registrator.
//!
//! The engine is the lab's own, and needs root, so these run only with `cargo test-nodes`.

#[path = "swarm/engine.rs"]
mod engine;
#[path = "swarm/examples.rs"]
mod examples;
#[path = "swarm/service.rs"]
mod service;
#[path = "swarm/stacks.rs"]
mod stacks;
#[allow(dead_code, unused_imports, reason = "these tests need only a part of it")]
#[path = "e2e/support/mod.rs"]
mod support;
#[path = "swarm/trials.rs"]
mod trials;

use std::fs;

use engine::{IMAGES, docker};
use service::{Registrar, Service};
use support::*;

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn an_update_is_held_while_the_catalog_lags_and_then_finishes_as_it_was() {
    let web = Service::create(
        4,
        &[
            "--update-parallelism=2",
            "--update-delay=3s",
            "--update-failure-action=continue",
            "--hostname=kept",
        ],
    );
    let before = web.spec();
    web.command("doctor").exits(0).said("Docker answers").said("ready to gate");
    web.registrar(Registrar::Lagging);
    let mut run = web.run(2).start();
    run.says_times("is not in the catalog", 2);
    web.stays(2, 2);
    web.command("status").exits(0).said("unregistered").said("batch 1 of 2");
    web.command("approve").args(&[&web.tasks(2)[0].id, "--reason", "x"]).exits(64).said("whole batch");
    web.command("pause").exits(0);
    web.registrar(Registrar::ByMeta);
    run.says_times("ready", 2);
    web.stays(2, 2);
    web.command("resume").exits(0);

    assert_eq!(run.exits(0).never_said("slip").releases(), [2, 2]);
    let mut after = web.spec();
    assert_eq!(after["TaskTemplate"]["ContainerSpec"]["Image"], IMAGES[1]);
    (after["TaskTemplate"]["ContainerSpec"]["Image"], after["TaskTemplate"]["ForceUpdate"]) =
        (json!(IMAGES[0]), json!(0));
    assert_eq!(after, before);
    assert_eq!(web.configs(), "");
    web.stays(2, 4);
    docker(&["service", "rollback", "-d", &web.name]);
    web.run(2).exits(0).said("no change");
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn one_task_registered_twice_does_not_stand_in_for_another() {
    let web = Service::create(2, &["--update-parallelism=2"]);
    web.registrar(Registrar::OneSlotTwice);
    let mut run = web.run(2).start();
    run.says("ready").says("is not in the catalog").says("hint:");
    assert_eq!(web.entries().len(), 2);
    assert!(run.is_running() && !run.printed().contains("released"));
    web.registrar(Registrar::ById);
    run.exits(0);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn running_is_not_enough_and_a_follow_up_waits_and_is_given_the_node() {
    let web = Service::create(1, &[]);
    web.registrar(Registrar::Critical);
    let mut wait = web.command("wait").args(&["--on-healthy", "echo $SLUICEGATE_NODE >node"]).start();
    wait.says("is critical");
    web.stays(1, 1);
    assert!(wait.is_running() && !fs::exists(web.path("node")).unwrap());
    web.registrar(Registrar::ById);
    wait.exits(0);
    assert_eq!(fs::read_to_string(web.path("node")).unwrap().trim(), engine::hostname());
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_container_whose_health_check_has_not_passed_is_not_running() {
    let web = Service::create(1, &[]);
    let check =
        json!({"Test": ["CMD", "test", "-e", "/healthy"], "Interval": SECOND, "StartPeriod": 600 * SECOND});
    let spec =
        web.write("spec", Job(web.spec()).set("TaskTemplate/ContainerSpec/Healthcheck", check).0.to_string());
    let mut run = web.command("run").args(&["--spec", &spec]).start();
    run.says("its health check has not passed");
    let filter = format!("--filter=label=com.docker.swarm.service.name={}", web.name);
    eventually("the container", || !docker(&["ps", "-q", "--filter=health=starting", &filter]).is_empty());
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert!(!run.printed().contains("soaking"));
    docker(&["exec", &docker(&["ps", "-q", "--filter=health=starting", &filter]), "sh", "-c", ":>/healthy"]);
    run.exits(0);
    web.command("run").args(&["--spec", &spec]).exits(0).said("no change");
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_task_that_stays_pending_exits_2_with_swarms_reason() {
    let web = Service::create(1, &["--update-order=start-first"]);
    let spec = Job(web.spec()).set("TaskTemplate/Placement/Constraints", json!(["node.labels.rack==none"]));
    let run = || {
        web.command("run")
            .args(&["--spec", "-", "--healthy-deadline", "8s"])
            .stdin(web.write("spec", spec.0.to_string()))
    };
    run().exits(2).said("scheduling constraints not satisfied").said("still held");
    run().exits(1).said("was already rolled out").said("scheduling constraints not satisfied");
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_crash_is_reverted_to_the_saved_spec() {
    let web = Service::create(2, &["--update-failure-action=rollback"]);
    let before = web.spec();
    let crashing = Job(before.clone())
        .set("TaskTemplate/ContainerSpec/Args", json!(["sh", "-c", "echo last words >&2; exit 3"]));
    let failed = web
        .command("run")
        .args(&["--spec", &web.write("spec", json!([{"Spec": crashing.0}]).to_string())])
        .exits(1);
    failed.said("non-zero exit (3)").said("| last words").said("it was reverted");
    web.command("wait").exits(1).said("failed and was reverted");
    assert_eq!((web.spec(), web.configs()), (before, String::new()));
    web.stays(1, 2);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn what_inspect_prints_is_no_change_and_a_terminals_last_words_are_shown() {
    let web = Service::create(1, &["--tty"]);
    let run = |spec: &Job| web.command("run").args(&["--spec", &web.write("spec", spec.0.to_string())]);
    let inspected = Job(serde_json::from_str(&docker(&["service", "inspect", &web.name])).unwrap());
    assert_ne!(inspected.0[0]["Spec"], web.spec());
    run(&inspected).exits(0).said("no change");
    run(&inspected.clone().set("0/Spec/Labels/team", "blue")).exits(0).said("nothing to roll out");
    let crashing = inspected
        .set("0/Spec/TaskTemplate/ContainerSpec/Args", json!(["sh", "-c", "echo last words >&2; exit 3"]));
    run(&crashing).exits(1).said("| last words");
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn after_kill_9_gate_resumes_and_another_process_can_revert() {
    let web = Service::create(2, &[]);
    let before = web.spec();
    web.registrar(Registrar::Lagging);
    web.run(2).start().says("is not in the catalog").kill();
    web.registrar(Registrar::ById);
    web.stays(2, 1);
    assert_eq!(web.command("gate").exits(0).releases(), [1, 1]);
    assert_eq!(web.spec()["UpdateConfig"], before["UpdateConfig"]);

    let second = web.spec();
    web.run(1).args(&["--detach"]).exits(0);
    web.stays(1, 1);
    web.command("abort").args(&["--revert"]).exits(0).said("it was reverted");
    assert_eq!(web.spec(), second);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_batch_that_someone_elses_write_lets_out_is_reported_and_gated() {
    let web = Service::create(3, &[]);
    web.registrar(Registrar::Lagging);
    let mut run = web.run(2).start();
    run.says("is not in the catalog");
    web.update(&["--label-add=team=blue"]);
    run.says("slip: the platform started");
    web.stays(2, 2);
    web.registrar(Registrar::ById);
    assert_eq!(run.exits(0).releases(), [2, 1]);
    assert_eq!(web.spec()["Labels"]["team"], "blue");
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn an_audit_finds_an_ended_tasks_entry_and_an_unregistered_task() {
    let web = Service::create(2, &[]);
    let audit = |flags: &[&str]| {
        let command = web.sluicegate(&[
            "audit",
            "--platform=swarm",
            "--orphan-after=0s",
            "--join-timeout=0s",
            "--interval=200ms",
        ]);
        let report = command.args(flags).args(&["--output=json"]).start().ends().document();
        // The swarm is shared, and the services of other tests are not in this catalog.
        let own = report["findings"].as_array().unwrap().iter().filter(|it| it["service"] == *web.name);
        Vec::from_iter(own.map(|it| it["class"].clone()))
    };
    assert_eq!(audit(&[]), [""; 0]);
    web.registrar(Registrar::Lagging);
    web.run(2).args(&["--detach"]).exits(0);
    web.stays(2, 1);
    assert_eq!(audit(&[]), ["orphan", "join_failure"]);
    assert_eq!((audit(&["--fix"]), web.entries().len()), (vec![json!("join_failure")], 1));
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn what_cannot_be_gated_is_refused_and_changes_nothing() {
    let web = Service::create(1, &[]);
    let before = web.spec();
    web.command("run").exits(64).said("--image");
    web.run(2).args(&["--advance", "instance"]).exits(64).said("whole batches");
    web.run(2).args(&["--min-available", "1"]).exits(64).said("could leave fewer");
    web.run(2).without_consul().exits(69);
    web.run(2).env("DOCKER_CONTEXT", "prod").env("DOCKER_HOST", "").exits(64).said("context");
    web.run(2).args(&["--dry-run"]).exits(0).said("would be replaced");
    web.command("run")
        .args(&["--spec", &web.write("spec", "{\"Name\": \"x\"}")])
        .exits(64)
        .said("is not a service's spec");
    web.command("run").args(&["--image", "Not An Image"]).exits(64).said("Docker refuses the request");
    web.sluicegate(&["run", "swarm:absent", "--image", "x"]).exits(64).said("no service");
    web.sluicegate(&["supervise", "--platform", "swarm"]).exits(64).said("cannot gate Swarm");
    assert_eq!((web.spec(), web.configs()), (before, String::new()));

    let global = format!("{}-global", web.name);
    docker(&[
        "service",
        "create",
        "-d",
        "--no-resolve-image",
        "--network=host",
        "--mode=global",
        "--name",
        &global,
        IMAGES[0],
        "true",
    ]);
    let refused = web.sluicegate(&["run", &format!("swarm:{global}"), "--image", IMAGES[1]]).start().ends();
    docker(&["service", "rm", &global]);
    assert_eq!(refused.said("it is global").code, 64);
}

/// The engine here has no TLS port, so a relay with mutual TLS leads to its socket.
#[test]
#[ignore = "needs `cargo test-nodes`"]
fn it_connects_over_tls() {
    let web = Service::create(1, &[]);
    let address = engine::behind_tls(&web.path(""));
    let secured = |command: Sluicegate| {
        command
            .env("DOCKER_HOST", &address)
            .env("DOCKER_TLS_VERIFY", "1")
            .env("DOCKER_CERT_PATH", web.path(""))
    };
    secured(web.run(2)).exits(0);
    ["cert.pem", "key.pem"].iter().for_each(|file| fs::remove_file(web.path(file)).unwrap());
    secured(web.command("status")).exits(69);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_nomad_job_with_the_docker_driver_is_gated() {
    let _engine = engine::Engine::get();
    let case = Case::on(Lab::with_docker(engine::SOCKET).unwrap());
    let job = |version: usize| {
        let script = "mkdir -p /www; echo ok >/www/index.html; exec httpd -f -h /www -p 127.0.0.1:$PORT";
        let config = json!({"image": IMAGES[version], "command": "sh", "args": ["-c", script], "network_mode": "host"});
        case.job(1)
            .count(2)
            .group("Tasks/0/Driver", "docker")
            .group("Tasks/0/Config", config)
            .group("Tasks/0/KillTimeout", SECOND)
    };
    case.deploy(&job(0));
    case.node_maintenance(true);
    let mut run = case.run(&job(1)).start();
    case.stays_held(run.says("is in maintenance"), 0, 1);
    case.node_maintenance(false);
    assert_eq!(run.exits(0).releases(), [1, 1]);
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 2);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn zero_downtime_keeps_one_task_serving_and_starts_the_new_task_first_in_a_revert_too() {
    let web = Service::create(1, &[]);
    let (before, order) = (web.spec(), || web.spec()["UpdateConfig"]["Order"].clone());
    web.registrar(Registrar::Lagging);
    let mut run = web.run(2).args(&["--zero-downtime"]).start();
    run.says("is not in the catalog");
    assert_eq!((web.spec(), web.trials().len()), (before.clone(), 1));
    web.command("approve").args(&["--reason", "x"]).exits(0);
    run.says_times("is not in the catalog", 2);
    assert_eq!(order(), "start-first");
    web.command("abort").args(&["--revert"]).exits(0);
    run.says("(revert ").says_times("is not in the catalog", 3);
    assert_eq!((order(), web.trials().len()), (json!("start-first"), 1));
    web.registrar(Registrar::ById);
    run.exits(1).said("it was reverted").never_said("at once");
    assert_eq!((web.spec(), web.trials(), web.configs()), (before, Vec::new(), String::new()));

    let mounts = json!([{"Type": "volume", "Source": "data", "Target": "/data"}]);
    let spec =
        web.write("spec", Job(web.spec()).set("TaskTemplate/ContainerSpec/Mounts", mounts).0.to_string());
    let plan = |flags: &[&str]| web.command("run").args(&["--spec", &spec, "--dry-run"]).args(flags);
    plan(&["--zero-downtime"]).exits(64).said("second writer of volume \"data\"");
    plan(&["--surge", "--shutdown-delay=5s"])
        .exits(0)
        .said("the new ones first")
        .said("Swarm has no shutdown delay");
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_restart_replaces_each_task_through_the_gate_and_leaves_the_spec() {
    let web = Service::create(2, &[]);
    let ids = || web.tasks(1).into_iter().map(|task| task.id).collect::<Vec<String>>();
    let (mut before, old) = (web.spec(), ids());
    web.registrar(Registrar::Lagging);
    let mut restart = web.command("restart").start();
    restart.says("is not in the catalog");
    web.stays(1, 2);
    assert_eq!(ids().iter().filter(|id| old.contains(id)).count(), 1);
    restart.signal(rustix::process::Signal::TERM).exits(143);
    web.registrar(Registrar::ById);
    assert_eq!(web.command("restart").exits(0).said("resuming").said("is restarted").releases(), [1, 1]);
    assert!(ids().iter().all(|id| !old.contains(id)));
    before["TaskTemplate"]["ForceUpdate"] = web.spec()["TaskTemplate"]["ForceUpdate"].clone();
    assert_eq!(web.spec(), before);
    assert_eq!(web.command("restart").exits(0).releases(), [1, 1]);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_rollback_finds_the_last_release_in_the_task_history_and_is_resumed() {
    let web = Service::create(2, &[]);
    web.command("rollback").exits(64).said("task history");
    web.run(2).exits(0);
    web.command("restart").exits(0);
    web.command("rollback")
        .args(&["--dry-run"])
        .exits(0)
        .said(&format!("Image from {:?} to {:?}", IMAGES[1], IMAGES[0]));
    web.registrar(Registrar::Lagging);
    web.command("rollback")
        .start()
        .says("is not in the catalog")
        .signal(rustix::process::Signal::TERM)
        .exits(143);
    web.stays(1, 1);
    web.registrar(Registrar::ById);
    assert_eq!(web.command("rollback").exits(0).said("resuming").releases(), [1, 1]);
    assert_eq!((web.tasks(1).len(), web.tasks(2).len(), web.configs()), (2, 0, String::new()));
    web.command("rollback").exits(0).said("already been rolled back").said("--to VERSION");
    web.command("status").args(&["--history"]).exits(0).said(&format!("(current)  {}", IMAGES[0]));
}

/// The tasks serve nothing, so a stand-in exports their counters to a real Prometheus.
#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_worse_version_fails_its_analysis_even_in_the_last_batch() {
    let web = Service::create(1, &[]);
    let Some(prometheus) = web.prometheus() else { return };
    let name = web.name.clone();
    let serving = move || {
        let failures = |task: &service::Task| if task.image == IMAGES[1] { 20 } else { 1 };
        service::running(&name).iter().map(|task| (task.id.clone(), failures(task))).collect()
    };
    web.lab.export(&format!("{}-metrics", web.name), serving).unwrap();
    prometheus.has_seen(1).unwrap();
    let ended = web.run(2).analysed(&prometheus).args(&["--on-failure", "revert"]).exits(1);
    ended.said("failed its analysis").said("(40%), old ones");
    assert_eq!(web.tasks(1).len(), 1);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn dockers_own_rollback_during_a_hold_starts_one_batch_at_most_and_fails_the_rollout() {
    let web = Service::create(5, &["--rollback-parallelism=0"]);
    let before = web.spec();
    let mut run = web.run(2).args(&["--before-release", "[ ! -e once ] && :>once"]).start();
    run.says("the before-release hook failed");
    docker(&["service", "rollback", "-d", &web.name]);
    run.exits(1).said("docker service rollback").said("--revert");
    web.stays(2, 3);
    web.command("abort").args(&["--revert", "--skip-hook", "--reason", "x"]).exits(0);
    assert_eq!((web.tasks(1).len(), web.spec()), (5, before));
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_revert_keeps_the_count_and_the_labels_that_someone_has_set_meanwhile() {
    let web = Service::create(2, &["--label=tier=old"]);
    let before = Job(web.spec());
    web.registrar(Registrar::OnlyVersion1);
    let new = before.clone().set("TaskTemplate/ContainerSpec/Image", IMAGES[1]).set("Labels/tier", "new");
    let mut run = web.command("run").args(&["--spec", &web.write("spec", new.0.to_string())]).start();
    run.says("is not in the catalog");
    web.update(&["--replicas=3", "--label-add=team=shop"]);
    web.command("abort").args(&["--revert"]).exits(0);
    run.exits(1).said("it was reverted");
    let expected = before.set("Mode/Replicated/Replicas", 3).set("Labels/team", "shop").0;
    for part in ["Mode", "Labels", "TaskTemplate"] {
        assert_eq!(web.spec()[part], expected[part]);
    }
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn tidying_up_does_not_wake_an_update_that_swarm_has_paused_and_finds_a_removed_services_config() {
    let (web, other) = (Service::create(3, &[]), "--args=sh -c 'exit 3'");
    web.registrar(Registrar::Lagging);
    web.run(2).args(&["--detach"]).exits(0);
    web.stays(2, 1);
    let unheld = ["--label-rm=status.sluicegate/hold", "--update-delay=1h", other];
    web.update(&unheld);
    let inspect = |format: &str| docker(&["service", "inspect", "--format", format, &web.name]);
    eventually("Swarm to pause", || inspect("{{json .UpdateStatus}}").contains("paused"));
    let index = inspect("{{.Version.Index}}");
    web.command("abort").start().ends();
    assert_eq!((inspect("{{.Version.Index}}"), web.configs()), (index, String::new()));

    let orphan = format!("sluicegate-{}", web.name);
    docker(&[
        "config",
        "create",
        "--label=status.sluicegate/service=gone",
        &orphan,
        &web.write("saved", "{}"),
    ]);
    web.command("abort").start().ends();
    assert!(!docker(&["config", "ls"]).contains(&orphan));
}
