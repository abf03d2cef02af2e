//! Checks of the connection to Nomad and of its token, none of which changes anything.

use serde_json::json;

use super::{Nomad, client::stored, register::Extras, spec::Job};
use crate::model::{Error, ErrorKind, Policy, Query, Result, Shape};

const PROBE: &str = "sluicegate-doctor";
const IMPOSSIBLE_INDEX: u64 = 1 << 53;

impl Nomad {
    pub fn address(&self) -> &str {
        self.http.address()
    }

    /// Checks that Nomad answers at this address. The token needs no rights for that.
    pub async fn ping(&self) -> Result<()> {
        self.http.read::<String>(self.get(&["status", "leader"])).await?;
        // Consul answers that request too, so a second one makes sure that this is Nomad.
        Ok(self.http.read::<Vec<String>>(self.get(&["regions"])).await.map(drop)?)
    }

    /// The oldest release among the servers of this region.
    pub async fn release(&self) -> Result<String> {
        self.servers().await?;
        Ok(self
            .oldest_release()
            .map_or_else(|| "of unknown version".into(), |(major, minor)| format!("{major}.{minor}")))
    }

    pub async fn prove_may_read(&self) -> Result<()> {
        self.history(PROBE).await.map(drop)
    }

    pub async fn prove_may_submit(&self) -> Result<()> {
        let task = json!({"Name": "probe", "Driver": "raw_exec", "Config": {"command": "true"}});
        let group = json!({"Name": "probe", "Count": 0, "Tasks": [task]});
        let probe = stored(json!({"ID": PROBE, "Datacenters": ["dc1"], "TaskGroups": [group]}))?;
        match self.plan(&probe).await {
            Err(error) if error.message.contains("nonexistent namespace") => {
                Err(Error::usage(format!("Nomad has no namespace \"{}\"", self.namespace()))
                    .hint("check --namespace, NOMAD_NAMESPACE and the job's namespace"))
            }
            planned => planned.map(drop),
        }
    }

    /// Tests the token's rights to the job's volumes and plugins. `None` if the job has none.
    ///
    /// The test submits the job with a modify index that no job has. Nomad checks the rights first, so a conflict
    /// proves them, and nothing is stored.
    pub async fn prove_may_mount(&self, job: &Job) -> Option<Result<()>> {
        if job.volume_rules(self.namespace()).is_empty() {
            return None;
        }
        Some(match self.register(job, IMPOSSIBLE_INDEX, &Extras::default()).await {
            Err(error) if error.kind == ErrorKind::Conflict => Ok(()),
            result => result.map(drop),
        })
    }

    /// The connection as this job would use it, and the catalog reads that gating it would take.
    pub fn needs_of(&self, job: &Job, shape: &Shape, allows_ungated: bool) -> Result<(Self, Vec<Query>)> {
        job.shaped(shape).spec.obstacle().filter(|_| !allows_ungated).map_or(Ok(()), Err)?;
        Ok((self.for_job(job), job.spec.queries(&Policy::default())))
    }
}
