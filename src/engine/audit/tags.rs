//! Removes sluicegate's version tags from jobs that have long been stopped, so that Nomad can collect those jobs.

use std::sync::Arc;

use jiff::Timestamp;

use super::Logbook;
use crate::{
    audit::{Action, TagLedger, Untagged, stale_tags},
    model::{Error, ErrorKind, Key, PlatformCommand, Result},
    platform::Platform,
};

pub struct Untagger {
    platforms: Vec<Arc<dyn Platform>>,
    log: Box<dyn Logbook>,
    dry_run: bool,
    ledger: TagLedger,
}

impl Untagger {
    pub fn new(platforms: Vec<Arc<dyn Platform>>, log: impl Logbook + 'static, dry_run: bool) -> Self {
        Self { platforms, log: Box::new(log), dry_run, ledger: TagLedger::default() }
    }

    /// Lists each platform's stopped jobs, and untags those that are due, one at a time. What fails is left for the
    /// next round.
    pub async fn round(&mut self, selects: impl Fn(&Key) -> bool) -> Vec<Untagged> {
        let mut untagged = Vec::new();
        let action = if self.dry_run { Action::WouldRemove } else { Action::Removed };
        self.ledger.begin_round();
        for platform in self.platforms.clone() {
            let mut stopped = match platform.stopped().await {
                Ok(stopped) => stopped,
                Err(error) => {
                    self.fail(None, &error);
                    continue;
                }
            };
            stopped.retain(|(key, _)| selects(key));
            for (key, stopped_at) in self.ledger.due(platform.name(), stopped, Timestamp::now()) {
                if !self.ledger.is_worth_trying(&key) {
                    continue;
                }
                match self.untag(&*platform, &key).await {
                    Ok(releases) => {
                        self.ledger.settle(key.clone(), stopped_at);
                        untagged.extend((!releases.is_empty()).then_some(Untagged {
                            key,
                            stopped_at,
                            releases,
                            action,
                        }));
                    }
                    Err(error) => self.fail(Some(&key), &error),
                }
            }
        }
        untagged
    }

    /// Removes one job's stale tags, and returns the version numbers that had one.
    async fn untag(&self, platform: &dyn Platform, key: &Key) -> Result<Vec<u64>> {
        let (state, target) = match platform.locate(key).await?.look(None, false).await {
            // The job has been purged or collected since it was listed.
            Err(error) if error.kind == ErrorKind::Usage => return Ok(Vec::new()),
            looked => looked?,
        };
        let releases = stale_tags(&state);
        if !releases.is_empty() && !self.dry_run {
            target.apply(&PlatformCommand::Tag { add: Vec::new(), remove: releases.clone() }).await?;
        }
        Ok(releases)
    }

    fn fail(&mut self, key: Option<&Key>, error: &Error) {
        let why = error.with_hint();
        if self.ledger.fail(key, &why) {
            self.log
                .warn(format!("stopped jobs keep their version tags, so Nomad cannot collect them: {why}"));
        }
    }
}
