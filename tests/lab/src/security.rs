//! ACLs and mutual TLS for a lab.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::{Api, ports::Ports, sandbox::Sandbox};

/// The paths of a throwaway authority's certificate, and of one certificate that servers and clients
/// share. That one names `localhost` and `server.global.nomad`, and no IP address.
pub struct Security {
    pub ca: String,
    pub cert: String,
    pub key: String,
    /// Nomad wants a Consul token with each job.
    pub(crate) checks_submitters: bool,
    /// Each service logs in to Consul with its workload identity.
    pub(crate) has_identities: bool,
}

impl Security {
    /// The token with every right, in Nomad and Consul alike.
    pub const MANAGEMENT_TOKEN: &str = "11111111-2222-3333-4444-555555555555";

    pub(crate) fn issue(sandbox: &Sandbox) -> Result<Self> {
        Self::issue_with(sandbox, &[])
    }

    /// Issues the certificates. The shared one also has the names or addresses in `more`.
    pub(crate) fn issue_with(sandbox: &Sandbox, more: &[&str]) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "lab authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let names = ["localhost", "server.global.nomad", "client.global.nomad"].iter().chain(more);
        let names: Vec<String> = names.map(|name| name.to_string()).collect();
        let key = KeyPair::generate()?;
        let cert = CertificateParams::new(names)?.signed_by(&key, &authority)?;
        Ok(Self {
            ca: sandbox.write("ca.pem", &authority.pem())?,
            cert: sandbox.write("cert.pem", &cert.pem())?,
            key: sandbox.write("key.pem", &key.serialize_pem())?,
            checks_submitters: false,
            has_identities: false,
        })
    }

    /// Turns on ACLs and TLS for a Consul agent. Plain HTTP stays open, for Nomad and for the lab itself.
    pub(crate) fn secure_consul(&self, config: &mut Value, ports: &Ports) {
        let tokens = json!({"master": Self::MANAGEMENT_TOKEN, "agent": Self::MANAGEMENT_TOKEN});
        config["primary_datacenter"] = json!("dc1");
        config["acl"] = json!({"enabled": true, "default_policy": "deny", "tokens": tokens});
        config["ports"]["https"] = json!(ports.consul_https());
        config["verify_incoming_https"] = json!(true);
        config["ca_file"] = json!(self.ca);
        config["cert_file"] = json!(self.cert);
        config["key_file"] = json!(self.key);
    }

    /// Gives each workload identity of this Nomad the right to register its own service.
    pub(crate) fn trust_identities(&self, consul: &Api, nomad: &Api) -> Result<()> {
        let config = json!({
            "JWKSURL": format!("{}/.well-known/jwks.json", nomad.address), "JWKSCACert": std::fs::read_to_string(&self.ca)?,
            "JWTSupportedAlgs": ["RS256"], "BoundAudiences": ["consul.io"], "ClaimMappings": {"nomad_service": "nomad_service"},
        });
        consul.put(
            "/v1/acl/auth-method",
            json!({"Name": "nomad-workloads", "Type": "jwt", "Config": config}),
        )?;
        let rule = json!({"AuthMethod": "nomad-workloads", "BindType": "service", "BindName": "${value.nomad_service}"});
        consul.put("/v1/acl/binding-rule", rule).map(drop)
    }

    pub(crate) fn secure_nomad(&self, config: &mut Value) {
        config["acl"] = json!({"enabled": true});
        config["consul"]["token"] = json!(Self::MANAGEMENT_TOKEN);
        if self.checks_submitters {
            config["consul"]["allow_unauthenticated"] = json!(false);
        }
        if self.has_identities {
            config["consul"]["service_identity"] = json!({"aud": ["consul.io"], "ttl": "1h"});
        }
        // Consul shows no certificate when it asks for the keys that sign those identities.
        config["tls"] = json!({
            "http": true, "rpc": true, "verify_https_client": !self.has_identities,
            "ca_file": self.ca, "cert_file": self.cert, "key_file": self.key,
        });
    }
}
