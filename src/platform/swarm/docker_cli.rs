//! Finds out which service specs the docker CLI would write, since no command of the CLI prints the specs that it makes
//! of a compose file. The CLI is pointed at a relay socket, which passes its reads on to the engine, and keeps each
//! service that the CLI sends instead of writing it.

use std::{
    collections::BTreeMap,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Query, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{net::UnixListener, process::Command};

use super::{Swarm, service::Spec};
use crate::{
    http::{HttpError, Request, quote},
    model::{Error, Result},
};

const CREDENTIALS: &str = "x-registry-auth";
/// The largest request that the relay accepts, which is more than Swarm takes for a config or a secret.
const LARGEST_BODY: usize = 4 << 20;

/// A service that the CLI would have created or updated.
pub struct Composed {
    pub(super) spec: Spec,
    pub is_new: bool,
    /// The connection, with any credentials that the CLI has for its image.
    pub swarm: Swarm,
}

struct Relay {
    swarm: Swarm,
    api_version: String,
    /// In a dry run the relay also holds back the writes of networks, secrets and configs.
    is_dry_run: bool,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    services: Vec<Composed>,
    /// In a dry run: the objects that the CLI believes it has created, each with its kind. The CLI looks them up
    /// afterwards.
    pretended: Vec<(String, Value)>,
}

impl Swarm {
    /// The same connection, sending the login that the docker CLI has for this image with each write of a service.
    pub async fn logged_in(&self, service: &str, image: Option<&str>) -> Result<Self> {
        let mut arguments =
            vec!["service", "update", "--detach", "--no-resolve-image", "--with-registry-auth"];
        arguments.extend(image.into_iter().flat_map(|image| ["--image", image]));
        arguments.extend(["--", service]);
        Ok(self.overhear(&arguments, true).await?.pop().map_or_else(|| self.clone(), |sent| sent.swarm))
    }

    /// Runs the docker CLI with these arguments against the relay, and returns the services that it tried to write.
    pub(super) async fn overhear(&self, arguments: &[&str], is_dry_run: bool) -> Result<Vec<Composed>> {
        let version: Value = self.call(Request::get(&["version"])).await?;
        let api_version = version["ApiVersion"].as_str().unwrap_or_default().into();
        let relay = Arc::new(Relay { swarm: self.clone(), api_version, is_dry_run, heard: Mutex::default() });
        let no_socket = |error: std::io::Error| {
            Error::unavailable(format!("cannot make a socket for the docker CLI: {error}"))
                .hint("check TMPDIR")
        };
        // The socket's folder is private, because whoever reaches the socket reaches the engine.
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir().map_err(no_socket)?;
        let socket = folder.path().join("docker.sock");
        let router = Router::new().fallback(answer).layer(DefaultBodyLimit::max(LARGEST_BODY));
        let serve =
            axum::serve(UnixListener::bind(&socket).map_err(no_socket)?, router.with_state(relay.clone()));

        let mut docker = Command::new("docker");
        docker.args(arguments).env("DOCKER_HOST", format!("unix://{}", socket.display()));
        for name in ["DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"] {
            docker.env_remove(name);
        }
        docker.stdin(Stdio::inherit()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        let output = tokio::select! {
            output = async { docker.spawn()?.wait_with_output().await } => output,
            Err(error) = serve.into_future() => return Err(no_socket(error)),
        };
        let output = output.map_err(|error| {
            Error::usage(format!("cannot run the docker CLI: {error}"))
                .hint("put `docker` on PATH; nothing was changed")
        })?;
        if !output.status.success() {
            let words = String::from_utf8_lossy(&output.stderr);
            let last =
                Vec::from_iter(words.lines().skip_while(|line| line.contains("--detach")).take(8)).join(" ");
            return Err(Error::usage(format!("the docker CLI failed: {}", quote(&last)))
                .hint("correct what it names; no service was changed"));
        }
        Ok(std::mem::take(&mut relay.heard().services))
    }
}

async fn answer(
    State(relay): State<Arc<Relay>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    Query(query): Query<BTreeMap<String, String>>,
    body: Bytes,
) -> Response {
    let path = percent_decode_str(uri.path()).decode_utf8_lossy();
    let whole = Vec::from_iter(path.split('/').skip(1));
    // All but the first request begin with the API's version.
    let (route, body) =
        (whole.get(1..).unwrap_or_default(), serde_json::from_slice(&body).unwrap_or_default());
    let credentials = headers.get(CREDENTIALS).cloned().map(|mut value| {
        value.set_sensitive(true);
        Arc::new(HeaderMap::from_iter([(axum::http::HeaderName::from_static(CREDENTIALS), value)]))
    });
    let swarm = Swarm { credentials, ..relay.swarm.clone() };
    let made = || Json(json!({"ID": "pending", "Id": "pending"})).into_response();
    let request = match (method, route) {
        _ if path.ends_with("/_ping") => return [("api-version", relay.api_version.clone())].into_response(),
        (Method::GET, _) => Request::get(&whole),
        (Method::POST, ["services", "create"] | ["services", _, "update"]) => {
            relay.heard().services.push(Composed { spec: Spec(body), is_new: route.len() == 2, swarm });
            return made();
        }
        (Method::POST, ["networks" | "secrets" | "configs", ..]) if !relay.is_dry_run => {
            Request::post(&whole, body)
        }
        (Method::POST, [kind @ ("networks" | "secrets" | "configs"), rest @ ..]) => {
            let listed = json!({"ID": "pending", "Spec": {"Name": body["Name"]}});
            relay.heard().pretended.extend((rest == ["create"]).then(|| ((*kind).into(), listed)));
            return made();
        }
        _ => return refusal(StatusCode::FORBIDDEN, "sluicegate does not pass this request on"),
    };
    let request = query.into_iter().fold(request, |request, (name, value)| request.with(name, Some(value)));
    match swarm.http.send(swarm.with_credentials(request)).await {
        Ok(reply) => Json(relay.with_pretended(route, &reply.body)).into_response(),
        Err(error) => passed_on(error),
    }
}

impl Relay {
    fn with_pretended(&self, route: &[&str], reply: &[u8]) -> Value {
        let mut reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        if let (Some(list), ["secrets" | "configs"]) = (reply.as_array_mut(), route) {
            let heard = self.heard();
            list.extend(
                heard.pretended.iter().filter(|(kind, _)| kind == route[0]).map(|(_, it)| it.clone()),
            );
        }
        reply
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn passed_on(error: HttpError) -> Response {
    match error.status().and_then(|status| StatusCode::from_u16(status).ok()) {
        Some(status) => {
            (status, [("content-type", "application/json")], error.body().to_owned()).into_response()
        }
        None => refusal(StatusCode::BAD_GATEWAY, &Error::from(error).message),
    }
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"message": message}))).into_response()
}
