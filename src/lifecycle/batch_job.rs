//! Waits for a job that runs to its end, and ends with its result.

use std::{collections::BTreeMap, time::Duration};

use super::{Call, Command, State, context::Context, revert::MOST_TAILS};
use crate::model::{
    Blind, Event, Group, Instance, InstanceId, Instances, Moment, Observed, Outcome, Output, Phase, Proposal,
    Resolved, Run, Snapshot, Summary, Timing, Verdict, span,
};

pub struct BatchJob {
    settings: Resolved,
    seen: Option<Observed<Snapshot>>,
    /// What was last said of each instance.
    told: BTreeMap<InstanceId, String>,
    blind_since: Option<Moment>,
    unplaced_since: Option<Moment>,
    /// How it ends, once its error output has been read.
    result: Option<Summary>,
}

impl BatchJob {
    pub fn saw(&mut self, seen: Observed<Snapshot>) {
        self.seen = Some(seen);
    }
}

impl Context {
    pub(super) fn await_batch_job(&mut self, proposal: &Proposal, version: u64) -> State {
        if self.name.version != version {
            let message = format!("someone has replaced {} version {version}", self.name.target);
            return self.finish(Ok(Summary::new(Outcome::Superseded, message)));
        }
        self.tell(Event::Started { title: self.name.clone(), is_revert: false });
        self.commands.push(Command::Watch(Instances::OfBatchJob));
        State::BatchJob(Box::new(BatchJob {
            settings: self.settings_of(proposal).resolve().unwrap_or_default(),
            seen: None,
            told: BTreeMap::new(),
            blind_since: None,
            unplaced_since: None,
            result: None,
        }))
    }

    pub(super) fn follow_batch_job(&mut self, mut job: Box<BatchJob>) -> State {
        let (now, timing) = (self.now.moment, job.settings.policy.timing(Timing::default()));
        let snapshot = match job.seen.as_ref().filter(|_| job.result.is_none()) {
            None => return State::BatchJob(job),
            Some(Ok(snapshot)) => snapshot,
            Some(Err(Blind(why))) => {
                let patience = Some(timing.progress_deadline).filter(|time| !time.is_zero());
                if self.has_lasted(*job.blind_since.get_or_insert(now), patience) {
                    return self.finish(Ok(self.left_behind.summary(Outcome::Unavailable, why)));
                }
                return State::BatchJob(job);
            }
        };
        for instance in &snapshot.instances {
            let news =
                format!("{} {} ({}) {}", instance.group, instance.number, instance.id, state_of(instance));
            if job.told.insert(instance.id.clone(), news.clone()).as_ref() != Some(&news) {
                self.note(news);
            }
        }
        let (name, is_over) = (self.name.name(), snapshot.phase == Phase::Succeeded);
        let unplaced = snapshot.groups.iter().find_map(|group| unplaced(group, snapshot));
        (job.blind_since, job.unplaced_since) =
            (None, unplaced.as_ref().map(|_| job.unplaced_since.unwrap_or(now)));
        let is_overdue =
            job.unplaced_since.is_some_and(|since| self.has_lasted(since, Some(timing.healthy_deadline)));
        let failed: Vec<&Instance> =
            snapshot.instances.iter().filter(|i| i.verdict != Some(Verdict::Healthy)).collect();
        let result = match (&snapshot.phase, failed.first(), unplaced) {
            (Phase::Superseded(why), ..) => {
                Summary::new(Outcome::Superseded, format!("stopped watching {name}: {why}"))
            }
            (_, Some(first), _) if is_over => {
                Summary::new(Outcome::Failed, format!("{name} failed: {} {}", first.id, state_of(first)))
                    .hint("fix the job, or pass --redeploy to run it again as it is")
            }
            (_, _, Some(why)) if is_over => {
                Summary::new(Outcome::Unplaced, format!("{name} has ended, and {why}"))
            }
            (_, _, Some(why)) if is_overdue => Summary::new(
                Outcome::Unplaced,
                format!("{name} has waited for {}, and {why}", span(timing.healthy_deadline)),
            )
            .hint(
                "it starts once there is room, unless you stop it; to wait longer, raise --healthy-deadline",
            ),
            _ if is_over => Summary::new(Outcome::Succeeded, format!("{name} has run to its end")),
            _ => return State::BatchJob(job),
        };
        let shown = if failed.is_empty() { snapshot.instances.iter().collect() } else { failed };
        let ids: Vec<InstanceId> =
            shown.iter().take(MOST_TAILS).map(|instance| instance.id.clone()).collect();
        self.commands.push(Command::StopWatching);
        if !is_over || job.settings.log_lines == 0 {
            return self.finish(Ok(result));
        }
        self.call(Call::Tails(ids, job.settings.log_lines));
        job.result = Some(result);
        State::BatchJob(job)
    }

    pub(super) fn end_batch_job(&mut self, job: Box<BatchJob>, tails: Vec<(InstanceId, Output)>) -> State {
        tails.into_iter().for_each(|(id, output)| self.tell(Event::Output(id, output)));
        match job.result {
            Some(result) => self.finish(Ok(result)),
            None => State::BatchJob(job),
        }
    }

    fn has_lasted(&mut self, since: Moment, limit: Option<Duration>) -> bool {
        limit.is_some_and(|limit| self.has_come(since + limit))
    }
}

/// A group that is larger than the cluster runs in turns, so it lacks a place only while none of it runs.
fn unplaced(group: &Group, snapshot: &Snapshot) -> Option<String> {
    let own = || snapshot.instances.iter().filter(|instance| instance.group == group.name);
    let is_short = own().count() < group.desired && !own().any(Instance::is_live);
    let why = group.unplaced.as_deref().or((snapshot.phase == Phase::Succeeded).then_some("no node fits"));
    Some(format!("group \"{}\" could not be placed: {}", group.name, why.filter(|_| is_short)?))
}

fn state_of(instance: &Instance) -> String {
    match &instance.run {
        _ if instance.verdict == Some(Verdict::Healthy) => "has finished".into(),
        Run::Starting(why) => format!("is starting: {why}"),
        Run::Running => "is running".into(),
        Run::Crashed(why) => format!("crashed: {why}"),
        Run::Stopping(why) | Run::Stopped(why) => format!("was stopped: {why}"),
    }
}
