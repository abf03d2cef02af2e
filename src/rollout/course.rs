//! Sees a rollout through: gates it, then hands the job back or reverts it.

use super::{
    Post,
    drive::{Driven, Driver},
    failure::{after_revert, outcome_of},
};
use crate::{
    model::{
        Ending, ErrorKind, Event, Failure, Outcome, Policy, Record, Resolved, Result, RolloutName, Settings,
        Summary,
    },
    platform::Rollout,
};

/// What may follow a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aftermath {
    /// What the settings or an abort ask for, once.
    AsAsked,
    /// A revert, even if the failure has been dealt with.
    Revert,
    /// Nothing. A revert that is due is left for a gatekeeper.
    Nothing,
}

impl Post<'_> {
    /// For a rollout that someone else submitted: takes over what they borrowed.
    pub fn inherit(&self, mut rollout: Box<dyn Rollout>) -> Box<dyn Rollout> {
        let title = rollout.title();
        if !rollout.inherit(self.recalled.of(&title.id, title.version).borrowed.as_ref()) {
            self.keeper.warn(
                "the job's own update settings are not on record, so it will not be reverted, promoted or handed back; \
                 check --kv-prefix, or use `sluicegate run` with its file",
            );
        }
        rollout
    }

    /// Leaves a rollout held for another gatekeeper.
    pub async fn detach(&mut self, rollout: &dyn Rollout) -> Summary {
        let (title, record) = (rollout.title(), self.record_for(rollout));
        self.begin(&title, &record).await;
        self.publish_once().await;
        let submitted = format!("submitted {}", title.name());
        if rollout.is_held() {
            self.keeper.stopped(Outcome::Detached, &submitted)
        } else {
            Summary::new(Outcome::Detached, submitted)
        }
    }

    /// Changes nothing, and ends once every instance has been good for its soak.
    pub async fn watch(&mut self, rollout: &dyn Rollout) -> Result<Summary> {
        let (title, mut record) = (rollout.title(), self.record_for(rollout));
        let policy = Policy { watch_only: true, ..self.resolve(rollout, &record)?.policy };
        self.keeper.tell(Event::Started { title: title.clone(), is_revert: false });
        Ok(match self.drive(rollout, &mut record, &policy).await.ending {
            Ending::Failed(failure) => Summary::new(
                outcome_of(&failure),
                format!("{} is not healthy: {}", title.target, failure.cause),
            ),
            Ending::Superseded(why) => {
                Summary::new(Outcome::Superseded, format!("stopped watching {}: {why}", title.target))
            }
            Ending::Blind(why) => Summary::new(Outcome::Unavailable, why),
            _ => Summary::new(Outcome::Succeeded, format!("every instance of {} is good", title.target)),
        })
    }

    pub async fn see_through(&mut self, rollout: &dyn Rollout, aftermath: Aftermath) -> Result<Summary> {
        if rollout.is_upkeep() {
            return Box::pin(self.keep_up(rollout)).await;
        }
        let mut record = self.record_for(rollout);
        let (summary, failure) = self.gate(rollout, &mut record).await?;
        let is_open = record.outcome.is_none();
        let wanted = match (failure, record.reverts, aftermath) {
            (Some(_), _, Aftermath::Revert) => true,
            (failure, Some(failed), _) => {
                self.settle(rollout, record, failure.is_some(), &summary).await;
                return Ok(after_revert(
                    Summary::new(Outcome::Failed, format!("version {failed} failed")),
                    "",
                    summary,
                ));
            }
            (Some(failure), None, Aftermath::AsAsked) if is_open => failure.revert,
            (Some(failure), None, Aftermath::Nothing) if is_open && failure.revert => {
                return Ok(summary.hint(format!(
                    "to revert it as its settings ask, run: {}",
                    rollout.title().command("gate")
                )));
            }
            (failure, ..) => {
                self.settle(rollout, record, failure.is_some(), &summary).await;
                return Ok(summary);
            }
        };
        Box::pin(self.revert(rollout, record, wanted, summary)).await
    }

    pub(super) fn record_for(&self, rollout: &dyn Rollout) -> Record {
        let title = rollout.title();
        let earlier = self.recalled.of(&title.id, title.version);
        let (ours, recorded) = (&self.keeper.settings, &Settings(earlier.settings.clone()));
        let (stronger, weaker) = if self.keeper.is_supervisor { (recorded, ours) } else { (ours, recorded) };
        let settings = stronger.over(weaker.over(Settings(rollout.job_settings())));
        let has_hook = self.keeper.clearance.is_some();
        if earlier.had_hook && !has_hook && earlier.outcome.is_none() {
            self.keeper.warn(
                "this rollout had a --before-release hook, which is never stored; it goes on without one",
            );
        }
        Record { settings: settings.0, borrowed: rollout.borrowed(), had_hook: has_hook, ..earlier }
    }

    pub(super) fn resolve(&self, rollout: &dyn Rollout, record: &Record) -> Result<Resolved> {
        let fit = |resolved: Resolved| rollout.refuse_unfit(&resolved.policy).map(|()| resolved);
        let mut resolved = match Settings(record.settings.clone()).resolve().and_then(fit) {
            Err(error) if self.keeper.is_supervisor => {
                let policy = Policy { unfit: Some(error.with_hint()), ..Policy::default() };
                Resolved { policy, ..Resolved::default() }
            }
            resolved => resolved?,
        };
        resolved.policy = Policy {
            stays: self.keeper.is_supervisor,
            watch_only: !rollout.is_held(),
            ungated: self.is_forced,
            needs_clearance: self.keeper.clearance.is_some() && !self.is_forced,
            ..resolved.policy
        };
        Ok(resolved)
    }

    async fn begin(&mut self, title: &RolloutName, record: &Record) {
        self.open(title, record).await;
        // Without a record, only the job file knows the settings and what to hand back.
        if self.is_recording() || record.borrowed.is_none() || record.reverts.is_some() {
            let hook = if record.had_hook { ", with the same hooks" } else { "" };
            self.keeper.set_resume(format!("run{hook}: {}", title.command("gate")));
        }
        self.keeper.tell(Event::Started { title: title.clone(), is_revert: record.reverts.is_some() });
    }

    pub(super) async fn drive(
        &mut self,
        rollout: &dyn Rollout,
        record: &mut Record,
        policy: &Policy,
    ) -> Driven {
        let record_settings = Settings(record.settings.clone());
        loop {
            let driven = tokio::select! {
                biased;
                driven = Driver::new(rollout, self, record, policy.clone()).run() => driven,
                never = self.publish() => match never {},
                never = self.keeper.keep_up_beside(rollout, record_settings.clone()) => match never {},
            };
            if let Some(driven) = driven {
                return driven;
            }
            self.keeper.note("took the lock again; every soak starts over");
            let ending = match Box::pin(self.recall()).await {
                Err(error) => Ending::Blind(error.to_string()),
                Ok(()) if self.recalled.version > record.version => {
                    Ending::Superseded("a later rollout has been gated meanwhile".into())
                }
                Ok(()) => {
                    if self.recalled.rollout == record.rollout {
                        *record = self.recalled.clone();
                    }
                    continue;
                }
            };
            self.stop_recording();
            return Driven { ending, overridden: false, leftovers: Vec::new() };
        }
    }

    /// A failure is left open, since a revert may follow it.
    pub(super) async fn gate(
        &mut self,
        rollout: &dyn Rollout,
        record: &mut Record,
    ) -> Result<(Summary, Option<Failure>)> {
        let (title, resolved) = (rollout.title(), self.resolve(rollout, record)?);
        let name = title.name();
        if resolved.policy.unfit.is_some() {
            // On record, they would beat their correction.
            record.settings.clear();
        }
        Box::pin(self.begin(&title, record)).await;
        rollout.cautions().into_iter().for_each(|caution| self.keeper.warn(caution));
        let earlier_outcome = record.outcome;
        let Driven { ending, overridden, leftovers } = self.drive(rollout, record, &resolved.policy).await;
        record.overridden |= overridden && rollout.is_held();
        let summary = match ending {
            Ending::Succeeded => {
                leftovers.into_iter().for_each(|leftover| self.keeper.warn(leftover));
                let how = if self.is_forced { ", without the gate" } else { "" };
                let summary = Summary::new(Outcome::Succeeded, format!("{name} is rolled out{how}"));
                // Otherwise someone has seen to it while our lock was lost.
                if record.outcome == earlier_outcome && !self.hand_back(rollout, record).await? {
                    return Ok((summary, None));
                }
                summary
            }
            Ending::Superseded(by) => {
                Summary::new(Outcome::Superseded, format!("stopped gating {name}: {by}"))
                    .hint(format!("see who gates the job now with: {}", title.command("status")))
            }
            Ending::AwaitingPromotion => {
                self.publish_once().await;
                let summary =
                    Summary::new(Outcome::AwaitingPromotion, format!("the canaries of {name} are approved"));
                return Ok((
                    summary.hint(format!("to promote them and go on, run: {}", title.command("promote"))),
                    None,
                ));
            }
            Ending::Blind(why) => return Ok((self.keeper.stopped(Outcome::Unavailable, &why), None)),
            Ending::Failed(failure) => {
                rollout.keep_failure(&self.keeper.fit_to_store(&failure)).await?;
                let (summary, failure) =
                    Box::pin(self.explain(rollout, record, failure, resolved.log_lines)).await;
                return Ok((summary, Some(failure)));
            }
        };
        record.outcome = Some(summary.outcome);
        Box::pin(self.close(&title, record, &summary)).await;
        Ok((summary, None))
    }

    /// False if the platform was out of reach. The rollout then stays open, for the next gatekeeper.
    async fn hand_back(&self, rollout: &dyn Rollout, record: &Record) -> Result<bool> {
        let title = rollout.title();
        if record.overridden && record.borrowed.is_some() {
            // The platform's own health tracking could fail the very instance that was let through.
            self.keeper.warn(format!(
                "an instance was approved by hand, waived or excused by a flag, so {}",
                still_borrowed(&title)
            ));
            return Ok(true);
        }
        match rollout.hand_back().await {
            Ok(()) => return Ok(true),
            Err(error) if error.kind != ErrorKind::Unavailable => {
                self.keeper.warn(format!("it was not handed back: {error}"))
            }
            Err(error) if self.keeper.is_supervisor => return Err(error),
            Err(error) => {
                self.keeper.warn(format!(
                    "it was not handed back, which `{}` can make up for: {error}",
                    title.command("gate")
                ));
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(super) fn still_borrowed(title: &RolloutName) -> String {
    format!(
        "the job was not handed back: until a new version is submitted, a revert or scaling of it waits for `{}`",
        title.command("gate")
    )
}
