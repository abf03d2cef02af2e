//! A gatekeeper's post at one target: the lock, the record and the running account, as far as it may keep them.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Gatekeeper, Summary};
use crate::{
    clean::prose,
    error::{Error, Result},
    gate::{Blind, View},
    http::{Backoff, patiently},
    platform::Title,
    store::{
        Account, Claim, Grip, Holder, Lease, News, Override, Record, Shelf, StoreError, Submission, Verb,
    },
};

/// No bookkeeping may keep a command waiting for longer.
const BRIEFLY: Duration = Duration::from_secs(3);
/// Changes that come faster share a write.
const WRITE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Post<'a> {
    pub(super) keeper: &'a Gatekeeper,
    shelf: Shelf,
    /// Without it, nothing is written.
    lease: Option<Lease>,
    /// The lease's term when `recalled` was read.
    pub(super) term: u64,
    pub(super) recalled: Record,
    is_lock_only: bool,
    keeps_record: bool,
    keeps_account: bool,
    account: watch::Sender<Account>,
    pub(super) is_forced: bool,
    /// To be recorded once the rollout has an ID.
    arrival: Option<Verb>,
}

impl Gatekeeper {
    /// A post that neither locks nor records.
    pub fn unrecorded(&self, title: &Title) -> Post<'_> {
        Post {
            keeper: self,
            shelf: self.store.shelf(&title.key),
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
    pub async fn take_post(&self, title: &Title, claim: Claim) -> Result<Post<'_>> {
        self.try_post(title, claim).await?.map_err(|holder| {
            Error::conflict(format!("{} is being gated by {holder}", title.target)).hint(format!(
                "follow it with `{} --watch`, or displace them with --take-over",
                title.command("status")
            ))
        })
    }

    /// For `--force`, which goes on whatever Consul says.
    pub async fn force_post(&self, title: &Title) -> Post<'_> {
        let post = match timeout(BRIEFLY, self.take_post(title, Claim::TakeOver)).await {
            Ok(Ok(post)) => post,
            _ => {
                self.warn("Consul does not answer, so this rollout is not recorded");
                self.unrecorded(title)
            }
        };
        Post { is_forced: true, arrival: Some(Verb::Force), ..post }
    }

    pub async fn try_post(&self, title: &Title, claim: Claim) -> Result<Result<Post<'_>, Holder>> {
        let mut post = self.unrecorded(title);
        let submits_over = if let Claim::Submit(index) = claim { Some(index) } else { None };
        let us = Holder { since: Timestamp::now(), submits_over, ..self.identity.clone() };
        let waiting =
            |holder: &Holder| self.note(format!("{holder} does not answer; waiting for its lock to expire"));
        match riding_out(|| post.shelf.lock(&us, claim, waiting)).await {
            Ok(Ok((lease, displaced))) => {
                if let Some(holder) = displaced {
                    self.warn(format!("took over from {holder}"));
                    post.arrival = (claim == Claim::TakeOver).then_some(Verb::TakeOver);
                }
                post.lease = Some(lease);
            }
            Ok(Err(holder)) => return Ok(Err(holder)),
            Err(error) if error.is_lasting() && !self.is_supervisor => self.warn(format!(
                "this rollout is gated but not recorded or locked, so only the same command can resume it, and overrides cannot reach it: {error}"
            )),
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
            tokio::join!(riding_out(|| self.shelf.record()), riding_out(|| self.shelf.account()));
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

    /// Proves that the lock is ours, and stores the record if it can be kept.
    pub(super) async fn fence(&self, record: &Record) -> Result<(), Blind> {
        let Some(session) = self.lease.as_ref().map(Lease::session) else { return Ok(()) };
        let write = async {
            match self.keeps_record {
                true => self.shelf.save_record(record, Some(&session)).await,
                false => self.shelf.prove_locked(&session).await,
            }
        };
        if self.is_forced {
            let _ = timeout(BRIEFLY, write).await;
            return Ok(());
        }
        write.await.map_err(|error| Blind(error.to_string()))
    }

    /// Starts this rollout's account, or goes on with it. One that was left open goes into the history.
    pub(super) async fn open(&mut self, title: &Title, record: &Record) {
        let now = Timestamp::now();
        if self.account.borrow().rollout != title.id {
            self.close_unseen().await;
            self.account.send_replace(Account {
                reverts: record.reverts,
                started_at: now,
                ..blank_account(title)
            });
        }
        let us = Holder { since: now, ..self.keeper.identity.clone() };
        self.account
            .send_modify(|account| account.gatekeeper = account.outcome.is_none().then(|| us.to_string()));
        if let Some(verb) = self.arrival.take().filter(|_| self.lease.is_some()) {
            let _ = timeout(BRIEFLY, self.shelf.add_override(&title.id, &Override::new(verb, Some(us.who))))
                .await;
        }
        // If it fails, the first verdict's fence stores it.
        let _ = timeout(BRIEFLY, self.fence(record)).await;
    }

    /// Puts an account that was left open into the history, once its rollout is out of reach.
    pub async fn close_unseen(&self) {
        let mut account = self.account.borrow().clone();
        if self.keeps_account && !account.rollout.is_empty() && account.outcome.is_none() {
            account.list_overrides(&self.overrides(&account.rollout).await.unwrap_or_default());
            account.end_unseen(Timestamp::now());
            let session = self.lease.as_ref().map(Lease::session);
            let _ = timeout(BRIEFLY, self.shelf.archive(&account, session.as_deref())).await;
            self.account.send_replace(account);
            self.publish_once().await;
        }
    }

    /// Whether a gatekeeper has seen this rollout to its end, and dealt with that.
    pub fn has_closed(&self, title: &Title) -> bool {
        self.recalled.rollout == title.id && self.recalled.outcome.is_some()
    }

    pub(super) fn note_view(&self, view: &View, overrides: &[Override]) {
        if !view.is_reading || view.blind.is_some() {
            self.edit_account(|account| {
                account.absorb(view, Timestamp::now(), &self.keeper.secrets);
                account.list_overrides(overrides);
            });
        }
    }

    pub(super) fn note_overrides(&self, overrides: &[Override]) {
        self.edit_account(|account| account.list_overrides(overrides));
    }

    /// The account of a rollout that has ended stays as it is.
    fn edit_account(&self, edit: impl FnOnce(&mut Account)) {
        self.account.send_if_modified(|account| {
            let Some(before) = (self.keeps_account && account.outcome.is_none()).then(|| account.clone())
            else {
                return false;
            };
            edit(account);
            *account != before
        });
    }

    /// Stores the account whenever it changes, without end.
    pub(super) async fn publish(&self) -> std::convert::Infallible {
        let (mut changes, mut backoff) = (self.account.subscribe(), Backoff::default());
        loop {
            let is_stored = self.save_account(&mut changes).await;
            sleep(if is_stored { WRITE_INTERVAL } else { backoff.next_delay() }).await;
            if is_stored {
                backoff.reset();
                let _ = changes.changed().await;
            }
        }
    }

    pub(super) async fn publish_once(&self) {
        let _ = timeout(BRIEFLY, self.save_account(&mut self.account.subscribe())).await;
    }

    async fn save_account(&self, changes: &mut watch::Receiver<Account>) -> bool {
        let account = changes.borrow_and_update().clone();
        let session = self.lease.as_ref().filter(|_| self.keeps_account).map(Lease::session);
        session.is_none() || self.shelf.save_account(&account, session.as_deref()).await.is_ok()
    }

    /// This rollout's overrides as of now. `None` if Consul cannot say.
    pub(super) async fn overrides(&self, rollout: &str) -> Option<Vec<Override>> {
        let Some(news) = self.news() else { return Some(Vec::new()) };
        if matches!(news.borrow().grip, Grip::Unsure(_)) {
            return None;
        }
        let control = timeout(BRIEFLY, riding_out(|| self.shelf.control())).await.ok()?.ok()?;
        Some(control.overrides.unwrap_or_default().of(rollout).to_vec())
    }

    /// Stores the record, and puts the ended rollout into the history.
    pub(super) async fn close(&self, title: &Title, record: &Record, summary: &Summary) {
        let reason = prose(&summary.message, &self.keeper.secrets);
        let is_first_end = self.account.borrow().outcome.is_none();
        self.edit_account(|account| account.end(summary.outcome, reason, Timestamp::now()));
        let Some(session) = self.lease.as_ref().map(Lease::session) else { return };
        let (account, session) = (self.account.borrow().clone(), Some(session.as_str()));
        let store = || async {
            if self.keeps_record {
                self.shelf.save_record(record, session).await?;
            }
            if self.keeps_account && is_first_end {
                self.shelf.save_account(&account, session).await?;
                self.shelf.archive(&account, session).await?;
            }
            Ok(())
        };
        let why = match timeout(BRIEFLY, riding_out(store)).await {
            Ok(Ok(()) | Err(StoreError::LockLost)) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => StoreError::Silent.to_string(),
        };
        self.keeper.warn(format!(
            "the end of this rollout is not recorded, which `{}` can make up for: {why}",
            title.command("gate")
        ));
    }
}

pub(super) fn blank_account(title: &Title) -> Account {
    let Title { target, key, id, version, arguments } = title.clone();
    Account { target, key, arguments, rollout: id, version, ..Account::default() }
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
