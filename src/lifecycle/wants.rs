//! When a restart that templates have asked for is due, and which instances it takes.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    gate::is_serving,
    model::{Instance, InstanceId, Observation, Policy, Round, Run, Snapshot, Want},
};

/// Changes that follow each other within this time make one restart.
const SHORTEST_QUIET: Duration = Duration::from_secs(5);
/// Nodes render a new value at slightly different times.
const RENDER_SPREAD: Duration = Duration::from_secs(2);
/// Once every instance has asked, the rest of a long splay would tell nothing.
const QUIET_ONCE_ALL_ASK: Duration = Duration::from_secs(30);
/// Beyond the splay. Values that keep changing must still arrive at some time.
const LONGEST_SETTLING: Duration = Duration::from_secs(60);
/// A restart that is wanted this soon after another follows it in a row. No sensible lease of a secret is so short.
const IN_A_ROW: Duration = Duration::from_secs(60);
const ROUNDS_WITHOUT_PAUSE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The instances of one job that want a restart.
#[derive(Clone, Debug)]
pub struct Wanting {
    pub wants: BTreeMap<InstanceId, Want>,
    splay: Duration,
    do_all_ask: bool,
    /// The last round has failed, and an instance that has the newest value runs and does not serve.
    pub is_newest_bad: bool,
    last: Option<Round>,
}

/// Why a supervisor does not restart them yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// More instances may still ask, or the value may change again.
    Settling {
        until: Timestamp,
    },
    BackingOff {
        until: Timestamp,
        in_a_row: u32,
    },
    /// The last restart has failed, and no value has changed since.
    Failed,
}

impl Wanting {
    /// `None` if no instance wants a restart. `last` is the job's latest round.
    pub fn among(seen: &Observation, policy: &Policy, last: Option<&Round>) -> Option<Self> {
        let snapshot = seen.snapshot()?;
        let marked = || snapshot.live().filter_map(|instance| instance.templates.as_deref());
        let wants = snapshot.live().filter_map(|it| Some((it.id.clone(), it.want()?.clone())));
        let is_among_wanting =
            |it: &Instance| snapshot.live().any(|other| other.group == it.group && other.want().is_some());
        let wanting = Self {
            wants: wants.collect(),
            splay: marked().map(|it| it.splay).max().unwrap_or_default(),
            do_all_ask: marked().all(|it| it.want.as_ref().is_some_and(|want| want.tasks == it.tasks)),
            is_newest_bad: broken(seen, policy, last).any(|it| it.want().is_none() && is_among_wanting(it)),
            last: last.cloned(),
        };
        (!wanting.wants.is_empty()).then_some(wanting)
    }

    /// When the first of them asked.
    pub fn since(&self) -> Timestamp {
        self.wants.values().map(|want| want.since).min().unwrap_or_default()
    }

    /// When an instance last asked for a value that no restart has failed over.
    pub fn latest_news(&self) -> Option<Timestamp> {
        let is_news = |(id, want): &(&InstanceId, &Want)| {
            self.last.as_ref().is_none_or(|last| !last.has_failed_over(id, want))
        };
        self.wants.iter().filter(is_news).map(|(_, want)| want.latest).max().filter(|_| !self.is_newest_bad)
    }

    /// `noticed` is by our own clock, which bounds the wait whatever the nodes' clocks say.
    pub fn settles_at(&self, noticed: Timestamp) -> Timestamp {
        let quiet = (self.splay + RENDER_SPREAD).max(SHORTEST_QUIET);
        let quiet = if self.do_all_ask { quiet.min(QUIET_ONCE_ALL_ASK) } else { quiet };
        let latest = self.wants.values().map(|want| want.latest).max().unwrap_or_default();
        let waits_from = noticed.max(self.last_end().unwrap_or(noticed));
        later(latest, quiet).min(later(waits_from, self.splay + LONGEST_SETTLING))
    }

    /// `None` if the restart is due.
    pub fn delay(&self, noticed: Timestamp, now: Timestamp) -> Option<Delay> {
        if self.latest_news().is_none() {
            return Some(Delay::Failed);
        }
        let in_a_row = self.rounds_in_a_row(noticed);
        let pause = in_a_row
            .checked_sub(ROUNDS_WITHOUT_PAUSE)
            .map(|doublings| FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_PAUSE));
        match self.last_end().zip(pause).map(|(end, pause)| later(end, pause)) {
            Some(until) if now < until => Some(Delay::BackingOff { until, in_a_row }),
            _ => Some(self.settles_at(noticed)).filter(|at| now < *at).map(|until| Delay::Settling { until }),
        }
    }

    /// Of the rounds that the next one would follow closely.
    pub fn rounds_in_a_row(&self, noticed: Timestamp) -> u32 {
        // After a failure the first to ask did so before it, however long the correction has taken.
        let asked = match self.last.as_ref().is_some_and(|last| last.failure.is_some()) {
            true => self.latest_news().unwrap_or(noticed),
            false => self.since().min(noticed),
        };
        let is_close = self.last_end().is_some_and(|end| asked <= later(end, IN_A_ROW));
        self.last.as_ref().filter(|_| is_close).map_or(0, |last| last.in_a_row)
    }

    /// For people, as of now. `None` if nothing delays it for long.
    pub fn explanation(&self, now: Timestamp) -> Option<String> {
        self.delay(self.since(), now)?.in_words()
    }

    fn last_end(&self) -> Option<Timestamp> {
        self.last.as_ref()?.ended_at
    }
}

impl Delay {
    /// `None` for the usual one.
    pub fn in_words(self) -> Option<String> {
        match self {
            Self::Settling { .. } => None,
            Self::BackingOff { until, in_a_row } => Some(format!(
                "a template keeps changing: after {in_a_row} restarts in a row, the next waits until {until:.0}"
            )),
            Self::Failed => Some("the last restart failed, so the next waits for the value to change".into()),
        }
    }

    /// `None` if time alone does not end it.
    pub fn until(self) -> Option<Timestamp> {
        match self {
            Self::Settling { until } | Self::BackingOff { until, .. } => Some(until),
            Self::Failed => None,
        }
    }
}

/// `None` if it would have nothing to do. After a failure it also takes the instances that do not serve, since they
/// have the newest value and so ask for nothing.
pub fn next_round(
    seen: &Observation,
    policy: &Policy,
    last: Option<&Round>,
    noticed: Timestamp,
) -> Option<Round> {
    let wanting = Wanting::among(seen, policy, last);
    let broken = broken(seen, policy, last).filter_map(|instance| {
        let tasks = instance.templates.as_ref()?.tasks.clone();
        Some((instance.id.clone(), Want { tasks, ..Want::default() }))
    });
    let wants = BTreeMap::from_iter(broken.chain(wanting.iter().flat_map(|it| it.wants.clone())));
    (!wants.is_empty()).then(|| Round {
        number: last.map_or(0, |last| last.number) + 1,
        in_a_row: wanting.map_or(0, |wanting| wanting.rounds_in_a_row(noticed)).saturating_add(1),
        wants,
        mends: last.is_some_and(|last| last.failure.is_some()),
        ..Round::default()
    })
}

/// After a round that has failed: the instances with a marked template that run and do not serve.
fn broken<'a>(
    seen: &'a Observation,
    policy: &'a Policy,
    last: Option<&Round>,
) -> impl Iterator<Item = &'a Instance> {
    let after_failure = seen.snapshot().filter(|_| last.is_some_and(|last| last.failure.is_some()));
    let live = after_failure.into_iter().flat_map(Snapshot::live);
    live.filter(|it| it.templates.is_some() && it.run == Run::Running && !is_serving(it, seen, policy))
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
