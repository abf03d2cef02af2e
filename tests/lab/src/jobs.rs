//! Removing jobs from a cluster that stays.
//!
//! A Nomad 1.11.3 server crashes if a job is purged while a plan for it is under way. So only a job that is stopped and
//! has come to rest is purged.

use anyhow::Result;
use serde_json::Value;

use crate::{Lab, until};

impl Lab {
    /// Stops the job, and returns once it is gone.
    pub fn purge(&self, name: &str) -> Result<()> {
        let path = format!("/v1/job/{name}");
        until("the job to end", || Ok(self.stop_or_purge(&self.nomad.get(&path)?)?.then_some(())))
    }

    /// Stops the job, and leaves it for a later call to purge. The last submission of a command that was killed can
    /// land after this.
    pub fn discard(&self, name: &str) -> Result<()> {
        let mut discarded = self.discarded.lock().unwrap();
        discarded.insert(name.into());
        for job in self.nomad.list("/v1/jobs")? {
            let name = job["ID"].as_str().unwrap_or_default();
            if discarded.contains(name) && self.stop_or_purge(&job)? {
                discarded.remove(name);
            }
        }
        Ok(())
    }

    /// Takes the next step in removing a job, and returns whether the job is gone.
    fn stop_or_purge(&self, job: &Value) -> Result<bool> {
        let path = format!("/v1/job/{}", job["ID"].as_str().unwrap_or_default());
        if job["Stop"] != true {
            return self.nomad.delete(&path).map(|_| false);
        }
        // A system job is dead as soon as it is stopped.
        let is_at_rest = job["Status"] == "dead"
            && self.nomad.list(&format!("{path}/evaluations"))?.iter().all(|it| it["Status"] != "pending");
        if is_at_rest {
            self.nomad.delete(&format!("{path}?purge=true"))?;
        }
        Ok(is_at_rest)
    }
}
