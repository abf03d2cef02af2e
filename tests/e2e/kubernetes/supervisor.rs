//! Supervisors and audits of Kubernetes, with no Nomad anywhere.

use super::*;

#[test]
fn a_dead_supervisor_releases_nothing_and_the_next_goes_on() {
    let Some(web) = Workload::new("Deployment") else { return };
    let mut first = web.supervise();
    web.apply(&web.manifest("v1"));
    first.says("version 1 is rolled out");
    web.apply(&web.manifest("unready"));
    first.says("is not ready").kill();
    web.stand_ins.script().mended.push("unready");
    web.stays("unready", (0, 1));

    let mut second = web.supervise();
    second.says("version 2 is rolled out");
    assert_eq!(web.count("unready"), (3, 3));
    assert_eq!(second.get("/readyz").0, 200);
    eventually("the record", || second.json("/v1/rollouts")["rollouts"][0]["outcome"] == "succeeded");
}

#[test]
fn scale_ups_and_replacements_are_judged_on_their_own_and_an_open_gate_never_closes() {
    let Some(web) = Workload::new("Deployment") else { return };
    let flags = [
        "supervise",
        "--platform",
        "kubernetes",
        "--namespace",
        &web.name,
        "--on-failure",
        "revert",
        "--healthy-deadline",
        "10s",
    ];
    let mut supervisor = web.sluicegate(&flags).serving();
    web.apply(&web.manifest("v1"));
    supervisor.says("is rolled out");

    web.stand_ins.script().sick.push(web.name_of("v1", true));
    web.stand_ins.script().registrar = Registrar::Lagging;
    web.kubectl(&["scale", "deployment", &web.name, "--replicas=4"]);
    (0..4).for_each(|_| web.stays("v1", (3, 4)));
    web.stand_ins.script().registrar = Registrar::Inject;
    web.stays("v1", (4, 4));

    assert_eq!(each(&supervisor.json("/v1/history")["rollouts"], "outcome"), ["succeeded"]);
}

#[test]
fn without_consul_a_replacement_is_let_through_and_a_new_version_is_held_and_says_why() {
    let Some(web) = Workload::new("Deployment") else { return };
    let link = web.link_to_consul();
    let command = web.sluicegate(&["supervise", "--platform", "kubernetes", "--namespace", &web.name]);
    let mut supervisor = command.env("CONSUL_HTTP_ADDR", link.address.to_string()).serving();
    web.apply(&web.manifest("v1"));
    supervisor.says("is rolled out");

    link.cut();
    web.apply(&web.manifest("v2"));
    web.stays("v2", (0, 1));
    web.kubectl(&["delete", "pod", &web.name_of("v1", true)]);
    supervisor.says("was let through without the catalog");
    let held = web.name_of("v2", false);
    eventually("the event", || web.events_of(&held).contains("cannot"));
    web.stays("v1", (3, 3));
    assert_eq!(web.count("v2"), (0, 1));
    link.heal();
    supervisor.says("version 2 is rolled out");
}

#[test]
fn status_and_doctor_tell_of_pods_that_nobody_gates_and_a_held_pod_gets_an_event() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    web.command("doctor").exits(0).said("a pod that is replaced will not get ready");
    web.stand_ins.script().registrar = Registrar::Lagging;
    web.kubectl(&["delete", "pod", &web.name_of("v1", true)]);
    web.stays("v1", (2, 3));
    let unattended = "1 pod is waiting for a verdict to become ready, and nobody is gating it";
    web.command("status").exits(0).said(unattended).said(&format!("run: sluicegate gate {}", web.target()));
    let status = web.command("status").args(&["--output", "json"]).exits(0).document();
    assert_follows("status", &status);
    assert_eq!(status["waiting_pods"], json!({"count": 1, "unattended": true}));
    web.command("doctor").exits(69).said(unattended).said("sluicegate supervise --platform kubernetes");

    let (_supervisor, held) = (web.supervise(), web.name_of("v1", false));
    eventually("the event", || web.events_of(&held).contains("is not in the catalog"));
    web.command("status").exits(0).said("is gating it").never_said("nobody");
    web.command("doctor").exits(0).said("a supervisor gates its new pods");
}

#[test]
fn one_supervisor_gates_nomad_and_kubernetes() {
    let Some(web) = Workload::new("Deployment") else { return };
    let nomad = Case::shared();
    let command =
        web.sluicegate(&["supervise", "--platform", "nomad", "--platform", "kubernetes", "--job", &web.name]);
    let mut supervisor = command.env("NOMAD_ADDR", &nomad.lab.nomad.address).serving();
    web.apply(&web.manifest("v1"));
    // The two labs do not share a Consul, so this job has no service.
    nomad.submit(&nomad.job(1).count(1).manual().group("Services", json!([])));
    supervisor.says_times("is rolled out", 2);
}

#[test]
fn an_audit_finds_a_deleted_pods_entry_and_an_unregistered_pod() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    let audit = |flags: &[&str]| {
        let flags = [
            &[
                "audit",
                "--platform",
                "k8s",
                "--orphan-after",
                "0s",
                "--join-timeout",
                "0s",
                "--interval",
                "1s",
                "--output",
                "json",
            ],
            flags,
        ]
        .concat();
        let report = web.sluicegate(&flags).start().ends().document();
        // Other tests share the cluster.
        let ours = |list: &str| {
            report[list]
                .as_array()
                .unwrap()
                .iter()
                .filter(|item| item["service"] == web.name)
                .cloned()
                .collect::<Value>()
        };
        (each(&ours("findings"), "class"), each(&ours("removals"), "action"))
    };
    assert_eq!(audit(&[]).0, [""; 0]);
    web.stand_ins.script().registrar = Registrar::Lagging;
    web.kubectl(&["delete", "pod", &web.name_of("v1", true)]);
    web.stays("v1", (2, 3));
    web.command("approve").args(&["--reason", "x"]).exits(0);
    assert_eq!(
        audit(&["--dry-run", "--max-removals", "1000"]),
        (vec![json!("orphan"), json!("join_failure")], vec![json!("would_remove")])
    );
}

#[test]
fn a_bad_annotation_holds_until_it_is_corrected() {
    let Some(web) = Workload::new("StatefulSet") else { return };
    let mut supervisor = web.supervise();
    web.apply(&web.manifest("v1").set("metadata/annotations", json!({"sluicegate/min-healthy-time": "1x"})));
    supervisor.says("expected a duration");
    web.stays("v1", (0, 1));
    let annotate = |more: &str| {
        web.kubectl(&[
            "annotate",
            "statefulset",
            &web.name,
            "--overwrite",
            "sluicegate/min-healthy-time=1s",
            more,
        ])
    };
    annotate("sluicegate/before-release=smoek");
    supervisor.says("asks for the hook \"smoek\"");
    web.stays("v1", (0, 1));
    annotate("sluicegate/before-release-");
    supervisor.says("is rolled out");
}

#[test]
fn a_version_that_goes_bad_later_is_rolled_back() {
    let Some(web) = Workload::new("Deployment") else { return };
    let manifest = |image| {
        let mut manifest = web.manifest(image);
        manifest.0["metadata"]["annotations"]["sluicegate/on-failure"] = json!("revert");
        manifest
    };
    web.gate(&manifest("v1")).exits(0);
    web.stand_ins.script().mended.push("crashing");
    let mut supervisor = web.supervise();
    web.apply(&manifest("crashing"));
    supervisor.says("version 2 for");

    web.stand_ins.script().mended.clear();
    supervisor.says("version 2 has gone bad").says("CrashLoopBackOff").says("version 3 is rolled out");
    web.stays("v1", (3, 3));
    web.command("status").args(&["--history"]).exits(0).said("version 2 went bad at");
}
