//! What a process uses, from /proc.

use std::fs;

use anyhow::{Context, Result};

const TICKS_PER_SECOND: f64 = 100.0;

pub struct Gauge(pub u32);

impl Gauge {
    /// `VmRSS` is the resident memory now, and `VmHWM` its peak.
    pub fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).context("no value")?.parse::<f64>()? / 1024.0)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let ticks = stat.rsplit_once(") ").context("no name")?.1.split(' ').skip(11).take(2);
        Ok(ticks.flat_map(str::parse::<f64>).sum::<f64>() / TICKS_PER_SECOND)
    }

    /// For how long the main thread was ready to run while other processes had the cores.
    pub fn seconds_without_a_core(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/schedstat", self.0))?;
        Ok(stat.split(' ').nth(1).context("no waiting time")?.parse::<f64>()? / 1e9)
    }
}
