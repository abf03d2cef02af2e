//! Looks after one target. Whatever goes wrong here, a panic included, stays here.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{RETRY, Supervisor, metrics::Meter, notify::RolloutNotifier, starts::Turn, targets::Task};
use crate::{
    consul::store::StoreError,
    model::{Claim, Error, ErrorKind, Event, Hold, Key, Outcome, Result, RolloutName, Settings, Summary},
    platform::{Rollout, Target},
    report::{Journal, hooks::Listener},
    rollout::{Aftermath, Gatekeeper},
};

/// Longer than a leader election.
const BLIND_HANDOVER: Duration = Duration::from_secs(15);

/// What a target needs.
enum Next {
    Nothing,
    /// The account of this rollout is open, and the rollout is out of reach.
    Close(Option<String>),
    Gate(Box<dyn Rollout>, Aftermath),
}

enum Tended {
    /// It needs nothing more until it changes.
    Settled,
    /// Someone else has it, or has changed it.
    Yielded,
}

/// Everything that follows one gatekeeper's events.
struct Sinks {
    journal: Journal,
    meter: Meter,
    notifier: RolloutNotifier,
    /// Its start and end are no rollout's, so they are only logged.
    is_upkeep: bool,
    /// Kept until the first reads are back.
    turn: Option<Turn>,
}

impl Supervisor {
    pub(super) async fn tend(self: Arc<Self>, task: Task) {
        let mut may_hold_lock = self.targets().holds_lock(&task.key);
        let result = AssertUnwindSafe(self.attempt(&task, &mut may_hold_lock)).catch_unwind().await;
        let result =
            result.unwrap_or_else(|_| Err(Error::unavailable("a bug in sluicegate stopped its gatekeeper")));
        let (keys, name) = (self.keeper.store.keys(&task.key), task.key.join("/"));
        while may_hold_lock && Box::pin(keys.unlock()).await.is_err() {
            sleep(RETRY).await;
        }
        match result {
            Ok(Tended::Settled) => self.targets().settle(task),
            Ok(Tended::Yielded) => drop(self.targets().put_back(task, None, Instant::now())),
            Err(error) => {
                if self.targets().put_back(task, Some(error.to_string()), Instant::now()) {
                    self.log.warn(format!("{name} is held, and will be tried again: {}", error.with_hint()));
                }
            }
        }
    }

    async fn attempt(&self, task: &Task, may_hold_lock: &mut bool) -> Result<Tended> {
        let turn = self.starts.turn().await;
        match Box::pin(self.inspect(task)).await? {
            Next::Nothing => Ok(Tended::Settled),
            Next::Close(open) => {
                *may_hold_lock = true;
                Box::pin(self.close(task, open)).await
            }
            Next::Gate(rollout, aftermath) => {
                *may_hold_lock = true;
                Box::pin(self.gate(rollout, aftermath, turn)).await
            }
        }
    }

    async fn inspect(&self, task: &Task) -> Result<Next> {
        let open = self.open_rollout(task).await?;
        if task.token.is_none() && task.revert.is_none() && open.is_none() {
            return Ok(Next::Nothing);
        }
        let target = match self.target(&task.key).await {
            Err(error) if error.kind == ErrorKind::Conflict => return Ok(Next::Nothing),
            target => unless_absent(target)?,
        };
        let rollout = match &target {
            Some(target) => unless_absent(target.rollout().await)?.flatten(),
            None => None,
        };
        let rollout = rollout.filter(|rollout| rollout.title().key == task.key);
        let id = rollout.as_ref().map(|rollout| rollout.title().id);
        let is_wanted = task.token.is_some() || id == open || id == task.revert;
        let is_ours =
            |rollout: &dyn Rollout| rollout.is_held() && !Settings(rollout.job_settings()).opts_out();
        match (target, rollout) {
            (Some(target), Some(rollout)) if is_wanted && is_ours(&*rollout) => {
                let aftermath = if id == task.revert { Aftermath::Revert } else { Aftermath::AsAsked };
                self.keeper.store.consul.prove_readable(&target.queries()).await?;
                Ok(Next::Gate(rollout, aftermath))
            }
            _ if open.is_some() && open != id => Ok(Next::Close(open)),
            _ => Ok(Next::Nothing),
        }
    }

    pub(super) async fn target(&self, key: &Key) -> Result<Box<dyn Target>> {
        let platform = self.platforms.iter().find(|platform| platform.name() == key[0]);
        platform
            .ok_or_else(|| Error::conflict(format!("this supervisor does not gate {}", key[0])))?
            .target(key)
            .await
    }

    /// The rollout whose account nobody has closed.
    async fn open_rollout(&self, task: &Task) -> Result<Option<String>> {
        match self.keeper.store.keys(&task.key).account().await {
            Err(StoreError::Format(_)) => Ok(None),
            account => {
                Ok(account?.filter(|account| account.outcome.is_none()).map(|account| account.rollout))
            }
        }
    }

    async fn close(&self, task: &Task, open: Option<String>) -> Result<Tended> {
        let title = RolloutName { key: task.key.clone(), ..RolloutName::default() };
        match self.keeper.try_post(&title, Claim::IfFree).await? {
            Ok(post) if self.open_rollout(task).await? == open => post.close_unseen().await,
            _ => return Ok(Tended::Yielded),
        }
        Ok(Tended::Settled)
    }

    async fn gate(&self, rollout: Box<dyn Rollout>, aftermath: Aftermath, turn: Turn) -> Result<Tended> {
        let (title, is_upkeep) = (rollout.title(), rollout.is_upkeep());
        let sinks = Arc::new(Mutex::new(Sinks {
            journal: self.log.journal(title.clone()),
            meter: self.metrics.meter(),
            notifier: self.notifier.notifier(),
            is_upkeep,
            turn: Some(turn),
        }));
        let sink = sinks.clone();
        let sink = move |event: Event| sink.lock().unwrap_or_else(PoisonError::into_inner).hear(event);
        let listener = Listener::new(self.hooks.clone(), self.keeper.secrets.clone(), Arc::new(sink));
        let keeper = Gatekeeper {
            clearance: listener.clearance(),
            events: listener.events(),
            resume: Arc::default(),
            ..self.keeper.clone()
        };

        let Ok(mut post) = Box::pin(keeper.try_post(&title, Claim::IfFree)).await? else {
            return Ok(Tended::Yielded);
        };
        if post.has_closed(&title) && aftermath == Aftermath::AsAsked {
            Box::pin(post.close_unseen()).await;
            return Ok(Tended::Settled);
        }
        let rollout = post.inherit(rollout);
        let summary = tokio::select! {
            summary = post.see_through(&*rollout, aftermath) => summary?,
            why = self.reason_to_yield(&title.key, &sinks) => {
                keeper.note(format!("giving up the lock, because {why}"));
                return Ok(Tended::Yielded);
            }
        };
        sinks.lock().unwrap_or_else(PoisonError::into_inner).finish(&summary);
        let tended = match summary.outcome {
            Outcome::Superseded | Outcome::Unavailable => Tended::Yielded,
            _ => Tended::Settled,
        };
        // The next rollout of this target does not wait for this one's hooks.
        if !is_upkeep {
            tokio::spawn(async move { listener.finish(&summary).await });
        }
        Ok(tended)
    }

    async fn reason_to_yield(&self, key: &Key, sinks: &Mutex<Sinks>) -> &'static str {
        let (token, mut seen_at) = (self.targets().token(key), Instant::now());
        loop {
            sleep(Duration::from_secs(1)).await;
            if self.targets().sees(&key[0]) {
                seen_at = Instant::now();
            } else if seen_at.elapsed() >= BLIND_HANDOVER {
                return "another supervisor may see the platform, and this one does not";
            }
            if sinks.lock().unwrap_or_else(PoisonError::into_inner).is_unfit()
                && self.targets().token(key) != token
            {
                return "its settings may have been corrected";
            }
        }
    }
}

impl Sinks {
    fn is_unfit(&self) -> bool {
        let mut groups = self.journal.chapters.last().into_iter().flat_map(|chapter| &chapter.view.groups);
        groups.any(|group| matches!(group.hold, Some(Hold::Unfit(_))))
    }

    fn hear(&mut self, event: Event) {
        self.turn.take_if(|_| matches!(&event, Event::Progress(view) if !view.is_reading));
        self.meter.hear(&event);
        self.notifier.hear(&event);
        self.journal.event(event);
    }

    fn finish(&mut self, summary: &Summary) {
        if !self.is_upkeep {
            self.meter.finish(summary);
            self.notifier.finish(summary, &self.journal.chapters);
        }
        self.journal.finish(summary);
    }
}

fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::Usage => Ok(None),
        result => result.map(Some),
    }
}
