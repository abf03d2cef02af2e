//! Which nodes are meant, and whether every job on them can move. Nothing has been changed yet.

use std::{collections::BTreeSet, time::Duration};

use super::{Call, Command, Drain, INTERVAL, Selection, Stage, job_name};
use crate::model::{
    DrainRecord, Error, Event, Key, Lock, Moment, Node, Outcome, Purpose, Record, Result, StoreError, Summary,
};

/// A lock that outlasts its expiry by this has a live holder.
const MARGIN: Duration = Duration::from_secs(5);
const MOST_NAMED: usize = 20;

impl Drain {
    pub(super) fn listed(&mut self, all: Vec<Node>) -> Result<()> {
        self.nodes = select(&self.request.selection, all)?;
        if self.request.has_hook && !self.request.dry_run {
            self.stage = Stage::Locking(self.now);
            return self.call(Call::Lock(self.node().id.clone()));
        }
        self.recall()
    }

    /// Two drains must not run their hooks on one node, or put it back while the other reboots it.
    pub(super) fn locked(
        &mut self,
        result: Result<(), StoreError>,
        ttl: Duration,
        since: Moment,
    ) -> Result<()> {
        match result {
            Err(StoreError::LockLost) if self.now - since < Lock::longest_expiry(ttl) + MARGIN => {
                self.hold(
                    None,
                    format!("another drain has locked {}; waiting in case it has died", self.node().name),
                );
                self.call_after(INTERVAL, Call::Lock(self.node().id.clone()))
            }
            Err(StoreError::LockLost) => {
                Err(self.conflict("is locked by another drain").hint(match self.stage {
                    Stage::Locking(_) => "nothing was changed; wait for that to end",
                    _ => "wait for that to end",
                }))
            }
            Err(error) => Err(error.into()),
            Ok(()) => self.after_lock(),
        }
    }

    fn after_lock(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.stage, Stage::Recalling) {
            Stage::Relocking(_, next) => {
                self.stage = next.0;
                self.call(next.1)
            }
            locking if self.position + 1 < self.nodes.len() => {
                (self.stage, self.position) = (locking, self.position + 1);
                self.call(Call::Lock(self.node().id.clone()))
            }
            _ => self.recall(),
        }
    }

    fn recall(&mut self) -> Result<()> {
        self.stage = Stage::Recalling;
        if self.request.has_hook && !self.request.starts_over {
            return self.call(Call::Recall);
        }
        self.recalled(DrainRecord::default())
    }

    pub(super) fn recalled(&mut self, record: DrainRecord) -> Result<()> {
        let done: Vec<String> =
            self.nodes.extract_if(.., |node| record.done.contains(&node.id)).map(|node| node.name).collect();
        if !done.is_empty() {
            self.note(
                None,
                format!("resuming after {}; --start-over would drain those again", done.join(", ")),
            );
        }
        (self.record, self.position, self.stage) = (record, 0, Stage::Checking);
        self.check_next()
    }

    fn check_next(&mut self) -> Result<()> {
        if self.position < self.nodes.len() {
            return self.read_node();
        }
        let is_there = |name: &&String| {
            self.nodes.iter().flat_map(|node| &node.instances).any(|instance| is_named(&instance.job, name))
        };
        let absent = self.request.forced.iter().filter(|name| !is_there(name));
        let warning = |name: &String| format!("--force-job names \"{name}\", which is on none of the nodes");
        self.commands.extend(absent.map(|name| Command::Tell(None, Event::Warning(warning(name)))));
        if let Some(refusal) = self.all_refusals() {
            let hint = "nothing was changed; --force-job JOB lets a job go down with its node";
            self.finish(refusal.hint(hint));
        } else if self.request.dry_run {
            self.finish(Summary::new(Outcome::Planned, "dry run: nothing was changed"));
        } else {
            return self.call(Call::RecallJobs);
        }
        Ok(())
    }

    /// Nomad collects the instances that have left a node, and then only a job's record tells of its move.
    pub(super) fn recalled_jobs(&mut self, records: Vec<(Key, Record)>) -> Result<()> {
        let open_move = |(job, record): (Key, Record)| {
            let change = record.without_version.as_deref().unwrap_or(&record.change);
            let Purpose::Drain { node_id, .. } = &change.maintenance.as_ref()?.purpose else { return None };
            (change.failure.is_some() || change.outcome.is_none()).then(|| (node_id.clone(), job))
        };
        self.earlier_moves = records.into_iter().filter_map(open_move).collect();
        self.position = 0;
        self.begin_node()
    }

    pub(super) fn check_node(&mut self, node: Node) -> Result<()> {
        self.nodes[self.position] = node.clone();
        self.refuse_other_drain(&node)?;
        let jobs: BTreeSet<(&Key, bool)> =
            node.instances.iter().filter(|it| it.is_live).map(|it| (&it.job, it.is_service)).collect();
        if self.request.dry_run {
            let what = if jobs.is_empty() { "nothing runs there" } else { "these jobs run there" };
            self.note(None, format!("{} ({:.8}): {what}", node.name, node.id));
        }
        for (key, is_service) in jobs {
            let fate = match is_service {
                true if !self.is_forced(key) => {
                    self.start_job(key.clone(), true);
                    continue;
                }
                true => "it would be stopped without the gate (--force-job), so clients can lose requests",
                false => "it is left to Nomad's own drain, once the services have moved",
            };
            if self.request.dry_run {
                self.note(Some(key), fate.into());
            }
        }
        self.after_checks()
    }

    pub(super) fn job_checked(&mut self, key: Key, summary: Summary) -> Result<()> {
        self.jobs.remove(&key);
        let said = summary.message.trim_start_matches("dry run: ");
        match summary.outcome {
            Outcome::Unchanged | Outcome::Planned | Outcome::Superseded if !self.request.dry_run => {}
            Outcome::Unchanged | Outcome::Planned => self.note(Some(&key), said.into()),
            Outcome::Superseded => self.note(Some(&key), format!("{said}, which the drain would wait for")),
            _ => {
                let message = format!("{} cannot leave {}: {said}", job_name(&key), self.node().name);
                self.refusals.push(Summary { message, ..summary });
            }
        }
        self.after_checks()
    }

    fn after_checks(&mut self) -> Result<()> {
        if !self.jobs.is_empty() {
            return Ok(());
        }
        self.position += 1;
        self.check_next()
    }

    /// In one sentence, each with its own way out.
    pub(super) fn all_refusals(&mut self) -> Option<Summary> {
        self.refusals.sort_by(|a, b| a.message.cmp(&b.message));
        let outcome = self.refusals.iter().map(|it| it.outcome).min_by_key(|outcome| outcome.exit_code())?;
        let words = |it: Summary| {
            it.hint.map_or_else(|| it.message.clone(), |hint| format!("{} ({hint})", it.message))
        };
        Some(Summary::new(outcome, self.refusals.drain(..).map(words).collect::<Vec<String>>().join("; ")))
    }

    pub(super) fn is_forced(&self, job: &Key) -> bool {
        self.request.forced.iter().any(|name| is_named(job, name))
    }

    pub(super) fn refuse_other_drain(&self, node: &Node) -> Result<()> {
        let is_ours = |job: &Key| !self.is_forced(job);
        if node.is_draining && node.instances.iter().any(|it| it.is_live && it.is_service && is_ours(&it.job))
        {
            return Err(self
                .conflict("is being drained by Nomad, which moves its services without the gate")
                .hint(format!("to stop that, run: nomad node drain -disable -keep-ineligible {}", node.id)));
        }
        Ok(())
    }
}

fn is_named([_, _, namespace, id]: &Key, name: &str) -> bool {
    name == id || name == format!("{namespace}/{id}")
}

/// Named ones come in the order given, and others by name.
fn select(Selection { names, class, pool }: &Selection, mut all: Vec<Node>) -> Result<Vec<Node>> {
    all.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
    let listing = |nodes: &[&Node]| {
        let named = nodes.iter().take(MOST_NAMED).map(|node| format!("{} ({:.8})", node.name, node.id));
        named.chain((nodes.len() > MOST_NAMED).then(|| "and more".into())).collect::<Vec<String>>().join(", ")
    };
    let (mut chosen, every) = (Vec::<&Node>::new(), Vec::from_iter(&all));
    for name in names {
        let with = |fits: &dyn Fn(&Node) -> bool| {
            Some(Vec::from_iter(all.iter().filter(|it| fits(it)))).filter(|found| !found.is_empty())
        };
        let found = with(&|node| node.name == *name)
            .or_else(|| with(&|node| node.id.starts_with(&name.to_lowercase())));
        match found.as_deref() {
            Some([node]) if chosen.iter().any(|known| known.id == node.id) => {}
            Some([node]) => chosen.push(node),
            Some(nodes) => {
                return Err(Error::usage(format!(
                    "\"{name}\" could be more than one node: {}",
                    listing(nodes)
                ))
                .hint("nothing was changed; give more of its ID"));
            }
            None => {
                return Err(Error::usage(format!(
                    "no node is named \"{name}\", or has an ID that begins so"
                ))
                .hint(format!("nothing was changed; the nodes are {}", listing(&every))));
            }
        }
    }
    if names.is_empty() {
        let fits = |wanted: &Option<String>, has: &String| wanted.as_ref().is_none_or(|wanted| wanted == has);
        // One that has left for good would never come back from its hook.
        chosen.extend(
            all.iter().filter(|it| fits(class, &it.class) && fits(pool, &it.pool) && it.trouble.is_none()),
        );
    }
    if chosen.is_empty() {
        let asked = [("class", class), ("pool", pool)]
            .map(|(what, name)| Some(format!("{what} \"{}\"", name.as_ref()?)));
        return Err(Error::usage(format!(
            "no ready node is in {}",
            Vec::from_iter(asked.into_iter().flatten()).join(" and ")
        ))
        .hint("nothing was changed; `nomad node status` lists the nodes"));
    }
    Ok(chosen.into_iter().cloned().collect())
}
