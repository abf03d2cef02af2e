use sluicegate_lab::{
    Prometheus,
    install::{Sources, did_not_run},
};

use super::{Case, Job, Sluicegate};

pub const ERRORS: &str = include_str!("../../../fixtures/analysis.toml");

impl Case {
    /// It scrapes this case's service, and `NAME-metrics`.
    pub fn prometheus(&self) -> Option<Prometheus> {
        Sources::default().prometheus().inspect_err(did_not_run).ok()?;
        self.write("errors.toml", ERRORS);
        Some(self.lab.start_prometheus(&[&self.name, &format!("{}-metrics", self.name)]).unwrap())
    }
}

impl Job {
    pub fn failing_every(self, times: u32) -> Self {
        self.env("FAILS_EVERY", &times.to_string())
    }
}

impl Sluicegate {
    pub fn asking(self, prometheus: &Prometheus) -> Self {
        self.env("SLUICEGATE_PROMETHEUS_ADDR", &prometheus.api.address)
    }

    pub fn analysed(self, prometheus: &Prometheus) -> Self {
        self.asking(prometheus).args(&["--analysis", "errors.toml"])
    }
}
