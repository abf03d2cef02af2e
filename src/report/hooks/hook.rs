//! One hook: a command or a URL that is given an event as JSON.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, Command},
    time::{sleep, timeout},
};

use super::webhook::Webhook;
use crate::model::{Error, Result, span};

/// How much of a hook's output is kept to explain its failure.
pub const KEPT: usize = 4096;
const QUOTED_LINES: usize = 3;
/// How long to go on reading a hook's output after it has exited. A process that it left behind could keep the pipes
/// open forever.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Hook {
    Command { script: String, kv_prefix: String },
    Url(Webhook),
}

pub struct Failure {
    /// A phrase such as "exit status 1: …".
    pub why: String,
    /// The server has refused the request itself, and would refuse it again.
    pub is_refusal: bool,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { why, is_refusal: false }
    }
}

/// The process group of a running hook. Dropping it kills the group, which ends a hook that has timed out or is
/// cancelled.
struct Group(Option<Pid>);

impl Hook {
    /// Reads `text` as a URL or else as a shell command. `what` names the flag or key in an error. The error never
    /// quotes the URL, which is often a secret.
    pub fn parse(text: &str, what: &str, kv_prefix: &str) -> Result<Self> {
        let text = text.trim();
        if !["http://", "https://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme)) {
            return Ok(Self::Command { script: text.into(), kv_prefix: kv_prefix.into() });
        }
        Webhook::new(text).map(Self::Url).map_err(|cause| {
            Error::usage(format!("the URL of {what} cannot be used: {cause}")).hint("correct it")
        })
    }

    /// Runs the hook once, like `attempt`, for a caller that does not need to tell a refusal from other failures.
    pub async fn call(&self, event: &Value, limit: Duration) -> Result<(), String> {
        self.attempt(event, limit).await.map_err(|failure| failure.why)
    }

    pub async fn attempt(&self, event: &Value, limit: Duration) -> Result<(), Failure> {
        let result = match self {
            Self::Command { script, kv_prefix } => {
                timeout(limit, async { Ok(run(script, kv_prefix, event).await?) }).await
            }
            Self::Url(webhook) => {
                webhook.wait_as_asked(limit).await?;
                timeout(limit, webhook.post(event)).await
            }
        };
        result.unwrap_or_else(|_| Err(format!("timed out after {}", span(limit)).into()))
    }
}

async fn run(script: &str, kv_prefix: &str, event: &Value) -> Result<(), String> {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    // A hook that runs sluicegate must not inherit this process's settings and hooks, or the supervisor's token.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SLUICEGATE_"))
    {
        command.env_remove(name);
    }
    command.envs(variables(event)).env("SLUICEGATE_KV_PREFIX", kv_prefix);
    let unstarted = |error: std::io::Error| format!("cannot start /bin/sh: {error}");
    let mut child = command.spawn().map_err(unstarted)?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let watcher = group.end_with_us().map_err(unstarted)?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut printed, mut complained) = (Vec::new(), Vec::new());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A hook does not have to read its stdin, so a failed write is no error.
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
    if let Some(mut line) = watcher {
        let _ = line.write_all(b"\n").await;
    }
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

/// The last lines of a hook's output after a colon, for the end of a failure message. Empty if there was no output.
pub fn quote(output: &str) -> String {
    let lines: Vec<&str> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("; ");
    if last.is_empty() { last } else { format!(": {last}") }
}

/// The `SLUICEGATE_*` variables for an event, which let a short script do without a JSON parser.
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
        ("NODE", if event["node"].is_null() { &instance["node"] } else { &event["node"]["name"] }),
        ("NODE_ID", &event["node"]["id"]),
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

impl Group {
    /// Adds a process to the group that kills the group if sluicegate dies, in whatever way. Returns that process's
    /// stdin: writing a line to it makes the process exit without killing anything.
    fn end_with_us(&self) -> std::io::Result<Option<ChildStdin>> {
        let Some(group) = self.0 else { return Ok(None) };
        let mut watcher = Command::new("/bin/sh");
        watcher.args(["-c", "read -r line || kill -KILL 0"]).process_group(group.as_raw_nonzero().get());
        Ok(watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?.stdin.take())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The shell has not been reaped, so the group's ID cannot have been reused by another process.
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
