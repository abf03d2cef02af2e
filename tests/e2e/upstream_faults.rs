//! Faults on the way to Nomad and Consul. A relay in front of the real server produces them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::support::*;

/// While the switch is on, `fault` answers in place of the server.
fn faulty(
    address: &str,
    fault: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static,
) -> (Relay, Arc<AtomicBool>) {
    let (address, switch) = (address.to_owned(), Arc::new(AtomicBool::new(false)));
    let is_on = switch.clone();
    let relay = Relay::start(move |request| {
        // Short waits, so that a fault soon reaches a query that is already blocking.
        let request = Request { target: request.target.replace("wait=10s", "wait=1s"), ..request.clone() };
        let reply = if is_on.load(SeqCst) { None } else { request.forward(&address) };
        if is_on.load(SeqCst) { fault(&request) } else { reply }
    });
    (relay.unwrap(), switch)
}

fn unseen_time_earns_no_credit(
    case: &Case,
    variable: &str,
    (relay, fault): (Relay, Arc<AtomicBool>),
    cause: &str,
) {
    let job = case.job(1).count(1).update("MinHealthyTime", 6 * SECOND);
    let mut run = case.run(&job).env(variable, &relay.address).start();
    run.says("soaking");
    fault.store(true, SeqCst);
    run.says("held: cannot see").says(cause);
    let (before, start) = (relay.requests().len(), Instant::now());
    (0..2).for_each(|_| case.stays_held(&mut run, 0, 1));
    let rate = (relay.requests().len() - before) as f64 / start.elapsed().as_secs_f64();
    assert!(rate < 6.0, "{rate} requests a second");
    fault.store(false, SeqCst);
    case.stays_held(run.says("can see again"), 0, 1);
    run.exits(0);
}

#[test]
fn consul_answering_429_is_backed_off_from() {
    let case = Case::shared();
    let relay = faulty(&case.lab.catalog.address, |_| Some(Reply::new(429, "too many")));
    unseen_time_earns_no_credit(&case, "CONSUL_HTTP_ADDR", relay, "answered 429");
}

#[test]
fn consul_resetting_connections_is_backed_off_from() {
    let case = Case::shared();
    unseen_time_earns_no_credit(
        &case,
        "CONSUL_HTTP_ADDR",
        faulty(&case.lab.catalog.address, |_| None),
        "no answer from Consul",
    );
}

#[test]
fn a_nomad_leader_election_is_ridden_out() {
    let case = Case::shared();
    let relay = faulty(&case.lab.nomad.address, |_| Some(Reply::new(500, "No cluster leader")));
    unseen_time_earns_no_credit(&case, "NOMAD_ADDR", relay, "No cluster leader");
}

#[test]
fn a_command_that_stays_blind_for_the_progress_deadline_exits_69_and_leaves_it_held() {
    let case = Case::shared();
    let (relay, fault) = faulty(&case.lab.catalog.address, |_| None);
    let job = case.job(1).count(1).sick().deadline(12).update("ProgressDeadline", 13 * SECOND);
    let mut run = case.run(&job).env("CONSUL_HTTP_ADDR", &relay.address).start();
    run.says("gating");
    fault.store(true, SeqCst);
    run.exits(69).said("nothing could be seen for 13s").said("still held");
    assert_eq!(case.deployment()["Status"], "running");
}

#[test]
fn an_index_that_goes_100_40_0_causes_no_spin_and_no_missed_change() {
    let case = Case::shared();
    let (catalog, index) = (case.lab.catalog.address.clone(), Arc::new(AtomicU64::new(100)));
    let served = index.clone();
    let relay = Relay::start(move |request| {
        // It never blocks, which is the worst that a server can do to a client that does not pace itself.
        let request = Request { target: request.target.replace("index=", "was="), ..request.clone() };
        Some(request.forward(&catalog)?.with_header("x-consul-index", served.load(SeqCst)))
    })
    .unwrap();
    let reads = || relay.requests().into_iter().filter(|request| request.target.starts_with("/v1/health/"));
    let sent = |index| reads().filter(|request| request.parameter("index") == Some(index)).count();
    let start = Instant::now();
    let mut run = case.run(&case.job(1).count(1).sick()).env("CONSUL_HTTP_ADDR", &relay.address).start();
    for (expected, next) in [("100", 40), ("40", 0), ("1", 0)] {
        eventually("a blocking query", || sent(expected) > 1);
        index.store(next, SeqCst);
    }
    run.says("503");
    case.nth(1).answer(200);
    run.exits(0);
    assert_eq!(sent("0"), 0);
    assert!(reads().count() < 30 + 3 * start.elapsed().as_secs() as usize, "{} reads", reads().count());
}

#[test]
fn a_watch_that_lies_is_caught_by_the_consistent_read() {
    let case = Case::shared();
    let catalog = case.lab.catalog.address.clone();
    let rosy = Relay::start(move |request| {
        let mut reply = request.forward(&catalog)?;
        if request.parameter("consistent").is_none() || request.parameter("index").is_some() {
            reply.body = String::from_utf8_lossy(&reply.body).replace("critical", "passing").into();
        }
        Some(reply)
    })
    .unwrap();
    let mut run = case.run(&case.job(1).count(1).sick()).env("CONSUL_HTTP_ADDR", &rosy.address).start();
    case.stays_held(run.says("ready"), 0, 1);
}

#[test]
fn a_held_rollout_asks_nothing_but_blocking_queries() {
    let case = Case::shared();
    let relay = |address: String| Relay::start(move |request| request.forward(&address)).unwrap();
    let (nomad, consul) = (relay(case.lab.nomad.address.clone()), relay(case.lab.catalog.address.clone()));
    let run = case.run(&case.job(1).count(1).sick()).env("NOMAD_ADDR", &nomad.address);
    let mut run = run.env("CONSUL_HTTP_ADDR", &consul.address).start();
    run.says("503");
    let polls = || {
        [&nomad, &consul].map(|relay| {
            relay
                .requests()
                .iter()
                .filter(|request| request.method == "GET" && request.parameter("index").is_none())
                .count()
        })
    };
    let before = polls();
    case.stays_held(&mut run, 0, 1);
    assert_eq!(polls(), before);
}

#[test]
fn lost_replies_are_read_again_and_the_final_record_is_complete() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let (nomad, writes, reads) = (case.lab.nomad.address.clone(), AtomicUsize::new(0), AtomicUsize::new(0));
    let lossy = Relay::start(move |request| {
        let reply = request.forward(&nomad);
        let is_write = request.target.contains("allocation-health") || request.target.starts_with("/v1/jobs");
        let is_update = request.target.contains("/allocations") && request.parameter("index").is_some();
        let is_lost = is_write && writes.fetch_add(1, SeqCst) != 1 && writes.load(SeqCst) < 5
            || is_update && reads.fetch_add(1, SeqCst) < 3;
        reply.filter(|_| !is_lost)
    })
    .unwrap();
    let ended = case
        .run(&case.job(2).count(2))
        .env("NOMAD_ADDR", &lossy.address)
        .args(&["--output", "json"])
        .exits(0);
    let ended = ended.said("will be tried again").never_said("someone else");
    let instances = ended.events("finished")[0]["instances"].clone();
    assert_eq!(
        [&instances[0]["state"], &instances[1]["state"], &instances[2]],
        [&json!("approved"), &json!("approved"), &Value::Null]
    );
    assert_eq!((case.version(), case.stored_update("HealthCheck")), (3, json!("checks")));
}

#[test]
fn a_slow_verdict_restarts_no_other_groups_soak() {
    let case = Case::shared();
    let (nomad, is_first) = (case.lab.nomad.address.clone(), AtomicBool::new(true));
    let (verdict_at, times) = mpsc::channel();
    let slow = Relay::start(move |request| {
        if is_approval(request) {
            if is_first.swap(false, SeqCst) {
                thread::sleep(Duration::from_secs(3));
            }
            verdict_at.send(Instant::now()).unwrap();
        }
        request.forward(&nomad)
    });
    let other = case.job(1).count(1).update("MinHealthyTime", 7 * SECOND);
    let job = case.job(1).count(1).sick().with_group("h", other);
    let mut run = case.run(&job).env("NOMAD_ADDR", &slow.unwrap().address).start();
    run.says("must pass for 7s");
    case.nth(1).answer(200);
    run.exits(0);

    let times: Vec<Instant> = times.try_iter().collect();
    let between = times[1] - times[0];
    assert!(between < Duration::from_secs(7), "a whole soak followed the slow verdict: {between:?}");
}

#[test]
fn time_spent_frozen_earns_no_credit() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).update("MinHealthyTime", 6 * SECOND)).start();
    run.says("soaking").signal(Signal::STOP);
    (0..2).for_each(|_| case.stays_held(&mut run, 0, 1));
    case.stays_held(run.signal(Signal::CONT), 0, 1);
    run.exits(0);
}

#[test]
fn a_kv_index_that_falls_is_no_loss_of_sight() {
    let case = Case::shared();
    let address = case.lab.catalog.address.clone();
    let relay = Relay::start(move |request| {
        let is_kv_watch = request.target.starts_with("/v1/kv/") && request.parameter("index").is_some();
        let reply = Request { target: request.target.replace("wait=10s", "wait=1s"), ..request.clone() }
            .forward(&address)?;
        Some(if is_kv_watch { reply.with_header("x-consul-index", 1) } else { reply })
    })
    .unwrap();
    let job = case.job(1).count(1).update("MinHealthyTime", 4 * SECOND);
    case.run(&job).env("CONSUL_HTTP_ADDR", &relay.address).exits(0).never_said("went backwards");
}
