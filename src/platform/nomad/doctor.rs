//! Checks of the connection to Nomad and of its token, none of which changes anything.

use serde_json::json;

use super::{JobFile, Nomad, client::stored};
use crate::{
    error::Result,
    gate::{Policy, Query},
};

const PROBE: &str = "sluicegate-doctor";

impl Nomad {
    pub fn address(&self) -> &str {
        self.http.address()
    }

    /// Takes no rights.
    pub async fn ping(&self) -> Result<()> {
        Ok(self.http.read::<String>(self.get(&["status", "leader"])).await.map(drop)?)
    }

    /// The oldest release among the servers.
    pub async fn release(&self) -> Result<String> {
        let release = self.servers().await?.oldest_release();
        Ok(release.map_or_else(|| "of unknown version".into(), |(major, minor)| format!("{major}.{minor}")))
    }

    pub async fn prove_may_read(&self) -> Result<()> {
        self.history(PROBE).await.map(drop)
    }

    pub async fn prove_may_submit(&self) -> Result<()> {
        let task = json!({"Name": "probe", "Driver": "raw_exec", "Config": {"command": "true"}});
        let group = json!({"Name": "probe", "Count": 0, "Tasks": [task]});
        self.plan(&stored(json!({"ID": PROBE, "Datacenters": ["dc1"], "TaskGroups": [group]}))?)
            .await
            .map(drop)
    }

    /// The connection as this job would use it, and the catalog reads that gating it would take.
    pub async fn needs_of(&self, file: &JobFile) -> Result<(Self, Vec<Query>)> {
        let job = file.parse(self).await?;
        Ok((self.for_job(&job), job.spec.queries(&Policy::default())))
    }
}
