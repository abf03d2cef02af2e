//! A platform and a catalog that exist only here, and the truth about both.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use fastrand::Rng;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, sleep};

use crate::{
    model::{
        Action, Blind, Check, CheckStatus, Entry, Error, ExpectedCheck, ExpectedService, Group, Instance,
        InstanceId, Mark, Observed, Output, Phase, Policy, Query, Result, RolloutName, Run, Scope, Snapshot,
        Source, Subject, Timing, Verdict,
    },
    platform::{Revert, Rollout},
    rollout::catalog::Catalog,
};

pub const SOAK: Duration = Duration::from_secs(5);
const SLOWEST_REPLY_MS: u64 = 150;
/// From a confirming read to its verdict's arrival. Nothing can know of a relapse in that time.
const BLIND_SPOT: Duration = Duration::from_millis(3 * SLOWEST_REPLY_MS);
/// A freeze up to this long may go unnoticed. One between the read and the verdict widens the blind spot.
const SHORT_FREEZE: Duration = Duration::from_millis(1500);
const WATCH_STEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CatalogDown,
    PlatformDown,
    /// The watch goes quiet, without an error.
    CatalogStale,
    PlatformStale,
    VerdictsRefused,
    RepliesLost,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub is_running: bool,
    pub is_registered: bool,
    pub is_passing: bool,
    pub restarts: u64,
    pub is_approved: bool,
    /// The check's two indexes.
    pub indexes: (u64, u64),
    /// Each unbroken time for which it was good. The last may be open.
    spells: Vec<(Instant, Option<Instant>)>,
}

pub struct State {
    pub rng: Rng,
    pub members: Vec<Member>,
    pub faults: BTreeMap<Fault, Instant>,
    pub desired: usize,
    pub batch_size: usize,
    pub index: u64,
    /// When the gatekeeper last woke from a freeze, and how long that was.
    pub thaw: Option<(Instant, Duration)>,
    pub violations: Vec<String>,
    pub releases: Vec<(Instant, Vec<InstanceId>)>,
}

#[derive(Clone)]
pub struct World(pub Arc<Mutex<State>>);

impl State {
    /// Every change to an instance goes through here, so that the truth is kept.
    pub fn change(&mut self, number: usize, edit: impl FnOnce(&mut Member)) {
        self.index += 1;
        let (member, now) = (&mut self.members[number], Instant::now());
        let before = member.clone();
        edit(member);
        if member.is_registered != before.is_registered {
            member.indexes = (self.index, self.index);
        } else if member.is_passing != before.is_passing {
            member.indexes.1 = self.index;
        }
        let is_broken = !member.is_good() || member.restarts != before.restarts;
        if let Some((_, end @ None)) = member.spells.last_mut().filter(|_| is_broken) {
            *end = Some(now);
        }
        if member.is_good() && member.spells.last().is_none_or(|(_, end)| end.is_some()) {
            member.spells.push((now, None));
        }
    }

    pub fn start_more(&mut self) {
        while self.members.len() < self.desired
            && self.members.iter().filter(|member| !member.is_approved).count() < self.batch_size
        {
            self.members.push(Member::default());
        }
    }

    fn has(&self, fault: Fault) -> bool {
        self.faults.get(&fault).is_some_and(|until| *until > Instant::now())
    }

    /// The oracle. It shares nothing with the gate.
    fn release(&mut self, ids: &[InstanceId]) {
        let now = Instant::now();
        let is_new = |number: usize, member: &Member| !member.is_approved && ids.contains(&id(number));
        if !self.members.iter().enumerate().any(|(number, member)| is_new(number, member)) {
            return;
        }
        let unnoticed = self.thaw.filter(|(at, time)| now - *at <= BLIND_SPOT && *time <= SHORT_FREEZE);
        let blind_spot = BLIND_SPOT + unnoticed.map_or(Duration::ZERO, |(_, time)| time);
        for (number, member) in self.members.iter().enumerate() {
            let has_soaked = member.spells.iter().any(|(start, end)| {
                end.unwrap_or(now) - *start >= SOAK && end.is_none_or(|end| now - end <= blind_spot)
            });
            if (member.is_approved || is_new(number, member)) && !has_soaked {
                self.violations
                    .push(format!("{ids:?} was released while i{number} had not been good for a whole soak"));
            }
        }
        self.members
            .iter_mut()
            .enumerate()
            .for_each(|(number, member)| member.is_approved |= ids.contains(&id(number)));
        self.releases.push((now, ids.to_vec()));
        self.start_more();
    }

    fn snapshot(&self) -> Observed<Snapshot> {
        let instance = |(number, member): (usize, &Member)| Instance {
            id: id(number),
            slot: number.to_string(),
            run: if member.is_running { Run::Running } else { Run::Starting(String::new()) },
            incarnation: member.restarts,
            verdict: member.is_approved.then_some(Verdict::Healthy),
            services: [ExpectedService {
                source: Source::Catalog(Query {
                    subject: Subject::Service("web".into()),
                    scope: Scope::default(),
                }),
                marks: vec![Mark::id(&*id(number).0)],
                name: "web".into(),
                form: None,
                checks: vec![ExpectedCheck { name: "alive".into(), ..ExpectedCheck::default() }],
            }]
            .into(),
            ..Instance::default()
        };
        let is_done = self.members.iter().filter(|member| member.is_approved).count() == self.desired;
        let timing =
            Timing { min_healthy: SOAK, healthy_deadline: 100 * SOAK, progress_deadline: 200 * SOAK };
        let snapshot = Snapshot {
            phase: if is_done { Phase::Succeeded } else { Phase::Running },
            groups: vec![Group {
                desired: self.desired,
                batch_size: self.batch_size,
                timing,
                ..Group::default()
            }],
            instances: self.members.iter().enumerate().map(instance).collect(),
            old: Vec::new(),
        };
        if self.has(Fault::PlatformDown) { Err(Blind("down".into())) } else { Ok(snapshot) }
    }

    fn entries(&self) -> Observed<Vec<Entry>> {
        let entry = |(number, member): (usize, &Member)| {
            let status = if member.is_passing { CheckStatus::Passing } else { CheckStatus::Critical };
            let check = Check {
                id: "alive".into(),
                name: "alive".into(),
                status,
                create_index: member.indexes.0,
                modify_index: member.indexes.1,
                ..Check::default()
            };
            member.is_registered.then(|| Entry {
                id: id(number).0.to_string(),
                name: "web".into(),
                checks: vec![check],
                ..Entry::default()
            })
        };
        if self.has(Fault::CatalogDown) {
            Err(Blind("down".into()))
        } else {
            Ok(self.members.iter().enumerate().filter_map(entry).collect())
        }
    }
}

impl Member {
    fn is_good(&self) -> bool {
        self.is_running && self.is_registered && self.is_passing
    }
}

fn id(number: usize) -> InstanceId {
    InstanceId(format!("i{number}").into())
}

impl World {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    async fn travel(&self) {
        let delay = self.state().rng.u64(1..=SLOWEST_REPLY_MS);
        sleep(Duration::from_millis(delay)).await;
    }

    async fn ask<T>(&self, answer: impl FnOnce(&mut State) -> T) -> T {
        self.travel().await;
        let reply = answer(&mut self.state());
        self.travel().await;
        reply
    }

    /// Changes that come close together are merged, as in a blocking query.
    fn follow<T: Send + 'static>(
        &self,
        stale: Fault,
        read: fn(&State) -> Observed<T>,
    ) -> BoxStream<'static, Observed<T>> {
        let watch = stream::unfold((self.clone(), None), move |(world, seen)| async move {
            let version = move |state: &State| Some((state.index, state.releases.len(), read(state).is_ok()));
            while seen.is_some() && (world.state().has(stale) || version(&world.state()) == seen) {
                sleep(WATCH_STEP).await;
            }
            let (sight, seen) = world.ask(|state| (read(state), version(state))).await;
            Some((sight, (world, seen)))
        });
        watch.boxed()
    }
}

#[async_trait]
impl Catalog for World {
    async fn read(&self, _: &Query) -> Observed<Vec<Entry>> {
        self.ask(|state| state.entries()).await
    }

    fn watch(&self, _: &Query) -> BoxStream<'static, Observed<Vec<Entry>>> {
        self.follow(Fault::CatalogStale, State::entries)
    }
}

#[async_trait]
impl Rollout for World {
    fn title(&self) -> RolloutName {
        RolloutName { id: "simulated".into(), ..RolloutName::default() }
    }

    fn job_settings(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    fn refuse_unfit(&self, _: &Policy) -> Result<()> {
        Ok(())
    }

    fn is_held(&self) -> bool {
        true
    }

    fn watch(&self) -> BoxStream<'static, Observed<Snapshot>> {
        self.follow(Fault::PlatformStale, State::snapshot)
    }

    async fn read(&self) -> Observed<Snapshot> {
        self.ask(|state| state.snapshot()).await
    }

    async fn apply(&self, action: &Action) -> Result<()> {
        let (world, action) = (self.clone(), action.clone());
        let answer = move |state: &mut State| {
            let is_refused = state.has(Fault::PlatformDown) || state.has(Fault::VerdictsRefused);
            match action {
                Action::Release(_) if is_refused => {}
                Action::Release(ids) => state.release(&ids),
                other => state.violations.push(format!("nothing here calls for {other:?}")),
            }
            !is_refused && !state.has(Fault::RepliesLost)
        };
        // Once it is sent, it arrives, whatever becomes of its sender.
        let is_answered = tokio::spawn(async move { world.ask(answer).await });
        is_answered.await.unwrap().then_some(()).ok_or_else(|| Error::unavailable("no answer"))
    }

    async fn stderr_tail(&self, _: &InstanceId, _: usize) -> Option<Output> {
        None
    }

    async fn hand_back(&self) -> Result<()> {
        Ok(())
    }

    async fn revert(&self, _: bool) -> Result<Revert> {
        Ok(Revert::NotWanted)
    }
}
