//! Pods run no code here, so a stand-in exports their counters to a real Prometheus.

use super::*;

#[test]
fn a_pod_is_judged_once_it_is_ready_and_holds_the_next() {
    let Some(web) = Workload::new("Deployment") else { return };
    let Some(prometheus) = web.prometheus() else { return };
    let manifest = |image| web.manifest(image).set("spec/replicas", 2);
    web.gate(&manifest("v1")).exits(0);
    let (kube, namespace) = (web.kube, web.name.clone());
    let serving = move || {
        let ready = stand_ins::pods(kube, &namespace)
            .unwrap_or_default()
            .into_iter()
            .filter(|pod| stand_ins::is(pod, "Ready"));
        let failures = |pod: &Value| if pod["spec"]["containers"][0]["image"] == "worse" { 20 } else { 1 };
        ready.map(|pod| (pod["metadata"]["name"].as_str().unwrap().into(), failures(&pod))).collect()
    };
    web.lab.export(&format!("{}-metrics", web.name), serving).unwrap();
    prometheus.has_seen(2).unwrap();

    let ended = web.gate(&manifest("v2")).analysed(&prometheus).exits(0);
    assert!(
        ended.stdout.rsplit("  released ").next().unwrap().contains("✓ metric"),
        "the last pod is judged too"
    );
    let ended = web.gate(&manifest("worse")).analysed(&prometheus).args(&["--on-failure", "revert"]).exits(1);
    let first = ended.said("failed its analysis").said("it was reverted to version 2").stdout;
    assert_eq!(first.split("(revert ").next().unwrap().matches("  released ").count(), 1);
    eventually("only the old version", || (web.count("v2"), web.count("worse")) == ((2, 2), (0, 0)));

    web.write("errors.toml", format!("{ERRORS}min_requests = 1000000"));
    // The second pod is held for the first, and a lone one holds the end.
    for (image, replicas) in [("v3", 2), ("v4", 1)] {
        let mut gate =
            web.gate(&manifest(image).set("spec/replicas", replicas)).analysed(&prometheus).start();
        gate.says("held: metric \"errors\": waiting for 1000000");
        web.stays(image, (1, replicas));
        web.command("approve").args(&["--reason", "a quiet night"]).exits(0);
        gate.exits(0);
    }
}
