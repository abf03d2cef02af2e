//! A rollout as it stands: what can be seen now, joined with what only its gatekeeper knows.

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    Gatekeeper,
    accounts::blank_account,
    watches::{Watches, look},
};
use crate::{
    consul::store::{Control, StoreError},
    gate::Gate,
    model::{
        InstanceProgress, InstanceView, Moment, Observation, Outcome, Phase, Policy, Progress, RolloutName,
        Settings, State, Verb,
    },
    platform::Rollout,
};

const TICK: Duration = Duration::from_secs(1);

pub struct Status {
    pub account: Progress,
    /// There is no rollout under way, and `account` tells of the last one, if any.
    pub is_idle: bool,
    /// The platform waits for a gatekeeper.
    pub is_held: bool,
    /// What could not be seen.
    pub blind: Option<String>,
    /// Why the records are left out.
    pub unread: Option<StoreError>,
}

struct Sources {
    title: RolloutName,
    policy: Policy,
    account: Result<Option<Progress>, StoreError>,
    control: Result<Control, StoreError>,
}

impl Gatekeeper {
    pub async fn status(&self, rollout: &dyn Rollout) -> Status {
        let sources = self.sources(rollout).await;
        self.compose(&sources, &look(rollout, &*self.catalog, &sources.policy).await)
    }

    /// Calls `show` on every change and every second, until the rollout has ended.
    pub async fn follow(&self, rollout: &dyn Rollout, mut show: impl FnMut(&Status)) {
        let mut sources = self.sources(rollout).await;
        let keys = self.store.keys(&sources.title.key);
        let (mut accounts, mut controls) = (keys.watch_account(), keys.watch_control());
        let mut watches = Watches::start(rollout, &*self.catalog, &sources.policy);
        loop {
            tokio::select! {
                () = watches.next() => {}
                Some(account) = accounts.next() => sources.account = account,
                Some(control) = controls.next() => sources.control = control,
                () = sleep(TICK) => {}
            }
            if watches.seen.is_whole(&sources.policy) {
                let status = self.compose(&sources, &watches.seen);
                show(&status);
                if status.is_idle || status.account.outcome.is_some() {
                    return;
                }
            }
        }
    }

    async fn sources(&self, rollout: &dyn Rollout) -> Sources {
        let title = rollout.title();
        let keys = self.store.keys(&title.key);
        let (record, account, control) = tokio::join!(keys.record(), keys.account(), keys.control());
        let recorded = record
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map(|record| record.of(&title.id, title.version).settings);
        // A bad setting is for a gatekeeper to report.
        let resolved = Settings(recorded.unwrap_or_default())
            .over(Settings(rollout.job_settings()))
            .resolve()
            .unwrap_or_default();
        let policy = Policy { watch_only: !rollout.is_held(), ..resolved.policy };
        Sources { title, policy, account: record.and(account), control }
    }

    fn compose(&self, sources: &Sources, seen: &Observation) -> Status {
        let (title, now) = (&sources.title, Timestamp::now());
        let is_idle = title.id.is_empty();
        // Handing a job back makes one more version.
        let is_this = |stored: &&Progress| {
            stored.rollout == title.id
                || is_idle && stored.outcome.is_some() && stored.version + 1 >= title.version
        };
        let stored = sources.account.as_ref().ok().and_then(Option::as_ref).filter(is_this);
        let mut account = stored.cloned().unwrap_or_else(|| blank_account(title));
        let control = sources.control.as_ref().ok();
        let holder = control.and_then(|control| control.lock.as_ref()).map(|lock| lock.holder.to_string());

        let mut gate = Gate::new(sources.policy.clone(), None, Moment::ZERO);
        gate.step(seen, Moment::ZERO);
        let view = gate.view();
        if seen.snapshot().is_some() {
            account.absorb(&view, now, &self.secrets);
        }
        let overrides = control.and_then(|control| control.overrides.as_ref().ok());
        account.list_overrides(overrides.map(|all| all.of(&account.rollout.clone())).unwrap_or_default());
        for (instance, view) in account.instances.iter_mut().zip(&view.instances) {
            instance.by_hand = account
                .overrides
                .iter()
                .any(|done| done.verb == Verb::Approve && done.instances.contains(&view.id));
            join(
                instance,
                view,
                stored.and_then(|stored| stored.instance(&view.id)),
                holder.is_some(),
                is_idle,
            );
        }
        let told = stored.filter(|stored| holder.is_some() || stored.paused && account.paused);
        for group in &mut account.groups {
            let theirs = told.and_then(|told| told.groups.iter().find(|theirs| theirs.group == group.group));
            if let Some(theirs) = theirs.filter(|theirs| theirs.held.is_some()) {
                (group.held, group.remedy) = (theirs.held.clone(), theirs.remedy.clone());
            }
        }
        account.gatekeeper = holder;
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
            Some((outcome, reason)) => (account.outcome, account.reason) = (Some(outcome), reason),
            None => account.reason = account.reason.take().or_else(|| told?.reason.clone()),
        }
        let unread = sources.account.as_ref().err().or(sources.control.as_ref().err());
        let unread = unread.or(control.and_then(|control| control.overrides.as_ref().err())).cloned();
        Status {
            account,
            is_idle,
            is_held: !sources.policy.watch_only,
            blind: seen.blindness().map(|blind| blind.0.clone()),
            unread,
        }
    }
}

/// One look shows whether an instance is good. For how long, and what became of it, only the account knows.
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
        Some(State::Failed) if !view.is_approved && !is_idle => State::Failed,
        _ if matches!(view.state, State::Failed | State::Gone) => view.state,
        Some(State::Waived) => State::Waived,
        _ if instance.by_hand => State::Approved,
        Some(State::Soaking) if is_good && is_gated => State::Soaking,
        Some(State::Ready) if is_good && is_gated && !view.is_approved => State::Ready,
        _ if is_good && (view.is_approved || is_idle) => State::Approved,
        _ => view.state,
    };
}
