//! Running `nomad` and `sluicegate` against a lab.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use sluicegate_lab::{Lab, install::Sources, until};

use crate::job_file::JobFile;

/// Returns the path by which commands find it.
pub fn write(lab: &Lab, file: &JobFile) -> Result<String> {
    fs::write(lab.folder().join("web.nomad.hcl"), file.text())?;
    Ok("web.nomad.hcl".into())
}

fn command(lab: &Lab, program: PathBuf, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(lab.variables()).current_dir(lab.folder()).args(arguments.split_whitespace());
    command
}

pub fn nomad(lab: &Lab, arguments: &str) -> Result<()> {
    let output = command(lab, Sources::default().nomad()?, arguments).output()?;
    ensure!(output.status.success(), "nomad {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub fn sluicegate(lab: &Lab, arguments: &str) -> Command {
    let program = env::var_os("SLUICEGATE_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_sluicegate").into());
    command(lab, program.into(), arguments)
}

/// A `sluicegate` command. When it is dropped it is ended, and what it has said goes to stderr.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    pub fn start(lab: &Lab, arguments: &str) -> Result<Self> {
        let log = lab.folder().join("sluicegate.out");
        let file = File::create(&log)?;
        let child = sluicegate(lab, arguments).stdout(file.try_clone()?).stderr(file).spawn()?;
        Ok(Self { child, log })
    }

    pub fn says(&self, text: &str) -> Result<()> {
        until(text, || Ok(fs::read_to_string(&self.log)?.contains(text).then_some(())))
    }

    pub fn exits(&mut self, expected: i32) -> Result<()> {
        let status = until("sluicegate to exit", || Ok(self.child.try_wait()?))?;
        let code = status.code().context("sluicegate was killed")?;
        ensure!(code == expected, "sluicegate exited {code} and not {expected}");
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        eprint!("{}", fs::read_to_string(&self.log).unwrap_or_default());
    }
}
