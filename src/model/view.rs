//! The state of a rollout as people are shown it.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Countdown, Deadline, Endpoint, Hold, InstanceId, MetricView, Moment, Reason, Steps};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub groups: Vec<GroupView>,
    pub instances: Vec<InstanceView>,
    pub metrics: Vec<MetricView>,
    pub blind: Option<String>,
    /// A first read has not come back yet, so the counts mean nothing.
    pub is_reading: bool,
    pub countdown: Option<Countdown>,
    /// Set once waiting may not move the rollout on, but an approval by hand would. It lists the approved instances
    /// that have relapsed. If none has, the approval is for the batch.
    pub stuck: Option<Vec<InstanceId>>,
    /// A sentence for each entry that still passes though its instance has ended.
    pub stale_entries: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupView {
    pub name: String,
    pub batch: usize,
    pub batches: usize,
    /// The steps of `--steps`, with the index of the one that is under way.
    pub steps: Option<(Steps, usize)>,
    /// Good instances, old and new together.
    pub serving: usize,
    /// Some running instances cannot be seen, so `serving` may be too high or too low.
    pub serving_unknown: bool,
    /// The group's own count. `extra` is the number of instances that it has beyond that.
    pub desired: usize,
    pub extra: usize,
    pub hold: Option<Hold>,
    pub expires: Option<String>,
}

/// What a before-release hook is told.
#[derive(Clone, Debug, Default)]
pub struct HookBatch {
    pub ready: Vec<InstanceView>,
    /// The old instances that are stopped once the `ready` ones are released. Empty if the platform chooses them.
    pub next: Vec<InstanceView>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstanceView {
    pub id: InstanceId,
    pub group: String,
    pub number: u32,
    pub node: String,
    pub state: InstanceState,
    pub canary: bool,
    pub is_extra: bool,
    /// See `Instance::is_queued`.
    pub is_queued: bool,
    /// The instance was approved, by anyone, whatever has become of it since.
    pub is_approved: bool,
    /// The instance was approved because it passed the whole gate.
    pub is_proven: bool,
    /// Approved by someone other than a gatekeeper.
    pub by_hand: bool,
    pub endpoints: Arc<[Endpoint]>,
    pub good_since: Option<Moment>,
    pub soaked: Duration,
    pub soak: Duration,
    pub running_for: Option<Duration>,
    /// Why it is not good now.
    pub reason: Option<Reason>,
    /// The last thing that was wrong with it, even if it is good now.
    pub error: Option<Reason>,
    /// What a person could look at.
    pub advice: Option<String>,
    /// The advice, given only once the instance is overdue.
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    #[default]
    Starting,
    Unregistered,
    Failing,
    Soaking,
    Ready,
    Approved,
    Failed,
    Waived,
    Gone,
    /// It runs, and cannot be seen.
    Unknown,
}

/// What a rollout waits for in the catalog, which says how closely that must be watched.
/// A change in a check that does not pass is always seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// The rollout waits for an entry to appear or to disappear.
    pub entry: bool,
    /// Every change must be seen. Nothing less tells a flap from new output, or shows a check that is passing when it
    /// first appears.
    pub every_change: bool,
}

impl Default for Awaited {
    fn default() -> Self {
        Self { entry: true, every_change: false }
    }
}

impl View {
    pub fn awaited(&self) -> Awaited {
        let has = |state: InstanceState| self.instances.iter().any(|instance| instance.state == state);
        let is_held = |fits: fn(&Hold) -> bool| self.groups.iter().flat_map(|group| &group.hold).any(fits);
        let is_batch_good = !has(InstanceState::Starting)
            && !has(InstanceState::Failing)
            && !has(InstanceState::Unregistered);
        let needs_person = is_held(|hold| hold.remedy().is_some() || hold.word() == Some("settings"));
        let is_due = is_batch_good && has(InstanceState::Ready) && !needs_person;
        let lacks_check = |it: &InstanceView| matches!(it.reason, Some(Reason::CheckMissing { .. }));
        Awaited {
            entry: has(InstanceState::Unregistered)
                || !self.stale_entries.is_empty()
                || is_held(|hold| matches!(hold, Hold::MinAvailable { .. })),
            every_change: is_due || has(InstanceState::Soaking) || self.instances.iter().any(lacks_check),
        }
    }

    /// What holds the rollout, in one word. A hold of the whole rollout comes before a group's, and a group's before an
    /// instance's. Starting and soaking do not count as holds.
    pub fn hold(&self) -> Option<&'static str> {
        let group = || self.groups.iter().find_map(|group| group.hold.as_ref()?.word());
        let instance = |instance: &InstanceView| match instance.state {
            InstanceState::Unregistered => Some("unregistered"),
            InstanceState::Failing => Some("failing"),
            _ => None,
        };
        self.blind
            .as_ref()
            .map(|_| "cannot_see")
            .or_else(group)
            .or_else(|| self.instances.iter().find_map(instance))
    }

    pub fn deadline(&self, now: Timestamp) -> Option<Deadline> {
        Deadline::next(self.countdown, self.groups.iter().flat_map(|group| &group.expires), now)
    }

    /// Whether nothing but time has passed since `earlier`.
    pub fn only_advances(&self, earlier: &Self) -> bool {
        let advances = |(now, then): (&InstanceView, &InstanceView)| {
            (now.good_since, now.is_queued) == (then.good_since, then.is_queued)
                && (&now.id, now.state, &now.reason, &now.error, &now.hint)
                    == (&then.id, then.state, &then.reason, &then.error, &then.hint)
                && (&now.node, now.canary, now.is_extra, now.is_approved, now.by_hand, now.soak)
                    == (&then.node, then.canary, then.is_extra, then.is_approved, then.by_hand, then.soak)
        };
        (&self.groups, &self.blind, self.is_reading, self.instances.len())
            == (&earlier.groups, &earlier.blind, earlier.is_reading, earlier.instances.len())
            && (&self.stuck, &self.stale_entries) == (&earlier.stuck, &earlier.stale_entries)
            && self.countdown.map(|it| it.ends) == earlier.countdown.map(|it| it.ends)
            && self.metrics.len() == earlier.metrics.len()
            && self.metrics.iter().zip(&earlier.metrics).all(|(now, then)| now.is_like(then))
            && self.instances.iter().zip(&earlier.instances).all(advances)
    }
}

impl fmt::Display for InstanceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Unregistered => "unregistered",
            Self::Failing => "failing",
            Self::Soaking => "soaking",
            Self::Ready => "ready",
            Self::Approved => "approved",
            Self::Failed => "failed",
            Self::Waived => "waived",
            Self::Gone => "gone",
            Self::Unknown => "unknown",
        })
    }
}

#[test]
fn a_soak_does_not_stop_the_wait_for_an_entry_and_a_hold_for_a_person_needs_no_close_watch() {
    let awaited = |states: &[InstanceState], hold: Option<Hold>| {
        let instances =
            states.iter().map(|&state| InstanceView { state, ..InstanceView::default() }).collect();
        let groups = vec![GroupView { hold, ..GroupView::default() }];
        let Awaited { entry, every_change } = View { instances, groups, ..View::default() }.awaited();
        (entry, every_change)
    };
    assert_eq!(awaited(&[InstanceState::Soaking, InstanceState::Unregistered], None), (true, true));
    assert_eq!(awaited(&[InstanceState::Failing, InstanceState::Ready], None), (false, false));
    let ready = |hold: Hold| awaited(&[InstanceState::Ready], Some(hold));
    assert_eq!(ready(Hold::MinAvailable { floor: 2, serving: 2 }), (true, true));
    assert_eq!([Hold::Paused(None), Hold::HookMissing].map(ready), [(false, false); 2]);
}
