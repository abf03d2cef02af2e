//! The cluster that the tests share, with the supervisors of docs/deploy/kubernetes.yaml.

use std::{path::Path, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use sluicegate_lab::{Image, Kube, Node, contained, until};

use crate::support::*;

const MANIFEST: &str = include_str!("../../docs/deploy/kubernetes.yaml");
const MANIFESTS_CONSUL: &str = "http://consul-server.consul:8500";

/// Returns once both supervisors are ready.
pub fn get() -> &'static Node {
    static NODE: LazyLock<Result<Node>> = LazyLock::new(|| {
        let node = Node::start()?;
        import_images(&node)?;
        deploy_supervisors(&node)?;
        Ok(node)
    });
    NODE.as_ref().unwrap()
}

pub fn pods(kube: &Kube, namespace: &str) -> Result<Vec<Value>> {
    let list = kube.api.get(&format!("/api/v1/namespaces/{namespace}/pods"))?;
    Ok(list["items"].as_array().cloned().unwrap_or_default())
}

pub fn is(pod: &Value, kind: &str) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

pub fn is_ending(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// For a failure: the pods, their warnings, and the supervisors' logs.
pub fn describe(kube: &Kube, namespace: &str) -> String {
    let print = |line: &str| kube.kubectl(&Vec::from_iter(line.split(' '))).unwrap_or_else(|e| e.to_string());
    print(&format!("-n {namespace} get pods -o wide"))
        + &print(&format!(
            "-n {namespace} get events --field-selector=type=Warning,reason!=MissingClusterDNS"
        ))
        + &print("-n sluicegate logs -l app=sluicegate --prefix --tail=20")
}

fn import_images(node: &Node) -> Result<()> {
    // As the Dockerfile makes it, but without the rest of Debian.
    let (program, authorities) = ("/usr/local/bin/sluicegate", "/etc/ssl/certs/ca-certificates.crt");
    Image::empty()?
        .with_program(program, Path::new(Sluicegate::new(&[]).0.get_program()))?
        .with_file(authorities, Path::new(authorities))?
        .import("sluicegate:0.1.0", json!({"Entrypoint": [program], "User": "65532:65532"}))?;

    // It ends at once on SIGTERM, with whatever requests it has.
    let command = ["/bin/sh", "-c", "trap exit TERM; /bin/sample-service & wait"];
    let web = Image::busybox(&["sh"])?
        .with_program("/bin/sample-service", &node.kube.lab.programs().join("sample-service"))?;
    (1..=2).try_for_each(|version| {
        let variables = ["PORT=80", &format!("VERSION={version}")];
        web.import(&format!("web:{version}"), json!({"Entrypoint": command, "Env": variables}))
    })
}

/// As the manifest's header says.
fn deploy_supervisors(Node { kube, consul, .. }: &Node) -> Result<()> {
    let from_file = |name| contained::write(name, TOKEN).map(|path| format!("--from-file={path}"));
    let files = [from_file("consul-token")?, from_file("api-token")?];
    kube.kubectl(&["create", "namespace", "sluicegate"])?;
    kube.kubectl(&["-n", "sluicegate", "create", "secret", "generic", "sluicegate", &files[0], &files[1]])?;
    ensure!(MANIFEST.contains(MANIFESTS_CONSUL), "the manifest has another address for Consul");
    let manifest = contained::write("kubernetes.yaml", &MANIFEST.replace(MANIFESTS_CONSUL, consul))?;
    kube.kubectl(&["apply", "-f", &manifest])?;
    until("two ready supervisors", || {
        Ok((pods(kube, "sluicegate")?.iter().filter(|pod| is(pod, "Ready")).count() == 2).then_some(()))
    })
    .with_context(|| describe(kube, "sluicegate"))
}
