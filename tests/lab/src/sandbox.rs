//! A folder and a set of unprivileged processes that end with their owner.

use std::{
    fs::{self, File, Permissions},
    io::{BufRead, BufReader, Write},
    os::unix::{
        self,
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, geteuid, kill_process};

const NOBODY: u32 = 65534;
const KEEPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/keeper"));
const SAMPLE_SERVICE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sample_service"));

pub(crate) struct Sandbox {
    pub folder: PathBuf,
    keeper: Mutex<Child>,
}

/// A process of the lab. Its ID is not reused while the lab lasts, because the keeper reaps no process until the end.
pub struct Process(Pid);

impl Process {
    /// Kills the process, and returns once its ports and files are free.
    pub fn kill(&self) -> Result<()> {
        kill_process(self.0, Signal::KILL)?;
        let threads = format!("/proc/{}/task", self.0.as_raw_nonzero());
        crate::until("the process to end", || Ok((fs::read_dir(&threads)?.count() <= 1).then_some(())))
    }
}

impl Sandbox {
    /// Makes an empty sandbox. Under root, its processes run as `nobody`, in `group` if that is given.
    pub fn new(group: Option<u32>) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("sluicegate-lab-").tempdir()?;
        let bin = folder.path().join("bin");
        fs::create_dir(&bin)?;
        fs::set_permissions(&bin, Permissions::from_mode(0o755))?;
        write_program(&bin.join("keeper"), KEEPER)?;
        write_program(&bin.join("sample-service"), SAMPLE_SERVICE)?;

        let mut command = Command::new(bin.join("keeper"));
        command.arg(folder.path()).current_dir(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env_clear().env("HOME", folder.path()).env("TMPDIR", folder.path());
        command.env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", bin.display()));
        // The keeper cleans up after a Ctrl-C, so it gets a process group of its own that the signal does not reach.
        command.process_group(0);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(group.unwrap_or(NOBODY));
        }
        hand_over(folder.path())?;
        hand_over(&bin)?;
        let keeper = command.spawn().context("cannot run a program from the temporary folder; set TMPDIR")?;
        Ok(Self { folder: folder.keep(), keeper: Mutex::new(keeper) })
    }

    /// Puts a program on the sandbox's PATH. A symbolic link could lead where `nobody` may not go.
    pub fn add_program(&self, name: &str, source: &Path) -> Result<()> {
        let (source, target) = (source.canonicalize()?, self.folder.join("bin").join(name));
        if target.exists() {
            return Ok(());
        } else if !geteuid().is_root() {
            unix::fs::symlink(source, target)?;
        } else if source.metadata()?.mode() & 0o005 != 0o005 || fs::hard_link(&source, &target).is_err() {
            write_program(&target, &fs::read(source)?)?;
        }
        Ok(())
    }

    pub fn write(&self, name: &str, content: &str) -> Result<String> {
        let path = self.folder.join(name);
        fs::write(&path, content)?;
        hand_over(&path)?;
        Ok(path.display().to_string())
    }

    /// Starts a command whose output goes to `NAME.log`.
    pub fn spawn(&self, name: &str, command: &[&str]) -> Result<Process> {
        let mut keeper = self.keeper.lock().unwrap();
        writeln!(keeper.stdin.as_mut().context("no stdin")?, "{name}.log\t{}", command.join("\t"))?;
        let mut answer = String::new();
        BufReader::new(keeper.stdout.as_mut().context("no stdout")?).read_line(&mut answer)?;
        let pid = answer.trim().parse().ok().and_then(Pid::from_raw);
        pid.map(Process).with_context(|| format!("cannot start {name}: {answer}"))
    }

    pub fn log_tail(&self, name: &str) -> String {
        log_tail(&self.folder, name)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the keeper's stdin, which is its signal to clean up.
        let _ = self.keeper.get_mut().map(Child::wait);
    }
}

pub(crate) fn log_tail(folder: &Path, name: &str) -> String {
    let log = fs::read_to_string(folder.join(format!("{name}.log"))).unwrap_or_default();
    let lines: Vec<&str> = log.lines().collect();
    format!("{name}'s log ends with:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"))
}

fn hand_over(path: &Path) -> Result<()> {
    if geteuid().is_root() {
        unix::fs::chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}

/// Writes an executable file through `cat`. A file that this process held open while another thread forked could not be
/// executed until that child had started ("text file busy").
fn write_program(path: &Path, content: &[u8]) -> Result<()> {
    let mut writer =
        Command::new("sh").args(["-c", "cat >\"$0\""]).arg(path).stdin(Stdio::piped()).spawn()?;
    writer.stdin.as_mut().context("no stdin")?.write_all(content)?;
    writer.wait()?;
    Ok(File::open(path)?.set_permissions(Permissions::from_mode(0o755))?)
}
