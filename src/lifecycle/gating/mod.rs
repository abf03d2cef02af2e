//! Gate: observe, decide, confirm, act, until the rollout ends.

mod act;
mod begin;
mod hear;
mod measure;
mod show;
mod start;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use self::measure::Measuring;
use super::{Call, Command, Goal, State, Stored, context::Context, retry::Retry};
use crate::{
    gate::Gate,
    model::{
        Action, Awaited, Ending, Entries, Error, Failure, InstanceId, Instances, Memory, Moment, Observation,
        Observed, Outcome, Override, Policy, Query, Snapshot, Summary, View,
    },
};

/// How long after its failure the before-release hook runs again.
const HOOK_RETRY: Duration = Duration::from_secs(2);
const FREEZE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Gating {
    gate: Gate,
    policy: Policy,
    log_lines: usize,
    /// What the watches show.
    seen: Observation,
    /// For a restart or a drain: the platform's part of that before it is recast, which a record or an override
    /// can change too. And the instances that we have restarted or stopped.
    uncast: Option<Box<Snapshot>>,
    sent: BTreeSet<InstanceId>,
    queries: BTreeSet<Query>,
    stage: Stage,
    /// By group, so that one's refusal does not hold another.
    hooks: BTreeMap<String, HookRun>,
    measuring: Measuring,
    heard: Vec<Override>,
    shown: Arc<View>,
    /// Even if only time has passed.
    show_again_at: Moment,
    awaited: Awaited,
    /// When a group was last held by more than its own batch.
    held_until: Moment,
    saw_platform_at: Moment,
    /// Spaces out attempts that were contradicted or refused.
    retry: Retry,
    refused_since: Option<Moment>,
    /// While a freeze holds it: when to read the freezes again.
    recall_at: Option<Moment>,
}

/// The watches go on through all of these, so that a slow reply leaves no gap in any soak.
enum Stage {
    Watching,
    /// A fresh read for the sake of this intent began at this time.
    Confirming(Action, Moment),
    RecordingFailure(Failure),
    /// The platform knows nothing of a pause, so the overrides are read afresh, since this time, before this start.
    ReadingOverrides(Action, Moment),
    /// Promotion starts the next batch at once, unless the rollout is paused.
    PausingToPromote,
    Sending(Action),
}

enum HookRun {
    Running { batch: Vec<InstanceId>, since: Moment },
    Resting { until: Moment },
}

impl Gating {
    pub fn is_confirming(&self) -> bool {
        matches!(self.stage, Stage::Confirming(..))
    }

    pub fn saw_catalog(&mut self, query: Query, entries: Observed<Entries>) {
        if self.queries.contains(&query) {
            self.seen.catalog.insert(query, entries);
        }
    }

    pub fn hook_ended(&mut self, group: &str, result: &Result<(), String>, now: Moment) {
        let until = if result.is_ok() { now } else { now + HOOK_RETRY };
        if let Some(HookRun::Running { batch, since }) =
            self.hooks.insert(group.into(), HookRun::Resting { until })
        {
            self.gate.hook_ended(&batch, since, result);
        }
    }
}

impl Context {
    pub(super) fn watch(&mut self, policy: Policy, log_lines: usize) -> State {
        let (record, now) = (&self.records.record, self.now.moment);
        let knows_releases = self.records.keeps_record || !record.memory.released.is_empty();
        let is_ours = self.instances == Instances::OfRollout && !policy.is_following;
        let mut gate =
            Gate::new(policy.clone(), (is_ours && knows_releases).then(|| record.memory.clone()), now);
        if let Some(failure) = record.failure.clone().filter(|_| is_ours) {
            gate.failed_earlier(failure);
        }
        let instances = self.watched();
        self.commands.push(Command::Watch(instances));
        State::Gate(Box::new(Gating {
            gate,
            policy,
            log_lines,
            seen: Observation::default(),
            uncast: None,
            sent: BTreeSet::new(),
            queries: BTreeSet::new(),
            stage: Stage::Watching,
            hooks: BTreeMap::new(),
            measuring: Measuring::default(),
            heard: Vec::new(),
            shown: Arc::default(),
            show_again_at: now,
            awaited: Awaited::default(),
            held_until: now,
            saw_platform_at: now,
            retry: Retry::default(),
            refused_since: None,
            recall_at: (is_ours && record.started_frozen).then_some(now + FREEZE_INTERVAL),
        }))
    }

    pub(super) fn saw_platform(&mut self, gating: &mut Gating, mut seen: Observed<Snapshot>) {
        if let Ok(snapshot) = &mut seen {
            self.restore_own_values(snapshot);
            let wanted: BTreeSet<Query> = snapshot.queries(&gating.policy).cloned().collect();
            if wanted != gating.queries {
                gating.seen.catalog.retain(|query, _| wanted.contains(query));
                gating.queries.clone_from(&wanted);
                self.commands.push(Command::WatchCatalog(wanted));
            }
        }
        gating.uncast =
            seen.as_ref().ok().filter(|_| self.records.record.maintenance.is_some()).cloned().map(Box::new);
        gating.seen.platform = Some(seen);
    }

    fn restore_own_values(&self, snapshot: &mut Snapshot) {
        if let Some(borrowed) =
            self.records.record.borrowed.as_ref().filter(|_| self.instances == Instances::OfRollout)
        {
            borrowed.restore(snapshot);
        }
    }

    /// Follows every input.
    pub(super) fn gate(&mut self, mut gating: Box<Gating>) -> State {
        let now = self.now.moment;
        if gating.seen.snapshot().is_some() {
            gating.saw_platform_at = now;
        } else if now - gating.saw_platform_at >= self.request.conduct.hands_over_after {
            let why =
                "giving up the lock, because another supervisor may see the platform, and this one does not";
            return self.finish(Err(Error::unavailable(why)));
        }
        if self.settings_were_changed(&gating) {
            self.commands.push(Command::StopWatching);
            return self.prepare();
        }
        if gating.recall_at.is_some() && self.freeze().is_none() {
            self.note("the freeze is over");
            self.commands.push(Command::StopWatching);
            return self.prepare();
        }
        if matches!(gating.stage, Stage::Watching) && gating.recall_at.is_some_and(|time| self.has_come(time))
        {
            gating.recall_at = Some(now + FREEZE_INTERVAL);
            self.call(Call::Recall(FREEZE_INTERVAL));
        }
        self.hear(&mut gating);
        self.recast_watched(&mut gating);
        let step = match self.is_only_time && gating.uncast.is_none() {
            true => gating.gate.pass_time(&gating.seen, now),
            false => gating.gate.step(&gating.seen, now),
        };
        self.has_come(step.wake);
        self.run_hooks(&mut gating);
        self.measure(&mut gating);
        match (step.intent, &gating.stage) {
            (Some(Action::End(ending @ Ending::Blind(_))), _) => {
                return self.gate_ended(gating, ending, &Observation::default());
            }
            // If the lock is another's, then so are the approvals that look like a person's, and so is the last word.
            (Some(Action::End(Ending::Succeeded)), _) if self.has_lost_lock() => {}
            (Some(intent), Stage::Watching)
                if !self.records.is_writing_record() && self.has_come(gating.retry.not_before) =>
            {
                self.confirm(&mut gating, intent);
            }
            _ => {}
        }
        if !step.is_quiet || now >= gating.show_again_at {
            self.show(&mut gating);
        }
        if !gating.is_confirming() {
            self.remember(&gating);
        }
        State::Gate(gating)
    }

    pub(super) fn recalled_while_gating(&mut self, gating: Box<Gating>, stored: Stored) -> State {
        self.freezes = stored.freezes.ok().or(self.freezes.take());
        self.overrides_read(gating, stored.control)
    }

    /// Settings that could not be used may have been corrected in place.
    fn settings_were_changed(&self, gating: &Gating) -> bool {
        let now = gating.seen.snapshot().and_then(|snapshot| snapshot.settings.as_ref());
        gating.policy.unfit.is_some()
            && now.zip(self.target.current()).is_some_and(|(now, version)| *now != version.settings)
    }

    fn run_hooks(&mut self, Gating { gate, hooks, policy, .. }: &mut Gating) {
        let now = self.now.moment;
        for (group, batch) in gate.awaiting_hook() {
            if hooks.get(group).is_none_or(|run| matches!(run, HookRun::Resting { until } if *until <= now)) {
                hooks.insert(group.clone(), HookRun::Running { batch: batch.clone(), since: now });
                let views = gate.view().instances.into_iter().filter(|view| batch.contains(&view.id));
                self.commands.push(Command::RunHook(
                    group.clone(),
                    views.collect(),
                    policy.named_hook.clone(),
                ));
            }
        }
    }

    /// Reads afresh. Beside that it records the intent, in a write that also proves that the lock is ours.
    fn confirm(&mut self, gating: &mut Gating, intent: Action) {
        let is_end = matches!(intent, Action::End(_));
        self.records.record.memory = gating.gate.memory().before(&intent);
        let proves_success = intent == Action::End(Ending::Succeeded) && !is_consul_down(&gating.seen);
        let session = self.session().filter(|_| (!is_end || proves_success) && !gating.policy.ungated);
        // An end changes nothing, so it need not wait for a Consul that is known to be down.
        let queries = if is_end && is_consul_down(&gating.seen) {
            Vec::new()
        } else {
            gating.queries.iter().cloned().collect()
        };
        self.call(Call::Confirm(queries, session.map(|session| (self.records.fence(), session))));
        gating.stage = Stage::Confirming(intent, self.now.moment);
    }

    /// Stores what the gate has learnt since the last verdict, and takes back a promotion that came to nothing.
    fn remember(&mut self, gating: &Gating) {
        let (stored, memory) = (&mut self.records.record.memory, gating.gate.memory());
        if self.instances != Instances::OfRollout || gating.policy.is_following || stored == memory {
            return;
        }
        // A release that is on record and was not made only makes a successor stricter, so that can wait.
        let is_news = *memory
            != Memory { released: memory.released.clone(), is_partial: memory.is_partial, ..stored.clone() };
        stored.clone_from(memory);
        if is_news {
            self.records.save_record();
        }
    }

    fn gate_ended(&mut self, mut gating: Box<Gating>, ending: Ending, last: &Observation) -> State {
        self.show(&mut gating);
        self.remember(&gating);
        self.commands.push(Command::StopWatching);
        if matches!(self.request.goal, Goal::Wait { .. }) {
            if matches!(ending, Ending::Failed(_))
                && let Some(summary) = self.serves_again(last, &gating.policy)
            {
                return self.finish(Ok(summary));
            }
            return self.wait_ended(ending);
        }
        let name = self.name.clone();
        match ending {
            Ending::Blind(why) => {
                self.finish(Ok(self.conclude(self.left_behind.summary(Outcome::Unavailable, &why))))
            }
            _ if self.is_following() => self.follow_on(),
            // What has replaced it may be its revert, from a gatekeeper that we displaced.
            Ending::Superseded(_) if self.records.record.failure.is_some() && self.subject.is_some() => {
                self.ended = Some(name.id);
                self.prepare_afresh()
            }
            Ending::Superseded(why) => self.close(self.stopped_gating(&why)),
            _ if self.instances != Instances::OfRollout => {
                let message = format!("no instance of {} awaits a verdict outside a rollout", name.target);
                self.finish(Ok(Summary::new(Outcome::Unchanged, message)))
            }
            Ending::AwaitingPromotion => {
                let summary = Summary::new(
                    Outcome::AwaitingPromotion,
                    format!("the canaries of {} are approved", name.name()),
                );
                self.leave(Ok(
                    summary.hint(format!("to promote them and go on, run: {}", name.command("promote")))
                ))
            }
            Ending::Failed(failure) => {
                self.ended = Some(name.id);
                self.gate_failed(&failure, gating.log_lines)
            }
            Ending::Succeeded => {
                last.leftovers().into_iter().for_each(|leftover| self.warn(leftover));
                let is_overridden = gating.gate.was_overridden() || last.relies_on(&gating.policy);
                self.records.record.overridden |= is_overridden && !gating.policy.watch_only;
                self.ended = Some(name.id);
                self.go_on()
            }
        }
    }
}

fn is_consul_down(seen: &Observation) -> bool {
    seen.blindness().or(seen.standby.as_ref()).is_some()
}
