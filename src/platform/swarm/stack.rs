//! The services of a compose file, as `docker stack deploy` would write them.

use super::{Swarm, Wanted, compare::is_alike, docker_cli::Composed};
use crate::model::Result;

const IMAGE_LABEL: &str = "com.docker.stack.image";

impl Swarm {
    /// The services of the compose files, sorted by name. No service is written, but unless this is a dry run, the
    /// stack's networks, secrets and configs are created.
    pub async fn compose(
        &self,
        stack: &str,
        files: &[String],
        logs_in: bool,
        is_dry_run: bool,
    ) -> Result<Vec<Composed>> {
        let mut arguments = vec!["stack", "deploy"];
        arguments.extend(files.iter().flat_map(|file| ["--compose-file", file]));
        arguments.extend(logs_in.then_some("--with-registry-auth"));
        arguments.extend(["--", stack]);
        let mut all = self.overhear(&arguments, is_dry_run).await?;
        all.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(all)
    }
}

impl Composed {
    pub fn name(&self) -> &str {
        self.spec.name()
    }

    pub fn wanted(&self) -> Wanted {
        Wanted::Composed(self.spec.clone())
    }

    pub fn is_gateable(&self) -> bool {
        self.spec.refuse_unreplicated().is_ok()
    }

    /// Whether Swarm already has this spec. It is asked of a service that cannot be gated, which is a problem only if
    /// it changes.
    pub async fn is_unchanged(&self) -> Result<bool> {
        let (mut new, stored) =
            (self.swarm.filled_in(self.spec.clone()).await?, self.swarm.service(self.name()).await?);
        let Some(stored) = stored else { return Ok(false) };
        // `docker service update --image` does not keep this label up to date.
        new.0["Labels"][IMAGE_LABEL] = stored.spec.0["Labels"][IMAGE_LABEL].clone();
        Ok(is_alike(&new.0, &stored.spec.0))
    }

    pub async fn create(&self) -> Result<()> {
        self.swarm.create(&self.spec).await.map(drop)
    }
}
