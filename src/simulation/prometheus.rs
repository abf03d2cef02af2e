//! A Prometheus that scrapes each running allocation every second. Each has 100 requests a second.

use super::{
    nomad::{NEW, Task},
    world::World,
};
use crate::model::{Error, MetricQuery, Readings, Result, Series};

impl World {
    pub fn measure(&self, queries: &[MetricQuery]) -> Result<Readings> {
        let failures =
            self.scenario.failures_of_new.ok_or_else(|| Error::unavailable("Prometheus is down"))?;
        let now = self.now as i64 / 1000;
        let read = |query: &MetricQuery| {
            let running =
                self.nomad.allocations.iter().enumerate().filter(|(_, it)| it.task == Task::Running);
            let series = running.map(|(number, allocation)| {
                let (start, failures) = match allocation.content == NEW {
                    true => (allocation.log[0].0 as i64 / 1000, failures),
                    false => (-1000, 1),
                };
                let rate = if query.text == "total" { 100 } else { failures };
                let times = start.max(now - query.window.unwrap().as_secs() as i64)..=now;
                Series {
                    labels: [("id".into(), format!("a{number}"))].into(),
                    samples: times.map(|time| (time * 1000, (rate * (time - start)) as f64)).collect(),
                }
            });
            series.collect()
        };
        Ok(queries.iter().map(read).collect())
    }
}
