//! From marking a node ineligible until nothing runs on it.

use std::{collections::BTreeSet, sync::Arc};

use super::{Call, Command, Drain, INTERVAL, Stage, job_name};
use crate::model::{
    DrainRecord, Error, Event, InstanceId, Key, LeftBehind, Node, NodeCommand, NodeInstance, Outcome,
    Purpose, Result, RolloutName, Summary,
};

/// A job that has no place is planned anew each time.
const PLAN_INTERVAL: u32 = 5;

#[derive(Default)]
pub struct Emptying {
    is_marked: bool,
    /// Of the last command.
    refusal: Option<Error>,
    /// Their lifecycle has ended well. A job whose last instance has stopped may still have a move to finish.
    visited: BTreeSet<Key>,
    has_forced: bool,
    has_drained: bool,
}

impl Drain {
    pub(super) fn begin_node(&mut self) -> Result<()> {
        let Some(Node { id, name, agent, .. }) = self.nodes.get(self.position).cloned() else {
            self.stage = Stage::ClearingRecord;
            return if self.request.has_hook {
                self.call(Call::Store { record: DrainRecord::default(), under_lock_of: None })
            } else {
                self.succeed()
            };
        };
        let purpose = Some(Arc::new(Purpose::Drain { node: name.clone(), node_id: id.clone() }));
        let title = RolloutName { target: name.clone(), purpose, ..RolloutName::default() };
        self.commands.push(Command::Tell(None, Event::Started { title, is_revert: false }));
        self.waits.clear();
        if self.record.hooked.contains(&id) {
            self.leave_ineligible();
            self.stage = Stage::Returning(agent, None);
            return self.probe(std::time::Duration::ZERO);
        }
        self.stage = Stage::Emptying(Emptying::default());
        self.read_node()
    }

    fn leave_ineligible(&mut self) {
        let Node { id, name, .. } = self.node();
        let left = LeftBehind {
            what: format!("{name} is left ineligible"),
            hint: Some(format!(
                "to go on, run the same command again; to put the node back, run `nomad node drain -disable {id}`, and `sluicegate status` shows any move that is unfinished"
            )),
        };
        self.commands.push(Command::LeaveBehind(self.left_behind.insert(left).clone()));
    }

    /// The next read tells whether the node is left ineligible.
    pub(super) fn applied(&mut self, result: Result<()>) -> Result<()> {
        if let Stage::Emptying(state) = &mut self.stage {
            state.refusal = result.err();
        }
        self.read_node()
    }

    /// Takes the next step that the node calls for.
    pub(super) fn empty(&mut self, node: Node) -> Result<()> {
        self.refuse_other_drain(&node)?;
        if self.left_behind.is_none() {
            self.leave_ineligible();
        }
        let (gated, forced): (Vec<&NodeInstance>, Vec<&NodeInstance>) =
            node.instances.iter().filter(|it| it.is_service).partition(|it| !self.is_forced(&it.job));
        let earlier = self.earlier_moves.iter().filter(|(id, job)| *id == node.id && !self.is_forced(job));
        let earlier: Vec<Key> = earlier.map(|(_, job)| job.clone()).collect();
        let was_reopened = self
            .conflict("was made eligible by someone else")
            .hint("to drain it after all, run the same command again");
        let Stage::Emptying(state) = &mut self.stage else { return Ok(()) };
        let apply = |command: NodeCommand| Call::Apply(node.id.clone(), command);
        let was_marked = std::mem::replace(&mut state.is_marked, true);
        if let Some(error) = state.refusal.take().or((node.is_eligible && was_marked).then_some(was_reopened))
        {
            self.left_behind.take_if(|_| node.is_eligible);
            return Err(error);
        }
        if node.is_eligible {
            return self.call(apply(NodeCommand::SetEligible(false)));
        }
        // One that is back after its move was placed before the mark. It is tried again, though not at once.
        let due = gated.iter().filter(|it| it.is_live || !state.visited.contains(&it.job));
        let due = due.map(|it| {
            (it.job.clone(), Some(self.now + INTERVAL * u32::from(state.visited.contains(&it.job))))
        });
        self.jobs.extend(due);
        let unvisited = earlier.into_iter().filter(|job| !state.visited.contains(job));
        self.jobs.extend(unvisited.map(|job| (job, Some(self.now))));
        if !self.jobs.is_empty() {
            return Ok(());
        }
        let doomed: Vec<InstanceId> = forced.iter().filter(|it| it.is_live).map(|it| it.id.clone()).collect();
        if !doomed.is_empty() && !std::mem::replace(&mut state.has_forced, true) {
            for job in forced.iter().filter(|it| it.is_live).map(|it| &it.job).collect::<BTreeSet<&Key>>() {
                let warning =
                    Event::Warning("stopping its instances there without the gate (--force-job)".into());
                self.commands.push(Command::Tell(Some(job.clone()), warning));
            }
            return self.call(apply(NodeCommand::Stop(doomed)));
        }
        // A service may need a system job, such as its proxy, until its shutdown delay is over.
        let is_awaited = |it: &&NodeInstance| !it.has_ended && (it.is_service || state.has_drained);
        let left: BTreeSet<String> =
            node.instances.iter().filter(is_awaited).map(|it| job_name(&it.job)).collect();
        if left.is_empty() && !std::mem::replace(&mut state.has_drained, true) {
            // Another would move the deadline.
            return match node.is_draining {
                true => self.read_node(),
                false => self.call(apply(NodeCommand::Drain(self.request.deadline))),
            };
        }
        if left.is_empty() && !node.is_draining {
            return self.drained(node);
        }
        if !left.is_empty() {
            self.hold(None, format!("still running on {}: {}", node.name, Vec::from_iter(left).join(", ")));
        }
        self.call_after(INTERVAL / 2, Call::Read(node.id))
    }

    pub(super) fn job_ended(&mut self, key: Key, summary: Summary) -> Result<()> {
        let Summary { outcome, message, hint, .. } = &summary;
        let why = hint.as_ref().map_or_else(|| message.clone(), |hint| format!("{message}; {hint}"));
        self.jobs.remove(&key);
        match (outcome, &mut self.stage) {
            (Outcome::Succeeded | Outcome::Unchanged, Stage::Emptying(state)) => {
                state.visited.insert(key.clone());
                self.waits.remove(&Some(key.clone()));
                if *outcome == Outcome::Succeeded {
                    self.note(Some(&key), why);
                }
            }
            (Outcome::Superseded, _) => {
                self.hold(Some(&key), format!("waiting, because {why}"));
                self.jobs.insert(key, Some(self.now + INTERVAL));
            }
            (Outcome::Unplaced, _) => {
                self.hold(Some(&key), format!("{why}, or run again with --force-job {}", job_name(&key)));
                self.jobs.insert(key, Some(self.now + PLAN_INTERVAL * INTERVAL));
            }
            _ => {
                self.commands.push(Command::Tell(Some(key), Event::Warning(message.clone())));
                self.refusals.push(summary);
            }
        }
        // After a failure, the moves that are under way finish, and no other begins.
        self.jobs.retain(|_, retry| retry.is_none() || self.refusals.is_empty());
        if !self.jobs.is_empty() {
            return Ok(());
        }
        match self.all_refusals() {
            Some(failure) => self.give_up(failure),
            None => self.read_node()?,
        }
        Ok(())
    }
}
