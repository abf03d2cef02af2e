//! From a drained node's hook until it is eligible again, and what went down with it is back.

use std::time::Duration;

use super::{
    messages::{Call, Command, Input, Probe, Reply},
    select::job_name,
    state::{Draining, Flow, INTERVAL},
};
use crate::{
    lifecycle::routine::reply_of,
    model::{
        CheckStatus, DrainRecord, Error, Key, Node, NodeAgent, NodeCommand, NodeInstance, Outcome, Result,
        Summary, span,
    },
};

/// For a system job to be placed on a node that is back.
const LONGEST_WAIT_FOR_PLACEMENT: Duration = Duration::from_secs(300);

/// Returns the agent that the node had.
pub async fn run_hook(
    drain: &mut Draining,
    node: &Node,
    record: &mut DrainRecord,
) -> Flow<Option<NodeAgent>> {
    drain.lock(node, drain.now()).await?;
    // Another drain may have put the node back while our lock was gone.
    let node = drain.read(node).await?;
    if node.is_eligible || node.instances.iter().any(|it| it.is_service && it.is_live) {
        drain.left_behind.take_if(|_| node.is_eligible);
        let error = Error::conflict(format!("{} was made eligible by someone else", node.name));
        return Err(error.hint("to drain it after all, run the same command again").into());
    }
    record.in_hand = Some(node.id.clone());
    store(drain, record, Some(&node)).await?;
    drain.note(None, format!("{} is drained; running the on-drained hook", node.name));
    let ended = drain.ask(Call::RunHook(node.clone().into()), reply_of!(Reply::HookEnded)).await;
    ended.map_err(|why| {
        Summary::new(Outcome::Failed, format!("the on-drained hook failed for {}: {why}", node.name))
    })?;
    record.hooked.insert(node.id.clone());
    drain.lock(&node, drain.now()).await?;
    store(drain, record, Some(&node)).await?;
    Ok(node.agent)
}

/// Makes the node eligible once it has been healthy for long enough.
pub async fn readmit(
    drain: &mut Draining,
    node: &Node,
    mut agent: Option<NodeAgent>,
    record: &mut DrainRecord,
) -> Flow<()> {
    let (name, soak, mut healthy_since) = (&node.name, drain.request.soak, None);
    loop {
        let asked = agent.clone().unwrap_or_else(|| NodeAgent { name: name.clone(), datacenter: None });
        let probe = drain.ask(Call::Probe(node.id.clone(), asked), reply_of!(Reply::Probed)).await;
        // A run that resumes while the node is away may not have known its agent.
        agent = probe.node.as_ref().ok().and_then(|node| node.agent.clone()).or(agent);
        let (trouble, now) = (trouble(&probe), drain.now());
        healthy_since = trouble.is_none().then(|| healthy_since.unwrap_or(now));
        if healthy_since.is_some_and(|since| now - since >= soak) {
            break;
        }
        drain.hold(
            None,
            match trouble {
                Some(why) => format!("{name} is not back: {why}"),
                None => format!("{name} is healthy, and must stay so for {}", span(soak)),
            },
        );
        drain.sleep(INTERVAL / 2).await;
    }
    drain.lock(node, drain.now()).await?;
    drain.apply(node, NodeCommand::SetEligible(true)).await?;
    drain.note(None, format!("{name} is back, and eligible again"));
    drain.left_behind = None;
    for (job, is_system) in &record.taken_down {
        await_return(drain, node, job, *is_system).await?;
    }
    drain.lock(node, drain.now()).await?;
    record.taken_down.clear();
    record.in_hand = None;
    record.done.insert(node.id.clone());
    Ok(store(drain, record, Some(node)).await?)
}

/// Puts on record what is about to go down with this node, since a run that resumes could no longer tell.
pub async fn note_what_goes_down(drain: &mut Draining, node: &Node, record: &mut DrainRecord) -> Flow<()> {
    let (known, node) = (record.taken_down.len(), drain.read(node).await?);
    let goes_down =
        |it: &&NodeInstance| it.is_live && (it.is_system || it.is_service && drain.is_forced(&it.job));
    record
        .taken_down
        .extend(node.instances.iter().filter(goes_down).map(|it| (it.job.clone(), it.is_system)));
    if record.taken_down.len() > known {
        drain.lock(&node, drain.now()).await?;
        store(drain, record, Some(&node)).await?;
    }
    Ok(())
}

/// Until a job that went down with the node passes the gate again. The next node may have its last instance.
async fn await_return(drain: &mut Draining, node: &Node, job: &Key, is_system: bool) -> Flow<()> {
    let since = drain.now();
    loop {
        let here = drain.read(node).await?.instances;
        let is_placed = !is_system || here.iter().any(|it| it.job == *job && it.is_live);
        let is_overdue = drain.now() - since >= LONGEST_WAIT_FOR_PLACEMENT;
        drain.port.send(Command::AwaitJob(job.clone()));
        let end = loop {
            if let Input::JobEnded(_, end) = drain.port.next().await {
                break end;
            }
        };
        match end.outcome {
            // It has been stopped or removed since.
            Outcome::Unchanged => return Ok(()),
            // What a revert has left is good too.
            Outcome::Succeeded | Outcome::Reverted if is_placed => return Ok(()),
            Outcome::Succeeded | Outcome::Reverted if is_overdue => {
                let message = format!("Nomad has not placed {} on {} again", job_name(job), node.name);
                let hint = "if its constraints no longer fit that node, name the remaining nodes in a new drain; otherwise fix the job, and run the same command again";
                return Err(Summary::new(Outcome::Unplaced, message).hint(hint).into());
            }
            Outcome::Succeeded | Outcome::Reverted | Outcome::Superseded => {
                drain.hold(Some(job), format!("it is not back on {} yet", node.name));
                drain.sleep(INTERVAL).await;
            }
            _ => {
                let message = format!(
                    "{} went down with {}, and is not back: {}",
                    job_name(job),
                    node.name,
                    end.message
                );
                let hint = "fix or stop that job, and run the same command again";
                return Err(Summary::new(end.outcome, message).hint(hint).into());
            }
        }
    }
}

/// With a node, the write goes through only while that node's lock is ours.
pub async fn store(drain: &Draining, record: &DrainRecord, node: Option<&Node>) -> Result<()> {
    let call = Call::Store { record: record.clone(), under_lock_of: node.map(|node| node.id.clone()) };
    drain.ask(call, reply_of!(Reply::Done)).await
}

/// The server that we ask may be the very node, so an error is only a reason to wait.
fn trouble(Probe { node, answer, checks }: &Probe) -> Option<String> {
    let node = match node {
        Ok(node) => node,
        Err(error) => return Some(format!("cannot see: {error}")),
    };
    match (&node.trouble, answer, checks) {
        (Some(status), ..) => Some(format!("Nomad says that it is {status}")),
        (_, Err(_), _) => Some("its Nomad client does not answer".into()),
        (_, _, Err(error)) => Some(format!("cannot see: {error}")),
        _ if node.agent.is_none() => Some("Nomad finds no Consul agent on it".into()),
        (_, _, Ok(checks)) if checks.is_empty() => Some("it is not in the catalog".into()),
        (_, _, Ok(checks)) => {
            let check = checks.iter().find(|check| check.status != CheckStatus::Passing)?;
            Some(format!("its check \"{}\" is {}", check.name, check.status))
        }
    }
}
