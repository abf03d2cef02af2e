//! Recognises the jobs that cannot be gated, because Nomad gives them no deployment that could be held.

use super::{
    Nomad,
    client::release_of,
    spec::{Job, Spec},
    wire::Node,
};
use crate::{
    http::patiently,
    model::{Afterwards, Error, Quantity, Result, Shape, Ungated},
};

const AS_IT_IS: &str = "pass --allow-ungated to submit it as it is; nothing was submitted";

impl Nomad {
    /// Why the job cannot be gated, or `None` if it can. An error if the obstacle comes only from `shape`, that is,
    /// from flags such as `--canary`. `servers` must have been called first.
    pub(super) async fn ungated(&self, job: &Job, shape: &Shape) -> Result<Option<Ungated>> {
        let oldest = if job.spec.is_system() { self.oldest_agent().await? } else { None };
        let obstacle = |spec: &Spec| spec.obstacle().or_else(|| spec.system_obstacle(oldest));
        match obstacle(&job.shaped(shape).spec) {
            Some(refusal) if obstacle(&job.spec).is_some() => {
                Ok(Some(Ungated { refusal, afterwards: job.spec.afterwards(), is_expected: false }))
            }
            Some(refusal) => {
                Err(refusal.hint("leave out --canary; each batch is gated anyway. Nothing was submitted"))
            }
            None if job.spec.is_system() && matches!(shape.max_parallel, Some(Quantity::Percent(_))) => {
                Err(Error::usage("a system job has no count that --max-parallel could be a percentage of")
                    .hint("give a count; nothing was submitted"))
            }
            None => Ok(None),
        }
    }

    /// The oldest Nomad release among the ready clients and the servers. One old client is enough for the scheduler to
    /// make no deployment for a system job.
    async fn oldest_agent(&self) -> Result<Option<(u32, u32)>> {
        let nodes: Vec<Node> = patiently(|| self.http.read(self.get(&["nodes"]))).await?;
        let clients =
            nodes.iter().filter(|node| node.status == "ready").filter_map(|node| release_of(&node.version));
        Ok(clients.chain(self.oldest_release()).min())
    }
}

impl Spec {
    /// Why the job cannot be gated, whatever cluster it runs on.
    pub(super) fn obstacle(&self) -> Option<Error> {
        let unbatched = self.active_groups().find(|group| group.update.max_parallel == 0);
        let why = match (self.kind(), unbatched) {
            _ if self.periodic.is_some() => "it is periodic".into(),
            _ if self.parameterized_job.is_some() => "it is parameterized".into(),
            (kind, _) if self.is_batch() => format!("it is a {kind} job"),
            _ if self.stop => "it is marked as stopped".into(),
            (_, Some(group)) => {
                let refusal = no_deployment(self, &format!("group \"{}\" has max_parallel = 0", group.name));
                return Some(refusal.hint(format!("set max_parallel to 1 or more, or {AS_IT_IS}")));
            }
            _ if self.multiregion.is_some() => {
                let refusal =
                    Error::usage(format!("\"{}\" is a multiregion job, which cannot be gated", self.id));
                return Some(refusal.hint(AS_IT_IS));
            }
            _ => return None,
        };
        Some(no_deployment(self, &why).hint(AS_IT_IS))
    }

    fn system_obstacle(&self, oldest: Option<(u32, u32)>) -> Option<Error> {
        if let Some((major, minor)) = oldest.filter(|oldest| *oldest < (1, 11)) {
            let why = format!("it is a system job and Nomad {major}.{minor} is older than 1.11");
            return Some(no_deployment(self, &why).hint(AS_IT_IS));
        }
        (self.is_system() && self.active_groups().any(|group| group.update.canary > 0)).then(|| {
            Error::usage(
                "the canaries of a system job cannot be gated, because a pause does not hold their promotion",
            )
            .hint(format!("pass --canary 0, and each batch is gated anyway; or {AS_IT_IS}"))
        })
    }

    fn afterwards(&self) -> Afterwards {
        match self.stop || self.periodic.is_some() || self.parameterized_job.is_some() {
            false if self.is_batch() => Afterwards::Finishes,
            false if self.active_groups().any(|group| group.lasting_services().next().is_some()) => {
                Afterwards::Serves
            }
            _ => Afterwards::Nothing,
        }
    }
}

pub fn no_deployment(job: &Spec, why: &str) -> Error {
    Error::usage(format!("job \"{}\" gets no deployment to gate, because {why}", job.id))
}
