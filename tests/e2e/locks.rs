//! One gatekeeper at a time, and how another takes over.

use crate::support::*;

fn holder(case: &Case, job: &Job) -> Running {
    let mut run = case.run(job).by("first").start();
    run.says("503");
    run
}

#[test]
fn a_second_gatekeeper_exits_3_and_names_the_holder() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick();
    let mut first = holder(&case, &job);
    case.command("gate").exits(3).said("being gated by first (sluicegate run, process").said("--take-over");
    case.run(&job).exits(3).said("being gated by first");
    case.nth(1).answer(200);
    first.exits(0);
    assert_eq!(case.stored_key(&(case.key("control") + "/lock")), Value::Null);
}

#[test]
fn take_over_displaces_the_holder() {
    let case = Case::shared();
    let mut first = holder(&case, &case.job(1).count(1).sick());
    let mut second = case.command("gate").by("second").args(&["--take-over"]).start();
    first.exits(3).said("second (sluicegate gate").said("has taken over");
    case.nth(1).answer(200);
    assert_eq!(second.exits(0).said("took over from first").releases(), [1]);
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

#[test]
fn a_different_version_displaces_the_holder() {
    let case = Case::shared();
    let mut first = holder(&case, &case.job(1).count(1).sick());
    case.deploy(&case.job(2).count(1)).said("took over from first");
    first.exits(3);
    assert_eq!(each(&case.status(&["--history"])["history"], "outcome"), ["succeeded", "superseded"]);
}

#[test]
fn a_killed_run_is_finished_by_gate_with_its_settings() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let job = case.job(2).count(2).sick().update("AutoRevert", true);
    let mut run = case.run(&job).by("first").args(&["--min-healthy-time", "2500ms"]).start();
    run.says("503");
    case.nth(1).answer(200);
    run.says("released").kill();
    case.nth(2).answer(200);

    let gate =
        case.command("gate").exits(0).said("waiting for its lock to expire").said("must pass for 2.5s");
    assert_eq!(gate.never_said("someone else").releases(), [1]);
    assert_eq!(
        [case.stored_update("HealthCheck"), case.stored_update("AutoRevert")],
        [json!("checks"), json!(true)]
    );
}

#[test]
fn a_gatekeeper_whose_agent_was_cut_off_for_longer_than_its_session_recovers() {
    let case = Case::alone();
    let run = case.run(&case.job(1).count(1).sick());
    let mut run = run.env("CONSUL_HTTP_ADDR", &case.lab.workers[0].agent.address).start();
    run.says("503");
    let sessions = || case.lab.catalog.list("/v1/session/list").unwrap().len();
    assert_eq!(sessions(), 1);
    case.lab.valve.cut();
    case.nth(1).answer(200);
    eventually("the session to expire", || sessions() == 0);
    case.stays_held(run.says("cannot see"), 0, 1);
    case.lab.valve.heal();
    assert_eq!(run.exits(0).said("took the lock again").releases(), [1]);
    assert_eq!(case.status(&["--history"])["history"][0]["outcome"], "succeeded");
}

#[test]
fn a_consul_that_allows_only_longer_sessions_gets_its_shortest_and_is_waited_for() {
    let case = Case::on(Lab::with_consul_settings(&[("session_ttl_min", "1m")]).unwrap());
    let through_an_agent =
        |command: Sluicegate| command.env("CONSUL_HTTP_ADDR", &case.lab.workers[0].agent.address);
    through_an_agent(case.sluicegate(&["doctor"])).exits(0);
    holder(&case, &case.job(1).count(1).sick()).kill();
    assert_eq!(each(&case.lab.catalog.get("/v1/session/list").unwrap(), "TTL"), ["60s"]);
    let mut gate = through_an_agent(case.command("gate")).start();
    gate.says("waiting for its lock to expire, which takes up to 2m");
    case.expire_lock();
    case.nth(1).answer(200);
    assert_eq!(gate.exits(0).releases(), [1]);
}
