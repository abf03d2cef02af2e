//! Which entries count for a pod, and the ways in which the gate and consul-k8s could wait for each other.

use super::*;

#[test]
fn catalog_sync_is_matched_and_a_reused_name_and_address_approves_no_new_pod() {
    let Some(web) = Workload::new("StatefulSet") else { return };
    web.stand_ins.script().registrar = Registrar::Sync;
    web.stand_ins.script().reuses_addresses = true;
    let one = |image| web.manifest(image).set("spec/replicas", 1);
    web.gate(&one("v1")).exits(0);

    web.stand_ins.script().registrar = Registrar::Lagging;
    web.apply(&one("v2").set("spec/template/spec/hostNetwork", true));
    let mut gate = web.command("gate").start();
    gate.says("an earlier pod had the same name and address");
    web.stays("v2", (0, 1));
    assert_eq!(web.entries()[0]["Service"]["Address"], web.pods("v2")[0]["status"]["podIP"]);
    web.stand_ins.script().registrar = Registrar::Inject;
    gate.exits(0);
}

#[test]
fn a_stale_synced_entry_of_the_same_name_approves_no_new_pod() {
    let Some(web) = Workload::new("StatefulSet") else { return };
    web.stand_ins.script().registrar = Registrar::Sync;
    let one = |image| web.manifest(image).set("spec/replicas", 1);
    web.gate(&one("v1")).exits(0);
    web.stand_ins.script().registrar = Registrar::Lagging;
    let mut gate = web.gate(&one("v2")).start();
    gate.says("is not in the catalog");
    web.stays("v2", (0, 1));
    web.stand_ins.script().registrar = Registrar::Sync;
    gate.exits(0);
}

#[test]
fn registering_only_ready_pods_is_diagnosed() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.stand_ins.script().registrar = Registrar::SyncWhenReady;
    web.gate(&web.manifest("v1"))
        .start()
        .says("a registrar that registers only ready pods will never register a pod that the gate holds");
    assert_eq!(web.count("v1"), (0, 3));
}

#[test]
fn the_readiness_check_is_ignored_before_the_gate_opens_and_confirmed_afterwards() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.gate(&web.manifest("v1")).exits(0);
    web.stand_ins.script().registrar = Registrar::Stuck;
    let mut gate = web.gate(&web.manifest("v2")).start();
    gate.says("check \"Kubernetes Readiness Check\"").says("approved earlier");
    web.stays("v2", (1, 2));
    web.stand_ins.script().registrar = Registrar::Inject;
    gate.exits(0);

    web.stand_ins.script().registrar = Registrar::Stuck;
    let last = web.gate(&web.manifest("v3").set("spec/replicas", 1)).args(&["--healthy-deadline", "8s"]);
    last.exits(1).said("was approved, then bad").said("Kubernetes Readiness Check");
    assert!(web.kubectl(&["get", "deployment", &web.name, "-o=yaml"]).contains("status.sluicegate/failed"));
}

#[test]
fn services_come_from_our_annotation_else_from_consul_k8s() {
    let Some(web) = Workload::new("Deployment") else { return };
    let annotated = |annotations: Value| {
        web.manifest("v1").set("spec/replicas", 1).set("spec/template/metadata/annotations", annotations)
    };
    let injected = json!({"consul.hashicorp.com/connect-inject": "true", "consul.hashicorp.com/connect-service": web.name});
    let mut gate = web.gate(&annotated(injected.clone())).start();
    gate.says(&format!("\"{}-sidecar-proxy\" is not in the catalog", web.name));
    let mut ours = injected;
    ours["sluicegate/services"] = json!(web.name);
    web.apply(&annotated(ours));
    gate.exits(3);
    web.command("gate").exits(0);
}

#[test]
fn a_pod_that_registers_itself_is_matched_by_its_address_if_an_agent_probes_that() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.stand_ins.script().registrar = Registrar::Itself("ttl");
    let mut gate = web.gate(&web.manifest("v1")).start();
    gate.says("the pod's address and an HTTP, TCP or gRPC check");
    web.stays("v1", (0, 3));
    web.stand_ins.script().registrar = Registrar::Itself("http");
    gate.exits(0);

    let mut gate = web.gate(&web.manifest("v2").set("spec/template/spec/hostNetwork", true)).start();
    gate.says("is not in the catalog");
    eventually("its entry", || web.entries().len() == 4);
    web.stays("v2", (0, 1));
}

#[test]
fn with_catalog_sync_no_old_pod_goes_until_the_workload_has_the_lines_that_are_printed() {
    let Some(web) = Workload::new("Deployment") else { return };
    web.stand_ins.script().registrar = Registrar::Sync;
    let manifest = |image| {
        let mut manifest = web.manifest(image).set("spec/replicas", 1);
        manifest.0["metadata"]["annotations"]["sluicegate/sync-interval"] = json!("1s");
        manifest
    };
    web.gate(&manifest("v1")).exits(0);
    let mut gate = web.gate(&manifest("v2")).start();
    gate.says("the catalog can be 1s behind")
        .says("`minReadySeconds: 6`")
        .says("{preStop: {sleep: {seconds: 6}}}");
    web.stays("v2", (0, 1));
    assert_eq!(web.count("v1"), (1, 1));
    web.command("wait").start().says("its readiness gate is not open: the catalog can be 1s behind");

    let lingering =
        |image| manifest(image).set("spec/template/spec/containers/0/lifecycle/preStop/sleep/seconds", 6);
    web.apply(&lingering("v2").set("spec/minReadySeconds", 6));
    gate.exits(3);
    web.command("gate").exits(0).never_said("behind");
    web.gate(&lingering("v3")).exits(0).never_said("behind");
}
