//! One hook: a command or a URL that is given an event as JSON.

use std::{process::Stdio, time::Duration};

use reqwest::{Url, redirect};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::{sleep, timeout},
};

use crate::{
    http::{is_loopback, root_cause},
    model::{Error, Result, span},
};

/// How much of a hook's output is kept to explain its failure.
const KEPT: usize = 4096;
const QUOTED_LINES: usize = 3;
/// A process that the hook left behind can keep its output open for good.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Hook {
    Command(String),
    Url(Url, reqwest::Client),
}

/// Ends a hook's processes if it is given up on.
struct Group(Option<Pid>);

impl Hook {
    /// `what` names the flag or key. A URL is never quoted, since it often is a secret.
    pub fn parse(text: &str, what: &str) -> Result<Self> {
        let text = text.trim();
        if !["http://", "https://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme)) {
            return Ok(Self::Command(text.into()));
        }
        let invalid = |cause: String| {
            Error::usage(format!("the URL of {what} cannot be used: {cause}")).hint("correct it")
        };
        let url = Url::parse(text).map_err(|error| invalid(error.to_string()))?;
        let mut client = reqwest::Client::builder().redirect(redirect::Policy::none());
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        if url.host_str().is_some_and(is_loopback) {
            client = client.no_proxy();
        }
        Ok(Self::Url(url, client.build().map_err(|error| invalid(root_cause(&error)))?))
    }

    /// The error is a phrase such as "exit status 1: …".
    pub async fn call(&self, event: &Value, limit: Duration) -> Result<(), String> {
        let call = async {
            match self {
                Self::Command(script) => run(script, event).await,
                Self::Url(url, client) => post(url, client, event).await,
            }
        };
        timeout(limit, call).await.unwrap_or_else(|_| Err(format!("timed out after {}", span(limit))))
    }
}

async fn post(url: &Url, client: &reqwest::Client, event: &Value) -> Result<(), String> {
    let host = url.host_str().unwrap_or_default();
    let reply = client.post(url.clone()).json(event).send().await;
    let mut reply =
        reply.map_err(|error| format!("cannot reach {host}: {}", root_cause(&error.without_url())))?;
    if reply.status().is_success() {
        return Ok(());
    }
    let start = reply.chunk().await.ok().flatten().unwrap_or_default();
    // Servers like to quote the path that they do not know.
    let body = String::from_utf8_lossy(&start[..start.len().min(KEPT)]).into_owned();
    let private = [url.path(), url.query().unwrap_or_default()].into_iter().filter(|part| part.len() > 1);
    Err(format!(
        "{host} answered {}{}",
        reply.status().as_u16(),
        quote(&private.fold(body, |body, part| body.replace(part, "…")))
    ))
}

async fn run(script: &str, event: &Value) -> Result<(), String> {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    // A hook that runs sluicegate must not inherit our settings and hooks, or the supervisor's token.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SLUICEGATE_"))
    {
        command.env_remove(name);
    }
    let mut child =
        command.envs(variables(event)).spawn().map_err(|error| format!("cannot start /bin/sh: {error}"))?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut printed, mut complained) = (Vec::new(), Vec::new());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // It need not read it.
            let _ = stdin.write_all(format!("{event}\n").as_bytes()).await;
        }
    };
    let status = {
        let mut talk = std::pin::pin!(async {
            tokio::join!(feed, keep_end(stdout, &mut printed), keep_end(stderr, &mut complained))
        });
        tokio::select! {
            _ = &mut talk => child.wait().await,
            status = child.wait() => {
                tokio::select! { _ = talk => {}, () = sleep(LINGER) => {} }
                status
            }
        }
    };
    group.0 = None;
    let status = status.map_err(|error| error.to_string())?;
    let output = if complained.trim_ascii().is_empty() { printed } else { complained };
    let how = status.code().map_or_else(|| status.to_string(), |code| format!("exit status {code}"));
    if status.success() { Ok(()) } else { Err(how + &quote(&String::from_utf8_lossy(&output))) }
}

async fn keep_end(stream: Option<impl AsyncRead + Unpin>, end: &mut Vec<u8>) {
    let Some(mut stream) = stream else { return };
    while stream.read_buf(end).await.is_ok_and(|length| length > 0) {
        end.drain(..end.len().saturating_sub(KEPT));
        end.reserve(KEPT);
    }
}

fn quote(output: &str) -> String {
    let lines: Vec<&str> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("; ");
    if last.is_empty() { last } else { format!(": {last}") }
}

/// The parts of an event that a short script wants without a JSON parser.
fn variables(event: &Value) -> Vec<(String, String)> {
    let text =
        |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from).replace('\0', "");
    let (instance, service) = (&event["instance"], &event["instance"]["services"][0]);
    let ids = event["instances"]
        .as_array()
        .map(|all| all.iter().map(|one| text(&one["id"])).collect::<Vec<String>>().join(" "));
    let named = [
        ("EVENT", &event["event"]),
        ("TARGET", &event["target"]),
        ("VERSION", &event["version"]),
        ("ROLLOUT", &event["rollout"]),
        ("OUTCOME", &event["outcome"]),
        ("INSTANCE", &instance["id"]),
        ("INSTANCE_NAME", &instance["name"]),
        ("NODE", &instance["node"]),
        ("ADDRESS", &service["address"]),
        ("PORT", &service["port"]),
        // Linux refuses a variable over 128 KiB.
        ("INSTANCES", &ids.filter(|ids| ids.len() < 100_000).into()),
    ];
    named
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (format!("SLUICEGATE_{name}"), text(value)))
        .collect()
}

impl Drop for Group {
    fn drop(&mut self) {
        // The shell has not been reaped, so the group's ID is still ours.
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
