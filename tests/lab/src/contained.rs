//! Servers that need root. They run only in the namespaces that `tests/lab/contain` makes, where their usual folders
//! and sockets are private, and they end with those.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{install::Sources, sandbox::log_tail, until};

/// The folder for the servers' files. `tests/lab/contain` makes it, in its private `/run`.
const FOLDER: &str = "/run/sluicegate-lab";
pub const CONTAINERD: &str = "/run/containerd/containerd.sock";

pub fn ensure_inside() -> Result<()> {
    ensure!(
        Path::new(FOLDER).is_dir(),
        "this test runs only in namespaces of its own: use `cargo test-nodes`"
    );
    Ok(())
}

/// Fails unless these programs, and those that every container needs, are on PATH or in `/usr/sbin`.
pub fn ensure_installed(programs: &[&str]) -> Result<()> {
    for name in ["containerd", "runc", "ip", "busybox"].iter().chain(programs) {
        ensure!(
            Sources::default().on_path(name).is_some() || Path::new("/usr/sbin").join(name).exists(),
            "{name} is missing: install Debian's docker.io, iproute2 and busybox-static"
        );
    }
    Ok(())
}

/// Writes a file for a server, and returns its path.
pub fn write(name: &str, content: &str) -> Result<String> {
    ensure_inside()?;
    let path = format!("{FOLDER}/{name}");
    fs::create_dir_all(Path::new(&path).parent().context("no folder")?)?;
    fs::write(&path, content)?;
    Ok(path)
}

/// Starts a server, and returns once `is_up` succeeds.
pub fn start(name: &str, command: &mut Command, mut is_up: impl FnMut() -> Result<()>) -> Result<()> {
    let log = File::options().append(true).open(write(&format!("{name}.log"), "")?)?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let mut server = command.spawn().with_context(|| format!("cannot start {name}"))?;
    let ended = until(name, || match server.try_wait()? {
        None => is_up().map(|()| Some(None)),
        ended => Ok(Some(ended)),
    });
    let tail = || log_tail(Path::new(FOLDER), name);
    ensure!(ended.with_context(tail)?.is_none(), "{name} has ended. {}", tail());
    Ok(())
}

/// Starts containerd with these settings of its Kubernetes plugin, in TOML, or else without that plugin.
pub fn start_containerd(kubernetes: Option<&str>) -> Result<()> {
    // The plugin `opt` would write to /opt.
    let (opt, cri) = ("io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri");
    let config = match kubernetes {
        Some(settings) => format!("version = 2\ndisabled_plugins = [{opt:?}]\n[plugins.{cri:?}]\n{settings}"),
        None => format!("version = 2\ndisabled_plugins = [{opt:?}, {cri:?}]"),
    };
    let config = write("containerd.toml", &config)?;
    start("containerd", Command::new("containerd").args(["--config", &config]), || {
        Ok(fs::metadata(CONTAINERD).map(drop)?)
    })
}

/// Runs a command to its end, and returns what it prints.
pub fn run(command: &mut Command) -> Result<String> {
    ensure_inside()?;
    let Output { status, stdout, stderr } = command.output().with_context(|| format!("{command:?}"))?;
    ensure!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    Ok(String::from_utf8(stdout)?)
}
