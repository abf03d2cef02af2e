//! A real Kubernetes control plane beside a real Consul. A test plays the kubelet's part, or `Node` adds a real one.

use std::{path::PathBuf, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{Api, Lab, Security, install::Sources, ports::Ports, until};

const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,garbagecollector,disruption";

/// The API server's address for a pod: the first of the range for services.
pub(crate) const SERVICE_ADDRESS: &str = "10.0.0.1";

pub struct Kube {
    pub lab: Arc<Lab>,
    /// A client of the API server that has every right.
    pub api: Api,
    /// The path of a kubeconfig with every right.
    pub admin: String,
    pub(crate) security: Security,
    _ports: Ports,
}

impl Kube {
    pub const NODES: [&str; 3] = ["k-a", "k-b", "k-c"];

    /// The paths of the control plane's programs, which are installed if need be.
    pub fn programs() -> Result<Vec<PathBuf>> {
        PROGRAMS.iter().map(|name| Sources::default().kubernetes(name)).collect()
    }

    /// Starts a control plane with the nodes in `NODES`, which have no kubelet.
    pub fn start() -> Result<Self> {
        let kube = Self::launch("ServiceAccount,TaintNodesByCondition", CONTROLLERS)?;
        for name in Self::NODES {
            let status = json!({"capacity": {"pods": "500", "cpu": "8", "memory": "8Gi"}, "conditions": [{"type": "Ready", "status": "True"}]});
            kube.api.post("/api/v1/nodes", json!({"metadata": {"name": name}, "status": status}))?;
        }
        Ok(kube)
    }

    /// Starts a control plane without nodes, for a real kubelet to join. Pods are given what they need to connect to
    /// it.
    pub(crate) fn for_kubelet() -> Result<Self> {
        Self::launch("TaintNodesByCondition", &format!("{CONTROLLERS},serviceaccount,root-ca-cert-publisher"))
    }

    fn launch(disabled_plugins: &str, controllers: &str) -> Result<Self> {
        let (lab, ports) = (Lab::without_nomad()?, Ports::claim()?);
        let sandbox = &lab.sandbox;
        for (name, program) in PROGRAMS.iter().zip(Self::programs()?) {
            sandbox.add_program(name, &program)?;
        }
        let (security, [peers, clients, port]) =
            (Security::issue_with(sandbox, &[SERVICE_ADDRESS])?, ports.kubernetes());
        let Security { ca, cert, key, .. } = &security;
        let tokens = sandbox
            .write("tokens.csv", &format!("{},admin,1,system:masters\n", Security::MANAGEMENT_TOKEN))?;
        let spawn = |line: String| {
            let words: Vec<&str> = line.split_whitespace().collect();
            sandbox.spawn(words[0], &words)
        };
        let etcd = format!("http://127.0.0.1:{clients}");
        spawn(format!(
            "etcd --data-dir=etcd --listen-peer-urls=http://127.0.0.1:{peers} --listen-client-urls={etcd} --advertise-client-urls={etcd}"
        ))?;
        spawn(format!(
            "kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
            --tls-cert-file={cert} --tls-private-key-file={key} --cert-dir=certs --token-auth-file={tokens} --authorization-mode=RBAC
            --service-account-issuer=lab --service-account-key-file={cert} --service-account-signing-key-file={key}
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
            --kubelet-client-certificate={cert} --kubelet-client-key={key} --kubelet-preferred-address-types=InternalIP
            --disable-admission-plugins={disabled_plugins}"
        ))?;
        let api = Api::secured(port, &security, true)?;
        until("the API server", || api.get("/api/v1/namespaces/default").map(Some))
            .with_context(|| sandbox.log_tail("kube-apiserver"))?;
        let admin =
            sandbox.write("admin.kubeconfig", &kubeconfig(&api, &security, Security::MANAGEMENT_TOKEN))?;
        let shared = format!("--kubeconfig={admin} --leader-elect=false --secure-port=0");
        spawn(format!("kube-controller-manager {shared} --controllers={controllers} --root-ca-file={ca}"))?;
        spawn(format!("kube-scheduler {shared}"))?;
        Ok(Self { lab: Arc::new(lab), api, security, admin, _ports: ports })
    }

    /// The text of a kubeconfig whose context `lab` has this token.
    pub fn kubeconfig(&self, token: &str) -> String {
        kubeconfig(&self.api, &self.security, token)
    }

    /// Runs `kubectl` with every right, and returns what it prints.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.lab.programs().join("kubectl"));
        // A cache that root had written could not be removed with the lab.
        let output = command
            .env_clear()
            .env("HOME", self.lab.folder())
            .env("KUBECACHEDIR", "/dev/null/none")
            .env("KUBECONFIG", &self.admin)
            .args(arguments)
            .output()?;
        ensure!(output.status.success(), "kubectl: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn kubeconfig(api: &Api, security: &Security, token: &str) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": api.address, "certificate-authority": security.ca}}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    });
    config.to_string()
}
