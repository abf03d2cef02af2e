//! A gatekeeper's post at one target: the lock and the record, as far as it may keep them.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::{sync::watch, time::timeout};

use super::Gatekeeper;
use crate::{
    consul::store::{Grip, Lease, News, StoreError, TargetKeys},
    http::patiently,
    model::{Blind, Claim, Error, Holder, Override, Progress, Record, Result, RolloutName, Submission, Verb},
};

/// No bookkeeping may keep a command waiting for longer.
pub(super) const BRIEFLY: Duration = Duration::from_secs(3);
pub struct Post<'a> {
    pub(super) keeper: &'a Gatekeeper,
    pub(super) keys: TargetKeys,
    /// Without it, nothing is written.
    pub(super) lease: Option<Lease>,
    /// The lease's term when `recalled` was read.
    pub(super) term: u64,
    pub(super) recalled: Record,
    is_lock_only: bool,
    pub(super) keeps_record: bool,
    pub(super) keeps_account: bool,
    pub(super) account: watch::Sender<Progress>,
    pub(super) is_forced: bool,
    /// To be recorded once the rollout has an ID.
    pub(super) arrival: Option<Verb>,
}

impl Gatekeeper {
    /// A post that neither locks nor records.
    pub fn unrecorded(&self, title: &RolloutName) -> Post<'_> {
        Post {
            keeper: self,
            keys: self.store.keys(&title.key),
            lease: None,
            term: 0,
            recalled: Record::default(),
            is_lock_only: false,
            keeps_record: false,
            keeps_account: false,
            account: watch::Sender::default(),
            is_forced: false,
            arrival: None,
        }
    }

    /// Exits 3 if someone else keeps the lock.
    pub async fn take_post(&self, title: &RolloutName, claim: Claim) -> Result<Post<'_>> {
        self.try_post(title, claim).await?.map_err(|holder| {
            Error::conflict(format!("{} is being gated by {holder}", title.target)).hint(format!(
                "follow it with `{} --watch`, or displace them with --take-over",
                title.command("status")
            ))
        })
    }

    /// For `--force`, which goes on whatever Consul says.
    pub async fn force_post(&self, title: &RolloutName) -> Post<'_> {
        let post = match timeout(BRIEFLY, self.take_post(title, Claim::TakeOver)).await {
            Ok(Ok(post)) => post,
            _ => {
                self.warn("Consul does not answer, so this rollout is not recorded");
                self.unrecorded(title)
            }
        };
        Post { is_forced: true, arrival: Some(Verb::Force), ..post }
    }

    pub async fn try_post(&self, title: &RolloutName, claim: Claim) -> Result<Result<Post<'_>, Holder>> {
        let mut post = self.unrecorded(title);
        let submits_over = if let Claim::Submit(index) = claim { Some(index) } else { None };
        let us = Holder { since: Timestamp::now(), submits_over, ..self.identity.clone() };
        let waiting =
            |holder: &Holder| self.note(format!("{holder} does not answer; waiting for its lock to expire"));
        match riding_out(|| post.keys.lock(&us, claim, waiting)).await {
            Ok(Ok((lease, displaced))) => {
                if let Some(holder) = displaced {
                    self.warn(format!("took over from {holder}"));
                    post.arrival = (claim == Claim::TakeOver).then_some(Verb::TakeOver);
                }
                post.lease = Some(lease);
            }
            Ok(Err(holder)) => return Ok(Err(holder)),
            Err(error) if error.is_lasting() && !self.is_supervisor => {
                // Gating beside a holder would release past its settings and hooks.
                let yields = matches!(claim, Claim::IfFree | Claim::OutwaitDead);
                if let Some(lock) =
                    post.keys.control().await.ok().and_then(|control| control.lock).filter(|_| yields)
                {
                    return Ok(Err(lock.holder));
                }
                self.warn(format!(
                    "this rollout is gated but not recorded or locked, so only the same command can resume it, and overrides cannot reach it: {error}"
                ));
            }
            Err(error) => return Err(error.into()),
        }
        post.recall().await?;
        Ok(Ok(post))
    }
}

impl Post<'_> {
    /// Reads what earlier gatekeepers left. A key in an unknown format is never written.
    pub(super) async fn recall(&mut self) -> Result<(), StoreError> {
        self.term = self.news().map_or(0, |news| news.borrow().term);
        let (record, account) =
            tokio::join!(riding_out(|| self.keys.record()), riding_out(|| self.keys.account()));
        for error in [record.as_ref().err(), account.as_ref().err()].into_iter().flatten() {
            match error {
                StoreError::Format(_) => {
                    self.keeper.warn(format!("this rollout is gated but not recorded in full: {error}"))
                }
                _ if self.lease.is_some() => return Err(error.clone()),
                _ => {}
            }
        }
        let may_write = self.lease.is_some() && !self.is_lock_only;
        (self.keeps_record, self.keeps_account) = (may_write && record.is_ok(), may_write && account.is_ok());
        self.recalled = record.ok().flatten().unwrap_or_default();
        if let Ok(Some(stored)) = account {
            self.account.send_if_modified(|ours| {
                let is_older = ours.rollout.is_empty() || stored.gatekeeper != ours.gatekeeper;
                is_older.then(|| *ours = stored).is_some()
            });
        }
        Ok(())
    }

    pub(super) fn stop_recording(&mut self) {
        (self.lease, self.keeps_record, self.keeps_account) = (None, false, false);
    }

    pub(super) fn keep_only_the_lock(&mut self) {
        (self.is_lock_only, self.keeps_record, self.keeps_account) = (true, false, false);
    }

    pub(super) fn is_recording(&self) -> bool {
        self.keeps_record
    }

    /// Whether every earlier release of this rollout would be in the record.
    pub(super) fn knows_releases(&self, record: &Record) -> bool {
        self.keeps_record || !record.memory.released.is_empty()
    }

    pub(super) fn news(&self) -> Option<watch::Receiver<News>> {
        self.lease.as_ref().map(|lease| lease.news.clone())
    }

    /// Call it just before submitting.
    pub async fn announce(&mut self, next: Submission) -> Result<()> {
        self.recalled.next = Some(Submission { had_hook: self.keeper.clearance.is_some(), ..next });
        self.fence(&self.recalled)
            .await
            .map_err(|Blind(why)| Error::unavailable(why).hint("nothing was submitted; try again"))?;
        self.keeper.set_resume("run the same command again".into());
        Ok(())
    }

    /// For a submission that was refused, or the next one of its version number would get its settings.
    pub async fn retract(&mut self) {
        self.recalled.next = None;
        let _ = timeout(BRIEFLY, self.fence(&self.recalled)).await;
    }

    /// Proves that the lock is ours, and stores the record if it can be kept.
    pub(super) async fn fence(&self, record: &Record) -> Result<(), Blind> {
        let Some(session) = self.lease.as_ref().map(Lease::session) else { return Ok(()) };
        let write = async {
            match self.keeps_record {
                true => self.keys.save_record(record, Some(&session)).await,
                false => self.keys.prove_locked(&session).await,
            }
        };
        if self.is_forced {
            let _ = timeout(BRIEFLY, write).await;
            return Ok(());
        }
        write.await.map_err(|error| Blind(error.to_string()))
    }

    /// Whether a gatekeeper has seen this rollout to its end, and dealt with that.
    pub fn has_closed(&self, title: &RolloutName) -> bool {
        self.recalled.rollout == title.id && self.recalled.outcome.is_some()
    }

    /// This rollout's overrides as of now. `None` if Consul cannot say.
    pub(super) async fn overrides(&self, rollout: &str) -> Option<Vec<Override>> {
        let Some(news) = self.news() else { return Some(Vec::new()) };
        if matches!(news.borrow().grip, Grip::Unsure(_)) {
            return None;
        }
        let control = timeout(BRIEFLY, riding_out(|| self.keys.control())).await.ok()?.ok()?;
        Some(control.overrides.unwrap_or_default().of(rollout).to_vec())
    }
}

pub(super) async fn riding_out<T, F: Future<Output = Result<T, StoreError>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, StoreError> {
    let transient = |result: Result<T, StoreError>| match result {
        Err(StoreError::Http(error)) => Err(error),
        other => Ok(other),
    };
    patiently(|| attempt().map(transient)).await?
}
