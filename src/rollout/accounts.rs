//! The running account of a rollout: opened, kept up to date in Consul KV, and closed into the history.

use std::time::Duration;

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Post,
    post::{BRIEFLY, riding_out},
};
use crate::{
    consul::store::{Lease, StoreError},
    http::Backoff,
    model::{Holder, Override, Progress, Record, RolloutName, Summary, View, prose},
};

/// Changes that come faster share a write.
const WRITE_INTERVAL: Duration = Duration::from_millis(250);

impl Post<'_> {
    /// Starts this rollout's account, or goes on with it. One that was left open goes into the history.
    pub(super) async fn open(&mut self, title: &RolloutName, record: &Record) {
        let now = Timestamp::now();
        if self.account.borrow().rollout != title.id {
            self.close_unseen().await;
            self.account.send_replace(Progress {
                reverts: record.reverts,
                started_at: now,
                ..blank_account(title)
            });
        }
        let us = Holder { since: now, ..self.keeper.identity.clone() };
        self.account
            .send_modify(|account| account.gatekeeper = account.outcome.is_none().then(|| us.to_string()));
        if let Some(verb) = self.arrival.take().filter(|_| self.lease.is_some()) {
            let _ =
                timeout(BRIEFLY, self.keys.add_override(&title.id, &Override::new(verb, Some(us.who)))).await;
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
            let _ = timeout(BRIEFLY, self.keys.archive(&account, session.as_deref())).await;
            self.account.send_replace(account);
            self.publish_once().await;
        }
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
    fn edit_account(&self, edit: impl FnOnce(&mut Progress)) {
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

    async fn save_account(&self, changes: &mut watch::Receiver<Progress>) -> bool {
        let Some(session) = self.lease.as_ref().filter(|_| self.keeps_account).map(Lease::session) else {
            changes.mark_unchanged();
            return true;
        };
        let write = self.keys.save_account(&changes.borrow_and_update(), Some(&session));
        Box::pin(write).await.is_ok()
    }

    /// Stores the record, and puts the ended rollout into the history.
    pub(super) async fn close(&self, title: &RolloutName, record: &Record, summary: &Summary) {
        let reason = prose(&summary.message, &self.keeper.secrets);
        let is_first_end = self.account.borrow().outcome.is_none();
        self.edit_account(|account| account.end(summary.outcome, reason, Timestamp::now()));
        let Some(session) = self.lease.as_ref().map(Lease::session) else { return };
        let (account, session) = (self.account.borrow().clone(), Some(session.as_str()));
        let store = || async {
            if self.keeps_record {
                self.keys.save_record(record, session).await?;
            }
            if self.keeps_account && is_first_end {
                self.keys.save_account(&account, session).await?;
                self.keys.archive(&account, session).await?;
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

pub(super) fn blank_account(title: &RolloutName) -> Progress {
    let RolloutName { target, key, id, version, arguments } = title.clone();
    Progress { target, key, arguments, rollout: id, version, ..Progress::default() }
}
