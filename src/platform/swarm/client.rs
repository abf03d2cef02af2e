//! The connection to a manager's engine, found as the docker CLI finds it.

use std::{env, path::PathBuf, sync::Arc};

use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    http::{Client, Connection, DOCKER, HttpError, Request, quote},
    input,
    model::{Error, Result},
};

#[derive(Clone)]
pub struct Swarm {
    pub(super) http: Client,
    /// The header with the registry login, which is sent with each write of a service.
    pub(super) credentials: Option<Arc<HeaderMap>>,
}

/// The values of the docker CLI's variables `DOCKER_HOST`, `DOCKER_TLS_VERIFY` and `DOCKER_CERT_PATH`.
pub struct Engine {
    pub host: Option<String>,
    pub tls_verify: bool,
    pub cert_path: Option<PathBuf>,
}

impl Swarm {
    pub fn new(Engine { host, tls_verify, cert_path }: Engine) -> Result<Self> {
        if let Some(context) = context().filter(|_| host.is_none()) {
            return Err(Error::usage(format!(
                "docker uses the context \"{context}\" here, and sluicegate does not read contexts"
            ))
            .hint("set DOCKER_HOST to what `docker context ls` shows for it"));
        }
        if host.as_ref().is_some_and(|host| host.starts_with("ssh://")) {
            return Err(Error::usage("DOCKER_HOST over ssh is not supported")
                .hint("forward the socket with `ssh -L`, or use tcp:// with TLS"));
        }
        let tls = tls_verify && host.as_ref().is_some_and(|host| !host.starts_with("unix://"));
        let file = |name: &str| Some(cert_path.clone().or_else(folder)?.join(name)).filter(|_| tls);
        let with_port = |host: &str| match host.strip_prefix("tcp://").map(|rest| rest.trim_end_matches('/'))
        {
            Some(rest) if rest.rsplit(']').next().is_some_and(|end| end.contains(':')) => rest.into(),
            Some(rest) => format!("{rest}:{}", if tls { 2376 } else { 2375 }),
            None => host.into(),
        };
        let connection = Connection {
            address: host.as_deref().map(with_port),
            tls,
            ca_file: file("ca.pem"),
            client_cert: file("cert.pem").filter(|file| file.exists()),
            client_key: file("key.pem").filter(|file| file.exists()),
            ..Connection::default()
        };
        Ok(Self { http: Client::new(&DOCKER, &connection)?, credentials: None })
    }

    pub(super) fn with_credentials(&self, request: Request) -> Request {
        self.credentials.iter().fold(request, Request::with_headers)
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.http.call(request).await.map_err(explain)
    }

    /// Sends the request, and returns the reply's body unparsed.
    pub(super) async fn send(&self, request: Request) -> Result<Vec<u8>> {
        Ok(self.http.send(request).await.map_err(explain)?.body)
    }

    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        what: &str,
        filter: &str,
        value: &str,
    ) -> Result<Vec<T>> {
        self.call(Request::get(&[what]).with("filters", Some(json!({filter: [value]})))).await
    }
}

fn explain(error: HttpError) -> Error {
    let words = serde_json::from_str::<Value>(&error.words())
        .ok()
        .and_then(|body| Some(body["message"].as_str()?.to_owned()));
    match (error.status(), words) {
        (_, Some(words)) if words.contains("out of sequence") => {
            Error::conflict("someone else changed the service at the same time, so it was left alone")
                .hint("run the command again")
        }
        (_, Some(words)) if words.contains("not a swarm manager") => {
            Error::unavailable("this Docker engine is not a swarm manager")
                .hint("set DOCKER_HOST to one that is")
        }
        (Some(400 | 404 | 501), Some(words)) => {
            Error::usage(format!("Docker refuses the request: {}", quote(&words)))
                .hint("correct what Docker names; the service was not changed")
        }
        _ => error.into(),
    }
}

fn folder() -> Option<PathBuf> {
    env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")))
}

/// The docker CLI's current context, unless it is the default. Ignoring a context and using the default socket could
/// update a service of the same name in the wrong swarm.
fn context() -> Option<String> {
    let stored = || {
        let config: Value =
            serde_json::from_str(&input::read(&folder()?.join("config.json"), "config", input::SMALL).ok()?)
                .ok()?;
        config["currentContext"].as_str().map(String::from)
    };
    env::var("DOCKER_CONTEXT")
        .ok()
        .filter(|name| !name.is_empty())
        .or_else(stored)
        .filter(|name| !matches!(name.as_str(), "" | "default"))
}
