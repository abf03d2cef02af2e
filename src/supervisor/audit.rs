//! The continuous audit. One replica holds the audit's lock, and stores each report so that every replica can show it.
//! Every replica removes the version tags of stopped jobs, which is harmless to do twice.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{RETRY, Supervisor};
use crate::{
    audit::{Action, Report, Rules},
    consul::store::{Marks, TargetKeys},
    engine::{Auditor, Untagger},
    model::{Error, Holder, Result, StoreError},
};

/// The most items that a stored report keeps in each of its lists.
const STORED: usize = 100;
const UNTAG_EVERY: Duration = Duration::from_secs(3600);

impl Supervisor {
    pub(super) fn audit_keys(&self) -> TargetKeys {
        let platforms: Vec<&str> = self.platforms.iter().map(|platform| platform.name()).collect();
        self.keeper.store.keys(&["audit".into(), platforms.join("-")])
    }

    pub(super) async fn keep_auditing(self: Arc<Self>) {
        let Some(rules) = &self.audit else { return };
        let mut trouble = None;
        loop {
            let turn = AssertUnwindSafe(self.take_turn(rules)).catch_unwind().await;
            self.metrics.audited(None, 0);
            let now = turn
                .map_or(Some("a bug in sluicegate stopped it".into()), |turn| Some(turn.err()?.with_hint()));
            if let Some(why) = now.as_ref().filter(|_| now != trouble) {
                self.log.warn(format!("the audit cannot run: {why}"));
            }
            trouble = now;
            sleep(RETRY).await;
        }
    }

    pub(super) async fn keep_untagging(self: Arc<Self>) {
        let mut untagger = Untagger::new(self.platforms.clone(), self.log.clone(), false);
        loop {
            for job in untagger.round(|key| self.selection.has(key)).await {
                self.log.note(job.to_string());
            }
            sleep(UNTAG_EVERY).await;
        }
    }

    /// Waits for the audit's lock, and audits for as long as this replica holds it. The next holder counts the
    /// confirmations of each removal from zero.
    async fn take_turn(&self, rules: &Rules) -> Result<()> {
        let (keys, mut control_watch) = (self.audit_keys(), self.control_watch.clone());
        let ours = self.keeper.store.session.known().await;
        let is_free = |marks: &Marks| {
            marks.get(&keys.name).is_none_or(|mark| mark.session.is_none() || mark.session == ours)
        };
        drop(
            control_watch
                .wait_for(|sight| sight.as_ref().is_some_and(|sight| sight.as_ref().is_ok_and(is_free)))
                .await,
        );
        let us = Holder { since: Timestamp::now(), ..self.keeper.identity.clone() };
        let session = match keys.take_lock(&us, None).await {
            Err(StoreError::LockLost) => return Ok(()),
            session => session?,
        };
        let mut auditor = Auditor::new(
            &self.keeper.store,
            &self.keeper.secrets,
            self.log.clone(),
            self.platforms.clone(),
            rules.clone(),
        );
        auditor.lock = Some(keys.clone());
        let mut last = Report::default();
        while !matches!(keys.control().await, Ok(control) if control.lock.as_ref().is_none_or(|lock| lock.session != session))
        {
            let report = match auditor.round().await {
                Ok(report) => report,
                // Give up the lock, since another replica may be able to reach the server that this one cannot.
                Err(error) => {
                    return keys.unlock().await.map_err(Error::from).and(Err(error));
                }
            };
            if last.time == Timestamp::UNIX_EPOCH {
                self.log.note("this supervisor audits the catalog");
            }
            self.tell_audit(&last, &report);
            // A failure is ignored, since the next round stores a newer report anyway.
            let _ = keys.save_report(&abridged(&report), &session).await;
            last = report;
            sleep(rules.interval).await;
        }
        Ok(())
    }

    fn tell_audit(&self, last: &Report, report: &Report) {
        for item in report.findings.iter().filter(|item| !last.findings.iter().any(|old| old.is_about(item)))
        {
            self.log.warn(format!(
                "audit: {}, {}: {}; next: {}",
                item.class,
                item.name(),
                item.evidence,
                item.next_step
            ));
        }
        if let Some(refusal) = report.refusal.as_ref().filter(|_| last.refusal.is_none()) {
            self.log.warn(format!("audit: {refusal}"));
        }
        let new = report.removals.iter().filter(|new| {
            !last.removals.iter().any(|old| old.item.is_about(&new.item) && old.action == new.action)
        });
        let mut removed = 0;
        for removal in new {
            removed += u64::from(removal.action == Action::Removed);
            let action = if removal.action == Action::Removed { "removed" } else { "did not remove" };
            self.log.note(format!("audit: {action} {}: {}", removal.item.name(), removal.detail));
        }
        self.metrics.audited(Some(report), removed);
    }
}

fn abridged(report: &Report) -> Report {
    let mut report = Report { strangers: Vec::new(), ..report.clone() };
    report.findings.truncate(STORED);
    report.pending.truncate(STORED);
    report.removals.truncate(STORED);
    report.removals.iter_mut().for_each(|removal| removal.entry = None);
    report
}
