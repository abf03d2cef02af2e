//! The fault matrix: `cargo test --test faults -- --include-ignored` prints a row for each fault.
//!
//! Each keeps the gate on its job, so that no hand-back replaces the verdicts' times.

#[path = "faults/scene.rs"]
mod scene;
#[allow(dead_code, unused_imports, reason = "these tests need only a part of it")]
#[path = "e2e/support/mod.rs"]
mod support;

use std::{
    ops::RangeInclusive,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, sleep},
    time::Duration,
};

use rustix::process::Signal;
use scene::{ALL_BUT_ONE, IN_FLIGHT, NONE, SOAK, Scene, Switch};
use support::*;

/// How long a fault lasts. Nothing is asserted of it.
const A_WHILE: Duration = Duration::from_secs(8);

/// Lifts the fault after a while, under sluicegate, and never under Nomad alone.
fn outage(edit: impl Fn(Job) -> Job, fault: impl Fn(&Case, bool), serving: RangeInclusive<usize>) {
    let alone = Scene::on(Case::alone(), &edit);
    fault(&alone.case, true);
    alone.case.submit(&alone.job);
    alone.case.becomes("successful");
    assert!(alone.row("Nomad alone", NONE) > 0, "the observer must be able to see an early release");
    drop(alone);

    let scene = Scene::on(Case::alone(), &edit);
    fault(&scene.case, true);
    let mut run = scene.run().env("CONSUL_HTTP_ADDR", &scene.case.lab.catalog.address).start();
    run.says("hint:");
    fault(&scene.case, false);
    scene.finishes_with(&mut run, serving);
}

fn cut(case: &Case, is_on: bool) {
    if is_on { case.lab.valve.cut() } else { case.lab.valve.heal() }
}

/// The fault begins during the first soak, together with a relapse that sluicegate must not miss for it.
fn during_a_soak(scene: &Scene, command: Sluicegate, fault: impl Fn(&mut Running, bool)) {
    let mut run = command.start();
    run.says("soaking");
    fault(&mut run, true);
    let first = scene.case.nth(1);
    first.answer(503);
    sleep(A_WHILE);
    scene.nothing_served_just_now();
    // The observer excuses what a verdict in flight cannot know of.
    sleep(IN_FLIGHT);
    first.answer(200);
    fault(&mut run, false);
    scene.finishes(&mut run);
}

fn through_a_relay(fault: impl Fn(&Request, Option<Reply>) -> Option<Reply> + Send + Sync + 'static) {
    let scene = Scene::new();
    switched_during_a_soak(&scene, &Switch::before(&scene.case.lab.catalog.address, fault));
}

fn switched_during_a_soak(scene: &Scene, switch: &Switch) {
    during_a_soak(scene, scene.run().env("CONSUL_HTTP_ADDR", &switch.address), |_, is_on| switch.set(is_on));
}

#[test]
#[ignore = "slow"]
fn agent_cut_off() {
    outage(|job| job, cut, ALL_BUT_ONE);
}

#[test]
#[ignore = "slow"]
fn agent_cut_off_and_no_check() {
    outage(|job| job.service("Checks", json!([])), cut, ALL_BUT_ONE);
}

#[test]
#[ignore = "slow"]
fn node_in_maintenance() {
    outage(|job| job, Case::node_maintenance, NONE);
}

#[test]
#[ignore = "slow"]
fn dead_behind_a_check_that_has_not_run() {
    // Consul first runs a check at a random point in its interval, which must not fall within this test.
    const WEEK: u64 = 7 * 24 * 3600 * SECOND;
    let dead = |scene: &Scene| {
        scene
            .job
            .clone()
            .check("InitialStatus", "passing")
            .check("Interval", WEEK)
            .update("HealthyDeadline", 2 * WEEK)
            .update("ProgressDeadline", 3 * WEEK)
            .arguments(&["idle"])
    };
    let alone = Scene::new();
    alone.case.submit(&dead(&alone));
    eventually("a verdict", || alone.case.approved() > 0);
    // The verdict stops the next old instance, which the observer may have seen by now.
    assert!(alone.row("Nomad alone", 1..=2) > 0);

    let scene = Scene::new();
    let mut run = scene.case.run(&dead(&scene)).start();
    run.says("soaking");
    (0..4).for_each(|_| scene.case.stays_held(&mut run, 0, 1));
    assert_eq!(scene.row("sluicegate", ALL_BUT_ONE), 0);
}

#[test]
#[ignore = "slow"]
fn earlier_batch_relapses() {
    let alone = Scene::new();
    alone.case.submit(&alone.job);
    eventually("a verdict", || alone.case.approved() > 0);
    alone.case.nth(1).answer(503);
    alone.case.becomes("successful");
    assert!(alone.row("Nomad alone", 1..=1) > 0);
    drop(alone);

    let scene = Scene::new();
    let mut run = scene.run().start();
    run.says("released");
    let first = scene.case.nth(1);
    first.answer(503);
    run.says("approved earlier");
    first.answer(200);
    scene.finishes_with(&mut run, 1..=2);
}

#[test]
#[ignore = "slow"]
fn consul_leader_killed() {
    let mut lab = Lab::start().unwrap();
    lab.add_servers().unwrap();
    let scene = Scene::on(Case::on(lab), |job| job);
    let lab = &scene.case.lab;
    assert!(
        lab.catalog.get("/v1/status/leader").unwrap().as_str().unwrap().starts_with("127.0.0.2"),
        "the first server leads"
    );
    during_a_soak(&scene, scene.run(), |_, is_on| {
        lab.server.iter().filter(|_| is_on).for_each(|leader| leader.kill().unwrap())
    });
}

#[test]
#[ignore = "slow"]
fn consul_quorum_lost() {
    let mut lab = Lab::start().unwrap();
    let followers = lab.add_servers().unwrap();
    let scene = Scene::on(Case::on(lab), |job| job);
    during_a_soak(&scene, scene.run(), |_, is_on| match is_on {
        true => followers.iter().for_each(|follower| follower.kill().unwrap()),
        false => {
            for name in ["consul-server-b", "consul-server-c"] {
                scene.case.lab.start_agent(name).unwrap();
            }
        }
    });
}

/// A real follower cannot be made to lag on loopback, so a relay answers as one that stopped before the relapse.
#[test]
fn stale_follower() {
    let (scene, last) = (Scene::new(), Mutex::new(None));
    let follower = Switch::scripted(&scene.case.lab.catalog.address, move |request, reply, lags| {
        if !request.target.starts_with("/v1/health/") || request.parameter("consistent").is_some() {
            return reply;
        }
        let mut last = last.lock().unwrap();
        if !lags {
            *last = reply;
        }
        last.clone()
    });
    switched_during_a_soak(&scene, &follower);
}

#[test]
#[ignore = "slow"]
fn nomad_restarted() {
    // A client that restarts together with its server can be refused for over a minute, so the job runs on another.
    let scene = Scene::on(Case::with_nodes(2), |job| job.on_node("node-b"));
    let mut run = scene.run().start();
    run.says("soaking");
    scene.case.lab.workers[0].nomad.kill().unwrap();
    sleep(A_WHILE);
    scene.case.lab.start_agent("nomad-node-a").unwrap();
    scene.finishes(&mut run);
}

#[test]
#[ignore = "slow"]
fn killed_in_each_phase() {
    let scene = Scene::new();
    for phase in ["gating", "soaking", "ready", "released"] {
        scene.run().args(&["--take-over"]).start().says(phase).kill();
    }
    scene.finishes(&mut scene.run().start());
}

#[test]
fn frozen_for_longer_than_a_soak() {
    let scene = Scene::new();
    during_a_soak(&scene, scene.run(), |run, is_on| {
        run.signal(if is_on { Signal::STOP } else { Signal::CONT });
    });
}

#[test]
fn flap_shorter_than_100_ms() {
    let scene = Scene::new();
    let mut run = scene.run().start();
    run.says("soaking");
    sleep(SOAK / 2);
    let new = scene.case.nth(1).id;
    let checks =
        scene.case.entries().into_iter().flat_map(|entry| entry["Checks"].as_array().unwrap().clone());
    let mut check =
        checks.into_iter().find(|check| check["ServiceID"].as_str().unwrap().contains(&new)).unwrap();
    let mut set = |status| {
        check["Status"] = json!(status);
        scene.case.lab.catalog.put("/v1/txn", json!([{"Check": {"Verb": "set", "Check": check}}])).unwrap();
    };
    set("critical");
    scene.nothing_served_just_now();
    set("passing");
    scene.finishes(&mut run);
}

#[test]
#[ignore = "slow"]
fn token_revoked() {
    let scene = Scene::on(Case::on(Lab::start_secured().unwrap()), |job| job);
    let (case, secret) = (&scene.case, "99999999-2222-3333-4444-555555555555");
    let accessor = Mutex::new(String::new());
    let grant = || {
        let token = case
            .lab
            .catalog
            .put("/v1/acl/token", json!({"SecretID": secret, "Policies": [{"Name": "global-management"}]}))
            .unwrap();
        *accessor.lock().unwrap() = token["AccessorID"].as_str().unwrap().into();
    };
    grant();
    let run = case
        .run(&scene.job)
        .args(&["--keep-gate"])
        .env("CONSUL_HTTP_TOKEN", secret)
        .env("NOMAD_TOKEN", sluicegate_lab::Security::MANAGEMENT_TOKEN);
    during_a_soak(&scene, run, |_, is_on| {
        if is_on {
            drop(case.lab.catalog.delete(&format!("/v1/acl/token/{}", accessor.lock().unwrap())).unwrap())
        } else {
            grant()
        }
    });
}

#[test]
#[ignore = "slow"]
fn too_many_requests() {
    through_a_relay(|_, _| Some(Reply::new(429, "too many")));
}

#[test]
#[ignore = "slow"]
fn replies_that_hang() {
    through_a_relay(|_, _| {
        loop {
            thread::park()
        }
    });
}

#[test]
#[ignore = "slow"]
fn replies_that_are_cut_short() {
    through_a_relay(|_, reply| {
        reply.map(|reply| Reply { body: reply.body[..reply.body.len() / 2].into(), ..reply })
    });
}

#[test]
#[ignore = "slow"]
fn replies_that_are_not_json() {
    through_a_relay(|_, _| Some(Reply::new(200, "<html>sign in</html>")));
}

#[test]
#[ignore = "slow"]
fn replies_that_are_huge() {
    through_a_relay(|request, reply| {
        if request.target.starts_with("/v1/health") {
            Some(Reply::new(200, vec![b' '; 300 << 20]))
        } else {
            reply
        }
    });
}

#[test]
#[ignore = "slow"]
fn verdicts_whose_replies_are_lost() {
    let scene = Scene::new();
    let switch = Switch::before(&scene.case.lab.nomad.address, |request, reply| {
        reply.filter(|_| !request.target.contains("allocation-health"))
    });
    switch.set(true);
    scene.finishes(&mut scene.run().env("NOMAD_ADDR", &switch.address).start());
}

#[test]
#[ignore = "slow, and needs libfaketime"]
fn wall_clock_jumps() {
    let (scene, library) =
        (Scene::new(), format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH));
    assert!(std::fs::exists(&library).unwrap(), "install libfaketime");
    let run = scene
        .run()
        .env("LD_PRELOAD", library)
        .env("FAKETIME_TIMESTAMP_FILE", scene.case.write("clock", "+0"));
    let mut run = run
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .args(&["--output", "json"])
        .start();
    for (soak, offset) in [(1, "+10y"), (2, "-10y")] {
        run.says_times("\"soaking\"", soak);
        scene.case.write("clock", offset);
    }
    scene.finishes(&mut run);
    let years: std::collections::BTreeSet<String> =
        run.printed().split("\"time\":\"").skip(1).map(|rest| rest[..4].into()).collect();
    assert!(years.len() >= 3, "the clock did not jump: {years:?}");
}

/// With different prefixes they do not share a lock, which is the worst case.
#[test]
#[ignore = "slow"]
fn two_gatekeepers_at_once() {
    let scene = Scene::new();
    let mut first = scene.run().start();
    first.says("soaking");
    let mut second = scene.case.command("gate").args(&["--kv-prefix", "other"]).start();
    scene.finishes(&mut first);
    second.exits(0);
}

/// A supervisor with so many rollouts that it follows Nomad's event stream. `fault` is told whether the stream is one
/// that was open while the fault lasted, and whether it lasts now.
fn with_a_faulty_stream(fault: fn(bool, bool) -> Option<bool>) {
    let scene = Scene::new();
    let (case, is_on) = (&scene.case, Arc::new(AtomicBool::new(false)));
    (0..7).for_each(|number| {
        case.submit(&Job::new(&format!("{}-{number}", case.name), 1).count(1).manual().sick())
    });
    let (nomad, switch) = (case.lab.nomad.address.clone(), is_on.clone());
    let relay = Relay::start(move |request| {
        let mut was_hit = false;
        let keep = || {
            was_hit |= switch.load(SeqCst);
            fault(was_hit, switch.load(SeqCst))
        };
        if request.target.contains("/event/stream") {
            request.stream(&nomad, keep)
        } else {
            request.forward(&nomad)
        }
    });
    let relay = relay.unwrap();
    let mut supervisor = case.supervise().env("NOMAD_ADDR", &relay.address).serving();
    eventually("the stream", || {
        relay.requests().iter().any(|request| request.target.contains("/event/stream"))
    });
    // The blocking queries from before it have come back by then.
    sleep(A_WHILE * 2);
    case.submit(&scene.job.clone().manual());
    supervisor.says("soaking");
    is_on.store(true, SeqCst);
    supervisor.says("released");
    sleep(A_WHILE);
    is_on.store(false, SeqCst);
    supervisor.says("is rolled out");
    assert_eq!((scene.row("sluicegate", ALL_BUT_ONE), case.approved()), (0, 3));
}

#[test]
#[ignore = "slow"]
fn event_stream_drops() {
    with_a_faulty_stream(|_, is_on| (!is_on).then_some(true));
}

#[test]
#[ignore = "slow"]
fn event_stream_stalls() {
    with_a_faulty_stream(|was_hit, _| Some(!was_hit));
}

#[test]
#[ignore = "slow"]
fn event_stream_skips() {
    with_a_faulty_stream(|_, is_on| Some(!is_on));
}
