//! What a client behind a real Traefik loses, with slow requests in flight and no retries.

use std::time::Duration;

use sluicegate_lab::{Requests, Traefik};

use crate::support::*;

const OFTEN: Option<Duration> = Some(Duration::from_millis(250));

/// The load lasts until the last instance that was stopped has ended.
fn during(case: &Case, proxy: &Traefik, instances: usize, change: impl FnOnce()) -> Requests {
    let load = proxy.load(&case.name, instances).unwrap();
    change();
    eventually("the stopped instances to end", || {
        let all = case.lab.nomad.list(&format!("/v1/job/{}/allocations", case.name)).unwrap();
        all.iter().filter(|it| it["ClientStatus"] == "running" || it["ClientStatus"] == "pending").count()
            == instances
    });
    let requests = load.stop();
    println!("{requests}: {:?}", requests.failures);
    requests
}

#[track_caller]
fn assert_none_lost(requests: &Requests) {
    assert!(requests.lost() == 0 && requests.sent > 20, "{requests:?}");
}

#[test]
fn a_rollout_loses_requests_under_nomad_alone_and_none_with_zero_downtime() {
    let case = Case::alone();
    let proxy = case.lab.start_traefik(OFTEN).unwrap();
    case.deploy(&case.job(1));
    let alone = during(&case, &proxy, 3, || {
        case.submit(&case.job(2));
        case.becomes("successful");
    });
    assert!(alone.lost() > 0, "{alone:?}");

    let witness = case.witness();
    assert_none_lost(&during(&case, &proxy, 3, || {
        let ended = case.run(&case.job(3)).args(&["--zero-downtime"]).exits(0);
        let ended = ended.said("surges to 4 instances; it has a shutdown delay of 5s (the default)");
        assert_eq!(
            ended.said("serving 4 of 3 + 1 extra").never_said("serving 5").said("extra: ").releases(),
            [1; 4]
        );
    }));
    assert_eq!(witness.fewest(), 3);
    case.assert_is_its_file(&case.job(3));
    assert_eq!(case.history("outcome"), ["succeeded"; 2]);
    case.run(&case.job(3)).args(&["--zero-downtime"]).exits(0).said("no change");
}

#[test]
fn one_instance_loses_none_through_a_bad_version_a_bad_check_and_a_new_check() {
    let case = Case::alone();
    let proxy = case.lab.start_traefik(OFTEN).unwrap();
    let job = |version| case.job(version).count(1).deadline(8).update("AutoRevert", true);
    case.deploy(&job(1));
    let first = case.nth(1).id;
    for bad in [job(2).sick(), job(1).check("Path", "/missing")] {
        assert_none_lost(&during(&case, &proxy, 1, || {
            case.run(&bad).args(&["--zero-downtime"]).exits(1).said("it was reverted");
        }));
        case.assert_is_its_file(&job(1));
        assert_eq!(case.nth(1).id, first, "the working instance was replaced");
        case.run(&bad).args(&["--zero-downtime"]).exits(1).said("which failed");
    }

    let new = job(1).check("Path", "/other").deadline(60);
    assert_none_lost(&during(&case, &proxy, 1, || {
        let ended =
            case.run(&new).args(&["--zero-downtime", "--output=json"]).exits(0).said("is replaced twice");
        let finished = ended.events("finished").remove(0);
        assert_follows("events", &finished);
        assert_eq!(
            (&finished["revert"], &finished["released_version"]),
            (&Value::Null, &json!(case.version()))
        );
        ended
            .events("group")
            .iter()
            .chain(&ended.events("instance"))
            .for_each(|it| assert_follows("events", it));
    }));
    case.assert_is_its_file(&new);
}

#[test]
fn a_tasks_service_with_traefiks_tags_loses_none_at_traefiks_own_pace() {
    let case = Case::alone();
    let job = |version| {
        let job = case.job(version).count(1).service("Tags", json!(["traefik.enable=true"]));
        let services = job.0["TaskGroups"][0]["Services"].clone();
        job.group("Services", Value::Null).group("Tasks/0/Services", services)
    };
    case.deploy(&job(1));
    let proxy = case.lab.start_traefik(None).unwrap();
    assert_none_lost(&during(&case, &proxy, 1, || {
        case.run(&job(2)).args(&["--zero-downtime"]).exits(0).said("20s (the default with Traefik's tags)");
    }));
    case.assert_is_its_file(&job(2));
}
