//! A rollout as it stands: what can be seen now, joined with what only its gatekeeper knows.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    adopt::adopt,
    endings::still_borrowed,
    maintenance::without_version,
    messages::Stored,
    pacing::fit_batching,
    recast::recast,
    request::Conduct,
    settings::choose_settings,
    undone::{current_revert, describe_revert, describe_rollback},
    waiting::Waiting,
    wants::Wanting,
};
use crate::{
    gate::Gate,
    model::{
        Change, Control, Error, Freeze, InstanceProgress, InstanceState, InstanceView, Instances, Moment,
        Observation, Outcome, Override, Phase, Policy, Progress, Record, Revert, RolloutName, Secrets,
        Settings, Step, StoreError, TargetState, Verb, Version, View, WayBack, prose,
    },
};

pub struct Status {
    pub progress: Progress,
    /// There is no rollout under way, and `progress` tells of the last one, if any.
    pub is_idle: bool,
    /// The platform waits for a gatekeeper.
    pub is_held: bool,
    /// What could not be seen.
    pub blind: Option<String>,
    /// Why the records are left out.
    pub unread: Option<StoreError>,
    /// Those in force that cover it.
    pub freezes: Vec<Freeze>,
    pub is_stopped: bool,
    /// What a rollout that has ended has not given back.
    pub left_borrowed: Option<String>,
    /// Its platform was not asked.
    pub is_from_record: bool,
    /// For a change that is held: its steps, and the index of the one that is under way.
    pub plan: Option<(Vec<Step>, usize)>,
    pub wanting: Option<Wanting>,
    pub waiting: Option<Waiting>,
    /// Why a new version that the platform has been given has no rollout.
    pub not_begun: Option<String>,
    /// If the version that is shown is a revert, or a rollback from a version that went bad: what went wrong, and
    /// how far the way back has come.
    pub undone: Option<String>,
}

impl Status {
    pub fn from_record(progress: Progress, control: &Result<Control, StoreError>) -> Self {
        let lock = control.as_ref().ok().and_then(|control| control.lock.as_ref());
        let gatekeeper = lock.map(|lock| lock.holder.to_string());
        let deadline = progress.deadline.clone().filter(|_| gatekeeper.is_some());
        let revert = progress.reverts.map(|from| Revert { from, ..Revert::default() });
        Self {
            undone: revert.map(|revert| describe_revert(&revert, &progress, false)),
            progress: Progress { gatekeeper, deadline, ..progress },
            is_idle: false,
            is_held: true,
            blind: None,
            unread: control.as_ref().err().cloned(),
            freezes: Vec::new(),
            is_stopped: false,
            left_borrowed: None,
            is_from_record: true,
            plan: None,
            wanting: None,
            waiting: None,
            not_begun: None,
        }
    }

    pub fn is_under_way(&self) -> bool {
        !self.is_idle && self.progress.outcome.is_none()
    }

    /// It has ended, and left something for a person.
    pub fn needs_attention(&self) -> bool {
        !self.is_under_way()
            && !self.is_stopped
            && (self.progress.has_failed()
                || self.progress.gone_bad().is_some()
                || self.wanting.is_some()
                || self.left_borrowed.is_some())
    }

    pub fn is_orphan(&self) -> bool {
        self.is_under_way() && self.is_held && self.unread.is_none() && self.progress.gatekeeper.is_none()
    }
}

/// Whether a look at its target could find that it is under way, or needs attention.
pub fn may_need_a_person(progress: &Progress, record: Option<&Record>) -> bool {
    let is_handed_back = progress.released_version > Some(progress.version);
    let is_borrowed =
        |Record { change, .. }: &Record| change.borrowed.is_some() && (change.overridden || !is_handed_back);
    progress.is_open()
        || progress.has_failed()
        || progress.gone_bad().is_some()
        || progress.round.as_ref().is_some_and(|round| round.failure.is_some() || round.in_a_row > 1)
        || record.is_some_and(is_borrowed)
}

pub struct StatusSources {
    name: RolloutName,
    pub instances: Instances,
    /// Of the rollout that is shown.
    change: Change,
    pub policy: Policy,
    pub progress: Result<Option<Progress>, StoreError>,
    pub control: Result<Control, StoreError>,
    freezes: Vec<Freeze>,
    is_stopped: bool,
    way_back: Option<WayBack>,
    has_named_hook: bool,
    not_begun: Option<String>,
    /// See `Version::release_digest`.
    release: String,
    /// What the current version would leave behind if it ended as it is.
    borrowed: Option<String>,
    /// The revert that has made the job what it is now.
    revert: Option<Revert>,
    /// See `versions_that_run`.
    running: Vec<RolloutName>,
}

/// The rollout's if that is under way or went wrong, else those that run.
pub fn shown_instances(target: &TargetState) -> Instances {
    let (latest, current) = (target.latest(&Record::default()), target.current());
    let is_shown = latest.zip(current).is_some_and(|(latest, current)| {
        latest.number == current.number && current.phase().is_some_and(|phase| *phase != Phase::Succeeded)
    });
    if is_shown { Instances::OfRollout } else { Instances::Running }
}

impl StatusSources {
    pub fn new(target: &TargetState, stored: Stored) -> Self {
        let (absent, record) = (Version::default(), stored.record.clone().ok().flatten().unwrap_or_default());
        let nested =
            without_version(target, &record, false).map(|(target, change)| (target, Record::from(change)));
        let (target, record, instances) = match &nested {
            Some((target, record)) => (target, record, Instances::OfJob),
            None => (target, &record, shown_instances(target)),
        };
        let version = target.current().unwrap_or(&absent);
        let (mut name, change) = match instances {
            Instances::Running => (target.name.clone(), Change::default()),
            _ => (target.name_of(version), adopt(target, record, version).0.change),
        };
        name.purpose = change.maintenance.as_ref().map(|maintenance| Arc::new(maintenance.purpose.clone()));
        // A bad setting is for a gatekeeper to report.
        let chosen =
            choose_settings(Conduct::COMMAND, &Settings::default(), &change.settings, &version.settings);
        let mut policy = Policy {
            watch_only: instances == Instances::Running || !change.controls(version),
            ..chosen.resolve().unwrap_or_default().policy
        };
        fit_batching(&mut policy, &change, target, version);
        let is_borrowed = version.is_borrowed && target.capabilities.forgets_own_values && !target.is_stopped;
        let given = version.temporary.in_words();
        let given = if given.is_empty() { given } else { format!("; it still has {given}") };
        Self {
            revert: current_revert(target, record, stored.progress.as_ref().ok().and_then(Option::as_ref)),
            running: versions_that_run(target, record),
            is_stopped: target.is_stopped,
            way_back: target.way_back(version, &change).filter(|_| !target.is_stopped),
            has_named_hook: chosen.values().named_hook().is_some(),
            not_begun: target
                .not_running
                .as_ref()
                .filter(|_| target.capabilities.withholds_requests)
                .map(Error::with_hint),
            release: version.release_digest().into(),
            borrowed: is_borrowed.then(|| still_borrowed(&name) + &given),
            name,
            instances,
            change,
            policy,
            progress: stored.record.and(stored.progress),
            control: stored.control,
            freezes: stored.freezes.unwrap_or_default(),
        }
    }

    /// A restart or a drain that made no version moves on only in its record.
    pub fn saw_record(&mut self, stored: Option<Record>) {
        let changes =
            stored.into_iter().flat_map(|stored| [stored.without_version.map(|it| *it), Some(stored.change)]);
        if let Some(change) = changes.flatten().find(|change| change.rollout == self.name.id) {
            self.change = change;
        }
    }

    pub fn compose(&self, seen: &Observation, now: Timestamp, secrets: &Secrets) -> Status {
        let (title, control) = (&self.name, self.control.as_ref().ok());
        let overrides = control.and_then(|control| Some(&control.overrides.as_ref()?.1));
        let of = |rollout: &str| {
            overrides.and_then(|all| Some(all.as_ref().ok()?.of(rollout))).unwrap_or_default()
        };
        let seen = &mut seen.clone();
        seen.hide_secrets(secrets);
        let round = self.progress.as_ref().ok().and_then(|stored| stored.as_ref()?.round.as_deref());
        let wanting = Wanting::among(seen, &self.policy, round);
        if let Some(Ok(snapshot)) = &mut seen.platform {
            recast(snapshot, &self.change, of(&title.id), &BTreeSet::new());
            self.change.borrowed.iter().for_each(|borrowed| borrowed.restore(snapshot));
        }
        let is_idle = title.id.is_empty();
        let is_this = |stored: &&Progress| {
            if is_idle { self.has_made_what_runs(stored) } else { stored.rollout == title.id }
        };
        let last = self.progress.as_ref().ok().and_then(Option::as_ref);
        let stored = last.filter(is_this);
        let mut progress = stored.cloned().unwrap_or_else(|| Progress::new(title));
        // A scaling makes a version of which no progress tells.
        let watch = last.and_then(|last| last.watch.clone());
        progress.watch = watch.filter(|watch| watch.release == self.release && !self.is_stopped);
        let holder = control.and_then(|control| control.lock.as_ref()).map(|lock| lock.holder.to_string());

        let mut gate = Gate::new(self.policy.clone(), None, Moment::ZERO);
        if self.change.memory.promoting {
            gate.promotion_has_begun();
        }
        for done in of(&title.id).iter().filter(|done| done.verb == Verb::Promote) {
            gate.allow_promotion(&done.instances);
        }
        gate.step(seen, Moment::ZERO);
        // One look cannot tell how much of a deadline is used up.
        let view = View { countdown: None, stale_entries: seen.stale_entries(), ..gate.view() };
        if seen.snapshot().is_some() {
            progress.absorb(&view, now, secrets);
        }
        progress.list_overrides(of(&progress.rollout), now);
        for (instance, view) in progress.instances.iter_mut().zip(&view.instances) {
            instance.by_hand = progress.overrides.iter().any(|done| done.approves(&view.id));
            join(
                instance,
                view,
                stored.and_then(|stored| stored.instance(&view.id)),
                holder.is_some(),
                is_idle,
            );
        }
        let told = stored.filter(|stored| holder.is_some() || stored.paused && progress.paused);
        let is_paused_by_hand =
            Override::last_pause_or_resume(of(&title.id)).is_some_and(|done| done.verb == Verb::Pause);
        for group in &mut progress.groups {
            let theirs = told.and_then(|told| told.groups.iter().find(|theirs| theirs.group == group.group));
            if let Some(theirs) = theirs.filter(|theirs| theirs.held.is_some()) {
                (group.held, group.remedy) = (theirs.held.clone(), theirs.remedy.clone());
            } else if holder.is_some() && progress.paused && !is_paused_by_hand {
                // Its gatekeeper has yet to say so, and may have paused it to promote.
                group.remedy = None;
            }
        }
        // One look cannot tell for how long.
        (progress.hold, progress.held_since) =
            told.map(|it| (it.hold.clone(), it.held_since)).unwrap_or_default();
        if let Some(told) = told.filter(|_| holder.is_some() && !progress.paused) {
            progress.deadline = told.deadline.clone().or(progress.deadline);
            progress.stuck.clone_from(&told.stuck);
        }
        (progress.gatekeeper, progress.way_back, progress.has_named_hook) =
            (holder, self.way_back, self.has_named_hook);
        progress.has_given_hook = self.change.had_hook;
        let ending =
            match (stored.and_then(|stored| stored.outcome), seen.snapshot().map(|snapshot| &snapshot.phase))
            {
                (Some(outcome), _) => Some((outcome, stored.and_then(|stored| stored.reason.clone()))),
                _ if is_idle => None,
                (_, Some(Phase::Succeeded)) => Some((Outcome::Succeeded, None)),
                (_, Some(Phase::Failed(why))) => Some((Outcome::Failed, Some(why.clone()))),
                (_, Some(Phase::Superseded(why))) => Some((Outcome::Superseded, Some(why.clone()))),
                _ => None,
            };
        match ending {
            Some((outcome, reason)) => (progress.outcome, progress.reason) = (Some(outcome), reason),
            None => progress.reason = progress.reason.take().or_else(|| told?.reason.clone()),
        }
        let unread = self.progress.as_ref().err().or(self.control.as_ref().err());
        let unread = unread.or(overrides.and_then(|overrides| overrides.as_ref().err())).cloned();
        if progress.outcome.is_some() || is_idle {
            (progress.deadline, progress.stuck) = (None, None);
        }
        let has_ended = (progress.outcome.is_some() || is_idle) && progress.gatekeeper.is_none();
        let has_plan = !is_idle
            && progress.outcome.is_none()
            && !self.policy.watch_only
            && self.change.at < self.change.steps.len();
        let undone = match &self.revert {
            // A restart or a move that has come since is the later news.
            _ if progress.purpose.is_some() && progress.reverts.is_none() => None,
            Some(revert) => Some(describe_revert(revert, &progress, is_idle)),
            None => last.and_then(|last| describe_rollback(last, &self.release, &progress, is_idle)),
        };
        Status {
            undone: undone.map(|sentence| prose(&sentence, secrets)),
            is_stopped: self.is_stopped,
            left_borrowed: self.borrowed.clone().filter(|_| has_ended),
            is_from_record: false,
            plan: has_plan.then(|| (self.change.steps.clone(), self.change.at)),
            wanting,
            waiting: None,
            not_begun: self.not_begun.clone(),
            progress,
            is_idle,
            is_held: !self.policy.watch_only,
            blind: seen.blindness().map(|blind| blind.0.clone()),
            unread,
            freezes: self
                .freezes
                .iter()
                .filter(|it| it.is_in_force(now) && it.scope.covers(&title.key))
                .cloned()
                .collect(),
        }
    }

    /// Whether this rollout is over and still tells of the target, which someone may have changed past sluicegate.
    fn has_made_what_runs(&self, stored: &Progress) -> bool {
        // A job that was purged and submitted again reuses its numbers. A restart may have an ID of its own.
        let is_its = |version: &RolloutName| {
            version.version == stored.version
                && (version.id.is_empty() || version.id == stored.rollout || stored.purpose.is_some())
        };
        !stored.is_open() && self.running.iter().any(is_its)
    }
}

/// The current version, and the one before it if the current one only hands that back or stops it.
fn versions_that_run(target: &TargetState, record: &Record) -> Vec<RolloutName> {
    let stopped = target.versions.get(1).filter(|_| target.is_stopped);
    let versions = [target.current(), target.latest(record), stopped];
    versions.into_iter().flatten().map(|version| target.name_of(version)).collect()
}

/// One look shows whether an instance is good. For how long, and what became of it, only the progress knows.
fn join(
    instance: &mut InstanceProgress,
    view: &InstanceView,
    stored: Option<&InstanceProgress>,
    is_gated: bool,
    is_idle: bool,
) {
    let is_good = view.reason.is_none();
    instance.timeline = stored.map(|stored| stored.timeline.clone()).unwrap_or_default();
    instance.good_since = stored.and_then(|stored| stored.good_since).filter(|_| is_good && is_gated);
    instance.hint = view.advice.clone();
    instance.state = match stored.map(|stored| stored.state) {
        Some(InstanceState::Failed) if !view.is_approved && !is_idle => InstanceState::Failed,
        _ if matches!(view.state, InstanceState::Failed | InstanceState::Gone) => view.state,
        Some(InstanceState::Waived) => InstanceState::Waived,
        _ if instance.by_hand => InstanceState::Approved,
        Some(InstanceState::Soaking) if is_good && is_gated => InstanceState::Soaking,
        Some(InstanceState::Ready) if is_good && is_gated && !view.is_approved => InstanceState::Ready,
        _ if is_good && (view.is_approved || is_idle) => InstanceState::Approved,
        _ => view.state,
    };
}
