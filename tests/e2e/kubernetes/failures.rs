//! Pods that cannot run, and reverts.

use super::*;

fn is_reverted(kind: &'static str, image: &str, cause: &str) {
    let Some(web) = Workload::new(kind) else { return };
    web.gate(&web.manifest("v1")).exits(0);
    let broken = web
        .manifest(image)
        .set("spec/template/spec/containers/0/env", json!([{"name": "ADDED", "value": "1"}]));
    let failed = web.gate(&broken).args(&["--on-failure", "revert", "--healthy-deadline", "12s"]).exits(1);
    failed.said(cause).said("it was reverted to version 1");
    web.command("wait").exits(1).said("version 2 failed and was reverted");
    eventually("only the old version", || (web.count("v1"), web.count(image)) == ((3, 3), (0, 0)));
    assert_eq!(
        web.kubectl(&["get", kind, &web.name, "-o=jsonpath={.spec.template.spec.containers[0].env}"]),
        ""
    );
    let history = web.command("status").args(&["--history", "--output", "json"]).exits(0).document();
    assert_eq!(each(&history["history"], "outcome"), ["succeeded", "failed", "succeeded"]);
}

#[test]
fn a_deployment_whose_image_cannot_be_pulled_is_reverted() {
    is_reverted("Deployment", "unpullable", "ImagePullBackOff");
}

#[test]
fn a_statefulset_in_a_crash_loop_is_reverted() {
    is_reverted("StatefulSet", "crashing", "CrashLoopBackOff");
}

#[test]
fn a_daemonset_that_never_gets_ready_is_reverted() {
    is_reverted("DaemonSet", "unready", "is not ready");
}

#[test]
fn an_unschedulable_pod_exits_2_with_the_schedulers_words() {
    let Some(web) = Workload::new("Deployment") else { return };
    let greedy = web.manifest("v1").set("spec/template/spec/containers/0/resources/requests/cpu", "100");
    web.gate(&greedy).args(&["--healthy-deadline", "8s"]).exits(2).said("Insufficient cpu");
}

#[test]
fn a_rejected_rollout_stays_failed_and_its_pod_stays_out() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    web.apply(&web.manifest("v2"));
    web.stays("v2", (0, 1));
    web.command("reject").by("ops").args(&["--reason", "wrong build"]).exits(0);
    web.command("gate").exits(1).said("rejected by ops: wrong build");
    let _supervisor = web.supervise();
    web.stays("v2", (0, 1));
    web.command("abort").args(&["--revert"]).exits(0);
    eventually("only the old version", || (web.count("v1"), web.count("v2")) == ((3, 3), (0, 0)));
}

#[test]
fn a_rollback_skips_what_has_failed_is_held_and_is_resumed_and_a_freeze_holds_the_next_change() {
    let Some(web) = Workload::new("Deployment") else { return };
    let manifest = |image| web.manifest(image).set("spec/replicas", 1);
    web.gate(&manifest("v1")).exits(0);
    web.stand_ins.script().registrar = Registrar::Lagging;
    web.gate(&manifest("v2")).args(&["--healthy-deadline", "3s"]).exits(1).said("sluicegate rollback k8s:");
    web.stand_ins.script().registrar = Registrar::Inject;
    web.gate(&manifest("v3")).exits(0);
    web.command("restart").exits(0);
    web.command("rollback").args(&["--dry-run"]).exits(0).said("image from \"v3\" to \"v1\"");

    web.sluicegate(&["freeze", &format!("k8s:{}/*", web.name), "--reason", "an incident"]).exits(0);
    web.stand_ins.script().registrar = Registrar::Lagging;
    web.command("rollback")
        .start()
        .says("is not in the catalog")
        .signal(rustix::process::Signal::TERM)
        .exits(143);
    web.stays("v1", (0, 1));
    web.stand_ins.script().registrar = Registrar::Inject;
    web.command("rollback").exits(0).said("resuming");
    eventually("the rollback's end", || (web.count("v1"), web.count("v3")) == ((1, 1), (0, 0)));
    web.command("rollback").exits(0).said("already been rolled back to version 1").said("--to VERSION");
    web.command("status").args(&["--history"]).exits(0).said("(current)  v1").said("  v3\n");

    web.gate(&manifest("v4")).exits(5).said("an incident");
    web.command("gate").args(&["--ignore-freeze", "--reason", "the fix"]).exits(0);
}

#[test]
fn doctor_and_errors_name_what_the_workload_has_and_status_finds_it_held() {
    let Some(web) = Workload::new("Deployment") else { return };
    let with = |key: &str, value: &str| {
        let mut manifest = web.manifest("unready");
        manifest.0["metadata"]["annotations"][key] = json!(value);
        manifest
    };
    web.command("doctor").exits(64);
    web.gate(&with("sluicegate/healthy-deadline", "soon"))
        .exits(64)
        .said("sets sluicegate/healthy-deadline to \"soon\"");
    web.apply(&with("sluicegate/min_helthy_time", "1s"));
    web.command("doctor")
        .exits(64)
        .said("sets sluicegate/min_helthy_time, which is not")
        .said("min-healthy-time");
    web.gate(&with("sluicegate/healthy-deadline", "1s")).exits(64).said("(sluicegate/min-healthy-time)");
    web.gate(&with("sluicegate/services", "other")).exits(64).said("annotations of the pod template");
    web.apply(&web.manifest("unready").set("spec/template/spec/readinessGates", json!([])));
    web.command("doctor").exits(64).said("has no readiness gate");

    let mut gate = web.gate(&web.manifest("unready")).start();
    gate.says("is not ready");
    web.command("doctor")
        .exits(0)
        .said("may patch the workload")
        .said("may read the catalog")
        .said("ready to gate");
    web.command("doctor").without_consul().exits(69).said("Kubernetes answers");
    // It keeps its records where a Nomad is, since without a target `status` asks that.
    gate.signal(rustix::process::Signal::TERM).exits(143);
    let beside = Case::shared();
    let _gate = web
        .command("gate")
        .env("CONSUL_HTTP_ADDR", &beside.lab.catalog.address)
        .args(&["--kv-prefix", &web.name])
        .start();
    let status = || beside.sluicegate(&["status", "--kv-prefix", &web.name]).exits(0);
    eventually("the workload", || status().stdout.contains("is not ready"));
    status().said(&format!("to see the current state, run: sluicegate status {}", web.target()));
    let without_nomad = web.sluicegate(&["status", "--kv-prefix", &web.name]);
    without_nomad
        .env("CONSUL_HTTP_ADDR", &beside.lab.catalog.address)
        .exits(0)
        .said("is not ready")
        .said("Nomad's jobs are not shown");
}

#[test]
fn a_rollback_removes_the_pod_that_holds_a_statefulset_and_so_does_a_fix() {
    let Some(web) = Workload::new("StatefulSet") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    web.gate(&web.manifest("unready"))
        .start()
        .says("is not ready")
        .signal(rustix::process::Signal::TERM)
        .exits(143);
    web.command("rollback").exits(0).never_said("by hand").never_said("someone else");
    assert_eq!((web.count("v1"), web.count("unready")), ((3, 3), (0, 0)));

    web.gate(&web.manifest("crashing")).args(&["--healthy-deadline", "3s"]).exits(1);
    web.gate(&web.manifest("v3")).exits(0);
    assert_eq!(web.count("v3"), (3, 3));
}

#[test]
fn a_failure_whose_cause_is_mended_is_tried_again_by_the_command_that_it_names() {
    let Some(web) = Workload::new("StatefulSet") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    web.stand_ins.script().registrar = Registrar::Lagging;
    let retry = format!("to try again once the cause is fixed, run: sluicegate restart {}", web.target());
    web.gate(&web.manifest("v2")).args(&["--healthy-deadline", "3s"]).exits(1).said(&retry);
    web.stand_ins.script().registrar = Registrar::Inject;
    web.command("gate").exits(1).said(&retry);
    web.command("approve").args(&["--reason", "x"]).exits(64).said(&retry);
    web.command("restart").exits(0);
    assert_eq!(web.count("v2"), (3, 3));
    web.command("wait").exits(0);
    web.command("rollback").args(&["--dry-run"]).exits(0).said("image from \"v2\" to \"v1\"");
}

#[test]
fn helm_upgrades_after_a_revert_and_still_removes_what_the_revert_put_back() {
    let Some(web) = Workload::new("Deployment") else { return };
    let Ok(helm) = Sources::default().helm().inspect_err(did_not_run) else { return };
    std::fs::create_dir_all(web.path("chart/templates")).unwrap();
    web.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    let upgrade = |manifest: Job| {
        web.write("chart/templates/web.yaml", manifest.0.to_string());
        let mut command = std::process::Command::new(&helm);
        command.env_clear().env("HOME", web.path("")).env("KUBECONFIG", &web.kube.admin);
        let output = command
            .args(["upgrade", "--install", "-n", &web.name, "web", &web.path("chart")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        web.command("gate")
    };
    let env = || {
        web.kubectl(&["get", "deployment", &web.name, "-o=jsonpath={.spec.template.spec.containers[0].env}"])
    };
    upgrade(
        web.manifest("v1").set("spec/template/spec/containers/0/env", json!([{"name": "OLD", "value": "1"}])),
    )
    .exits(0);
    upgrade(web.manifest("unready"))
        .args(&["--on-failure", "revert", "--healthy-deadline", "8s"])
        .exits(1)
        .said("was reverted");
    assert!(env().contains("OLD"));
    upgrade(web.manifest("v3")).exits(0);
    assert_eq!((web.count("v3"), env()), ((3, 3), String::new()));
    web.command("rollback").exits(0);
    upgrade(web.manifest("v4")).exits(0);
}

#[test]
fn no_pod_is_deleted_under_on_delete() {
    let Some(web) = Workload::new("StatefulSet") else { return };
    let manifest = |image| {
        web.manifest(image).set("spec/replicas", 1).set("spec/updateStrategy", json!({"type": "OnDelete"}))
    };
    web.stand_ins.script().mended.push("unready");
    web.apply(&manifest("unready"));
    web.stays("unready", (0, 1));
    web.command("gate").exits(0);
    web.gate(&manifest("v2")).exits(0);
    web.stand_ins.script().mended.clear();
    eventually("an unready pod", || web.count("unready").0 == 0);
    let before = web.count("unready");
    web.gate(&manifest("v3")).exits(0);
    assert!(before.1 > 0 && web.count("unready") == before);
}

#[test]
fn a_failed_recreate_is_tried_again_by_a_restart() {
    let Some(web) = Workload::new("Deployment") else { return };
    let manifest = |image| web.manifest(image).set("spec/strategy", json!({"type": "Recreate"}));
    web.gate(&manifest("v1")).exits(0);
    web.command("restart").exits(64).said("Recreate");
    web.gate(&manifest("unready")).args(&["--healthy-deadline", "3s"]).exits(1).said("sluicegate restart");
    web.stand_ins.script().mended.push("unready");
    web.command("restart").exits(0);
    assert_eq!(web.count("unready"), (3, 3));
}
