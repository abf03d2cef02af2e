//! A real Traefik that follows the catalog.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Lab, Load, Process, install::Sources, ports::Ports, until};

/// A running Traefik. It routes the host `NAME` to the passing instances of the service `NAME`, and retries nothing.
pub struct Traefik {
    address: String,
    process: Process,
    _ports: Ports,
}

impl Lab {
    /// `refresh` is how often it reads the catalog and applies what it has read. `None` leaves Traefik's defaults.
    pub fn start_traefik(&self, refresh: Option<Duration>) -> Result<Traefik> {
        let ports = Ports::claim()?;
        let (name, address) = (format!("traefik-{}", ports.proxy()), format!("127.0.0.1:{}", ports.proxy()));
        self.sandbox.add_program(&name, &Sources::default().traefik()?)?;
        let catalog = json!({"endpoint": {"address": self.catalog.address.replace("http://", "")}});
        // Without a default certificate, a change of its routes takes seconds on busy cores.
        let own = rcgen::generate_simple_self_signed(["localhost".into()])?;
        let certificate = json!({"certFile": own.cert.pem(), "keyFile": own.signing_key.serialize_pem()});
        let stores = json!({"tls": {"stores": {"default": {"defaultCertificate": certificate}}}});
        let stores = self.sandbox.write(&format!("{name}-tls.yaml"), &stores.to_string())?;
        let mut config = json!({
            "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
            "entryPoints": {"web": {"address": address}},
            "providers": {"consulCatalog": catalog, "file": {"filename": stores, "watch": false}},
        });
        if let Some(time) = refresh.map(|time| json!(format!("{}ms", time.as_millis()))) {
            config["providers"]["consulCatalog"]["refreshInterval"] = time.clone();
            config["providers"]["providersThrottleDuration"] = time;
        }
        // JSON is YAML too.
        let file = self.sandbox.write(&format!("{name}.yaml"), &config.to_string())?;
        let process = self.sandbox.spawn(&name, &[&name, "--configFile", &file])?;
        until(&name, || Ok(Some(std::net::TcpStream::connect(&address)?)))
            .with_context(|| self.sandbox.log_tail(&name))?;
        Ok(Traefik { address, process, _ports: ports })
    }
}

impl Traefik {
    /// See `Load::start`.
    pub fn load(&self, service: &str, instances: usize) -> Result<Load> {
        let address = self.address.clone();
        Load::start(service, instances, move || Some(address.clone()))
    }
}

impl Drop for Traefik {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}
