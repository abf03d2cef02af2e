//! The program that is measured, and how figures are put.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, ensure};
use sluicegate_lab::{Lab, until};

use crate::{gauge::Gauge, job::Job};

pub struct Supervisor {
    child: Child,
    log: PathBuf,
    pub gauge: Gauge,
}

pub fn sluicegate(lab: &Lab, arguments: &str) -> Command {
    let mut command =
        Command::new(env::var_os("SLUICEGATE_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_sluicegate").into()));
    command.env_clear().envs(lab.variables()).args(arguments.split_whitespace());
    command
}

/// Returns its log.
pub fn run(lab: &Lab, mut command: Command, job: &Job) -> Result<String> {
    let file = lab.folder().join("job.json");
    fs::write(&file, serde_json::json!({"Job": job.0}).to_string())?;
    let output = command.arg(file).output()?;
    let log = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{}{log}", String::from_utf8_lossy(&output.stdout));
    Ok(log)
}

pub fn percentiles(mut delays: Vec<Duration>) -> String {
    delays.sort();
    let at = |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0;
    format!("p50 {:.0} ms, p99 {:.0} ms, of {} delays", at(50), at(99), delays.len())
}

impl Supervisor {
    /// With `--verbose` among the flags, its requests can be counted.
    pub fn start(lab: &Lab, nomad: &str, flags: &str) -> Result<Self> {
        let log = lab.folder().join("supervisor.out");
        let mut command = sluicegate(lab, &format!("supervise --listen 127.0.0.1:0 --output json {flags}"));
        let child = command.env("NOMAD_ADDR", nomad).stderr(File::create(&log)?).spawn()?;
        let supervisor = Self { gauge: Gauge(child.id()), child, log };
        supervisor.says("connected to", 2)?;
        Ok(supervisor)
    }

    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(fs::read_to_string(&self.log)?.matches(text).count())
    }

    /// It waits for as long as the count grows.
    pub fn says(&self, text: &str, times: usize) -> Result<()> {
        let mut seen = 0;
        while seen < times {
            seen = until(text, || {
                sleep(Duration::from_millis(100 + times as u64 / 4));
                Ok(Some(self.count(text)?).filter(|count| *count > seen))
            })?;
        }
        Ok(())
    }

    pub fn requests_a_second(&self, over: Duration) -> Result<f64> {
        let before = self.count(" /v1/")?;
        sleep(over);
        Ok((self.count(" /v1/")? - before) as f64 / over.as_secs_f64())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
