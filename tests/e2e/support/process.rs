use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    os::fd::OwnedFd,
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sluicegate_lab::until;
use tempfile::{TempDir, tempdir};

/// A command that has not started. It inherits nothing from the environment of the tests.
pub struct Sluicegate(pub Command);

pub struct Running {
    child: Child,
    folder: TempDir,
}

pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sluicegate {
    /// `SLUICEGATE_UNDER_TEST` names an installed program to test instead of the one that Cargo built.
    pub fn new(arguments: &[&str]) -> Self {
        let program = env::var_os("SLUICEGATE_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_sluicegate").into());
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("PATH", "/nonexistent").stdin(Stdio::null());
        // The default delay would add seconds to every batch, and a version to every rollout.
        command.env("SLUICEGATE_ZERO_DOWNTIME", "false");
        // Only one test at a time could have the default port.
        if arguments.first() == Some(&"supervise") {
            command.env("SLUICEGATE_LISTEN", "127.0.0.1:0");
        }
        Self(command)
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.0.env_remove(name);
        self
    }

    /// As for a user who sets nothing.
    pub fn with_defaults(self) -> Self {
        self.without_env("SLUICEGATE_ZERO_DOWNTIME")
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Nothing listens there.
    pub fn without_consul(self) -> Self {
        self.env("CONSUL_HTTP_ADDR", "127.0.0.1:1")
    }

    pub fn by(self, actor: &str) -> Self {
        self.env("SLUICEGATE_ACTOR", actor)
    }

    pub fn stdin(mut self, path: impl AsRef<Path>) -> Self {
        self.0.stdin(File::open(path).unwrap());
        self
    }

    pub fn start(mut self) -> Running {
        let folder = tempdir().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        let child = self.0.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Running { child, folder }
    }

    /// What it prints goes to the terminal, and not to `printed`.
    pub fn start_on(mut self, terminal: OwnedFd) -> Running {
        let child = self.0.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
        Running { child, folder: tempdir().unwrap() }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ended {
        self.start().exits(code)
    }
}

impl Running {
    /// What it has printed so far to `stdout` or `stderr`.
    pub fn read(&self, stream: &str) -> String {
        fs::read_to_string(self.folder.path().join(stream)).unwrap_or_default()
    }

    pub fn printed(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    #[track_caller]
    pub fn says(&mut self, text: &str) -> &mut Self {
        self.says_times(text, 1)
    }

    /// Waits until it has printed the text that often.
    #[track_caller]
    pub fn says_times(&mut self, text: &str, times: usize) -> &mut Self {
        let found = until(text, || {
            let has_ended = !self.is_running();
            let is_said = self.printed().matches(text).count() >= times;
            Ok((is_said || has_ended).then_some(is_said))
        });
        assert!(found.unwrap_or(false), "expected {text:?} {times} times in:\n{}", self.printed());
        self
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// With whatever code.
    pub fn ends(&mut self) -> Ended {
        let status = until("the command to end", || Ok(self.child.try_wait()?)).unwrap();
        self.exits(status.code().unwrap())
    }

    #[track_caller]
    pub fn exits(&mut self, code: i32) -> Ended {
        let status = until("the command to end", || Ok(self.child.try_wait()?)).ok();
        assert_eq!(status.and_then(|status| status.code()), Some(code), "it printed:\n{}", self.printed());
        Ended { code, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- a command of this test printed:\n{}", self.printed());
        }
    }
}

impl Ended {
    pub fn printed(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.printed().contains(text), "expected {text:?} in:\n{}", self.printed());
        self
    }

    #[track_caller]
    pub fn never_said(self, text: &str) -> Self {
        assert!(!self.printed().contains(text), "did not expect {text:?} in:\n{}", self.printed());
        self
    }

    pub fn document(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The lines of `--output json` with this `event`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let lines = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|event| event["event"] == kind).collect()
    }

    /// How many instances each release approved, from the plain log.
    pub fn releases(&self) -> Vec<usize> {
        self.stdout
            .lines()
            .filter_map(|line| Some(line.split_once("  released ")?.1.split(", ").count()))
            .collect()
    }
}
