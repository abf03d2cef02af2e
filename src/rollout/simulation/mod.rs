//! The whole loop under paused time, against seeded faults. The lock and the records are not simulated.
//!
//! `SIMULATION_SEEDS=0..20000` runs more seeds, and `SIMULATION_SEEDS=17..18` replays one.

mod world;

use std::{
    collections::BTreeMap,
    env,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout};

use self::world::{Fault, Member, State, World};
use super::{Aftermath, Gatekeeper};
use crate::{
    consul::{Consul, store::Store},
    http::Connection,
    model::{Outcome, Secrets, Settings},
    platform::Rollout,
};

const STORM: Duration = Duration::from_secs(60);
const FAULTS: [Fault; 6] = [
    Fault::CatalogDown,
    Fault::PlatformDown,
    Fault::CatalogStale,
    Fault::PlatformStale,
    Fault::VerdictsRefused,
    Fault::RepliesLost,
];

fn millis(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(1..=most))
}

/// Brings instances up step by step, and during the storm breaks them and the servers.
async fn stir(world: World, mut rng: Rng) {
    let start = Instant::now();
    loop {
        sleep(millis(&mut rng, 600)).await;
        let number = rng.usize(..world.state().members.len());
        let change = |edit: fn(&mut Member)| world.state().change(number, edit);
        match if start.elapsed() < STORM { rng.u8(..100) } else { u8::MAX } {
            0 => change(|member| member.is_passing = false),
            1 => change(|member| member.is_registered = false),
            2 => change(|member| (member.is_running, member.restarts) = (false, member.restarts + 1)),
            3 => change(|member| member.restarts += 1),
            4..=6 => {
                change(|member| member.is_passing = false);
                sleep(millis(&mut rng, 90)).await;
                change(|member| member.is_passing = true);
            }
            7..=13 => drop(
                world
                    .state()
                    .faults
                    .insert(FAULTS[rng.usize(..FAULTS.len())], Instant::now() + millis(&mut rng, 8000)),
            ),
            _ => change(|member| match (member.is_running, member.is_registered) {
                (false, _) => member.is_running = true,
                (_, false) => member.is_registered = true,
                _ => member.is_passing = true,
            }),
        }
    }
}

/// Stops `work` after one time for another, as a suspended process is.
async fn frozen<T>(world: &World, (after, time): (Duration, Duration), work: impl Future<Output = T>) -> T {
    let mut work = Box::pin(work);
    if let Ok(done) = timeout(after, &mut work).await {
        return done;
    }
    sleep(time).await;
    world.state().thaw = Some((Instant::now(), time));
    work.await
}

/// Gatekeepers are frozen and killed at any point, and the next knows only what the platform shows.
async fn gate(world: &World, keeper: &Gatekeeper, mut rng: Rng) -> Outcome {
    let start = Instant::now();
    loop {
        let life = if start.elapsed() < STORM { millis(&mut rng, 90_000) } else { 20 * STORM };
        let mut post = keeper.unrecorded(&world.title());
        let freeze = (millis(&mut rng, 60_000), millis(&mut rng, 20_000));
        match timeout(life, frozen(world, freeze, post.see_through(world, Aftermath::AsAsked))).await {
            Ok(summary) => return summary.unwrap().outcome,
            Err(_) if life > 2 * STORM => return Outcome::TimedOut,
            Err(_) => {}
        }
    }
}

/// Returns when each release came.
fn simulate(store: &Store, seed: u64) -> Vec<String> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (mut rng, start) = (Rng::with_seed(seed), Instant::now());
        let (desired, batch_size, advance) =
            (rng.usize(1..=6), rng.usize(1..=3), ["batch", "instance"][rng.usize(..2)]);
        let mut state = State {
            rng: rng.fork(),
            members: Vec::new(),
            faults: BTreeMap::new(),
            desired,
            batch_size,
            index: 0,
            thaw: None,
            violations: Vec::new(),
            releases: Vec::new(),
        };
        state.start_more();
        let world = World(Arc::new(Mutex::new(state)));
        let settings = Settings([("advance".into(), advance.into())].into());
        let keeper = Gatekeeper {
            catalog: Arc::new(world.clone()),
            settings,
            ..Gatekeeper::new(store.clone(), Secrets::default())
        };
        tokio::spawn(stir(world.clone(), rng.fork()));
        let outcome = gate(&world, &keeper, rng).await;
        let state = world.state();
        assert_eq!(
            (&state.violations[..], outcome),
            (&[][..], Outcome::Succeeded),
            "SIMULATION_SEEDS={seed}..{} replays this",
            seed + 1
        );
        state.releases.iter().map(|(at, ids)| format!("{:?} {ids:?}", *at - start)).collect()
    })
}

/// A post without a record never uses it.
fn unused_store() -> Store {
    let nowhere = Connection { address: Some("127.0.0.1:1".into()), ..Connection::default() };
    Store::new(&Consul::new(&nowhere, None, None).unwrap(), "unused")
}

#[test]
fn no_release_comes_early_and_every_rollout_ends_once_the_faults_do() {
    let seeds = env::var("SIMULATION_SEEDS").unwrap_or("0..300".into());
    let ((from, to), store) = (seeds.split_once("..").unwrap(), unused_store());
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        assert!(!simulate(&store, seed).is_empty());
    }
}

#[test]
fn a_seed_replays_exactly() {
    let store = unused_store();
    (0..10).for_each(|seed| assert_eq!(simulate(&store, seed), simulate(&store, seed)));
    assert_ne!(simulate(&store, 0), simulate(&store, 1));
}
