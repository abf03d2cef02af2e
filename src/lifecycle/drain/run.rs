//! A drain from its first read to its end.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    check::check,
    empty::empty,
    messages::{Call, Command, Input, Reply, Request},
    moves::purpose,
    readmit::{note_what_goes_down, readmit, run_hook, store},
    select::select,
    state::{Draining, Flow},
};
use crate::{
    lifecycle::routine::{Routine, reply_of},
    model::{DrainRecord, Event, Key, LeftBehind, Node, Outcome, Purpose, Record, RolloutName, Summary},
};

pub type Drain = Routine<Input, Command>;

impl Drain {
    pub fn new(request: Request) -> Self {
        Self::of(|port| async move {
            let mut drain = Draining { port, request, waits: BTreeMap::new(), left_behind: None };
            let summary =
                run(&mut drain).await.unwrap_or_else(|failure| with_left(*failure, drain.left_behind));
            drain.port.send(Command::Finish(summary));
        })
    }
}

async fn run(drain: &mut Draining) -> Flow<Summary> {
    let Request { has_hook, dry_run, .. } = drain.request;
    let all = drain.ask(Call::List, reply_of!(Reply::Listed)).await?;
    let mut nodes = select(&drain.request.selection, all, recall(drain).await?.in_hand.as_deref())?;
    let since = drain.now();
    for node in nodes.iter().filter(|_| has_hook && !dry_run) {
        drain.lock(node, since).await?;
    }
    let mut record = skip_finished(drain, &mut nodes).await?;
    check(drain, &mut nodes).await?;
    if dry_run {
        return Ok(Summary::new(Outcome::Planned, "dry run: nothing was changed"));
    }
    let jobs = drain.ask(Call::RecallJobs, reply_of!(Reply::RecalledJobs)).await?;
    for node in &nodes {
        drain_node(drain, node, &unfinished_moves(node, &jobs), &mut record).await?;
    }
    if has_hook {
        store(drain, &DrainRecord::default(), None).await?;
    }
    Ok(success(&nodes, has_hook))
}

/// The record of an earlier run, if that counts.
async fn recall(drain: &Draining) -> Flow<DrainRecord> {
    match drain.request.has_hook && !drain.request.starts_over {
        true => Ok(drain.ask(Call::Recall, reply_of!(Reply::Recalled)).await?),
        false => Ok(DrainRecord::default()),
    }
}

/// Leaves out the nodes that an earlier run has finished, and returns that run's record as it is under our locks.
async fn skip_finished(drain: &Draining, nodes: &mut Vec<Node>) -> Flow<DrainRecord> {
    let record = recall(drain).await?;
    let done: Vec<String> =
        nodes.extract_if(.., |node| record.done.contains(&node.id)).map(|node| node.name).collect();
    if !done.is_empty() {
        drain.note(None, format!("resuming after {}; --start-over would drain those again", done.join(", ")));
    }
    Ok(record)
}

/// Nomad collects the instances that have left a node, and then only a job's record tells of its move.
fn unfinished_moves(node: &Node, jobs: &[(Key, Record)]) -> Vec<Key> {
    let is_unfinished = |record: &Record| {
        let change = record.without_version.as_deref().unwrap_or(&record.change);
        let purpose = change.maintenance.as_ref().map(|maintenance| &maintenance.purpose);
        matches!(purpose, Some(Purpose::Drain { node_id, .. }) if *node_id == node.id)
            && (change.failure.is_some() || change.outcome.is_none())
    };
    jobs.iter().filter(|(_, record)| is_unfinished(record)).map(|(job, _)| job.clone()).collect()
}

async fn drain_node(
    drain: &mut Draining,
    node: &Node,
    unfinished: &[Key],
    record: &mut DrainRecord,
) -> Flow<()> {
    let title = RolloutName {
        target: node.name.clone(),
        purpose: Some(Arc::new(purpose(node))),
        ..RolloutName::default()
    };
    drain.tell(None, Event::Started { title, is_revert: false });
    drain.waits.clear();
    if record.hooked.contains(&node.id) {
        drain.leave_ineligible(node);
        return readmit(drain, node, node.agent.clone(), record).await;
    }
    if drain.request.has_hook {
        note_what_goes_down(drain, node, record).await?;
    }
    empty(drain, node, unfinished).await?;
    if drain.request.has_hook {
        let agent = run_hook(drain, node, record).await?;
        return readmit(drain, node, agent, record).await;
    }
    drain.note(None, format!("{} is drained", node.name));
    drain.left_behind = None;
    Ok(())
}

fn success(nodes: &[Node], has_hook: bool) -> Summary {
    let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
    match (nodes, has_hook) {
        ([], _) => Summary::new(Outcome::Unchanged, "every node was done already"),
        (_, true) => {
            Summary::new(Outcome::Succeeded, format!("drained, and eligible again: {}", names.join(", ")))
        }
        (nodes, false) => {
            let id = if let [node] = nodes { &node.id } else { "ID" };
            Summary::new(Outcome::Succeeded, format!("drained, and left ineligible: {}", names.join(", ")))
                .hint(format!("to put a node back, run: nomad node eligibility -enable {id}"))
        }
    }
}

fn with_left(summary: Summary, left: Option<LeftBehind>) -> Summary {
    let Some(LeftBehind { what, hint }) = left else { return summary };
    let hint = summary.hint.iter().chain(&hint).cloned().reduce(|first, second| format!("{first}; {second}"));
    Summary { message: format!("{}; {what}", summary.message), hint, ..summary }
}
