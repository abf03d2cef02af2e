//! Headless Chromium, driven over its debugging pipe. It can resolve no name, so it reaches only loopback.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{install::Sources, until};

const FLAGS: [&str; 9] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
];

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    sent: u64,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let (program, profile) = (
            Sources::default().on_path("chromium").context("chromium is not on PATH")?,
            tempfile::tempdir()?,
        );
        // The pipe is descriptors 3 and 4, and the browser ends when it closes.
        let mut command = Command::new("sh");
        command
            .args(["-c", "exec \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1", "sh"])
            .arg(program)
            .args(FLAGS);
        command.arg(format!("--user-data-dir={}", profile.path().display())).env("HOME", profile.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(child.stdout.take().context("no stdout")?);
        let mut browser = Self { child, replies, session: Value::Null, sent: 0, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))?["targetId"].take();
        browser.session = browser
            .call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))?["sessionId"]
            .take();
        Ok(browser)
    }

    /// Calls a method of the DevTools protocol.
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.sent += 1;
        let mut message = json!({"id": self.sent, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_mut().context("no stdin")?, "{message}\0")?;
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes)?;
            let mut reply: Value =
                serde_json::from_slice(bytes.strip_suffix(b"\0").context("the browser has ended")?)?;
            if reply["id"] == self.sent {
                ensure!(reply["error"].is_null(), "{method}: {}", reply["error"]);
                return Ok(reply["result"].take());
            }
        }
    }

    pub fn evaluate(&mut self, script: &str) -> Result<Value> {
        let mut reply = self.call(
            "Runtime.evaluate",
            json!({"expression": script, "returnByValue": true, "awaitPromise": true}),
        )?;
        ensure!(reply["exceptionDetails"].is_null(), "{}", reply["exceptionDetails"]);
        Ok(reply["result"]["value"].take())
    }

    /// Waits until the page shows this text.
    pub fn shows(&mut self, text: &str) -> Result<()> {
        until(text, || {
            let shown = self.evaluate("document.body.innerText")?;
            ensure!(shown.as_str().is_some_and(|shown| shown.contains(text)), "the page shows {shown}");
            Ok(Some(()))
        })
    }

    /// Presses a key, which must be `Tab` or `Enter`.
    pub fn press(&mut self, key: &str) -> Result<()> {
        let (code, text) = if key == "Enter" { (13, "\r") } else { (9, "") };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            )?;
        }
        Ok(())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // `wait` closes the pipe first, which ends the browser.
        let _ = self.child.wait();
    }
}
