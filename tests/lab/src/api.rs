//! Plain JSON calls to a lab server, and waiting for conditions.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use reqwest::{
    Certificate, Identity, Method,
    blocking::{Client, ClientBuilder},
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap},
};
use serde_json::Value;

use crate::Security;

/// Far longer than anything takes on a busy machine, so that only a real failure reaches it.
const PATIENCE: Duration = Duration::from_secs(150);

/// The HTTP API of one Nomad or Consul agent.
#[derive(Clone)]
pub struct Api {
    pub address: String,
    client: Client,
}

impl Api {
    pub fn new(port: u16) -> Result<Self> {
        let client = client().no_proxy().tls_certs_only([]).build()?;
        Ok(Self { address: format!("http://127.0.0.1:{port}"), client })
    }

    pub(crate) fn with_token(port: u16, token: &str) -> Result<Self> {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, format!("Bearer {token}").parse()?)]);
        let client = client().no_proxy().default_headers(headers).tls_certs_only([]).build()?;
        Ok(Self { address: format!("http://127.0.0.1:{port}"), client })
    }

    /// A client that has every right, and uses mutual TLS if `tls`.
    pub(crate) fn secured(port: u16, security: &Security, tls: bool) -> Result<Self> {
        let token = format!("Bearer {}", Security::MANAGEMENT_TOKEN).parse()?;
        let client = client()
            .no_proxy()
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, token)]))
            .tls_certs_only([Certificate::from_pem(&fs::read(&security.ca)?)?])
            .identity(Identity::from_pem(&[fs::read(&security.cert)?, fs::read(&security.key)?].concat())?);
        let origin = if tls { "https://localhost" } else { "http://127.0.0.1" };
        Ok(Self { address: format!("{origin}:{port}"), client: client.build()? })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(self.get(path)?.as_array().cloned().unwrap_or_default())
    }

    pub fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::PUT, path, Some(body))
    }

    pub fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body))
    }

    /// A Kubernetes strategic merge patch.
    pub fn patch(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::PATCH, path, Some(body))
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        self.call(Method::DELETE, path, None)
    }

    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let kind = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let mut request =
            self.client.request(method, format!("{}{path}", self.address)).header(CONTENT_TYPE, kind);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let reply = request.send()?;
        let (status, text) = (reply.status(), reply.text()?);
        ensure!(status.is_success(), "{path}: {status} {text}");
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }
}

pub(crate) fn client() -> ClientBuilder {
    Client::builder().timeout(PATIENCE)
}

/// Returns the first value that `probe` yields, retrying through its errors.
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let (start, mut last) = (Instant::now(), String::new());
    let patience = std::env::var("LAB_PATIENCE")
        .map_or(Ok(PATIENCE), |seconds| seconds.parse().map(Duration::from_secs))?;
    while start.elapsed() < patience {
        match probe() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => {}
            Err(error) => last = format!(" (last error: {error:#})"),
        }
        thread::sleep(Duration::from_millis(50));
    }
    Err(anyhow!("gave up waiting for {what}{last}"))
}
