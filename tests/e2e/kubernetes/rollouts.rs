//! Rollouts of each kind, and steering them.

use super::*;

fn is_held_while_the_catalog_lags(kind: &'static str, old_ready: usize) {
    let Some(web) = Workload::new(kind) else { return };
    web.gate(&web.manifest("v1")).exits(0);
    web.stand_ins.script().registrar = Registrar::Lagging;
    let mut gate = web.gate(&web.manifest("v2")).start();
    gate.says("is not in the catalog");
    web.stays("v2", (0, 1));
    assert_eq!(web.count("v1").0, old_ready);
    web.command("status").exits(0).said(&web.name_of("v2", false)).said("unregistered").said("gated by");

    web.stand_ins.script().registrar = Registrar::Inject;
    assert_eq!(gate.exits(0).said("version 2 is rolled out").releases(), [1, 1, 1]);
    assert_eq!((web.count("v2"), web.count("v1")), ((3, 3), (0, 0)));
    let description = web.kubectl(&["describe", "pod", &web.name_of("v2", true)]);
    assert!(
        description.contains("GateOpened") && description.contains("sluicegate has approved"),
        "{description}"
    );
    web.command("wait").exits(0);
    web.command("gate").exits(0).said("no rollout to gate");
}

#[test]
fn a_deployment_is_held_while_the_catalog_lags() {
    is_held_while_the_catalog_lags("Deployment", 3);
}

#[test]
fn a_statefulset_is_held_while_the_catalog_lags() {
    is_held_while_the_catalog_lags("StatefulSet", 2);
}

#[test]
fn a_daemonset_is_held_while_the_catalog_lags() {
    is_held_while_the_catalog_lags("DaemonSet", 2);
}

#[test]
fn an_unready_sidecar_holds_its_pod_and_a_restart_starts_the_soak_again() {
    let Some(web) = Workload::new("Deployment") else { return };
    let native = json!([{"name": "sidecar", "image": "unready", "restartPolicy": "Always"}]);
    let manifest =
        web.manifest("v1").set("spec/replicas", 1).set("spec/template/spec/initContainers", native);
    let mut gate = web.gate(&manifest).args(&["--min-healthy-time", "5s"]).start();
    gate.says("container \"sidecar\" is not ready").says("container \"sidecar\" has no readiness probe");
    web.stays("v1", (0, 1));
    web.stand_ins.script().mended.push("unready");
    gate.says("soaking");
    web.stand_ins.script().restarts = 1;
    gate.says("container \"sidecar\" restarted (last exit: 137, OOMKilled)");
    web.stays("v1", (0, 1));
    gate.exits(0);
}

#[test]
fn a_pause_holds_new_pods_and_not_the_replacement_of_an_old_one() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    let mut gate = web
        .gate(&web.manifest("unready"))
        .args(&["--output", "json", "--on-healthy", "echo $SLUICEGATE_INSTANCE_NAME >>up"])
        .start();
    gate.says("is not ready");
    web.command("pause").exits(0);
    gate.says("the rollout is paused");
    web.stand_ins.script().mended.push("unready");
    web.kubectl(&["delete", "pod", "--wait=false", &web.name_of("v1", true)]);
    gate.says("not part of the rollout, so it was let through");
    web.stays("unready", (0, 1));
    assert_eq!(web.count("v1"), (3, 3));

    web.command("promote").exits(64).said("no canaries");
    web.command("resume").exits(0);
    let finished = gate.exits(0).events("finished").remove(0);
    assert_follows("events", &finished);
    assert_eq!(each(&finished["instances"], "state"), ["approved"; 3]);
    assert!(std::fs::read_to_string(web.path("up")).unwrap().contains(&web.name_of("unready", true)));
}

#[test]
fn a_relapse_holds_the_next_pod_and_approve_lets_it_through() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    let mut gate = web
        .gate(&web.manifest("v2"))
        .args(&["--before-release", "[ -e go ] || { [ ! -e once ] && :>once; }"])
        .start();
    gate.says("released").says("the before-release hook failed");
    eventually("a ready pod", || web.count("v2") == (1, 2));
    let first = web.name_of("v2", true);
    web.stand_ins.script().sick.push(first.clone());
    gate.says("approved earlier");
    web.write("go", "");
    web.stays("v2", (1, 2));
    web.command("approve").args(&[&first, "--reason", "known"]).exits(0);
    gate.exits(0);
}

#[test]
fn lowering_a_partition_is_a_rollout_of_its_own_and_a_later_template_supersedes() {
    let Some(web) = Workload::new("StatefulSet") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    let staged = |partition| web.manifest("v2").set("spec/updateStrategy/rollingUpdate/partition", partition);
    assert_eq!(web.gate(&staged(2)).exits(0).releases(), [1]);
    assert_eq!(web.gate(&staged(0)).exits(0).releases(), [1, 1]);

    let mut gate = web.gate(&web.manifest("unready")).start();
    gate.says("is not ready");
    web.apply(&web.manifest("v4"));
    gate.exits(3).said("a later change");
}

#[test]
fn what_cannot_be_gated_is_refused_with_the_reason() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.command("gate").exits(64).said("there is no deployment");
    web.sluicegate(&["gate", "k8s:default/cronjob/x"]).exits(64).said("k8s:NAMESPACE/KIND/NAME");
    web.sluicegate(&["gate", "k8s:default/deploy/..%2f"]).exits(64).said("is not a workload");
    web.command("run").exits(64).said("kubectl");
    let ungated = web.manifest("v1").set("spec/template/spec/readinessGates", json!([]));
    web.gate(&ungated).exits(64).said("readinessGates: [{conditionType: sluicegate/in-catalog}]");
    web.command("wait").exits(0);

    web.gate(&web.manifest("unready").set("spec/strategy", json!({"type": "Recreate"})))
        .args(&["--retries", "1"])
        .exits(64)
        .said("in place");
    web.command("pause").exits(64).said("Recreate");
    web.command("gate").args(&["--context", "other"]).exits(64).said("other");
    web.command("gate")
        .args(&["--kubeconfig", &web.write("bad", "users: [s3cr3t")])
        .exits(64)
        .never_said("s3cr3t");
    web.kubectl(&["create", "serviceaccount", "viewer"]);
    web.kubectl(&[
        "create",
        "role",
        "viewer",
        "--verb=get,list,watch",
        "--resource=pods,deployments,replicasets",
    ]);
    web.kubectl(&[
        "create",
        "rolebinding",
        "viewer",
        "--role=viewer",
        &format!("--serviceaccount={}:viewer", web.name),
    ]);
    let viewer = web.write("viewer", web.kube.kubeconfig(web.kubectl(&["create", "token", "viewer"]).trim()));
    web.command("gate")
        .args(&["--kubeconfig", &viewer, "--context", "lab"])
        .exits(69)
        .said("may not patch pods/status");
}

#[test]
fn a_paused_rollout_lets_the_replacement_of_a_new_pod_through_and_goes_no_further() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    web.apply(&web.manifest("v2"));
    web.stays("v2", (0, 1));
    web.command("approve").args(&["--reason", "x"]).exits(0);
    web.command("pause").exits(0);
    let mut gate = web.command("gate").start();
    web.stays("v2", (1, 2));
    web.kubectl(&["delete", "pod", &web.name_of("v2", true)]);
    gate.says("released");
    web.stays("v2", (1, 2));
    assert_eq!(web.count("v1"), (2, 2));
}

#[test]
fn wait_fails_at_the_deadline_and_never_turns_green_for_a_later_template() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.apply(&web.manifest("crashing"));
    web.command("wait").args(&["--healthy-deadline", "3s"]).exits(1).said("CrashLoopBackOff");
    let mut wait = web.command("wait").start();
    wait.says("CrashLoopBackOff");
    web.apply(&web.manifest("v2"));
    wait.exits(3);
}

#[test]
fn zero_downtime_only_says_what_to_change() {
    let Some(web) = Workload::new("Deployment") else { return };
    let lossy = web.manifest("v1").set("spec/strategy/rollingUpdate/maxUnavailable", 1);
    let ended = web.gate(&lossy).args(&["--zero-downtime"]).exits(0);
    ended
        .said("set maxUnavailable to 0")
        .said("keep running for 5s once it is told to stop; give each container a preStop hook");

    let sleeping =
        |image, hook| web.manifest(image).set("spec/template/spec/containers/0/lifecycle/preStop", hook);
    let short = sleeping("v2", json!({"exec": {"command": ["/bin/sh", "-c", "sleep 2"]}}));
    web.gate(&short).args(&["--zero-downtime"]).exits(0).said("preStop").never_said("maxUnavailable");
    let sound = sleeping("v3", json!({"sleep": {"seconds": 5}}));
    web.gate(&sound).args(&["--zero-downtime"]).exits(0).never_said("lose requests");
}

#[test]
fn a_deployment_that_kubectl_has_paused_is_no_success_and_resume_ends_that_pause() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    let rollout = |verb: &str| web.kubectl(&["rollout", verb, &format!("deployment/{}", web.name)]);
    rollout("pause");
    web.command("wait").exits(0);
    web.apply(&web.manifest("v2"));
    for verb in ["wait", "gate", "restart"] {
        web.command(verb).exits(64).said("is paused").said("rollout resume deployment/");
    }
    for verb in ["status", "doctor"] {
        web.command(verb).exits(0).said("its new template has not begun");
    }
    rollout("resume");
    web.stays("v2", (0, 1));
    rollout("pause");
    web.command("status").exits(0).said("to go on, run: sluicegate resume");
    web.command("resume").exits(0);
    assert_eq!(web.count("v2"), (3, 3));
}
