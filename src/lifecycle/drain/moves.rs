//! Moves the jobs of one node, side by side if there is room for all.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    messages::{Command, Input},
    room::Fit,
    select::job_name,
    state::{Draining, Flow, INTERVAL},
};
use crate::{
    lifecycle::request::Maintain,
    model::{Event, Key, Moment, Node, Outcome, Purpose, Summary},
};

/// A job that has no place is planned anew each time.
const PLAN_INTERVAL: u32 = 5;

pub fn purpose(node: &Node) -> Purpose {
    Purpose::Drain { node: node.name.clone(), node_id: node.id.clone() }
}

/// `waiting` says when each job is to be tried. Returns once all have moved, and adds them to `moved`.
pub async fn move_jobs(
    drain: &mut Draining,
    node: &Node,
    mut waiting: BTreeMap<Key, Moment>,
    moved: &mut BTreeSet<Key>,
) -> Flow<()> {
    let (mut running, mut failures) = (0, Vec::new());
    let is_contested = waiting.len() > 1 && Fit::off(drain, std::slice::from_ref(node)).await?.is_contested();
    if is_contested {
        drain.note(None, "the jobs could compete for room, so they move one after another");
    }
    while running + waiting.len() > 0 {
        let most = if is_contested { usize::from(running == 0) } else { usize::MAX };
        for (key, _) in waiting.extract_if(.., |_, time| drain.port.has_come(*time)).take(most) {
            let ask = Maintain { avoids: vec![node.id.clone()], ..Maintain::new(purpose(node), false) };
            let is_quiet = drain.waits.contains_key(&Some(key.clone()));
            drain.port.send(Command::MoveJob { key, ask, is_quiet });
            running += 1;
        }
        let Input::JobEnded(key, summary) = drain.port.next().await else { continue };
        running -= 1;
        let Summary { outcome, message, hint, .. } = &summary;
        let why = hint.as_ref().map_or_else(|| message.clone(), |hint| format!("{message}; {hint}"));
        match outcome {
            Outcome::Succeeded | Outcome::Unchanged => {
                drain.waits.remove(&Some(key.clone()));
                if *outcome == Outcome::Succeeded {
                    drain.note(Some(&key), why);
                }
                moved.insert(key);
            }
            Outcome::Superseded => {
                drain.hold(Some(&key), format!("waiting, because {why}"));
                waiting.insert(key, drain.now() + INTERVAL);
            }
            Outcome::Unplaced => {
                drain.hold(Some(&key), format!("{why}, or run again with --force-job {}", job_name(&key)));
                waiting.insert(key, drain.now() + PLAN_INTERVAL * INTERVAL);
            }
            _ => {
                drain.tell(Some(&key), Event::Warning(message.clone()));
                failures.push(summary);
            }
        }
        // After a failure, the moves that are under way finish, and no other begins.
        waiting.retain(|_, _| failures.is_empty());
    }
    in_one_sentence(failures).map_or(Ok(()), |failure| Err(failure.into()))
}

/// Each comes with its own way out.
pub fn in_one_sentence(mut refusals: Vec<Summary>) -> Option<Summary> {
    refusals.sort_by(|a, b| a.message.cmp(&b.message));
    let outcome = refusals.iter().map(|it| it.outcome).min_by_key(|outcome| outcome.exit_code())?;
    let words =
        |it: Summary| it.hint.map_or_else(|| it.message.clone(), |hint| format!("{} ({hint})", it.message));
    Some(Summary::new(outcome, refusals.into_iter().map(words).collect::<Vec<String>>().join("; ")))
}
