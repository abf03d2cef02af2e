//! More rollouts at once than have a blocking query each.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::sleep,
    time::Duration,
};

use crate::support::*;

#[test]
fn held_rollouts_are_not_polled_and_go_on_once_their_checks_pass_or_their_entries_come() {
    let case = Case::alone();
    let name = |number: usize| format!("{}-{number}", case.name);
    let others: Vec<Case> = (0..14).map(|number| case.named(&name(number))).collect();
    others.iter().for_each(|other| other.submit(&other.job(1).count(1).manual().sick()));
    // The relay stands in for servers that have lost their leader, and still keep a stream open.
    let (nomad, has_leader) = (case.lab.nomad.address.clone(), Arc::new(AtomicBool::new(true)));
    let leader = has_leader.clone();
    let relay = Relay::start(move |request| match request.target.contains("/event/stream") {
        true => request.stream(&nomad, || Some(true)),
        false if leader.load(SeqCst) => request.forward(&nomad),
        false => Some(Reply::new(500, "No cluster leader")),
    });
    let relay = relay.unwrap();
    let mut supervisor = case.supervise().env("NOMAD_ADDR", &relay.address).args(&["--verbose"]).serving();
    supervisor.says_times("the healthy deadline is in", others.len());
    supervisor.says("/v1/event/stream").says("/v1/health/state/critical");
    // Each poll would come round twelve times meanwhile. A slow machine cannot fail this.
    eventually("three quiet seconds", || {
        let before = supervisor.printed().matches(" /v1/").count();
        sleep(Duration::from_secs(3));
        supervisor.printed().matches(" /v1/").count() < before + 10
    });

    others[0].nth(1).answer(200);
    supervisor.says(&format!("{} version 0 is rolled out", name(0)));
    // Without wake-ups, each of its six steps would wait a minute or so for the sweep.
    let checkless = |version| case.job(version).manual().service("Checks", json!([]));
    for version in 0..2 {
        case.submit(&checkless(version));
        supervisor.says(&format!("{} version {version} is rolled out", case.name));
    }
    let streams = || relay.requests().iter().filter(|it| it.target.contains("/event/stream")).count();
    let before = streams();
    case.lab.nomad.put("/v1/namespace", json!({"Name": "later"})).unwrap();
    eventually("a stream that has the new namespace", || streams() > before);

    has_leader.store(false, SeqCst);
    eventually("every rollout to be held as unseen", || {
        supervisor.get("/metrics").1.matches("reason=\"cannot_see\"").count() == others.len() - 1
    });
    assert!(others[1..].iter().all(|other| other.approved() == 0));
}
