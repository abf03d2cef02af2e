//! Whether the jobs that leave a node fit elsewhere together. The platform plans each as if it were the only one.

use super::{
    messages::{Call, Reply},
    state::Draining,
};
use crate::{
    lifecycle::routine::reply_of,
    model::{Node, Outcome, Resources, Result, Summary},
};

/// What has to move, and what the nodes that it can move to have left.
pub struct Fit {
    sizes: Vec<Resources>,
    /// Only of the nodes that could take one of them.
    room: Vec<Resources>,
    is_one_job: bool,
}

impl Fit {
    /// For the services on these nodes, none of which takes any.
    pub async fn off(drain: &Draining, nodes: &[Node]) -> Result<Self> {
        let all = nodes.iter().flat_map(|node| &node.instances);
        let moving =
            Vec::from_iter(all.filter(|it| it.is_service && it.is_live && !drain.is_forced(&it.job)));
        let sizes = Vec::from_iter(moving.iter().map(|it| it.size));
        if moving.iter().all(|it| it.job == moving[0].job) {
            return Ok(Self { sizes, room: Vec::new(), is_one_job: true });
        }
        let mut room = drain.ask(Call::ReadRoom, reply_of!(Reply::RoomRead)).await?;
        room.retain(|id, free| {
            nodes.iter().all(|node| node.id != *id) && sizes.iter().any(|size| free.holds(*size))
        });
        Ok(Self { sizes, room: room.into_values().collect(), is_one_job: false })
    }

    /// Only if no placement could do. `from` names the nodes.
    pub fn refusal(&self, from: &str) -> Option<Summary> {
        let (needed, free): (Resources, Resources) =
            (self.sizes.iter().copied().sum(), self.room.iter().copied().sum());
        (!self.is_one_job && !free.holds(needed)).then(|| {
            let message = format!(
                "the jobs on {from} need {needed} together, and the other nodes have {free} for them"
            );
            Summary::new(Outcome::Unplaced, message)
        })
    }

    /// Whether one job could take the place that another was planned with. Any node may be the only one that they can
    /// all use, and an extra instance doubles what each needs.
    pub fn is_contested(&self) -> bool {
        let most: Resources = self.sizes.iter().chain(&self.sizes).copied().sum();
        self.room.iter().any(|free| !free.holds(most))
    }
}
