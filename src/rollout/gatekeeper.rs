//! Sees a rollout through: gates it, then hands the job back or reverts it.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicBool, Ordering},
};

use super::{
    Event, Events, Outcome, Settings, Summary,
    drive::{Driven, Driver},
    record::Record,
};
use crate::{
    consul::Consul,
    error::Result,
    gate::{Ending, Failure, Policy},
    platform::{Revert, Rollout, Title},
};

/// More would bury the cause.
const MOST_LOGS: usize = 3;

pub struct Gatekeeper {
    pub consul: Consul,
    /// From flags and variables. They beat the job's and the recorded ones.
    settings: Settings,
    events: Events,
    /// How to go on, once there is a held rollout to go on with.
    resume: Mutex<Option<String>>,
    cannot_record: AtomicBool,
}

impl Gatekeeper {
    pub fn new(consul: Consul, settings: Settings, events: Events) -> Self {
        Self { consul, settings, events, resume: Mutex::default(), cannot_record: AtomicBool::default() }
    }

    pub fn settings_over(&self, job: Settings) -> Settings {
        self.settings.over(job)
    }

    pub fn warn(&self, warning: impl Into<String>) {
        (self.events)(Event::Warning(warning.into()));
    }

    pub fn note(&self, note: impl Into<String>) {
        (self.events)(Event::Note(note.into()));
    }

    /// What the last gatekeeper of this target left. Call it before gating.
    pub async fn recall(&self, title: &Title) -> Option<Record> {
        Record::load(&self.consul, title).await.unwrap_or_else(|why| {
            self.give_up_recording(&why);
            None
        })
    }

    /// From here on, being stopped may leave a rollout held.
    pub fn submitting(&self) {
        self.set_resume("run the same command again".into());
    }

    /// The summary for a command that stops before its rollout has ended.
    pub fn stopped(&self, outcome: Outcome, why: &str) -> Summary {
        match &*self.resume.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(resume) => Summary::new(outcome, format!("{why}; the rollout is still held"))
                .hint(format!("to resume, {resume}")),
            None => Summary::new(outcome, format!("{why}; nothing was changed")),
        }
    }

    /// Leaves a rollout held for another gatekeeper.
    pub async fn detach(&self, rollout: &impl Rollout, recalled: Option<Record>) -> Summary {
        let title = rollout.title();
        self.begin(rollout, &self.record_for(rollout, recalled)).await;
        self.stopped(Outcome::Detached, &format!("submitted {} version {}", title.target, title.version))
    }

    /// Changes nothing, and ends once every instance has been good for its soak.
    pub async fn watch(&self, rollout: &impl Rollout) -> Result<Summary> {
        let (title, settings) = (rollout.title(), self.settings.over(Settings(rollout.job_settings())));
        let policy = Policy { watch_only: true, ..settings.resolve()?.policy };
        (self.events)(Event::Started { title: title.clone(), is_revert: false });
        Ok(match Driver::new(rollout, &self.consul, policy, &self.events).run().await.ending {
            Ending::Failed(failure) => {
                Summary::new(Outcome::Failed, format!("{} is not healthy: {}", title.target, failure.cause))
            }
            Ending::Blind(why) => Summary::new(Outcome::Unavailable, why),
            _ => Summary::new(Outcome::Succeeded, format!("every instance of {} is good", title.target)),
        })
    }

    pub async fn see_through<R: Rollout>(&self, rollout: &R, recalled: Option<Record>) -> Result<Summary> {
        let mut record = self.record_for(rollout, recalled);
        let is_dealt_with = record.outcome.is_some();
        let (summary, failure) = self.gate(rollout, &mut record).await?;
        match (failure, record.reverts) {
            (_, Some(failed)) => Ok(after_revert(
                Summary::new(Outcome::Failed, format!("version {failed} failed")),
                "",
                summary,
            )),
            (Some(failure), None) if !is_dealt_with => self.revert(rollout, record, &failure, summary).await,
            _ => Ok(summary),
        }
    }

    fn record_for(&self, rollout: &impl Rollout, recalled: Option<Record>) -> Record {
        let title = rollout.title();
        let earlier = recalled.filter(|record| record.rollout == title.id).unwrap_or_default();
        let settings = self.settings.over(earlier.settings.over(Settings(rollout.job_settings())));
        Record {
            rollout: title.id,
            version: title.version,
            settings,
            borrowed: rollout.borrowed(),
            ..earlier
        }
    }

    async fn begin(&self, rollout: &impl Rollout, record: &Record) {
        let title = rollout.title();
        self.save(&title, record).await;
        // Without a record, only the job file knows the settings and what to hand back.
        if !self.cannot_record.load(Ordering::Relaxed)
            || record.borrowed.is_none()
            || record.reverts.is_some()
        {
            self.set_resume(format!("run: {}", command("gate", &title)));
        }
        (self.events)(Event::Started { title, is_revert: record.reverts.is_some() });
    }

    async fn gate(&self, rollout: &impl Rollout, record: &mut Record) -> Result<(Summary, Option<Failure>)> {
        let (title, resolved) = (rollout.title(), record.settings.resolve()?);
        let name = format!("{} version {}", title.target, title.version);
        self.begin(rollout, record).await;
        let policy = Policy { watch_only: !rollout.is_held(), ..resolved.policy };
        let Driven { ending, overridden, leftovers } =
            Driver::new(rollout, &self.consul, policy, &self.events).run().await;
        record.overridden |= overridden && rollout.is_held();
        let summary = match ending {
            Ending::Succeeded => {
                leftovers.into_iter().for_each(|leftover| self.warn(leftover));
                self.conclude(rollout, record).await;
                Summary::new(Outcome::Succeeded, format!("{name} is rolled out"))
            }
            Ending::AwaitingPromotion => {
                Summary::new(Outcome::AwaitingPromotion, format!("the canaries of {name} are approved")).hint(
                    format!("to promote them and go on, run: {} --promote auto", command("gate", &title)),
                )
            }
            Ending::Superseded(by) => {
                Summary::new(Outcome::Superseded, format!("the rollout of {name} was cancelled: {by}")).hint(
                    format!(
                        "if the job has a new rollout that is held, gate it with: {}",
                        command("gate", &title)
                    ),
                )
            }
            Ending::Blind(why) => self.stopped(Outcome::Unavailable, &why),
            Ending::Failed(failure) => {
                self.show_last_words(rollout, &failure, resolved.log_lines).await;
                let outcome = if failure.unplaced { Outcome::Unplaced } else { Outcome::Failed };
                let mut summary = Summary::new(outcome, format!("{name} failed: {}", failure.cause));
                summary.hint = record.borrowed.is_some().then(|| still_borrowed(&title));
                return Ok((summary, Some(failure)));
            }
        };
        Ok((summary, None))
    }

    async fn conclude(&self, rollout: &impl Rollout, record: &mut Record) {
        let title = rollout.title();
        if record.overridden && record.borrowed.is_some() {
            // The platform's own health tracking could fail the very instance that was let through.
            self.warn(format!("an instance was approved by hand, so {}", still_borrowed(&title)));
        } else if let Err(error) = rollout.hand_back().await {
            self.warn(format!("{error}; unless someone has replaced it, {}", still_borrowed(&title)));
        }
        record.outcome = Some(Outcome::Succeeded);
        self.save(&title, record).await;
    }

    /// A revert is gated like any rollout, and is never reverted itself.
    async fn revert<R: Rollout>(
        &self,
        failed: &R,
        mut record: Record,
        failure: &Failure,
        mut summary: Summary,
    ) -> Result<Summary> {
        let (to_version, rollout) = match failed.revert(failure.revert).await {
            Ok(Revert::Begun { to_version, rollout }) => (to_version, rollout),
            Ok(other) => {
                if let Revert::Impossible(why) = other {
                    summary.message += &format!("; it cannot be reverted: {why}");
                }
                record.outcome = Some(summary.outcome);
                self.save(&failed.title(), &record).await;
                return Ok(summary);
            }
            Err(error) if failure.revert => {
                summary.message += &format!("; it could not be reverted: {error}");
                return Ok(summary
                    .hint(format!("to try the revert again, run: {}", command("gate", &failed.title()))));
            }
            Err(_) => return Ok(summary),
        };
        let to = format!(" to version {to_version}");
        self.warn(format!("{}; reverting{to}", summary.message));
        let Some(rollout) = rollout else {
            return Ok(after_revert(summary, &to, Summary::new(Outcome::Succeeded, "")));
        };
        if !rollout.is_held() {
            self.warn("the platform judges this revert by itself, so it can only be watched");
        }
        let mut record = Record { reverts: Some(record.version), ..self.record_for(&rollout, None) };
        // Nobody is standing by to promote a revert.
        record.settings.0.insert("promote".into(), "auto".into());
        Ok(after_revert(summary, &to, self.gate(&rollout, &mut record).await?.0))
    }

    async fn show_last_words(&self, rollout: &impl Rollout, failure: &Failure, lines: usize) {
        for instance in failure.instances.iter().take(if lines == 0 { 0 } else { MOST_LOGS }) {
            if let Some(output) = rollout.last_words(instance, lines).await {
                (self.events)(Event::Output(instance.clone(), output));
            }
        }
    }

    async fn save(&self, title: &Title, record: &Record) {
        if !self.cannot_record.load(Ordering::Relaxed)
            && let Err(why) = record.save(&self.consul, title).await
        {
            self.give_up_recording(&why);
        }
    }

    fn give_up_recording(&self, why: &str) {
        if !self.cannot_record.swap(true, Ordering::Relaxed) {
            self.warn(format!(
                "this rollout is gated but not recorded, so only the same command can resume it: {why}"
            ));
        }
    }

    fn set_resume(&self, how: String) {
        *self.resume.lock().unwrap_or_else(PoisonError::into_inner) = Some(how);
    }
}

/// However the revert went, the rollout that called for it has failed.
fn after_revert(failed: Summary, to: &str, revert: Summary) -> Summary {
    if revert.outcome == Outcome::Succeeded {
        let outcome = if failed.outcome == Outcome::Unplaced { failed.outcome } else { Outcome::Reverted };
        return Summary::new(outcome, format!("{}; it was reverted{to}", failed.message));
    }
    let message = format!("{}; the revert{to} did not finish either: {}", failed.message, revert.message);
    Summary { outcome: failed.outcome, message, hint: revert.hint }
}

fn still_borrowed(title: &Title) -> String {
    format!(
        "the job was not handed back: until a new version is submitted, a revert or scaling of it waits for `{}`",
        command("gate", title)
    )
}

fn command(verb: &str, title: &Title) -> String {
    format!("sluicegate {verb} {}", shell_words::join(&title.arguments))
}
