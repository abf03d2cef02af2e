//! A real Vault, from which Nomad's tasks read secrets with their workload identities.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Api, install::Sources, ports::Ports, sandbox::Sandbox, until};

const ROOT_TOKEN: &str = "lab-root";

pub struct Vault {
    api: Api,
    _ports: Ports,
}

impl Vault {
    pub(crate) fn start(sandbox: &Sandbox) -> Result<Self> {
        let ports = Ports::claim()?;
        // Vault also listens on the port after its own.
        let port = ports.kubernetes()[0];
        sandbox.add_program("vault", &Sources::default().vault()?)?;
        let (address, token) =
            (format!("-dev-listen-address=127.0.0.1:{port}"), format!("-dev-root-token-id={ROOT_TOKEN}"));
        sandbox.spawn("vault", &["vault", "server", "-dev", "-dev-no-store-token", &address, &token])?;
        let api = Api::with_token(port, ROOT_TOKEN)?;
        // This answers once Vault has finished the last step of its start.
        until("Vault", || api.get("/v1/secret/config").map(Some))
            .with_context(|| sandbox.log_tail("vault"))?;
        api.put("/v1/sys/mounts/kv", json!({"type": "kv"}))?;
        Ok(Self { api, _ports: ports })
    }

    /// The `vault` block of a Nomad agent.
    pub(crate) fn nomad_settings(&self) -> Value {
        json!({"enabled": true, "address": self.api.address, "default_identity": {"aud": ["vault.io"], "ttl": "1h"}})
    }

    /// Lets every task of this Nomad read every secret under `kv/`.
    pub(crate) fn trust(&self, nomad: &Api) -> Result<()> {
        let policy = json!({"policy": r#"path "kv/*" { capabilities = ["read"] }"#});
        self.api.put("/v1/sys/policies/acl/tasks", policy)?;
        self.api.put("/v1/sys/auth/jwt-nomad", json!({"type": "jwt"}))?;
        let keys = format!("{}/.well-known/jwks.json", nomad.address);
        self.api.put("/v1/auth/jwt-nomad/config", json!({"jwks_url": keys, "default_role": "tasks"}))?;
        let role = json!({
            "role_type": "jwt", "bound_audiences": ["vault.io"], "user_claim": "nomad_job_id",
            "token_policies": ["tasks"], "token_period": "30m",
        });
        self.api.put("/v1/auth/jwt-nomad/role/tasks", role).map(drop)
    }

    /// Stores `kv/NAME`, with a lease so short that templates read it again within seconds.
    pub fn store(&self, name: &str, value: &str) -> Result<()> {
        self.api.put(&format!("/v1/kv/{name}"), json!({"value": value, "ttl": "2s"})).map(drop)
    }
}
