//! From marking a node ineligible until nothing runs on it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    moves::move_jobs,
    select::job_name,
    state::{Draining, Flow, INTERVAL},
};
use crate::model::{Error, Event, InstanceId, Key, Moment, Node, NodeCommand, NodeInstance};

/// `unfinished` are the jobs whose move off this node an earlier drain has left failed or open.
pub async fn empty(drain: &mut Draining, node: &Node, unfinished: &[Key]) -> Flow<()> {
    let (mut moved, mut forced, mut has_drained) = (BTreeSet::new(), BTreeSet::new(), false);
    let mut node = drain.read(node).await?;
    drain.refuse_other_drain(&node)?;
    drain.leave_ineligible(&node);
    if node.is_eligible {
        node = read_after(drain, &node, Some(NodeCommand::SetEligible(false))).await?;
    }
    loop {
        let due = due_moves(drain, &node, unfinished, &moved);
        let doomed: Vec<&NodeInstance> = node
            .instances
            .iter()
            .filter(|it| {
                it.is_service && it.is_live && drain.is_forced(&it.job) && !is_needed(&it.job, &node)
            })
            .collect();
        // A service may need a system job, such as its proxy, until its shutdown delay is over.
        let is_awaited = |it: &&NodeInstance| !it.has_ended && (it.is_service || has_drained);
        let left: BTreeSet<String> =
            node.instances.iter().filter(is_awaited).map(|it| job_name(&it.job)).collect();

        let command = if !due.is_empty() {
            for job in due.keys().filter(|job| moved.contains(*job)) {
                drain.note(
                    Some(job),
                    format!("an instance runs on {} after all, so it is moved again", node.name),
                );
            }
            move_jobs(drain, &node, due, &mut moved).await?;
            None
        } else if doomed.iter().any(|it| !forced.contains(&it.id)) {
            forced.extend(doomed.iter().map(|it| it.id.clone()));
            Some(force(drain, &doomed))
        } else if left.is_empty() && !has_drained {
            has_drained = true;
            // Another would move the deadline.
            (!node.is_draining).then_some(NodeCommand::Drain(drain.request.deadline))
        } else if left.is_empty() && !node.is_draining {
            return Ok(());
        } else {
            if !left.is_empty() {
                drain.hold(
                    None,
                    format!("still running on {}: {}", node.name, Vec::from_iter(left).join(", ")),
                );
            }
            drain.sleep(INTERVAL / 2).await;
            None
        };
        node = read_after(drain, &node, command).await?;
    }
}

/// The node after this command, unless the drain cannot go on. Only a read tells whether it is left ineligible.
async fn read_after(drain: &mut Draining, node: &Node, command: Option<NodeCommand>) -> Flow<Node> {
    let refusal = match command {
        Some(command) => drain.apply(node, command).await.err(),
        None => None,
    };
    let node = drain.read(node).await?;
    drain.refuse_other_drain(&node)?;
    let reopened = node.is_eligible.then(|| {
        drain.left_behind = None;
        Error::conflict(format!("{} was made eligible by someone else", node.name))
            .hint("to drain it after all, run the same command again")
    });
    refusal.or(reopened).map_or(Ok(node), |error| Err(error.into()))
}

/// With the time at which to try each. A job whose last instance has stopped may still have a move to finish.
fn due_moves(
    drain: &Draining,
    node: &Node,
    unfinished: &[Key],
    moved: &BTreeSet<Key>,
) -> BTreeMap<Key, Moment> {
    let here = node.instances.iter().filter(|it| it.is_service && (it.is_live || !moved.contains(&it.job)));
    let jobs = here.map(|it| &it.job).chain(unfinished.iter().filter(|job| !moved.contains(*job)));
    // One that is back after its move was placed before the mark. It is tried again, though not at once.
    let timed = |job: &Key| (job.clone(), drain.now() + INTERVAL * u32::from(moved.contains(job)));
    jobs.filter(|job| !drain.is_forced(job) && !is_needed(job, node)).map(timed).collect()
}

/// A storage plugin stays until the other services have ended, since their volumes cannot be detached without it.
fn is_needed(job: &Key, node: &Node) -> bool {
    let is_plugin = |job: &Key| node.instances.iter().any(|it| it.job == *job && it.is_storage_plugin);
    is_plugin(job) && node.instances.iter().any(|it| it.is_service && !it.has_ended && !is_plugin(&it.job))
}

fn force(drain: &Draining, doomed: &[&NodeInstance]) -> NodeCommand {
    for job in doomed.iter().map(|it| &it.job).collect::<BTreeSet<&Key>>() {
        drain.tell(
            Some(job),
            Event::Warning("stopping its instances there without the gate (--force-job)".into()),
        );
    }
    NodeCommand::Stop(doomed.iter().map(|it| it.id.clone()).collect::<Vec<InstanceId>>())
}
