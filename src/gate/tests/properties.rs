//! For any order of observations, gaps and restarts, the gate releases exactly when the oracle does.

use std::{collections::BTreeSet, time::Duration};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{bench::*, oracle::Oracle};
use crate::model::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Health {
    Good,
    NotRunning,
    Unregistered,
    CheckMissing,
    Warning,
    Critical,
    NodeCritical,
}

#[derive(Clone, Debug)]
enum Happening {
    Becomes(usize, Health),
    Restarts(usize),
    /// Too briefly for the watch to show.
    Flaps(usize),
    SeesPlatform(bool),
    SeesCatalog(bool),
    Frozen(u64),
    Recovers,
}

fn happening() -> impl Strategy<Value = Happening> {
    use Health::*;
    let health = prop::sample::select(vec![
        Good,
        NotRunning,
        Unregistered,
        CheckMissing,
        Warning,
        Critical,
        NodeCritical,
    ]);
    prop_oneof![
        4 => (0..6usize, health).prop_map(|(n, health)| Happening::Becomes(n, health)),
        1 => (0..6usize).prop_map(Happening::Restarts),
        1 => (0..6usize).prop_map(Happening::Flaps),
        1 => any::<bool>().prop_map(Happening::SeesPlatform),
        1 => any::<bool>().prop_map(Happening::SeesCatalog),
        1 => (1501..30_000u64).prop_map(Happening::Frozen),
        4 => Just(Happening::Recovers),
    ]
}

struct World {
    bench: Bench,
    oracle: Oracle,
    health: Vec<Health>,
    flaps: Vec<u64>,
    batch_size: usize,
    approved: usize,
}

impl World {
    fn new(batch_size: usize, batches: usize, soak: u64) -> Self {
        let desired = batch_size * batches;
        let mut bench = Bench::new(Policy::default(), desired, batch_size);
        let never = seconds(1_000_000);
        bench.snapshot.groups[0].timing = Timing {
            min_healthy: Duration::from_millis(soak),
            healthy_deadline: never,
            progress_deadline: never,
        };
        Self {
            bench,
            oracle: Oracle::new(soak),
            health: vec![Health::Good; desired],
            flaps: vec![0; desired],
            batch_size,
            approved: 0,
        }
    }

    fn now(&self) -> u64 {
        self.bench.now.as_millis() as u64
    }

    fn started(&self) -> usize {
        self.bench.snapshot.instances.len()
    }

    fn happen(&mut self, happening: &Happening) {
        let started = self.started();
        match *happening {
            Happening::Becomes(n, health) => self.health[n % started] = health,
            Happening::Restarts(n) => {
                self.bench.snapshot.instances[n % started].incarnation += 1;
                self.oracle.interrupt(n % started);
            }
            Happening::Flaps(n) => {
                self.flaps[n % started] += 2;
                self.oracle.interrupt(n % started);
            }
            Happening::SeesPlatform(sees) => self.bench.sees_platform = sees,
            Happening::SeesCatalog(sees) => self.bench.sees_catalog = sees,
            Happening::Frozen(time) => {
                self.bench.now += Duration::from_millis(time);
                self.bench.gate.skip_frozen(Duration::from_millis(time), self.bench.now);
                (0..started).for_each(|n| self.oracle.interrupt(n));
            }
            Happening::Recovers => {
                self.health.fill(Health::Good);
                (self.bench.sees_platform, self.bench.sees_catalog) = (true, true);
            }
        }
    }

    fn show(&mut self) {
        // Another instance's entry, which must neither help nor block.
        self.bench.entries = vec![entry(98), Entry { checks: vec![Check::default()], ..entry(99) }];
        for (n, instance) in self.bench.snapshot.instances.iter_mut().enumerate() {
            let mut entry = entry(n);
            entry.checks[0].modify_index = self.flaps[n];
            instance.run = Run::Running;
            match self.health[n] {
                Health::Good => {}
                Health::NotRunning => instance.run = Run::Starting("restarting".into()),
                Health::Unregistered => continue,
                Health::CheckMissing => drop(entry.checks.remove(0)),
                Health::Warning => entry.checks[0].status = CheckStatus::Warning,
                Health::Critical => entry.checks[0].status = CheckStatus::Critical,
                Health::NodeCritical => entry.checks[1].status = CheckStatus::Critical,
            }
            self.bench.entries.push(entry);
        }
        let sees = self.bench.sees_platform && self.bench.sees_catalog;
        let good: Vec<bool> =
            self.health[..self.started()].iter().map(|health| sees && *health == Health::Good).collect();
        self.oracle.look(self.now(), &good);
    }

    /// Lets time pass, and compares each release, and the lack of one, with the oracle.
    fn pass(&mut self, time: u64) {
        let end = self.now() + time;
        while self.approved < self.health.len() {
            self.show();
            let due = self.oracle.due().map(|due| due.max(self.now())).filter(|due| *due <= end);
            let action = self.bench.run(Duration::from_millis(end - self.now()));
            let ids: BTreeSet<InstanceId> = (self.approved..self.started()).map(id).collect();
            let batch = Action::Release(ids.into_iter().collect());
            assert_eq!(action.map(|action| (action, self.now())), due.map(|due| (batch, due)));
            if due.is_none() {
                return;
            }
            self.approved = self.started();
            let next = self.approved..(self.approved + self.batch_size).min(self.health.len());
            self.bench.snapshot.instances.extend(next.map(instance));
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_release_comes_without_an_unbroken_observed_soak_and_none_comes_late(
        batch_size in 1..=3usize,
        soak in prop_oneof![Just(0), 1..6000u64],
        story in prop::collection::vec((happening(), 0..4000u64), 0..40),
    ) {
        let mut world = World::new(batch_size, 4, soak);
        for (happening, time) in &story {
            world.happen(happening);
            world.pass(*time);
        }
    }

    #[test]
    fn every_batch_is_released_once_everything_stays_good(
        batch_size in 1..=3usize,
        soak in 1..6000u64,
        story in prop::collection::vec((happening(), 0..1000u64), 0..20),
    ) {
        let mut world = World::new(batch_size, 3, soak);
        for (happening, time) in &story {
            world.happen(happening);
            world.pass(*time);
        }
        world.happen(&Happening::Recovers);
        world.pass(3 * soak);
        prop_assert_eq!(world.approved, 3 * batch_size);
    }
}
