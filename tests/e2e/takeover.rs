//! Supervisors taking over from each other, and from `run`.

use rustix::process::Signal;

use crate::support::*;

/// Two supervisors, the first of which holds a rollout that is 6 s from its first release.
fn mid_batch(case: &Case) -> (Supervisor, Supervisor) {
    let mut first = case.supervise().by("first").serving();
    case.submit(&case.job(1).count(1).manual().sick().update("MinHealthyTime", 6 * SECOND));
    first.says("503");
    let mut second = case.supervise().by("second").serving();
    second.says("connected to nomad").says("connected to consul");
    case.nth(1).answer(200);
    first.says("soaking");
    (first, second)
}

fn soaks_anew_and_finishes(case: &Case, second: &mut Supervisor) {
    case.stays_held(second.says("soaking"), 0, 1);
    second.says("is rolled out");
    assert_eq!(case.status(&["--history"])["history"].as_array().unwrap().len(), 1);
}

#[test]
fn after_kill_9_another_takes_over_and_releases_nothing_early() {
    let case = Case::shared();
    let (mut first, mut second) = mid_batch(&case);
    assert!(!second.printed().contains("gating"));
    first.kill();
    soaks_anew_and_finishes(&case, &mut second);
}

#[test]
fn sigterm_gives_up_the_lock_before_it_exits() {
    let case = Case::shared();
    let (mut first, mut second) = mid_batch(&case);
    let lock = case.key("control") + "/lock";
    assert_eq!(case.stored_key(&lock)["who"], "first");
    first.signal(Signal::TERM).exits(0);
    assert_ne!(case.stored_key(&lock)["who"], "first");
    soaks_anew_and_finishes(&case, &mut second);
}

#[test]
fn a_holder_that_was_frozen_wakes_and_posts_no_verdict() {
    let case = Case::shared();
    let (mut first, mut second) = mid_batch(&case);
    first.signal(Signal::STOP);
    second.says("soaking");
    first.signal(Signal::CONT).says("second (sluicegate supervise").says("has taken over");
    second.says("is rolled out");
    assert_eq!(
        [first.metric("release_lag_seconds_count"), second.metric("release_lag_seconds_count")],
        [0.0, 1.0]
    );
    assert!(!second.printed().contains("someone else"));
}

#[test]
fn a_live_run_is_left_alone_and_a_dead_ones_rollout_is_adopted_and_handed_back() {
    let case = Case::shared();
    let mut supervisor = case.supervise().args(&["--min-healthy-time", "9s"]).serving();
    let mut run = case.run(&case.job(1).count(1).sick()).by("ci").args(&["--min-healthy-time", "2s"]).start();
    case.stays_held(run.says("503"), 0, 1);
    assert!(supervisor.shows("503")["gatekeeper"].as_str().unwrap().starts_with("ci "));
    assert!(!supervisor.printed().contains("gating"));
    run.kill();
    case.nth(1).answer(200);
    supervisor.says("must pass for 2s").says("is rolled out");
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

#[test]
fn a_detached_rollout_is_adopted_and_reverted_as_its_file_says() {
    let case = Case::shared();
    let mut supervisor = case.supervise().serving();
    let detach = |job: Job| case.run(&job.count(1).update("AutoRevert", true)).args(&["--detach"]).exits(0);
    detach(case.job(1));
    supervisor.says("is rolled out");
    detach(case.job(2).crashing());
    supervisor.says("it was reverted");
    assert_eq!([case.running_version(), case.stored_update("HealthCheck")], ["1", "checks"]);
}

#[test]
fn what_ended_with_no_gatekeeper_is_closed() {
    let case = Case::shared();
    let other = Job::new(&format!("{}-purged", case.name), 1).count(1);
    case.run(&other).args(&["--detach"]).exits(0);
    case.lab.purge(&format!("{}-purged", case.name)).unwrap();
    case.run(&case.job(1).count(1)).args(&["--detach"]).exits(0);
    case.nth(1);
    case.steer("fail", json!({}));

    let supervisor = case.supervise().serving();
    eventually("both ends", || {
        each(&supervisor.json("/v1/rollouts")["rollouts"], "outcome") == ["failed", "superseded"]
    });
}

#[test]
fn a_suggested_command_keeps_to_the_same_records() {
    let case = Case::shared();
    let detached = case.run(&case.job(1).count(1)).args(&["--detach", "--kv-prefix", "eu"]).exits(0);
    detached.said(&format!("sluicegate gate {} --kv-prefix eu", case.name));
}

#[test]
fn a_refused_submission_leaves_no_settings_for_the_next() {
    let case = Case::shared();
    // Someone else gets in between the plan and the submission.
    let (nomad, theirs) = (case.lab.nomad.clone(), json!({"Job": case.job(1).count(1).manual().sick().0}));
    let relay = Relay::start(move |request| {
        if request.method == "PUT" && request.target.starts_with("/v1/jobs") {
            nomad.put("/v1/jobs", theirs.clone()).unwrap();
        }
        request.forward(&nomad.address)
    });
    case.run(&case.job(2))
        .args(&["--ignore-check", "alive"])
        .env("NOMAD_ADDR", &relay.unwrap().address)
        .exits(3);
    case.stays_held(case.command("gate").start().says("is critical"), 0, 1);
}

#[test]
fn the_flags_of_a_run_that_never_submitted_do_not_reach_someone_elses_version() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).manual().sick();
    let mut cancelled = case.run_into(Trap::Before(is_submission), &job(1), &["--ignore-check", "alive"]);
    cancelled.signal(Signal::TERM).exits(143);
    let announced = case.stored_key(&case.key("record"))["next"].clone();
    assert_eq!([&announced["version"], &announced["settings"]["ignore_check"]], [&json!(0), &json!("alive")]);

    case.submit(&job(2));
    case.stays_held(case.supervise().serving().says("is critical"), 0, 1);
}

#[test]
fn a_supervisor_that_finds_the_recorded_settings_unfit_leaves_them_for_the_next_gatekeeper() {
    let case = Case::shared();
    case.run(&case.job(1).count(1)).args(&["--detach", "--min-healthy-time", "4m"]).exits(0);
    let mut supervisor = case.supervise().args(&["--healthy-deadline", "1m"]).serving();
    supervisor.says("does not fit in its healthy deadline").signal(Signal::TERM).exits(0);
    case.stays_held(case.command("gate").start().says("must pass for 4m"), 0, 1);
}
