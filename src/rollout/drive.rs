//! The loop: observe, decide, confirm, act, until the rollout ends.

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::time::{Instant, sleep_until};

use super::{
    Event, Events,
    watches::{Watches, read_fresh},
};
use crate::{
    consul::Consul,
    gate::{Action, Confirmation, Ending, Gate, Moment, Notice, Observation, Policy, View, span},
    http::Backoff,
    platform::Rollout,
};

pub struct Driven {
    pub ending: Ending,
    /// Some instance was let through without passing the rule.
    pub overridden: bool,
    pub leftovers: Vec<String>,
}

pub struct Driver<'a, R> {
    rollout: &'a R,
    consul: &'a Consul,
    events: &'a Events,
    origin: Instant,
    gate: Gate,
    watches: Watches<'a>,
    shown: View,
    /// Spaces out attempts that were contradicted or refused.
    backoff: Backoff,
    not_before: Moment,
    refused_since: Option<Moment>,
}

impl<'a, R: Rollout> Driver<'a, R> {
    pub fn new(rollout: &'a R, consul: &'a Consul, policy: Policy, events: &'a Events) -> Self {
        Self {
            rollout,
            consul,
            events,
            origin: Instant::now(),
            gate: Gate::new(policy, Moment::ZERO),
            watches: Watches::start(rollout, consul),
            shown: View::default(),
            backoff: Backoff::default(),
            not_before: Moment::ZERO,
            refused_since: None,
        }
    }

    pub async fn run(mut self) -> Driven {
        // The watches go on during a confirming read, so that a slow one leaves no gap.
        let mut confirming: Option<BoxFuture<'a, (Moment, Observation)>> = None;
        loop {
            let now = self.origin.elapsed();
            let step = self.gate.step(&self.watches.seen, now);
            self.report();
            match step.intent {
                Some(Action::End(ending @ Ending::Blind(_))) => {
                    return self.finish(ending, &Observation::default());
                }
                Some(_) if confirming.is_none() && now >= self.not_before => {
                    let fresh = read_fresh(self.rollout, self.consul, self.watches.queries());
                    confirming = Some(fresh.map(move |fresh| (now, fresh)).boxed());
                }
                _ => {}
            }
            let wake = if self.not_before > now { step.wake.min(self.not_before) } else { step.wake };
            tokio::select! {
                biased;
                () = self.watches.next() => {}
                Some((asked, fresh)) = OptionFuture::from(confirming.as_mut()) => {
                    confirming = None;
                    if let Some(ending) = self.confirm(&fresh, asked).await {
                        return self.finish(ending, &fresh);
                    }
                }
                () = sleep_until(self.origin + wake) => {}
            }
        }
    }

    async fn confirm(&mut self, fresh: &Observation, asked: Moment) -> Option<Ending> {
        match self.gate.confirm(&self.watches.seen, fresh, asked, self.origin.elapsed()) {
            Confirmation::Act(Action::End(ending)) => Some(ending),
            Confirmation::Act(action) => self.act(action).await,
            Confirmation::Withdrawn => None,
            Confirmation::Contradicted => {
                tracing::debug!("a fresh read contradicts the watches, so they start again");
                self.report();
                self.watches = Watches::start(self.rollout, self.consul);
                self.not_before = self.origin.elapsed() + self.backoff.next_delay();
                None
            }
        }
    }

    async fn act(&mut self, action: Action) -> Option<Ending> {
        if let Err(error) = self.rollout.apply(&action).await {
            let now = self.origin.elapsed();
            if self.refused_since.is_none() {
                (self.events)(Event::Warning(format!(
                    "a verdict was not accepted, and will be tried again: {error}"
                )));
            }
            self.not_before = now + self.backoff.next_delay();
            let (refused_for, patience) =
                (now - *self.refused_since.get_or_insert(now), self.gate.patience());
            let cause = || format!("no verdict was accepted for {}: {error}", span(patience));
            return (refused_for >= patience).then(|| Ending::Blind(cause()));
        }
        self.refused_since = None;
        self.backoff.reset();
        self.gate.applied(&action);
        self.report();
        match action {
            Action::Release(batch) => (self.events)(Event::Released(batch)),
            Action::Promote => {
                (self.events)(Event::Note("promoted the canaries; paused while they soak again".into()))
            }
            Action::Resume => (self.events)(Event::Note("the promoted canaries are good; resumed".into())),
            Action::Fail(failure) => return Some(Ending::Failed(failure)),
            Action::End(ending) => return Some(ending),
        }
        None
    }

    fn report(&mut self) {
        let view = self.gate.view();
        if view != self.shown {
            self.shown = view.clone();
            (self.events)(Event::Progress(view));
        }
        for notice in self.gate.take_notices() {
            (self.events)(match notice {
                Notice::Slip(instances) => Event::Slip(instances),
                Notice::ApprovedElsewhere(id) => Event::Warning(format!("{id} was approved by someone else")),
            });
        }
    }

    fn finish(mut self, ending: Ending, last: &Observation) -> Driven {
        self.report();
        Driven { ending, overridden: self.gate.was_overridden(), leftovers: last.leftovers() }
    }
}
