//! A Kubernetes cluster of one real node: a kubelet, containerd, and a bridge for the pods. It needs `tests/lab/contain`.
//!
//! There is no kube-proxy and no DNS. Relays lead from the pods to the API server's service address and to Consul.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{Api, Image, Kube, Valve, contained, install::Sources, kube::SERVICE_ADDRESS};

/// The node's address on the bridge.
const ADDRESS: &str = "10.88.0.1";
const PLUGINS: &str = "/usr/lib/cni";

pub struct Node {
    pub kube: Kube,
    /// Consul's address for a pod.
    pub consul: String,
    _relays: [Valve; 2],
}

impl Node {
    pub const NAME: &str = "node";

    /// The paths of the node's programs. They are installed if need be, which cannot be done in the namespaces.
    pub fn programs() -> Result<Vec<PathBuf>> {
        contained::ensure_installed(&["ctr"])?;
        ensure!(
            Path::new(PLUGINS).is_dir(),
            "{PLUGINS} is missing: install Debian's containernetworking-plugins"
        );
        let sources = Sources::default();
        Ok([Kube::programs()?, vec![sources.consul()?, sources.kubernetes("kubelet")?]].concat())
    }

    /// Starts the node. A test binary can run only one, which lasts until the binary ends.
    pub fn start() -> Result<Self> {
        add_bridge()?;
        start_containerd()?;
        let kube = Kube::for_kubelet()?;
        start_kubelet(&kube)?;
        let relays = [
            Valve::open(format!("{SERVICE_ADDRESS}:443").parse()?, on_loopback(&kube.api)?)?,
            Valve::open(format!("{ADDRESS}:8500").parse()?, on_loopback(&kube.lab.catalog)?)?,
        ];
        Ok(Self { kube, consul: format!("http://{}", relays[1].address), _relays: relays })
    }
}

fn on_loopback(api: &Api) -> Result<SocketAddr> {
    Ok(format!("127.0.0.1:{}", api.address.rsplit_once(':').context("no port")?.1).parse()?)
}

fn add_bridge() -> Result<()> {
    for line in [
        // Without a fixed hardware address, the bridge's changes as pods come and go, which cuts the others off for a
        // while.
        "link add pods address 02:00:00:00:00:01 type bridge",
        &format!("address add {ADDRESS}/16 dev pods"),
        &format!("address add {SERVICE_ADDRESS}/32 dev pods"),
        "link set pods up",
    ] {
        contained::run(Command::new("ip").args(line.split(' ')))?;
    }
    Ok(())
}

fn start_containerd() -> Result<()> {
    let routes = json!([{"dst": format!("{SERVICE_ADDRESS}/32"), "gw": ADDRESS}]);
    let addresses = json!({"type": "host-local", "subnet": "10.88.0.0/16", "routes": routes});
    let plugins = json!([{"type": "bridge", "bridge": "pods", "ipam": addresses}]);
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": plugins});
    let network = contained::write("cni/pods.conflist", &network.to_string())?;
    contained::start_containerd(Some(&format!(
        r#"sandbox_image = "pause:1"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{bin_dir = {PLUGINS:?}, conf_dir = {:?}}}"#,
        Path::new(&network).parent().context("no folder")?
    )))?;
    Image::busybox(&["sleep"])?.import("pause:1", json!({"Entrypoint": ["/bin/sleep", "inf"]}))
}

fn start_kubelet(kube: &Kube) -> Result<()> {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}", contained::CONTAINERD),
        "address": ADDRESS,
        // The API server shows the lab's certificate, as for `kubectl logs`.
        "authentication": {"x509": {"clientCAFile": kube.security.ca}},
        "authorization": {"mode": "AlwaysAllow"},
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "", "makeIPTablesUtilChains": false,
        // The machine's memory and disks are not this kubelet's to manage.
        "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false, "oomScoreAdj": 0,
        "localStorageCapacityIsolation": false, "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    });
    let mut kubelet = Command::new(Sources::default().kubernetes("kubelet")?);
    kubelet.args(["--config", &contained::write("kubelet.json", &config.to_string())?]);
    kubelet.args(["--kubeconfig", &kube.admin, "--node-ip", ADDRESS, "--hostname-override", Node::NAME]);
    contained::start("kubelet", &mut kubelet, || {
        let node = kube.api.get(&format!("/api/v1/nodes/{}", Node::NAME))?;
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.find(|it| it["type"] == "Ready").context("no condition Ready")?;
        ensure!(ready["status"] == "True", "{ready}");
        Ok(())
    })
}
