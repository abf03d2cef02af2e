//! Runs an audit: once for a command, or round after round for a supervisor. A "look" is one comparison of the catalog
//! with what the platforms run, and repeated looks confirm a mismatch before anything is removed.

mod remove;
mod tags;

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

pub use self::tags::Untagger;
use crate::{
    audit::{Action, Case, Class, Item, Ledger, Remedy, Removal, Report, Rules, SECOND_LOOK, join, names},
    consul::{
        Consul,
        store::{Store, TargetKeys},
    },
    model::{Census, Error, Presence, Result, Secrets, span},
    platform::Platform,
};

/// If neither Consul nor the platform says how old a mismatch is, a command watches it for at most this long.
const LONGEST_WATCH: Duration = Duration::from_secs(120);
/// How many looks in a row may fail before a command gives up.
const FAILED_LOOKS: usize = 3;
/// How many removals of earlier rounds the report keeps.
const REMEMBERED: usize = 50;

/// Where an auditor says what it is doing.
pub trait Logbook: Send + Sync {
    fn note(&self, note: String);
    fn warn(&self, warning: String);
}

pub struct Auditor {
    store: Store,
    secrets: Secrets,
    log: Box<dyn Logbook>,
    consul: Consul,
    platforms: Vec<Arc<dyn Platform>>,
    rules: Rules,
    /// If set, the keys whose lock this process must hold for each removal.
    pub lock: Option<TargetKeys>,
    census: Option<Census>,
    origin: Instant,
    ledger: Ledger,
    cases: Vec<Case>,
    /// How many catalog entries provably belong to the audited platforms.
    ours: usize,
    removals: Vec<Removal>,
    /// Why the rules refused the latest round's removals, if they did.
    refusal: Option<String>,
}

impl Auditor {
    pub fn new(
        store: &Store,
        secrets: &Secrets,
        log: impl Logbook + 'static,
        platforms: Vec<Arc<dyn Platform>>,
        rules: Rules,
    ) -> Self {
        Self {
            store: store.clone(),
            secrets: secrets.clone(),
            log: Box::new(log),
            consul: store.consul.strict(),
            platforms,
            rules,
            lock: None,
            census: None,
            origin: Instant::now(),
            ledger: Ledger::default(),
            cases: Vec::new(),
            ours: 0,
            removals: Vec::new(),
            refusal: None,
        }
    }

    /// Runs a whole audit for a command. It looks as often as it takes to confirm or dismiss what the first look shows.
    pub async fn once(&mut self) -> Result<Report> {
        self.look().await?;
        self.refuse_unknown_strangers()?;
        if self.cases.iter().any(|case| case.mismatch.class != Class::Stranger || self.rules.wants(case)) {
            self.look_after(SECOND_LOOK).await?;
        }
        let rules = self.rules.clone();
        let confirming =
            if rules.dry_run { Duration::ZERO } else { rules.interval.saturating_mul(rules.confirmations) };
        let is_worth_waiting = |case: &&Case| match (case.mismatch.since, rules.wants(case)) {
            (None, is_wanted) => {
                (is_wanted && !rules.dry_run || !case.is_finding) && case.grace_left <= LONGEST_WATCH
            }
            (Some(_), is_wanted) => is_wanted && case.grace_left <= confirming,
        };
        let wait =
            self.cases.iter().filter(is_worth_waiting).map(|case| case.grace_left).max().unwrap_or_default();
        if !wait.is_zero() && rules.plan(&self.cases, self.ours).is_ok() {
            self.log.note(format!("watching for {}, until the grace period is over", span(wait)));
            let end = Instant::now() + wait;
            while Instant::now() < end {
                self.look_after(rules.interval.min(end - Instant::now())).await?;
            }
        }
        let is_due = |case: &&Case| rules.wants(case) && case.grace_left.is_zero() && !rules.dry_run;
        let due: Vec<Item> = self.cases.iter().filter(is_due).map(|case| self.item(case)).collect();
        if !due.is_empty() && rules.plan(&self.cases, self.ours).is_ok() {
            self.log.note(format!(
                "confirming with {} further reads, {} apart",
                rules.confirmations,
                span(rules.interval)
            ));
            for _ in 0..(rules.confirmations as usize + 1) * FAILED_LOOKS {
                let is_open = |case: &Case| {
                    !case.is_confirmed && due.iter().any(|item| item.is_about(&self.item(case)))
                };
                if self.cases.iter().filter(is_due).any(is_open) {
                    self.look_after(rules.interval).await?;
                }
            }
        }
        if self.act().await {
            self.look_after(rules.interval.max(SECOND_LOOK)).await.map_err(|error| {
                error.hint("the removals above were made, but it is not known whether they lasted")
            })?;
        }
        Ok(self.report())
    }

    /// One look, and whatever removals it makes due.
    pub async fn round(&mut self) -> Result<Report> {
        self.look().await?;
        self.act().await;
        Ok(self.report())
    }

    async fn look(&mut self) -> Result<()> {
        let views = async {
            let census = self.consul.census(self.census.as_ref()).await?;
            Ok::<_, Error>((
                census,
                try_join_all(self.platforms.iter().map(|platform| platform.inventory())).await?,
            ))
        };
        let (census, inventories) = views.await.inspect_err(|_| self.ledger.interrupt())?;
        let mut joined = join(&census, &inventories);
        joined
            .mismatches
            .retain(|mismatch| self.rules.remove_nodes || !matches!(mismatch.remedy, Remedy::RemoveHost(..)));
        self.cases =
            self.ledger.record(joined.mismatches, &self.rules, (self.origin.elapsed(), Timestamp::now()));
        for removal in self.removals.iter_mut().filter(|removal| removal.action == Action::Removed) {
            let (node, id) = (&removal.item.node, removal.item.id.as_ref());
            let is_still_failed = id.is_none()
                && census.agents.get(node).is_some_and(|agent| agent.presence == Presence::Failed);
            if is_still_failed
                || census.entries.iter().any(|entry| entry.node == *node && Some(&entry.id) == id)
            {
                (removal.action, removal.detail) = (
                    Action::CameBack,
                    "it is still in the catalog, or something has registered it again".into(),
                );
                self.log.warn(format!("the removal of {} did not last", removal.item.name()));
            }
        }
        (self.census, self.ours) = (Some(census), joined.ours);
        Ok(())
    }

    async fn look_after(&mut self, pause: Duration) -> Result<()> {
        for _ in 1..FAILED_LOOKS {
            sleep(pause).await;
            match self.look().await {
                Err(error) => self.log.warn(format!("a read failed, so it confirms nothing: {error}")),
                done => return done,
            }
        }
        sleep(pause).await;
        self.look().await
    }

    /// Carries out the removals that are due, and returns whether anything was removed.
    async fn act(&mut self) -> bool {
        let mut done: Vec<Removal> = Vec::new();
        let plan = self.rules.plan(&self.cases, self.ours);
        self.refusal = plan.as_ref().err().cloned();
        for case in plan.unwrap_or_default() {
            let removal = self.remove(case, &done).await;
            done.push(removal);
        }
        let is_removed = |item: &Item| {
            done.iter().any(|removal| removal.action == Action::Removed && removal.item.is_about(item))
        };
        self.cases.retain(|case| !is_removed(&Item::new(case, &self.secrets)));
        let has_removed = done.iter().any(|removal| removal.action == Action::Removed);
        self.removals.retain(|earlier| earlier.action != Action::Kept);
        self.removals.drain(..self.removals.len().saturating_sub(REMEMBERED));
        self.removals.extend(done);
        has_removed
    }

    fn refuse_unknown_strangers(&self) -> Result<()> {
        let strangers = || {
            self.cases
                .iter()
                .filter(|case| case.mismatch.class == Class::Stranger)
                .filter_map(|case| case.mismatch.entry.as_ref())
        };
        for name in &self.rules.strangers {
            let what = match strangers().filter(|entry| names(name, entry)).count() {
                0 => "no entry that --strangers lists",
                1 => continue,
                _ => "entries on more than one node",
            };
            return Err(Error::usage(format!("--remove-stranger \"{name}\" matches {what}"))
                .hint("nothing was removed; `sluicegate audit --strangers` gives each as NODE/ID"));
        }
        Ok(())
    }

    fn item(&self, case: &Case) -> Item {
        Item::new(case, &self.secrets)
    }

    fn report(&self) -> Report {
        let mut report = Report {
            time: Timestamp::now(),
            entries: self.ours,
            removals: self.removals.clone(),
            refusal: self.refusal.clone(),
            ..Report::default()
        };
        for case in &self.cases {
            let mut item = self.item(case);
            match self.removals.iter().rfind(|removal| removal.item.is_about(&item)) {
                Some(removal) if matches!(removal.action, Action::Kept | Action::CameBack) => {
                    item.next_step.clone_from(&removal.detail)
                }
                None if matches!(case.mismatch.remedy, Remedy::RemoveEntry) && !case.grace_left.is_zero() => {
                    item.next_step +=
                        &format!(", once its grace period is over in {}", span(case.grace_left));
                }
                _ => {}
            }
            match case.mismatch.class {
                Class::Stranger => report.strangers.push(item),
                _ if case.is_finding => report.findings.push(item),
                _ => report.pending.push(item),
            }
        }
        Report { stranger_count: report.strangers.len(), ..report }
    }
}
