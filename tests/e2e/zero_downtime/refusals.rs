//! A job that cannot surge is refused before anything changes.

use crate::support::*;

#[track_caller]
fn is_refused(case: &Case, job: &Job, code: i32, cause: &str) {
    let version = case.version();
    case.run(job).args(&["--zero-downtime"]).exits(code).said(cause).said("--surge=false");
    assert_eq!(case.version(), version);
}

#[test]
fn an_extra_instance_without_a_place_exits_2_with_the_port_or_constraint() {
    // While an allocation with a static port is being replaced, Nomad places nothing else on its node.
    let case = Case::with_nodes(2);
    let apart =
        |version| case.job(version).count(2).group("Constraints/1", json!({"Operand": "distinct_hosts"}));
    case.deploy(&apart(1));
    is_refused(&case, &apart(2), 2, "constraint \"distinct_hosts\"");

    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let reserved = json!([{"Label": "admin", "Value": port.local_addr().unwrap().port()}]);
    let fixed = |version| case.job(version).count(2).group("Networks/0/ReservedPorts", reserved.clone());
    is_refused(&case, &fixed(2), 2, "static port admin=");
    case.run(&fixed(2).count(1)).args(&["--zero-downtime", "--surge=false", "--shutdown-delay=1s"]).exits(0);
    case.assert_is_its_file(&fixed(2).count(1));

    // The second node is free now, except while the last rollout's extra instance is stopping there.
    case.run(&fixed(3).count(1)).args(&["--zero-downtime"]).exits(0);
    case.run(&fixed(4).count(1)).args(&["--zero-downtime"]).exits(0);
    case.assert_is_its_file(&fixed(4).count(1));
}

#[test]
fn a_second_copy_that_may_not_be_safe_exits_64() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1);
    case.deploy(&job(1));
    let volume = json!({"data": {"Name": "data", "Type": "host", "Source": "disk"}});
    is_refused(&case, &job(2).group("Volumes", volume), 64, "it keeps state in volume \"data\"");
    let mounting = job(2).group("Tasks/0/Config/volumes", json!(["/srv/db:/data"]));
    is_refused(&case, &mounting, 64, "a writable mount of task \"web\"");
    let sticky = job(2).group("EphemeralDisk/Sticky", true);
    is_refused(&case, &sticky, 64, "its ephemeral_disk");
    case.run(&sticky).args(&["--zero-downtime", "--surge", "--dry-run"]).exits(0).said("surges to 2");

    let numbered = job(2).env("SHARD", "${NOMAD_ALLOC_INDEX}");
    is_refused(&case, &numbered, 64, "apart by NOMAD_ALLOC_INDEX");
    case.run(&numbered).args(&["--surge"]).exits(0).never_said("shutdown delay");
    case.assert_is_its_file(&numbered);
}

#[test]
fn a_port_that_another_job_shares_with_its_replacement_is_waited_out() {
    let case = Case::alone();
    let other = case.named("other");
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let fixed = |version| {
        let job = other.job(version).count(1).group("ShutdownDelay", 600 * SECOND);
        job.group("Networks/0/ReservedPorts", json!([{"Label": "fixed", "Value": port}]))
    };
    other.submit(&fixed(1));
    case.deploy(&case.job(1).count(1));
    let old = other.nth(1);
    other.submit(&fixed(2));
    eventually("its replacement", || other.allocations().len() == 1);

    let mut run = case.run(&case.job(2).count(1)).args(QUICKLY).start();
    run.says("share a port");
    case.lab
        .nomad
        .put(&format!("/v1/client/allocation/{}/signal", old.id), json!({"Signal": "SIGKILL"}))
        .unwrap();
    run.exits(0).never_said("cannot be given a shutdown delay");
}
