//! Whether every job on the nodes can move. Nothing has been changed yet.

use std::collections::BTreeSet;

use super::{
    messages::{Command, Input},
    moves::{in_one_sentence, purpose},
    room::Fit,
    select::{is_named, job_name},
    state::{Draining, Flow},
};
use crate::{
    lifecycle::request::Maintain,
    model::{Event, Key, Node, Outcome, Summary},
};

/// It reads each node afresh, and leaves it so in `nodes`.
pub async fn check(drain: &Draining, nodes: &mut [Node]) -> Flow<()> {
    let (all, mut refusals) = (Vec::from_iter(nodes.iter().map(|node| node.id.clone())), Vec::new());
    // A node that an earlier run has left ineligible is back before the next one goes, but no plan can count on it yet.
    let mut lacks_a_node = false;
    for node in nodes.iter_mut() {
        *node = drain.read(node).await?;
        drain.refuse_other_drain(node)?;
        // Without a hook, none of the nodes comes back.
        let avoids = if drain.request.has_hook { vec![node.id.clone()] } else { all.clone() };
        refusals.extend(cut_off(node));
        let mut of_jobs = check_jobs(drain, node, avoids).await;
        if of_jobs.is_empty() && drain.request.has_hook {
            of_jobs.extend(Fit::off(drain, std::slice::from_ref(node)).await?.refusal(&node.name));
        }
        for refusal in of_jobs {
            match refusal.outcome == Outcome::Unplaced && lacks_a_node {
                true => drain.note(
                    None,
                    format!("for now, {}; this is checked again when the node's turn comes", refusal.message),
                ),
                false => refusals.push(refusal),
            }
        }
        lacks_a_node |= drain.request.has_hook && !node.is_eligible;
    }
    if refusals.is_empty() && !drain.request.has_hook {
        let names = Vec::from_iter(nodes.iter().map(|node| node.name.as_str())).join(", ");
        refusals.extend(Fit::off(drain, nodes).await?.refusal(&names));
    }
    let is_there =
        |name: &&String| nodes.iter().flat_map(|node| &node.instances).any(|it| is_named(&it.job, name));
    for name in drain.request.forced.iter().filter(|name| !is_there(name)) {
        drain.tell(
            None,
            Event::Warning(format!("--force-job names \"{name}\", which is on none of the nodes")),
        );
    }
    let hint = "nothing was changed; --force-job JOB lets a job go down with its node";
    in_one_sentence(refusals).map_or(Ok(()), |refusal| Err(refusal.hint(hint).into()))
}

/// Nomad cannot stop what runs on a node that is disconnected.
fn cut_off(node: &Node) -> Option<Summary> {
    let unseen = node.instances.iter().filter(|it| it.is_disconnected && !it.has_ended);
    let jobs = Vec::from_iter(unseen.map(|it| job_name(&it.job)).collect::<BTreeSet<String>>()).join(", ");
    let message = format!("{} is disconnected, and these may still be running there: {jobs}", node.name);
    (!jobs.is_empty()).then(|| Summary::new(Outcome::Unplaced, message).hint("wait until it is back"))
}

/// Has the move of each job planned. Returns the refusals.
async fn check_jobs(drain: &Draining, node: &Node, avoids: Vec<String>) -> Vec<Summary> {
    let is_quiet = !drain.request.dry_run;
    let say = |job: Option<&Key>, words: &str| {
        if !is_quiet {
            drain.note(job, words);
        }
    };
    let jobs: BTreeSet<(&Key, bool)> =
        node.instances.iter().filter(|it| it.is_live).map(|it| (&it.job, it.is_service)).collect();
    let what = if jobs.is_empty() && cut_off(node).is_none() {
        "nothing runs there"
    } else {
        "these jobs run there"
    };
    say(None, &format!("{} ({:.8}): {what}", node.name, node.id));
    let (mut running, mut refusals) = (0, Vec::new());
    for (key, is_service) in jobs {
        if !is_service {
            say(Some(key), "it is left to Nomad's own drain, once the services have moved");
        } else if drain.is_forced(key) {
            say(
                Some(key),
                "it would be stopped without the gate (--force-job), so clients can lose requests",
            );
        } else {
            let ask = Maintain { avoids: avoids.clone(), ..Maintain::new(purpose(node), true) };
            drain.port.send(Command::MoveJob { key: key.clone(), ask, is_quiet });
            running += 1;
        }
    }
    while running > 0 {
        let Input::JobEnded(key, summary) = drain.port.next().await else { continue };
        running -= 1;
        let said = summary.message.trim_start_matches("dry run: ");
        match summary.outcome {
            Outcome::Unchanged | Outcome::Planned => say(Some(&key), said),
            Outcome::Superseded => say(Some(&key), &format!("{said}, which the drain would wait for")),
            _ => {
                let message = format!("{} cannot leave {}: {said}", job_name(&key), node.name);
                refusals.push(Summary { message, ..summary });
            }
        }
    }
    refusals
}
