//! The loop: observe, decide, confirm, act, until the rollout ends.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Post,
    clearance::Requests,
    watches::{Watches, read_fresh},
};
use crate::{
    consul::store::{Grip, News},
    gate::{Confirmation, Gate},
    http::{Backoff, urgently},
    model::{
        Action, Blind, Ending, Event, Moment, Notice, Observation, Outcome, Override, Policy, Record,
        RolloutName, Verb, View, span,
    },
    platform::Rollout,
};

/// How long a gatekeeper that was displaced by a submission waits to learn the new rollout's name.
const HANDOVER: Duration = Duration::from_secs(3);

/// Short enough that the wait does not count as a freeze.
const RETRACTION: Duration = Duration::from_secs(1);

pub struct Driven {
    pub ending: Ending,
    /// Some instance was let through that its job's own rules would not pass.
    pub overridden: bool,
    pub leftovers: Vec<String>,
}

/// A fresh read, with the intent that it was made for and the time it began.
type Confirming<'a> = BoxFuture<'a, (Action, Moment, Observation)>;

pub struct Driver<'a> {
    rollout: &'a dyn Rollout,
    title: RolloutName,
    post: &'a Post<'a>,
    record: &'a mut Record,
    policy: Policy,
    origin: Instant,
    gate: Gate,
    watches: Watches<'a>,
    clearances: Requests,
    news: Option<watch::Receiver<News>>,
    overrides: Vec<Override>,
    displaced_at: Option<Moment>,
    shown: Arc<View>,
    /// When a group was last held by more than its own batch.
    held_until: Moment,
    /// Spaces out attempts that were contradicted or refused.
    backoff: Backoff,
    not_before: Moment,
    refused_since: Option<Moment>,
}

impl<'a> Driver<'a> {
    pub fn new(rollout: &'a dyn Rollout, post: &'a Post<'a>, record: &'a mut Record, policy: Policy) -> Self {
        let recalled = post.knows_releases(record).then(|| record.memory.clone());
        Self {
            rollout,
            title: rollout.title(),
            post,
            record,
            origin: Instant::now(),
            gate: Gate::new(policy.clone(), recalled, Moment::ZERO),
            watches: Watches::start(rollout, &*post.keeper.catalog, &policy),
            policy,
            clearances: Requests::default(),
            news: post.news(),
            overrides: Vec::new(),
            displaced_at: None,
            shown: Arc::default(),
            held_until: Moment::ZERO,
            backoff: Backoff::default(),
            not_before: Moment::ZERO,
            refused_since: None,
        }
    }

    /// `None` means that the lock was lost and taken again, so the record must be read anew.
    pub async fn run(mut self) -> Option<Driven> {
        // The watches go on during a confirming read, so that a slow one leaves no gap.
        let mut confirming: Option<Confirming<'a>> = None;
        loop {
            let now = self.origin.elapsed();
            if let Some(news) = self.news.as_mut().map(|news| news.borrow_and_update().clone()) {
                if news.term != self.post.term {
                    return None;
                }
                if let Some(ending) = self.hear(&news, now) {
                    return Some(self.finish(ending, &Observation::default()));
                }
            }
            let step = self.gate.step(&self.watches.seen, now);
            self.report();
            if let Some(clearance) = &self.post.keeper.clearance {
                self.clearances.ask(clearance, &self.gate, now);
            }
            match step.intent {
                Some(Action::End(ending @ Ending::Blind(_))) => {
                    return Some(self.finish(ending, &Observation::default()));
                }
                Some(intent) if confirming.is_none() && now >= self.not_before => {
                    confirming = Some(self.check(intent, now))
                }
                _ => {}
            }
            let wake = if self.not_before > now { step.wake.min(self.not_before) } else { step.wake };
            tokio::select! {
                biased;
                Some(Ok(())) = OptionFuture::from(self.news.as_mut().map(watch::Receiver::changed)) => {}
                () = self.watches.next() => {}
                Some((intent, asked, fresh)) = OptionFuture::from(confirming.as_mut()) => {
                    confirming = None;
                    if let Some(ending) = self.confirm(&intent, &fresh, asked).await {
                        return Some(self.finish(ending, &fresh));
                    }
                }
                Some(answer) = self.clearances.next() => self.clearances.take(answer, &mut self.gate, self.origin.elapsed()),
                () = sleep_until(self.origin + wake) => {}
            }
        }
    }

    /// Takes in the state of the lock, and what people have ordered.
    fn hear(&mut self, news: &News, now: Moment) -> Option<Ending> {
        let all = if self.policy.is_upkeep { &[] } else { news.overrides.of(&self.title.id) };
        let last_word = all.iter().rfind(|done| matches!(done.verb, Verb::Pause | Verb::Resume));
        for done in all.iter().filter(|done| !self.overrides.contains(done)) {
            let is_new = done.number > self.record.overrides_seen;
            match done.verb {
                Verb::Approve => self.gate.vouched_for(&done.instances),
                Verb::Promote => self.gate.allow_promotion(),
                Verb::Pause if is_new && last_word == Some(done) => self.gate.paused_by(done.signature()),
                _ => {}
            }
            if is_new {
                self.post.keeper.tell(Event::Override(done.clone()));
            }
        }
        if self.rollout.fails_by_pausing() {
            let stop = all.iter().rfind(|done| matches!(done.verb, Verb::Abort | Verb::Reject));
            let earlier = matches!(self.record.outcome, Some(Outcome::Failed | Outcome::Unplaced))
                .then(|| "it has failed before, and is left paused".into());
            self.gate.failed_on_record(stop.map(Override::to_string).or(earlier));
        }
        if self.overrides != all {
            self.overrides = all.to_vec();
            self.post.note_overrides(all);
        }
        self.watches.seen.standby = match &news.grip {
            Grip::Held => None,
            Grip::Unsure(_) if self.policy.ungated => None,
            Grip::Unsure(why) => Some(Blind(why.clone())),
            Grip::Displaced(holder) => {
                let why = format!("{holder} has taken over");
                if holder.submits_over.is_none() || now >= *self.displaced_at.get_or_insert(now) + HANDOVER {
                    return Some(Ending::Superseded(why));
                }
                Some(Blind(why))
            }
        };
        None
    }

    /// Reads afresh. Beside that it records the intent, in a write that also proves that the lock is ours.
    fn check(&self, intent: Action, now: Moment) -> Confirming<'a> {
        let (rollout, post, watched) = (self.rollout, self.post, &self.watches.seen);
        let record = Record { memory: self.gate.memory().after(&intent), ..self.updated_record() };
        let is_end = matches!(intent, Action::End(_));
        // An end changes nothing, so it need not wait for a Consul that is known to be down.
        let unchanged =
            (is_end && watched.blindness().or(watched.standby.as_ref()).is_some()).then(|| watched.clone());
        let queries = if unchanged.is_some() { Vec::new() } else { self.watches.queries() };
        let check = async move {
            let fence = OptionFuture::from((!is_end).then(|| post.fence(&record)));
            let (fresh, fenced) = tokio::join!(read_fresh(rollout, &*post.keeper.catalog, queries), fence);
            let standby = fenced.and_then(Result::err);
            let rest = unchanged.unwrap_or(Observation { platform: None, catalog: fresh.catalog, standby });
            (intent, now, Observation { platform: fresh.platform, ..rest })
        };
        urgently(check).boxed()
    }

    fn updated_record(&self) -> Record {
        let overrides_seen = self.overrides.last().map_or(self.record.overrides_seen, |last| last.number);
        Record { memory: self.gate.memory().clone(), overrides_seen, ..self.record.clone() }
    }

    async fn confirm(&mut self, intent: &Action, fresh: &Observation, asked: Moment) -> Option<Ending> {
        let confirmation =
            self.gate.confirm(intent, &self.watches.seen, fresh, (asked, self.origin.elapsed()));
        // A successor would take the recorded intent for done. Of a release, that only makes it stricter.
        if !matches!(confirmation, Confirmation::Act(_))
            && !matches!(intent, Action::Release(_) | Action::Fail(_) | Action::End(_))
        {
            let _ = Box::pin(timeout(RETRACTION, urgently(self.post.fence(&self.updated_record())))).await;
        }
        match confirmation {
            Confirmation::Act(Action::End(ending)) => Some(ending),
            Confirmation::Act(action) => Box::pin(self.act(action)).await,
            Confirmation::Withdrawn => None,
            Confirmation::Contradicted => {
                tracing::debug!("a fresh read contradicts the watches, so they start again");
                self.report();
                self.watches = Watches::start(self.rollout, &*self.post.keeper.catalog, &self.policy);
                self.not_before = self.origin.elapsed() + self.backoff.next_delay();
                match &fresh.standby {
                    Some(Blind(why)) => self.refused(why),
                    None => None,
                }
            }
        }
    }

    async fn act(&mut self, action: Action) -> Option<Ending> {
        let keeper = self.post.keeper;
        let sent = match &action {
            Action::Fail(failure) => Action::Fail(keeper.fit_to_store(failure)),
            other => other.clone(),
        };
        match (urgently(self.rollout.apply(&sent)).await, &action) {
            (Ok(()), _) => {}
            (Err(error), Action::Restart(failure)) => {
                let hint = error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
                keeper.warn(format!(
                    "{}; it has a new deadline, but was not restarted: {error}{hint}",
                    failure.cause
                ));
                return None;
            }
            (Err(error), _) => {
                self.not_before = self.origin.elapsed() + self.backoff.next_delay();
                return self.refused(&error.message);
            }
        }
        self.refused_since = None;
        self.backoff.reset();
        self.gate.applied(&action);
        self.report();
        match action {
            Action::Release(batch) => {
                let due = self.gate.ready_at(&batch).unwrap_or(Moment::MAX).max(self.held_until);
                keeper.tell(Event::Released(batch, self.origin.elapsed().saturating_sub(due)));
            }
            Action::Promote => keeper.note("promoted the canaries; paused while they soak again"),
            Action::Resume => keeper.note("the promoted canaries are good; resumed"),
            Action::Restart(failure) => {
                keeper.warn(format!("{}; restarted in place (--retries)", failure.cause))
            }
            Action::Waive(failure) => {
                keeper.warn(format!("{}; going on (--on-failure continue)", failure.cause))
            }
            Action::Pause(failure) => keeper.warn(format!("{}; paused (--on-failure pause)", failure.cause)),
            Action::Fail(failure) => return Some(Ending::Failed(failure)),
            Action::End(ending) => return Some(ending),
        }
        None
    }

    fn refused(&mut self, why: &str) -> Option<Ending> {
        let (now, patience) = (self.origin.elapsed(), self.gate.patience());
        if self.refused_since.is_none() {
            self.post.keeper.warn(format!("a verdict was not accepted, and will be tried again: {why}"));
        }
        let is_over = now - *self.refused_since.get_or_insert(now) >= patience;
        is_over.then(|| Ending::Blind(format!("no verdict was accepted for {}: {why}", span(patience))))
    }

    fn report(&mut self) {
        let (view, keeper) = (self.gate.view(), self.post.keeper);
        let holds = |view: &View| view.groups.iter().filter(|group| group.hold.is_some()).count();
        if holds(&view) < holds(&self.shown) {
            self.held_until = self.origin.elapsed();
        }
        if view != *self.shown {
            if !view.only_advances(&self.shown) {
                self.post.note_view(&view, &self.overrides);
            }
            self.shown = view.into();
            keeper.tell(Event::Progress(self.shown.clone()));
        }
        for notice in self.gate.take_notices() {
            match notice {
                Notice::Stalled(took) => keeper.warn(format!(
                    "the read before a verdict took {}, so the catalog may be behind; the soak starts again",
                    span(took)
                )),
                Notice::Slip(instances) => keeper.tell(Event::Slip(instances)),
                Notice::ApprovedElsewhere(id)
                    if self.overrides.iter().any(|done| done.instances.contains(&id)) => {}
                Notice::ApprovedElsewhere(id) => keeper.warn(format!("{id} was approved by someone else: a person, or a gatekeeper that does not share this one's lock and --kv-prefix")),
            }
        }
    }

    fn finish(mut self, ending: Ending, last: &Observation) -> Driven {
        self.report();
        *self.record = self.updated_record();
        let overridden = self.gate.was_overridden() || last.relies_on(&self.policy);
        Driven { ending, overridden, leftovers: last.leftovers() }
    }
}
