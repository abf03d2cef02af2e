//! The gate's memory of one instance: its soak, its deadline and who approved it.

use std::{sync::Arc, time::Duration};

use super::HINT_AFTER;
use crate::model::{Check, Endpoint, Entry, Instance, InstanceState, Moment, Reason, Run, Verdict};

/// Whether an instance has been approved, and by whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Pending,
    /// The gate's approval was sent, and may or may not have arrived.
    Posted,
    /// Approved by a gatekeeper, so it must stay good.
    Approved,
    /// Waived, or approved by someone else, who has taken the responsibility.
    Exempt,
}

/// Where an observation comes from, which decides how a change in a check is understood.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    /// From a watch, which follows the previous observation without a gap.
    Watched,
    /// From the read that confirms an action. Anything new in it was missed by the watch.
    Fresh,
}

/// A check as it was last seen to pass.
#[derive(Clone, Debug)]
struct CheckMark {
    id: String,
    created: u64,
    modified: u64,
    output: String,
}

#[derive(Clone, Debug)]
pub struct Track {
    /// The instance as it was last seen.
    pub instance: Instance,
    pub standing: Standing,
    /// For how long the instance must be good without a break.
    pub soak: Duration,
    pub good_since: Option<Moment>,
    /// Why it is not good now.
    pub reason: Option<Reason>,
    /// Why the catalog does not show its approval yet.
    pub unconfirmed: Option<Box<Reason>>,
    /// The last thing that was wrong with it.
    pub error: Option<Reason>,
    pub running_since: Option<Moment>,
    /// Time counted towards its healthy deadline.
    pub waited: Duration,
    /// Whether the clock of `waited` is running.
    pub ticking: bool,
    /// The time spent waiting for the analysis, which counts towards the healthy deadline on top of `waited`.
    pub waited_for_metrics: Duration,
    /// Whether the instance is waiting for the analysis in a way that counts towards its deadline.
    pub awaits_metrics: bool,
    /// Its requests have passed the analysis since it was approved.
    pub is_analysed: bool,
    /// The gate has failed or paused the rollout because of this instance.
    pub failed: bool,
    /// The instance has failed, but is released with its batch all the same.
    pub waived: bool,
    /// The result of the before-release hook. It is forgotten when the soak starts again.
    pub hook_result: Option<Result<(), String>>,
    /// The instance is older than the record, so an earlier gatekeeper's verdict on it may be on its way.
    pub predates_record: bool,
    /// Its approval does not show that it has soaked: someone unknown gave it after an update in place, or it was given
    /// before a promotion.
    pub is_unproven: bool,
    pub endpoints: Arc<[Endpoint]>,
    /// One of its entries is written only now and then. See `Mark::is_synced`.
    pub is_synced: bool,
    /// The latest `create_index` among its entries.
    registered_at: u64,
    marks: Vec<CheckMark>,
}

impl Track {
    pub fn new(instance: &Instance, standing: Standing, waived: bool) -> Self {
        Self {
            instance: instance.clone(),
            standing,
            soak: Duration::ZERO,
            good_since: None,
            reason: Some(Reason::Unseen(None)),
            unconfirmed: None,
            error: None,
            running_since: None,
            waited: Duration::ZERO,
            ticking: false,
            waited_for_metrics: Duration::ZERO,
            awaits_metrics: false,
            is_analysed: false,
            failed: false,
            waived,
            hook_result: None,
            predates_record: false,
            is_unproven: false,
            endpoints: Arc::default(),
            is_synced: false,
            registered_at: 0,
            marks: Vec::new(),
        }
    }

    pub fn observe(
        &mut self,
        instance: &Instance,
        judged: Result<Vec<&Check>, Reason>,
        read: Read,
        now: Moment,
    ) {
        if instance.incarnation != self.instance.incarnation && self.running_since.is_some() {
            self.running_since = None;
            self.restart_soak(instance.last_restart.clone().map(Reason::Restarted));
        }
        // Promotion registers a canary anew, even when nothing about it differs.
        if instance.canary != self.instance.canary {
            self.restart_soak(None);
            self.is_unproven = true;
        }
        self.running_since = (instance.run == Run::Running).then(|| self.running_since.unwrap_or(now));
        self.standing = match (self.standing, instance.verdict) {
            (Standing::Posted, Some(Verdict::Healthy)) => self.standing_once_released(),
            (Standing::Pending, Some(Verdict::Healthy)) => Standing::Exempt,
            (standing, _) => standing,
        };
        self.instance = instance.clone();
        match judged {
            Ok(_) if instance.verdict == Some(Verdict::Unhealthy) => self.relapse(self.rejection()),
            Ok(evidence) => self.pass(&evidence, read, now),
            Err(Reason::Unseen(cause)) => self.lose_sight(cause, now),
            Err(reason) => self.relapse(reason),
        }
    }

    /// Takes in the instance's own entries. An entry that was registered anew during the soak starts the soak again.
    pub fn observe_entries(&mut self, instance: &Instance, entries: &[&Entry]) {
        let is_same = |(known, entry): (&Endpoint, &&Entry)| {
            (&known.service, &known.address, known.port) == (&entry.name, &entry.address, entry.port)
        };
        if self.endpoints.len() != entries.len() || !self.endpoints.iter().zip(entries).all(is_same) {
            self.endpoints = entries.iter().map(|entry| entry.endpoint()).collect();
        }
        let mut marks = instance.services.iter().flat_map(|service| &service.marks);
        self.is_synced = marks.any(|mark| mark.is_synced && entries.iter().any(|entry| mark.fits(entry)));
        for entry in entries {
            if entry.create_index > self.registered_at && self.good_since.is_some() {
                self.restart_soak(Some(Reason::Reregistered { service: entry.name.clone() }));
            }
            self.registered_at = self.registered_at.max(entry.create_index);
        }
    }

    /// Starts the soak again because the instance cannot be seen. That is not its fault, so its deadline gets back the
    /// time that it had soaked.
    pub fn lose_sight(&mut self, cause: Option<String>, since: Moment) {
        self.waited = self.waited.saturating_sub(self.soaked(since).min(self.soak));
        self.ticking = false;
        self.restart_soak(None);
        if self.instance.is_live() {
            self.reason = Some(Reason::Unseen(cause));
        }
    }

    /// Why the instance has been marked unhealthy. If the analysis has failed it, the gate set that mark itself, so the
    /// analysis stays the reason.
    fn rejection(&self) -> Reason {
        let by_analysis =
            self.error.clone().filter(|error| self.failed && matches!(error, Reason::Analysis(_)));
        by_analysis.unwrap_or(Reason::Rejected)
    }

    fn relapse(&mut self, reason: Reason) {
        // Starting up is no error, but stopping after having been good is.
        let is_starting =
            matches!(self.instance.run, Run::Starting(_)) || matches!(reason, Reason::NotChecked { .. });
        let is_error = !is_starting || self.good_since.is_some();
        self.restart_soak(is_error.then(|| reason.clone()));
        self.reason = Some(reason);
    }

    fn pass(&mut self, evidence: &[&Check], read: Read, now: Moment) {
        if let Some(check) = evidence.iter().find(|check| self.has_flapped(check, read)) {
            self.restart_soak(Some(Reason::Flapped { check: check.name.clone() }));
        }
        for check in evidence {
            if self.mark(check).is_none_or(|mark| mark.modified < check.modify_index) {
                let (id, created, modified) = (check.id.clone(), check.create_index, check.modify_index);
                self.marks.retain(|mark| mark.id != id);
                self.marks.reserve_exact(1);
                self.marks.push(CheckMark { id, created, modified, output: check.output.clone() });
            }
        }
        self.reason = None;
        self.good_since.get_or_insert(now);
        if self.standing == Standing::Approved && self.is_sound(now) {
            self.waited = Duration::ZERO;
        }
    }

    /// Whether a passing check has failed and recovered unseen. Its index moves with its status and with its output. If
    /// new output does not explain the move, its status changed and changed back.
    fn has_flapped(&self, check: &Check, read: Read) -> bool {
        self.mark(check).is_some_and(|mark| {
            let unexplained = check.output == mark.output || check.create_index != mark.created;
            check.modify_index > mark.modified && (unexplained || check.follows_gap || read == Read::Fresh)
        })
    }

    fn mark(&self, check: &Check) -> Option<&CheckMark> {
        self.marks.iter().find(|mark| mark.id == check.id)
    }

    fn restart_soak(&mut self, error: Option<Reason>) {
        self.good_since = None;
        self.hook_result = None;
        self.marks.clear();
        self.error = error.or(self.error.take());
    }

    pub fn soaked(&self, now: Moment) -> Duration {
        self.good_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    /// How long after its start each of its checks has had its turn, with some time to spare.
    pub fn time_until_overdue(&self) -> Duration {
        let checks = self.instance.services.iter().flat_map(|service| &service.checks);
        checks.map(|check| check.interval).max().unwrap_or_default().saturating_add(HINT_AFTER)
    }

    pub fn ready_at(&self) -> Option<Moment> {
        Some(self.good_since?.saturating_add(self.soak))
    }

    pub fn is_ready(&self, now: Moment) -> bool {
        self.ready_at().is_some_and(|ready| ready <= now)
    }

    /// Whether the instance is ready and, if it has been approved, the catalog shows that approval.
    pub fn is_sound(&self, now: Moment) -> bool {
        self.is_ready(now) && (self.unconfirmed.is_none() || self.standing != Standing::Approved)
    }

    /// What is wrong with it now.
    pub fn complaint(&self) -> Option<&Reason> {
        self.reason.as_ref().or(self.unconfirmed.as_deref().filter(|_| self.standing == Standing::Approved))
    }

    pub fn is_releasable(&self, now: Moment) -> bool {
        self.is_ready(now) || self.waived && !self.is_unseen()
    }

    pub fn standing_once_released(&self) -> Standing {
        if self.waived { Standing::Exempt } else { Standing::Approved }
    }

    /// Advice for an instance that counts as starting because of tasks that may be meant to keep running.
    pub fn lingering(&self) -> Option<String> {
        let tasks = self.instance.lingering_tasks.join(",");
        (!tasks.is_empty() && matches!(self.instance.run, Run::Starting(_))).then(|| {
            format!(
                "if that task is meant to keep running, pass --ignore-task {}",
                shell_words::quote(&tasks)
            )
        })
    }

    /// Why the before-release hook failed for this instance.
    pub fn veto(&self) -> Option<&String> {
        self.hook_result.as_ref()?.as_ref().err()
    }

    pub fn is_unseen(&self) -> bool {
        matches!(self.reason, Some(Reason::Unseen(_)))
    }

    pub fn awaits_verdict(&self) -> bool {
        matches!(self.standing, Standing::Pending | Standing::Posted)
    }

    pub fn state(&self, now: Moment) -> InstanceState {
        let approved = !self.awaits_verdict();
        match (&self.instance.run, &self.reason) {
            _ if self.failed && self.standing != Standing::Exempt => InstanceState::Failed,
            (Run::Crashed(_), _) => InstanceState::Failed,
            (Run::Stopping(_) | Run::Stopped(_), _) => InstanceState::Gone,
            _ if self.waived => InstanceState::Waived,
            _ if self.standing == Standing::Exempt => InstanceState::Approved,
            (Run::Starting(_), _) => InstanceState::Starting,
            (_, None) if self.is_ready(now) && approved => InstanceState::Approved,
            (_, None) if self.is_ready(now) => InstanceState::Ready,
            (_, None) => InstanceState::Soaking,
            (_, Some(Reason::Unseen(_))) if approved => InstanceState::Approved,
            (_, Some(Reason::Unseen(_))) => InstanceState::Unknown,
            (_, Some(Reason::NotChecked { .. })) => InstanceState::Starting,
            (
                _,
                Some(
                    Reason::NotRegistered { .. }
                    | Reason::OldForm { .. }
                    | Reason::FromBefore { .. }
                    | Reason::CheckMissing { .. },
                ),
            ) => InstanceState::Unregistered,
            (_, Some(_)) => InstanceState::Failing,
        }
    }
}
